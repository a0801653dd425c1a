"""The metrics that only XGBoost has."""

import numpy as np

from gpuboost.arrays import Array, to_host
from gpuboost.backends.protocol import Backend
from gpuboost.data.targets import Targets
from gpuboost.formulas.curves import precision_area
from gpuboost.formulas.ranking import TOP
from gpuboost.formulas.relevance import discounted_gain
from gpuboost.grid import Grid
from gpuboost.jit import formula
from gpuboost.metrics.base import Measure, Metric
from gpuboost.metrics.means import check_labels
from gpuboost.objectives.queries import Queries
from gpuboost.sums import WeightedRows

AMS_BACKGROUND = 10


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


@formula
def sweep_query(
    line: int,
    group: int,
    keys: np.ndarray,
    order: np.ndarray,
    labels: np.ndarray,
    starts: np.ndarray,
    n_rows: int,
    n_groups: int,
    areas: np.ndarray,
) -> None:
    """The area under a query's precision-recall curve, times its number of relevant rows."""
    hits = 0.0
    misses = 0.0
    new_hits = 0.0
    new_misses = 0.0
    total = 0.0
    stop = line * n_rows + starts[group + 1]
    for at in range(line * n_rows + starts[group], stop):
        new_hits += labels[order[at]]
        new_misses += 1.0 - labels[order[at]]
        if at + 1 == stop or keys[at + 1] != keys[at]:
            total += precision_area(hits, new_hits, misses, new_misses, 0.0)
            hits += new_hits
            misses += new_misses
            new_hits = 0.0
            new_misses = 0.0
    areas[line * n_groups + group] = total


class QueryPrecisionArea(Metric):
    """`aucpr` for rows in groups. A query that lacks either kind of row is left out."""

    def prepare(self, targets: Targets, backend: Backend) -> Measure:
        check_labels(self.name, "labels that are 0 or 1", targets)
        queries = Queries(targets, backend)
        sizes, n_relevant = to_host(queries.sizes), to_host(queries.add_up(queries.labels))

        def measure(trace: Array) -> np.ndarray:
            self.check_outputs(trace, 1)
            areas = backend.xp.empty((len(trace), len(sizes)), np.float64)
            arguments = *queries.sort(trace), queries.labels, queries.starts, queries.n_rows, len(sizes), areas
            backend.each(sweep_query, Grid(*areas.shape, cost=int(sizes.mean())), *arguments)
            return _mean(to_host(areas) / n_relevant.clip(1), (n_relevant > 0) & (n_relevant < sizes))

        return measure


class Significance(Metric):
    """`ams@share`: the approximate median significance of that share of the rows, or at 0 of the best share."""

    def prepare(self, targets: Targets, backend: Backend) -> Measure:
        rows = WeightedRows(targets, backend)
        weights = to_host(rows.weights).astype(np.float64) / targets.weight_scale
        signals = weights * (to_host(rows.labels[0]) > 0.5)
        count = int(np.float32(self.setting) * np.float32(len(weights))) or len(weights)

        def score(margins: np.ndarray) -> float:
            order = np.argsort(-margins, kind="stable")
            signal, noise = signals[order].cumsum(), (weights - signals)[order].cumsum() + AMS_BACKGROUND
            values = np.sqrt(2 * ((signal + noise) * np.log1p(signal / noise) - signal).clip(0))
            is_cut = np.diff(margins[order]) != 0
            return values[count - 1] if count < len(order) else values[:-1][is_cut].max(initial=0)

        def measure(trace: Array) -> np.ndarray:
            self.check_outputs(trace, 1)
            return np.array([score(margins) for margins in to_host(trace)[:, 0]])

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
