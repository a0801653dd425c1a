"""Runs a formula once for each index, a thread each."""

import contextlib
import functools
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import cupy
import numpy as np

from gpuboost.backends.cuda.compiler import Unit, for_each
from gpuboost.backends.cuda.gpu import Gpu, Launch, ceil_div
from gpuboost.backends.cuda.layout import constant
from gpuboost.backends.cuda.transfers import upload
from gpuboost.grid import as_grid
from gpuboost.jit import Formula

ELEMENTS = {
    **{"f4": "float", "f8": "double", "b1": "bool"},
    **{"i1": "signed char", "i2": "short", "i4": "int", "i8": "i64"},
    **{"u1": "u8", "u2": "unsigned short", "u4": "u32", "u8": "u64"},
}
VALUE_TYPES = {np.dtype(code): name for code, name in ELEMENTS.items()}
POINTER_TYPES = {dtype: f"{name}*" for dtype, name in VALUE_TYPES.items()}


class _Collector(threading.local):
    launches: list[Launch] | None = None


_collector = _Collector()


def run_kernel(kernel: Formula, count: int, arguments: tuple[Any, ...], gpu: Gpu) -> None:
    """The arguments are at most one formula, which comes first, then numbers and C-ordered arrays."""
    unit, values = describe(kernel, count, arguments)
    if not count:
        return
    sizes, threads = (np.int64(count), np.int64(as_grid(count).shape[-1])), constant("EACH_THREADS")
    step = functools.partial(gpu.kernel(unit, "each"), (ceil_div(count, threads),), (threads,), (*sizes, *values))
    if _collector.launches is None:
        step()
    else:
        _collector.launches.append(step)


@contextlib.contextmanager
def collecting_launches() -> Iterator[list[Launch]]:
    """In this context `run_kernel` lists its launches and runs none. The list keeps their arrays alive."""
    _collector.launches = []
    try:
        yield _collector.launches
    finally:
        _collector.launches = None


def describe(kernel: Formula, count: int, arguments: Sequence[Any]) -> tuple[Unit, list[Any]]:
    """What to compile, and the values to launch it with."""
    formulas = (kernel, arguments[0]) if callable(arguments[0]) else (kernel,)
    typed = [_typed(value) for value in arguments[len(formulas) - 1 :]]
    types = tuple([kind for kind, _ in typed])
    return for_each(formulas, len(as_grid(count).shape), types), [value for _, value in typed]


def _typed(value: Any) -> tuple[str | np.dtype, Any]:
    """The C++ type of an argument, or the dtype of an array of records, and the value to pass."""
    if isinstance(value, cupy.ndarray):
        if not value.flags.c_contiguous:
            raise ValueError("A formula takes only C-ordered arrays.")
        return POINTER_TYPES[value.dtype], value
    if isinstance(value, np.ndarray) and value.dtype.names:
        return value.dtype, upload(value)
    if isinstance(value, np.generic):
        return VALUE_TYPES[value.dtype], value
    return ("double", np.float64(value)) if type(value) is float else ("i64", np.int64(value))
