"""Finds a node's best split among the 8 columns of a histogram group, by branch and bound.

A float32 SIMD pass computes an upper bound on the scores in each *chunk* of 16 bins. Only the chunks that might hold
the best candidate are then scored by the exact rule, so the bounds decide the speed and never the result.
"""

from typing import Any

import numpy as np

from gpuboost.backends.cpu.grow.workspace import (
    CHUNK_BINS,
    N_CHUNKS,
    PASS_WIDTH,
    TILE_WIDTH,
    Workspace,
    scaled_params_of,
    tree_node,
)
from gpuboost.backends.cpu.runtime.memory import Pointer, atomic_store, compare_and_swap, offset, pointer
from gpuboost.backends.cpu.runtime.simd import (
    LANES,
    convert,
    largest,
    load,
    splat,
    store,
    where_above,
)
from gpuboost.backends.cpu.runtime.threads import yield_core
from gpuboost.formulas.elementary import ceil_div
from gpuboost.formulas.growth import node_allows
from gpuboost.formulas.sampling import CIRCLE_BITS, is_threshold_drawn, threshold_point
from gpuboost.formulas.tree_rules import beats, direction_at, missing_goes_left, no_score, split_key, split_score
from gpuboost.utils.jit import inlined, inner

SLACK = 2.0**-19  # several times the float32 error of a score
LARGEST_PENALTY = 2.0**60  # a smaller penalty still bounds the score, and keeps float32 products finite
LIFT = 2.0**-20  # keeps the bound of a valid candidate above 0, for growth through splits that gain nothing
FLOORS = N_CHUNKS * LANES  # where in `chunk_bounds` each lane's least Hessian sum is kept
DRAW_LIMITS, BIN_COUNTS = FLOORS + LANES, FLOORS + 2 * LANES  # and its highest drawn `threshold_point`, and its bins


@inlined
def bin_sums(histogram: Pointer, bin: int) -> Any:
    """Return a bin's gradient and Hessian vectors from a wide group, of float64 or of int32."""
    return load(histogram, 2 * bin * LANES), load(histogram, (2 * bin + 1) * LANES)


@inlined
def lane_sums(histogram: Pointer, bin: int, lane: int) -> tuple[float, float]:
    """Return one lane of `bin_sums`, as floats."""
    return float(histogram[2 * bin * LANES + lane]), float(histogram[(2 * bin + 1) * LANES + lane])


@inlined
def shrunk(g: Any, l1: Any) -> Any:
    """Return the sizes of a vector of gradient sums after the L1 penalty."""
    zero = splat(np.float32(0))
    size = where_above(g, zero, g, zero - g) - l1
    return where_above(size, zero, size, zero)


@inlined
def raise_bound(bound: Any, gl: Any, gr: Any, left_h: Any, h: Any, floor: Any, l2: Any, lift: Any) -> Any:
    """Return `bound`, raised to the float32 score of a candidate in the lanes where both children are heavy enough."""
    hl, hr = convert(left_h, np.float32), convert(h - left_h, np.float32)
    lighter = where_above(hl, hr, hr, hl)
    hl, hr = hl + l2, hr + l2
    score = where_above(lighter, floor, (gl * gl * hr + (gr * gr + lift) * hl) / (hl * hr), splat(np.float32(0)))
    return where_above(bound, score, bound, score)


