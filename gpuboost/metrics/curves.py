"""The areas under the ROC and the precision-recall curve."""

import dataclasses
import math

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.data.reductions import sum_lines
from gpuboost.data.targets import Targets
from gpuboost.metrics.base import Measure, Metric
from gpuboost.metrics.formulas import curves
from gpuboost.metrics.label_checks import BINARY, CLASSES, check_classes
from gpuboost.objectives.base import require_one_column
from gpuboost.utils.arrays import Array, namespace, to_host
from gpuboost.utils.grid import Grid
from gpuboost.utils.jit import Formula


@dataclasses.dataclass(frozen=True)
class Area(Metric):
    """The area under a curve, averaged over the columns of labels, or over the classes, each against the rest.

    A column or class that lacks either positive or negative rows is left out.

    Attributes
    ----------
    area : formula
        `roc_area` or `precision_area`.
    weighs_classes : bool
        Whether a class counts in proportion to its rows' weight.
    """

    area: Formula = dataclasses.field(kw_only=True)
    weighs_classes: bool = False

    @property
    def higher_is_better(self) -> bool:
        return True

    @property
    def needs_all_rows(self) -> bool:
        return True

    def prepare(self, targets: Targets, backend: Backend) -> Measure:
        xp = backend.xp
        labels = targets.labels.reshape(targets.n_columns, -1)
        weights = None if targets.weights is None else xp.maximum(targets.whole_weights(), 1.0)
        by_class = self.objective.is_softmax
        (CLASSES if by_class else BINARY).require(self.name, targets)
        if by_class:
            require_one_column(self.name, targets)
        sides = _ClassSides(labels[0], weights) if by_class else _ColumnSides(labels, weights)
        if not sides.hits:
            raise ValueError(f"{self.name} needs both positive and negative rows, but y has only one class.")

        def measure(trace: Array) -> Array:
            if by_class:
                check_classes(self.name, targets, trace.shape[1])
            else:
                self.check_outputs(trace, targets.n_columns)
            scores = self.predictions(trace, backend) if by_class else trace
            total, count = xp.zeros(len(trace), np.float64), 0.0
            for output, hits in sides.hits.items():
                areas = self._sweep(scores, output, sides.rows(output), weights, backend)
                factor = hits if by_class and self.weighs_classes else 1.0
                total = total + factor * (areas / hits)
                count += factor
            return total / count

        return measure

    def _sweep(
        self, scores: Array, output: int, rows: tuple[Array, Array], weights: Array | None, backend: Backend
    ) -> Array:
        """Return each round's area times the weight of the positive rows. `rows` has the positive and the negative."""
        positives, negatives = (_sort_side(scores, output, side, weights, backend) for side in rows)
        shape = len(scores), math.ceil(len(rows[0]) / curves.STRETCH)
        areas = backend.xp.empty(shape, np.float64)
        grid = Grid(*shape, cost=16 * curves.STRETCH)
        is_weighted = int(weights is not None)
        backend.each(curves.sweep_stretch, grid, self.area, *positives, *negatives, is_weighted, shape[1], areas)
        return sum_lines(areas, backend)


class _ColumnSides:
    """The positive and the negative rows of each column of labels.

    `hits` has the weight of the positive rows, for each column that has rows of both kinds.
    """

    def __init__(self, labels: Array, weights: Array | None) -> None:
        xp = namespace(labels)
        self._rows = [(xp.flatnonzero(column == 1), xp.flatnonzero(column == 0)) for column in labels]
        self.hits = {
            output: float(len(positives) if weights is None else weights[positives].sum())
            for output, (positives, negatives) in enumerate(self._rows)
            if len(positives) and len(negatives)
        }

    def rows(self, output: int) -> tuple[Array, Array]:
        return self._rows[output]


class _ClassSides:
    """Like `_ColumnSides`, for each class against the rest. It keeps one list of the rows, sorted by class."""

    def __init__(self, labels: Array, weights: Array | None) -> None:
        xp = namespace(labels)
        self._by_class, present = xp.argsort(labels), xp.unique(labels)
        starts = to_host(xp.searchsorted(labels[self._by_class], present)).tolist()
        spans = map(slice, starts, [*starts[1:], len(labels)])
        self._spans = dict(zip(map(int, to_host(present)), spans, strict=True))
        self.hits = {
            output: float(span.stop - span.start if weights is None else weights[self._by_class[span]].sum())
            for output, span in self._spans.items()
            if len(present) > 1
        }

    def rows(self, output: int) -> tuple[Array, Array]:
        rows, span = self._by_class, self._spans[output]
        return rows[span], namespace(rows).concatenate([rows[: span.start], rows[span.stop :]])


def _sort_side(
    scores: Array, output: int, rows: Array, weights: Array | None, backend: Backend
) -> tuple[curves.Side, int]:
    """Sort the positive or the negative rows by one output's score in each round, and also return their number."""
    xp = backend.xp
    n_rounds, n_outputs, n_rows = scores.shape
    width = len(rows)
    keys = xp.empty((n_rounds, width), np.float64)
    placement = output * n_rows, n_outputs * n_rows  # the output's first score, and the stride of rounds
    backend.each(curves.gather_negated, Grid(n_rounds, width, cost=1), scores, *placement, rows, width, keys)
    if weights is None:
        backend.sort_rows(keys)
        return curves.Side(keys, xp.arange(width + 1, dtype=np.float64)[None]), width
    order = backend.argsort_rows(keys)
    running = xp.zeros((n_rounds, width + 1), np.float64)
    running[:, 1:] = xp.cumsum(weights[rows][order], axis=1)  # whole numbers, so the order of ties does not matter
    return curves.Side(xp.ascontiguousarray(xp.take_along_axis(keys, order, axis=1)), running), width
