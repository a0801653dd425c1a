// Finds the best candidate in one tile of one node's histogram.
//
// Thread t has 8 bins of column t % WIDTH. A prefix scan over the 32 threads of each column gives every bin's left
// sums. Candidates are screened in float32, because consumer cards run float64 at 1/64 of that speed. Only those that
// might be the best are scored by the exact rule, so the screen decides speed and never the result.
#pragma once
#include "grow/grower.cuh"

constexpr int THREAD_BINS = 8;
constexpr float SCREEN_KEEPS = 1 - 0x1p-18f;  // several times the float32 error of two scores
constexpr float MIN_ESTIMATE = 0x1p-100f;   // of a valid candidate, even one that gains nothing
constexpr float LARGEST_PENALTY = 0x1p60f;

struct Sums {
  i64 g, h;
};

DEVICE Sums operator+(Sums a, Sums b) { return {a.g + b.g, a.h + b.h}; }
DEVICE Sums operator-(Sums a, Sums b) { return {a.g - b.g, a.h - b.h}; }

// Converts a sum below 2^53 to float. A direct conversion from 64 bits takes the float64 unit, which only data-centre
// cards have enough of.
DEVICE float approximate(i64 sum) {
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000
  return float(sum);
#else
  return fmaf(float(int(sum >> 24)), 0x1p24f, float(int(sum) & 0xffffff));
#endif
}

DEVICE float approximate_score(Sums child, float l2) {
  const float g = approximate(child.g);
  return __fdividef(g * g, approximate(child.h) + l2);
}

// What the search needs to know about a thread's column, for one node.
struct Lane {
  int column;
  int n_bins;  // 0 in a spare lane
  int direction;
  bool has_missing, is_allowed;
  u8* limits;  // [missing_on_left][first|stop]: the bins at which a split leaves enough rows; null if any will do
};

// Returns an integer that sorts as the score does, for use with atomicMax.
DEVICE i64 ordered(double score) {
  const i64 bits = __double_as_longlong(score + 0.0);
  return bits < 0 ? bits ^ 0x7fffffffffffffffll : bits;
}

template <int WIDTH>
struct SearchMemory {
  i64 running[2][32][WIDTH + 1];
  Sums missing[WIDTH];
  i64 top_score;
  int top_estimate;  // the bits of a positive float order as integers do
  int top_key;
};

// Returns the block's scratch memory. There is one copy, however many versions of `search` a kernel has.
template <int WIDTH>
DEVICE SearchMemory<WIDTH>& search_memory() {
  __shared__ SearchMemory<WIDTH> memory;
  return memory;
}

struct Prefix {
  Sums before, total, missing;  // of the bins before this thread's, of its column, and of that column's missing bin
};

// Computes the prefix sums of each column's bins across its 32 threads.
//
// The whole block calls this and the two functions below. `bin(b)` fetches the b-th of the thread's bins, since
// registers could not hold them all. They add up to `thread_sums`.
template <int WIDTH, class Fetch>
DEVICE Prefix scan(Fetch bin, Sums thread_sums, const Lane& lane) {
  SearchMemory<WIDTH>& shared = search_memory<WIDTH>();
  const int place = threadIdx.x % WIDTH, part = threadIdx.x / WIDTH;

  shared.running[0][part][place] = thread_sums.g, shared.running[1][part][place] = thread_sums.h;
  if (part == 0) shared.missing[place] = lane.has_missing ? bin(0) : Sums{0, 0};
  __syncthreads();

#pragma unroll
  for (int channel = 0; channel < 2; ++channel) {  // warp w scans column w
    i64& sum = shared.running[channel][lane_id()][threadIdx.x / 32];
    sum = warp_prefix_sum(sum);
  }
  if (threadIdx.x == 0) shared.top_estimate = 0, shared.top_score = ordered(-1e300), shared.top_key = 0x7fffffff;
  __syncthreads();

  return {Sums{shared.running[0][part][place], shared.running[1][part][place]} - thread_sums,
          {shared.running[0][31][place], shared.running[1][31][place]},
          shared.missing[place]};
}

// Writes `lane.limits`, the range of bins at which a split leaves `min_rows` on both sides, from a histogram whose h
// counts rows.
template <int WIDTH, class Fetch>
DEVICE void find_limits(Fetch bin, int n_bins, Prefix prefix, const Lane& lane, i64 min_rows) {
  i64 through = prefix.before.h;
  for (int b = 0; b < n_bins; ++b) {
    const int index = threadIdx.x / WIDTH * THREAD_BINS + b;
    const i64 count = bin(b).h;
    through += count;
    for (int limit = 0; limit < 4; ++limit) {
      // A limit is the first bin at which the rows on the left reach its goal, or else the last bin.
      const i64 goal = (limit % 2 ? prefix.total.h - min_rows + 1 : min_rows) + (limit / 2 ? 0 : prefix.missing.h);
      if ((through >= goal || index == lane.n_bins - 1) && (through - count < goal || !index)) {
        lane.limits[limit] = index;
      }
    }
  }
  __syncthreads();
}

// Returns whether the search is unconstrained: any candidate of enough weight is valid, and a float32 estimate leaves
// out no penalty and no bound.
DEVICE bool is_free(const ScaledParams& scaled_params, const TreeParams& tree_params) {
  return scaled_params.l1 == 0 && scaled_params.l2 < LARGEST_PENALTY && !scaled_params.is_bounded &&
         tree_params.min_rows == 1;
}

