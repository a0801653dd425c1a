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
    """A `Targets` on a backend's device, in the one form that kernels read.

    Attributes
    ----------
    labels : float64 array of shape (n_columns, n_rows)
    weights : float32 array of shape (n_rows,)
    """

    def __init__(self, targets: Targets, backend: Backend) -> None:
        self.backend, self.n_columns, self.n_rows = backend, targets.n_columns, len(targets)
        self.labels = backend.xp.ascontiguousarray(backend.put(targets.labels), np.float64).reshape(
            self.n_columns, self.n_rows
        )
        is_weighted, self.row_layout = targets.weights is not None, targets.row_layout
        self.weights = backend.put(targets.weights) if is_weighted else backend.xp.ones(self.n_rows, np.float32)

    def total(self, values: Array) -> Array:
        """The weighted sums along the last axis, which is the rows."""
        return global_sum_lines(
            self.backend.xp.ascontiguousarray(values, np.float64) * self.weights, self.backend, self.row_layout
        )

    def known_weights(self) -> Array:
        """For each column, the weight of the rows whose label is known."""
        return self.total(~self.backend.xp.isnan(self.labels))

    def total_loss(self, loss: Formula, values: Array, settings: Array) -> Array:
        """The sums of `losses` over the rows."""
        return global_sum_lines(self.losses(loss, values, settings), self.backend, self.row_layout)

    def losses(self, loss: Formula, values: Array, settings: Array) -> Array:
        """Each row's weight times `loss(label, value, setting)`, or 0 where the label is not known.

        `values` has shape (..., n_outputs, n_rows). Outputs have a column of labels each or one for all, and so with
        `settings`.
        """
        terms = self.backend.xp.empty(values.shape, np.float64)
        grid = Grid(math.prod(values.shape[:-1]), self.n_rows, cost=2)
        rows = self.labels, self.n_columns, self.weights
        self.backend.each(sums.weigh_losses, grid, loss, *rows, values, self.n_rows, settings, len(settings), terms)
        return terms


def put_floats(values: Sequence[float], backend: Backend) -> Array:
    return backend.put(np.array(values, np.float64))
