// SHAP values, as gpuboost/formulas/shap.py derives them. Every row runs the same SHAP program, a depth-first traversal
// of each tree, so a warp never diverges.

constexpr int SHAP_THREADS = 64;

struct alignas(16) FactorAndRate {
  double factor, rate;
};

// One row's state as it runs a `ShapProgram`, which gpuboost/trees/shap_program.py describes.
struct ShapRow {
  const double* __restrict__ values;  // [n_features], `lanes` apart
  double* __restrict__ sums;          // [n_outputs][n_features], or with another [n_features]; `lanes` apart
  double* stack;                      // [depth][n_points + 1], SHAP_THREADS apart: the other child's, then the turn
  const int* __restrict__ above;
  const u8* __restrict__ set_bits;
  const double* __restrict__ table;
  const double* __restrict__ weights;
  int n_features, lanes, n_points;
  double rounder;
  double current[MAX_POINTS];  // going down a product, coming up a sum of leaves

  DEVICE double& held(int depth, int point) const { return stack[(depth * (n_points + 1) + point) * SHAP_THREADS]; }
  DEVICE int& turn_at(int depth) const { return reinterpret_cast<int&>(held(depth, n_points)); }
  DEVICE const FactorAndRate* look_up(int edge, int turn) const {
    return reinterpret_cast<const FactorAndRate*>(table + formula::table_place(edge, turn, n_points));
  }
  DEVICE void add(i64 cell, double term) const { atomicAdd(sums + cell * lanes, formula::quantise(term, rounder)); }

  // Unrolled, so that arrays over the points stay in registers.
  template <class Body>
  DEVICE void each_point(Body body) const {
#pragma unroll
    for (int point = 0; point < MAX_POINTS; ++point) {
      if (point >= n_points) break;
      body(point);
    }
  }

  // Enters a split on the way down: finds the row's turn, and multiplies in the factors of both children.
  DEVICE void open(const ShapStep& step) {
    const double value = values[i64(step.feature) * lanes];
    int turn = step.default_turn;
    if (!formula::is_nan(value)) {
      turn = step.set_start < 0 ? value >= step.threshold : formula::in_set(value, step, set_bits);
    }
    if (step.earlier_depth >= 0 && turn_at(step.earlier_depth) != step.earlier_turn) turn = ASTRAY;
    turn_at(step.depth) = turn;
    if (step.kind == OPEN_ROOT) each_point([&](int point) { current[point] = weights[point]; });
    if (step.kind == OPEN_SECOND) {
      each_point([&](int point) {
        const double first_sum = current[point];
        current[point] = held(step.depth - 1, point);
        held(step.depth - 1, point) = first_sum;
      });
    }
    const FactorAndRate *near = look_up(step.near, turn), *far = look_up(step.far, turn);
    each_point([&](int point) {
      held(step.depth, point) = current[point] * far[point].factor;
      current[point] *= near[point].factor;
    });
  }

  // Leaves a split on the way up: joins its children's sums, and credits its feature.
  DEVICE void close(const ShapStep& step, bool with_interactions) {
    const FactorAndRate *near = look_up(step.near, turn_at(step.depth)), *far = look_up(step.far, turn_at(step.depth));
    double terms[MAX_POINTS], total = 0;
    each_point([&](int point) {
      const double other = held(step.depth, point);
      total += terms[point] = current[point] * near[point].rate + other * far[point].rate;
      current[point] += other;
    });
    const i64 line = i64(step.output) * n_features + step.feature;
    add(with_interactions ? line * n_features + step.feature : line, total);
    for (int depth = step.depth - 1, edge = step.edge; with_interactions && depth >= 0;
         --depth, edge = above[2 * edge]) {
      const int feature = above[2 * edge + 1];
      if (feature == step.feature) continue;
      const FactorAndRate* rates = look_up(edge, turn_at(depth));
      total = 0;
      each_point([&](int point) { total += terms[point] * rates[point].rate; });
      add(line * n_features + feature, total);
    }
  }
};

// Adds the trees' SHAP values, or their interactions, to `sums`. A thread takes one row through a span of trees.
//
// Launch:  any grid, block SHAP_THREADS. The block's stacks lie in dynamic shared memory, or with `is_spilled` in its
//          part of `spilled`.
// Writes:  adds to `sums`, as `Backend.add_shap` describes.
// Exact:   terms are multiples of one power of two, so every order of the atomics gives the same bits.
// CPU:     add_shap
KERNEL __launch_bounds__(SHAP_THREADS) add_shap(const double* __restrict__ tiles,  // [n_tiles][n_features][lanes]
                                               int n_rows, int n_features, int lanes,
                                               const ShapStep* __restrict__ steps,
                                               const i64* __restrict__ tree_starts,  // [n_trees + 1]
                                               int n_trees, int n_spans, const int* __restrict__ above,
                                               const u8* __restrict__ set_bits, const double* __restrict__ table,
                                               const double* __restrict__ weights, int n_points, double rounder,
                                               int depth, int is_spilled, double* spilled, double* __restrict__ sums,
                                               int n_outputs, int with_interactions) {
  const i64 stack_size = i64(depth) * (n_points + 1) * SHAP_THREADS;
  double* stack = is_spilled ? spilled + blockIdx.x * stack_size : reinterpret_cast<double*>(dynamic_shared);
  const i64 n_blocks = ceil_div(n_rows, SHAP_THREADS);
  const i64 n_cells = i64(n_outputs) * n_features * (with_interactions ? n_features : 1);
  for (i64 item = blockIdx.x; item < n_blocks * n_spans; item += gridDim.x) {
    const i64 row = item % n_blocks * SHAP_THREADS + threadIdx.x, span = item / n_blocks;
    if (row >= n_rows) continue;
    const i64 tile = row / lanes, lane = row % lanes;
    ShapRow shap_row = {tiles + tile * n_features * lanes + lane, sums + tile * n_cells * lanes + lane,
                       stack + threadIdx.x, above, set_bits, table, weights, n_features, lanes, n_points, rounder};
    const i64 stop = tree_starts[n_trees * (span + 1) / n_spans];
    for (i64 index = tree_starts[n_trees * span / n_spans]; index < stop; ++index) {
      const ShapStep step = steps[index];
      step.kind == CLOSE ? shap_row.close(step, with_interactions) : shap_row.open(step);
    }
  }
}
