"""Choosing a device. Nothing outside this package knows which one runs."""

import importlib

from gpuboost.arrays import INSTALL_CUDA, Array, on_gpu
from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.protocol import Backend

OLDEST_GPU = 75


def select_backend(device: str, n_jobs: int, near: Array = None, or_cpu: bool = False) -> Backend:
    """The backend for a `device` parameter.

    Where that names no GPU by number, the one that holds `near` is meant. With `or_cpu`, an absent GPU is no error.
    """
    if device == "cpu":
        return CpuBackend(n_jobs)
    number = device.partition(":")[2]
    try:
        return _cuda_backend(int(number) if number else near.device.id if on_gpu(near) else None)
    except NoGpuError as error:
        if or_cpu or device == "auto":
            return CpuBackend(n_jobs)
        raise NoGpuError(f"device={device!r} cannot be used: {error}") from error.__cause__


class NoGpuError(RuntimeError, ValueError):
    """CUDA was asked for, but this machine cannot run it."""


def _cuda_backend(number: int | None) -> Backend:
    try:
        cupy = importlib.import_module("cupy")
        if not cupy.cuda.is_available():
            raise NoGpuError(f"CuPy finds no GPU. Check the NVIDIA driver with nvidia-smi. {INSTALL_CUDA}")
        importlib.import_module("cuda.bindings.nvrtc")
    except ImportError as error:
        raise NoGpuError(f"{error.name or 'CuPy'} cannot be imported. {INSTALL_CUDA}") from error
    n_gpus = cupy.cuda.runtime.getDeviceCount()
    if number is not None and number >= n_gpus:
        raise NoGpuError(f"this machine has {n_gpus} GPU(s), numbered from 0.")
    gpu = cupy.cuda.Device(number)
    if int(gpu.compute_capability) < OLDEST_GPU:
        raise NoGpuError(f"the GPU is sm_{gpu.compute_capability}, and the oldest supported is sm_{OLDEST_GPU}.")
    return importlib.import_module("gpuboost.backends.cuda.backend").CudaBackend(gpu.id)
