// The histograms of a level's sparse columns. gpuboost/backends/sparse_cells.py chooses and orders the columns.
#pragma once
#include "grower.cuh"

constexpr int SPARSE_CHUNK = 1024;  // entries of one column that a warp adds

struct SparseCells {
  const int* order;         // [n_sparse]: the chosen columns, and then the others
  const i64* first_cells;   // [n_chosen + 1]
  const i64* first_chunks;  // [n_chosen + 1]
  i64* cells;               // [node][first_cells[n_binned]], zero between levels
  i64 capacity;
  int n_chosen, n_channels;
};

// How many columns, from the front of `order`, have room for a histogram in every node. The others are scanned.
// A whole warp calls this together.
DEVICE int count_binned(const SparseCells& plan, i64 n_nodes) {
  return last_where(plan.n_chosen + 1, [&](int count) { return plan.first_cells[count] * n_nodes <= plan.capacity; });
}

DEVICE int sparse_rank(const Grower& grower, int tree, int index) {
  return grower.sparse_ranks[(i64(grower.progress->round) * grower.n_trees + tree) * grower.n_sparse + index];
}
