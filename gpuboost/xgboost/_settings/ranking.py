"""The metrics of an order of rows that only XGBoost has: AUC and AUC-PR by query, precision at k, and AMS.

A *stretch* is a short run of one query's rows, which is one unit of parallel work. A *line* is one round's margins.
"""

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.data.targets import Targets
from gpuboost.data.weighted_rows import WeightedRows
from gpuboost.formulas.sums import FAN
from gpuboost.formulas.teams import add_to, team_range
from gpuboost.metrics.base import Measure, Metric
from gpuboost.metrics.formulas.curves import precision_area
from gpuboost.metrics.label_checks import BINARY
from gpuboost.objectives.formulas.ordering import STRETCH
from gpuboost.objectives.formulas.relevance import discounted_gain
from gpuboost.objectives.queries import Queries
from gpuboost.utils.arrays import Array, to_host
from gpuboost.utils.grid import Grid
from gpuboost.utils.jit import formula

AMS_BACKGROUND = 10


@formula
def fold_stretches(
    line: int,
    stretch: int,
    gap: int,
    places: np.ndarray,
    groups: np.ndarray,
    starts: np.ndarray,
    n_stretches: int,
    values: np.ndarray,
) -> None:
    """Do one step of a tree reduction: every `FAN * gap`-th stretch of a query adds its next ones at `FAN - 1` gaps."""
    group = groups[places[stretch]]
    if (places[stretch] - starts[group]) % (FAN * gap * STRETCH) == 0:
        for step in range(1, min((starts[group + 1] - places[stretch] - 1) // (gap * STRETCH) + 1, FAN)):
            values[line * n_stretches + stretch] += values[line * n_stretches + stretch + step * gap]


def _add_up_stretches(values: Array, queries: Queries) -> Array:
    """Return each query's sum of values of shape (n_lines, n_stretches), which a tree reduction overwrites."""
    xp = queries.backend.xp
    layout = (queries.stretches, queries.of_rows, queries.starts)
    gap = 1
    while gap * STRETCH < queries.largest:
        queries.backend.each(fold_stretches, Grid(*values.shape), gap, *layout, values.shape[1], values)
        gap *= FAN
    return xp.take(values, xp.searchsorted(queries.stretches, queries.starts[:-1]), axis=1)


@formula
def count_ordered_pairs(
    line: int,
    stretch: int,
    margins: np.ndarray,
    places: np.ndarray,
    groups: np.ndarray,
    starts: np.ndarray,
    n_rows: int,
    n_stretches: int,
    halves: np.ndarray,
) -> None:
    """Count the pairs that begin in a stretch of margins sorted by falling label: 2 if they fall too, and 1 if tied."""
    first = line * n_rows + places[stretch]
    total = 0
    for later in team_range(first + 1, line * n_rows + starts[groups[places[stretch]] + 1]):
        for place in range(first, min(first + STRETCH, later)):
            lead = margins[place] - margins[later]
            total += int(lead > 0.0) + int(lead >= 0.0)
    add_to(halves, line * n_stretches + stretch, total)


class QueryArea(Metric):
    """`auc` for rows in groups. XGBoost weighs no query here, and skips those of under 3 rows."""

    def prepare(self, targets: Targets, backend: Backend) -> Measure:
        queries = Queries(targets, backend)
        sizes = to_host(queries.sizes)
        by_label = queries.sort(queries.labels)[1]

        def measure(trace: Array) -> np.ndarray:
            self.check_outputs(trace, 1)
            halves = backend.xp.zeros((len(trace), len(queries.stretches)), np.int64)
            margins = backend.xp.take(trace[:, 0], by_label, axis=1)
            grid = Grid(*halves.shape, cost=STRETCH * int(sizes.mean()), team_steps=queries.largest)
            arguments = (
                margins,
                queries.stretches,
                queries.of_rows,
                queries.starts,
                queries.n_rows,
                grid.shape[1],
                halves,
            )
            backend.each(count_ordered_pairs, grid, *arguments)
            return _mean(to_host(_add_up_stretches(halves, queries)) / np.maximum(sizes * (sizes - 1), 1), sizes > 2)

        return measure


@formula
def sweep_query(
    line: int,
    stretch: int,
    keys: np.ndarray,
    running_hits: np.ndarray,
    places: np.ndarray,
    groups: np.ndarray,
    starts: np.ndarray,
    n_rows: int,
    n_stretches: int,
    areas: np.ndarray,
) -> None:
    """Compute a stretch's part of the area under its query's precision-recall curve, times the relevant rows.

    That part comes from the runs of tied keys that end in the stretch. `keys` fall within a query, and `running_hits`
    counts the relevant rows up to each of them, through all lines.
    """
    first = line * n_rows + starts[groups[places[stretch]]]
    stop = line * n_rows + starts[groups[places[stretch]] + 1]
    start = line * n_rows + places[stretch]
    tie = first  # where the keys begin that equal the current one
    high = start
    while tie < high:
        middle = (tie + high) >> 1
        if keys[middle] > keys[start]:
            tie = middle + 1
        else:
            high = middle
    earlier = running_hits[first - 1] if first > 0 else 0.0
    hits = running_hits[tie - 1] - earlier if tie > first else 0.0
    total = 0.0
    for place in range(start, min(start + STRETCH, stop)):
        if place + 1 == stop or keys[place + 1] != keys[place]:
            new_hits = running_hits[place] - earlier - hits
            if new_hits > 0.0:
                total += precision_area(
                    hits, new_hits, float(tie - first) - hits, float(place + 1 - tie) - new_hits, 0.0
                )
            hits += new_hits
            tie = place + 1
    areas[line * n_stretches + stretch] = total


class QueryPrecisionArea(Metric):
    """`aucpr` for rows in groups. A query that lacks either kind of row is left out."""

    def prepare(self, targets: Targets, backend: Backend) -> Measure:
        BINARY.require(self.name, targets)
        queries = Queries(targets, backend)
        sizes = to_host(queries.sizes)
        n_relevant = to_host(queries.add_up(queries.labels))

        def measure(trace: Array) -> np.ndarray:
            self.check_outputs(trace, 1)
            keys, order = queries.sort(trace)
            running_hits = backend.xp.cumsum(queries.labels[order.reshape(-1)], dtype=np.float64)
            areas = backend.xp.empty((len(trace), len(queries.stretches)), np.float64)
            layout = queries.stretches, queries.of_rows, queries.starts, queries.n_rows, areas.shape[1]
            backend.each(sweep_query, Grid(*areas.shape, cost=4 * STRETCH), keys, running_hits, *layout, areas)
            areas = _add_up_stretches(areas, queries)
            return _mean(to_host(areas) / n_relevant.clip(1), (n_relevant > 0) & (n_relevant < sizes))

        return measure


class Significance(Metric):
    """`ams@fraction`: the approximate median significance of that top fraction of the rows, or at 0 of the best."""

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
    """`pre@k`: the fraction of relevant rows among each query's best k."""

    def prepare(self, targets: Targets, backend: Backend) -> Measure:
        BINARY.require(self.name, targets)
        queries = Queries(targets, backend)
        depth = int(self.setting or len(targets))
        sizes = np.minimum(to_host(queries.sizes), depth)
        ones = backend.xp.ones(queries.largest, np.float64)
        weights = to_host(queries.rows.weights[queries.starts[:-1]]).astype(np.float64)

        def measure(trace: Array) -> np.ndarray:
            self.check_outputs(trace, 1)
            return _mean(to_host(queries.score(discounted_gain, trace, queries.labels, ones, depth)) / sizes, weights)

        return measure


def _mean(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return (scores * weights).sum(axis=1) / (weights.sum() or np.nan)
