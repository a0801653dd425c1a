// A fitted model's trees, and how a row of values walks them.
//
// Set by the host: VALUE, float or double, WITH_SETS for a model that splits on categories, and IN_FLOAT32 for one
// whose margins are rounded after each tree.
#pragma once

// A tree node in one 16-byte load, as `Packed` in gpuboost/trees/forest.py describes it.
struct alignas(16) PackedStep {
  u32 left;
  u32 feature_and_missing_right;
  VALUE threshold;
};

// Trees `first` to `stop` are wanted. Tree t adds to output (t - first) % n_outputs.
struct PackedTrees {
  const PackedStep* steps;    // [n_nodes]
  const double* leaf_values;  // [n_nodes]
  const int* roots;           // [n_trees]
  const i64* set_starts;      // [n_nodes], WITH_SETS
  const u8* set_bits;
  int first, stop;
};

DEVICE PackedStep step_at(const PackedTrees& trees, u32 node) {
  const uint4 bits = __ldg(reinterpret_cast<const uint4*>(trees.steps + node));
  PackedStep step;
  memcpy(&step, &bits, sizeof step);
  return step;
}

// Returns the child of `node` that the row goes to. A leaf leads to itself.
template <class Row>
DEVICE u32 next_node(const PackedTrees& trees, u32 node, const PackedStep& step, const Row& row) {
  const VALUE value = row[step.feature_and_missing_right >> 1];
  if (formula::is_nan(value)) return step.left + (step.feature_and_missing_right & 1);
#ifdef WITH_SETS
  if (formula::is_nan(step.threshold) && step.left != node) {
    const u32 code = value;
    return step.left + ((trees.set_bits[trees.set_starts[node] + code / 8] >> (code % 8)) & 1);
  }
#endif
  return step.left + (value >= step.threshold);
}

// Takes a row from each of `nodes` down to a leaf. The walks go in lockstep, and so hide each other's latency.
template <int N_WALKS, class Row>
DEVICE void walk(const PackedTrees& trees, const Row& row, u32 (&nodes)[N_WALKS]) {
  for (bool is_walking = true; is_walking;) {
    is_walking = false;
#pragma unroll
    for (int t = 0; t < N_WALKS; ++t) {
      const PackedStep step = step_at(trees, nodes[t]);
      is_walking |= step.left != nodes[t];
      nodes[t] = next_node(trees, nodes[t], step, row);
    }
  }
}

DEVICE double add_tree(double margin, double leaf_value) {
#ifdef IN_FLOAT32
  return float(margin + leaf_value);
#else
  return margin + leaf_value;
#endif
}

template <int STRIDE>
struct DenseRow {
  const VALUE* values;
  DEVICE VALUE operator[](u32 feature) const { return values[feature * STRIDE]; }
};

// Rows in CSR form.
struct SparseRows {
  const i64* starts;    // [n_rows + 1]
  const int* features;  // [n_entries], ascending within a row
  const VALUE* values;  // [n_entries]
  const VALUE* fills;   // [n_features]: what an absent entry is; null for 0
};

// One row of SparseRows. It finds a feature by binary search, behind a 128-bit Bloom filter.
struct SparseRow {
  const int* __restrict__ features;
  const VALUE* __restrict__ values;
  const VALUE* __restrict__ fills;
  int count;
  u64 marks[2];  // a feature f is absent unless bit f % 128 is set

  DEVICE SparseRow(const SparseRows& rows, i64 row)
      : features(rows.features + rows.starts[row]), values(rows.values + rows.starts[row]), fills(rows.fills),
        count(rows.starts[row + 1] - rows.starts[row]), marks{count ? ~0ull : 0, count ? ~0ull : 0} {}

  // Reads all entries once, which spares most absent features the binary search.
  DEVICE void mark_entries() {
    marks[0] = marks[1] = 0;
    for (int entry = 0; entry < count; ++entry) {
      const int feature = features[entry];
      marks[0] |= u64(!(feature & 64)) << (feature % 64);
      marks[1] |= u64((feature >> 6) & 1) << (feature % 64);
    }
  }

  DEVICE VALUE operator[](int feature) const {
    if (((feature & 64 ? marks[1] : marks[0]) >> (feature % 64)) & 1) {
      int low = 0;
      for (int size = count; size > 1; size -= size / 2) low += features[low + size / 2] <= feature ? size / 2 : 0;
      if (features[low] == feature) return values[low];
    }
    return fills ? fills[feature] : 0;
  }
};
