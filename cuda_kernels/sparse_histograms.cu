// Builds and searches the histograms of sparse columns, after sparse.cu has marked the rows and begun the tallies.
#include "sparse_cells.cuh"

// A lane's sums for the cell that it last met. Entries come in order of their bins, and sparse splits leave most rows
// in one node, so few entries need an atomic.
struct Run {
  i64 cell, g, h, n_rows;
};

DEVICE void flush(const SparseCells& plan, const Run& run) {
  if (!run.n_rows) return;
  u64* cell = reinterpret_cast<u64*>(plan.cells + run.cell);
  atomicAdd(cell, u64(run.g));
  atomicAdd(cell + 1, u64(run.h));
  if (plan.n_channels > 2) atomicAdd(cell + 2, u64(run.n_rows));
}

// A warp adds one chunk of a column's entries to the histograms of one tree's nodes.
//
// Launch:  any grid, block SPARSE_THREADS.
// CPU:     fill
KERNEL __launch_bounds__(SPARSE_THREADS) fill_cells(Grower grower, SparseCells plan, int level) {
  const i64 n_nodes = 2ll * line_of(grower, level).n_tasks, first = first_mark(plan);
  if (!n_nodes) return;
  const int n_binned = count_binned(plan, n_nodes);
  const i64 n_chunks = plan.first_chunks[n_binned], size = plan.first_cells[n_binned];
  const SparseColumns& sparse = grower.sparse;
  for (i64 warp = thread_in_grid() / 32; warp < n_chunks * grower.n_trees; warp += threads_in_grid() / 32) {
    const i64 tree = warp / n_chunks, chunk = warp % n_chunks;
    const int chosen = last_where(n_binned, [&](int at) { return plan.first_chunks[at] <= chunk; });
    const int index = plan.order[chosen], common = sparse.common_bins[index];
    if (sparse_rank(grower, tree, index) < 0) continue;
    const i64 start = sparse.starts[index] + (chunk - plan.first_chunks[chosen]) * SPARSE_CHUNK;
    const i64 stop = min(start + SPARSE_CHUNK, sparse.starts[index + 1]), first_cell = plan.first_cells[chosen];
    const Mark* marks = plan.marks + tree * grower.n_rows;
    Run run = {-1, 0, 0, 0};
#pragma unroll 4
    for (i64 at = start + lane_id(); at < stop; at += 32) {
      const Mark mark = marks[sparse.sorted_rows[at]];
      const int bin = sparse.sorted_bins[at];
      if (mark.node < first) continue;
      const i64 cell = (mark.node - first) * size + first_cell + (bin - (bin > common)) * plan.n_channels;
      if (cell != run.cell) {
        flush(plan, run);
        run = {cell, 0, 0, 0};
      }
      run = {cell, run.g + i64(mark.g), run.h + i64(mark.h), run.n_rows + 1};
    }
    flush(plan, run);
  }
}

// A thread searches some columns of one node into one scanner's tally, and clears their cells.
//
// Launch:  any grid, block SPARSE_THREADS.
// CPU:     search_node
KERNEL __launch_bounds__(SPARSE_THREADS) search_binned(const __grid_constant__ Grower grower, SparseCells plan,
                                                       int level) {
  const i64 n_nodes = 2ll * line_of(grower, level).n_tasks;
  const int n_binned = count_binned(plan, n_nodes);
  const i64 n_scanners = min(count_scanners(plan, n_nodes), i64(n_binned));
  for (i64 item = thread_in_grid(); item < n_nodes * n_scanners; item += threads_in_grid()) {
    const i64 own = item / n_scanners, scanner = item % n_scanners;
    const Searched node = plan.searched[own];
    if (node.index < 0) continue;
    i64* cells = plan.cells + own * plan.first_cells[n_binned];
    Tally tally = plan.tallies[scanner * n_nodes + own];
    const i64 old_key = tally.key;
    for (i64 chosen = scanner; chosen < n_binned; chosen += n_scanners) {
      const i64 start = plan.first_cells[chosen], stop = plan.first_cells[chosen + 1];
      const int index = plan.order[chosen], rank = sparse_rank(grower, node.tree, index);
      if (rank < 0) continue;
      formula::search_cells(cells, start, stop, index, rank, tally, node, grower, rules_of(grower, node.tree),
                            grower.controls);
      for (i64 at = start; at < stop; ++at) cells[at] = 0;
    }
    if (tally.key != old_key) plan.tallies[scanner * n_nodes + own] = tally;
  }
}
