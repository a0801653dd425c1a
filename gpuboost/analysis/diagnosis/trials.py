"""Fit with a control loosened, and score the result on held-out rows."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.data.reductions import sum_lines
from gpuboost.data.targets import Targets
from gpuboost.data.weighted_rows import WeightedRows
from gpuboost.metrics import Metric
from gpuboost.metrics.base import Measure
from gpuboost.objectives import Objective
from gpuboost.training.evaluation import Evaluator, starting_margins
from gpuboost.training.history import History
from gpuboost.training.holdout.folds import HELD_OUT
from gpuboost.training.loop import boost
from gpuboost.training.plan import Plan
from gpuboost.training.run import BoostingRun
from gpuboost.training.search.splits import ScoredSplits, Split
from gpuboost.utils.arrays import Array, to_host

# Three-point Gauss-Legendre quadrature on [0, 1]: each point with its weight.
POINTS = (0.5 - math.sqrt(0.15), 5 / 18), (0.5, 8 / 18), (0.5 + math.sqrt(0.15), 5 / 18)


class Outcome(NamedTuple):
    """A fit's mean loss over the splits, and its predictions."""

    loss: float  # lower is better, whatever the metric
    margins: list[Array]  # of each split's held rows, float64 (n_outputs, n_rows)


class Trials(ScoredSplits):
    """Fits variants of a plan on fixed splits of the rows, and compares them by one metric."""

    def __init__(self, splits: Sequence[Split], plan: Plan, metric: Metric, backend: Backend) -> None:
        super().__init__(splits, metric, backend)
        self.plan = dataclasses.replace(plan, metrics=[metric])

    def score(self, margins: list[Array]) -> Outcome:
        return Outcome(self.mean_loss(margins), margins)

    def start(self, intercept: np.ndarray, adds_intercept: bool = False) -> Outcome:
        """Score the margins before any tree."""
        return self.score(
            [starting_margins(held.targets, intercept, self.backend, adds_intercept) for _, held in self.splits]
        )

    def fit(self, changes: dict[str, Any], patience: int | None = None) -> Outcome:
        """Fit on each split with some parameters changed, and score the fits.

        With `patience`, they stop early and are scored at the best round. A fit that diverges has an infinite loss.
        """
        plan = self.plan.changed(**changes)
        backend = self.backend
        history = History(0, self.metric.higher_is_better, patience)
        runs = [BoostingRun(kept, plan, {HELD_OUT: held} if patience else {}, backend) for kept, held in self.splits]
        margins = []
        try:
            boost(runs, plan.params, history, None, "Diagnosing")
            for run, (kept, held) in zip(runs, self.splits, strict=True):
                evaluator = Evaluator(held, kept.schema, [], run.intercept, backend, run.adds_intercept)
                evaluator.add_rounds(run.forest(history.kept_rounds))
                margins.append(backend.xp.ascontiguousarray(evaluator.margins.T))
        except FloatingPointError:
            return Outcome(math.inf, [])
        return self.score(margins)

    def evidence(self, before: Outcome, after: Outcome) -> float:
        """Return by how many standard errors the held-out loss fell: the statistic of a paired t-test."""
        total = squares = count = 0.0
        for (_, held), start, stop in zip(self.splits, before.margins, after.margins, strict=True):
            rises = loss_rises(self.plan.objective, held.targets, start, stop, self.backend)
            if (starts := held.targets.on(self.backend).query_starts) is not None:  # only whole queries are independent
                rises = self.backend.put(np.add.reduceat(to_host(rises), to_host(starts)[:-1]))
            total += float(sum_lines(rises, self.backend))
            count += len(rises)
            squares += float(sum_lines(rises * rises, self.backend))
        return -total / math.sqrt(max(squares - total * total / count, 1e-12 * squares, 1e-300))


def loss_rises(objective: Objective, targets: Targets, start: Array, stop: Array, backend: Backend) -> Array:
    """Return how much each row's weighted loss rises from the margins `start` to `stop`.

    It integrates the gradient, since every objective has one, but not every one has a loss for each row.
    """
    xp = backend.xp
    write_gradients = objective.with_margin_scale(1.0).bind(targets, backend)
    steps = stop - start
    grad_hess = xp.empty((*start.shape, 2), np.float32)
    rises = xp.zeros(start.shape, np.float64)
    for point, weight in POINTS:
        write_gradients(start + point * steps, grad_hess, 0)
        rises += weight * steps * grad_hess[..., 0].astype(np.float64)
    return sum_lines(xp.ascontiguousarray(rises.T), backend) * WeightedRows(targets, backend).weights


@dataclasses.dataclass(frozen=True)
class IntegratedLoss(Metric):
    """A custom objective's mean loss, less that of the intercept."""

    intercept: np.ndarray = dataclasses.field(kw_only=True)

    def prepare(self, targets: Targets, backend: Backend) -> Measure:
        start = starting_margins(targets.with_base_margin(None), self.intercept, backend)
        total_weight = targets.global_mean_weight() * targets.weight_scale * len(targets)

        def measure(margins: Array) -> float:
            return float(sum_lines(loss_rises(self.objective, targets, start, margins, backend), backend))

        return lambda trace: np.array([measure(trace[index]) for index in range(len(trace))]) / total_weight
