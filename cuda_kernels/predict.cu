// Margins from values. Set by the host: VALUE, float or double.

constexpr int PREDICT_THREADS = 128;
constexpr int LOCKSTEP_TREES = 4;  // independent walks hide each other's latency

// As `pack` in gpuboost/model/forest.py lays it out.
struct alignas(16) PackedStep {
  u32 left;
  u32 feature_and_missing_right;
  VALUE threshold;
};

// `row[feature * STRIDE]` is one of this thread's values.
template <int STRIDE>
DEVICE double add_trees(double margin, const VALUE* row, const PackedStep* __restrict__ steps,
                        const double* __restrict__ leaf_values, const int* __restrict__ roots, int n_trees) {
  const int n_outputs = gridDim.y;
  for (i64 first = blockIdx.y; first < n_trees; first += LOCKSTEP_TREES * n_outputs) {
    u32 at[LOCKSTEP_TREES];
#pragma unroll
    for (int t = 0; t < LOCKSTEP_TREES; ++t) {
      at[t] = roots[first + t * n_outputs < n_trees ? first + t * n_outputs : first];
    }
    for (bool is_walking = true; is_walking;) {
      is_walking = false;
#pragma unroll
      for (int t = 0; t < LOCKSTEP_TREES; ++t) {
        const PackedStep step = steps[at[t]];
        const VALUE value = row[(step.feature_and_missing_right >> 1) * STRIDE];
        is_walking |= step.left != at[t];
        at[t] = step.left + (formula::is_nan(value) ? step.feature_and_missing_right & 1 : value >= step.threshold);
      }
    }
#pragma unroll
    for (int t = 0; t < LOCKSTEP_TREES; ++t) {
      if (first + t * n_outputs < n_trees) margin += leaf_values[at[t]];
    }
  }
  return margin;
}

// A thread adds up one output of one row, in the order of the trees.
//
// Launch:  grid (ceil(n_rows / PREDICT_THREADS), n_outputs), block PREDICT_THREADS. With `is_staged`, dynamic shared
//          memory for the block's rows, which then lie one to a bank.
// CPU:     predict
KERNEL __launch_bounds__(PREDICT_THREADS) predict(const VALUE* __restrict__ values,  // [n_rows][n_features]
                                                 i64 n_rows, int n_features, int is_staged,
                                                 const PackedStep* __restrict__ steps,    // [n_nodes]
                                                 const double* __restrict__ leaf_values,  // [n_nodes]
                                                 const int* __restrict__ roots,           // [n_trees]
                                                 int n_trees,
                                                 const double* __restrict__ intercept,  // [n_outputs]
                                                 double* __restrict__ margins)          // [n_rows][n_outputs]
{
  if (thread_in_grid() >= n_rows) return;
  const VALUE* row = values + thread_in_grid() * n_features;
  double margin = intercept[blockIdx.y];
  if (is_staged) {
    VALUE* staged = reinterpret_cast<VALUE*>(dynamic_shared) + threadIdx.x;  // no other thread reads these
    for (int feature = 0; feature < n_features; ++feature) staged[feature * PREDICT_THREADS] = row[feature];
    margin = add_trees<PREDICT_THREADS>(margin, staged, steps, leaf_values, roots, n_trees);
  } else {
    margin = add_trees<1>(margin, row, steps, leaf_values, roots, n_trees);
  }
  margins[thread_in_grid() * gridDim.y + blockIdx.y] = margin;
}
