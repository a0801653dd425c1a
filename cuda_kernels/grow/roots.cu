// The start of a round: chooses the fixed-point scales, samples the rows, and makes the roots' tasks.
#include "grow/grower.cuh"

// Computes the ScaledParams of the round that `open_roots` is about to begin: the fixed-point scales of gradients and
// Hessians, the scale of the rows' sampling probabilities, and the tree parameters in those units.
//
// Launch:  grid n_scales, block BEGIN_THREADS.
// CPU:     plan_rounding
KERNEL __launch_bounds__(BEGIN_THREADS) choose_scales(Grower grower) {
  static_assert(BEGIN_THREADS == N_EXPONENTS, "a thread fetches one exponent's counts");
  __shared__ i64 counts[2][N_EXPONENTS];
  __shared__ int lowest[2], highest[2];
  ScaledParams& scaled_params = grower.scaled_params[blockIdx.x];
  const int thread = threadIdx.x;
  if (thread < 2) lowest[thread] = NOT_FINITE, highest[thread] = 0;
  __syncthreads();

  for (int channel = 0; channel < 2; ++channel) {
    u64& count = grower.exponent_counts[(blockIdx.x * 2 + channel) * N_EXPONENTS + thread];
    counts[channel][thread] = count;
    if (count && thread == NOT_FINITE) atomicMax(&grower.progress->diverged, 1);
    if (count && thread > 0 && thread < NOT_FINITE) {
      atomicMin(&lowest[channel], thread);
      atomicMax(&highest[channel], thread);
    }
    count = 0;
  }
  __syncthreads();

  if (thread < 2) {
    formula::set_scale(scaled_params, thread, counts[thread], lowest[thread], highest[thread], grower.tree_params);
  }
  // The search for the scale of the sampling probabilities tries one point in each thread.
  int low = 0, high = grower.tree_params.draws_by_gradient ? CHANCE_POINTS : 0;
  while (high - low > 1) {
    const int step = ceil_div(high - low, BEGIN_THREADS), point = low + (thread + 1) * step;
    const bool suffices =
        point >= high || formula::chances_suffice(counts[0], lowest[0], highest[0], point, grower.tree_params);
    low += __syncthreads_count(!suffices) * step;
    high = min(high, low + step);
  }
  __syncthreads();

  const int round = grower.progress->round + 1;
  if (thread) return;
  scaled_params.chance_scale = formula::chance_scale_at(high);
  formula::set_scaled_params(scaled_params, grower.tree_params, grower.progress->first_round + round,
                             grower.learning_rates[round]);
}

// Samples one row in each thread, and appends the chosen ones to their root's list (stream compaction).
template <bool IS_DISTRIBUTED>
DEVICE void draw(const Grower& grower) {
  static_assert(DRAW_THREADS == 32 * 32, "a warp scans the counts of all warps");
  __shared__ int warp_starts[32];
  const int tree = blockIdx.y, warp = threadIdx.x / 32;
  const i64 row = thread_in_grid(), first = i64(tree) * grower.n_rows;
  float weight = 0;
  if (row < grower.n_rows && !formula::is_nan(label_of(grower, tree, row))) {
    const ScaledParams& scaled_params = scaled_params_of(grower, tree);
    const float2 grad_hess = grower.tree_params.draws_by_gradient ? grower.gradients[first + row] : make_float2(0, 0);
    const i64 id = IS_DISTRIBUTED ? grower.row_ids[row] : row;
    weight = formula::drawn_weight(formula::tree_key(scaled_params, ROWS, 0), id, grad_hess.x, scaled_params,
                                   grower.tree_params);
    if (weight > 1) grower.gradients[first + row] = make_float2(grad_hess.x * weight, grad_hess.y * weight);
  }
  const u32 votes = __ballot_sync(WHOLE_WARP, weight > 0);
  if (lane_id() == 0) warp_starts[warp] = __popc(votes);
  __syncthreads();

  if (warp == 0) {
    const int n_in_warp = warp_starts[lane_id()], through = warp_prefix_sum(n_in_warp);
    const int before = lane_id() == 31 ? atomicAdd(grower.n_drawn + tree, through) : 0;
    warp_starts[lane_id()] = __shfl_xor_sync(WHOLE_WARP, before, lane_id() ^ 31) + through - n_in_warp;
  }
  __syncthreads();

  if (weight > 0) grower.rows[first + warp_starts[warp] + __popc(votes & ((1u << lane_id()) - 1))] = row;
}

// Lists each root's rows: those that the round draws, and whose label is known.
//
// Launch:  grid (ceil(n_rows / DRAW_THREADS), n_trees), block DRAW_THREADS.
// Writes:  the rows of level 0, and the gradients of those that stand for others; adds to n_drawn.
// CPU:     draw_rows
KERNEL __launch_bounds__(DRAW_THREADS) draw_rows(Grower grower) { draw<false>(grower); }

// Like `draw_rows`, for one worker of a cluster. A row's random key comes from its number in the whole table.
KERNEL __launch_bounds__(DRAW_THREADS) draw_distributed(Grower grower) { draw<true>(grower); }

// Makes each root that has rows a task, unless list_tasks will. After a gradient that is not finite, or an
// abandoned round, there are none.
//
// Launch:  grid 1, block BEGIN_THREADS.
// CPU:     open_roots
KERNEL __launch_bounds__(BEGIN_THREADS) open_roots(Grower grower) {
  State& state = *grower.state;
  Progress& progress = *grower.progress;
  if (threadIdx.x == 0) {
    grower.levels[0] = {0, 0, 0};
    state.first_root = grower.roots[++progress.round] = progress.n_nodes;
    state.has_trees = !progress.diverged && progress.round < progress.n_whole_rounds;
    progress.n_nodes += grower.n_trees;
  }
  __syncthreads();

  for (int tree = threadIdx.x; tree < grower.n_trees; tree += BEGIN_THREADS) {
    const int id = state.first_root + tree, begin = tree * grower.n_rows;
    const int n_rows = grower.draws_rows ? grower.n_drawn[tree] : grower.n_rows;
    count_contenders(grower, 0, tree) = 0;
    formula::place_root(grower.nodes[id], tree, scaled_params_of(grower, tree));
    formula::start_leaf(grower.nodes[id], 0, 0, scaled_params_of(grower, tree));
    grower.steps[id] = {-1, 0};
    if (grower.row_ids) continue;
    grower.n_drawn[tree] = 0;
    if (n_rows && state.has_trees) add_task(grower, 0, 0, tree, {0, 0, id, begin, begin + n_rows, -1}, no_node(), -1);
  }
}

// Gives a round up if it still has nodes to search after its last level, which is an odd one. Its trees then never
// reach the margins and the batch's later rounds grow nothing, so the host can launch them again with more levels.
//
// Launch:  grid 1, block BEGIN_THREADS.
KERNEL __launch_bounds__(BEGIN_THREADS) abandon_deep_round(Grower grower) {
  if (threadIdx.x || !line_of(grower, 0).n_tasks) return;
  grower.progress->n_whole_rounds = grower.progress->round;
  grower.state->has_trees = false;
}
