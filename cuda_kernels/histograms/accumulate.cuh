// Adds rows to a block's histogram in shared memory, with native 32-bit atomics.
//
// The histogram covers one tile of WIDTH columns, as u32 [bin][g|h][WIDTH]. Shared memory has 32 banks, and a warp's
// atomics run together only if they go to different ones. In this layout a cell's bank never depends on its bin:
//
//                  WIDTH = 32                         WIDTH = 16
//   bank      0    1    2   ...   31         0    1   ...   15   16   17  ...   31
//           +----+----+----+---+-----+     +----+----+---+-----+----+----+---+-----+
//   bin 0   | g0 | g1 | g2 |...| g31 |     | g0 | g1 |...| g15 | h0 | h1 |...| h15 |   bin 0
//           | h0 | h1 | h2 |...| h31 |     | g0 | g1 |...| g15 | h0 | h1 |...| h15 |   bin 1
//   bin 1   | g0 | g1 | g2 |...| g31 |     | g0 | g1 |...| g15 | h0 | h1 |...| h15 |   bin 2
//           | h0 | h1 | h2 |...| h31 |     |                  ...                  |
//                                                      (g5 is the gradient sum of column 5)
//
// A thread takes 16 columns of one row. Each lane goes through them in an order of its own, so at every step the warp
// touches all 32 banks, whatever the data:
//
//   step k               0   1   2   3  ...
//   lane with turn 0     0   1   2   3         the column is k ^ turn
//   lane with turn 1     1   0   3   2
//   lane with turn 2     2   3   0   1
//
// Sums need 64 bits. A cell starts at CELL_BIAS and holds its sum modulo 2^31. The add that takes it across a multiple
// of 2^31 sees the top bit change, and puts the carry in the `spill` histogram, which has the same layout as i64 in
// global memory. So every sum is exact.
#pragma once
#include "grow/grower.cuh"

#ifndef IS_COUNTING
#define IS_COUNTING false  // if true, every row has g = 0 and h = 1
#endif

constexpr u32 CELL_BIAS = 1u << 30;
constexpr i64 CARRY = 1ll << 31;

// Returns the part of a cell's sum that is in shared memory.
DEVICE i64 cell_value(int index) {
  return int(reinterpret_cast<u32*>(dynamic_shared)[index] & 0x7fffffff) - int(CELL_BIAS);
}

DEVICE void spill_add(i64* cell, i64 amount) { atomicAdd(reinterpret_cast<u64*>(cell), u64(amount)); }

template <int WIDTH>
DEVICE int first_column() { return threadIdx.x % (WIDTH / 16) * 16; }

// A thread's k-th add goes to its column k ^ turn.
template <int WIDTH>
DEVICE int turn() { return threadIdx.x / (WIDTH / 16) % 16; }

// With 16 columns, half of a warp adds h before g, to reach the other 16 banks.
template <int WIDTH>
DEVICE bool h_first() { return WIDTH == 16 && (threadIdx.x & 16); }

// Adds g and h to the cells of a row's 16 bins. Returns a mask in which bit 2k + i says that the i-th of the two
// amounts carried in the k-th add.
template <int WIDTH>
DEVICE u32 add_row(uint4 bins, int g, int h) {
  const int amounts[2] = {h_first<WIDTH>() ? h : g, h_first<WIDTH>() ? g : h};
  const int to_second = h_first<WIDTH>() ? -WIDTH : WIDTH;
  // Permute the 16 bytes so that byte k holds the bin of column k ^ turn: first whole words, then within each word.
  if (turn<WIDTH>() & 4) bins = make_uint4(bins.y, bins.x, bins.w, bins.z);
  if (turn<WIDTH>() & 8) bins = make_uint4(bins.z, bins.w, bins.x, bins.y);
  const u32 words[4] = {bins.x, bins.y, bins.z, bins.w}, order = 0x3210 ^ (turn<WIDTH>() % 4 * 0x1111);

  // A cell's byte offset, times OFFSET_SCALE, has the bin as its high byte and the column in its low byte.
  constexpr int OFFSET_SCALE = 32 / WIDTH;
  const u32 first_offset = (first_column<WIDTH>() + turn<WIDTH>() + h_first<WIDTH>() * WIDTH) * 4 * OFFSET_SCALE;
  const u32 two_columns = first_offset | ((first_offset ^ (4 * OFFSET_SCALE)) << 8);
  u32 carries = 0;
#pragma unroll
  for (int q = 0; q < 4; ++q) {
    const u32 word = __byte_perm(words[q], 0, order);
    u32 changed[8], any_changed = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const u32 columns = two_columns ^ ((q * 4 + i / 4 * 2) * 4 * OFFSET_SCALE * 0x101);
      const u32 offset = __byte_perm(word, columns, 0x6604 + i / 2 * 16 + i / 2 % 2) / OFFSET_SCALE;
      u32* cell = reinterpret_cast<u32*>(reinterpret_cast<u8*>(dynamic_shared) + offset) + i % 2 * to_second;
      const u32 before = atomicAdd(cell, u32(amounts[i % 2]));
      any_changed |= changed[i] = before ^ (before + amounts[i % 2]);
    }
    if (any_changed >> 31) {
#pragma unroll
      for (int i = 0; i < 8; ++i) carries |= (changed[i] >> 31) << (q * 8 + i);
    }
  }
  return carries;
}

