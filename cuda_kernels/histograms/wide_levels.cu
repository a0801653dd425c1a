// The histogram kernel for a level that has enough nodes to fill the GPU. narrow_levels.cu serves the others.
#include "histograms/segments.cuh"

template <int WIDTH>
DEVICE void build_and_search(const Grower& grower, int level) {
  __shared__ Candidate best[2];
  if (threadIdx.x < 2) best[threadIdx.x] = no_candidate();
  auto use = [&](Task& task, int tile, bool in_shared, i64* spill) {
    search_segment<WIDTH>(grower, level, task, tile, in_shared, spill, best);
  };
  // A block may work on several tasks, and a task be cut among several blocks. Along the WorkLine neither index ever
  // falls, so task + block is different for each such combination, and serves as the place of its candidates.
  auto leave = [&](int index) { leave_candidates(grower, i64(index) + blockIdx.x, best); };
  build<WIDTH, false>(grower, level, grower.tasks, 0, line_of(grower, level), use, leave);
}

// Builds and searches every histogram of a level, for all nodes of all of a round's trees, in one launch.
//
// Launch:  grid n_builders, block 32 * tile_width, 2 KB * tile_width of dynamic shared memory.
// Reads:   the level's tasks and rows, and the slots of the level before.
// Writes:  candidates and this level's slots; at level 0, the roots' sums.
// Exact:   sums are integers, so every grid and either width gives the same bits.
// CPU:     build, merge and search_group
KERNEL __launch_bounds__(512, 2) build_and_search_16(const __grid_constant__ Grower grower, int level) {
  build_and_search<16>(grower, level);
}

KERNEL __launch_bounds__(1024, 1) build_and_search_32(const __grid_constant__ Grower grower, int level) {
  build_and_search<32>(grower, level);
}
