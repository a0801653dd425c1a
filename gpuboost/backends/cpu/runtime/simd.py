"""SIMD vectors of eight numbers for Numba. LLVM maps them to whatever registers the processor has.

Vectors support `+`, `-`, `*` and `/`. `shuffle`, `broadcast`, `load_vector` and `store_vector` emit LLVM code for use
inside an intrinsic; the other public functions are for kernels.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from gpuboost.backends.cpu.runtime.memory import INT32

LANES = 8
# For each set of eight bits, the lanes of those that are set, padded to eight.
_MARKED_LANES = b"".join(
    bytes(lane for lane in range(LANES) if marks >> lane & 1).ljust(LANES, b"\0") for marks in range(1 << LANES)
)


class Vector(types.Type):
    """The Numba type of a vector of `lanes` numbers."""

    def __init__(self, dtype: Any, lanes: int = LANES) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    """Tells Numba that a `Vector` is an LLVM vector."""

    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes))


def shuffle(builder: Any, first: Any, second: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(INT32, len(picks)), picks))


def broadcast(builder: Any, value: Any, count: int) -> Any:
    first = builder.insert_element(ir.Constant(ir.VectorType(value.type, count), None), value, INT32(0))
    return shuffle(builder, first, first, [0] * count)


def load_vector(builder: Any, address: Any, element: Any, count: int) -> Any:
    return builder.load(builder.bitcast(address, ir.VectorType(element, count).as_pointer()), align=1)


def store_vector(builder: Any, address: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(address, vector.type.as_pointer()), align=1)


@intrinsic
def load(_: Any, start: Any, index: Any) -> Any:
    """Return the eight numbers from `start[index]` on."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return load_vector(builder, builder.gep(args[0], [args[1]]), context.get_value_type(start.dtype), LANES)

    return Vector(start.dtype)(start, types.intp), generate


@intrinsic
def store(_: Any, start: Any, index: Any, vector: Any) -> Any:
    """Write a vector from `start[index]` on."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        store_vector(builder, builder.gep(args[0], [args[1]]), args[2])

    return types.void(start, types.intp, Vector(start.dtype)), generate


@intrinsic
def load_transposed(_: Any, start: Any, stride: Any) -> Any:
    """Load four int32s from each of eight lines, and return four vectors: `result[i][j] = start[j * stride + i]`."""
    result = types.UniTuple(Vector(types.int32), 4)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        starts = [builder.gep(args[0], [builder.mul(args[1], args[1].type(j))]) for j in range(LANES)]
        lines = [load_vector(builder, address, INT32, 4) for address in starts]
        # Each half of a vector is transposed apart, since shuffles that cross the middle are slower.
        vectors = [shuffle(builder, lines[j], lines[j + 4], [*range(LANES)]) for j in range(4)]
        zips = [[first + lane for lane in (0, 8, 1, 9, 4, 12, 5, 13)] for first in (0, 2)]
        for _ in range(2):
            vectors = [shuffle(builder, vectors[j], vectors[j + 2], picks) for j in range(2) for picks in zips]
        return context.make_tuple(builder, result, vectors)

    return result(types.CPointer(types.int32), types.intp), generate


@intrinsic
def add_two(_: Any, address: Any, first: Any, second: Any) -> Any:
    """Add to two neighbouring floats at once."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        terms = builder.insert_element(broadcast(builder, args[1], 2), args[2], INT32(1))
        store_vector(builder, args[0], builder.fadd(load_vector(builder, args[0], args[1].type, 2), terms))

    return types.void(address, address.dtype, address.dtype), generate


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """Return a vector with the value in every lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return broadcast(builder, args[0], LANES)

    return Vector(value)(value), generate


@intrinsic
def convert(_: Any, vector: Any, to: Any) -> Any:
    """Convert a vector's numbers to a NumPy scalar type, or to the type of another vector's."""
    source, target = vector.dtype, to.dtype

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = context.get_value_type(signature.return_type)
        if isinstance(source, types.Integer) and isinstance(target, types.Integer):
            return args[0]
        if isinstance(source, types.Integer):
            return (builder.sitofp if source.signed else builder.uitofp)(args[0], result)
        if isinstance(target, types.Integer):
            return builder.fptosi(args[0], result)
        return (builder.fpext if target.bitwidth > source.bitwidth else builder.fptrunc)(args[0], result)

    return Vector(target)(vector, to), generate


@intrinsic
def where_above(_: Any, left: Any, right: Any, chosen: Any, otherwise: Any) -> Any:
    """Return `chosen if left > right else otherwise` in each lane, for floats."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", args[0], args[1]), args[2], args[3])

    return chosen(left, left, chosen, chosen), generate


@intrinsic
def where_missing(_: Any, values: Any, chosen: Any, otherwise: Any) -> Any:
    """Return `chosen` in the lanes where `values` is NaN, and `otherwise` in the rest."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_unordered("uno", args[0], args[0]), args[1], args[2])

    return chosen(values, chosen, chosen), generate


@intrinsic
def largest(_: Any, vector: Any) -> Any:
    """Return the largest number of a float vector."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        best = args[0]
        for distance in (4, 2, 1):
            other = shuffle(builder, best, best, [lane ^ distance for lane in range(LANES)])
            best = builder.select(builder.fcmp_ordered(">", other, best), other, best)
        return builder.extract_element(best, INT32(0))

    return vector.dtype(vector), generate


