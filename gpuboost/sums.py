"""Sums and weighted means that stay on the device and have the same bits on every one."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from gpuboost.arrays import Array
from gpuboost.data.targets import Targets
from gpuboost.formulas import sums
from gpuboost.grid import Grid
from gpuboost.jit import Formula

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend


def sum_lines(values: Array, backend: "Backend") -> Array:
    """The sums along the last axis of a C-ordered float64 array."""
    *lines, width = values.shape
    while width > 1:
        n_lanes = -(-width // sums.FAN)
        folded = backend.xp.empty((*lines, n_lanes), np.float64)
        backend.each(sums.fold, Grid(values.size // width, n_lanes), values, width, n_lanes, folded)
        values, width = folded, n_lanes
    return values[..., 0]


def accumulate_lines(values: Array, backend: "Backend") -> None:
    """Replace a C-ordered float64 array with its running sums along the last axis."""
    width = values.shape[-1]
    n_lines, n_runs = values.size // width, -(-width // sums.RUN)
    totals = backend.xp.empty((n_lines, n_runs), np.float64)
    backend.each(sums.scan_run, Grid(n_lines, n_runs, cost=sums.RUN), values, width, n_runs, totals)
    if n_runs > 1:
        accumulate_lines(totals, backend)
        backend.each(sums.add_earlier_runs, Grid(n_lines, width, cost=1), values, width, n_runs, totals)


class WeightedRows:
    """A `Targets` on a backend's device, in the one form that kernels read.

    Attributes
    ----------
    labels : float64 array of shape (n_columns, n_rows)
    weights : float32 array of shape (n_rows,)
    """

    def __init__(self, targets: Targets, backend: "Backend") -> None:
        self.backend, self.n_columns, self.n_rows = backend, targets.n_columns, len(targets)
        self.labels = backend.xp.ascontiguousarray(backend.put(targets.labels), np.float64).reshape(self.n_columns, -1)
        is_weighted = targets.weights is not None
        self.weights = backend.put(targets.weights) if is_weighted else backend.xp.ones(self.n_rows, np.float32)

    def total(self, values: Array) -> Array:
        """The weighted sums along the last axis, which is the rows."""
        return sum_lines(self.backend.xp.ascontiguousarray(values, np.float64) * self.weights, self.backend)

    def known_weights(self) -> Array:
        """For each column, the weight of the rows whose label is known."""
        return self.total(~self.backend.xp.isnan(self.labels))

    def total_loss(self, loss: Formula, values: Array, settings: Array) -> Array:
        """The sums of `losses` over the rows."""
        return sum_lines(self.losses(loss, values, settings), self.backend)

    def losses(self, loss: Formula, values: Array, settings: Array) -> Array:
        """Each row's weight times `loss(label, value, setting)`, or 0 where the label is not known.

        `values` has shape (..., n_outputs, n_rows). Outputs have a column of labels each or one for all, and so with
        `settings`.
        """
        terms = self.backend.xp.empty(values.shape, np.float64)
        grid = Grid(values.size // self.n_rows, self.n_rows, cost=2)
        rows = self.labels, self.n_columns, self.weights
        self.backend.each(sums.weigh_losses, grid, loss, *rows, values, self.n_rows, settings, len(settings), terms)
        return terms


def put_floats(values: Sequence[float], backend: "Backend") -> Array:
    return backend.put(np.array(values, np.float64))
