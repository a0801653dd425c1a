"""Sorts the lines of a matrix by radix sort.

CuPy has that for 1-D arrays only. It merge-sorts a matrix as (line, value) pairs, which is several times slower.
"""

import cupy
import numpy as np

from gpuboost.backends.cuda.each import run_kernel
from gpuboost.backends.cuda.gpu import Gpu
from gpuboost.utils.arrays import Array
from gpuboost.utils.grid import Grid
from gpuboost.utils.jit import formula

LONG_LINE = 1 << 17  # from here on, a line's own radix sort repays its dozen launches
LOW_HALF = (1 << 32) - 1
SIGN_BIT = 1 << 31


def sort_rows(values: Array, gpu: Gpu) -> None:
    """See `Backend.sort_rows`."""
    width = values.shape[1]
    if width >= LONG_LINE:
        if values.dtype.kind == "f":  # a radix sort would put a NaN with a sign bit first
            run_kernel(clear_nan_sign, values.size, (values,), gpu)
        for line in range(len(values)):
            values[line].sort()
    elif values.dtype == np.float32:
        keys = cupy.empty(values.size, np.int64)
        run_kernel(write_sort_key, Grid(*values.shape), (values, width, keys), gpu)
        keys.sort()
        run_kernel(read_sort_key, values.size, (keys, values), gpu)
    else:
        values.sort(axis=1)


def argsort_rows(values: Array) -> Array:
    """See `Backend.argsort_rows`."""
    if values.shape[1] < LONG_LINE:
        return cupy.argsort(values, axis=1)
    return cupy.stack([cupy.argsort(values[line]) for line in range(len(values))])


@formula
def clear_nan_sign(index: int, values: np.ndarray) -> None:
    if np.isnan(values[index]):
        values[index] = np.nan


@formula
def write_sort_key(line: int, place: int, values: np.ndarray, width: int, keys: np.ndarray) -> None:
    """Write an int64 key with the line in its high half, so that one sort of all keys sorts every line.

    The low half has bits that sort as the float32 value does, with NaN last.
    """
    value = values[line * width + place]
    bits = int(np.float32(value).view(np.int32)) & LOW_HALF
    ordered = bits ^ LOW_HALF if bits >= SIGN_BIT else bits | SIGN_BIT
    keys[line * width + place] = (line << 32) | (LOW_HALF if np.isnan(value) else ordered)


@formula
def read_sort_key(index: int, keys: np.ndarray, values: np.ndarray) -> None:
    """Recover the float32 value from a key of `write_sort_key`."""
    ordered = keys[index] & LOW_HALF
    values[index] = np.int32(ordered ^ SIGN_BIT if ordered >= SIGN_BIT else ordered ^ LOW_HALF).view(np.float32)
