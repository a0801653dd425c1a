// Updates the margins with finished trees, and computes gradients from them.
//
// The host defines IS_SOFTMAX, and the formula DERIVATIVES unless other code computes the gradients.
#include "grow/grower.cuh"

// Walks a training row down from `node` by its bins, and returns the leaf that it reaches.
DEVICE int leaf_below(const Grower& grower, int node, i64 row) {
  const u8* bins = grower.walked_bins + row * grower.walk_row_stride;
  for (Step step = grower.steps[node]; step.left >= 0; step = grower.steps[node]) {
    const int place = rule_place(step.rule);
    const u32 bin = place < grower.n_dense ? __ldg(bins + place * grower.walk_feature_stride)
                                           : formula::sparse_bin(grower.sparse, place - grower.n_dense, row);
    node = step.left + !goes_left(step.rule, bin);
  }
  return node;
}

DEVICE double leaf_value(const Grower& grower, int root, i64 row) {
  return grower.nodes[leaf_below(grower, root, row)].value;
}

// Fills the `FinishedTrees` of gpuboost/backends/job.py, for an objective that finds its own leaf values.
//
// Launch:  grid (any, n_trees), block ADVANCE_THREADS.
// CPU:     walk
KERNEL __launch_bounds__(ADVANCE_THREADS) find_leaves(Grower grower) {
  const int first_root = grower.state->first_root, tree = blockIdx.y;
  if (thread_in_grid() == 0 && tree == 0) {
    grower.round_span[0] = first_root;
    grower.round_span[1] = grower.state->has_trees ? grower.progress->n_nodes : first_root;
    *grower.round_rate = grower.learning_rates[grower.progress->round];
  }
  for (i64 row = thread_in_grid(); row < grower.n_rows; row += threads_in_grid()) {
    const int leaf = grower.state->has_trees ? leaf_below(grower, first_root + tree, row) - first_root : tree;
    grower.leaves[i64(tree) * grower.n_rows + row] = leaf;
  }
}

// Adds the round's trees to the margins, for gradients that other kernels will take from them.
//
// Launch:  grid (any, n_trees), block ADVANCE_THREADS.
// CPU:     walk and partition
KERNEL __launch_bounds__(ADVANCE_THREADS) apply_trees(Grower grower) {
  double* margins = grower.margins + i64(blockIdx.y) * grower.n_rows;
  // The host will refuse a tree that overflowed. Till then, the next gradients may sort the margins.
  if (!grower.state->has_trees || grower.progress->has_overflowed) return;
  for (i64 row = thread_in_grid(); row < grower.n_rows; row += threads_in_grid()) {
    const double value = leaf_value(grower, grower.state->first_root + blockIdx.y, row);
    margins[row] = formula::add_leaf(margins[row], value, grower.tree_params.adds_in_float32 != 0);
  }
}

// Begins a round: adds the last round's trees to the margins, computes new gradients, and counts their binary
// exponents, from which `choose_scales` picks the fixed-point scale. Without DERIVATIVES it only counts. A thread takes
// one row of the trees that have the same scale.
//
// Launch:  grid (any that gives a block fewer than 2^28 gradients, n_scales), block ADVANCE_THREADS.
// Writes:  margins and gradients; adds to exponent_counts.
// CPU:     take_gradients
KERNEL __launch_bounds__(ADVANCE_THREADS) advance(Grower grower) {
  // 16 copies of each count, one to a bank. Half a warp counts Hessians while the other half counts gradients.
  __shared__ u32 counts[N_EXPONENTS][32];
  for (int i = threadIdx.x; i < N_EXPONENTS * 32; i += ADVANCE_THREADS) counts[i / 32][i % 32] = 0;
  __syncthreads();

  const int n_trees = IS_SOFTMAX ? grower.n_trees : 1, lane = lane_id();
  const i64 n_rows = grower.n_rows;
  u64* exponent_counts = grower.exponent_counts + blockIdx.y * 2 * N_EXPONENTS;
  for (i64 row = thread_in_grid(); row < n_rows; row += threads_in_grid()) {
    float2* gradients = grower.gradients + blockIdx.y * n_rows + row;
    const i64 count = grower.weights ? formula::row_count(grower.weights[row]) : 1;
#ifdef DERIVATIVES
    const int first_root = grower.state->has_trees ? grower.state->first_root + int(blockIdx.y) : -1;
    double* margins = grower.margins + blockIdx.y * n_rows + row;
    const double label = label_of(grower, blockIdx.y, row);
    double top = 0;
    for (int tree = 0; tree < n_trees; ++tree) {
      double margin = margins[tree * n_rows];
      if (first_root >= 0) {
        const double value = leaf_value(grower, first_root + tree, row);
        margins[tree * n_rows] = margin = formula::add_leaf(margin, value, grower.tree_params.adds_in_float32 != 0);
      }
      top = tree ? formula::greatest(top, margin) : margin;
    }
    auto term = [&](int tree) { return formula::exp32(float((margins[tree * n_rows] - top) * grower.settings[0])); };
    float total = 0;
    for (int tree = 0; IS_SOFTMAX && tree < n_trees; ++tree) total += term(tree);
#endif

    for (int tree = 0; tree < n_trees; ++tree) {
#ifdef DERIVATIVES
      auto [g, h] = DERIVATIVES(IS_SOFTMAX ? label == tree : label, IS_SOFTMAX ? term(tree) / total : top,
                                grower.settings);
      if (formula::is_nan(label)) g = h = 0;
      gradients[tree * n_rows] = make_float2(g, h);
#else
      const float g = gradients[tree * n_rows].x, h = gradients[tree * n_rows].y;
#endif
#pragma unroll
      for (int turn = 0; turn < 2; ++turn) {
        int bank = lane ^ (turn * 16), field = formula::exponent_field(bank < 16 ? g : h);
        if (count < 256) {
          atomicAdd(&counts[field][bank], u32(count));
        } else {
          atomicAdd(&exponent_counts[bank / 16 * N_EXPONENTS + field], u64(count));
        }
      }
    }
  }
  __syncthreads();

  static_assert(ADVANCE_THREADS == 2 * N_EXPONENTS, "a thread adds up the copies of one count");
  const int field = threadIdx.x / 2, channel = threadIdx.x % 2;
  u64 total = 0;
  for (int copy = 0; copy < 16; ++copy) total += counts[field][channel * 16 + (copy + field) % 16];
  if (total) atomicAdd(&exponent_counts[channel * N_EXPONENTS + field], total);
}
