"""Bound the complexity from below by the function's total variation along a path. It holds with any kind of split.

If each feature moves one way only, a path enters a box at most once and leaves it at most once. So the boxes must
weigh as much as all the rises along it, and as much as all the falls. The path passes a low and a high point.
"""

import dataclasses

import numpy as np

from gpuboost.analysis.rules.boxes import Boxes
from gpuboost.backends.protocol import Backend
from gpuboost.data.input.categories import Categories
from gpuboost.trees.forest import Forest

N_STARTS = 512
N_SWEEPS = 3
SWEPT_FEATURES = 32  # those with the most splits
LINE_POINTS = 96
LEG_POINTS = 1024
MAX_VALUES = 1 << 23  # in one block of points


class Probe:
    """Evaluates a forest of one output on a grid.

    A feature's cells are the spans between its thresholds, or its categories, and perhaps the missing value. A point is
    an integer array with the index of a cell for each feature in use.
    """

    def __init__(self, forest: Forest, categories: Categories, with_missing: bool, backend: Backend) -> None:
        nodes = forest.nodes.copy()
        splits = np.flatnonzero(nodes["left"] >= 0)
        self.features, nodes["feature"][splits], uses = np.unique(
            nodes["feature"][splits], return_inverse=True, return_counts=True
        )
        thresholds = np.split(nodes["threshold"][splits[np.argsort(nodes["feature"][splits])]], np.cumsum(uses)[:-1])
        cells = [
            np.unique(np.append(cuts, -np.inf)) if (known := categories[feature]) is None else np.arange(len(known))
            for feature, cuts in zip(self.features.tolist(), thresholds, strict=True)
        ]
        self.cells = [np.append(values, [np.nan] if with_missing else []) for values in cells]
        self.n_ordered = np.array(
            [len(values) if categories[f] is None else 0 for f, values in zip(self.features, cells, strict=True)]
        )
        self.sizes = np.array([len(values) for values in self.cells])
        self.values = np.concatenate(self.cells)
        self.swept = np.argsort(-uses, kind="stable")[:SWEPT_FEATURES]
        self.forest = dataclasses.replace(forest, nodes=nodes, intercept=np.zeros(1))
        self.backend = backend
        self.rng = np.random.default_rng(0)
        self.max_points = max(MAX_VALUES // len(cells), 2)

    def coordinates(self, points: np.ndarray) -> np.ndarray:
        """Return the feature values that stand for the points."""
        return self.values[points + np.cumsum(self.sizes) - self.sizes]

    def __call__(self, points: np.ndarray) -> np.ndarray:
        margins = np.zeros((len(points), 1))
        self.backend.predict(self.coordinates(points), self.forest, margins)
        return margins[:, 0]

    def extremes(self, boxes: Boxes) -> np.ndarray:
        """Return a low and a high point, by coordinate search from random points and from one in each first box."""
        starts = self.rng.integers(self.sizes, size=(min(N_STARTS, self.max_points), len(self.sizes)))
        for start, members in zip(starts[::2], boxes.members, strict=False):
            self._enter(start, boxes.conditions[members[members >= 0]], boxes)
        heights = self(starts)
        return np.array([self._climb(starts[np.argmax(sign * heights)], sign) for sign in (-1, 1)])

    def _enter(self, point: np.ndarray, conditions: np.ndarray, boxes: Boxes) -> None:
        """Move a point to the nearest cells that meet a box's conditions."""
        for feature, chosen, threshold, is_right, takes_missing in conditions.tolist():
            place = np.searchsorted(self.features, feature)
            values = self.cells[place]
            passes = (values >= threshold) == is_right if chosen < 0 else boxes.sets[chosen].members(len(values))
            inside = np.flatnonzero(np.where(np.isnan(values), takes_missing, passes))
            if len(inside):
                point[place] = inside[np.argmin(np.abs(inside - point[place]))]

    def _climb(self, point: np.ndarray, sign: int) -> np.ndarray:
        """Maximise `sign` times the function, one feature at a time."""
        for place in np.tile(self.swept, N_SWEEPS):
            others = self.rng.permutation(self.sizes[place])[: min(LINE_POINTS, self.max_points)]
            line = np.tile(point, (len(others) + 3, 1))
            line[1:, place] = [0, self.sizes[place] - 1, *others]
            point = line[np.argmax(sign * self(line))]
        return point

    def weight_along_path(self, low: np.ndarray, high: np.ndarray) -> float:
        """Return the larger of the total rise and the total fall along a path through the two points.

        The path goes on to both ends of each feature, but one that has no order moves once, half way.
        """
        is_ordered = np.maximum(low, high) < self.n_ordered
        first = np.where(low <= high, 0, self.n_ordered - 1)
        stops = np.where(is_ordered, [first, low, high, self.n_ordered - 1 - first], [low, low, high, high])
        fractions = np.linspace(0, 1, min(LEG_POINTS, self.max_points))[:, None]
        fractions = np.where(is_ordered, fractions, fractions.round())
        legs = [
            self(stops[leg] + np.rint(fractions * np.diff(stops, axis=0)[leg]).astype(np.int64)) for leg in range(3)
        ]
        steps = np.diff(np.concatenate(legs))
        return float(max(steps[steps > 0].sum(), -steps[steps < 0].sum()))
