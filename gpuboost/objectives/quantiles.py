"""Quantiles, of which the absolute error is the median."""

from typing import TYPE_CHECKING

import numpy as np

from gpuboost.arrays import Array, to_host
from gpuboost.data.targets import Targets
from gpuboost.formulas import quantiles
from gpuboost.formulas.links import sort_outputs
from gpuboost.grid import Grid
from gpuboost.objectives.base import Objective, Score, WritePairs, as_score, require_one_column
from gpuboost.sums import WeightedRows, put_floats, sum_lines

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend

ORDER_ERROR = 1e-12  # bounds the share by which the order of adding moves a sum of positive terms


class Quantiles(Objective):
    """`settings` holds the alphas: one for all columns of labels, or several for one column."""

    @property
    def repeats_launches(self) -> bool:
        return True

    def count_outputs(self, targets: Targets, num_class: int | None) -> int:
        if len(self.settings) > 1:
            require_one_column("A quantile_alpha of several values", targets)
        return len(self.settings) * super().count_outputs(targets, num_class)

    def best_constant(self, targets: Targets, n_outputs: int, backend: "Backend") -> Score:
        return as_score(
            [value for column in targets.on(backend).columns() for value in column.quantiles(self.settings)]
        )

    def bind(self, targets: Targets, backend: "Backend") -> WritePairs:
        rows, alphas = WeightedRows(targets, backend), put_floats(self.settings * targets.n_columns, backend)
        weights = backend.xp.concatenate([rows.known_weights()] * len(self.settings))
        scales = backend.xp.empty(len(alphas), np.float64)

        def write_pairs(margins: Array, pairs: Array, round_index: int) -> None:
            totals = _add_roots(rows.losses(quantiles.root_of_residual, margins, alphas), weights, rows)
            backend.each(quantiles.residual_scale, len(scales), totals, weights, scales)
            arguments = rows.labels, rows.n_columns, margins, rows.n_rows, alphas, scales, pairs
            backend.each(quantiles.quantile_pairs, Grid(*margins.shape, cost=2), *arguments)

        return write_pairs

    @property
    def predicts_margins(self) -> bool:
        return len(self.settings) == 1

    def transform_trace(self, trace: Array, backend: "Backend") -> None:
        """Sorting each row's quantiles uncrosses them, and never raises their summed loss."""
        (n_lines, n_outputs, n_rows), order = trace.shape, backend.put(np.argsort(self.settings, kind="stable"))
        if n_outputs != len(self.settings):
            raise ValueError(f"The model has {n_outputs} outputs, but quantile_alpha has {len(self.settings)} values.")
        backend.each(sort_outputs, Grid(n_lines, n_rows, cost=n_outputs), trace, n_outputs, n_rows, order)


def _add_roots(roots: Array, weights: Array, rows: WeightedRows) -> Array:
    """The means get rounded to float32. Unless one is about to round another way, workers need only swap their sums."""
    backend, spread = rows.backend, rows.spread
    if spread.is_shared:
        totals = spread.add(to_host(sum_lines(roots, backend)))
        low, high = (np.outer([1 - ORDER_ERROR, 1 + ORDER_ERROR], totals) / to_host(weights)).astype(np.float32)
        if (low == high).all():
            return backend.put(totals)
    return sum_lines(roots, backend, spread)
