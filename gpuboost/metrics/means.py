"""Metrics that are the weighted mean of a loss of each label."""

import dataclasses
import math

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.data.reductions import sum_lines
from gpuboost.data.targets import Targets
from gpuboost.data.weighted_rows import WeightedRows, put_floats
from gpuboost.formulas.elementary import log
from gpuboost.metrics.base import Measure, Metric
from gpuboost.metrics.formulas import scores
from gpuboost.metrics.label_checks import FINITE, LabelCheck, check_classes
from gpuboost.objectives.base import require_one_column
from gpuboost.objectives.quantiles import Quantiles
from gpuboost.utils.arrays import Array, to_host
from gpuboost.utils.grid import Grid
from gpuboost.utils.jit import Formula


@dataclasses.dataclass(frozen=True)
class MeanLoss(Metric):
    """The weighted mean of a loss over the known labels.

    Attributes
    ----------
    loss : formula
        `(label, prediction, setting) -> loss`.
    labels : LabelCheck
        The labels for which the loss is defined.
    parameter : str or None
        The objective's parameter that gives the setting if the metric's name has no @.
    default : float
        The setting if the objective has no such parameter either.
    takes_root : bool
        Whether the result is the square root of the mean.
    label_term : formula or None
        A part of the loss that depends only on the label, and so is computed once.
    """

    loss: Formula = dataclasses.field(kw_only=True)
    labels: LabelCheck = FINITE
    parameter: str | None = None
    default: float = 0.0
    takes_root: bool = False
    label_term: Formula | None = None

    def settings(self) -> tuple[float, ...]:
        """Return the setting that `loss` gets: one for all outputs, or one for each."""
        if self.setting is not None:
            return (self.setting,)
        is_shared = self.parameter is not None and self.parameter == self.objective.setting_name
        return self.objective.settings if is_shared else (self.default,)

    def values(self, trace: Array, targets: Targets, rows: WeightedRows) -> Array:
        """Return what `loss` compares with the labels, of shape (n_rounds, any, n_rows)."""
        n_alphas = len(self.objective.settings) if isinstance(self.objective, Quantiles) else 1
        self.check_outputs(trace, n_alphas * rows.n_columns)
        return self.predictions(trace, rows.backend)

    def prepare(self, targets: Targets, backend: Backend) -> Measure:
        self.labels.require(self.name, targets)
        rows, settings = WeightedRows(targets, backend), put_floats(self.settings(), backend)
        weight = math.fsum(to_host(rows.known_weights()))
        offset = 0.0
        if self.label_term is not None:
            offset = math.fsum(to_host(rows.total_loss(self.label_term, rows.labels, settings))) / weight

        def measure(trace: Array) -> Array:
            values = self.values(trace, targets, rows)
            totals = sum_lines(rows.total_loss(self.loss, values, settings), backend)
            means = totals / (weight * (values.shape[1] // rows.n_columns)) + offset
            return backend.xp.sqrt(means) if self.takes_root else means

        return measure


class MarginLoss(MeanLoss):
    """A mean loss of margins, not predictions. Margins keep the digits that a probability near 1 has lost."""

    def predictions(self, trace: Array, backend: Backend) -> Array:
        return trace


class ErrorRate(MarginLoss):
    """The fraction of misclassified rows. The setting is the threshold's probability, by default 0.5."""

    def settings(self) -> tuple[float, ...]:
        return (0.0 if self.setting is None else log(self.setting / (1 - self.setting)),)


class ClassLoss(MeanLoss):
    """A multiclass loss. It first reduces a row's margins to one number.

    That is the likeliest class for the error rate, and the inverse of the label's probability for the log loss.
    """

    def prepare(self, targets: Targets, backend: Backend) -> Measure:
        require_one_column(self.name, targets)
        return super().prepare(targets, backend)

    def values(self, trace: Array, targets: Targets, rows: WeightedRows) -> Array:
        backend = rows.backend
        n_rounds, n_classes, n_rows = trace.shape
        check_classes(self.name, targets, n_classes)
        values = backend.xp.empty((n_rounds, 1, n_rows), np.float64)
        grid = Grid(n_rounds, n_rows, cost=n_classes)
        if self.loss is scores.wrong_class:
            backend.each(scores.pick_class, grid, trace, n_classes, n_rows, values)
            return values
        odds = backend.xp.empty(trace.shape, np.float64)
        every_class = Grid(n_rounds * n_classes, n_rows, cost=2)
        backend.each(scores.pick_label, grid, rows.labels, trace, n_classes, n_rows, values)
        backend.each(scores.odds_against_label, every_class, values, trace, n_classes, n_rows, odds)
        backend.each(scores.add_classes, grid, odds, n_classes, n_rows, values)
        return values
