// Types and helpers for every kernel, and the operations that translated formulas are written in.
//
// The kernels are grouped by subject:
//
//   binning.cu    finds cut points, and turns values into bins
//   grow/         the stages of a boosting round; start with grow/grower.cuh
//   histograms/   builds and searches the histograms of dense columns
//   sparse/       searches sparse columns
//   predict/      predictions and SHAP values
//   each.cu       runs one formula for each index
//
// gpuboost/backends/cuda/compiler.py compiles each .cu file by itself. It puts this header first, and then `namespace
// formula`, the C++ translation of gpuboost/formulas/. Includes are relative to this folder.
//
// The comment on a kernel says how to launch it (Launch), what it uses (Reads, Writes), why its result does not depend
// on the order of threads (Exact), and which functions of gpuboost/backends/cpu/ do the same work (CPU).
#pragma once

using i64 = long long;
using u64 = unsigned long long;
using u32 = unsigned;
using u8 = unsigned char;

#define DEVICE __device__ __forceinline__
#define APART __device__ __noinline__  // gets the registers to itself
#define KERNEL extern "C" __global__ void

extern __shared__ uint4 dynamic_shared[];

constexpr u32 WHOLE_WARP = 0xffffffff;

DEVICE int lane_id() { return threadIdx.x % 32; }
DEVICE i64 thread_in_grid() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }
DEVICE i64 threads_in_grid() { return i64(gridDim.x) * blockDim.x; }

template <class T>
DEVICE T ceil_div(T count, T size) { return (count + size - 1) / size; }

// Returns the last index below `count` at which `holds` is true, by a 32-way search that a whole warp makes together.
// `holds` must be true at 0, and never again once it is false.
template <class Predicate>
DEVICE int last_where(int count, Predicate holds) {
  int low = 0;
  while (count > 1) {
    int step = ceil_div(count, 32), probe = lane_id() * step;
    int passed = __popc(__ballot_sync(WHOLE_WARP, probe < count && holds(low + probe))) - 1;
    low += passed * step;
    count = min(step, count - passed * step);
  }
  return low;
}

namespace formula {

struct Derivatives {
  float gradient, hessian;
};
struct Two {
  double first, second;
};
struct Three {
  double first, second, third;
};

// Both arguments must have one type, so that a conversion which Numba would make otherwise fails to compile.
template <class T>
DEVICE T least(T a, T b) { return b < a ? b : a; }
template <class T>
DEVICE T greatest(T a, T b) { return b > a ? b : a; }
DEVICE float divide(float a, float b) { return a / b; }
DEVICE double divide(double a, double b) { return a / b; }

DEVICE float size_of(float x) { return fabsf(x); }
DEVICE double size_of(double x) { return fabs(x); }
DEVICE float nearest(float x) { return rintf(x); }
DEVICE double nearest(double x) { return rint(x); }
DEVICE float ceiling(float x) { return ceilf(x); }
DEVICE double ceiling(double x) { return ceil(x); }
DEVICE double floor_of(double x) { return floor(x); }
DEVICE float square_root(float x) { return sqrtf(x); }
DEVICE double square_root(double x) { return sqrt(x); }
template <class T>
DEVICE bool is_nan(T x) { return x != x; }

DEVICE int same_bits(float x) { return __float_as_int(x); }
DEVICE float same_bits(int x) { return __int_as_float(x); }
DEVICE i64 same_bits(double x) { return __double_as_longlong(x); }
DEVICE double same_bits(i64 x) { return __longlong_as_double(x); }

// As in gpuboost/formulas/teams.py. A team is one column of the grid of each.cu.
#ifdef IN_TEAMS
DEVICE i64 team_lane() { return i64(blockIdx.y) * blockDim.x + threadIdx.x; }
DEVICE i64 team_size() { return i64(gridDim.y) * blockDim.x; }
DEVICE void team_barrier() { __syncthreads(); }
#endif

// Adds to a cell atomically, and returns what it held before.
DEVICE i64 add_to(i64* array, i64 index, i64 value) { return atomicAdd(reinterpret_cast<u64*>(array + index), value); }

DEVICE void add_pair_to(i64* array, i64 index, i64 first, i64 second) {
  add_to(array, index, first), add_to(array, index + 1, second);
}

// Raises a cell to at least `value`: an atomic maximum of doubles, by compare-and-swap.
DEVICE void raise_to(double* array, i64 index, double value) {
  u64* cell = reinterpret_cast<u64*>(array + index);
  for (u64 held = *cell; same_bits(i64(held)) < value;) {
    const u64 found = atomicCAS(cell, held, same_bits(value));
    if (found == held) return;
    held = found;
  }
}

}  // namespace formula
