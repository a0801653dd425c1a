"""Computes a round's gradients and Hessians, in two passes over the rows.

The first takes them as float32 and counts their exponents, from which the fixed-point scales are chosen. The second
draws the rows and rounds to integers. Both keep a row's two numbers *packed* in one int64 of `ws.grad_hess`::

    bit 63            32   31    30            0
        |   gradient   | LARGE |    Hessian    |

A Hessian is never negative, so its sign bit is free. It marks a row with an integer of size `SMALL_LIMIT` or more. Such
a row keeps its float32 values, and `large_row` converts them at each use.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import types

from gpuboost.backends.cpu.grow.workspace import COUNT_COPIES, LARGE, Workspace, range_of, scaled_params_of, shard_span
from gpuboost.backends.cpu.runtime.memory import Pointer, call_address, offset, pointer, pointer_as
from gpuboost.formulas import fixed_point as fixed
from gpuboost.formulas.elementary import exp32
from gpuboost.formulas.fixed_point import N_EXPONENTS, NOT_FINITE
from gpuboost.formulas.sampling import ROWS, choose_chance_scale, drawn_weight, tree_key
from gpuboost.formulas.tree_rules import set_scale, set_scaled_params
from gpuboost.utils.jit import c_function, inlined, inner

BLOCK_ROWS = 1024
SMALL_LIMIT = 1 << 30  # a row below this always finds room in a narrow histogram that was just flushed
LEFT_OUT = -1  # the `grad_hess` of a row that was not drawn; as float32 it is two NaNs, which no drawn row has


class RowDraw(NamedTuple):
    """The fields of both records of parameters that `drawn_weight` reads. As copies, they let its loop use SIMD."""

    subsample: float
    draws_by_gradient: bool
    chance_scale: float


@inlined
def pack_floats(gradient: np.float32, hessian: np.float32) -> np.int64:
    return (np.int64(np.float32(gradient).view(np.int32)) << 32) | np.int64(np.float32(hessian).view(np.uint32))


@inlined
def unpack_floats(packed: np.int64) -> tuple[np.float32, np.float32]:
    return np.int32(packed >> 32).view(np.float32), np.int32(packed & (LARGE - 1)).view(np.float32)


@functools.cache
def compile_derivatives(derivatives: Callable[..., Any] | None, is_softmax: bool, is_builtin: bool) -> Any:
    """Compile the C function that writes the packed float32 gradients of a block of rows.

    The grower calls it by address, so that one compiled grower serves every loss. Its `shape` argument holds the number
    of rows, the number of trees, and the stride between trees. For softmax it handles all classes at once, and
    otherwise one output. If `derivatives` is None, it only repacks what `Job.write_gradients` wrote.
    """

    def given(
        labels: Pointer, margins: Pointer, grad_hess: Pointer, shape: Pointer, settings: Pointer, _: Pointer
    ) -> None:
        for row in range(shape[0]):  # the caller's float32 array has the gradient in the low half
            grad_hess[row] = (grad_hess[row] << 32) | ((grad_hess[row] >> 32) & 0xFFFFFFFF)

    def one_output(
        labels: Pointer, margins: Pointer, grad_hess: Pointer, shape: Pointer, settings: Pointer, _: Pointer
    ) -> None:
        for row in range(shape[0]):
            gradient, hessian = derivatives(labels[row], margins[row], settings)  # type: ignore[misc]
            grad_hess[row] = pack_floats(gradient, hessian) & -np.int64(labels[row] == labels[row])  # 0 for NaN

    def softmax(
        labels: Pointer, margins: Pointer, grad_hess: Pointer, shape: Pointer, settings: Pointer, scratch: Pointer
    ) -> None:
        n_rows, n_trees, stride = shape[0], shape[1], shape[2]
        top, total = scratch, pointer_as(offset(scratch, BLOCK_ROWS), np.float32)
        for row in range(n_rows):
            top[row], total[row] = margins[row], 0
        for tree in range(1, n_trees):
            for row in range(n_rows):
                top[row] = max(top[row], margins[tree * stride + row])
        for tree in range(n_trees):
            for row in range(n_rows):
                term = exp32(np.float32((margins[tree * stride + row] - top[row]) * settings[0]))
                total[row] += term
                grad_hess[tree * stride + row] = pack_floats(term, term)
        for tree in range(n_trees):
            for row in range(n_rows):
                probability = unpack_floats(grad_hess[tree * stride + row])[0] / total[row]
                label = 1.0 if labels[row] == tree else 0.0
                gradient, hessian = derivatives(label, probability, settings)  # type: ignore[misc]
                grad_hess[tree * stride + row] = pack_floats(gradient, hessian)

    floats, integers = types.CPointer(types.float64), types.CPointer(types.int64)
    signature = types.void(floats, floats, integers, integers, floats, floats)
    function = given if derivatives is None else softmax if is_softmax else one_output
    return c_function(function, signature, getattr(derivatives, "__name__", ""), is_builtin or derivatives is None)


@inner
def plan_gradients(ws: Workspace) -> int:
    """Clear the counts of exponents, and return the number of items: one for each scale and shard."""
    counts = pointer(ws.counts)
    for index in range(ws.counts.size):
        counts[index] = 0
    return len(ws.scaled_params) * ws.n_shards


@inner
def take_gradients(ws: Workspace, item: int, thread: int) -> None:
    """Compute one shard's float32 gradients for the trees that share a scale, and count their exponents."""
    scale, shard = divmod(item, ws.n_shards)
    n_trees, n_rows = ws.n_trees // len(ws.scaled_params), ws.margins.shape[1]
    counts = pointer(ws.counts[thread, scale])
    weights, is_weighted = pointer(ws.weights), len(ws.weights) > 0
    shape = pointer(ws.block_grad_hess[thread])
    start, stop = shard_span(ws, shard)
    for first in range(start, stop, BLOCK_ROWS):
        size = min(BLOCK_ROWS, stop - first)
        shape[0], shape[1], shape[2] = size, n_trees, n_rows
        labels, margins = offset(labels_of(ws, scale), first), offset(pointer(ws.margins[scale]), first)
        grad_hess = offset(pointer(ws.grad_hess[scale]), first)
        call_address(
            ws.derivatives, (labels, margins, grad_hess, shape, pointer(ws.settings), pointer(ws.wide[thread]))
        )
        for tree in range(n_trees):
            for row in range(size):
                gradient, hessian = unpack_floats(grad_hess[tree * n_rows + row])
                copy = offset(counts, row & (COUNT_COPIES - 1))
                count = fixed.row_count(weights[first + row]) if is_weighted else 1
                copy[fixed.exponent_field(gradient) * COUNT_COPIES] += count
                copy[(N_EXPONENTS + fixed.exponent_field(hessian)) * COUNT_COPIES] += count


