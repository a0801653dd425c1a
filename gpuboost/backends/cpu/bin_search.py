"""Finds values' bins among a column's ascending thresholds, for both training and prediction.

A value's bin is the number of thresholds at or below it, and so 0 for NaN. Few thresholds are all compared, with many
values at a time. Of more, only every eighth is, and then each value is compared with the run of eight that this picks.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpuboost.backends.cpu.runtime.memory import INT32, Pointer, offset, pointer_as
from gpuboost.backends.cpu.runtime.simd import LANES, broadcast, load, load_vector, store_vector
from gpuboost.utils.jit import inlined, inner

MAX_VALUES = 256  # in one call of `find_bins`
VALUES_AT_ONCE = 32
FEW_EDGES = 48


@intrinsic
def _on_stack(_: Any, like: Any) -> Any:
    """Return room for `MAX_VALUES` numbers of a pointer's type, which lasts until the calling function returns."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.alloca_once(builder, context.get_value_type(like.dtype), size=MAX_VALUES)

    return like(like), generate


@intrinsic
def _count_for_each(_: Any, counts: Any, values: Any, edges: Any, step: Any, n_edges: Any) -> Any:
    """For `VALUES_AT_ONCE` values, write how many of `n_edges` thresholds, `step` apart, are at or below each."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector = load_vector(builder, args[1], context.get_value_type(values.dtype), VALUES_AT_ONCE)
        lanes = ir.VectorType(ir.IntType(values.dtype.bitwidth), VALUES_AT_ONCE)  # as wide as a comparison's result
        total = cgutils.alloca_once_value(builder, lanes(None))
        with cgutils.for_range(builder, args[4]) as loop:
            edge = builder.load(builder.gep(args[2], [builder.mul(loop.index, args[3])]))
            is_counted = builder.fcmp_ordered("<=", broadcast(builder, edge, VALUES_AT_ONCE), vector)
            builder.store(builder.add(builder.load(total), builder.zext(is_counted, lanes)), total)
        store_vector(builder, args[0], builder.trunc(builder.load(total), ir.VectorType(INT32, VALUES_AT_ONCE)))

    return types.void(counts, values, edges, types.intp, types.intp), generate


@intrinsic
def _count_up_to(_: Any, vector: Any, value: Any) -> Any:
    """Return how many numbers of a float vector are at most `value`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        is_counted = builder.fcmp_ordered("<=", args[0], broadcast(builder, args[1], LANES))
        return builder.ctpop(builder.zext(builder.bitcast(is_counted, ir.IntType(LANES)), ir.IntType(64)))

    return types.int64(vector, vector.dtype), generate


@inlined
def find_bin(value: float, edges: Pointer, n_edges: int) -> int:
    """Return one value's bin by binary search. The thresholds must be followed by a NaN."""
    first, n_left = 0, n_edges
    while n_left > 1:
        half = n_left >> 1
        first += half * (edges[first + half - 1] <= value)
        n_left -= half
    return first + (edges[first] <= value)


@inner
def find_bins(source: Pointer, step: int, size: int, edges: Pointer, n_edges: int, bins: Pointer, base: int) -> None:
    """Write `base` plus the bin of each of `size` values that lie `step` apart.

    NaN must follow the thresholds, up to the next multiple of eight.
    """
    values, counts = _on_stack(source), pointer_as(_on_stack(source), np.int32)
    for row in range(size):
        values[row] = source[row * step]
    for row in range(size, size + -size % VALUES_AT_ONCE):
        values[row] = 0
    stride = 1 if n_edges <= FEW_EDGES else LANES
    for row in range(0, size, VALUES_AT_ONCE):
        _count_for_each(offset(counts, row), offset(values, row), offset(edges, stride - 1), stride, n_edges // stride)
    for row in range(size if stride == 1 else 0):
        bins[row] = base + counts[row]
    for row in range(0 if stride == 1 else size):
        first = np.int64(counts[row]) * LANES
        bins[row] = base + first + _count_up_to(load(edges, first), values[row])
