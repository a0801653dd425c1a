"""Helpers that treat NumPy arrays on the host and CuPy arrays on a GPU alike, and import CuPy only when needed."""

import contextlib
import importlib
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np

from gpuboost.utils.errors import raise_out_of_memory

type Array = Any  # numpy.ndarray or cupy.ndarray

INSTALL_CUDA = "Install gpuboost-trees with the extra that matches your driver's CUDA version: [cuda12] or [cuda13]."
MEMORY_ADVICE = "Use fewer rows or folds, or pass host arrays, which go to the GPU in blocks."


def on_gpu(array: Any) -> bool:
    """Return whether the array, of any library, is in a GPU's memory."""
    return hasattr(array, "__cuda_array_interface__")


def import_cupy() -> ModuleType:
    """Import CuPy, or raise an `ImportError` that says how to install it."""
    try:
        return importlib.import_module("cupy")
    except ImportError as error:
        raise ImportError(f"GPU arrays need CuPy. {INSTALL_CUDA}") from error


def namespace(array: Array) -> ModuleType:
    """Return the module `numpy` or `cupy`, whichever the array belongs to."""
    return import_cupy() if on_gpu(array) else np


def device_of(array: Array) -> contextlib.AbstractContextManager[Any]:
    """Return a context in which the array's GPU is the current one. For a host array it does nothing.

    CuPy computes on the current GPU, so all work on an array goes inside this context. Running out of GPU memory there
    raises `OutOfMemoryError`.
    """
    return _using(array.device) if on_gpu(array) else contextlib.nullcontext()


@contextlib.contextmanager
def _using(device: Any) -> Iterator[None]:
    with device:
        try:
            yield
        except MemoryError as error:
            raise_out_of_memory(error, f"cuda:{device.id}", free_gpu_bytes(device), MEMORY_ADVICE)


def free_gpu_bytes(device: Any) -> int:
    """Return the bytes that the driver and CuPy's own pool have left.

    Another allocator's pool, such as RMM's, counts as taken.
    """
    return device.mem_info[0] + import_cupy().get_default_memory_pool().free_bytes()


def ceil_div(count: Any, size: Any) -> Any:
    """Return `count / size` rounded up, in integer arithmetic. Either may be an array."""
    return (count + size - 1) // size


def wait_for(array: Array) -> None:
    """Block until the current stream of the array's GPU has done its work. A host array needs no wait."""
    if on_gpu(array):
        with array.device:
            import_cupy().cuda.get_current_stream().synchronize()


def shape_of(data: Any) -> tuple[int, ...]:
    """Return the shape of an array, a data frame or nested lists."""
    return tuple(data.shape if hasattr(data, "shape") else np.asarray(data).shape)


def to_host(array: Array) -> np.ndarray:
    """Copy a GPU array to the host. A host array is returned as it is."""
    return array.get() if on_gpu(array) else array


def as_array(data: Any) -> Array:
    """View any library's array as a NumPy or CuPy array, on the device where it lives.

    There is no copy, unless the input is a list, PyTorch's bfloat16, or has masked entries, which become missing
    values.
    """
    if getattr(data, "requires_grad", None) is True:
        data = data.detach()
    if not isinstance(data, np.ndarray) and str(getattr(data, "dtype", None)) == "torch.bfloat16":
        data = data.float()  # NumPy has no such type
    if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        blank: Any = np.nan if data.dtype.kind in "biuf" else None
        return np.where(data.mask, np.array("NaT", data.dtype) if data.dtype.kind in "mM" else blank, data.data)
    if not on_gpu(data):
        return np.asarray(data)
    cupy = import_cupy()
    if isinstance(data, cupy.ndarray):
        return data
    if not hasattr(data, "__dlpack__"):
        return cupy.asarray(data)
    # Through DLPack the owner makes CuPy's current stream wait for its own; its array interface may name no stream.
    with cupy.cuda.Device(data.__dlpack_device__()[1]):
        return cupy.from_dlpack(data)


def as_numbers(array: Array, name: str) -> Array:
    """Check that an array holds real numbers. Python objects become float64, with None as NaN."""
    if array.dtype.kind == "O":
        try:
            return array.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{name} must hold only numbers: {error}") from error
    if array.dtype.kind == "V" and np.can_cast(array.dtype, np.float32):  # JAX's bfloat16 and its kin
        return array.astype(np.float32)
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must hold real numbers.")
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold numbers, not {array.dtype}.")
    return array


def float_type(dtype: np.dtype) -> np.dtype:
    """Return float32 if it holds every value of `dtype` exactly, and float64 otherwise."""
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def round_up(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Round float64 thresholds up to `dtype`, so that `x < threshold` keeps its outcome for every x of that type."""
    with np.errstate(over="ignore"):
        nearest = values.astype(dtype)
        return np.where(nearest < values, np.nextafter(nearest, dtype.type(np.inf)), nearest)


def count_values(indices: Array, weights: Array | None = None, min_length: int = 0) -> np.ndarray:
    """Return `bincount` of the indices as a host array. Unlike CuPy's own, it takes an empty array."""
    if not len(indices):
        return np.zeros(min_length, np.int64 if weights is None else np.float64)
    return to_host(namespace(indices).bincount(indices, weights, minlength=min_length))


def beside(array: Array, other: Array) -> Array:
    """Return `array` on the host if `other` is there, and on the current GPU if `other` is on a GPU."""
    return array.get() if on_gpu(array) and not on_gpu(other) else namespace(other).asarray(array)


def copy_records(records: np.ndarray) -> np.ndarray:
    """Copy a contiguous array of records as bytes. NumPy would copy them a field at a time."""
    return records.view(np.uint8).copy().view(records.dtype)
