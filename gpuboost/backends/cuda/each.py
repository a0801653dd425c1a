"""Runs a formula once for each index, a thread each."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuboost.arrays import on_gpu
from gpuboost.backends.cuda.compiler import Unit, for_each
from gpuboost.backends.cuda.gpu import Gpu, ceil_div, launch, upload
from gpuboost.backends.cuda.layout import constant
from gpuboost.grid import as_grid
from gpuboost.jit import Formula

ELEMENTS = {
    **{"f4": "float", "f8": "double", "b1": "bool"},
    **{"i1": "signed char", "i2": "short", "i4": "int", "i8": "i64"},
    **{"u1": "u8", "u2": "unsigned short", "u4": "u32", "u8": "u64"},
}


def run_kernel(kernel: Formula, count: int, arguments: tuple[Any, ...], gpu: Gpu) -> None:
    """The arguments are at most one formula, which comes first, then numbers and C-ordered arrays."""
    unit, values = describe(kernel, count, arguments)
    sizes, threads = (np.int64(count), np.int64(as_grid(count).shape[-1])), constant("EACH_THREADS")
    if count:
        launch(gpu.kernel(unit, "each"), ceil_div(count, threads), threads, (*sizes, *values))


def describe(kernel: Formula, count: int, arguments: Sequence[Any]) -> tuple[Unit, list[Any]]:
    """What to compile, and the values to launch it with."""
    formulas = (kernel, arguments[0]) if callable(arguments[0]) else (kernel,)
    values = [_typed(value) for value in arguments[len(formulas) - 1 :]]
    types = tuple(
        value.dtype if value.dtype.names else ELEMENTS[value.dtype.str[1:]] + "*" * on_gpu(value) for value in values
    )
    values = [upload(value) if value.dtype.names else value for value in values]
    return for_each(formulas, len(as_grid(count).shape), types), values


def _typed(value: Any) -> Any:
    if on_gpu(value):
        if not value.flags.c_contiguous:
            raise ValueError("A formula takes only C-ordered arrays.")
        return value
    if isinstance(value, np.ndarray) and value.dtype.names:
        return value
    return value if isinstance(value, np.generic) else np.float64(value) if type(value) is float else np.int64(value)
