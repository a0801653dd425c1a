"""What to say when a device has no room."""

import contextlib
import traceback
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend


class OutOfMemoryError(MemoryError):
    """Its text has the bytes needed, the bytes free and what to lower."""


@contextlib.contextmanager
def explaining_memory(backend: "Backend", advice: str) -> Iterator[None]:
    """Allocators say how many bytes they wanted; this adds the rest."""
    try:
        yield
    except MemoryError as error:
        needed, free = str(error).rstrip("."), backend.free_bytes()
        text = f"No room on {backend.name}: {needed}, and {free:,} bytes are free. {advice}"
        traceback.clear_frames(error.__traceback__)  # a notebook keeps the last traceback, and with it their arrays
        if isinstance(error, OutOfMemoryError):
            raise
        raise OutOfMemoryError(text) from error
