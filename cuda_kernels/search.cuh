// Finds the best candidate in one tile of one node's histogram.
//
// Thread t has 8 bins of column t % WIDTH. A prefix scan over the 32 threads of each column gives every bin's left
// sums. Candidates are screened in float32, because consumer cards run float64 at 1/64 of that speed. Only those that
// might be the best are scored by the exact rule, so the screen decides speed and never the result.
#pragma once
#include "grower.cuh"

constexpr int THREAD_BINS = 8;
constexpr float SCREEN_KEEPS = 1 - 0x1p-18f;  // several times the float32 error of two scores
constexpr float LARGEST_PENALTY = 0x1p60f;

struct Sums {
  i64 g, h;
};

DEVICE Sums operator+(Sums a, Sums b) { return {a.g + b.g, a.h + b.h}; }
DEVICE Sums operator-(Sums a, Sums b) { return {a.g - b.g, a.h - b.h}; }

// For sums below 2^53. A conversion from 64 bits would take the slow float64 unit.
DEVICE float approximate(i64 sum) { return fmaf(float(int(sum >> 24)), 0x1p24f, float(int(sum) & 0xffffff)); }

DEVICE float approximate_score(Sums child, float l2) {
  const float g = approximate(child.g);
  return __fdividef(g * g, approximate(child.h) + l2);
}

struct Column {
  int feature;
  int n_bins;  // 0 in a spare lane
  bool has_missing, is_allowed;
};

template <int WIDTH>
struct SearchMemory {
  i64 running[2][32][WIDTH + 1];
  Sums missing[WIDTH];
  u64 top_score;  // as with `top_estimate`, the bits of a positive float order as integers do
  int top_estimate, top_key;
};

// One copy, however many versions of `search` a kernel has.
template <int WIDTH>
DEVICE SearchMemory<WIDTH>& search_memory() {
  __shared__ SearchMemory<WIDTH> memory;
  return memory;
}

// The whole block calls this. It improves `best`, in shared memory, and returns the column's total.
// `bin(b)` fetches the b-th of the thread's `n_bins` bins, which add up to `own`; registers could not hold them all.
template <int WIDTH, class Fetch>
DEVICE Sums search(Fetch bin, int n_bins, Sums own, const Column& column, const Rules& rules, Candidate& best) {
  SearchMemory<WIDTH>& shared = search_memory<WIDTH>();
  const int lane = threadIdx.x % WIDTH, part = threadIdx.x / WIDTH;

  shared.running[0][part][lane] = own.g, shared.running[1][part][lane] = own.h;
  if (part == 0) shared.missing[lane] = column.has_missing ? bin(0) : Sums{0, 0};
  __syncthreads();

#pragma unroll
  for (int channel = 0; channel < 2; ++channel) {  // warp w scans column w
    i64 sum = shared.running[channel][lane_id()][threadIdx.x / 32];
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      const i64 earlier = __shfl_up_sync(WHOLE_WARP, sum, distance);
      if (lane_id() >= distance) sum += earlier;
    }
    shared.running[channel][lane_id()][threadIdx.x / 32] = sum;
  }
  if (threadIdx.x == 0) shared.top_estimate = 0, shared.top_score = 0, shared.top_key = 0x7fffffff;
  __syncthreads();

  const Sums total = {shared.running[0][31][lane], shared.running[1][31][lane]}, missing = shared.missing[lane];
  const Sums before = Sums{shared.running[0][part][lane], shared.running[1][part][lane]} - own;
  const i64 min_hessian = formula::least(rules.min_hessian, 0x1p60);
  const float l2 = formula::least(rules.l2, double(LARGEST_PENALTY));
  // The missing bin is bin 0, so a plain prefix sum has the missing values on its left.
  auto estimate_each = [&](auto visit) {
    Sums prefix = before;
#pragma unroll 2
    for (int b = 0; b < n_bins; ++b) {
      const Sums sums = bin(b);
      prefix = prefix + sums;
#pragma unroll 1
      for (int missing_on_left = 1; sums.h && missing_on_left >= !missing.h; --missing_on_left) {
        const Sums left = missing_on_left ? prefix : prefix - missing, right = total - left;
        if (min(left.h, right.h) < min_hessian) continue;
        visit(approximate_score(left, l2) + approximate_score(right, l2), b, missing_on_left, left);
      }
    }
  };
  float own_estimate = 0;
  if (column.is_allowed) estimate_each([&](float estimate, auto...) { own_estimate = fmaxf(own_estimate, estimate); });
  float warp_estimate = own_estimate;
#pragma unroll
  for (int distance = 16; distance; distance /= 2) {
    warp_estimate = fmaxf(warp_estimate, __shfl_xor_sync(WHOLE_WARP, warp_estimate, distance));
  }
  if (lane_id() == 0) atomicMax(&shared.top_estimate, __float_as_int(warp_estimate));
  __syncthreads();

  // An estimate that leaves out a penalty is too high, so it can rule itself out but not others.
  const float top = __int_as_float(shared.top_estimate);
  const float bar = fmaxf(rules.l1 == 0 && l2 < LARGEST_PENALTY ? top : 0, float(best.score)) * SCREEN_KEEPS;
  if (top == 0 || top < bar) return total;

  Candidate mine = {0, 0, 0, 0};
  if (own_estimate > 0 && own_estimate >= bar) {
    estimate_each([&](float estimate, int b, bool missing_on_left, Sums left) {
      if (estimate < bar) return;
      const double score = formula::split_score(left.g, left.h, total.g, total.h, rules);
      const bool default_left = formula::missing_goes_left(missing.h, missing_on_left, left.h, total.h);
      const int key = formula::split_key(column.feature, part * THREAD_BINS + b, default_left);
      if (formula::beats(score, key, mine.score, mine.key)) mine = {score, left.g, left.h, key};
    });
  }
  const u64 score_bits = __double_as_longlong(mine.score);
  if (score_bits) atomicMax(&shared.top_score, score_bits);
  __syncthreads();

  const bool has_top_score = score_bits && score_bits == shared.top_score;
  if (has_top_score) atomicMin(&shared.top_key, mine.key);
  __syncthreads();

  if (has_top_score && mine.key == shared.top_key && formula::beats(mine.score, mine.key, best.score, best.key)) {
    best = mine;
  }
  return total;
}
