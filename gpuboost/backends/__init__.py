"""The devices that gpuboost computes on, and the choice between them.

`cpu` and `cuda` each implement the `Backend` protocol, and give the same bits. Training and analysis are written once
against that protocol. Code outside this package may ask where an array lives, or choose a device for speed, but its
results must not depend on the answer.

Start with `protocol`, and then read `job`, which describes a fit to a backend's grower. The other modules hold what
both backends share: sparse matrices and columns, the layout of the all-reduce buffer, and exact float conversions.
"""

import functools
import importlib

from gpuboost.backends.probe import find_gpu
from gpuboost.backends.protocol import Backend
from gpuboost.utils.arrays import Array, on_gpu
from gpuboost.utils.errors import NoGpuError, UnusableGpuError
from gpuboost.utils.logs import get_logger


def select_backend(device: str, n_jobs: int, near: Array = None, or_cpu: bool = False) -> Backend:
    """Return the backend that a `device` parameter names.

    Parameters
    ----------
    device : str
        "cpu", "cuda", "cuda:N", or "auto" for a GPU if there is one that works.
    n_jobs : int
        Threads for the CPU backend. -1 means all cores, -2 all but one, and so on.
    near : array, optional
        If `device` names no GPU by number, the one that holds this array is meant.
    or_cpu : bool
        Return the CPU backend if the GPU cannot be used, in place of raising `NoGpuError`.
    """
    if device == "cpu":
        return _cpu_backend(n_jobs)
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
        return _cpu_backend(n_jobs)
    return importlib.import_module("gpuboost.backends.cuda.backend").CudaBackend(number)


def _cpu_backend(n_jobs: int) -> Backend:
    from gpuboost.backends.cpu.backend import CpuBackend  # it imports Numba, which a first small request does without

    return CpuBackend(n_jobs)


def backend_for(array: Array, n_jobs: int = 1) -> Backend:
    """Return the backend of the device that holds an array."""
    return select_backend("cuda" if on_gpu(array) else "cpu", n_jobs, near=array)


@functools.cache
def _announce_fallback(reason: str) -> None:
    """Log why the CPU is used, once for each reason."""
    get_logger().warning("gpuboost is using the CPU, because %s", reason)
