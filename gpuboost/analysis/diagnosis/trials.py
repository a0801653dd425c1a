"""Fits with one control loosened, scored on rows that they did not see."""

import copy
import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.data.dataset import Dataset
from gpuboost.data.reductions import sum_lines
from gpuboost.data.targets import Targets
from gpuboost.data.weighted_rows import WeightedRows
from gpuboost.metrics import Metric
from gpuboost.metrics.base import Measure
from gpuboost.objectives import Objective
from gpuboost.training.evaluation import Evaluator, HeldRows, starting_margins
from gpuboost.training.history import History
from gpuboost.training.holdout.folds import HELD_OUT
from gpuboost.training.loop import boost
from gpuboost.training.plan import Plan
from gpuboost.training.run import BoostingRun
from gpuboost.utils.arrays import Array, to_host

Split = tuple[Dataset, HeldRows]
# Gauss and Legendre's three points on [0, 1], with their weights.
POINTS = (0.5 - math.sqrt(0.15), 5 / 18), (0.5, 8 / 18), (0.5 + math.sqrt(0.15), 5 / 18)


class Outcome(NamedTuple):
    loss: float  # lower is better, whatever the metric
    margins: list[Array]  # of each split's held rows, float64 (n_outputs, n_rows)


class Bench:
    """Splits of the rows, and the loss that fits on them are judged by."""

    def __init__(self, splits: Sequence[Split], plan: Plan, metric: Metric, backend: Backend) -> None:
        self.splits, self.metric, self.backend = splits, metric, backend
        self.plan, self.sign = dataclasses.replace(plan, metrics=[metric]), -1 if metric.higher_is_better else 1
        self.scorers = [metric.bind(held.targets, backend) for _, held in splits]

    def score(self, margins: list[Array]) -> Outcome:
        losses = [float(score(own[None])[0]) for score, own in zip(self.scorers, margins, strict=True)]
        return Outcome(self.sign * math.fsum(losses) / len(losses), margins)

    def start(self, intercept: np.ndarray, adds_intercept: bool = False) -> Outcome:
        return self.score(
            [starting_margins(held.targets, intercept, self.backend, adds_intercept) for _, held in self.splits]
        )

    def fit(self, changes: dict[str, Any], patience: int | None = None) -> Outcome:
        """With `patience`, the outcome at the best round. A fit that diverges has an infinite loss."""
        plan, backend = self.plan.changed(**changes), self.backend
        history = History(0, self.metric.higher_is_better, patience)
        runs = [BoostingRun(kept, plan, {HELD_OUT: held} if patience else {}, backend) for kept, held in self.splits]
        margins = []
        try:
            boost(runs, plan.params, history, None, "Diagnosing")
            for run, (kept, held) in zip(runs, self.splits, strict=True):
                evaluator = Evaluator(held, kept.categories, [], run.intercept, backend, run.adds_intercept)
                evaluator.add_rounds(run.forest(history.kept_rounds))
                margins.append(backend.xp.ascontiguousarray(evaluator.margins.T))
        except FloatingPointError:
            return Outcome(math.inf, [])
        return self.score(margins)

    def evidence(self, before: Outcome, after: Outcome) -> float:
        """By how many standard errors the held rows' losses fell."""
        total = squares = count = 0.0
        for (_, held), start, stop in zip(self.splits, before.margins, after.margins, strict=True):
            rises = loss_rises(self.plan.objective, held.targets, start, stop, self.backend)
            if (starts := held.targets.on(self.backend).query_starts) is not None:  # only whole queries are independent
                rises = self.backend.put(np.add.reduceat(to_host(rises), to_host(starts)[:-1]))
            total, count = total + float(sum_lines(rises, self.backend)), count + len(rises)
            squares += float(sum_lines(rises * rises, self.backend))
        return -total / math.sqrt(max(squares - total * total / count, 1e-12 * squares, 1e-300))


def loss_rises(objective: Objective, targets: Targets, start: Array, stop: Array, backend: Backend) -> Array:
    """How each row's weighted loss changes between two margins, by integrating the gradient: any objective has one."""
    xp, write_gradients, steps = backend.xp, objective.bind(targets, backend), stop - start
    grad_hess, rises = xp.empty((*start.shape, 2), np.float32), xp.zeros(start.shape, np.float64)
    for point, weight in POINTS:
        write_gradients(start + point * steps, grad_hess, 0)
        rises += weight * steps * grad_hess[..., 0].astype(np.float64)
    return sum_lines(xp.ascontiguousarray(rises.T), backend) * WeightedRows(targets, backend).weights


@dataclasses.dataclass(frozen=True)
class IntegratedLoss(Metric):
    """A custom objective's mean loss, less that of the intercept."""

    intercept: np.ndarray = dataclasses.field(kw_only=True)

    def prepare(self, targets: Targets, backend: Backend) -> Measure:
        start = starting_margins(from_margins(targets, None), self.intercept, backend)
        total_weight = targets.global_mean_weight() * targets.weight_scale * len(targets)

        def measure(margins: Array) -> float:
            return float(sum_lines(loss_rises(self.objective, targets, start, margins, backend), backend))

        return lambda trace: np.array([measure(trace[index]) for index in range(len(trace))]) / total_weight


def from_margins(targets: Targets, margins: Array | None) -> Targets:
    """The same rows, with another base margin."""
    targets = copy.copy(targets)
    targets.base_margin = margins
    return targets
