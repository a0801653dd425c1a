"""Writes the files of the `Checkpoint` callback as append-only logs, so that a save costs only what its new rounds do.

docs/reference/model-format.md describes the form, and `gpuboost.model.file` reads it.
"""

import contextlib
import math
import os
from collections.abc import Callable
from typing import Any, NamedTuple, Self

from gpuboost.model.file import (
    LENGTH,
    LOG_START,
    as_binary,
    describe_model,
    describe_rounds,
    margin_bound,
    read_model,
    write_model,
)
from gpuboost.model.model import Model
from gpuboost.utils.files import write_atomically


class _Saved(NamedTuple):
    """What a fit knows of a log after a save."""

    n_rounds: int
    margin_bound: float
    stamp: tuple[int, ...]


class CheckpointLogs:
    """The checkpoint files of one fit. Leaving its context without an error turns each into an ordinary model file.

    Parameters
    ----------
    model_since : function
        Returns the model so far, without the trees and scores of the rounds before a given one.
    """

    def __init__(self, model_since: Callable[[int], Model]) -> None:
        self.model_since = model_since
        self.saved: dict[str, _Saved] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: Any, *_: Any) -> None:
        if error_type is None:
            for path, saved in self.saved.items():
                with contextlib.suppress(FileNotFoundError):
                    if _stamp(os.stat(path)) == saved.stamp:
                        write_model(read_model(path), path)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Bring a file up to date: append to it if it is as this fit left it, and otherwise replace it."""
        path = os.path.abspath(path)
        if path in self.saved and self._append(path):
            return
        model = self.model_since(0)
        record = _record(describe_model(model), model)
        if status := write_atomically(path, LOG_START + LENGTH.pack(len(record)) + record):
            self.saved[path] = _Saved(model.forest.n_rounds, margin_bound(model.forest), _stamp(status))

    def _append(self, path: str) -> bool:
        """Add a record of the rounds since the last save, and return whether that was possible."""
        saved = self.saved.pop(path)
        model = self.model_since(saved.n_rounds)
        bound = saved.margin_bound + margin_bound(model.forest)
        if not math.isfinite(bound):  # the log might not load, so the whole model must be checked
            return False
        with contextlib.suppress(FileNotFoundError), open(path, "r+b") as file:
            if _stamp(os.fstat(file.fileno())) != saved.stamp:
                return False
            file.seek(0, os.SEEK_END)
            file.write(_record(describe_rounds(model) | {"has_vector_leaves": model.forest.has_vector_leaves}, model))
            file.flush()
            os.fsync(file.fileno())
            # The record counts only from here on, so neither a reader nor a crash meets a part of it.
            length = file.tell() - len(LOG_START) - LENGTH.size
            file.seek(len(LOG_START))
            file.write(LENGTH.pack(length))
            file.flush()
            self.saved[path] = _Saved(saved.n_rounds + model.forest.n_rounds, bound, _stamp(os.fstat(file.fileno())))
        return path in self.saved


def _record(document: dict[str, Any], model: Model) -> bytes:
    content = as_binary(document, model.forest)
    return LENGTH.pack(len(content)) + content


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    """Return numbers that change if a file is replaced, written to or given a second name."""
    return status.st_dev, status.st_ino, status.st_nlink, status.st_size, status.st_mtime_ns
