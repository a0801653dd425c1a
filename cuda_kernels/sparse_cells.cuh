// The histograms of a level's sparse columns. gpuboost/backends/sparse_cells.py chooses and orders the columns.
#pragma once
#include "grower.cuh"

constexpr int SPARSE_THREADS = 128;
constexpr int SPARSE_CHUNK = 1024;  // entries of one column that a warp adds

struct SparseCells {
  const int* order;         // [n_sparse]: the chosen columns, and then the others
  const i64* first_cells;   // [n_chosen + 1]
  const i64* first_chunks;  // [n_chosen + 1]
  i64* cells;               // [node][first_cells[n_binned]], zero between levels
  Mark* marks;              // [n_trees][n_rows]
  i64* marks_used;
  Searched* searched;       // [task][built|derived]
  Tally* tallies;           // [scanner][task][built|derived]
  i64 capacity, n_tallies;
  int n_chosen, n_channels, most_scanners;
};

DEVICE i64 first_mark(const SparseCells& plan) { return *plan.marks_used + 1; }

// How many threads scan sparse columns, each with a tally for every node of the level.
DEVICE i64 count_scanners(const SparseCells& plan, i64 n_nodes) {
  return n_nodes ? min(i64(plan.most_scanners), plan.n_tallies / n_nodes) : 0;
}

// How many columns, from the front of `order`, have room for a histogram in every node. The others are scanned.
// A whole warp calls this together.
DEVICE int count_binned(const SparseCells& plan, i64 n_nodes) {
  return last_where(plan.n_chosen + 1, [&](int count) { return plan.first_cells[count] * n_nodes <= plan.capacity; });
}

DEVICE int sparse_rank(const Grower& grower, int tree, int index) {
  return grower.sparse_ranks[(i64(grower.progress->round) * grower.n_trees + tree) * grower.n_sparse + index];
}
