// The start of a round. Set by the host: DERIVATIVES, a formula, and IS_SOFTMAX.
#include "grower.cuh"

DEVICE double leaf_value(const Grower& grower, int node, i64 row) {
  const u8* bins = grower.walked_bins + row * grower.walk_row_stride;
  for (Step step = grower.steps[node]; step.left >= 0; step = grower.steps[node]) {
    node = step.left + !goes_left(step.rule, __ldg(bins + rule_feature(step.rule) * grower.walk_feature_stride));
  }
  return grower.nodes[node].value;
}

// Adds the last round's trees to the margins, takes new gradients and counts their exponents.
//
// Launch:  any grid that gives a block fewer than 2^28 gradients, block ADVANCE_THREADS.
// Writes:  margins and gradients; adds to exponent_counts.
// CPU:     take_gradients, and the end of partition
KERNEL __launch_bounds__(ADVANCE_THREADS) advance(Grower grower) {
  // 16 copies of each count, one to a bank. Half a warp counts Hessians while the other half counts gradients.
  __shared__ u32 counts[N_EXPONENTS][32];
  for (int i = threadIdx.x; i < N_EXPONENTS * 32; i += ADVANCE_THREADS) counts[i / 32][i % 32] = 0;
  __syncthreads();

  const int first_root = grower.state->has_trees ? grower.state->first_root : -1;
  const int n_trees = IS_SOFTMAX ? grower.n_trees : 1, lane = lane_id();
  const i64 n_rows = grower.n_rows;
  for (i64 row = thread_in_grid(); row < n_rows; row += threads_in_grid()) {
    double* margins = grower.margins + row;
    const double label = grower.labels32 ? grower.labels32[row] : grower.labels64[row];
    const i64 count = grower.weights ? formula::row_count(grower.weights[row]) : 1;
    double top = 0;
    for (int tree = 0; tree < n_trees; ++tree) {
      double margin = margins[tree * n_rows];
      if (first_root >= 0) margins[tree * n_rows] = margin += leaf_value(grower, first_root + tree, row);
      top = tree ? formula::greatest(top, margin) : margin;
    }
    auto term = [&](int tree) { return formula::exp32(float(margins[tree * n_rows] - top)); };
    float total = 0;
    for (int tree = 0; IS_SOFTMAX && tree < n_trees; ++tree) total += term(tree);

    for (int tree = 0; tree < n_trees; ++tree) {
      auto [g, h] = IS_SOFTMAX ? DERIVATIVES(label == tree, term(tree) / total, margins) : DERIVATIVES(label, top, margins);
      grower.gradients[tree * n_rows + row] = make_float2(g, h);
#pragma unroll
      for (int turn = 0; turn < 2; ++turn) {
        int bank = lane ^ turn * 16, field = formula::exponent_field(bank < 16 ? g : h);
        if (count < 256) {
          atomicAdd(&counts[field][bank], u32(count));
        } else {
          atomicAdd(&grower.exponent_counts[bank / 16 * N_EXPONENTS + field], u64(count));
        }
      }
    }
  }
  __syncthreads();

  static_assert(ADVANCE_THREADS == 2 * N_EXPONENTS, "a thread adds up the copies of one count");
  const int field = threadIdx.x / 2, channel = threadIdx.x % 2;
  u64 total = 0;
  for (int copy = 0; copy < 16; ++copy) total += counts[field][channel * 16 + (copy + field) % 16];
  if (total) atomicAdd(&grower.exponent_counts[channel * N_EXPONENTS + field], total);
}

// Chooses the round's scales and makes each root a task. After a gradient that is not finite, rounds have no tasks.
//
// Launch:  grid 1, block BEGIN_THREADS.
// CPU:     plan_rounding and open_roots
KERNEL __launch_bounds__(BEGIN_THREADS) begin_round(Grower grower) {
  static_assert(BEGIN_THREADS == N_EXPONENTS, "a thread fetches one exponent's counts");
  __shared__ i64 counts[2][N_EXPONENTS];
  __shared__ int lowest[2], highest[2];
  State& state = *grower.state;
  Progress& progress = *grower.progress;
  const int thread = threadIdx.x;
  if (thread < 2) lowest[thread] = NOT_FINITE, highest[thread] = 0;
  if (thread < grower.max_depth) grower.levels[thread] = {0, 0, 0};
  __syncthreads();

  for (int channel = 0; channel < 2; ++channel) {
    u64& count = grower.exponent_counts[channel * N_EXPONENTS + thread];
    counts[channel][thread] = count;
    if (count && thread > 0 && thread < NOT_FINITE) {
      atomicMin(&lowest[channel], thread);
      atomicMax(&highest[channel], thread);
    }
    count = 0;
  }
  __syncthreads();

  if (thread < 2) {
    int bits = thread ? HESSIAN_BITS : GRADIENT_BITS;
    float scale = formula::choose_scale(counts[thread], lowest[thread], highest[thread], bits, grower.spare_bits);
    (thread ? state.hessian_scale : state.gradient_scale) = scale;
  }
  __syncthreads();

  if (thread == 0) {
    formula::set_rules(state.rules, *grower.penalties, state.gradient_scale, state.hessian_scale);
    progress.diverged |= counts[0][NOT_FINITE] || counts[1][NOT_FINITE];
    state.has_trees = !progress.diverged;
    state.first_root = grower.roots[++progress.round] = progress.n_nodes;
    progress.n_nodes += grower.n_trees;
  }
  __syncthreads();

  for (int tree = thread; state.has_trees && tree < grower.n_trees; tree += BEGIN_THREADS) {
    OpenNode root = {0, 0, state.first_root + tree, tree * grower.n_rows, (tree + 1) * grower.n_rows, -1};
    add_task(grower, 0, tree, root, no_node(), -1);
  }
}
