"""Labels and weights in the form that the kernels of objectives and metrics read, and weighted sums over them."""

import math
from collections.abc import Sequence

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.data.cluster_reductions import global_sum_lines
from gpuboost.data.targets import Targets
from gpuboost.formulas import sums
from gpuboost.utils.arrays import Array
from gpuboost.utils.grid import Grid
from gpuboost.utils.jit import Formula


class WeightedRows:
    """A `Targets` on a backend's device, with float64 labels by column and a weight for every row.

    Attributes
    ----------
    labels : float64 array of shape (n_columns, n_rows)
        NaN is unknown.
    weights : float32 array of shape (n_rows,)
        Scaled as in `Targets`, and all 1 if there are none.
    """

    def __init__(self, targets: Targets, backend: Backend) -> None:
        self.backend, self.n_columns, self.n_rows = backend, targets.n_columns, len(targets)
        self.row_layout = targets.row_layout
        labels = backend.xp.ascontiguousarray(backend.put(targets.labels), np.float64)
        self.labels = labels.reshape(self.n_columns, self.n_rows)
        is_weighted = targets.weights is not None
        self.weights = backend.put(targets.weights) if is_weighted else backend.xp.ones(self.n_rows, np.float32)

    def total(self, values: Array) -> Array:
        """Return the weighted sums along the last axis, which is the rows. Collective."""
        return global_sum_lines(
            self.backend.xp.ascontiguousarray(values, np.float64) * self.weights, self.backend, self.row_layout
        )

    def known_weights(self) -> Array:
        """Return for each column the total weight of the rows whose label is known. Collective."""
        return self.total(~self.backend.xp.isnan(self.labels))

    def total_loss(self, loss: Formula, values: Array, settings: Array) -> Array:
        """Return the sums of `losses` over the rows. Collective."""
        return global_sum_lines(self.losses(loss, values, settings), self.backend, self.row_layout)

    def losses(self, loss: Formula, values: Array, settings: Array) -> Array:
        """Return each row's weight times `loss(label, value, setting)`, or 0 where the label is not known.

        `values` and the result have shape (..., n_outputs, n_rows). There is a column of labels for each output or one
        for all, and likewise an entry of `settings`.
        """
        terms = self.backend.xp.empty(values.shape, np.float64)
        grid = Grid(math.prod(values.shape[:-1]), self.n_rows, cost=2)
        rows = self.labels, self.n_columns, self.weights
        self.backend.each(sums.weigh_losses, grid, loss, *rows, values, self.n_rows, settings, len(settings), terms)
        return terms


def put_floats(values: Sequence[float], backend: Backend) -> Array:
    """Return numbers as a float64 array on the backend's device."""
    return backend.put(np.array(values, np.float64))