@intrinsic
def transpose_bytes(_: Any, target: Any, target_stride: Any, source: Any, source_offsets: Any) -> Any:
    """Transpose 16 by 16 bytes: `target[i * target_stride + j] = source[source_offsets[j] + i]`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        starts = [builder.load(cgutils.gep(builder, args[3], j)) for j in range(16)]
        lines = [load_vector(builder, builder.gep(args[2], [start]), ir.IntType(8), 16) for start in starts]
        for _ in range(4):  # four perfect shuffles swap the two halves of an element's 8-bit index
            zips = [[half + k // 2 + k % 2 * 16 for k in range(16)] for half in (0, 8)]
            lines = [shuffle(builder, lines[j], lines[j + 8], picks) for j in range(8) for picks in zips]
        for i, line in enumerate(lines):
            store_vector(builder, builder.gep(args[0], [builder.mul(args[1], args[1].type(i))]), line)

    return types.void(target, types.intp, source, source_offsets), generate


@intrinsic
def rank_bytes(_: Any, target: Any, lines: Any, n_lines: Any, first: Any) -> Any:
    """Rank the bytes of eight lines from `first` on, each within its column of `n_lines` lines of 16 bytes.

    A rank is the number of smaller bytes, as if there were one more line of zeros. So only 0 has the rank 0.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target, lines, n_lines, first = args
        byte, start = ir.IntType(8), builder.mul(first, first.type(16))
        ranked = load_vector(builder, builder.gep(lines, [start]), byte, 16 * LANES)
        above_zero = builder.zext(builder.icmp_unsigned("!=", ranked, ranked.type(None)), ranked.type)
        ranks = cgutils.alloca_once_value(builder, above_zero)
        with cgutils.for_range(builder, n_lines) as loop:
            line = load_vector(builder, builder.gep(lines, [builder.mul(loop.index, first.type(16))]), byte, 16)
            is_above = builder.icmp_unsigned(">", ranked, shuffle(builder, line, line, [*range(16)] * LANES))
            builder.store(builder.add(builder.load(ranks), builder.zext(is_above, ranked.type)), ranks)
        store_vector(builder, builder.gep(target, [start]), builder.load(ranks))

    return types.void(target, lines, types.intp, types.intp), generate


@intrinsic
def mark_outside(_: Any, table: Any, indices: Any, lowest: Any, span: Any) -> Any:
    """Look eight indices up in a table of bytes. Return a bit for each: is it outside `lowest` to `lowest + span`?"""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        found = ir.VectorType(ir.IntType(8), LANES)(None)
        for lane in range(LANES):
            index = builder.zext(builder.load(cgutils.gep(builder, args[1], lane)), ir.IntType(64))
            found = builder.insert_element(found, builder.load(builder.gep(args[0], [index])), INT32(lane))
        lowest, span = (broadcast(builder, value, LANES) for value in args[2:])
        is_outside = builder.icmp_unsigned(">", builder.sub(found, lowest), span)
        return builder.zext(builder.bitcast(is_outside, ir.IntType(LANES)), ir.IntType(64))

    return types.int64(table, indices, types.uint8, types.uint8), generate


@intrinsic
def store_marked(_: Any, target: Any, vector: Any, marks: Any) -> Any:
    """Write the lanes whose bit is set in `marks` side by side, and return their number. It overwrites eight places."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        target, vector, marks = args
        table = context.insert_const_bytes(builder.module, _MARKED_LANES, "marked_lanes")
        picks = load_vector(builder, builder.gep(table, [builder.shl(marks, marks.type(3))]), ir.IntType(8), LANES)
        picks, packed = builder.zext(picks, ir.VectorType(INT32, LANES)), vector
        for lane in map(INT32, range(LANES)):  # LLVM makes this one permutation
            picked = builder.extract_element(vector, builder.extract_element(picks, lane))
            packed = builder.insert_element(packed, picked, lane)
        store_vector(builder, target, packed)
        return builder.ctpop(marks)

    return types.int64(target, vector, types.int64), generate


def _define_operator(function: Any, instruction: str) -> None:
    """Make a Python operator on two vectors compile to an LLVM instruction."""

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            if isinstance(left.dtype, types.Integer):
                return getattr(builder, instruction)(*args)
            # Float32 vectors hold mere bounds, so fusing a multiply into an add changes no result.
            flags = ("contract",) if left.dtype == types.float32 else ()
            return getattr(builder, "f" + instruction)(*args, flags=flags)

        return left(left, left), generate

    @overload(function)
    def for_vectors(left: Any, right: Any) -> Any:
        if not isinstance(left, Vector):
            return None

        def call(left: Any, right: Any) -> Any:
            return apply(left, right)

        return call


for _function, _instruction in (
    (operator.add, "add"),
    (operator.sub, "sub"),
    (operator.mul, "mul"),
    (operator.truediv, "div"),
):
    _define_operator(_function, _instruction)