// Adds `g` or `h` to `spill` for each bit of a mask like that of `add_row`.
template <int WIDTH>
DEVICE void spill_row(i64* spill, const u8* bins, u32 mask, i64 g, i64 h) {
#pragma unroll 1
  for (; mask; mask &= mask - 1) {
    const int bit = __ffs(mask) - 1, column = (bit / 2) ^ turn<WIDTH>(), is_h = (bit % 2) ^ h_first<WIDTH>();
    spill_add(spill + (bins[column] * 2 + is_h) * WIDTH + first_column<WIDTH>() + column, is_h ? h : g);
  }
}

struct LoadedRow {
  uint4 bins;
  float2 grad_hess;
  float weight;
  u32 index;
};

// Adds the rows at positions `begin` to `end` of a level's list to the histogram. The whole block calls this. Returns
// whether this thread touched `spill`.
template <int WIDTH>
APART bool accumulate(const Grower& grower, int level, int tree, int tile, int begin, int end, i64* spill) {
  constexpr int STEP = 32 * 16;  // rows that the block takes at once
  const u8* tile_bins = grower.tiles + tile * grower.stride * WIDTH + first_column<WIDTH>();
  const u32 tree_start = tree * grower.n_rows;
  const float gradient_scale = scaled_params_of(grower, tree).gradient_scale;
  const float hessian_scale = scaled_params_of(grower, tree).hessian_scale;
  const int* rows = rows_at(grower, level);
  const float2* gradients = grower.gradients + tree_start;
  const float* weights = IS_COUNTING ? nullptr : grower.weights;
  const bool is_listed = has_row_list(grower, level);
  auto row_at = [&](int position) -> u32 {
    position = min(position, end - 1);
    return is_listed ? __ldg(rows + position) : position - tree_start;
  };
  auto load = [&](u32 row) -> LoadedRow {
    const uint4 bins = __ldg(reinterpret_cast<const uint4*>(tile_bins + u64(row) * WIDTH));
    return {bins, __ldg(gradients + row), weights ? __ldg(weights + row) : 1, row};
  };

  int cursor = begin + threadIdx.x / (WIDTH / 16);
  if (cursor >= end) return false;
  // While one row is added, the next row and the index of the one after are on their way.
  u32 upcoming = row_at(cursor + STEP);
  LoadedRow next = load(row_at(cursor));
  bool spilled = false;
#pragma unroll 1
  for (; cursor < end; cursor += STEP) {
    const LoadedRow row = next;
    next = load(upcoming);
    upcoming = row_at(cursor + 2 * STEP);
    const float g = IS_COUNTING ? 0 : formula::round_gradient(row.grad_hess.x, gradient_scale);
    const float h = IS_COUNTING ? 1 : formula::round_hessian(row.grad_hess.y, hessian_scale);
    const u8* bins = tile_bins + u64(row.index) * WIDTH;
    if (fmaxf(fabsf(g), h) * row.weight < 0x1p30f) {
      const int small_g = weights ? int(formula::weigh_gradient(g, row.weight)) : int(g);
      const int small_h = weights ? int(formula::weigh_hessian(h, row.weight)) : int(h);
      const u32 carries = add_row<WIDTH>(row.bins, small_g, small_h);
      if (!carries) continue;
      spill_row<WIDTH>(spill, bins, carries, small_g < 0 ? -CARRY : CARRY, CARRY);
    } else {  // the rare row whose values do not fit 32 bits
      spill_row<WIDTH>(spill, bins, ~0u, formula::weigh_gradient(g, row.weight), formula::weigh_hessian(h, row.weight));
    }
    spilled = true;
  }
  return spilled;
}
