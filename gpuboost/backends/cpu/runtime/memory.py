"""Raw pointers, prefetches and atomics for Numba.

Numba calls an `@intrinsic` function while it compiles, with a typing context and the types of the arguments. The
function returns a signature and a `generate` function that emits LLVM code. Callers leave out the first parameter.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpuboost.utils.jit import inlined

Pointer = Any  # indexed like an array, but a negative index does not wrap, which keeps inner loops short

BYTES = ir.IntType(8).as_pointer()
INT32 = ir.IntType(32)
CACHE_LINE = 64


def aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Return an uninitialised array that starts on a cache line."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(n_bytes + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + n_bytes].view(dtype).reshape(shape)


class Strided(NamedTuple):
    """A view of a matrix with any strides. All layouts have one Numba type, so each kernel is compiled once."""

    corner: np.ndarray  # read-only (1, 1): its first element
    n_rows: int
    row_step: int
    column_step: int

    @staticmethod
    def of(matrix: np.ndarray) -> "Strided":
        matrix = matrix if matrix.flags.aligned else matrix.copy()
        (row_bytes, column_bytes), size = matrix.strides, matrix.itemsize
        return Strided(read_only(matrix[:1, :1]), len(matrix), row_bytes // size, column_bytes // size)


def read_only(array: np.ndarray) -> np.ndarray:
    """Return a read-only, aligned view or copy. Numba would compile a kernel again for a writable array."""
    view = array.view() if array.flags.aligned else array.copy()
    view.flags.writeable = False
    return view


@intrinsic
def pointer(_: Any, array: Any) -> Any:
    """Return the address of a C-ordered array's first element."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.data_model_manager[array].get(builder, args[0], "data")

    return types.CPointer(array.dtype)(array), generate


@intrinsic
def offset(_: Any, start: Any, index: Any) -> Any:
    """Return the address `index` elements after `start`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.gep(args[0], [args[1]], inbounds=True)

    return start(start, types.intp), generate


@inlined
def element_of(matrix: Strided, row: int, column: int) -> Pointer:
    """Return the address of one element of a matrix."""
    return offset(pointer(matrix.corner), row * matrix.row_step + column * matrix.column_step)


@intrinsic
def pointer_as(_: Any, address: Any, dtype: Any) -> Any:
    """Return the same address as a pointer to another type."""
    result = types.CPointer(dtype.instance_type)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(result))

    return result(address, dtype), generate


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Ask the processor to load an address into its cache. The address need not be valid."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        declaration = ir.FunctionType(ir.VoidType(), [BYTES, INT32, INT32, INT32])
        function = cgutils.get_or_insert_function(builder.module, declaration, "llvm.prefetch.p0")
        builder.call(function, [builder.bitcast(args[0], BYTES), INT32(0), INT32(3), INT32(1)])

    return types.void(address), generate


@inlined
def prefetch_rows(matrix: Strided, first_row: int, size: int, column: int, turn: int, n_turns: int) -> None:
    """Prefetch part of the `size` rows from `first_row` on, while the rows before them are read by column.

    No hardware prefetcher foresees reads down one column after another. The caller reads `n_turns` columns, and calls
    this with each `turn`, so that the whole of the next block has been fetched by the end.
    """
    step, line_values = matrix.row_step, CACHE_LINE // matrix.corner.itemsize
    portion = size if step == 1 else size * step // n_turns
    start = (
        element_of(matrix, first_row, column) if step == 1 else offset(element_of(matrix, first_row, 0), turn * portion)
    )
    for ahead in range(0, portion if portion <= line_values * size else 0, line_values):
        prefetch(offset(start, ahead))


@intrinsic
def copy_bytes(_: Any, target: Any, source: Any, count: Any) -> Any:
    """Copy `count` bytes between ranges that do not overlap, as `memcpy` does."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        cgutils.raw_memcpy(builder, *args, itemsize=1)

    return types.void(target, source, types.intp), generate


@intrinsic
def call_address(_: Any, address: Any, arguments: Any) -> Any:
    """Call the `numba.cfunc` at an address with a tuple of arguments. It must return nothing."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        values = cgutils.unpack_tuple(builder, args[1])
        declaration = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(builder.inttoptr(args[0], declaration.as_pointer()), values)

    return types.void(types.intp, arguments), generate


@intrinsic
def atomic_add(_: Any, address: Any, amount: Any) -> Any:
    """Add to an integer atomically, and return its earlier value."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.atomic_rmw("add", *args, "seq_cst")

    return address.dtype(address, address.dtype), generate


@intrinsic
def compare_and_swap(_: Any, address: Any, expected: Any, value: Any) -> Any:
    """Atomically replace an integer by `value` if it equals `expected`, and return its earlier value."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_value(builder.cmpxchg(*args, "seq_cst"), 0)

    return address.dtype(address, address.dtype, address.dtype), generate


@intrinsic
def atomic_load(_: Any, address: Any) -> Any:
    """Read an integer with acquire ordering."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(args[0], "acquire", address.dtype.bitwidth // 8)

    return address.dtype(address), generate


@intrinsic
def atomic_store(_: Any, address: Any, value: Any) -> Any:
    """Write an integer with release ordering."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store_atomic(args[1], args[0], "release", address.dtype.bitwidth // 8)

    return types.void(address, address.dtype), generate
