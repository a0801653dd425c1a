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

from gpuboost.backends.cpu.runtime.memory import Pointer, offset, pointer_as
from gpuboost.backends.cpu.runtime.simd import LANES, broadcast, load_vector, store_vector
from gpuboost.utils.jit import inlined, inner

MAX_VALUES = 256  # in one call of `find_bins`
VALUES_AT_ONCE = 32
FEW_EDGES = 20
RUN_BITS = LANES.bit_length() - 1
VECTOR_BITS = 256


@intrinsic(prefer_literal=True)
def on_stack(_: Any, like: Any, count: Any) -> Any:
    """Return room for a constant `count` of a pointer's type. It lasts until the calling function returns."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.alloca_once(builder, context.get_value_type(like.dtype), size=count.literal_value)

    return like(like, count), generate


@intrinsic
def _as_integers(_: Any, floats: Any) -> Any:
    """Return the same address as a pointer to integers of the same width, which a comparison's result has too."""
    result = types.CPointer(types.Integer.from_bitwidth(floats.dtype.bitwidth, signed=False))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(result))

    return result(floats), generate


@intrinsic
def _count_for_each(_: Any, counts: Any, values: Any, edges: Any, shift: Any, n_edges: Any) -> Any:
    """For `VALUES_AT_ONCE` values, write how many thresholds lie in whole runs of `1 << shift` at or below each."""
    n_values = 4 * VECTOR_BITS // values.dtype.bitwidth  # these and their totals stay in registers

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        counts, values, edges, shift, n_edges = args
        one, number = shift.type(1), context.get_value_type(signature.args[1].dtype)
        lanes = ir.VectorType(context.get_value_type(signature.args[0].dtype), n_values)
        with cgutils.for_range(builder, shift.type(VALUES_AT_ONCE // n_values)) as part:
            first = builder.mul(part.index, shift.type(n_values))
            vector = load_vector(builder, builder.gep(values, [first]), number, n_values)
            total = cgutils.alloca_once_value(builder, lanes(None))
            with cgutils.for_range(builder, builder.lshr(n_edges, shift)) as loop:
                last = builder.sub(builder.shl(builder.add(loop.index, one), shift), one)
                edge = broadcast(builder, builder.load(builder.gep(edges, [last])), n_values)
                is_counted = builder.fcmp_ordered("<=", edge, vector)
                builder.store(builder.add(builder.load(total), builder.zext(is_counted, lanes)), total)
            shifts = broadcast(builder, builder.trunc(shift, lanes.element), n_values)
            store_vector(builder, builder.gep(counts, [first]), builder.shl(builder.load(total), shifts))

    return types.void(counts, values, edges, types.intp, types.intp), generate


@intrinsic
def _count_in_runs(_: Any, counts: Any, values: Any, edges: Any, starts: Any) -> Any:
    """For eight values, write a byte each: how many of the eight thresholds from its start on are at or below it.

    Each value counts in its own byte of the lanes, so one sum over the lanes serves several values.
    """
    bits = values.dtype.bitwidth
    n_lanes, n_bytes = VECTOR_BITS // bits, bits // 8

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        counts, values, edges, starts = args
        lanes, number = ir.VectorType(ir.IntType(bits), n_lanes), context.get_value_type(signature.args[1].dtype)
        declaration = ir.FunctionType(lanes.element, [lanes])
        add_up = cgutils.get_or_insert_function(
            builder.module, declaration, f"llvm.vector.reduce.add.v{n_lanes}i{bits}"
        )
        for first in range(0, LANES, n_bytes):
            total = lanes(None)
            for row in reversed(range(first, first + n_bytes)):
                value = broadcast(builder, builder.load(cgutils.gep(builder, values, row)), n_lanes)
                start = builder.zext(builder.load(cgutils.gep(builder, starts, row)), ir.IntType(64))
                total = builder.shl(total, lanes([8] * n_lanes))
                for lane in range(0, LANES, n_lanes):
                    run = load_vector(builder, cgutils.gep(builder, builder.gep(edges, [start]), lane), number, n_lanes)
                    total = builder.add(total, builder.zext(builder.fcmp_ordered("<=", run, value), lanes))
            packed = builder.bitcast(builder.call(add_up, [total]), ir.VectorType(ir.IntType(8), n_bytes))
            store_vector(builder, cgutils.gep(builder, counts, first), packed)

    return types.void(counts, values, edges, starts), generate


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
    values, counts = source, _as_integers(on_stack(source, MAX_VALUES))
    if step != 1 or size % VALUES_AT_ONCE:
        values = on_stack(source, MAX_VALUES)
        for row in range(size):
            values[row] = source[row * step]
        for row in range(size, size + -size % VALUES_AT_ONCE):
            values[row] = 0
    shift = 0 if n_edges <= FEW_EDGES else RUN_BITS
    for row in range(0, size, VALUES_AT_ONCE):
        _count_for_each(offset(counts, row), offset(values, row), edges, shift, n_edges)
    rests = pointer_as(on_stack(source, MAX_VALUES), np.uint8)
    for row in range(0, size if shift else 0, LANES):
        _count_in_runs(offset(rests, row), offset(values, row), edges, offset(counts, row))
    for row in range(size):
        bins[row] = base + np.int64(counts[row]) + (rests[row] if shift else 0)
