// Set by the host: INVERSE_LINK, a formula, and IS_SOFTMAX.

constexpr int TRANSFORM_THREADS = 256;

// Turns margins into predictions, in place. A thread takes one row.
//
// Launch:  grid ceil(n_rows / TRANSFORM_THREADS), block TRANSFORM_THREADS.
// CPU:     compile_transform
KERNEL __launch_bounds__(TRANSFORM_THREADS) transform(double* margins,  // [n_rows][n_outputs]
                                                     i64 n_rows, int n_outputs) {
  if (thread_in_grid() >= n_rows) return;
  double* row = margins + thread_in_grid() * n_outputs;
  if (IS_SOFTMAX) {
    formula::normalise(row, n_outputs);
  } else {
    for (int output = 0; output < n_outputs; ++output) row[output] = INVERSE_LINK(row[output]);
  }
}
