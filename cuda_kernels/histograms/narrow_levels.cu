// Builds and searches the histograms of a narrow level: one with far fewer segments than the GPU has multiprocessors.
//
// `build_and_search` would leave each segment's search to the one block that completes it, while the rest of the GPU
// stood idle. Here one kernel only adds rows up, into histograms in global memory that stay in the L2 cache, and a
// second searches them with a small block for every few columns of every node.
//
// Those histograms must start at zero, so there are three sets of them. The roots' set is cleared as it is read. Of
// the other two, a level reads one and clears the other for its children.
#include "histograms/segments.cuh"

constexpr int NARROW_THREADS = 128;
static_assert(NARROW_THREADS == 32 * NARROW_COLUMNS, "a warp scans each column");

// Returns one tile of a task's histogram, in the level's set of narrow_sums.
DEVICE i64* built_tile(const Grower& grower, int level, i64 task, int tile) {
  const i64 set = 3 * IS_COUNTING + (level ? 1 + level % 2 : 0);
  const i64 index = (set * grower.max_narrow_tasks + task) * grower.n_tiles + tile;
  return grower.narrow_sums + index * MAX_BINS * 2 * grower.tile_width;
}

template <int WIDTH>
DEVICE void build_narrow(const Grower& grower, int level) {
  const WorkLine line = line_of(grower, level);
  clear_cells<WIDTH>();
  auto add_rows = [&](Task& task, int tile, int from, int to, int) {
    if (is_skipped<WIDTH>(grower, task.tree, tile)) return;
    i64* sums = built_tile(grower, level, &task - grower.tasks, tile);
    __syncthreads();
    accumulate<WIDTH>(grower, level, task.tree, tile, task.built.begin + from, task.built.begin + to, sums);
    __syncthreads();
    const bool is_spare = tile * WIDTH + threadIdx.x % WIDTH >= grower.n_tiled;
#pragma unroll
    for (int turn = 0; turn < 2 * THREAD_BINS; ++turn) {
      const int cell = turn * 32 * WIDTH + threadIdx.x;
      const i64 value = cell_value(cell);
      if (value && !is_spare) spill_add(sums + cell, value);
      reinterpret_cast<u32*>(dynamic_shared)[cell] = CELL_BIAS;
    }
  };
  visit_block_range<0, false>(grower, grower.tasks, 0, line, add_rows, [](int) {});
}

// Adds up the rows of a narrow level's tasks, into histograms in global memory.
//
// Launch:  as build_and_search.
// Reads:   the level's tasks and rows.
// Writes:  adds to the level's set of narrow_sums.
// Exact:   sums are integers, so every grid and either width gives the same bits.
// CPU:     build and merge
KERNEL __launch_bounds__(512, 2) build_narrow_16(const __grid_constant__ Grower grower, int level) {
  build_narrow<16>(grower, level);
}

KERNEL __launch_bounds__(1024, 1) build_narrow_32(const __grid_constant__ Grower grower, int level) {
  build_narrow<32>(grower, level);
}

// Searches the histograms that `build_narrow` made. A block takes NARROW_COLUMNS columns of one node, which is side
// blockIdx.y % 2 of task blockIdx.y / 2.
//
// Launch:  grid (count_narrow_parts, twice the most tasks that the level can have), block NARROW_THREADS.
// Reads:   the level's set of narrow_sums, and the slots of the level before.
// Writes:  candidates, at [task][part], and this level's slots; at level 0, the roots' sums.
// CPU:     search_group
KERNEL __launch_bounds__(NARROW_THREADS, 6) search_narrow(const __grid_constant__ Grower grower, int level) {
  __shared__ Sums bins[THREAD_BINS][NARROW_THREADS];  // a thread reads only its own
  __shared__ Candidate best;
  const int index = blockIdx.y / 2, side = blockIdx.y % 2, width = grower.tile_width;
  if (index >= line_of(grower, level).n_tasks) return;
  const int position = blockIdx.x * NARROW_COLUMNS + threadIdx.x % NARROW_COLUMNS, tile = position / width;
  const int first_bin = threadIdx.x / NARROW_COLUMNS * THREAD_BINS;
  const int first_cell = first_bin * 2 * width + position % width;
  auto clear = [&](i64* sums) {
    for (int i = 0; i < 2 * THREAD_BINS; ++i) sums[first_cell + i * width] = 0;
  };
  if (is_narrow(grower, level + 1) && blockIdx.y < grower.max_narrow_tasks) {
    clear(built_tile(grower, level + 1, blockIdx.y, tile));
  }
  Task& task = grower.tasks[index];
  const OpenNode node = side ? task.derived : task.built;
  if (node.id < 0) return;

  const Lane lane = lane_at(grower, task, side, position);
  const int n_bins = min(lane.n_bins - first_bin, THREAD_BINS);
  i64* built = built_tile(grower, level, index, tile);
  const i64* parent = side ? slot_tile(grower, level - 1, task.parent_slot, tile) : nullptr;
  Sums loaded[THREAD_BINS] = {}, thread_sums = {0, 0};
#pragma unroll
  for (int b = 0; b < THREAD_BINS; ++b) {  // no store comes between these loads, so they are all on their way at once
    const int cell = first_cell + b * 2 * width;
    if (b < n_bins) loaded[b] = {built[cell], built[cell + width]};
    if (b < n_bins && side) loaded[b] = Sums{__ldg(parent + cell), __ldg(parent + cell + width)} - loaded[b];
  }
  i64* kept = slot_tile(grower, level, max(node.slot, 0), tile) + first_cell;
#pragma unroll
  for (int b = 0; b < THREAD_BINS; ++b) {
    bins[b][threadIdx.x] = loaded[b];
    thread_sums = thread_sums + loaded[b];
    if (b < n_bins && node.slot >= 0) kept[b * 2 * width] = loaded[b].g, kept[(b * 2 + 1) * width] = loaded[b].h;
  }
  if (level == 0) clear(built);
  if (threadIdx.x == 0) best = no_candidate();

  auto bin = [&](int b) { return bins[b][threadIdx.x]; };
  const Prefix prefix = scan<NARROW_COLUMNS>(bin, thread_sums, lane);
  if (IS_COUNTING) return find_limits<NARROW_COLUMNS>(bin, n_bins, prefix, lane, grower.tree_params.min_rows);
  if (level == 0 && thread_in_grid() == 0) task.built.g = prefix.total.g, task.built.h = prefix.total.h;
  const ScaledParams& scaled_params = scaled_params_of(grower, task.tree);
  if (is_free(scaled_params, grower.tree_params)) {
    search<NARROW_COLUMNS, true>(bin, n_bins, prefix, lane, grower.nodes[node.id], scaled_params, best);
  } else {
    search<NARROW_COLUMNS, false>(bin, n_bins, prefix, lane, grower.nodes[node.id], scaled_params, best);
  }
  __syncthreads();
  if (threadIdx.x == 0) grower.candidates[2 * (i64(index) * gridDim.x + blockIdx.x) + side] = best;
}
