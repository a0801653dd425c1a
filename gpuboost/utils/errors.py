"""The errors that users catch, and context managers that add the cause to an error's text."""

import contextlib
from collections.abc import Iterator
from typing import NoReturn, Protocol


class ParameterError(ValueError, TypeError):
    """A parameter has an unknown name, a wrong type or a value out of range.

    It is both a `ValueError` and a `TypeError`, so a handler for either catches it.

    Attributes
    ----------
    args : tuple of (str,)
        The message, which names the parameter and what it takes.

    Examples
    --------
    >>> import gpuboost
    >>> try:
    ...     gpuboost.Dataset([[0.0], [1.0]], [0, 1], max_bin=-1)
    ... except gpuboost.ParameterError as error:
    ...     print("max_bin" in str(error))
    True
    """


class NoGpuError(RuntimeError, ValueError):
    """CUDA was asked for, but this machine cannot run it.

    It is both a `RuntimeError` and a `ValueError`. A fit with `device="auto"` uses the CPU instead of raising it.

    Attributes
    ----------
    args : tuple of (str,)
        The message, which says what is lacking.

    Examples
    --------
    >>> import gpuboost
    >>> try:
    ...     data = gpuboost.Dataset([[0.0], [1.0]], [0, 1], device="cuda:99")
    ... except gpuboost.NoGpuError:
    ...     data = gpuboost.Dataset([[0.0], [1.0]], [0, 1], device="cpu")
    >>> data.n_rows
    2
    """


class UnusableGpuError(NoGpuError):
    """CuPy sees the GPU, but it cannot run gpuboost's kernels."""


class OutOfMemoryError(MemoryError):
    """A device has too little memory for the work. It is a `MemoryError`.

    Attributes
    ----------
    args : tuple of (str,)
        The message, which has the bytes needed, the bytes free and what to lower.

    Examples
    --------
    Bin on a GPU if there is one, and on the host if the bins do not fit there:

    >>> import gpuboost
    >>> try:
    ...     data = gpuboost.Dataset([[0.0], [1.0]], [0, 1], device="auto")
    ... except gpuboost.OutOfMemoryError:
    ...     data = gpuboost.Dataset([[0.0], [1.0]], [0, 1], device="cpu")
    >>> data.n_rows
    2
    """


class Device(Protocol):
    """The part of a backend that an out-of-memory error reports."""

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
    import traceback  # it is slow to import, and seldom needed

    traceback.clear_frames(error.__traceback__)  # a notebook keeps the last traceback, and with it their arrays
    if isinstance(error, OutOfMemoryError):
        raise error
    needed = str(error).rstrip(".")
    raise OutOfMemoryError(f"No room on {device}: {needed}, and {free_bytes:,} bytes are free. {advice}") from error