@inlined
def labels_of(ws: Workspace, tree: int) -> Pointer:
    return pointer(ws.labels[min(tree, len(ws.labels) - 1)])


@inner
def plan_rounding(ws: Workspace) -> int:
    """Choose the round's scales and `SCALED_PARAMS`, and return the number of items: one for each tree and shard.

    If a gradient is not finite, it sets `diverged` instead.
    """
    state = ws.state[0]
    for scale in range(len(ws.scaled_params)):
        for channel in range(2):
            counts = pointer(ws.block_grad_hess[0])
            lowest, highest = NOT_FINITE, 0
            for field in range(1, N_EXPONENTS):
                counts[field] = 0
                for thread in range(ws.n_threads):
                    for copy in range(COUNT_COPIES):
                        counts[field] += ws.counts[thread, scale, channel * N_EXPONENTS + field, copy]
                if counts[field]:
                    lowest, highest = min(lowest, field), field
            if highest == NOT_FINITE:
                state.diverged = True
                return 0
            set_scale(ws.scaled_params[scale], channel == 1, counts, lowest, highest, ws.tree_params[0])
            if channel == 0 and ws.tree_params[0].draws_by_gradient:
                ws.scaled_params[scale].chance_scale = choose_chance_scale(counts, lowest, highest, ws.tree_params[0])
        set_scaled_params(
            ws.scaled_params[scale], ws.tree_params[0], state.first_round + state.round, ws.learning_rates[state.round]
        )
    return ws.n_trees * ws.n_shards


@inlined
def to_fixed_point(packed: np.int64, scales: Any, weights: Pointer, is_weighted: bool, row: int) -> tuple[float, float]:
    """Convert a row's packed float32 gradient and Hessian to weighted whole numbers."""
    gradient, hessian = unpack_floats(packed)
    g, h = fixed.round_gradient(gradient, scales[0]), fixed.round_hessian(hessian, scales[1])
    if is_weighted:
        return fixed.weigh_gradient(g, weights[row]), fixed.weigh_hessian(h, weights[row])
    return float(np.float64(g)), float(np.float64(h))


