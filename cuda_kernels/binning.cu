// Binning: summarises each feature's values, chooses its cut points, and maps values to bins.
//
// The host defines VALUE as float or double.

constexpr int SUMMARY_THREADS = 256;
constexpr int CUT_THREADS = 256;
constexpr int BIN_THREADS = 256;
constexpr int BIN_COLUMNS = 16;
constexpr int BIN_ROWS = 32;  // of one thread: one sector of a column

constexpr u64 EMPTY = ~0ull;

// Returns whether a value is in a feature's hash set (open addressing, linear probing), and inserts it if it is not.
// Clears `has_room` once the feature has more than `max_bin` distinct values.
DEVICE bool is_known(u64* slots, int* n_distinct, u64 key, int max_bin, bool& has_room) {
  const int home = formula::slot_of(key);
  for (int probe = 0; has_room; ++probe) {
    u64* slot = slots + (home + probe) % DISTINCT_SLOTS;
    u64 found = *slot;  // a slot is written once, so a stale read costs no more than the atomic below
    if (found == EMPTY) found = atomicCAS(slot, EMPTY, key);
    if (found == key) return true;
    if (found == EMPTY) {
      has_room = atomicAdd(n_distinct, 1) < max_bin;
      break;
    }
    if (probe % 8 == 7) has_room = probe < DISTINCT_SLOTS && __ldcg(n_distinct) <= max_bin;
  }
  return false;
}

// Offers a value to a feature's min-hash sample, in which each slot keeps the value with the smallest hash. That hash
// only falls, so here too a stale read costs no more than an atomic.
DEVICE void offer_to_sample(u64* min_hash_sample, u64 key) {
  u64* slot = min_hash_sample + formula::slot_of(key);
  for (u64 held = *slot; held == EMPTY || formula::scramble(key) < formula::scramble(held);) {
    const u64 found = atomicCAS(slot, held, key);
    held = found == held ? key : found;
  }
}

// Adds a value to its feature's hash set and sample. Returns true, and adds nothing, if it is missing.
DEVICE bool add_value(VALUE value, u64* distinct, int* n_distinct, u64* min_hash_sample, int max_bin, bool& has_room) {
  if (formula::is_nan(value)) return true;
  const u64 key = __double_as_longlong(value == 0 ? 0.0 : value);  // the two zeros are one value
  if (!is_known(distinct, n_distinct, key, max_bin, has_room)) offer_to_sample(min_hash_sample, key);
  return false;
}

// Adds a block of rows to the `Summary` of gpuboost/backends/protocol.py.
// A thread keeps to one feature, and neighbouring threads read neighbouring values.
//
// Launch:  any grid with at least n_features threads, block SUMMARY_THREADS.
// CPU:     summarise
KERNEL __launch_bounds__(SUMMARY_THREADS) summarise(const VALUE* __restrict__ values,  // [n_rows][n_features]
                                                   i64 n_rows, int n_features, int max_bin,
                                                   u64* distinct,     // [n_features][DISTINCT_SLOTS]
                                                   int* n_distinct,   // [n_features]
                                                   int* has_missing,  // [n_features]
                                                   u64* min_hash_sample)  // [n_features][DISTINCT_SLOTS]
{
  constexpr int AHEAD = 4;
  const i64 step = threads_in_grid() / n_features, first = thread_in_grid() / n_features;
  const int feature = thread_in_grid() % n_features;
  const i64 slots = i64(feature) * DISTINCT_SLOTS;
  bool has_room = true, saw_missing = false;
  for (i64 row = first; first < step && row < n_rows; row += AHEAD * step) {
    VALUE loaded[AHEAD];
#pragma unroll
    for (int u = 0; u < AHEAD; ++u) loaded[u] = values[min(row + u * step, n_rows - 1) * n_features + feature];
#pragma unroll
    for (int u = 0; u < AHEAD; ++u) {
      saw_missing |= add_value(loaded[u], distinct + slots, n_distinct + feature, min_hash_sample + slots, max_bin,
                               has_room);
    }
  }
  if (saw_missing) has_missing[feature] = 1;
}

// Adds sparse columns to the `Summary`: each stored value, and one 0 if any row has none. A thread takes one value at a
// time, so columns may differ in length. Feature f has the places from starts[f] + f on, of which the last is its 0.
//
// Launch:  any grid, block SUMMARY_THREADS.
// CPU:     summarise_sparse
KERNEL __launch_bounds__(SUMMARY_THREADS) summarise_sparse(const i64* __restrict__ starts,    // [n_features + 1]
                                                          const VALUE* __restrict__ values,  // [n_entries]
                                                          i64 n_rows, int n_features, int max_bin, u64* distinct,
                                                          int* n_distinct, int* has_missing, u64* min_hash_sample) {
  for (i64 place = thread_in_grid(); place < starts[n_features] + n_features; place += threads_in_grid()) {
    int feature = 0;
    for (int size = n_features; size > 1; size -= size / 2) {
      const int middle = feature + size / 2;
      if (starts[middle] + middle <= place) feature = middle;
    }
    const i64 entry = place - feature, stop = starts[feature + 1], slots = i64(feature) * DISTINCT_SLOTS;
    if (entry == stop && stop - starts[feature] >= n_rows) continue;
    bool has_room = n_distinct[feature] <= max_bin;  // a stale count costs a search of the hash set
    const VALUE value = entry < stop ? values[entry] : 0;
    if (add_value(value, distinct + slots, n_distinct + feature, min_hash_sample + slots, max_bin, has_room)) {
      has_missing[feature] = 1;
    }
  }
}

