// The steps around the search of a level's sparse columns: it lists the nodes and marks their rows before, and picks
// each node's best candidate after. See sparse/sparse.cuh.
#include "sparse/sparse.cuh"

// Lists and numbers the level's nodes, and decides from their number which columns get histograms.
//
// Launch:  grid 1, block NODE_LIST_THREADS.
// Writes:  nodes, listed, widths and level.
// CPU:     open_tallies and plan_filling
KERNEL __launch_bounds__(NODE_LIST_THREADS) list_nodes(Grower grower, SparseSearch search, int level) {
  SparseLevel& plan = *search.level;
  if (threadIdx.x == 0) plan = {0, plan.first_mark + plan.width + 1};
  for (int tree = threadIdx.x; tree < grower.n_trees; tree += NODE_LIST_THREADS) search.widths[tree] = 0;
  __syncthreads();

  const bool is_distributed = grower.sparse_starts;
  for (int side = threadIdx.x; side < 2 * line_of(grower, level).n_tasks; side += NODE_LIST_THREADS) {
    const Task& task = grower.tasks[side / 2];
    const OpenNode node = side % 2 ? task.derived : task.built;
    if (node.id < 0) continue;
    const int number = atomicAdd(&search.widths[task.tree], 1), position = task.tree * search.max_width + number;
    const u64 before = atomicAdd(&plan.nodes_and_chunks, (1ull << 32) | ceil_div(node.end - node.begin, MARK_CHUNK));
    // Workers agree on the order of tasks, but not on which of two siblings they build.
    const int place = is_distributed ? side ^ left_is_derived(task) : before >> 32;
    search.nodes[position] = {node.g, node.h, node.id, task.tree, node.begin, node.end, side, place};
    search.listed[before >> 32] = {position, u32(before)};
    atomicMax(&plan.width, number + 1);
  }
  __syncthreads();

  if (threadIdx.x >= 32) return;
  const int n_nodes = __ldcg(&plan.nodes_and_chunks) >> 32;
  const int n_windows = ceil_div(__ldcg(&plan.width), search.tally_nodes);
  auto all_fit = [&](int count) { return !count || search.columns[count - 1].max_nodes >= n_nodes; };
  const int n_binned = last_where(search.n_columns + 1, all_fit);
  if (threadIdx.x || !n_nodes) return;
  plan.n_nodes = n_nodes, plan.n_binned = n_binned;
  plan.n_cell_parts = min(max(search.n_searchers / n_nodes, 1), n_binned);
  plan.n_scan_parts = min(max(search.n_scanners / grower.n_trees / n_windows, 1), search.n_columns - n_binned);
}

// Marks each row with its node and its rounded gradients. A warp takes a chunk of one node's rows, so a large node is
// no slower.
//
// Launch:  any grid, block SPARSE_THREADS.
// CPU:     mark_rows
KERNEL __launch_bounds__(SPARSE_THREADS) mark_rows(Grower grower, SparseSearch search, int level) {
  const SparseLevel plan = *search.level;
  const int* rows = rows_at(grower, level);
  for (i64 chunk = thread_in_grid() / 32; chunk < u32(plan.nodes_and_chunks); chunk += threads_in_grid() / 32) {
    auto has_begun = [&](int index) { return search.listed[index].chunks_before <= chunk; };
    const ListedNode listed = search.listed[last_where(plan.n_nodes, has_begun)];
    const SparseNode node = search.nodes[listed.position];
    const ScaledParams& scaled_params = scaled_params_of(grower, node.tree);
    const float gradient_scale = scaled_params.gradient_scale, hessian_scale = scaled_params.hessian_scale;
    const i64 mark = plan.first_mark + listed.position % search.max_width, first_row = i64(node.tree) * grower.n_rows;
    const i64 start = node.begin + (chunk - listed.chunks_before) * MARK_CHUNK + lane_id();
#pragma unroll
    for (int step = 0; step < MARK_CHUNK; step += 32) {
      const i64 offset = min(start + step, node.end - 1ll);
      const i64 row = has_row_list(grower, level) ? first_row + __ldg(rows + offset) : offset;
      const float2 grad_hess = __ldg(grower.gradients + row);
      if (start + step >= node.end) continue;
      search.marks[row] = {mark, formula::round_gradient(grad_hess.x, gradient_scale),
                           formula::round_hessian(grad_hess.y, hessian_scale)};
    }
  }
}

// A block picks the best of the candidates that the histograms and the scan left for one node.
//
// Launch:  any grid, block SPARSE_THREADS.
// Writes:  sparse_candidates.
// CPU:     offer_tallies
KERNEL __launch_bounds__(SPARSE_THREADS) pick_sparse(Grower grower, SparseSearch search) {
  __shared__ Candidate warp_bests[SPARSE_WARPS];
  const SparseLevel plan = *search.level;
  for (i64 index = blockIdx.x; index < plan.n_nodes; index += gridDim.x) {
    const int position = search.listed[index].position;
    const i64 scanned = i64(position / search.max_width) * plan.width + position % search.max_width;
    Candidate best = no_candidate();
    for (int part = threadIdx.x; part < plan.n_cell_parts; part += SPARSE_THREADS) {
      best = combine(search.cell_bests[index * plan.n_cell_parts + part], best);
    }
    for (int part = threadIdx.x; part < plan.n_scan_parts; part += SPARSE_THREADS) {
      best = combine(search.scan_bests[scanned * plan.n_scan_parts + part], best);
    }
    if (__ballot_sync(WHOLE_WARP, best.key >= 0)) best = combine_in_warp(best);
    if (lane_id() == 0) warp_bests[threadIdx.x / 32] = best;
    __syncthreads();

    if (threadIdx.x == 0) {
      for (int warp = 1; warp < SPARSE_WARPS; ++warp) best = combine(warp_bests[warp], best);
      grower.sparse_candidates[search.nodes[position].task_side] = best;
    }
    __syncthreads();
  }
}
