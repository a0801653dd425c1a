"""Runs a formula once for each index, with a thread or a team of threads for each."""

import contextlib
import functools
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import cupy
import numpy as np

from gpuboost.backends.cuda.compiler import Unit, for_each
from gpuboost.backends.cuda.gpu import MAX_GRID_LINES, Gpu, Launch
from gpuboost.backends.cuda.structs import constant
from gpuboost.backends.cuda.transfers import upload
from gpuboost.formulas.teams import ONE_BLOCK_STEPS
from gpuboost.utils.arrays import ceil_div
from gpuboost.utils.grid import Grid, as_grid
from gpuboost.utils.jit import Formula

ELEMENTS = {  # the C++ type for each NumPy type code
    **{"f4": "float", "f8": "double", "b1": "bool"},
    **{"i1": "signed char", "i2": "short", "i4": "int", "i8": "i64"},
    **{"u1": "u8", "u2": "unsigned short", "u4": "u32", "u8": "u64"},
}
VALUE_TYPES = {np.dtype(code): name for code, name in ELEMENTS.items()}
POINTER_TYPES = {dtype: f"{name}*" for dtype, name in VALUE_TYPES.items()}


class DeviceRecords(NamedTuple):
    """An array of records that is on the GPU already, and that a formula may write. CuPy holds only its bytes."""

    data: cupy.ndarray
    dtype: np.dtype


def is_bundle(value: Any) -> bool:
    """Whether an argument is a named tuple of arrays, each of which becomes a parameter of the kernel."""
    return isinstance(value, tuple) and not isinstance(value, DeviceRecords)


class _Collector(threading.local):
    """The list in which this thread's launches are being recorded, if they are."""

    launches: list[Launch] | None = None


_collector = _Collector()


def run_kernel(kernel: Formula, count: int, arguments: tuple[Any, ...], gpu: Gpu) -> None:
    """Launch a formula for each index below `count`, which may be a `Grid`. See `Backend.each`.

    The arguments are at most one formula, which comes first, and then numbers and C-ordered arrays.
    """
    unit, values = describe(kernel, count, arguments)
    if not count:
        return
    grid = as_grid(count)
    sizes = np.int64(count), np.int64(grid.shape[-1])
    blocks, threads = _size_launch(grid, gpu)
    step = functools.partial(gpu.kernel(unit, "each"), blocks, (threads,), (*sizes, *values))
    if _collector.launches is None:
        step()
    else:
        _collector.launches.append(step)


def _size_launch(grid: Grid, gpu: Gpu) -> tuple[tuple[int, int], int]:
    """Return the grid and the block size. A team is at least a warp, and grows until all fill the GPU a few times."""
    block = constant("EACH_THREADS")
    if grid.team_steps is None:
        return (ceil_div(grid, block), 1), block
    n_warps = max(ceil_div(grid.team_steps * block, 32 * ONE_BLOCK_STEPS), 1)
    n_blocks = min(ceil_div(32 * n_warps, block), ceil_div(4 * gpu.resident_blocks(block), grid), MAX_GRID_LINES)
    return (int(grid), n_blocks), min(32 * n_warps, block)


@contextlib.contextmanager
def collecting_launches() -> Iterator[list[Launch]]:
    """Yield a list to which `run_kernel` appends its launches in place of running them, so that they can join a graph.

    The list keeps their arrays alive.
    """
    _collector.launches = []
    try:
        yield _collector.launches
    finally:
        _collector.launches = None


def describe(kernel: Formula, count: int, arguments: Sequence[Any]) -> tuple[Unit, list[Any]]:
    """Return the unit that runs a formula on these arguments, and the values to launch it with."""
    formulas = (kernel, arguments[0]) if callable(arguments[0]) else (kernel,)
    given = arguments[len(formulas) - 1 :]
    fields = tuple([value._fields if is_bundle(value) else None for value in given])
    typed = [_typed(member) for value in given for member in (value if is_bundle(value) else (value,))]
    types = tuple([kind for kind, _ in typed])
    grid = as_grid(count)
    unit = for_each(formulas, len(grid.shape), types, grid.team_steps is not None, fields)
    return unit, [value for _, value in typed]


def _typed(value: Any) -> tuple[str | np.dtype, Any]:
    """Return an argument's C++ type (or its dtype, for an array of records), and the value to pass for it."""
    if isinstance(value, cupy.ndarray):
        if not value.flags.c_contiguous:
            raise ValueError("A formula takes only C-ordered arrays.")
        return POINTER_TYPES[value.dtype], value
    if isinstance(value, DeviceRecords):
        return value.dtype, value.data
    if isinstance(value, np.ndarray) and value.dtype.names:
        return value.dtype, upload(value)
    if isinstance(value, np.generic):
        return VALUE_TYPES[value.dtype], value
    return ("double", np.float64(value)) if type(value) is float else ("i64", np.int64(value))
