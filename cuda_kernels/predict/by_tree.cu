// Prediction with a thread for each row and tree, for rows that are too few to fill the GPU or too wide for a block to
// hold hundreds of them. One kernel finds the leaf values, and a second adds them up in the order of the trees.
#include "predict/trees.cuh"

constexpr int TREE_THREADS = 512;
constexpr int SUM_THREADS = 64;
constexpr int SUM_AHEAD = 32;  // loads that a thread has on their way at once

// A block has `block_rows` rows, a power of two, and takes them through every gridDim.y-th span of trees.
DEVICE i64 row_of_thread(int block_rows) { return i64(blockIdx.x) * block_rows + threadIdx.x % block_rows; }

template <class Row>
DEVICE void find_values(const PackedTrees& trees, const Row& row, int block_rows, double* found, i64 stride) {
  const int span = TREE_THREADS / block_rows;
  for (i64 tree = blockIdx.y * span + threadIdx.x / block_rows; tree < trees.stop - trees.first;
       tree += gridDim.y * span) {
    u32 nodes[1] = {u32(trees.roots[trees.first + tree])};
    walk(trees, row, nodes);
    found[tree * stride + row_of_thread(block_rows)] = __ldg(trees.leaf_values + nodes[0]);
  }
}

// Finds the value of the leaf that each row reaches in each tree.
//
// Launch:  grid (ceil(n_rows / block_rows), any), block TREE_THREADS. With `is_staged`, dynamic shared memory for the
//          block's rows, which it then reads from global memory once and in order.
// CPU:     predict
KERNEL __launch_bounds__(TREE_THREADS, 3) find_leaf_values(const VALUE* __restrict__ values,  // [n_rows][n_features]
                                                          int n_features, int is_staged, i64 n_rows, int block_rows,
                                                          PackedTrees trees,
                                                          double* __restrict__ found,  // [n_trees][stride]
                                                          i64 stride) {
  const i64 first_row = i64(blockIdx.x) * block_rows;
  const VALUE* block_values = values + first_row * n_features;
  const int own_start = threadIdx.x % block_rows * n_features;
  const bool has_row = row_of_thread(block_rows) < n_rows;
  if (is_staged) {
    VALUE* staged = reinterpret_cast<VALUE*>(dynamic_shared);
    const int n_values = min(n_rows - first_row, i64(block_rows)) * n_features;
#pragma unroll 8
    for (int i = threadIdx.x; i < n_values; i += TREE_THREADS) staged[i] = __ldg(block_values + i);
    __syncthreads();
    if (has_row) find_values(trees, DenseRow<1>{staged + own_start}, block_rows, found, stride);
  } else if (has_row) {
    find_values(trees, DenseRow<1>{block_values + own_start}, block_rows, found, stride);
  }
}

// Like `find_leaf_values`, for rows that list their entries.
//
// CPU:     predict_sparse
KERNEL __launch_bounds__(TREE_THREADS) find_sparse_leaf_values(SparseRows rows, i64 n_rows, int block_rows,
                                                              PackedTrees trees, double* __restrict__ found,
                                                              i64 stride) {
  if (row_of_thread(block_rows) >= n_rows) return;
  find_values(trees, SparseRow(rows, row_of_thread(block_rows)), block_rows, found, stride);
}

// A thread adds the leaf values of one output to one row's margin, in the order of the trees.
//
// Launch:  grid (ceil(n_rows / SUM_THREADS), n_outputs), block SUM_THREADS.
// Writes:  margins, and with `is_traced` the margin after each tree in place of its value.
KERNEL __launch_bounds__(SUM_THREADS) add_leaf_values(double* __restrict__ found,  // [n_trees][stride]
                                                     i64 stride, i64 n_rows, int n_trees, int is_traced,
                                                     double* __restrict__ margins)  // [n_rows][n_outputs]
{
  if (thread_in_grid() >= n_rows) return;
  const int count = ceil_div<int>(n_trees - blockIdx.y, gridDim.y);
  const i64 step = gridDim.y * stride;
  double* next = found + blockIdx.y * stride + thread_in_grid();
  double margin = margins[thread_in_grid() * gridDim.y + blockIdx.y];
  for (int first = 0; first < count; first += SUM_AHEAD, next += SUM_AHEAD * step) {
    double values[SUM_AHEAD];
#pragma unroll
    for (int t = 0; t < SUM_AHEAD; ++t) values[t] = first + t < count ? next[t * step] : 0;
#pragma unroll
    for (int t = 0; t < SUM_AHEAD; ++t) {
      if (first + t >= count) break;
      margin = add_tree(margin, values[t]);
      if (is_traced) next[t * step] = margin;
    }
  }
  margins[thread_in_grid() * gridDim.y + blockIdx.y] = margin;
}
