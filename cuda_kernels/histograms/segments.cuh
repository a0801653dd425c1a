// Builds and searches histograms, a segment at a time.
//
// A segment is one tile of one task. A block that has a whole segment searches it straight from shared memory. A large
// segment may be cut between blocks. They then add their parts up in global memory, in the second spill of the block
// where the segment starts, and whichever finishes last does the search.
//
// With min_samples_leaf, a kernel first runs with IS_COUNTING. It then counts rows in place of Hessians, and writes the
// limits within which the real search may split.
#pragma once
#include "histograms/accumulate.cuh"
#include "histograms/search.cuh"

constexpr int CUT_ROWS = 4096;  // a smaller segment is not worth cutting

template <int WIDTH>
constexpr int TILE_CELLS = MAX_BINS * 2 * WIDTH;

// Returns one tile of the histogram that a level keeps in a slot.
DEVICE i64* slot_tile(const Grower& grower, int level, int slot, int tile) {
  const i64 pool = 2 * IS_COUNTING + level % 2;
  return grower.slots + ((pool * grower.n_slots + slot) * grower.n_tiles + tile) * (MAX_BINS * 2 * grower.tile_width);
}

template <int WIDTH>
DEVICE void clear_cells() {
#pragma unroll
  for (int turn = 0; turn < THREAD_BINS / 2; ++turn) {
    dynamic_shared[turn * 32 * WIDTH + threadIdx.x] = make_uint4(CELL_BIAS, CELL_BIAS, CELL_BIAS, CELL_BIAS);
  }
}

// Returns the index at which this thread's bins begin in a slot's tile, a spill or shared memory.
template <int WIDTH>
DEVICE int first_cell_of() {
  const int first_bin = threadIdx.x / WIDTH * THREAD_BINS;
  return first_bin * 2 * WIDTH + threadIdx.x % WIDTH;
}

template <int WIDTH>
DEVICE Sums slot_sums(const i64* slot, int cell) { return {__ldg(slot + cell), __ldg(slot + cell + WIDTH)}; }

// Returns the sums of one bin of a finished segment. They are in shared memory, or in `spill` if that is not null, or
// in both.
template <int WIDTH, bool IS_PLAIN = false>
DEVICE Sums built_sums(int cell, bool in_shared, const i64* spill) {
  Sums sums = {0, 0};
  if (IS_PLAIN || in_shared) sums = {cell_value(cell), cell_value(cell + WIDTH)};
  if (!IS_PLAIN && spill) sums = sums + Sums{__ldcg(spill + cell), __ldcg(spill + cell + WIDTH)};
  return sums;
}

template <int WIDTH>
DEVICE void clear_spill(i64* spill, int first_cell) {
  for (int i = 0; spill && i < 2 * THREAD_BINS; ++i) spill[first_cell + i * WIDTH] = 0;
}

// Returns the draw order of the column at a position of the round's tiles, or -1 if the tree did not draw it.
DEVICE int draw_order_at(const Grower& grower, int tree, int position) {
  const i64 round = grower.progress->round;
  return position < grower.n_tiled ? grower.draw_orders[(round * grower.n_trees + tree) * grower.n_tiled + position]
                                   : -1;
}

APART bool node_allows(const Grower& grower, int tree, int id, int column, int draw_order) {
  return formula::node_allows(grower, id, tree, column, draw_order, scaled_params_of(grower, tree), grower.tree_params);
}

// Describes the column at a position of the round's tiles, for a task's built (side 0) or derived (side 1) node.
DEVICE Lane lane_at(const Grower& grower, const Task& task, int side, int position) {
  if (position >= grower.n_tiled) return {0, 0, 0, false, false, nullptr};
  const int index = grower.tiled[i64(grower.progress->round) * grower.n_tiled + position];
  const int draw_order = draw_order_at(grower, task.tree, position), id = side ? task.derived.id : task.built.id;
  const TreeParams& tree_params = grower.tree_params;
  const bool takes_all = tree_params.n_node_features == tree_params.n_tree_features && !tree_params.n_group_words;
  const bool is_allowed =
      draw_order >= 0 && (IS_COUNTING || takes_all || node_allows(grower, task.tree, id, index, draw_order));
  const i64 limits = (((&task - grower.tasks) * 2 + side) * grower.n_tiled + position) * 4;
  const Column column = grower.columns[index];
  return {index, column.n_bins, column.direction, bool(column.has_missing), is_allowed,
          tree_params.min_rows > 1 ? grower.limits + limits : nullptr};
}

