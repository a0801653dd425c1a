"""Copies between the host and a GPU. They go through pinned (page-locked) memory, so the host need not wait."""

import collections
import functools
import weakref
from collections.abc import Callable, Iterator

import cupy
import numpy as np

from gpuboost.backends.cpu.runtime.threads import run_each
from gpuboost.utils.arrays import Array, on_gpu

PIPELINED_BYTES = 8 << 20  # a smaller array goes up in one piece
STAGING_BYTES = 32 << 20
FILLING_THREADS = 4  # one core copies about a quarter of what the bus can carry


def upload(array: Array) -> Array:
    """Return an array on the current GPU, copying it if it is on the host. Records become bytes.

    CuPy pins a whole copy of a host array, so large ones should go through an `Uploader`.
    """
    if on_gpu(array):
        return cupy.asarray(array)
    host = array.view(np.uint8) if array.dtype.names else np.asarray(array, _device_type(array.dtype))
    if not host.size:
        return cupy.empty(host.shape, host.dtype)
    return cupy.asarray(host.T).T if _is_by_column(host) else cupy.asarray(host)


def download(array: Array) -> Callable[[], np.ndarray]:
    """Start copying an array to the host, and return a function that waits for the copy and returns it."""
    host = _empty_pinned(array.nbytes).view(array.dtype).reshape(array.shape)
    if array.size:
        array.get(out=host, blocking=False)
    has_arrived = cupy.cuda.get_current_stream().record()

    def wait() -> np.ndarray:
        has_arrived.synchronize()
        return host

    result = functools.partial(wait)  # an object of its own, since the finalizer keeps `wait` alive
    # If an exception drops the result, the pinned memory must not go back to its pool in the middle of the copy.
    weakref.finalize(result, wait).atexit = False
    return result


class Uploader:
    """Uploads large host arrays by double buffering, on a stream of its own.

    The host fills one buffer while the other crosses the bus, and both go on while kernels run:

        host array --threads--> pinned buffer --copy stream--> device buffer --current stream--> new array

    The copy stream does not write the new array itself, since kernels that are still queued on the current stream may
    be using that memory.
    """

    def __init__(self) -> None:
        self.stream = cupy.cuda.Stream(non_blocking=True)
        self.buffers = collections.deque(_StagingBuffer() for _ in range(2))
        self.stream.wait_event(cupy.cuda.get_current_stream().record())  # the same holds for the new buffers

    def upload(self, array: np.ndarray) -> Array:
        if _is_by_column(array):
            return self.upload(array.T).T
        target = cupy.empty(array.shape, _device_type(array.dtype))
        for source, place in _pieces(array, target):
            self.buffers.rotate()
            self.buffers[0].send(source, place, self.stream)
        return target

    def close(self) -> None:
        """Wait for a copy that an exception may have left on its way, before its buffer is freed."""
        self.stream.synchronize()


class _StagingBuffer:
    """A pinned buffer and a device buffer, with the events that say when each may be written again."""

    def __init__(self) -> None:
        self.pinned = _empty_pinned(STAGING_BYTES)
        self.on_device = cupy.empty(STAGING_BYTES, np.uint8)
        self.has_crossed = cupy.cuda.Event(disable_timing=True)
        self.is_emptied = cupy.cuda.Event(disable_timing=True)

    def send(self, source: np.ndarray, target: Array, copy_stream: cupy.cuda.Stream) -> None:
        """Queue the copy of a host array that fits the buffer to `target`."""
        pinned = self.pinned[: target.nbytes].view(target.dtype).reshape(target.shape)
        on_device = self.on_device[: target.nbytes].view(target.dtype).reshape(target.shape)
        self.has_crossed.synchronize()
        _copy_on_threads(source, pinned)

        copy_stream.wait_event(self.is_emptied)
        on_device.set(pinned, copy_stream)
        self.has_crossed.record(copy_stream)

        current_stream = cupy.cuda.get_current_stream()
        current_stream.wait_event(self.has_crossed)
        target[...] = on_device
        self.is_emptied.record(current_stream)


def _pieces(source: np.ndarray, target: Array) -> Iterator[tuple[np.ndarray, Array]]:
    """Yield matching views of the two arrays, each small enough for a staging buffer and contiguous in `target`."""
    lines_per_piece = STAGING_BYTES // (target.nbytes // len(target))
    if lines_per_piece:
        for first in range(0, len(target), lines_per_piece):
            yield source[first : first + lines_per_piece], target[first : first + lines_per_piece]
    else:
        for line in range(len(target)):
            yield from _pieces(source[line], target[line])


def _copy_on_threads(source: np.ndarray, target: np.ndarray) -> None:
    axis = 0 if len(source) >= FILLING_THREADS else -1
    sources, targets = (np.array_split(array, FILLING_THREADS, axis) for array in (source, target))
    run_each(lambda part: np.copyto(targets[part], sources[part]), FILLING_THREADS, FILLING_THREADS)


def _empty_pinned(n_bytes: int) -> np.ndarray:
    return np.frombuffer(cupy.cuda.alloc_pinned_memory(max(n_bytes, 1)), np.uint8, n_bytes)


def _device_type(dtype: np.dtype) -> np.dtype:
    """Return the nearest dtype that a GPU has: native byte order, and float64 for a long double."""
    return np.dtype(np.float64) if dtype.itemsize > 8 else dtype.newbyteorder("=")


def _is_by_column(array: np.ndarray) -> bool:
    """Return whether a matrix is column-major, as a data frame's is. It then goes up as is: a GPU transposes faster."""
    return array.ndim == 2 and abs(array.strides[0]) < abs(array.strides[1])
