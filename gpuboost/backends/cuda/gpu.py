"""One GPU: its limits, its memory and its kernels."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cupy
import numpy as np

from gpuboost.arrays import Array, on_gpu
from gpuboost.backends.cpu.team import run_each
from gpuboost.backends.cuda import compiler
from gpuboost.backends.cuda.compiler import Unit

MOST_GRID_LINES = 65_535  # CUDA's limit on gridDim.y


class Gpu:
    """Its methods act on the current device, which the backend makes this one."""

    def __init__(self, number: int) -> None:
        self.number = number
        device = cupy.cuda.Device(number)
        attributes = device.attributes
        self.arch = f"sm_{device.compute_capability}"
        self.n_multiprocessors: int = attributes["MultiProcessorCount"]
        self.threads_per_multiprocessor: int = attributes["MaxThreadsPerMultiProcessor"]
        self.shared_per_multiprocessor: int = attributes["MaxSharedMemoryPerMultiprocessor"]
        self.shared_per_block: int = attributes["MaxSharedMemoryPerBlockOptin"]
        self._kernels: dict[tuple[Unit, str], Any] = {}
        self._cubins: dict[Unit, Path] = {}

    def kernel(self, unit: Unit, name: str) -> Any:
        if (unit, name) not in self._kernels:
            self._kernels[unit, name] = cupy.RawModule(path=str(self._cubin(unit))).get_function(name)
        return self._kernels[unit, name]

    def compile_together(self, units: Sequence[Unit]) -> None:
        """NVRTC releases the GIL, so this takes about as long as the slowest."""
        wanted = [unit for unit in units if unit not in self._cubins]
        run_each(lambda index: self._cubin(wanted[index]), len(wanted), len(wanted))

    def _cubin(self, unit: Unit) -> Path:
        if unit not in self._cubins:
            self._cubins[unit] = compiler.build(unit, self.arch)
        return self._cubins[unit]

    def room(self) -> int:
        """The bytes that new arrays can take."""
        return cupy.cuda.Device(self.number).mem_info[0] + cupy.get_default_memory_pool().free_bytes()

    def check_room(self, n_bytes: int) -> None:
        """Refuse before the first of several allocations, so that the error can name their total."""
        if n_bytes > self.room():
            raise MemoryError(f"{n_bytes:,} more bytes are needed")

    def resident_blocks(self, block_threads: int) -> int:
        """The grid that fills the GPU once."""
        return self.n_multiprocessors * (self.threads_per_multiprocessor // block_threads)


get_gpu = functools.cache(Gpu)


def launch(kernel: Any, grid: int | tuple[int, int], block: int, arguments: Sequence[Any], shared: int = 0) -> None:
    """On the current stream. A Python int is passed as an `int`; say `np.int64` for an `i64`."""
    typed = tuple(np.int32(value) if isinstance(value, int) else value for value in arguments)
    kernel(grid if isinstance(grid, tuple) else (grid,), (block,), typed, shared_mem=shared)


def upload(array: Array) -> Array:
    if on_gpu(array):
        return cupy.asarray(array)
    if array.dtype.names:
        array = array.view(np.uint8)
    # `cupy.asarray` would first pin a host copy of the whole array.
    host = np.asarray(array, np.float64 if array.dtype.itemsize > 8 else array.dtype.newbyteorder("="))
    is_by_column = host.ndim == 2 and abs(host.strides[0]) < abs(host.strides[1])  # the GPU transposes faster
    target = cupy.empty(host.shape, host.dtype, order="F" if is_by_column else "C")
    if host.size:
        target.set(host)
    return target


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)