@inlined
def bound_chunks(ws: Workspace, histogram: Pointer, n_bins: int, node: Any, sums: Pointer, bounds: Pointer) -> float:
    """Write each chunk's upper bound to `bounds` and its starting left sums to `sums`. Return the top bound.

    The caller must have set the sums of chunk 0, and each lane's least Hessian sum at `bounds[FLOORS]`.
    """
    sample = bin_sums(histogram, 0)[0]  # only for its type, which is float64 or int32
    scaled_params = scaled_params_of(ws, node.tree)
    lift = splat(np.float32(LIFT * ws.tree_params[0].prunes_after))
    g, h = convert(splat(node.g), sample), convert(splat(node.h), sample)
    left_g, left_h = convert(load(sums, 0), sample), convert(load(sums, LANES), sample)
    has_l1 = scaled_params.l1 > 0
    floor = load(bounds, FLOORS)
    l1 = splat(np.float32(min(scaled_params.l1, LARGEST_PENALTY) * (1 - SLACK)))
    l2 = splat(np.float32(min(scaled_params.l2, LARGEST_PENALTY)))
    top = zero = splat(np.float32(0))
    for chunk in range(ceil_div(n_bins, CHUNK_BINS)):
        bound, first, stop = zero, chunk * CHUNK_BINS, min((chunk + 1) * CHUNK_BINS, n_bins)
        for bin in range(first, first if has_l1 else stop):
            bin_g, bin_h = bin_sums(histogram, bin)
            left_g, left_h = left_g + bin_g, left_h + bin_h
            gl, gr = convert(left_g, np.float32), convert(g - left_g, np.float32)
            bound = raise_bound(bound, gl, gr, left_h, h, floor, l2, lift)
        for bin in range(first, stop if has_l1 else first):  # apart, since the other loop needs every register
            bin_g, bin_h = bin_sums(histogram, bin)
            left_g, left_h = left_g + bin_g, left_h + bin_h
            gl, gr = shrunk(convert(left_g, np.float32), l1), shrunk(convert(g - left_g, np.float32), l1)
            bound = raise_bound(bound, gl, gr, left_h, h, floor, l2, lift)
        store(bounds, chunk * LANES, bound)
        store(sums, (chunk + 1) * 2 * LANES, convert(left_g, np.float64))
        store(sums, (chunk + 1) * 2 * LANES + LANES, convert(left_h, np.float64))
        top = where_above(top, bound, top, bound)
    return largest(top)


@inner
def bound_drawn_chunks(
    ws: Workspace, histogram: Pointer, n_bins: int, index: int, sums: Pointer, bounds: Pointer
) -> float:
    """Do `bound_chunks` for a node that draws its thresholds. It only adds up the bins that no lane has drawn.

    The caller must also have set `bounds[DRAW_LIMITS]` and `bounds[BIN_COUNTS]`.
    """
    node, record = ws.open_nodes[index], tree_node(ws, index)
    sample = bin_sums(histogram, 0)[0]
    lift = splat(np.float32(LIFT * ws.tree_params[0].prunes_after))
    g, h = convert(splat(node.g), sample), convert(splat(node.h), sample)
    left_g, left_h = convert(load(sums, 0), sample), convert(load(sums, LANES), sample)
    l2 = splat(np.float32(min(scaled_params_of(ws, node.tree).l2, LARGEST_PENALTY)))
    top = zero = splat(np.float32(0))
    for chunk in range(ceil_div(n_bins, CHUNK_BINS)):
        bound, first = zero, chunk * CHUNK_BINS
        limits = where_above(load(bounds, BIN_COUNTS), splat(np.float32(first)), load(bounds, DRAW_LIMITS), zero)
        highest = np.int64(largest(limits))
        for bin in range(first, min(first + CHUNK_BINS, n_bins)):
            bin_g, bin_h = bin_sums(histogram, bin)
            left_g, left_h = left_g + bin_g, left_h + bin_h
            point = threshold_point(bin, record) if bin else 0  # bin 0 may hold the missing values
            if point < highest:
                floor = where_above(limits, splat(np.float32(point)), load(bounds, FLOORS), splat(np.float32(np.inf)))
                gl, gr = convert(left_g, np.float32), convert(g - left_g, np.float32)
                bound = raise_bound(bound, gl, gr, left_h, h, floor, l2, lift)
        store(bounds, chunk * LANES, bound)
        store(sums, (chunk + 1) * 2 * LANES, convert(left_g, np.float64))
        store(sums, (chunk + 1) * 2 * LANES + LANES, convert(left_h, np.float64))
        top = where_above(top, bound, top, bound)
    return largest(top)


