// `build_and_search` in two halves, for a cluster, whose workers all-reduce their histograms in between.
//
// Each launch takes one window of a level's tasks: as many as fit the all-reduce buffer. A task has one entry there,
// the histogram of its left node. gpuboost/backends/allreduce_buffer.py describes the layout.
//
// A worker keeps its local histograms in slots beside the totals, so it can build whichever sibling has fewer of its
// own rows, and subtract for the other.
#include "histograms/segments.cuh"

// A thread's bins in the all-reduce buffer.
struct Cells {
  i64* first;
  int n_bins, step;

  DEVICE Sums get(int b) const {
    return IS_COUNTING ? Sums{0, first[b * step + 2]} : Sums{first[b * step], first[b * step + 1]};
  }
  DEVICE void set(int b, Sums sums) const {
    if (!IS_COUNTING) first[b * step] = sums.g;
    first[b * step + 1 + IS_COUNTING] = sums.h;
  }
};

template <int WIDTH>
DEVICE Cells cells_of(const Grower& grower, i64 entry, int tree, int tile) {
  const int position = tile * WIDTH + threadIdx.x % WIDTH, first_bin = threadIdx.x / WIDTH * THREAD_BINS;
  if (position >= grower.n_tiled) return {nullptr, 0, 0};
  const i64 round = grower.progress->round;
  const i64* starts = grower.buffer_starts + (round * grower.n_trees + tree) * (grower.n_tiled + 1) + position;
  const int step = grower.n_channels, n_bins = int(starts[1] - starts[0]) / step;
  return {grower.allreduce_buffer + entry * grower.buffer_strides[round] + starts[0] + first_bin * step,
          min(n_bins - first_bin, THREAD_BINS), step};
}

// Writes the left sibling's part of a finished segment into the buffer, and keeps both siblings' in their slots.
template <int WIDTH>
APART void send(const Grower& grower, int level, const Task& task, int entry, int tile, bool in_shared, i64* spill) {
  const Cells cells = cells_of<WIDTH>(grower, entry, task.tree, tile);
  const i64* parent = task.derived.id < 0 ? nullptr : slot_tile(grower, level - 1, task.parent_slot, tile);
  auto kept = [&](int slot) { return slot < 0 ? nullptr : slot_tile(grower, level, slot, tile); };
  i64 *built_slot = kept(task.built.slot), *derived_slot = kept(task.derived.slot);
  const bool sends_derived = left_is_derived(task);
#pragma unroll 2
  for (int b = 0; b < cells.n_bins; ++b) {
    const int cell = first_cell_of<WIDTH>() + b * 2 * WIDTH;
    const Sums built = built_sums<WIDTH>(cell, in_shared, spill);
    const Sums derived = parent ? slot_sums<WIDTH>(parent, cell) - built : built;
    if (built_slot) built_slot[cell] = built.g, built_slot[cell + WIDTH] = built.h;
    if (derived_slot) derived_slot[cell] = derived.g, derived_slot[cell + WIDTH] = derived.h;
    cells.set(b, sends_derived ? derived : built);
  }
  clear_spill<WIDTH>(spill, first_cell_of<WIDTH>());
  __syncthreads();
}

template <int WIDTH>
DEVICE void build_and_send(const Grower& grower, int level, int first_task) {
  const int n_tasks = min(line_of(grower, level).n_tasks - first_task, grower.window);
  if (n_tasks <= 0) return;
  Task* tasks = grower.tasks + first_task;
  const i64 origin = tasks[0].cost_before, cost = tasks[n_tasks - 1].cost_before + tasks[n_tasks - 1].cost - origin;
  auto use = [&](Task& task, int tile, bool in_shared, i64* spill) {
    send<WIDTH>(grower, level, task, &task - tasks, tile, in_shared, spill);
  };
  build<WIDTH, true>(grower, level, tasks, origin, make_line(grower, n_tasks, cost, MIN_BLOCK_UNITS), use, [](int) {});
}

// Puts the totals of a task's built node into the block's spill, from where they are searched as any others.
template <int WIDTH>
APART void receive(const Grower& grower, int level, const Task& task, int entry, int tile, i64* spill) {
  const Cells cells = cells_of<WIDTH>(grower, entry, task.tree, tile);
  const i64* parent = left_is_derived(task) ? slot_tile(grower, level - 1, task.parent_slot, tile) : nullptr;
#pragma unroll 4
  for (int b = 0; b < cells.n_bins; ++b) {
    const int cell = first_cell_of<WIDTH>() + b * 2 * WIDTH;
    const Sums built = parent ? slot_sums<WIDTH>(parent, cell) - cells.get(b) : cells.get(b);
    spill[cell] = built.g, spill[cell + WIDTH] = built.h;
  }
  __syncthreads();  // also waits for the previous search to end
}

template <int WIDTH>
DEVICE void receive_and_search(const Grower& grower, int level, int first_task) {
  __shared__ Candidate best[2];
  if (threadIdx.x < 2) best[threadIdx.x] = no_candidate();
  const int n_tasks = line_of(grower, level).n_tasks, n_parts = count_parts(grower, n_tasks);
  i64* spill = grower.spills + 2ll * blockIdx.x * TILE_CELLS<WIDTH>;
  for (int item = blockIdx.x; item < min(n_tasks - first_task, grower.window) * n_parts; item += gridDim.x) {
    Task& task = grower.tasks[first_task + item / n_parts];
    for (int tile = item % n_parts; tile < grower.n_tiles; tile += n_parts) {
      if (is_skipped<WIDTH>(grower, task.tree, tile)) continue;
      receive<WIDTH>(grower, level, task, item / n_parts, tile, spill);
      search_segment<WIDTH>(grower, level, task, tile, false, spill, best);
    }
    leave_candidates(grower, first_task * n_parts + item, best);
  }
}

// Builds the histograms of the local rows, and writes them to the all-reduce buffer.
//
// Launch:  as build_and_search.
// Reads:   the window's tasks and rows, and the slots of the level before.
// Writes:  the all-reduce buffer, and the window's slots.
// CPU:     build and merge
KERNEL __launch_bounds__(512, 2) build_and_send_16(const __grid_constant__ Grower grower, int level, int first) {
  build_and_send<16>(grower, level, first);
}

KERNEL __launch_bounds__(1024, 1) build_and_send_32(const __grid_constant__ Grower grower, int level, int first) {
  build_and_send<32>(grower, level, first);
}

// Searches the histograms in the all-reduce buffer, once they hold the sums of all workers.
//
// Launch:  grid n_builders, block 32 * tile_width, with `slots` pointing to those for totals.
// Reads:   the all-reduce buffer, and the slots of the level before.
// Writes:  candidates and the window's slots; at level 0, the roots' sums.
// CPU:     receive
KERNEL __launch_bounds__(512, 2) receive_and_search_16(const __grid_constant__ Grower grower, int level, int first) {
  receive_and_search<16>(grower, level, first);
}

KERNEL __launch_bounds__(1024, 1) receive_and_search_32(const __grid_constant__ Grower grower, int level, int first) {
  receive_and_search<32>(grower, level, first);
}
