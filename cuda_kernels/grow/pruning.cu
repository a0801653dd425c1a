// Undoes splits: those beyond a tree's limit of leaves, and those that gain too little once the tree is complete.
#include "grow/grower.cuh"

// Returns whether a tree that made one split at a time, as leaf-wise growth does, would make `first` before `second`.
//
// A split can be made only after all above it. So from where the two paths part, the one that has the weakest split
// comes last.
DEVICE bool precedes(const TreeNode* nodes, int first, int second, const TreeParams& tree_params) {
  auto outranks = [&](int split, int other) { return formula::outranks(nodes[split], nodes[other], tree_params); };
  if (!tree_params.is_best_first) return outranks(first, second);
  if (nodes[first].weakest != nodes[second].weakest) return nodes[first].weakest > nodes[second].weakest;
  int first_weakest = -1, second_weakest = -1;
  auto climb = [&](int& split, int& weakest) {
    if (weakest < 0 || outranks(weakest, split)) weakest = split;
    split = nodes[split].parent;
  };
  while (first != second) {
    nodes[first].depth >= nodes[second].depth ? climb(first, first_weakest) : climb(second, second_weakest);
  }
  return second_weakest >= 0 && (first_weakest < 0 || outranks(first_weakest, second_weakest));
}

// Keeps each tree's first max_leaves - 1 splits, among those known so far. Deeper splits can only push these further
// back, so one that is undone now would never have been made. A warp counts the splits that precede one.
//
// Launch:  grid (any, n_trees), block LIMIT_LEAVES_THREADS.
// Writes:  the next level's contenders, and `left` of the splits that it undoes.
// CPU:     limit_leaves
KERNEL __launch_bounds__(LIMIT_LEAVES_THREADS) limit_leaves(Grower grower, int level) {
  const int tree = blockIdx.y;
  const int count = count_contenders(grower, level, tree);
  const int max_splits = grower.tree_params.max_leaves - 1;
  const int* contenders = contenders_of(grower, level, tree);
  if (thread_in_grid() == 0) count_contenders(grower, level + 1, tree) = min(count, max_splits);
  for (i64 warp = thread_in_grid() / 32; warp < count; warp += threads_in_grid() / 32) {
    const int node = contenders[warp];
    int n_ahead = count <= max_splits ? warp : 0;
    for (int first = 0; count > max_splits && first < count; first += 32) {
      const int other = first + lane_id();
      const bool is_ahead = other < count && precedes(grower.nodes, contenders[other], node, grower.tree_params);
      n_ahead += __popc(__ballot_sync(WHOLE_WARP, is_ahead));
    }
    if (lane_id()) continue;
    if (n_ahead < max_splits) {
      contenders_of(grower, level + 1, tree)[n_ahead] = node;
    } else {
      grower.nodes[node].left = grower.steps[node].left = -1;
    }
  }
}

// Prunes the round's trees from the bottom up. Their nodes lie in order of depth.
//
// Launch:  grid 1, block PRUNE_THREADS.
// CPU:     prune_trees
KERNEL __launch_bounds__(PRUNE_THREADS) prune_trees(Grower grower) {
  const int first_root = grower.state->first_root;
  for (int stop = grower.progress->n_nodes; stop > first_root; stop -= PRUNE_THREADS) {
    const int start = max(stop - PRUNE_THREADS, first_root), node = start + threadIdx.x;
    for (int depth = grower.nodes[stop - 1].depth; depth >= grower.nodes[start].depth; --depth) {
      if (node < stop && grower.nodes[node].depth == depth) {
        formula::prune(grower.nodes, node);
        grower.steps[node].left = grower.nodes[node].left;
      }
      __syncthreads();
    }
  }
}
