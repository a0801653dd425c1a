"""Metrics that are the weighted mean of a loss of each label."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.data.reductions import sum_lines
from gpuboost.data.targets import Targets
from gpuboost.data.weighted_rows import WeightedRows, put_floats
from gpuboost.formulas.elementary import log
from gpuboost.metrics.base import Measure, Metric
from gpuboost.metrics.formulas import scores
from gpuboost.objectives.base import require_labels, require_one_column
from gpuboost.objectives.quantiles import Quantiles
from gpuboost.utils.arrays import Array, to_host
from gpuboost.utils.grid import Grid
from gpuboost.utils.jit import Formula

LABELS: dict[str, Callable[[Targets], bool]] = {
    "finite labels": lambda targets: True,
    "labels above -1": lambda targets: targets.lowest > -1,
    "labels of 0 or more": lambda targets: targets.lowest >= 0,
    "labels above 0": lambda targets: targets.lowest > 0,
    "labels other than 0": lambda targets: not targets.row_layout.global_any((targets.labels == 0).any()),
    "labels from 0 to 1": lambda targets: targets.lowest >= 0 and targets.highest <= 1,
    "labels that are 0 or 1": lambda targets: (
        not targets.row_layout.global_any(((targets.labels != 1) & (abs(targets.labels) > 0)).any())
    ),
    "labels that are the classes 0, 1, ...": lambda targets: targets.lowest >= 0 and targets.global_labels_are_whole(),
}


def check_labels(name: str, wanted: str, targets: Targets) -> None:
    require_labels(targets.highest < math.inf and LABELS[wanted](targets), name, wanted, targets)


def check_classes(name: str, targets: Targets, n_classes: int) -> None:
    if targets.highest >= n_classes:
        raise ValueError(f"{name}: y holds the label {targets.highest:g}, but the model has {n_classes} classes.")


@dataclasses.dataclass(frozen=True)
class MeanLoss(Metric):
    loss: Formula = dataclasses.field(kw_only=True)
    labels: str = "finite labels"
    parameter: str | None = None  # the objective's parameter that is the default `setting`
    default: float = 0.0  # with another objective
    takes_root: bool = False
    label_term: Formula | None = None  # a part of the loss that no round changes

    def settings(self) -> tuple[float, ...]:
        if self.setting is not None:
            return (self.setting,)
        is_shared = self.parameter is not None and self.parameter == self.objective.setting_name
        return self.objective.settings if is_shared else (self.default,)

    def values(self, trace: Array, targets: Targets, rows: WeightedRows) -> Array:
        """What `loss` compares with the labels, of shape (n_rounds, any, n_rows)."""
        n_alphas = len(self.objective.settings) if isinstance(self.objective, Quantiles) else 1
        self.check_outputs(trace, n_alphas * rows.n_columns)
        return self.predictions(trace, rows.backend)

    def prepare(self, targets: Targets, backend: Backend) -> Measure:
        check_labels(self.name, self.labels, targets)
        rows, settings = WeightedRows(targets, backend), put_floats(self.settings(), backend)
        weight, offset = math.fsum(to_host(rows.known_weights())), 0.0
        if self.label_term is not None:
            offset = math.fsum(to_host(rows.total_loss(self.label_term, rows.labels, settings))) / weight

        def measure(trace: Array) -> Array:
            values = self.values(trace, targets, rows)
            totals = sum_lines(rows.total_loss(self.loss, values, settings), backend)
            means = totals / (weight * (values.shape[1] // rows.n_columns)) + offset
            return backend.xp.sqrt(means) if self.takes_root else means

        return measure


class MarginLoss(MeanLoss):
    """Reads margins, which keep the digits that a probability near 1 has lost."""

    def predictions(self, trace: Array, backend: Backend) -> Array:
        return trace


class ErrorRate(MarginLoss):
    def settings(self) -> tuple[float, ...]:
        return (0.0 if self.setting is None else log(self.setting / (1 - self.setting)),)


class ClassLoss(MeanLoss):
    """Reduces a row's margins to the inverse of its label's probability, or to its likeliest class."""

    def prepare(self, targets: Targets, backend: Backend) -> Measure:
        require_one_column(self.name, targets)
        return super().prepare(targets, backend)

    def values(self, trace: Array, targets: Targets, rows: WeightedRows) -> Array:
        backend, (n_rounds, n_classes, n_rows) = rows.backend, trace.shape
        check_classes(self.name, targets, n_classes)
        values, grid = backend.xp.empty((n_rounds, 1, n_rows), np.float64), Grid(n_rounds, n_rows, cost=n_classes)
        if self.loss is scores.wrong_class:
            backend.each(scores.pick_class, grid, trace, n_classes, n_rows, values)
            return values
        odds, every_class = backend.xp.empty(trace.shape, np.float64), Grid(n_rounds * n_classes, n_rows, cost=2)
        backend.each(scores.pick_label, grid, rows.labels, trace, n_classes, n_rows, values)
        backend.each(scores.odds_against_label, every_class, values, trace, n_classes, n_rows, odds)
        backend.each(scores.add_classes, grid, odds, n_classes, n_rows, values)
        return values
