"""Conversions between float32 and float64 that give the same bits on every device.

CuPy compiles its kernels with -ftz, so its own conversions turn denormal float32 numbers (those below 1.2e-38) into 0.
gpuboost's kernels do not, so on a GPU a formula converts instead.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpuboost.backends.probe import find_gpu
from gpuboost.utils.arrays import Array, namespace, on_gpu
from gpuboost.utils.jit import formula

FLOATS = {np.dtype(np.float32), np.dtype(np.float64)}


@formula
def convert_value(index: int, values: Any, target: Any) -> None:
    target[index] = values[index]


def convert_exactly(values: Array, dtype: DTypeLike, order: str = "K") -> Array:
    """Return `values.astype(dtype, order)`, but keep denormal numbers. `order` is "K" or "C"."""
    if not _would_flush(values, dtype):
        return values.astype(dtype, order=order)
    gpu_number = find_gpu(values.device.id, retry=True)
    # These import CuPy, which a process with no GPU may lack.
    from gpuboost.backends.cuda.each import run_kernel
    from gpuboost.backends.cuda.gpu import get_gpu

    xp = namespace(values)
    target = xp.empty(values.shape, dtype)
    run_kernel(convert_value, values.size, (xp.ascontiguousarray(values), target), get_gpu(gpu_number))
    return target


def copy_exactly(target: Array, values: Array) -> None:
    """Do `target[...] = values`, but keep denormal numbers."""
    target[...] = convert_exactly(values, target.dtype) if _would_flush(values, target.dtype) else values


def _would_flush(values: Array, dtype: DTypeLike) -> bool:
    return on_gpu(values) and {values.dtype, np.dtype(dtype)} == FLOATS
