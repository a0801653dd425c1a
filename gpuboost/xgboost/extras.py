"""The objectives and the metrics that only XGBoost has."""

from typing import Any, ClassVar

import numpy as np

from gpuboost.arrays import Array, to_host
from gpuboost.backends.protocol import Backend
from gpuboost.data.targets import Targets
from gpuboost.formulas.elementary import exp32
from gpuboost.formulas.ranking import TOP
from gpuboost.formulas.relevance import discounted_gain
from gpuboost.grid import Grid
from gpuboost.jit import formula
from gpuboost.metrics.base import Measure, Metric
from gpuboost.metrics.means import check_labels
from gpuboost.objectives import Objective
from gpuboost.objectives.base import require_labels
from gpuboost.objectives.queries import Queries
from gpuboost.sums import WeightedRows


@formula
def cautious_poisson(label: float, margin: float, settings: np.ndarray) -> tuple[np.float32, np.float32]:
    """`settings` holds the Hessian's factor, which XGBoost takes from `max_delta_step`."""
    mean = exp32(np.float32(margin))
    return mean - np.float32(label), mean * np.float32(settings[0])


@formula
def hinge(label: float, margin: float, settings: np.ndarray) -> tuple[np.float32, np.float32]:
    side = 2.0 * label - 1.0
    pull = 1.0 if side * margin < 1.0 else 0.0
    return np.float32(-side * pull), np.float32(pull)


@formula
def is_positive(margin: float) -> float:
    return 1.0 if margin > 0.0 else 0.0


class Hinge(Objective):
    inverse_link: ClassVar[Any] = staticmethod(is_positive)

    def check_labels(self, targets: Targets) -> None:
        require_labels(targets.lowest >= 0 and targets.highest <= 1, self.name, "labels from 0 to 1", targets)


HINGE = Hinge("binary:hinge", hinge, "error")


@formula
def count_ordered_pairs(
    line: int,
    group: int,
    margins: np.ndarray,
    by_label: np.ndarray,
    starts: np.ndarray,
    n_rows: int,
    n_groups: int,
    counts: np.ndarray,
) -> None:
    """With a query's rows by falling label, the pairs whose margins fall too. Equal margins count half."""
    total = 0.0
    for place in range(starts[group], starts[group + 1]):
        for later in range(place + 1, starts[group + 1]):
            lead = margins[line * n_rows + by_label[place]] - margins[line * n_rows + by_label[later]]
            total += 1.0 if lead > 0.0 else 0.5 if lead == 0.0 else 0.0
    counts[line * n_groups + group] = total


class QueryArea(Metric):
    """`auc` for rows in groups. XGBoost weighs no query here, and skips those of under 3 rows."""

    def prepare(self, targets: Targets, backend: Backend) -> Measure:
        queries = Queries(targets, backend)
        sizes, by_label = to_host(queries.sizes), queries.sort(queries.labels)[1]

        def measure(trace: Array) -> np.ndarray:
            self.check_outputs(trace, 1)
            counts = backend.xp.empty((len(trace), len(sizes)), np.float64)
            arguments = trace, by_label, queries.starts, queries.n_rows, len(sizes), counts
            backend.each(count_ordered_pairs, Grid(*counts.shape, cost=int((sizes**2).mean())), *arguments)
            return _mean(2 * to_host(counts) / np.maximum(sizes * (sizes - 1), 1), sizes > 2)

        return measure


class Precision(Metric):
    """`pre@k`: the share of relevant rows among each query's best k."""

    def prepare(self, targets: Targets, backend: Backend) -> Measure:
        check_labels(self.name, "labels that are 0 or 1", targets)
        queries, depth = Queries(targets, backend), int(self.setting or TOP)
        sizes, ones = np.minimum(to_host(queries.sizes), depth), backend.xp.ones(queries.largest, np.float64)
        weights = to_host(queries.rows.weights[queries.starts[:-1]]).astype(np.float64)

        def measure(trace: Array) -> np.ndarray:
            self.check_outputs(trace, 1)
            return _mean(to_host(queries.score(discounted_gain, trace, queries.labels, ones, depth)) / sizes, weights)

        return measure


def _mean(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return (scores * weights).sum(axis=1) / (weights.sum() or np.nan)


class WithinBounds(Metric):
    """`interval-regression-accuracy`: the share of predicted times that lie within their bounds."""

    def prepare(self, targets: Targets, backend: Backend) -> Measure:
        rows = WeightedRows(targets, backend)
        lower, upper, weight = rows.labels[0], rows.labels[1], float(rows.known_weights()[0])

        def measure(trace: Array) -> np.ndarray:
            times = self.predictions(trace, backend)
            return to_host(rows.total(((lower <= times) & (times <= upper)).astype(np.float64)))[:, 0] / weight

        return measure
