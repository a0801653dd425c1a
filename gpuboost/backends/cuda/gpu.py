"""One GPU: its limits, its memory and its kernels."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cupy
import numpy as np

from gpuboost.backends.cpu.runtime.threads import run_each
from gpuboost.backends.cuda import compiler
from gpuboost.backends.cuda.compiler import Unit
from gpuboost.utils.arrays import free_gpu_bytes

MAX_GRID_LINES = 65_535  # CUDA's limit on gridDim.y
RESERVED_SHARED_BYTES = 1024  # what the driver may keep of each block's shared memory

Launch = Callable[[], None]  # a kernel with its grid and arguments, or a graph


class Gpu:
    """A GPU's hardware limits, and the kernels that have been loaded on it.

    Its methods act on the current device, so they must be called inside `CudaBackend.active`.
    """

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
        """Return a kernel of a unit, compiling and loading it on first use."""
        if (unit, name) not in self._kernels:
            self._kernels[unit, name] = cupy.RawModule(path=str(self._cubin(unit))).get_function(name)
        return self._kernels[unit, name]

    def compile_together(self, units: Sequence[Unit]) -> None:
        """Compile units on a thread each. NVRTC releases the GIL, so this takes about as long as the slowest."""
        wanted = [unit for unit in units if unit not in self._cubins]
        run_each(lambda index: self._cubin(wanted[index]), len(wanted), len(wanted))

    def _cubin(self, unit: Unit) -> Path:
        if unit not in self._cubins:
            self._cubins[unit] = compiler.build(unit, self.arch)
        return self._cubins[unit]

    @property
    def max_dynamic_bytes(self) -> int:
        return self.shared_per_block - RESERVED_SHARED_BYTES

    def with_shared_memory(self, kernel: Any) -> Any:
        """Let a kernel that has no static shared memory take `max_dynamic_bytes`."""
        kernel.max_dynamic_shared_size_bytes = self.max_dynamic_bytes
        return kernel

    def free_bytes(self) -> int:
        return free_gpu_bytes(cupy.cuda.Device(self.number))

    def available_bytes(self, wanted: int) -> int:
        """See `Backend.available_bytes`."""
        pool = cupy.get_default_memory_pool()
        if cupy.cuda.get_allocator() == pool.malloc:
            return wanted if pool.free_bytes() >= wanted else min(wanted, self.free_bytes())  # the driver is slow
        # Importing cuDF makes CuPy allocate from RMM. Only trying shows what its pool has left.
        unpooled = cupy.cuda.Device(self.number).mem_info[0]
        while wanted > unpooled:
            with contextlib.suppress(MemoryError):
                cupy.empty(wanted, np.uint8)
                return wanted
            wanted = max(wanted // 2, unpooled)
        return wanted

    def resident_blocks(self, block_threads: int) -> int:
        """Return how many blocks of this size the GPU can run at once, going by its threads alone."""
        return self.n_multiprocessors * (self.threads_per_multiprocessor // block_threads)


get_gpu = functools.cache(Gpu)


def launch(kernel: Any, grid: int | tuple[int, int], block: int, arguments: Sequence[Any], shared: int = 0) -> None:
    """Launch a kernel on the current stream, with `shared` bytes of dynamic shared memory.

    A Python int is passed as a C++ `int`, so use `np.int64` for an `i64`. None is passed as a null pointer.
    """
    typed = tuple(np.int32(value) if isinstance(value, int) else value for value in arguments)
    kernel(grid if isinstance(grid, tuple) else (grid,), (block,), typed, shared_mem=shared)
