// Searches a level's sparse columns, after its dense ones. gpuboost/formulas/sparse.py has the method.
#include "sparse_cells.cuh"

// Marks each row of the level's nodes with its node and its fixed-point derivatives. Side s of task t is node 2t + s.
//
// Launch:  any 2-D grid, block SPARSE_THREADS.
// Writes:  marks and searched.
// CPU:     open_tallies and mark_rows
KERNEL __launch_bounds__(SPARSE_THREADS) mark_rows(Grower grower, SparseCells plan, int level) {
  const int* rows = rows_at(grower, level);
  for (i64 own = blockIdx.y; own < 2ll * line_of(grower, level).n_tasks; own += gridDim.y) {
    const Task& task = grower.tasks[own / 2];
    const OpenNode node = own % 2 ? task.derived : task.built;
    const Rules& rules = rules_of(grower, task.tree);
    const i64 first = i64(task.tree) * grower.n_rows;
    if (thread_in_grid() == 0) {
      const Candidate none = no_candidate();
      plan.searched[own] = {node.id, task.tree, node.end - node.begin, none.key,
                              double(node.g), double(node.h), none.score};
    }
    for (i64 at = node.begin + thread_in_grid(); at < node.end; at += threads_in_grid()) {
      const i64 row = has_row_list(grower, level) ? rows[at] : at - first;
      const float2 pair = grower.gradients[first + row];
      const float weight = grower.weights ? grower.weights[row] : 1;
      plan.marks[first + row] = {
          first_mark(plan) + own,
          formula::weigh_gradient(formula::round_gradient(pair.x, rules.gradient_scale), weight),
          formula::weigh_hessian(formula::round_hessian(pair.y, rules.hessian_scale), weight)};
    }
  }
}

// A thread takes whole columns of those that get no histograms, and
// keeps its own tally for each node. pick_sparse reads the tallies.
//
// Launch:  a grid of at least most_scanners threads, block SPARSE_THREADS.
// CPU:     scan_columns
KERNEL __launch_bounds__(SPARSE_THREADS) search_sparse(const __grid_constant__ Grower grower, SparseCells plan,
                                                       int level) {
  const i64 n_nodes = 2ll * line_of(grower, level).n_tasks, n_scanners = count_scanners(plan, n_nodes);
  const int n_binned = count_binned(plan, n_nodes), n_scanned = grower.n_sparse - n_binned;
  if (thread_in_grid() >= n_scanners) return;
  const struct {
    const Searched* searched;
    const TreeNode* nodes;
    const Column* columns;
    const i64* groups;
  } fit = {plan.searched, grower.nodes, grower.columns, grower.groups};
  Tally* tallies = plan.tallies + thread_in_grid() * n_nodes;
  for (i64 own = 0; own < n_nodes; ++own) formula::begin_tally(tallies[own], plan.searched[own]);
  for (i64 scan = thread_in_grid(); scan < i64(grower.n_trees) * n_scanned; scan += n_scanners) {
    const int tree = scan / n_scanned, index = plan.order[n_binned + scan % n_scanned];
    const int rank = sparse_rank(grower, tree, index);
    if (rank < 0) continue;
    formula::search_column(grower.sparse, index, rank, plan.marks + i64(tree) * grower.n_rows,
                           first_mark(plan), tallies, fit, rules_of(grower, tree), grower.controls);
  }
}

// A warp reduces the tallies of one node to its best candidate.
//
// Launch:  any grid, block SPARSE_THREADS, as the last sparse kernel of a level.
// Writes:  sparse_candidates and marks_used.
KERNEL __launch_bounds__(SPARSE_THREADS) pick_sparse(Grower grower, SparseCells plan, int level) {
  const i64 n_nodes = 2ll * line_of(grower, level).n_tasks;
  if (thread_in_grid() == 0) *plan.marks_used += n_nodes;
  for (i64 own = thread_in_grid() / 32; own < n_nodes; own += threads_in_grid() / 32) {
    Candidate best = no_candidate();
    for (i64 scanner = lane_id(); scanner < count_scanners(plan, n_nodes); scanner += 32) {
      const Tally& tally = plan.tallies[scanner * n_nodes + own];
      if (formula::beats(tally.score, tally.key, best.score, best.key)) {
        best = {tally.score, i64(tally.left_g), i64(tally.left_h), int(tally.key)};
      }
    }
    for (int distance = 16; distance; distance /= 2) {
      auto theirs = [&](auto value) { return __shfl_xor_sync(WHOLE_WARP, value, distance); };
      const Candidate other = {theirs(best.score), theirs(best.left_g), theirs(best.left_h), theirs(best.key)};
      if (formula::beats(other.score, other.key, best.score, best.key)) best = other;
    }
    if (lane_id() == 0) grower.sparse_candidates[own] = best;
  }
}
