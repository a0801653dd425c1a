// `search_sparse` for workers that share a table, in two halves around a sum. Each launch takes the window of columns
// `first` to `stop`, with room for `n_places` nodes. gpuboost/backends/messages.py has the layout.
#include "sparse_cells.cuh"

// Side s of task t has the place 2t + s only where the left sibling is built, which differs between workers.
DEVICE i64 place_of(const Grower& grower, i64 own) { return own ^ left_is_derived(grower.tasks[own / 2]); }

struct ColumnCells {
  i64 start, width;
};

DEVICE ColumnCells column_cells(const Grower& grower, int n_places, int first, int index) {
  const i64* starts = grower.sparse_starts + grower.progress->round * (grower.n_sparse + 1ll);
  return {(starts[index] - starts[first] + 1) * n_places, starts[index + 1] - starts[index]};
}

// A warp adds the entries of one column to the nodes of one tree.
//
// Launch:  any grid, block SPARSE_THREADS, after mark_rows.
// Writes:  adds to `cells`; the caller zeroes it first.
// CPU:     sparse_messages.fill
KERNEL __launch_bounds__(SPARSE_THREADS) send_sparse(Grower grower, SparseCells plan, int level, u64* cells,
                                                     int n_places, int first, int stop) {
  const i64 n_nodes = 2ll * line_of(grower, level).n_tasks, lowest_mark = first_mark(plan);
  for (i64 own = thread_in_grid(); own < n_nodes; own += threads_in_grid()) {
    cells[place_of(grower, own)] = plan.searched[own].n_rows;
  }
  const SparseColumns& sparse = grower.sparse;
  for (i64 warp = thread_in_grid() / 32; warp < i64(stop - first) * grower.n_trees; warp += threads_in_grid() / 32) {
    const int index = first + warp / grower.n_trees, tree = warp % grower.n_trees;
    if (sparse_rank(grower, tree, index) < 0) continue;
    const auto [start, width] = column_cells(grower, n_places, first, index);
    for (i64 at = sparse.starts[index] + lane_id(); at < sparse.starts[index + 1]; at += 32) {
      const Mark mark = plan.marks[i64(tree) * grower.n_rows + sparse.rows[at]];
      if (mark.node < lowest_mark) continue;
      const int bin = sparse.bins[at] - (sparse.bins[at] > sparse.common_bins[index]);
      u64* cell = cells + start + place_of(grower, mark.node - lowest_mark) * width + bin * grower.n_channels;
      atomicAdd(cell, u64(i64(mark.g)));
      atomicAdd(cell + 1, u64(mark.h));
      if (grower.n_channels > 2) atomicAdd(cell + 2, 1ull);
    }
  }
}

// A thread takes whole columns, and keeps its own tally for each node through all of a level's windows.
//
// Launch:  a grid of at least most_scanners threads, block SPARSE_THREADS.
// CPU:     sparse_messages.search
KERNEL __launch_bounds__(SPARSE_THREADS) receive_sparse(const __grid_constant__ Grower grower, SparseCells plan,
                                                        int level, const i64* cells, int n_places, int first, int stop) {
  const i64 n_nodes = 2ll * line_of(grower, level).n_tasks, n_scanners = count_scanners(plan, n_nodes);
  for (i64 own = 0; thread_in_grid() < n_scanners && own < n_nodes; ++own) {
    Tally& tally = plan.tallies[thread_in_grid() * n_nodes + own];
    Searched node = plan.searched[own];
    const i64 place = place_of(grower, own);
    node.n_rows = cells[place];
    if (first == 0) formula::begin_tally(tally, node);
    for (i64 index = first + thread_in_grid(); index < stop; index += n_scanners) {
      const int rank = sparse_rank(grower, node.tree, index);
      if (rank < 0) continue;
      const auto [start, width] = column_cells(grower, n_places, first, index);
      formula::search_cells(cells + start + place * width, 0, width, index, rank, tally, node, grower,
                            rules_of(grower, node.tree), grower.controls);
    }
  }
}
