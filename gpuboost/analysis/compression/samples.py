"""Rows to fit rules on or to judge them by, weighted as the model's loss weighs them. All goes inside `active()`."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuboost.analysis.rebuild import check_targets_match
from gpuboost.backends.protocol import Backend
from gpuboost.data.eval_set import EvalSet
from gpuboost.data.input.row_values import read_weights
from gpuboost.data.input.tables import Table, read_table
from gpuboost.data.reductions import sum_lines
from gpuboost.data.targets import Targets, read_targets
from gpuboost.data.weighted_rows import WeightedRows, put_floats
from gpuboost.metrics import make_metric
from gpuboost.metrics.means import MeanLoss
from gpuboost.model.model import Model
from gpuboost.objectives import Objective, make_objective
from gpuboost.training.class_weights import resolve_class_weight
from gpuboost.training.evaluation import starting_margins
from gpuboost.training.holdout.folds import hold_out
from gpuboost.training.holdout.units import Units
from gpuboost.trees.forest import Forest
from gpuboost.utils.arrays import Array, beside

THINNING_SEED = 1 << 20


def with_class_weights(model: Model, rows: EvalSet, backend: Backend) -> EvalSet:
    """Encoded rows, with the model's `class_weight` multiplied into their weights."""
    if (class_weight := model.params.get("class_weight")) is None:
        return rows
    n_rows, classes = rows.X.n_rows, np.arange(model.params["num_class"] or 2)
    targets = read_targets(n_rows, backend, rows.y, rows.weight)
    make_objective(model.params).check_labels(targets)
    codes = read_targets(n_rows, backend, rows.y).labels.astype(np.int64).clip(0, len(classes) - 1)
    factors = backend.put(np.array(resolve_class_weight(class_weight, classes, targets), np.float64))[codes]
    return rows._replace(
        weight=factors * (1 if rows.weight is None else backend.put(read_weights(rows.weight, n_rows)))
    )


@dataclass(frozen=True)
class Sample:
    whole: Table
    rows: Array | None  # those of `whole` that the targets are for, on the backend's device; None is all
    targets: Targets
    objective: Objective
    backend: Backend
    adds_intercept: bool = False  # see `Model`

    @staticmethod
    def read(model: Model, rows: EvalSet, backend: Backend) -> "Sample":
        objective = make_objective(model.training_params)
        targets = read_targets(rows.X.n_rows, backend, rows.y, rows.weight, rows.qid, rows.base_margin, rows.groups)
        objective.check_labels(targets)
        check_targets_match(model, rows, objective.count_outputs(targets, model.params["num_class"]))
        return Sample(rows.X, targets.rows, targets, objective, backend, model.adds_intercept)

    def __len__(self) -> int:
        return len(self.targets)

    def select(self, is_chosen: Array) -> "Sample":
        chosen = self.backend.xp.flatnonzero(is_chosen)
        rows = chosen if self.rows is None else self.rows[chosen]
        return Sample(self.whole, rows, self.targets.select(chosen), self.objective, self.backend, self.adds_intercept)

    def draw(self, fraction: float, seed: int, turn: int = 0, units: Units | None = None) -> Array:
        """A mask of that share of the rows. Turns give masks that do not overlap."""
        return hold_out(self.targets, self.objective, fraction, seed, turn, units)

    def thinned(self, max_rows: int) -> "Sample":
        return self if len(self) <= max_rows else self.select(self.draw(max_rows / len(self), THINNING_SEED))

    def table(self, model: Model) -> Table:
        """A copy of the rows, unless they are all, in the model's category codes."""
        whole = self.whole
        values = whole.values if self.rows is None else whole.values[beside(self.rows, whole.location)]
        return read_table(Table(values, whole.names, whole.categories), categories=model.categories)

    @property
    def weights(self) -> Array:
        """Float64, on the user's scale."""
        return WeightedRows(self.targets, self.backend).weights.astype(np.float64) / self.targets.weight_scale

    @property
    def total_weight(self) -> float:
        return self.targets.global_mean_weight() * len(self)

    def starts(self, forest: Forest) -> Array:
        """The margins before any tree."""
        return starting_margins(self.targets, forest.intercept, self.backend, self.adds_intercept)

    def margins(self, forest: Forest, table: Table) -> Array:
        """Float64 (n_outputs, n_rows), from the result of `table`."""
        backend = self.backend
        margins = backend.xp.ascontiguousarray(self.starts(forest).T)
        for start, block in table.blocks(backend):
            backend.predict(block, forest, margins[start : start + len(block)])
        return backend.xp.ascontiguousarray(margins.T)

    def derivatives(self, margins: Array) -> tuple[Array, Array]:
        """The unweighted gradients and Hessians, as float64 of the margins' shape."""
        grad_hess = self.backend.xp.empty((*margins.shape, 2), np.float32)
        self.objective.bind(self.targets, self.backend)(margins, grad_hess, 0)
        return grad_hess[..., 0].astype(np.float64), grad_hess[..., 1].astype(np.float64)


class Score(NamedTuple):
    """Sums over validation rows, which add up across folds."""

    weight: float
    loss: float
    original_loss: float
    variance: float  # of the difference between the two losses


def own_loss(objective: Objective) -> MeanLoss:
    metric = make_metric(objective.deviance_metric or objective.default_metric, objective)
    assert isinstance(metric, MeanLoss)
    return metric


class Judge:
    """Compares forests with a model, row by row."""

    def __init__(self, model: Model, sample: Sample) -> None:
        self._sample, self._table, self._metric = sample, sample.table(model), own_loss(sample.objective)
        self._rows = WeightedRows(sample.targets, sample.backend)
        self._factors = 1 / sample.targets.weight_scale
        if sample.objective.setting_name == "scale_pos_weight":
            self._factors *= sample.backend.xp.where(self._rows.labels > 0.5, sample.objective.settings[0], 1.0)
        self._original = self._losses(model.forest)
        self.mean_loss = self._total(self._original) / sample.total_weight

    def score(self, forest: Forest) -> Score:
        losses = self._losses(forest)
        variance = self._total((losses - self._original) * (losses - self._original))
        return Score(self._sample.total_weight, self._total(losses), self._total(self._original), variance)

    def _losses(self, forest: Forest) -> Array:
        """Each row's weighted loss, as a mean over the outputs."""
        sample, metric, backend = self._sample, self._metric, self._sample.backend
        values = metric.values(sample.margins(forest, self._table)[None], sample.targets, self._rows)
        losses = self._rows.losses(metric.loss, values, put_floats(metric.settings(), backend))[0] * self._factors
        return sum_lines(backend.xp.ascontiguousarray(losses.T), backend) / len(losses)

    def _total(self, values: Array) -> float:
        return float(sum_lines(values, self._sample.backend))
