// The generic kernel behind `Backend.each`.
//
// The host defines CALL, the call of a formula; PARAMETERS, the arguments that it passes on; and IN_TEAMS if several
// threads work on each call.

constexpr int EACH_THREADS = 128;

// Calls a formula once for each index. A formula with two indices has lines of `width` places.
//
// Launch:  grid ceil(count / EACH_THREADS), block EACH_THREADS. IN_TEAMS: grid (count, any), block up to EACH_THREADS.
// CPU:     run_kernel
KERNEL __launch_bounds__(EACH_THREADS) each(i64 count, i64 width, PARAMETERS) {
#ifdef IN_TEAMS
  const i64 index = blockIdx.x;
#else
  const i64 index = thread_in_grid();
#endif
  if (index < count) CALL;
}