@inlined
def scales_of(ws: Workspace, tree: int) -> tuple[np.float32, np.float32]:
    return np.float32(scaled_params_of(ws, tree).gradient_scale), np.float32(scaled_params_of(ws, tree).hessian_scale)


@inlined
def grad_hess_of(ws: Workspace, tree: int) -> Pointer:
    """Return what each row adds to a histogram: its packed gradients, or a Hessian of 1 while rows are counted."""
    return pointer(ws.ones) if ws.state[0].is_counting else pointer(ws.grad_hess[tree])


@inner
def large_row(ws: Workspace, tree: int, packed: np.int64, row: int) -> tuple[float, float]:
    """Return the fixed-point gradient and Hessian of a row that is marked `LARGE`."""
    return to_fixed_point(packed, scales_of(ws, tree), pointer(ws.weights), len(ws.weights) > 0, row)


@inlined
def row_terms(ws: Workspace, tree: int, packed: np.int64, row: int) -> tuple[float, float]:
    """Return the fixed-point gradient and Hessian of any row, once `round_gradients` has run."""
    return large_row(ws, tree, packed, row) if packed & LARGE else (float(packed >> 32), float(packed & (LARGE - 1)))


@inner
def draw_rows(ws: Workspace, tree: int, first: int, stop: int) -> int:
    """Sample one shard's rows for a tree, and multiply their gradients by their sampling weights.

    The drawn rows are listed from the front of the shard and the others from its back. Returns where they meet.
    """
    grad_hess = pointer(ws.grad_hess[tree])
    rows = pointer(ws.rows[tree])
    labels = labels_of(ws, tree)
    scaled_params, tree_params = scaled_params_of(ws, tree), ws.tree_params[0]
    key = tree_key(scaled_params, ROWS, 0)
    draw = RowDraw(tree_params.subsample, tree_params.draws_by_gradient != 0, scaled_params.chance_scale)
    front = first
    row_ids, is_distributed = pointer(ws.row_ids), ws.is_distributed
    for row in range(first, stop):
        gradient, hessian = unpack_floats(grad_hess[row])
        weight = drawn_weight(key, row_ids[row] if is_distributed else row, gradient, draw, draw)
        is_drawn = (weight > 0) & (labels[row] == labels[row])  # a NaN label is unknown
        # With no branch, all bits are set for a row that is left out, which gives LEFT_OUT.
        grad_hess[row] = pack_floats(gradient * weight, hessian * weight) | -np.int64(not is_drawn)
    for row in range(first, stop):
        rows[front] = rows[stop - 1 - (row - front)] = row
        front += grad_hess[row] != LEFT_OUT
    return front


@inner
def round_gradients(ws: Workspace, item: int) -> None:
    """Convert one tree's gradients in one shard to integers, add them up, and hand the rows to the root."""
    tree, shard = divmod(item, ws.n_shards)
    first, stop = shard_span(ws, shard)
    grad_hess = pointer(ws.grad_hess[tree])
    rows = pointer(ws.rows[tree])
    scales = scales_of(ws, tree)
    weights, is_weighted = pointer(ws.weights), len(ws.weights) > 0
    drawn_stop = draw_rows(ws, tree, first, stop) if ws.draws_rows else stop
    for row in range(first, first if ws.draws_rows else stop):
        rows[row] = row
    g_sum = h_sum = bits_seen = 0
    for row in range(first, stop):
        g, h = to_fixed_point(grad_hess[row], scales, weights, is_weighted, row)
        g, h = (0.0, 0.0) if grad_hess[row] == LEFT_OUT else (g, h)
        fits = max(abs(g), h) < SMALL_LIMIT
        small_g, small_h = np.int64(np.int32(g if fits else 0.0)), np.int64(np.int32(h if fits else 0.0))
        packed = (small_g << 32) | small_h if fits else grad_hess[row] | LARGE
        grad_hess[row] = packed
        g_sum, h_sum = g_sum + int(small_g), h_sum + int(small_h)
        bits_seen |= int(packed)
    for row in range(first, stop if bits_seen & LARGE else first):
        if grad_hess[row] & LARGE:
            g, h = large_row(ws, tree, grad_hess[row], row)
            g_sum, h_sum = g_sum + int(g), h_sum + int(h)
    sums, root_range = pointer(ws.root_sums[tree, shard]), range_of(ws, shard, tree)
    sums[0], sums[1], sums[2] = g_sum, h_sum, drawn_stop - first
    root_range[0], root_range[1] = first, drawn_stop
