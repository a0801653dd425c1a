// Turns the best candidate of each searched node into a split of the tree.
#include "grow/grower.cuh"

// Returns the best of the candidates that blocks and the sparse search left for one node of a task. A whole warp calls
// this, and every lane gets the result.
template <bool IS_DISTRIBUTED>
DEVICE Candidate best_candidate(const Grower& grower, int level, const WorkLine& line, int index, int side) {
  // Either the node's columns were divided into parts, or its place on the line says which blocks met it.
  const Task& task = grower.tasks[index];
  const bool has_parts = IS_DISTRIBUTED || is_narrow(grower, level);
  const int n_parts = IS_DISTRIBUTED ? count_parts(grower, line.n_tasks) : has_parts ? count_narrow_parts(grower) : 1;
  int first_block = 0, last_block = n_parts - 1;
  if (!has_parts) {
    const i64 start = task.cost_before * grower.n_tiles, stop = start + i64(task.cost) * grower.n_tiles;
    first_block = start / line.block_units, last_block = (stop - 1) / line.block_units;
  }
  Candidate best = grower.n_sparse ? grower.sparse_candidates[2ll * index + side] : no_candidate();
#pragma unroll 4
  for (int block = first_block + lane_id(); block <= last_block; block += 32) {
    const Candidate other = grower.candidates[2 * (i64(index) * n_parts + block) + side];
    if (formula::beats(other.score, other.key, best.score, best.key)) best = other;
  }
  for (int distance = 16; distance; distance /= 2) {
    auto theirs = [&](auto value) { return __shfl_xor_sync(WHOLE_WARP, value, distance); };
    const Candidate other = {theirs(best.score), theirs(best.left_g), theirs(best.left_h), theirs(best.key)};
    if (formula::beats(other.score, other.key, best.score, best.key)) best = other;
  }
  return best;
}

// Splits a node at its best candidate if that gains enough, and writes its children. Returns the index of the node's
// Split, or -1 if its rows go no further.
//
// One thread does this while the next launch waits, so what counts is how many trips to memory follow each other. It
// works on `family`, a private copy of the node with room for its children, and sends both atomics off together.
DEVICE int split_if_it_pays(const Grower& grower, int level, int tree, const OpenNode& node, const Candidate& best,
                            TreeNode (&family)[3], const ScaledParams& scaled_params) {
  TreeNode& parent = family[0];
  if (level == 0) formula::start_leaf(parent, node.g, node.h, scaled_params);
  if (!formula::try_split(parent, best.score, best.key, node.g, node.h, scaled_params, grower.tree_params)) {
    grower.nodes[node.id] = parent;
    return -1;
  }
  const struct {
    double g, h, left_g, left_h;
  } sums = {double(node.g), double(node.h), double(best.left_g), double(best.left_h)};
  const bool goes_on = formula::children_may_split(parent, sums, scaled_params, grower.tree_params);
  const u32 n_chunks = ceil_div(node.end - node.begin, PARTITION_CHUNK);
  const Column column = grower.columns[parent.feature];
  const int left = atomicAdd(&grower.progress->n_nodes, 2);
  const u64 before = goes_on ? atomicAdd(&grower.levels[level % 2].splits_and_chunks, (1ull << 32) | n_chunks) : 0;

  formula::add_children(family, 0, 1, sums, column, scaled_params);
  parent.left = left, family[1].parent = family[2].parent = node.id;
  grower.nodes[node.id] = parent, grower.nodes[left] = family[1], grower.nodes[left + 1] = family[2];
  const u32 rule = make_rule(column.place, formula::first_left_bin(parent, column), parent.last_left_bin);
  grower.steps[node.id] = {left, rule};
  grower.steps[left] = grower.steps[left + 1] = {-1, 0};
  if (grower.tree_params.max_leaves) {
    contenders_of(grower, level, tree)[atomicAdd(&count_contenders(grower, level, tree), 1)] = node.id;
  }
  if (!goes_on) return -1;
  grower.splits[before >> 32] = {node, best.left_g, best.left_h, 0, left, tree, parent.depth + 1, rule, u32(before)};
  return before >> 32;
}

template <bool IS_DISTRIBUTED>
DEVICE void select_all(const Grower& grower, int level) {
  const WorkLine line = line_of(grower, level);
  if (thread_in_grid() == 0) grower.levels[1 - level % 2] = {0, 0, 0};
  for (i64 warp = thread_in_grid() / 32; warp < 2ll * line.n_tasks; warp += threads_in_grid() / 32) {
    const Task& task = grower.tasks[warp / 2];
    const OpenNode node = warp % 2 ? task.derived : task.built;
    if (node.id < 0) continue;
    TreeNode family[3] = {grower.nodes[node.id]};
    const ScaledParams scaled_params = scaled_params_of(grower, task.tree);
    const Candidate best = best_candidate<IS_DISTRIBUTED>(grower, level, line, warp / 2, warp % 2);
    if (lane_id()) continue;
    const int split = split_if_it_pays(grower, level, task.tree, node, best, family, scaled_params);
    for (const TreeNode& member : family) {
      if (!isfinite(member.value)) grower.progress->has_overflowed = true;
    }
    if (IS_DISTRIBUTED) grower.split_places[warp ^ left_is_derived(task)] = 1 + split;
  }
}

// Splits each searched node whose best candidate pays, and lists those whose children may split again.
// A warp takes one node.
//
// Launch:  any grid, block SELECT_THREADS.
// Writes:  nodes, steps, splits and contenders; clears the next level's counts.
// CPU:     select_splits
KERNEL __launch_bounds__(SELECT_THREADS) select_splits(Grower grower, int level) { select_all<false>(grower, level); }

// Like `select_splits`, after `receive_and_search` on a cluster. It also writes split_places.
KERNEL __launch_bounds__(SELECT_THREADS) select_distributed(Grower grower, int level) {
  select_all<true>(grower, level);
}
