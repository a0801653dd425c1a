// Enough of CUDA to run the real kernels on a CPU, with one fiber for each thread of a block.
//
// Blocks run one after another, and a block's warps from barrier to barrier, both in shuffled order. A warp runs as far
// as it can before the next starts, so a missing barrier shows. Shared memory begins each block as garbage.
// A thread's work is the number of basic blocks that it runs.
#include <link.h>
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <random>
#include <type_traits>
#include <utility>
#include <vector>

#define UNCOUNTED __attribute__((no_sanitize_coverage))
#define __device__
#define __global__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __shared__ thread_local  // which puts all of it in one segment

struct uint3 { unsigned x, y, z; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
struct alignas(8) float2 { float x, y; };
inline uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) { return {x, y, z, w}; }
inline float2 make_float2(float x, float y) { return {x, y}; }

static uint3 threadIdx, blockIdx, blockDim, gridDim;
thread_local uint4 dynamic_shared[(232 << 10) / sizeof(uint4)];

namespace emulator {

constexpr int GARBAGE = 0xa5, STACK_BYTES = 32 << 10, MOST_THREADS = 1024;
enum Status { READY, AT_WARP_CALL, AT_BARRIER, DONE };

struct Fiber {
  jmp_buf place;
  Status status;
  unsigned long long offered;
  long long work;
  void* stack;
};

static Fiber fibers[MOST_THREADS];
static jmp_buf scheduler;
static void (*body)();
static unsigned long long warp_values[32];
static int barrier_count;
static std::mt19937 shuffler;
static long long work_clock, most_work, total_work;

[[noreturn]] inline void fail(const char* complaint) {
  fprintf(stderr, "emulator: %s in block (%u, %u)\n", complaint, blockIdx.x, blockIdx.y);
  abort();
}

UNCOUNTED inline void pause(Status status, unsigned long long offered = 0) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.status = status, fiber.offered = offered, fiber.work += work_clock;
  if (!_setjmp(fiber.place)) _longjmp(scheduler, 1);
}

// Contexts only start a fiber; switching by longjmp saves a system call each time.
UNCOUNTED __attribute__((noinline)) inline void resume(int thread) {
  Fiber& fiber = fibers[threadIdx.x = thread];
  work_clock = 0;
  if (_setjmp(scheduler)) return;
  if (fiber.stack) _longjmp(fiber.place, 1);
  ucontext_t start;
  getcontext(&start);
  start.uc_stack = {fiber.stack = malloc(STACK_BYTES), 0, STACK_BYTES};
  makecontext(&start, [] { for (;;) body(), pause(DONE); }, 0);
  setcontext(&start);
}

UNCOUNTED inline void run_warp(int warp) {
  Fiber* lanes = fibers + 32 * warp;
  for (const int order = shuffler() % 32;;) {
    int n_calling = 0;
    for (int lane = 0; lane < 32; ++lane) {
      if (lanes[lane ^ order].status == READY) resume(32 * warp + (lane ^ order));
      n_calling += lanes[lane ^ order].status == AT_WARP_CALL;
    }
    if (n_calling == 0) return;
    if (n_calling < 32) fail("only part of a warp reached a warp call");
    for (int lane = 0; lane < 32; ++lane) warp_values[lane] = lanes[lane].offered, lanes[lane].status = READY;
  }
}

inline std::vector<int> shuffled(int count) {
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), shuffler);
  return order;
}

inline void spoil_shared_memory() {
  static_cast<volatile unsigned&>(dynamic_shared[0].x) = 0;  // the segment exists once it is touched
  dl_iterate_phdr([](dl_phdr_info* library, size_t, void* inside) {
    for (const auto* header = library->dlpi_phdr; header < library->dlpi_phdr + library->dlpi_phnum; ++header) {
      char* start = static_cast<char*>(library->dlpi_tls_data);
      if (header->p_type == PT_TLS && start && inside >= start && inside < start + header->p_memsz) {
        return memset(start, GARBAGE, header->p_memsz), 1;
      }
    }
    return 0;
  }, dynamic_shared);
}

UNCOUNTED inline void run_block(size_t dynamic_bytes) {
  spoil_shared_memory();
  for (unsigned thread = 0; thread < blockDim.x; ++thread) fibers[thread].status = READY, fibers[thread].work = 0;
  for (;;) {
    for (int warp : shuffled(blockDim.x / 32)) run_warp(warp);
    unsigned n_waiting = barrier_count = 0;
    for (Fiber* fiber = fibers; fiber < fibers + blockDim.x; ++fiber) {
      if (fiber->status == AT_BARRIER) ++n_waiting, barrier_count += fiber->offered, fiber->status = READY;
    }
    if (n_waiting == 0) break;
    if (n_waiting < blockDim.x) fail("only part of a block reached a barrier");
  }
  for (const Fiber* fiber = fibers; fiber < fibers + blockDim.x; ++fiber) {
    total_work += fiber->work;
    if (fiber->work > most_work) most_work = fiber->work;
  }
  static const std::vector<unsigned char> untouched(4096, GARBAGE);
  const auto* beyond = reinterpret_cast<unsigned char*>(dynamic_shared) + dynamic_bytes;
  if (memcmp(beyond, untouched.data(), untouched.size())) fail("a write went past the dynamic shared memory");
}

