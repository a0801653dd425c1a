// Set by the host: FORMULA, and its PARAMETERS and ARGUMENTS after the index.

constexpr int EACH_THREADS = 128;

// Calls a formula once for each index.
//
// Launch:  grid ceil(count / EACH_THREADS), block EACH_THREADS.
// CPU:     run_kernel
KERNEL __launch_bounds__(EACH_THREADS) each(i64 count, PARAMETERS) {
  if (thread_in_grid() < count) FORMULA(thread_in_grid(), ARGUMENTS);
}