@inner
def offer(ws: Workspace, index: int, score: float, key: int, left_g: float, left_h: float) -> None:
    """Make a candidate the node's best if it beats the present one. Threads may offer in any order."""
    node, lock = ws.open_nodes[index], offset(pointer(ws.locks), index)
    while compare_and_swap(lock, 0, 1):
        yield_core()
    if beats(score, key, node.score, node.key):
        node.score, node.key, node.left_g, node.left_h = score, key, left_g, left_h
    atomic_store(lock, 0)


@inner
def bin_of_rank(ws: Workspace, thread: int, position: int, rank: int) -> int:
    """Return the bin that has some rank in the thread's block, in the tiled column at `position`."""
    ranks, cell = pointer(ws.block_ranks[thread]), position % PASS_WIDTH
    while ranks[cell] != rank:
        cell += PASS_WIDTH
    return int(np.int64(ws.block_bins[thread, position % TILE_WIDTH // PASS_WIDTH, cell]))


@inlined
def score_chunk(
    ws: Workspace,
    thread: int,
    index: int,
    group: int,
    histogram: Pointer,
    n_ranked: int,
    cell: int,
    missing_on_left: bool,
) -> None:
    """Score one lane of one chunk exactly, and offer its best candidate to the node."""
    node, record, sums = ws.open_nodes[index], tree_node(ws, index), pointer(ws.chunk_sums[thread])
    chunk, lane = cell // LANES, cell % LANES
    scaled_params = scaled_params_of(ws, node.tree)
    feature = ws.tiled[ws.state[0].round, group * LANES + lane]
    has_missing, direction = ws.columns[feature].has_missing != 0, ws.columns[feature].direction
    first, stop = 0, n_ranked + 1 if n_ranked else ws.group_bins[group]
    if len(ws.limits):
        limits = pointer(ws.limits[index & ws.ring_mask, group * LANES + lane, int(missing_on_left)])
        first, stop = int(np.int64(limits[0])), np.int64(limits[1])
    left_g, left_h = sums[chunk * 2 * LANES + lane], sums[chunk * 2 * LANES + LANES + lane]
    best_score, best_bin, best_g, best_h = no_score(), -1, 0.0, 0.0
    draws = scaled_params.n_thresholds > 0
    for bin in range(chunk * CHUNK_BINS, min((chunk + 1) * CHUNK_BINS, stop)):
        bin_g, bin_h = lane_sums(histogram, bin, lane)
        left_g, left_h = left_g + bin_g, left_h + bin_h
        if bin_h > 0 and bin >= first:
            rise = direction_at(bin, has_missing, direction)
            score = split_score(left_g, left_h, node.g, node.h, rise, record, scaled_params)
            if score > best_score and score >= node.score:
                own_bin = bin_of_rank(ws, thread, group * LANES + lane, bin) if n_ranked and draws else bin
                if is_threshold_drawn(own_bin, ws.columns[feature].n_bins, has_missing, record, scaled_params):
                    best_score, best_bin, best_g, best_h = score, bin, left_g, left_h
    if best_bin >= 0 and best_score >= node.score:
        missing_h = lane_sums(histogram, 0, lane)[1] if has_missing else 0.0
        if n_ranked:
            best_bin = bin_of_rank(ws, thread, group * LANES + lane, best_bin)
        key = split_key(feature, best_bin, missing_goes_left(missing_h, missing_on_left, best_h, node.h))
        offer(ws, index, best_score, key, best_g, best_h)


@inner
def limit_group(ws: Workspace, index: int, group: int, counts: Pointer) -> None:
    """From a histogram of row counts, find the bins at which a split leaves enough rows on both sides."""
    min_rows, n_bins = ws.tree_params[0].min_rows, ws.group_bins[group]
    for position in range(group * LANES, min((group + 1) * LANES, ws.tiled.shape[1])):
        lane = position % LANES
        has_missing = ws.columns[ws.tiled[ws.state[0].round, position]].has_missing
        n_missing = lane_sums(counts, 0, lane)[1] if has_missing else 0.0
        for missing_on_left in range(0 if n_missing > 0 else 1, 2):
            n_moved = 0.0 if missing_on_left else n_missing
            first, n_left = 0, lane_sums(counts, 0, lane)[1] - n_moved
            while n_left < min_rows and first < n_bins - 1:
                first += 1
                n_left += lane_sums(counts, first, lane)[1]
            stop, n_right = n_bins - 1, lane_sums(counts, n_bins - 1, lane)[1] + n_moved
            while n_right < min_rows and stop > first:
                stop -= 1
                n_right += lane_sums(counts, stop, lane)[1]
            limits = pointer(ws.limits[index & ws.ring_mask, position, missing_on_left])
            limits[0], limits[1] = first, stop


@inner
def allowed_lanes(ws: Workspace, index: int, group: int) -> int:
    """Return a bit mask of the group's columns that the node may split on."""
    state, tree_params, tree = ws.state[0], ws.tree_params[0], ws.open_nodes[index].tree
    draw_orders, tiled = ws.draw_orders[state.round, tree], ws.tiled[state.round]
    scaled_params = scaled_params_of(ws, tree)
    allowed = 0
    for position in range(group * LANES, min((group + 1) * LANES, len(draw_orders))):
        column, draw_order = tiled[position], draw_orders[position]
        is_allowed = draw_order >= 0 and node_allows(
            ws, state.round_start + index, tree, column, draw_order, scaled_params, tree_params
        )
        allowed |= is_allowed << (position % LANES)
    return allowed


@inner
def search_group(ws: Workspace, thread: int, index: int, group: int, histogram: Pointer, n_ranked: int) -> None:
    """Offer node `index` its best split in a wide group. While rows are counted, set its limits instead.

    Unless `n_ranked` is 0, the histogram is by the ranks of that many rows in the thread's block.
    """
    if ws.state[0].is_counting:
        limit_group(ws, index, group, histogram)
        return
    node, n_bins = ws.open_nodes[index], n_ranked + 1 if n_ranked else ws.group_bins[group]
    features, allowed = ws.tiled[ws.state[0].round], allowed_lanes(ws, index, group)
    sums, bounds = pointer(ws.chunk_sums[thread]), pointer(ws.chunk_bounds[thread])
    floor = scaled_params_of(ws, node.tree).min_hessian * (1 - SLACK)
    n_thresholds = 0 if n_ranked else ws.tree_params[0].n_thresholds
    # Bin 0 holds the missing values, so plain prefix sums send them left, and starting below zero sends them right.
    for missing_on_left in (True, False):
        n_searched = 0
        for lane in range(LANES):
            is_searched = ((allowed >> lane) & 1) != 0
            missing_g = missing_h = 0.0
            if is_searched and not missing_on_left:
                if ws.columns[features[group * LANES + lane]].has_missing:
                    missing_g, missing_h = lane_sums(histogram, 0, lane)
                is_searched = missing_h > 0
            sums[lane], sums[LANES + lane] = -missing_g, -missing_h
            bounds[FLOORS + lane] = floor if is_searched else np.inf
            if n_thresholds:
                own_bins = ws.columns[features[group * LANES + lane]].n_bins if is_searched else 0
                bounds[BIN_COUNTS + lane] = own_bins
                bounds[DRAW_LIMITS + lane] = (n_thresholds << CIRCLE_BITS) / max(own_bins - 1, 1) + 2
            n_searched += is_searched
        if n_searched == 0:
            return
        if n_thresholds:
            top = bound_drawn_chunks(ws, histogram, n_bins, index, sums, bounds)
        else:
            top = bound_chunks(ws, histogram, n_bins, node, sums, bounds)
        # The chunk with the top bound goes first, since its score rules out nearly all others.
        while top > 0 and top * (1 + SLACK) >= node.score:
            rest = splat(np.float32(0))
            for start in range(0, ceil_div(n_bins, CHUNK_BINS) * LANES, LANES):
                for cell in range(start, start + LANES if largest(load(bounds, start)) == top else start):
                    if bounds[cell] == top:
                        score_chunk(ws, thread, index, group, histogram, n_ranked, cell, missing_on_left)
                        bounds[cell] = 0
                bound = load(bounds, start)
                rest = where_above(rest, bound, rest, bound)
            top = largest(rest)