// Replaces `best`, which is in shared memory, if this tile has a better split. It first estimates all scores in
// float32, and then scores exactly those that come near the top. IS_FREE promises `is_free`, which saves many
// registers.
template <int WIDTH, bool IS_FREE, class Fetch>
DEVICE void search(Fetch bin, int n_bins, Prefix prefix, const Lane& lane, const TreeNode& node,
                   const ScaledParams& scaled_params, Candidate& best) {
  SearchMemory<WIDTH>& shared = search_memory<WIDTH>();
  const int first_bin = threadIdx.x / WIDTH * THREAD_BINS;
  const Sums total = prefix.total, missing = prefix.missing;
  const i64 min_hessian = formula::least(scaled_params.min_hessian, 0x1p60);
  const float l2 = formula::least(scaled_params.l2, double(LARGEST_PENALTY));
  const u32 limits = !IS_FREE && lane.limits && n_bins > 0 ? *reinterpret_cast<const u32*>(lane.limits) : 0xff00ff00;
  // The float32 estimate of a score. It is 0 for a candidate that leaves a child too light or too small.
  auto estimate_of = [&](Sums left, int index, int missing_on_left) {
    const Sums right = total - left;
    const int first = (limits >> (16 * missing_on_left)) & 255;
    const int stop = (limits >> (16 * missing_on_left + 8)) & 255;
    if (left.h < min_hessian || right.h < min_hessian) return 0.0f;
    if (!IS_FREE && (index < first || index >= stop)) return 0.0f;
    return fmaxf(approximate_score(left, l2) + approximate_score(right, l2), MIN_ESTIMATE);
  };
  // Scores exactly the thread's candidates whose estimate reaches `bar`, and returns the best.
  // The missing bin is bin 0, so a plain prefix sum has the missing values on its left.
  auto best_from = [&](float bar, u32 bins_to_try) {
    Candidate found = no_candidate();
    Sums through = prefix.before;
#pragma unroll 1
    for (int b = 0; bins_to_try >> b; ++b) {
      through = through + bin(b);
#pragma unroll 1
      for (int missing_on_left = 1; ((bins_to_try >> b) & 1) && missing_on_left >= !missing.h; --missing_on_left) {
        const Sums left = missing_on_left ? through : through - missing;
        const float estimate = estimate_of(left, first_bin + b, missing_on_left);
        if (estimate == 0 || estimate < bar) continue;
        const int direction = formula::direction_at(first_bin + b, lane.has_missing, lane.direction);
        const double score = IS_FREE ? formula::free_split_score(left.g, left.h, total.g, total.h, scaled_params)
                                     : formula::split_score(left.g, left.h, total.g, total.h, direction, node,
                                                            scaled_params);
        const bool default_left = formula::missing_goes_left(missing.h, missing_on_left, left.h, total.h);
        const int key = formula::split_key(lane.column, first_bin + b, default_left);
        if (formula::beats(score, key, found.score, found.key)) found = {score, left.g, left.h, key};
      }
    }
    return found;
  };

  u32 undrawn_bins = 0;
#pragma unroll 1
  for (int b = 0; scaled_params.n_thresholds && b < n_bins; ++b) {
    undrawn_bins |= !formula::is_threshold_drawn(first_bin + b, lane.n_bins, lane.has_missing, node, scaled_params) << b;
  }

  float thread_estimate = 0;
  u32 filled_bins = 0, leading_bins = 0;  // a bit for each drawn bin with rows, and each that may have the best estimate
  Sums through = prefix.before;
#pragma unroll 2
  for (int b = 0; lane.is_allowed && b < n_bins; ++b) {
    const Sums sums = bin(b);
    through = through + sums;
    if (!sums.h || ((undrawn_bins >> b) & 1)) continue;
    float estimate = estimate_of(through, first_bin + b, true);
    if (missing.h) estimate = fmaxf(estimate, estimate_of(through - missing, first_bin + b, false));
    filled_bins |= 1 << b;
    if (estimate * SCREEN_KEEPS > thread_estimate) leading_bins = 0;
    if (estimate >= thread_estimate * SCREEN_KEEPS) leading_bins |= 1 << b;
    thread_estimate = fmaxf(thread_estimate, estimate);
  }
  // An estimate that leaves out a penalty or a bound is too high, so only an exact score can rule out others.
  float assured = thread_estimate;
  if (!IS_FREE && thread_estimate > 0) {
    assured = formula::greatest(best_from(thread_estimate * SCREEN_KEEPS, leading_bins).score, 0.0);
  }
#pragma unroll
  for (int distance = 16; distance; distance /= 2) {
    assured = fmaxf(assured, __shfl_xor_sync(WHOLE_WARP, assured, distance));
  }
  if (lane_id() == 0) atomicMax(&shared.top_estimate, __float_as_int(assured));
  __syncthreads();

  const float top = __int_as_float(shared.top_estimate);
  const float bar = fmaxf(top, float(formula::greatest(best.score, 0.0))) * SCREEN_KEEPS;
  if (IS_FREE && (top == 0 || top < bar)) return;

  const bool may_win = thread_estimate > 0 && thread_estimate >= bar;
  const Candidate found = may_win ? best_from(bar, IS_FREE ? leading_bins : filled_bins) : no_candidate();
  if (found.key >= 0) atomicMax(&shared.top_score, ordered(found.score));
  __syncthreads();

  const bool has_top_score = found.key >= 0 && ordered(found.score) == shared.top_score;
  if (has_top_score) atomicMin(&shared.top_key, found.key);
  __syncthreads();

  if (has_top_score && found.key == shared.top_key && formula::beats(found.score, found.key, best.score, best.key)) {
    best = found;
  }
}
