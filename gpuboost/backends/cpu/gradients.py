"""Gradients in two passes: as float32, counting their exponents, and then as integers."""

import functools
from typing import Any

import numba
import numpy as np
from numba import types

from gpuboost.backends.cpu.memory import Pointer, call_address, offset, pointer, pointer_as
from gpuboost.backends.cpu.workspace import COUNT_COPIES, LARGE, Workspace
from gpuboost.formulas import fixed_point as fixed
from gpuboost.formulas.elementary import exp32
from gpuboost.formulas.fixed_point import GRADIENT_BITS, HESSIAN_BITS, N_EXPONENTS, NOT_FINITE
from gpuboost.formulas.tree_rules import set_rules
from gpuboost.jit import OPTIONS, inlined, inner, named_for_cache
from gpuboost.objectives import Objective

BLOCK_ROWS = 1024


@inlined
def pack_floats(gradient: np.float32, hessian: np.float32) -> np.int64:
    return np.int64(np.float32(gradient).view(np.int32)) << 32 | np.int64(np.float32(hessian).view(np.uint32))


@inlined
def unpack_floats(pair: np.int64) -> tuple[np.float32, np.float32]:
    return np.int32(pair >> 32).view(np.float32), np.int32(pair & (LARGE - 1)).view(np.float32)


@functools.cache
def compile_derivatives(objective: Objective) -> Any:
    """A C function that writes the float32 pairs of a block of rows, so that one compiled grower serves every loss."""
    derivatives = objective.derivatives

    def one_output(
        labels: Pointer, margins: Pointer, pairs: Pointer, n_rows: int, n_trees: int, stride: int, _: Pointer
    ) -> None:
        for row in range(n_rows):
            gradient, hessian = derivatives(labels[row], margins[row], labels)
            pairs[row] = pack_floats(gradient, hessian)

    def softmax(
        labels: Pointer, margins: Pointer, pairs: Pointer, n_rows: int, n_trees: int, stride: int, scratch: Pointer
    ) -> None:
        top, total = scratch, pointer_as(offset(scratch, BLOCK_ROWS), np.float32)
        for row in range(n_rows):
            top[row], total[row] = margins[row], 0
        for tree in range(1, n_trees):
            for row in range(n_rows):
                top[row] = max(top[row], margins[tree * stride + row])
        for tree in range(n_trees):
            for row in range(n_rows):
                term = exp32(np.float32(margins[tree * stride + row] - top[row]))
                total[row] += term
                pairs[tree * stride + row] = pack_floats(term, term)
        for tree in range(n_trees):
            for row in range(n_rows):
                share = unpack_floats(pairs[tree * stride + row])[0] / total[row]
                gradient, hessian = derivatives(1.0 if labels[row] == tree else 0.0, share, labels)
                pairs[tree * stride + row] = pack_floats(gradient, hessian)

    floats, size = types.CPointer(types.float64), types.int64
    signature = types.void(floats, floats, types.CPointer(types.int64), size, size, size, floats)
    function = named_for_cache(softmax if objective.is_softmax else one_output, derivatives.__name__)
    return numba.cfunc(signature, cache=True, **OPTIONS)(function)


@inner
def plan_gradients(ws: Workspace) -> int:
    counts = pointer(ws.counts)
    for index in range(ws.counts.size):
        counts[index] = 0
    return len(ws.ranges)


@inner
def take_gradients(ws: Workspace, shard: int, thread: int) -> None:
    n_trees, n_rows = ws.margins.shape
    counts, weights, is_weighted = pointer(ws.counts[thread]), pointer(ws.weights), len(ws.weights) > 0
    stop = min((shard + 1) * ws.shard_rows, n_rows)
    for first in range(shard * ws.shard_rows, stop, BLOCK_ROWS):
        size = min(BLOCK_ROWS, stop - first)
        labels, margins = offset(pointer(ws.labels), first), offset(pointer(ws.margins), first)
        pairs = offset(pointer(ws.pairs), first)
        call_address(ws.derivatives, (labels, margins, pairs, size, n_trees, n_rows, pointer(ws.wide[thread])))
        for tree in range(n_trees):
            for row in range(size):
                gradient, hessian = unpack_floats(pairs[tree * n_rows + row])
                copy = offset(counts, row & (COUNT_COPIES - 1))
                count = fixed.row_count(weights[first + row]) if is_weighted else 1
                copy[fixed.exponent_field(gradient) * COUNT_COPIES] += count
                copy[(N_EXPONENTS + fixed.exponent_field(hessian)) * COUNT_COPIES] += count


