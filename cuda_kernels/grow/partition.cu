// Partitions the rows of each split node between its children, in one pass and out of place.
//
// A node owns a range of the level's row indices, and its children own the same range in the next level's. A block
// takes one chunk of PARTITION_CHUNK rows and counts how many go left. One atomic add to Split::placed then reserves
// room for its left rows at the front of the range, and for its right rows at the back. With chunks of 4, where rows in
// brackets go left and chunk 1 happens to reserve first:
//
//                     chunk 0             chunk 1
//   this level  | [0]   1   [2]  [3] |  4   [5]   6    7  |
//
//   chunk 1     | [5]   .    .    .     .    4    6    7  |    placed: 1 left, 3 right
//   chunk 0     | [5]  [0]  [2]  [3]    1    4    6    7  |    placed: 4 left, 4 right
//                 \--- left child --/  \-- right child --/
//
// The block whose rows close the gap knows the children's sizes, and lists their tasks. Chunks land in any order, which
// integer sums do not notice. Within a chunk the rows keep their order.
#include "grow/grower.cuh"

constexpr int THREAD_ROWS = PARTITION_CHUNK / PARTITION_THREADS;
constexpr int WARPS = PARTITION_THREADS / 32;

// Lists the tasks for the children of a split whose rows have all been counted. If the parent kept its histogram, only
// the smaller child's is built, and the larger one's comes by subtraction.
DEVICE void open_children(const Grower& grower, int level, const Split& split, int n_left) {
  const OpenNode& parent = split.parent;
  const OpenNode left = child_of(split, n_left, false), right = child_of(split, n_left, true);
  const bool left_is_smaller = n_left < right.end - right.begin;
  const OpenNode smaller = left_is_smaller ? left : right, larger = left_is_smaller ? right : left;
  auto is_searched = [&](const OpenNode& node) {
    return formula::is_worth_searching(node.end - node.begin, node.h, scaled_params_of(grower, split.tree),
                                       grower.tree_params);
  };
  auto add = [&](const OpenNode& built, const OpenNode& derived, int parent_slot) {
    add_task(grower, level, split.depth, split.tree, built, derived, parent_slot);
  };
  if (parent.slot >= 0 && is_searched(larger)) return add(smaller, larger, parent.slot);
  if (is_searched(smaller)) add(smaller, no_node(), -1);
  if (is_searched(larger)) add(larger, no_node(), -1);
}

// Moves the rows of the level's Splits to their children.
//
// Launch:  any grid, block PARTITION_THREADS.
// Writes:  the rows of the next level, and its tasks unless list_tasks will.
// CPU:     partition and plan_children
KERNEL __launch_bounds__(PARTITION_THREADS) partition(Grower grower, int level) {
  __shared__ int warp_lefts[WARPS];
  __shared__ u64 placed_before;
  const u64 listed = grower.levels[level % 2].splits_and_chunks;
  const int* rows = rows_at(grower, level);
  int* next_rows = rows_at(grower, level + 1);
  const int warp = threadIdx.x / 32, first_offset = warp * 32 * THREAD_ROWS + lane_id();

  for (u32 chunk = blockIdx.x; chunk < u32(listed); chunk += gridDim.x) {
    auto has_begun = [&](int index) { return grower.splits[index].chunks_before <= chunk; };
    Split& split = grower.splits[last_where(listed >> 32, has_begun)];
    if (grower.tree_params.max_leaves && grower.steps[split.parent.id].left < 0) continue;  // limit_leaves undid it
    const int begin = split.parent.begin, end = split.parent.end;
    const int first = begin + (chunk - split.chunks_before) * PARTITION_CHUNK;
    const int count = min(PARTITION_CHUNK, end - first);
    const u32 rule = split.rule;
    const int place = rule_place(rule);

    int row[THREAD_ROWS];
    u32 lefts[THREAD_ROWS];  // first each row's bin, then the warp's votes
#pragma unroll
    for (int u = 0; u < THREAD_ROWS; ++u) {
      const int position = first + min(first_offset + u * 32, count - 1);
      row[u] = has_row_list(grower, level) ? __ldg(rows + position) : position - begin;
    }
    if (place < grower.n_dense) {
#pragma unroll
      for (int u = 0; u < THREAD_ROWS; ++u) lefts[u] = __ldg(grower.bins + place * grower.stride + row[u]);
    } else {
#pragma unroll
      for (int u = 0; u < THREAD_ROWS; ++u) {
        lefts[u] = formula::sparse_bin(grower.sparse, place - grower.n_dense, row[u]);
      }
    }
    int n_warp_lefts = 0;
#pragma unroll
    for (int u = 0; u < THREAD_ROWS; ++u) {
      lefts[u] = __ballot_sync(WHOLE_WARP, first_offset + u * 32 < count && goes_left(rule, lefts[u]));
      n_warp_lefts += __popc(lefts[u]);
    }
    if (lane_id() == 0) warp_lefts[warp] = n_warp_lefts;
    __syncthreads();

    int lefts_before = 0, n_lefts = 0;
#pragma unroll
    for (int other = 0; other < WARPS; ++other) {
      if (other == warp) lefts_before = n_lefts;
      n_lefts += warp_lefts[other];
    }
    if (threadIdx.x == 0) placed_before = atomicAdd(&split.placed, (u64(n_lefts) << 32) | (count - n_lefts));
    __syncthreads();

    const int left_start = begin + int(placed_before >> 32), right_start = end - int(placed_before) - (count - n_lefts);
#pragma unroll
    for (int u = 0; u < THREAD_ROWS; ++u) {
      const int offset = first_offset + u * 32, lefts_ahead = lefts_before + __popc(lefts[u] & ((1u << lane_id()) - 1));
      if (offset < count) {
        next_rows[(lefts[u] >> lane_id()) & 1 ? left_start + lefts_ahead : right_start + offset - lefts_ahead] = row[u];
      }
      lefts_before += __popc(lefts[u]);
    }
    const bool was_last = left_start + n_lefts == right_start;
    if (threadIdx.x == 0 && was_last && !grower.row_ids) open_children(grower, level + 1, split, right_start - begin);
  }
}
