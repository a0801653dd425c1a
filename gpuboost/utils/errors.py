"""The errors that users catch, and context managers that add the cause to an error's text."""

import contextlib
import traceback
from collections.abc import Iterator
from typing import NoReturn, Protocol


class ParameterError(ValueError, TypeError):
    """A parameter has an unknown name, a wrong type or a value out of range."""


class NoGpuError(RuntimeError, ValueError):
    """CUDA was asked for, but this machine cannot run it."""


class UnusableGpuError(NoGpuError):
    """CuPy sees the GPU, but it cannot run gpuboost's kernels."""


class OutOfMemoryError(MemoryError):
    """A device has too little memory. The text has the bytes needed, the bytes free and what to lower."""


class Device(Protocol):
    """What an out-of-memory error reports of a backend."""

    name: str

    def free_bytes(self) -> int: ...


@contextlib.contextmanager
def blaming(place: str) -> Iterator[None]:
    """Prefix a `TypeError` or `ValueError` with the input that it is about, such as "the eval_set test"."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise (ValueError if isinstance(error, ValueError) else TypeError)(f"In {place}: {error}") from error


@contextlib.contextmanager
def explaining_memory(device: Device, advice: str) -> Iterator[None]:
    """Turn an allocator's `MemoryError` into an `OutOfMemoryError` that ends with `advice`."""
    try:
        yield
    except MemoryError as error:
        raise_out_of_memory(error, device.name, device.free_bytes(), advice)


def raise_out_of_memory(error: MemoryError, device: str, free_bytes: int, advice: str) -> NoReturn:
    """Raise `OutOfMemoryError` from an allocator's error, which says only how many bytes it wanted."""
    traceback.clear_frames(error.__traceback__)  # a notebook keeps the last traceback, and with it their arrays
    if isinstance(error, OutOfMemoryError):
        raise error
    needed = str(error).rstrip(".")
    raise OutOfMemoryError(f"No room on {device}: {needed}, and {free_bytes:,} bytes are free. {advice}") from error
