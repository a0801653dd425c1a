"""Reads `groups` as 64-bit keys, on which workers agree without seeing each other's labels."""

import hashlib
from typing import Any

import numpy as np

from gpuboost.data.input.tables import read_column
from gpuboost.utils.arrays import device_of, to_host


def read_group_keys(groups: Any, n_rows: int) -> np.ndarray:
    """An int64 for each row, equal where the labels are."""
    column = read_column(groups, "groups", n_rows)
    with device_of(column):
        labels = to_host(column)
    if (labels != labels).any():
        raise ValueError("groups contains NaN or missing values.")
    if labels.dtype.kind in "biumM":
        return labels.astype(np.int64)
    if labels.dtype.kind == "f":
        return (labels.astype(np.float64) + 0.0).view(np.int64)
    names = labels.tolist()
    keys = {name: _digest(name) for name in set(names)}
    if None in keys:
        raise ValueError("groups contains NaN or missing values.")
    return np.fromiter(map(keys.__getitem__, names), np.int64, n_rows)


def _digest(name: Any) -> int:
    """Python's own hash of text differs between processes."""
    return int.from_bytes(hashlib.blake2b(repr(name).encode(), digest_size=8).digest(), "little", signed=True)