@inner
def plan_rounding(ws: Workspace) -> int:
    state, counts = ws.state[0], pointer(ws.counts)
    for index in range(2 * N_EXPONENTS):  # each total lands on counts that have already been read
        total = 0
        for thread in range(len(ws.counts)):
            for copy in range(COUNT_COPIES):
                total += ws.counts[thread, index, copy]
        counts[index] = total
    if counts[NOT_FINITE] or counts[N_EXPONENTS + NOT_FINITE]:
        state.diverged = True
        return 0
    state.gradient_scale = fixed.choose_scale(counts, 1, NOT_FINITE - 1, GRADIENT_BITS, ws.spare_bits)
    state.hessian_scale = fixed.choose_scale(
        offset(counts, N_EXPONENTS), 1, NOT_FINITE - 1, HESSIAN_BITS, ws.spare_bits
    )
    set_rules(ws.rules[0], ws.penalties[0], state.gradient_scale, state.hessian_scale)
    return len(ws.margins) * len(ws.ranges)


@inlined
def to_fixed_point(pair: np.int64, scales: Any, weights: Pointer, is_weighted: bool, row: int) -> tuple[float, float]:
    gradient, hessian = unpack_floats(pair)
    g, h = fixed.round_gradient(gradient, scales[0]), fixed.round_hessian(hessian, scales[1])
    if is_weighted:
        return fixed.weigh_gradient(g, weights[row]), fixed.weigh_hessian(h, weights[row])
    return float(np.float64(g)), float(np.float64(h))


@inner
def large_row(ws: Workspace, pair: np.int64, row: int) -> tuple[float, float]:
    """The fixed-point gradient and Hessian of a row marked `LARGE`."""
    scales = np.float32(ws.state[0].gradient_scale), np.float32(ws.state[0].hessian_scale)
    return to_fixed_point(pair, scales, pointer(ws.weights), len(ws.weights) > 0, row)


@inner
def round_gradients(ws: Workspace, item: int) -> None:
    """Make one tree's pairs in one shard integers, add them up, and hand the rows to the root."""
    tree, shard = divmod(item, len(ws.ranges))
    first, stop = shard * ws.shard_rows, min((shard + 1) * ws.shard_rows, len(ws.labels))
    pairs, rows = pointer(ws.pairs[tree]), pointer(ws.rows[tree])
    weights, is_weighted = pointer(ws.weights), len(ws.weights) > 0
    scales = np.float32(ws.state[0].gradient_scale), np.float32(ws.state[0].hessian_scale)
    g_sum = h_sum = marks = 0
    for row in range(first, stop):
        g, h = to_fixed_point(pairs[row], scales, weights, is_weighted, row)
        fits = max(abs(g), h) < LARGE
        small_g, small_h = np.int64(np.int32(g if fits else 0.0)), np.int64(np.int32(h if fits else 0.0))
        pair = small_g << 32 | small_h if fits else pairs[row] | LARGE
        pairs[row], rows[row] = pair, row
        g_sum, h_sum, marks = g_sum + int(small_g), h_sum + int(small_h), marks | int(pair)
    for row in range(first, stop if marks & LARGE else first):
        if pairs[row] & LARGE:
            g, h = large_row(ws, pairs[row], row)
            g_sum, h_sum = g_sum + int(g), h_sum + int(h)
    ws.root_sums[tree, shard, 0], ws.root_sums[tree, shard, 1] = g_sum, h_sum
    ws.ranges[shard, tree, 0], ws.ranges[shard, tree, 1] = first, stop