// Finds the smallest bin size at which a feature's bins suffice, each thread trying one size, and writes its cuts.
//
// Launch:  grid n_features, block CUT_THREADS.
// CPU:     choose_cuts
KERNEL __launch_bounds__(CUT_THREADS) choose_cuts(const VALUE* __restrict__ values,  // [n_features][n_values], sorted
                                                 i64 n_values,
                                                 const int* __restrict__ n_bins,  // [n_features]
                                                 double* __restrict__ cuts,       // [n_features][width]
                                                 i64 width) {
  const VALUE* column = values + blockIdx.x * n_values;
  const i64 n_present = formula::count_present(column, n_values);
  double* feature_cuts = cuts + blockIdx.x * width;
  // Where every value gets a bin, the threads divide the cuts. That matters for features of thousands of bins.
  bool has_joint_bin = n_present > n_bins[blockIdx.x];
  for (i64 index = threadIdx.x + 1; !has_joint_bin && index < n_present; index += CUT_THREADS) {
    has_joint_bin = column[index - 1] == column[index];
  }
  if (!__syncthreads_or(has_joint_bin)) {
    for (i64 index = threadIdx.x + 1; index < n_present; index += CUT_THREADS) {
      feature_cuts[index - 1] = formula::cut_before(column, index);
    }
    return;
  }

  i64 low = UNIT_SIZE, high = formula::ample_size(n_present, n_bins[blockIdx.x]);
  while (low < high) {
    const i64 step = ceil_div<i64>(high - low, CUT_THREADS), size = low + threadIdx.x * step;
    const bool fails = size < high && !formula::bins_suffice(column, n_present, n_bins[blockIdx.x], size);
    const int n_failed = __syncthreads_count(fails);
    high = min(high, low + n_failed * step);
    if (n_failed) low += (n_failed - 1) * step + 1;
  }
  if (threadIdx.x == 0) formula::write_cuts(column, n_present, high, feature_cuts);
}

// Counts the thresholds at or below each value, by a binary search in shared memory.
//
// Launch:  grid (any, ceil(n_columns / BIN_COLUMNS)), block BIN_THREADS.
// Writes:  whole sectors, so up to 31 bytes after the last row; `first_row` and `stride` are multiples of 32.
// CPU:     assign_bins
KERNEL __launch_bounds__(BIN_THREADS) assign_bins(const VALUE* __restrict__ values,  // [n_rows][n_features]
                                                 i64 n_rows, int n_features, int n_columns,
                                                 const int* __restrict__ features,      // [n_columns]
                                                 const VALUE* __restrict__ thresholds,  // [n_columns][MAX_BINS]
                                                 u8* __restrict__ columns,              // [n_columns][stride]
                                                 i64 stride, i64 first_row) {
  constexpr int TEAMS = BIN_THREADS / BIN_COLUMNS;
  __shared__ VALUE edges[MAX_BINS][BIN_COLUMNS];
  const int lane = threadIdx.x % BIN_COLUMNS, team = threadIdx.x / BIN_COLUMNS;
  const i64 column = blockIdx.y * BIN_COLUMNS + lane;
  for (int bin = team; column < n_columns && bin < MAX_BINS; bin += TEAMS) {
    edges[bin][lane] = thresholds[column * MAX_BINS + bin];
  }
  __syncthreads();
  if (column >= n_columns) return;
  const int feature = features[column];

  const i64 grid_rows = i64(gridDim.x) * TEAMS * BIN_ROWS;
  for (i64 first = (i64(blockIdx.x) * TEAMS + team) * BIN_ROWS; first < n_rows; first += grid_rows) {
#pragma unroll 1
    for (i64 start = first; start < first + BIN_ROWS; start += 16) {
      u32 words[4] = {};
#pragma unroll
      for (int r = 0; r < 16; ++r) {
        const VALUE value = values[min(start + r, n_rows - 1) * n_features + feature];
        u32 bin = 0;
#pragma unroll
        for (int step = MAX_BINS / 2; step; step /= 2) bin += edges[bin + step - 1][lane] <= value ? step : 0;
        words[r / 4] |= bin << (r % 4 * 8);
      }
      uint4* target = reinterpret_cast<uint4*>(columns + column * stride + first_row + start);
      *target = make_uint4(words[0], words[1], words[2], words[3]);
    }
  }
}
