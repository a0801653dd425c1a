"""Spares the garbage collector the compiler's objects, of which one kernel makes hundreds of thousands."""

import contextlib
import gc
from collections.abc import Iterator
from typing import Any


def dismantle(*objects: Any) -> None:
    """Empty objects that are no longer needed and lie on reference cycles, so that all they hold is freed at once."""
    for unneeded in objects:
        vars(unneeded).clear()


@contextlib.contextmanager
def without_collections() -> Iterator[None]:
    """Pause the garbage collector. It would only walk them again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # this moves them to the oldest generation, which is seldom walked
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()
