// Margins from values. Set by the host: VALUE, float or double, WITH_SETS for a model that splits on categories, and
// IN_FLOAT32 for one whose margins are rounded after each tree.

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

template <int STRIDE>
struct DenseRow {
  const VALUE* values;
  DEVICE VALUE operator[](u32 feature) const { return values[feature * STRIDE]; }
};

struct SparseRow {
  const int* __restrict__ features;  // ascending
  const VALUE* __restrict__ values;
  const VALUE* __restrict__ fills;  // what an absent entry is, or null for 0
  int count;
  u64 marks[2];  // bit f % 128 is set for each stored feature f, which spares most absent ones the search

  DEVICE VALUE operator[](int feature) const {
    if ((feature & 64 ? marks[1] : marks[0]) >> feature % 64 & 1) {
      int low = 0;
      for (int size = count; size > 1; size -= size / 2) low += features[low + size / 2] <= feature ? size / 2 : 0;
      if (features[low] == feature) return values[low];
    }
    return fills ? fills[feature] : 0;
  }
};

// `trace` is null, or this row's place for the first tree.
template <class Row>
DEVICE double add_trees(double margin, const Row& row, const PackedTrees& trees, double* trace, i64 n_rows) {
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
        const VALUE value = row[step.feature_and_missing_right >> 1];
        is_walking |= step.left != at[t];
        at[t] = step.left + goes_right(trees, at[t], step, value);
      }
    }
#pragma unroll
    for (int t = 0; t < LOCKSTEP_TREES; ++t) {
      const i64 tree = first + t * n_outputs;
      if (tree < trees.count) margin += trees.leaf_values[at[t]];
#ifdef IN_FLOAT32
      margin = float(margin);
#endif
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
                                                 int n_features, int is_staged, i64 n_rows,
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
    *margin = add_trees(*margin, DenseRow<PREDICT_THREADS>{staged}, trees, row_trace, n_rows);
  } else {
    *margin = add_trees(*margin, DenseRow<1>{row}, trees, row_trace, n_rows);
  }
}

// Like `predict`, for rows that list their entries. It needs no shared memory.
//
// CPU:     predict_sparse
KERNEL __launch_bounds__(PREDICT_THREADS) predict_sparse(const i64* __restrict__ starts,    // [n_rows + 1]
                                                        const int* __restrict__ features,  // [n_entries]
                                                        const VALUE* __restrict__ values,  // [n_entries]
                                                        int has_fills,
                                                        const VALUE* __restrict__ fills,  // [n_features]
                                                        i64 n_rows, const PackedStep* __restrict__ steps,
                                                        const double* __restrict__ leaf_values,
                                                        const int* __restrict__ roots,
                                                        const i64* __restrict__ set_starts,
                                                        const u8* __restrict__ set_bits, int n_trees,
                                                        double* __restrict__ margins, int is_traced,
                                                        double* __restrict__ trace) {
  const i64 index = thread_in_grid();
  if (index >= n_rows) return;
  const PackedTrees trees = {steps, leaf_values, roots, set_starts, set_bits, n_trees};
  const i64 start = starts[index];
  SparseRow row = {features + start, values + start, has_fills ? fills : nullptr, int(starts[index + 1] - start), {}};
  for (int entry = 0; entry < row.count; ++entry) {
    const int feature = row.features[entry];
    row.marks[0] |= u64(!(feature & 64)) << feature % 64;
    row.marks[1] |= u64(feature >> 6 & 1) << feature % 64;
  }
  double* margin = margins + index * gridDim.y + blockIdx.y;
  *margin = add_trees(*margin, row, trees, is_traced ? trace + index : nullptr, n_rows);
}