// Returns the index of an argument whose size or kind is not the kernel's, or -1 after running it.
// `sizes` ends with 0, and has each pointer as -8.
template <class... Arguments, size_t... Indices>
int launch(void (*kernel)(Arguments...), const int* shape, void** values, const int* sizes,
           std::index_sequence<Indices...>) {
  const int expected[] = {(std::is_pointer_v<Arguments> ? -8 : int(sizeof(Arguments)))..., 0};
  for (size_t i = 0; i <= sizeof...(Arguments); ++i) {
    if (sizes[i] != expected[i]) return i;
  }
  static decltype(kernel) current;
  static void** current_values;
  current = kernel, current_values = values;
  body = [] { current(*static_cast<Arguments*>(current_values[Indices])...); };
  gridDim = {unsigned(shape[0]), unsigned(shape[1]), 1}, blockDim = {unsigned(shape[2]), 1, 1};
  most_work = total_work = 0;
  for (int block : shuffled(gridDim.x * gridDim.y)) {
    blockIdx = {block % gridDim.x, block / gridDim.x, 0};
    run_block(shape[3]);
  }
  return -1;
}

template <class... Arguments>
int launch(void (*kernel)(Arguments...), const int* shape, void** values, const int* sizes) {
  return launch(kernel, shape, values, sizes, std::index_sequence_for<Arguments...>());
}

template <class To, class From>
To same_bits(From value) {
  To result{};
  memcpy(&result, &value, std::min(sizeof(To), sizeof(From)));
  return result;
}

template <class T>
T from_lane(unsigned mask, T value, int lane) {
  if (~mask) fail("a warp call names only part of the warp");
  pause(AT_WARP_CALL, same_bits<unsigned long long>(value));
  return same_bits<T>(warp_values[lane]);
}

}  // namespace emulator

extern "C" UNCOUNTED __attribute__((visibility("hidden"))) void __sanitizer_cov_trace_pc() { ++emulator::work_clock; }

#define EXPORT_KERNEL(name)                                                                           \
  extern "C" int launch_##name(const int* shape, void** values, const int* sizes, long long* work) { \
    const int wrong = emulator::launch(name, shape, values, sizes);                                   \
    work[0] = emulator::most_work, work[1] = emulator::total_work;                                    \
    return wrong;                                                                                     \
  }

inline int __syncthreads_count(int vote) {
  emulator::pause(emulator::AT_BARRIER, vote != 0);
  return emulator::barrier_count;
}
inline int __syncthreads_or(int vote) { return __syncthreads_count(vote) > 0; }
inline void __syncthreads() { __syncthreads_count(0); }
inline void __threadfence() {}

template <class T>
T __shfl_sync(unsigned mask, T value, int lane) { return emulator::from_lane(mask, value, lane & 31); }
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flip) { return __shfl_sync(mask, value, threadIdx.x ^ flip); }
template <class T>
T __shfl_up_sync(unsigned mask, T value, int distance) {
  const int lane = threadIdx.x % 32;
  return emulator::from_lane(mask, value, lane < distance ? lane : lane - distance);
}
UNCOUNTED inline unsigned __ballot_sync(unsigned mask, int vote) {
  emulator::from_lane(mask, vote != 0, 0);
  unsigned votes = 0;
  for (int lane = 0; lane < 32; ++lane) votes |= emulator::warp_values[lane] << lane;
  return votes;
}
template <class T>
UNCOUNTED unsigned __match_any_sync(unsigned mask, T value) {
  emulator::from_lane(mask, value, 0);
  unsigned peers = 0;
  for (int lane = 0; lane < 32; ++lane) {
    peers |= unsigned(emulator::warp_values[lane] == emulator::warp_values[threadIdx.x % 32]) << lane;
  }
  return peers;
}
inline void __syncwarp() { __ballot_sync(~0u, 0); }

using std::isfinite;
using std::max;
using std::min;
template <class T> using Same = std::common_type_t<T>;
template <class T> T atomicAdd(T* at, Same<T> value) { return std::exchange(*at, *at + value); }
template <class T> T atomicMax(T* at, Same<T> value) { return std::exchange(*at, T(max(*at, value))); }
template <class T> T atomicMin(T* at, Same<T> value) { return std::exchange(*at, T(min(*at, value))); }
template <class T> T atomicCAS(T* at, Same<T> expected, Same<T> value) {
  return std::exchange(*at, T(*at == expected ? value : *at));
}
template <class T> T __ldg(const T* at) { return *at; }
template <class T> T __ldcg(const T* at) { return *at; }

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __clz(unsigned bits) { return bits ? __builtin_clz(bits) : 32; }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
UNCOUNTED inline unsigned __byte_perm(unsigned low, unsigned high, unsigned picks) {
  const unsigned long long bytes = static_cast<unsigned long long>(high) << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> (picks >> 4 * i & 7) * 8 & 255) << 8 * i;
  return result;
}
// The real one may be 2 units off in the last place, so this one is too, now up and now down.
UNCOUNTED inline float __fdividef(float a, float b) {
  static unsigned long long noise = 1;
  noise = noise * 6364136223846793005ull + 1;
  return a / b * (noise >> 63 ? 1 + 0x1p-22f : 1 - 0x1p-22f);
}
inline int __float_as_int(float x) { return emulator::same_bits<int>(x); }
inline float __int_as_float(int x) { return emulator::same_bits<float>(x); }
inline long long __double_as_longlong(double x) { return emulator::same_bits<long long>(x); }
inline double __longlong_as_double(long long x) { return emulator::same_bits<double>(x); }
