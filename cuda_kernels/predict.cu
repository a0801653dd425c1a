// Margins from values. Set by the host: VALUE, float or double, and WITH_SETS for a model that splits on categories.

constexpr int PREDICT_THREADS = 128;
constexpr int LOCKSTEP_TREES = 4;  // independent walks hide each other's latency

// As `Packed` in gpuboost/model/forest.py describes it.
struct alignas(16) PackedStep {
  u32 left;
  u32 feature_and_missing_right;
  VALUE threshold;
};

struct PackedTrees {
  const PackedStep* __restrict__ steps;
  const double* __restrict__ leaf_values;
  const int* __restrict__ roots;
  const i64* __restrict__ set_starts;
  const u8* __restrict__ set_bits;
  int count;
};

DEVICE bool goes_right(const PackedTrees& trees, u32 node, const PackedStep& step, VALUE value) {
  if (formula::is_nan(value)) return step.feature_and_missing_right & 1;
#ifdef WITH_SETS
  if (formula::is_nan(step.threshold) && step.left != node) {
    const u32 code = value;
    return trees.set_bits[trees.set_starts[node] + code / 8] >> code % 8 & 1;
  }
#endif
  return value >= step.threshold;
}

// `row[feature * STRIDE]` is one of this thread's values. `trace` is null, or this row's place for the first tree.
template <int STRIDE>
DEVICE double add_trees(double margin, const VALUE* row, const PackedTrees& trees, double* trace, i64 n_rows) {
  const int n_outputs = gridDim.y;
  for (i64 first = blockIdx.y; first < trees.count; first += LOCKSTEP_TREES * n_outputs) {
    u32 at[LOCKSTEP_TREES];
#pragma unroll
    for (int t = 0; t < LOCKSTEP_TREES; ++t) {
      at[t] = trees.roots[first + t * n_outputs < trees.count ? first + t * n_outputs : first];
    }
    for (bool is_walking = true; is_walking;) {
      is_walking = false;
#pragma unroll
      for (int t = 0; t < LOCKSTEP_TREES; ++t) {
        const PackedStep step = trees.steps[at[t]];
        const VALUE value = row[(step.feature_and_missing_right >> 1) * STRIDE];
        is_walking |= step.left != at[t];
        at[t] = step.left + goes_right(trees, at[t], step, value);
      }
    }
#pragma unroll
    for (int t = 0; t < LOCKSTEP_TREES; ++t) {
      const i64 tree = first + t * n_outputs;
      if (tree < trees.count) margin += trees.leaf_values[at[t]];
      if (tree < trees.count && trace) trace[tree * n_rows] = margin;
    }
  }
  return margin;
}

// A thread adds the trees of one output to one row's margin, in their order.
//
// Launch:  grid (ceil(n_rows / PREDICT_THREADS), n_outputs), block PREDICT_THREADS. With `is_staged`, dynamic shared
//          memory for the block's rows, which then lie one to a bank.
// Writes:  with `is_traced`, also the margin after each tree.
// CPU:     predict
KERNEL __launch_bounds__(PREDICT_THREADS) predict(const VALUE* __restrict__ values,  // [n_rows][n_features]
                                                 i64 n_rows, int n_features, int is_staged,
                                                 const PackedStep* __restrict__ steps,    // [n_nodes]
                                                 const double* __restrict__ leaf_values,  // [n_nodes]
                                                 const int* __restrict__ roots,           // [n_trees]
                                                 const i64* __restrict__ set_starts,      // [n_nodes], WITH_SETS
                                                 const u8* __restrict__ set_bits, int n_trees,
                                                 double* __restrict__ margins,  // [n_rows][n_outputs]
                                                 int is_traced,
                                                 double* __restrict__ trace)  // [n_trees][n_rows]
{
  if (thread_in_grid() >= n_rows) return;
  const PackedTrees trees = {steps, leaf_values, roots, set_starts, set_bits, n_trees};
  const VALUE* row = values + thread_in_grid() * n_features;
  double* margin = margins + thread_in_grid() * gridDim.y + blockIdx.y;
  double* row_trace = is_traced ? trace + thread_in_grid() : nullptr;
  if (is_staged) {
    VALUE* staged = reinterpret_cast<VALUE*>(dynamic_shared) + threadIdx.x;  // no other thread reads these
    for (int feature = 0; feature < n_features; ++feature) staged[feature * PREDICT_THREADS] = row[feature];
    *margin = add_trees<PREDICT_THREADS>(*margin, staged, trees, row_trace, n_rows);
  } else {
    *margin = add_trees<1>(*margin, row, trees, row_trace, n_rows);
  }
}
