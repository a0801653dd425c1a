"""A strict stand-in for the part of CuPy that gpuboost uses. During a graph capture, only kernel launches work."""

from types import SimpleNamespace

import numpy as np

from tests.emulator import arrays, memory, streams
from tests.emulator.arrays import asarray, computing, empty, moving, ndarray
from tests.emulator.kernels import RawModule
from tests.emulator.machine import GPUS, Device, machine

__all__ = ["RawModule", "asarray", "empty", "machine", "ndarray"]

CUDA_VERSION = 99_010  # newer than any NVRTC that may be installed
MOVING = ["zeros", "ones", "ones_like", "full", "arange", "concatenate", "stack", "take", "take_along_axis", "where"]
COMPUTING = [
    *("searchsorted", "cumsum", "diff", "rint", "ceil", "floor", "frexp"),
    *("minimum", "maximum", "isnan", "isfinite", "abs", "exp", "sqrt"),
]
globals().update({name: moving(getattr(np, name)) for name in MOVING})
globals().update({name: computing(getattr(np, name)) for name in COMPUTING})
sort, argsort = moving(arrays.sort), moving(np.argsort)
flatnonzero, unique = computing(np.flatnonzero, waits=1), computing(np.unique, waits=1)


def repeat(values, repeats, axis=None):
    return moving(np.repeat, waits=isinstance(repeats, ndarray))(values, repeats, axis=axis)


def bincount(values, weights=None, minlength=0):
    n_counts = max(minlength, values._values.max())
    assert weights is not None or n_counts <= 1 << 14, "CuPy copies the counts for each block"
    return computing(np.bincount, waits=2)(values, weights, minlength=minlength)


def ascontiguousarray(array, dtype=None):
    if array.flags.c_contiguous and (dtype is None or array.dtype == dtype):
        return array._view(np.ascontiguousarray(arrays.inside(array)))
    return arrays.new(np.ascontiguousarray(arrays.convert(arrays.inside(array), dtype or array.dtype)))


def from_dlpack(owner):
    assert owner.__dlpack_device__() == (2, Device().id)
    return owner.__dlpack__(stream=streams.get_current_stream().ptr)


def get_default_memory_pool():
    return memory.default_pool


def _count_gpus():
    if not machine.is_plugged_in:
        raise RuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
    return len(GPUS)


cuda = SimpleNamespace(
    Device=Device,
    Event=streams.Event,
    Graph=streams.Graph,
    Stream=streams.Stream,
    alloc_pinned_memory=memory.alloc_pinned_memory,
    get_allocator=memory.get_allocator,
    set_allocator=memory.set_allocator,
    get_current_stream=streams.get_current_stream,
    is_available=lambda: machine.is_plugged_in,
    runtime=SimpleNamespace(
        getDeviceCount=_count_gpus,
        getDeviceProperties=lambda number: {"name": f"Emulated GPU {number}".encode()},
        driverGetVersion=lambda: CUDA_VERSION,
        runtimeGetVersion=lambda: CUDA_VERSION,
    ),
)
