// Prediction with a thread for each row and output, for tables whose rows alone fill the GPU.
//
// A walk through global memory is slow because the lanes of a warp read scattered nodes. So the dense kernel keeps its
// rows and the top levels of a few trees in shared memory. Those levels are padded to a complete binary tree, in which
// node i has the children 2i and 2i + 1, and so a step needs no child index and no test for a leaf.
#include "predict/trees.cuh"

constexpr int ROW_THREADS = 512;
constexpr int TOP_THREADS = 256;
constexpr int LOCKSTEP_TREES = 4;

struct alignas(2 * sizeof(VALUE)) TopStep {
  VALUE threshold;  // NaN below a leaf or a split on a set, which sends every row left
  u32 offset_and_missing_right;  // the bytes from a staged row's start to the feature's value, plus 0 or 1
};

struct TopLevels {
  TopStep* steps;       // [n_trees][2^depth], with the root at 1
  u32* exits;           // [n_trees][2^depth]: the packed node at which each path leaves the top levels
  double* exit_values;  // [n_trees][2^depth]: that node's value
  int depth;
  int holds_whole_trees;  // then every exit is a leaf
};

// Copies the top levels of the trees before `trees.stop`. A thread follows one path of one tree.
//
// Launch:  grid ceil(trees.stop * 2^depth / TOP_THREADS), block TOP_THREADS.
// CPU:     none
KERNEL __launch_bounds__(TOP_THREADS) copy_top_levels(PackedTrees trees, TopLevels top) {
  const i64 tree = thread_in_grid() >> top.depth;
  if (tree >= trees.stop) return;
  const u32 width = 1 << top.depth, path = width + thread_in_grid() % width;
  u32 node = trees.roots[tree];
  for (int below = top.depth; below > 0; --below) {
    const PackedStep step = step_at(trees, node);
    const bool is_plain = !formula::is_nan(step.threshold), is_first_to_pass = path % (1 << below) == 0;
    const u32 offset = step.feature_and_missing_right / 2 * 32 * sizeof(VALUE);
    const u32 word = is_plain ? offset + step.feature_and_missing_right % 2 : 0;
    if (is_first_to_pass) top.steps[tree * width + (path >> below)] = {step.threshold, word};
    if (is_plain) node = step.left + ((path >> (below - 1)) & 1);
  }
  top.exits[thread_in_grid()] = node;
  top.exit_values[thread_in_grid()] = trees.leaf_values[node];
}

// A warp copies its rows into `staged`, [feature][lane], where each lane reads only its own bank. It reads global
// memory in order. To write without bank conflicts it swizzles the lanes at first, and then puts them right.
// Returns whether any value is missing.
DEVICE bool stage_rows(const VALUE* __restrict__ values, int n_rows, int n_features, VALUE* staged) {
  int row = lane_id() / n_features, feature = lane_id() % n_features;
  const int row_step = 32 / n_features, feature_step = 32 % n_features;
  bool has_missing = false;
#pragma unroll 8
  for (int turn = 0; turn < n_features; ++turn) {
    const VALUE value = row < n_rows ? __ldg(values + turn * 32 + lane_id()) : 0;
    has_missing |= formula::is_nan(value);
    staged[feature * 32 + (row ^ (feature % 32))] = value;
    row += row_step, feature += feature_step;
    if (feature >= n_features) ++row, feature -= n_features;
  }
  __syncwarp();
#pragma unroll 4
  for (feature = 0; feature < n_features; ++feature) {
    VALUE& cell = staged[feature * 32 + lane_id()];
    cell = __shfl_xor_sync(WHOLE_WARP, cell, feature % 32);
  }
  return __ballot_sync(WHOLE_WARP, has_missing);
}

// Takes a row through the top levels of LOCKSTEP_TREES trees, and leaves in `nodes` which exit it takes from each.
template <bool MAY_MISS>
DEVICE void cross_top_levels(const TopStep* steps, int depth, const DenseRow<32>& row, u32 (&nodes)[LOCKSTEP_TREES]) {
#pragma unroll
  for (int t = 0; t < LOCKSTEP_TREES; ++t) nodes[t] = 1;
#pragma unroll 2
  for (int level = 0; level < depth; ++level) {
#pragma unroll
    for (int t = 0; t < LOCKSTEP_TREES; ++t) {
      const TopStep step = (steps + (t << depth))[nodes[t]];
      const u8* address = reinterpret_cast<const u8*>(row.values) + (step.offset_and_missing_right & ~1u);
      const VALUE value = *reinterpret_cast<const VALUE*>(address);
      const bool misses_right = MAY_MISS && (formula::is_nan(value) & step.offset_and_missing_right);
      nodes[t] = 2 * nodes[t] + ((value >= step.threshold) | misses_right);
    }
  }
#pragma unroll
  for (int t = 0; t < LOCKSTEP_TREES; ++t) nodes[t] -= 1 << depth;
}

// The trees that add to the block's output.
struct OutputTrees {
  int first, count;

  DEVICE OutputTrees(const PackedTrees& trees)
      : first(trees.first + blockIdx.y), count(ceil_div<int>(trees.stop - first, gridDim.y)) {}
  // The last one stands in for any beyond it.
  DEVICE i64 operator[](int index) const { return first + i64(min(index, count - 1)) * gridDim.y; }
};

