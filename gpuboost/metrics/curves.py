"""The areas under the ROC and the precision-recall curve."""

import dataclasses
import math
from typing import TYPE_CHECKING

import numpy as np

from gpuboost.arrays import Array, to_host
from gpuboost.data.targets import Targets
from gpuboost.formulas import curves
from gpuboost.grid import Grid
from gpuboost.jit import Formula
from gpuboost.metrics.base import Measure, Metric
from gpuboost.metrics.means import check_classes, check_labels
from gpuboost.objectives.base import require_one_column
from gpuboost.sums import sum_lines

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend


@dataclasses.dataclass(frozen=True)
class Area(Metric):
    """The mean over columns of labels, or over classes. One that lacks either kind of row is left out."""

    area: Formula = dataclasses.field(kw_only=True)
    weighs_classes: bool = False

    @property
    def higher_is_better(self) -> bool:
        return True

    @property
    def needs_all_rows(self) -> bool:
        return True

    def prepare(self, targets: Targets, backend: "Backend") -> Measure:
        xp, labels = backend.xp, targets.labels.reshape(targets.n_columns, -1)
        weights = None if targets.weights is None else xp.maximum(targets.whole_weights(), 1.0)
        by_class = self.objective.is_softmax
        check_labels(
            self.name, "labels that are the classes 0, 1, ..." if by_class else "labels that are 0 or 1", targets
        )
        if by_class:
            require_one_column(self.name, targets)
        outputs = [int(label) for label in to_host(xp.unique(labels))] if by_class else list(range(targets.n_columns))

        def sides(output: int) -> list[Array]:
            masks = (
                (labels[0] == output, labels[0] != output) if by_class else (labels[output] == 1, labels[output] == 0)
            )
            return [xp.flatnonzero(mask) for mask in masks]

        outputs = [output for output in outputs if all(map(len, sides(output)))]
        if not outputs:
            raise ValueError(f"{self.name} needs both positive and negative rows, but y has only one class.")
        kept = sides(outputs[0])  # keeping every class's rows could take more memory than the table

        def measure(trace: Array) -> np.ndarray:
            if by_class:
                check_classes(self.name, targets, trace.shape[1])
            else:
                self.check_outputs(trace, targets.n_columns)
            scores = self.predictions(trace, backend) if by_class else trace
            total, count = np.zeros(len(trace)), 0.0
            for output in outputs:
                rows = kept if output == outputs[0] else sides(output)
                areas, hits = self._sweep(scores, output, rows, weights, backend)
                share = hits if by_class and self.weighs_classes else 1.0
                total, count = total + share * (areas / hits), count + share
            return total / count

        return measure

    def _sweep(
        self, scores: Array, output: int, rows: list[Array], weights: Array | None, backend: "Backend"
    ) -> tuple[np.ndarray, float]:
        """Each round's area times the weight of the positive rows, and that weight."""
        positives, negatives = (_sort_side(scores, output, side, weights, backend) for side in rows)
        shape = len(scores), math.ceil(len(rows[0]) / curves.STRETCH)
        areas, grid = backend.xp.empty(shape, np.float64), Grid(*shape, cost=16 * curves.STRETCH)
        is_weighted = int(weights is not None)
        backend.each(curves.sweep_stretch, grid, self.area, *positives, *negatives, is_weighted, shape[1], areas)
        return to_host(sum_lines(areas, backend)), float(positives[1][0, -1])


def _sort_side(
    scores: Array, output: int, rows: Array, weights: Array | None, backend: "Backend"
) -> tuple[Array, Array, int]:
    """The rows' negated scores in ascending order, the running sums of their weights, and their number."""
    xp, (n_rounds, n_outputs, n_rows), width = backend.xp, scores.shape, len(rows)
    keys, placement = xp.empty((n_rounds, width), np.float64), (output * n_rows, n_outputs * n_rows)
    backend.each(curves.gather_negated, Grid(n_rounds, width, cost=1), scores, *placement, rows, width, keys)
    if weights is None:
        keys.sort(axis=1)
        return keys, xp.arange(width + 1, dtype=np.float64)[None], width
    order, running = xp.argsort(keys, axis=1), xp.zeros((n_rounds, width + 1), np.float64)
    running[:, 1:] = xp.cumsum(weights[rows][order], axis=1)  # whole numbers, so the order of ties does not matter
    return xp.ascontiguousarray(xp.take_along_axis(keys, order, axis=1)), running, width