// Adds this block's part of a cut segment to `spill`. Returns whether it was the last part.
template <int WIDTH>
DEVICE bool hand_in(i64* spill, int* rows_done, int n_own_rows, int n_rows) {
  for (int i = threadIdx.x; i < TILE_CELLS<WIDTH>; i += 32 * WIDTH) {
    if (const i64 value = cell_value(i)) spill_add(spill + i, value);
  }
  __threadfence();
  __syncthreads();
  bool is_last = false;
  if (threadIdx.x == 0) {
    is_last = atomicAdd(rows_done, n_own_rows) + n_own_rows == n_rows;
    if (is_last) *rows_done = 0;
    __threadfence();
  }
  return __syncthreads_or(is_last);
}

// Searches a finished segment. Then it takes the sibling's from the parent's and searches that too. IS_PLAIN promises a
// segment that is all in shared memory, with no sibling and no slot, as most segments of a deep tree are.
template <int WIDTH, bool IS_PLAIN, bool IS_FREE>
APART void finish(const Grower& grower, int level, Task& task, int tile, bool in_shared, i64* spill, Candidate* best) {
  const int first_bin = threadIdx.x / WIDTH * THREAD_BINS, first_cell = first_cell_of<WIDTH>();
#pragma unroll 1
  for (int side = 0; side < (IS_PLAIN || task.derived.id < 0 ? 1 : 2); ++side) {
    const Lane lane = lane_at(grower, task, side, tile * WIDTH + threadIdx.x % WIDTH);
    const int n_bins = min(lane.n_bins - first_bin, THREAD_BINS);
    const i64* parent = side ? slot_tile(grower, level - 1, task.parent_slot, tile) : nullptr;
    auto bin = [&](int b) {
      const int cell = first_cell + b * 2 * WIDTH;
      const Sums sums = built_sums<WIDTH, IS_PLAIN>(cell, in_shared, spill);
      return side ? slot_sums<WIDTH>(parent, cell) - sums : sums;
    };
    const int slot = IS_PLAIN ? -1 : side ? task.derived.slot : task.built.slot;
    i64* kept = slot_tile(grower, level, max(slot, 0), tile) + first_cell;
    Sums thread_sums = {0, 0};
#pragma unroll 4
    for (int b = 0; b < n_bins; ++b) {
      const Sums sums = bin(b);
      thread_sums = thread_sums + sums;
      if (slot >= 0) kept[b * 2 * WIDTH] = sums.g, kept[(b * 2 + 1) * WIDTH] = sums.h;
    }
    const Prefix prefix = scan<WIDTH>(bin, thread_sums, lane);
    if (IS_COUNTING) {
      find_limits<WIDTH>(bin, n_bins, prefix, lane, grower.tree_params.min_rows);
    } else {
      if (level == 0 && tile == 0 && threadIdx.x == 0) task.built.g = prefix.total.g, task.built.h = prefix.total.h;
      const TreeNode& node = grower.nodes[side ? task.derived.id : task.built.id];
      search<WIDTH, IS_FREE>(bin, n_bins, prefix, lane, node, scaled_params_of(grower, task.tree), best[side]);
    }
  }
  if (!IS_PLAIN) clear_spill<WIDTH>(spill, first_cell);
}

// Calls the cheapest version of `finish` that suits the segment.
template <int WIDTH>
DEVICE void search_segment(const Grower& grower, int level, Task& task, int tile, bool in_shared, i64* spill,
                           Candidate* best) {
  if (!IS_COUNTING && !is_free(scaled_params_of(grower, task.tree), grower.tree_params)) {
    finish<WIDTH, false, false>(grower, level, task, tile, in_shared, spill, best);
  } else if (!spill && task.derived.id < 0 && task.built.slot < 0) {
    finish<WIDTH, true, true>(grower, level, task, tile, true, nullptr, best);
  } else {
    finish<WIDTH, false, true>(grower, level, task, tile, in_shared, spill, best);
  }
}

