"""Finds out whether a GPU can run gpuboost, before a fit or a prediction relies on it.

Every prediction asks, so the slow steps run once in a process: importing CuPy, loading NVRTC and opening the GPU.
"""

import functools
import importlib
import os
import sys
from collections.abc import Callable, Hashable
from types import ModuleType

from gpuboost.utils.arrays import INSTALL_CUDA
from gpuboost.utils.errors import NoGpuError, UnusableGpuError

OLDEST_GPU = 75  # the lowest compute capability that the kernels support

# The class and the message of the error, for each step that has failed.
_failures: dict[Hashable, tuple[type[NoGpuError], str]] = {}


def find_gpu(number: int | None, retry: bool) -> int:
    """Check that a GPU works and return its number. None means CuPy's current GPU.

    A step that has failed before raises the same `NoGpuError` at once, unless `retry` is set.
    """
    cupy = _remembering_failure(_import_cupy, retry=retry or "cupy" in sys.modules)
    if not cupy.cuda.is_available():
        raise NoGpuError(f"CuPy finds no GPU ({_why_absent(cupy)}). Check the driver with nvidia-smi. {INSTALL_CUDA}")
    try:
        n_gpus = cupy.cuda.runtime.getDeviceCount()
        number = cupy.cuda.Device().id if number is None else number
    except RuntimeError as error:
        raise _cannot_open(error) from error
    if number >= n_gpus:
        raise NoGpuError(f"this machine has {n_gpus} GPU(s), numbered from 0.")
    _remembering_failure(_probe, cupy, number, os.getpid(), retry=retry)
    return number


def _remembering_failure[T](step: Callable[..., T], *arguments: Hashable, retry: bool) -> T:
    """Return `step(*arguments)`. If that has failed before, raise the same error again unless `retry` is set."""
    key = step, *arguments
    if not retry and (failure := _failures.get(key)):
        kind, message = failure
        raise kind(message)
    try:
        result = step(*arguments)
    except NoGpuError as error:
        _failures[key] = type(error), str(error)  # the error itself would keep its callers' tables alive
        raise
    _failures.pop(key, None)
    return result


def _import_cupy() -> ModuleType:
    try:
        return importlib.import_module("cupy")
    except ImportError as error:
        raise NoGpuError(f"{error.name or 'CuPy'} cannot be imported. {INSTALL_CUDA}") from error


@functools.cache
def _why_absent(cupy: ModuleType) -> str:
    """Return CUDA's own reason for finding no GPU, which `is_available` hides."""
    try:
        return f"CUDA counts {cupy.cuda.runtime.getDeviceCount()}"
    except RuntimeError as error:
        return str(error)


@functools.cache
def _probe(cupy: ModuleType, number: int, process_id: int) -> None:
    """Raise `UnusableGpuError` unless the GPU opens and NVRTC can compile for it.

    `process_id` only keys the cache, since a forked child cannot use the GPU that its parent opened.
    """
    try:
        gpu = cupy.cuda.Device(number)
        capability, driver_major = int(gpu.compute_capability), cupy.cuda.runtime.driverGetVersion() // 1000
        _ = gpu.mem_info  # needs a context, which a busy or full GPU refuses
    except RuntimeError as error:
        raise _cannot_open(error) from error
    if capability < OLDEST_GPU:
        raise UnusableGpuError(f"the GPU is sm_{capability}, and the oldest supported is sm_{OLDEST_GPU}.")
    try:
        nvrtc = importlib.import_module("cuda.bindings.nvrtc")
        _, major, minor = nvrtc.nvrtcVersion()  # the first call loads the library
    except (ImportError, RuntimeError) as error:
        raise UnusableGpuError(f"NVRTC cannot be loaded ({str(error).strip()}). {INSTALL_CUDA}") from error
    if capability not in nvrtc.nvrtcGetSupportedArchs()[1]:
        raise UnusableGpuError(f"NVRTC {major}.{minor} cannot compile for this GPU, sm_{capability}. {INSTALL_CUDA}")
    if major > driver_major:
        raise UnusableGpuError(f"a CUDA {driver_major} driver cannot run what NVRTC {major} compiles. {INSTALL_CUDA}")


def _cannot_open(error: RuntimeError) -> UnusableGpuError:
    return UnusableGpuError(
        f"the GPU cannot be opened ({error}). Another process may hold it or fill its memory, "
        "or this process may be a fork of one that has used CUDA."
    )
