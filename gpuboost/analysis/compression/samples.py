"""Hold the rows that rules are fitted or validated on, weighted as the model's loss weighs them.

Call everything here inside `backend.active()`.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuboost.analysis.rebuild import check_targets_match
from gpuboost.backends.protocol import Backend
from gpuboost.data.derived.widening import widen
from gpuboost.data.eval_set import EvalSet
from gpuboost.data.input.row_values import read_weights
from gpuboost.data.input.tables import Table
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
    """Return encoded rows with the model's `class_weight` multiplied into their weights."""
    if (class_weight := model.params.get("class_weight")) is None:
        return rows
    n_rows = rows.X.n_rows
    classes = np.arange(model.params["num_class"] or 2)
    targets = read_targets(n_rows, backend, rows.y, rows.weight)
    make_objective(model.params).check_labels(targets)
    codes = read_targets(n_rows, backend, rows.y).labels.astype(np.int64).clip(0, len(classes) - 1)
    factors = backend.put(np.array(resolve_class_weight(class_weight, classes, targets), np.float64))[codes]
    return rows._replace(
        weight=factors * (1 if rows.weight is None else backend.put(read_weights(rows.weight, n_rows)))
    )


@dataclass(frozen=True)
class Sample:
    """Some rows of a table with their targets. Selecting among them does not copy the table."""

    whole: Table
    rows: Array | None  # those of `whole` that the targets are for, on the backend's device; None is all
    targets: Targets
    objective: Objective
    backend: Backend
    adds_intercept: bool = False  # see `Model`

    @staticmethod
    def read(model: Model, rows: EvalSet, backend: Backend) -> "Sample":
        """Check encoded rows against the model, and return all of them as a sample."""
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
        """Return a mask of that fraction of the rows. The masks of different turns do not overlap."""
        return hold_out(self.targets, self.objective, fraction, seed, turn, units)

    def thinned(self, max_rows: int) -> "Sample":
        """Return a fixed subsample of about `max_rows` rows, or this sample if it has no more."""
        return self if len(self) <= max_rows else self.select(self.draw(max_rows / len(self), THINNING_SEED))

    def table(self, model: Model) -> Table:
        """Return the rows with the model's category codes and derived features, with no copy if nothing changes."""
        whole = self.whole
        values = whole.values if self.rows is None else whole.values[beside(self.rows, whole.location)]
        return widen(Table(values, whole.names, whole.categories), model.schema)

    @property
    def weights(self) -> Array:
        """Each row's weight as float64, on the user's scale."""
        return WeightedRows(self.targets, self.backend).weights.astype(np.float64) / self.targets.weight_scale

    @property
    def total_weight(self) -> float:
        return self.targets.global_mean_weight() * len(self)

    def starts(self, forest: Forest) -> Array:
        """Return the margins before any tree."""
        return starting_margins(self.targets, forest.intercept, self.backend, self.adds_intercept)

    def margins(self, forest: Forest, table: Table) -> Array:
        """Predict float64 margins of shape (n_outputs, n_rows). `table` comes from the method of that name."""
        backend = self.backend
        margins = backend.xp.ascontiguousarray(self.starts(forest).T)
        for start, block in table.blocks(backend):
            backend.predict(block, forest, margins[start : start + len(block)])
        return backend.xp.ascontiguousarray(margins.T)

    def derivatives(self, margins: Array) -> tuple[Array, Array]:
        """Return the unweighted gradients and Hessians, as float64 of the margins' shape."""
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
    """Return the objective's loss, as a deviance if it has one: a relative rise needs a loss that can reach 0."""
    metric = make_metric(objective.deviance_metric or objective.default_metric, objective)
    assert isinstance(metric, MeanLoss)
    return metric


class Validator:
    """Compares the loss of forests with a model's on one sample, row by row."""

    def __init__(self, model: Model, sample: Sample) -> None:
        self._sample = sample
        self._table = sample.table(model)
        self._metric = own_loss(sample.objective)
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
        """Return each row's weighted loss, as a mean over the outputs."""
        sample = self._sample
        metric = self._metric
        backend = self._sample.backend
        values = metric.values(sample.margins(forest, self._table)[None], sample.targets, self._rows)
        losses = self._rows.losses(metric.loss, values, put_floats(metric.settings(), backend))[0] * self._factors
        return sum_lines(backend.xp.ascontiguousarray(losses.T), backend) / len(losses)

    def _total(self, values: Array) -> float:
        return float(sum_lines(values, self._sample.backend))
