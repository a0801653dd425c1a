// Lists a level's tasks on a cluster.
//
// All workers must list the same tasks in the same order, and give slots to the same nodes. So they list by a prefix
// sum and not by atomics, and their local rows decide only which of two siblings they build.
#include "grow/grower.cuh"

// A root, or the two children of a node. Children make one task if one's histogram comes by subtraction. Otherwise each
// that may split is a task of its own.
struct Family {
  OpenNode left, right;
  int tree, parent_slot;
};

DEVICE Family root_family(const Grower& grower, int tree) {
  const int begin = tree * grower.n_rows, n_rows = grower.draws_rows ? grower.n_drawn[tree] : grower.n_rows;
  grower.n_drawn[tree] = 0;
  const OpenNode root = {0, 0, grower.state->first_root + tree, begin, begin + n_rows, -1};
  return {grower.state->has_trees ? root : no_node(), no_node(), tree, -1};
}

DEVICE Family split_family(const Grower& grower, const Split& split) {
  auto wanted = [&](bool is_right) {
    const OpenNode node = child_of(split, split.placed >> 32, is_right);
    return split.parent.slot >= 0 || formula::may_split(node.h, scaled_params_of(grower, split.tree))
               ? node : no_node();
  };
  return {wanted(false), wanted(true), split.tree, split.parent.slot};
}

// Returns the family below the node at a place of the level before, or a root at level 0. It is empty if there is none.
DEVICE Family family_at(const Grower& grower, int level, int place) {
  if (level == 0) return root_family(grower, place);
  const int index = grower.split_places[place] - 1;
  grower.split_places[place] = 0;
  const bool is_kept = index >= 0 && grower.steps[grower.splits[index].parent.id].left >= 0;
  return is_kept ? split_family(grower, grower.splits[index]) : Family{no_node(), no_node(), 0, -1};
}

// Returns one task and its cost, packed as in Level::tasks_and_cost, or 0 if there is no node to build.
DEVICE u64 measure(const OpenNode& built, const OpenNode& derived) {
  // Writing to the all-reduce buffer costs as much as writing a slot.
  return built.id < 0 ? 0 : (1ull << COST_BITS) | (task_cost(built, derived) + SLOT_UNITS);
}

// Lists a level's tasks in the order of their parents. The first tasks get the slots.
//
// Launch:  grid 1, block LIST_THREADS.
// Reads:   n_drawn at level 0, and later the splits and their places; it clears n_drawn and the places.
// CPU:     plan_histograms
KERNEL __launch_bounds__(LIST_THREADS) list_tasks(Grower grower, int level) {
  __shared__ u64 warp_totals[LIST_THREADS / 32];
  const int n_places = level ? 2 * line_of(grower, level - 1).n_tasks : grower.n_trees, warp = threadIdx.x / 32;
  u64 total = 0;
  for (int place = threadIdx.x; place - int(threadIdx.x) < n_places; place += LIST_THREADS) {
    const Family family = place < n_places ? family_at(grower, level, place) : Family{no_node(), no_node(), 0, -1};
    const bool subtracts = family.parent_slot >= 0;
    const bool builds_right = subtracts && family.right.end - family.right.begin < family.left.end - family.left.begin;
    const OpenNode first = builds_right ? family.right : family.left, other = builds_right ? family.left : family.right;
    const OpenNode derived = subtracts ? other : no_node(), second = subtracts ? no_node() : other;
    const u64 family_size = measure(first, derived) + measure(second, no_node());
    const u64 through = warp_prefix_sum(family_size);
    if (lane_id() == 31) warp_totals[warp] = through;
    __syncthreads();

    u64 before = total + through - family_size;
    for (int earlier = 0; earlier < LIST_THREADS / 32; ++earlier) {
      before += earlier < warp ? warp_totals[earlier] : 0;
      total += warp_totals[earlier];
    }
    auto add = [&](OpenNode built, OpenNode sibling) {
      if (built.id < 0) return;
      const int index = before >> COST_BITS, slot = level ? 2 * index : index;
      const u64 size = measure(built, sibling);
      const bool keeps = grower.nodes[built.id].depth + 1 < grower.tree_params.max_depth;
      if (keeps && slot + (sibling.id >= 0) < grower.n_slots) {
        built.slot = slot;
        if (sibling.id >= 0) sibling.slot = slot + 1;
      }
      grower.tasks[index] = {built, sibling, cost_of(before), int(cost_of(size)), family.tree, family.parent_slot};
      before += size;
    };
    add(first, derived);
    add(second, no_node());
    __syncthreads();
  }
  if (threadIdx.x == 0) grower.levels[level % 2].tasks_and_cost = total;
}
