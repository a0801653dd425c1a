"""Choosing a device. Nothing outside this package knows which one runs."""

import functools
import importlib
import logging

from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.probe import find_gpu
from gpuboost.backends.protocol import Backend
from gpuboost.utils.arrays import Array, on_gpu
from gpuboost.utils.errors import NoGpuError, UnusableGpuError


def select_backend(device: str, n_jobs: int, near: Array = None, or_cpu: bool = False) -> Backend:
    """The backend for a `device` parameter.

    Where that names no GPU by number, the one that holds `near` is meant. With `or_cpu`, an absent GPU is no error.
    """
    if device == "cpu":
        return CpuBackend(n_jobs)
    needs_gpu = not or_cpu and device != "auto"
    named = device.partition(":")[2]
    nearest = near.device.id if on_gpu(near) else None
    try:
        number = find_gpu(int(named) if named else nearest, retry=needs_gpu)
    except NoGpuError as error:
        if needs_gpu:
            raise NoGpuError(f"device={device!r} cannot be used: {error}") from error.__cause__
        if isinstance(error, UnusableGpuError):
            _announce_fallback(str(error))
        return CpuBackend(n_jobs)
    return importlib.import_module("gpuboost.backends.cuda.backend").CudaBackend(number)


def backend_for(array: Array, n_jobs: int = 1) -> Backend:
    """The backend of the device that holds an array."""
    return select_backend("cuda" if on_gpu(array) else "cpu", n_jobs, near=array)


@functools.cache
def _announce_fallback(reason: str) -> None:
    logging.getLogger("gpuboost").warning("gpuboost is using the CPU, because %s", reason)
