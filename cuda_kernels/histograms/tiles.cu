// Copies the binned columns into the row-major layout that histograms are built from.
#include "grow/grower.cuh"

// Transposes the round's columns into tiles. A tile has 16 or 32 columns, and each row's bins side by side, so that one
// 32-byte sector of memory holds them. A thread moves 4 rows of 16 columns. Spare lanes of the last tile repeat the
// last column, and are never searched.
//
// Launch:  grid (ceil(stride / 4 * tile_width / 16 / TILE_THREADS), n_tiles), block TILE_THREADS.
// CPU:     gather_tiles
KERNEL __launch_bounds__(TILE_THREADS) gather_tiles(Grower grower) {
  const int pieces = grower.tile_width / 16, piece = threadIdx.x % pieces, tile = blockIdx.y;
  const i64 row = thread_in_grid() / pieces * 4;
  if (row >= grower.stride) return;
  const int* features = grower.tiled + i64(grower.progress->round) * grower.n_tiled;
  const int first = tile * grower.tile_width + piece * 16;

  u32 words[4][4];  // [row][group of 4 columns]
#pragma unroll
  for (int group = 0; group < 4; ++group) {
    u32 column[4];
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      const i64 place = grower.columns[features[min(first + group * 4 + c, grower.n_tiled - 1)]].place;
      column[c] = __ldg(reinterpret_cast<const u32*>(grower.bins + place * grower.stride + row));
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      u32 zip = half ? 0x7362 : 0x5140;
      u32 front = __byte_perm(column[0], column[1], zip), back = __byte_perm(column[2], column[3], zip);
      words[2 * half][group] = __byte_perm(front, back, 0x5410);
      words[2 * half + 1][group] = __byte_perm(front, back, 0x7632);
    }
  }
#pragma unroll
  for (int r = 0; r < 4; ++r) {
    u8* target = grower.tiles + (tile * grower.stride + row + r) * grower.tile_width + piece * 16;
    *reinterpret_cast<uint4*>(target) = make_uint4(words[r][0], words[r][1], words[r][2], words[r][3]);
  }
}