// Returns whether the tree drew no column of a tile. Tile 0 is never skipped, since it gives a root its sums. The whole
// block calls this.
template <int WIDTH>
DEVICE bool is_skipped(const Grower& grower, int tree, int tile) {
  const int position = tile * WIDTH + threadIdx.x % WIDTH;
  return grower.skips_tiles && tile && !__syncthreads_or(draw_order_at(grower, tree, position) >= 0);
}

// Adds rows `from` to `to` of a segment that starts in block `first_block`, and calls `use` if that completes it.
template <int WIDTH, class Use>
DEVICE void work_on(const Grower& grower, int level, Task& task, int tile, int from, int to, int first_block, Use use) {
  const int begin = task.built.begin, n_rows = task.built.end - begin;
  const bool is_whole = to - from == n_rows;
  if (is_skipped<WIDTH>(grower, task.tree, tile)) return;
  i64* spill = grower.spills + i64(is_whole ? 2 * blockIdx.x : 2 * first_block + 1) * TILE_CELLS<WIDTH>;

  clear_cells<WIDTH>();  // safe, since barriers in the last `use` or `hand_in` came after all reads of the cells
  __syncthreads();
  const bool thread_spilled = accumulate<WIDTH>(grower, level, task.tree, tile, begin + from, begin + to, spill);
  if (thread_spilled) __threadfence();
  const bool spilled = __syncthreads_or(thread_spilled);
  if (!is_whole && !hand_in<WIDTH>(spill, grower.rows_done + first_block, to - from, n_rows)) return;
  use(task, tile, is_whole, is_whole && !spilled ? nullptr : spill);
}

// Writes the block's best candidates for a task's two nodes to global memory, and resets them.
DEVICE void leave_candidates(const Grower& grower, i64 place, Candidate* best) {
  __syncthreads();
  if (threadIdx.x >= 2) return;
  grower.candidates[2 * place + threadIdx.x] = best[threadIdx.x];
  best[threadIdx.x] = no_candidate();
}

// Goes through this block's range of a WorkLine, whose costs count from `origin`. It calls `visit(task, tile, from, to,
// first_block)` for its rows of each segment, and `leave(index)` after each task. A segment of fewer than WHOLE_ROWS
// rows goes whole to the block where it starts.
template <int WHOLE_ROWS, bool MAY_BE_EMPTY, class Visit, class Leave>
DEVICE void visit_block_range(const Grower& grower, Task* tasks, i64 origin, const WorkLine& line, Visit visit,
                              Leave leave) {
  const i64 start = blockIdx.x * line.block_units, stop = min(start + line.block_units, line.length);
  if (start >= stop) return;

  auto start_of = [&](int task) { return (tasks[task].cost_before - origin) * grower.n_tiles; };
  int index = last_where(line.n_tasks, [&](int task) { return start_of(task) <= start; });
  for (; index < line.n_tasks && start_of(index) < stop; ++index) {
    Task& task = tasks[index];
    const int n_rows = task.built.end - task.built.begin;
    int tile = max(start - start_of(index), 0ll) / task.cost;
    for (; tile < grower.n_tiles; ++tile) {
      const i64 segment = start_of(index) + i64(tile) * task.cost;
      if (segment >= stop) break;
      const int from = min(max(start - segment, 0ll) * UNIT_ROWS, i64(n_rows));
      const int to = n_rows < WHOLE_ROWS ? (from ? 0 : n_rows) : min((stop - segment) * UNIT_ROWS, i64(n_rows));
      const int first_block = from ? segment / line.block_units : blockIdx.x;
      if (from < to || (MAY_BE_EMPTY && !n_rows && segment >= start)) visit(task, tile, from, to, first_block);
    }
    leave(index);
  }
}

// Builds the histograms in this block's range of a WorkLine, and calls `use(task, tile, in_shared, spill)` for each
// segment that it completes.
template <int WIDTH, bool MAY_BE_EMPTY, class Use, class Leave>
DEVICE void build(const Grower& grower, int level, Task* tasks, i64 origin, const WorkLine& line, Use use,
                  Leave leave) {
  auto visit = [&](Task& task, int tile, int from, int to, int first_block) {
    work_on<WIDTH>(grower, level, task, tile, from, to, first_block, use);
  };
  visit_block_range<CUT_ROWS, MAY_BE_EMPTY>(grower, tasks, origin, line, visit, leave);
}