// Adds the values of the output's trees from `index` on. `trace` is null, or the row's place for the first tree.
DEVICE double add_trees(double margin, const double (&values)[LOCKSTEP_TREES], int index,
                        const OutputTrees& output_trees, double* trace, i64 n_rows) {
#pragma unroll
  for (int t = 0; t < LOCKSTEP_TREES; ++t) {
    if (index + t >= output_trees.count) break;
    margin = add_tree(margin, values[t]);
    if (trace) trace[(i64(index + t) * gridDim.y + blockIdx.y) * n_rows] = margin;
  }
  return margin;
}

// A thread adds the trees of one output to one row's margin, in their order.
//
// Launch:  grid (ceil(n_rows / block), n_outputs), block any multiple of 32 up to ROW_THREADS, and dynamic shared
//          memory for `group` trees' top levels and then the block's rows. LOCKSTEP_TREES divides `group`.
// Writes:  margins, and unless `trace` is null also the margin after each tree.
// CPU:     predict
KERNEL __launch_bounds__(ROW_THREADS, 2) predict_by_row(const VALUE* __restrict__ values,  // [n_rows][n_features]
                                                       i64 n_rows, int n_features, PackedTrees trees, TopLevels top,
                                                       int group,
                                                       double* __restrict__ margins,  // [n_rows][n_outputs]
                                                       double* __restrict__ trace)    // [n_trees][n_rows]
{
  TopStep* steps = reinterpret_cast<TopStep*>(dynamic_shared);
  VALUE* staged = reinterpret_cast<VALUE*>(steps + (group << top.depth)) + threadIdx.x / 32 * 32 * n_features;
  const i64 first_row = thread_in_grid() - lane_id();
  const bool may_miss = stage_rows(values + first_row * n_features, min(n_rows - first_row, 32ll), n_features, staged);
  const DenseRow<32> row = {staged + lane_id()};

  const bool has_row = thread_in_grid() < n_rows;
  const OutputTrees output_trees(trees);
  double* row_trace = trace ? trace + thread_in_grid() : nullptr;
  double margin = has_row ? margins[thread_in_grid() * gridDim.y + blockIdx.y] : 0;
  for (int first = 0; first < output_trees.count; first += group) {
    const int count = min(group, ceil_div(output_trees.count - first, LOCKSTEP_TREES) * LOCKSTEP_TREES);
    __syncthreads();
#pragma unroll 8
    for (int i = threadIdx.x; i < (count << top.depth); i += blockDim.x) {
      steps[i] = top.steps[(output_trees[first + (i >> top.depth)] << top.depth) | (i & ((1 << top.depth) - 1))];
    }
    __syncthreads();

    for (int index = first; has_row && index < first + count; index += LOCKSTEP_TREES) {
      u32 nodes[LOCKSTEP_TREES];
      double leaf_values[LOCKSTEP_TREES];
      const TopStep* lockstep_steps = steps + ((index - first) << top.depth);
      may_miss ? cross_top_levels<true>(lockstep_steps, top.depth, row, nodes)
               : cross_top_levels<false>(lockstep_steps, top.depth, row, nodes);
      if (top.holds_whole_trees) {
#pragma unroll
        for (int t = 0; t < LOCKSTEP_TREES; ++t) {
          leaf_values[t] = __ldg(top.exit_values + (output_trees[index + t] << top.depth) + nodes[t]);
        }
      } else {
#pragma unroll
        for (int t = 0; t < LOCKSTEP_TREES; ++t) {
          nodes[t] = __ldg(top.exits + (output_trees[index + t] << top.depth) + nodes[t]);
        }
        walk(trees, row, nodes);
#pragma unroll
        for (int t = 0; t < LOCKSTEP_TREES; ++t) leaf_values[t] = __ldg(trees.leaf_values + nodes[t]);
      }
      margin = add_trees(margin, leaf_values, index, output_trees, row_trace, n_rows);
    }
  }
  if (has_row) margins[thread_in_grid() * gridDim.y + blockIdx.y] = margin;
}

// Like `predict_by_row`, for rows that list their entries. It needs no shared memory.
//
// CPU:     predict_sparse
KERNEL __launch_bounds__(TOP_THREADS) predict_sparse_by_row(SparseRows rows, i64 n_rows, PackedTrees trees,
                                                           double* __restrict__ margins, double* __restrict__ trace) {
  if (thread_in_grid() >= n_rows) return;
  SparseRow row(rows, thread_in_grid());
  row.mark_entries();
  const OutputTrees output_trees(trees);
  double* row_trace = trace ? trace + thread_in_grid() : nullptr;
  double& margin = margins[thread_in_grid() * gridDim.y + blockIdx.y];
  for (int index = 0; index < output_trees.count; index += LOCKSTEP_TREES) {
    u32 nodes[LOCKSTEP_TREES];
    double leaf_values[LOCKSTEP_TREES];
#pragma unroll
    for (int t = 0; t < LOCKSTEP_TREES; ++t) nodes[t] = trees.roots[output_trees[index + t]];
    walk(trees, row, nodes);
#pragma unroll
    for (int t = 0; t < LOCKSTEP_TREES; ++t) leaf_values[t] = __ldg(trees.leaf_values + nodes[t]);
    margin = add_trees(margin, leaf_values, index, output_trees, row_trace, n_rows);
  }
}
