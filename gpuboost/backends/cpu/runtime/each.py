"""`Backend.each` on the CPU: compiles a loop around a formula, and runs spans of its indices on threads."""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpuboost.backends.cpu.runtime.threads import THREAD_CELLS, run_spans
from gpuboost.utils.grid import as_grid
from gpuboost.utils.jit import Formula, entry, inlined, is_generated


def run_kernel(kernel: Formula, count: int, arguments: tuple[Any, ...], n_threads: int) -> None:
    """Call `kernel(index, *arguments)` for each index below `count`, which may be a `Grid`.

    The arguments are numbers and C-ordered arrays, after at most one formula.
    """
    formulas = (kernel, arguments[0]) if callable(arguments[0]) else (kernel,)
    given = arguments[len(formulas) - 1 :]
    values = tuple([_flat(value) if isinstance(value, (np.ndarray, tuple)) else value for value in given])
    grid = as_grid(count)
    loop, width = _compile(formulas, len(grid.shape)), int(grid.shape[-1])
    if count * grid.cost >= 2 * THREAD_CELLS:
        run_spans(lambda start, stop: loop(start, stop, width, values), int(count), grid.cost, n_threads)
    elif count:
        loop(0, int(count), width, values)


def _flat(value: Any) -> Any:
    """Return a one-dimensional view of an array, or of each array in a named tuple."""
    if isinstance(value, tuple):
        return type(value)(*map(_flat, value))
    if not value.flags.c_contiguous:
        raise ValueError("A formula takes only C-ordered arrays.")
    return value if value.ndim == 1 else value.ravel()


def _holds_numbers(kind: Any) -> bool:
    """Return whether a Numba type is an array of plain numbers. Numba cannot read records through a pointer."""
    return isinstance(kind, types.Array) and not isinstance(kind.dtype, types.Record)


def _pointer_type(kind: Any) -> Any:
    """Return the Numba type with each array of numbers, also inside tuples, replaced by a pointer."""
    if isinstance(kind, types.BaseNamedTuple):
        return types.BaseTuple.from_types([_pointer_type(member) for member in kind], kind.instance_class)
    if isinstance(kind, types.BaseTuple):
        return types.Tuple([_pointer_type(member) for member in kind])
    return types.CPointer(kind.dtype) if _holds_numbers(kind) else kind


@intrinsic
def _as_pointers(_: Any, values: Any) -> Any:
    """Replace each array of numbers in a tuple by its address, which is what a formula gets on the GPU.

    An array's checks for negative indices would keep the loop from being vectorised.
    """

    def convert(context: Any, builder: Any, kind: Any, value: Any) -> Any:
        if isinstance(kind, types.BaseTuple):
            members = zip(kind, cgutils.unpack_tuple(builder, value), strict=True)
            converted = [convert(context, builder, *member) for member in members]
            return context.make_tuple(builder, _pointer_type(kind), converted)
        return context.data_model_manager[kind].get(builder, value, "data") if _holds_numbers(kind) else value

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return convert(context, builder, values, args[0])

    return _pointer_type(values)(values), generate


@inlined
def _line_part(line: int, width: int, start: int, stop: int) -> range:
    """Return the places in one line of a grid whose flat indices lie from `start` to `stop`."""
    return range(max(start - line * width, 0), min(stop - line * width, width))


@functools.cache
def _compile(formulas: tuple[Formula, ...], n_indices: int) -> Callable[..., None]:
    """Build the loop for a kernel of one or two indices. `formulas` is the kernel and any formula that it takes."""
    kernel, given = formulas[0], formulas[-1]
    takes_formula = len(formulas) > 1

    def flat_loop(start: int, stop: int, width: int, values: tuple[Any, ...]) -> None:
        arguments = _as_pointers(values)
        for index in range(start, stop):
            if takes_formula:
                kernel(index, given, *arguments)
            else:
                kernel(index, *arguments)

    def line_loop(start: int, stop: int, width: int, values: tuple[Any, ...]) -> None:
        arguments = _as_pointers(values)
        for line in range(start // width, (stop + width - 1) // width):
            for place in _line_part(line, width, start, stop):
                if takes_formula:
                    kernel(line, place, given, *arguments)
                else:
                    kernel(line, place, *arguments)

    loop = flat_loop if n_indices == 1 else line_loop
    if any(map(is_generated, formulas)):
        return entry(loop, cache=False)
    sources = hashlib.sha256(b"".join(Path(function.__code__.co_filename).read_bytes() for function in formulas))
    return entry(loop, "_".join([function.__name__ for function in formulas] + [sources.hexdigest()[:8]]))
