"""Predicts with NumPy alone, for the requests that come before the kernel is compiled. It gives the kernel's bits."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuboost.serving.layout import FIRST_CODE, Layout
from gpuboost.utils.grid import as_grid


def add_trees(rows: np.ndarray, layout: Layout, trees: np.ndarray, margins: np.ndarray) -> None:
    """Add the trees, in their order, to `margins` of shape (n_rows, n_outputs)."""
    leaves = layout.steps[_find_leaves(rows, layout, trees)]
    n_rows, n_outputs = margins.shape
    if layout.vectors.size:
        rounds = layout.vectors[leaves["start"]]
    else:
        rounds = leaves["value"].reshape(n_rows, len(trees) // n_outputs, n_outputs)
    if layout.adds_in_float32:
        for values in rounds.swapaxes(0, 1):
            margins[...] = (margins + values).astype(np.float32)
    else:  # unlike `sum`, a running sum adds from left to right
        margins[...] = np.concatenate([margins[:, None], rounds], axis=1).cumsum(axis=1)[:, -1]


def _find_leaves(rows: np.ndarray, layout: Layout, trees: np.ndarray) -> np.ndarray:
    """Return the node at which each row ends in each tree. All take one step down together."""
    cells = layout.cells
    values = rows[:, cells["feature"]].astype(np.float64)
    is_missing = np.isnan(values)
    is_set = cells["set_mask"] != 0
    codes = np.where(is_missing, cells["missing_right"], np.where(is_set, values, 0) + FIRST_CODE).astype(np.int64)
    values[is_missing & (cells["missing_right"] != 0)] = np.inf
    values[:, 0] = np.nan

    each_row = np.arange(len(rows))[:, None]
    reached = np.tile(trees["root"], (len(rows), 1))
    for _ in range(trees["depth"].max(initial=0)):
        steps = layout.steps.take(reached)
        cell = steps["cell"].astype(np.intp)
        is_right = values[each_row, cell] >= steps["threshold"]
        if len(layout.set_bits):
            bit = (steps["start"] + codes[each_row, cell]) & cells["set_mask"][cell]
            is_right = np.where(is_set[cell], (layout.set_bits[bit >> 3] >> (bit & 7)) & 1, is_right)
        reached = steps["left"] + is_right
    return reached


class Interpreter:
    """Runs formulas as plain Python. It has what `Objective.transform` needs of a `Backend`."""

    def put(self, array: np.ndarray) -> np.ndarray:
        return array

    def each(self, kernel: Callable[..., None], count: int, *arguments: Any) -> None:
        flat = [value.reshape(-1, copy=False) if isinstance(value, np.ndarray) else value for value in arguments]
        for indices in itertools.product(*map(range, as_grid(count).shape)):
            kernel(*indices, *flat)
