"""Discretise the training rows onto a grid, on which a rule is a mask of cells for each of its features."""

import numpy as np

from gpuboost.analysis.lasso.formulas.pricing import SPAN_ROWS, narrow_rule
from gpuboost.analysis.rules.boxes import CONDITION, Boxes, distinct_rows
from gpuboost.backends.protocol import Backend
from gpuboost.data.dataset import Dataset
from gpuboost.trees.forest import CategorySet
from gpuboost.utils.arrays import Array, ceil_div, to_host
from gpuboost.utils.grid import Grid

ALWAYS = -1, b"\1\1"  # a condition on the constant feature, which pads shorter rules
# Ascending features, each with a bool for each of its cells. A numeric one passes a run of cells, and perhaps cell 0.
type CellRule = tuple[tuple[int, bytes], ...]


class Cells:
    """Training rows as cells. Cell 0 of a feature holds its missing values, and the others its bins or categories.

    Rows that share all their cells become one, in sorted order. So neither the order of the rows nor the choice between
    weights and repeats can change which of several equally good rules is found.

    Attributes
    ----------
    index : integer array of shape (n_features + 1, n_distinct_rows), on the device
        The extra feature, -1, is constant, which makes a single feature a pair.
    targets, weights : float64 arrays of shape (n_distinct_rows,)
    sizes, n_filled : integer arrays of shape (n_features + 1,)
        Each feature's number of cells, and of those that hold any row.
    merged_error : float
        The squared error within the merged rows, which no rule can lower.
    """

    def __init__(self, data: Dataset, weights: np.ndarray, backend: Backend) -> None:
        self.backend = backend
        self.thresholds = [np.zeros(0)] * (data.n_features + 1)
        self.is_ordered = np.array([known is None for known in (*data.categories, None)])
        index, self.sizes = self._number(data)
        distinct, merged = distinct_rows(index.T)
        labels = to_host(data.targets.labels).astype(np.float64)
        self.weights = np.bincount(merged, weights)
        self.targets = labels.min() + np.bincount(merged, weights * (labels - labels.min())) / self.weights
        self.merged_error = float((weights * (labels - self.targets[merged]) ** 2).sum())
        self.index = backend.put(np.ascontiguousarray(distinct.T))
        masses = [np.bincount(column, self.weights) for column in distinct.T]
        self.has_missing = np.array([mass[0] > 0 for mass in masses])
        self.n_filled = np.array([np.count_nonzero(mass) for mass in masses])
        # Where training met no missing value, one acts as the median, or as the heaviest category.
        self._stand_ins = [
            0 if mass[0] else np.searchsorted(mass.cumsum(), mass.sum() / 2) if is_ordered else mass.argmax()
            for mass, is_ordered in zip(masses, self.is_ordered, strict=True)
        ]

    def _number(self, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
        """Collect `thresholds`, and return each row's cell in each feature and each feature's number of cells."""
        bins = data.bins
        index = np.ones((data.n_features + 1, data.n_rows), np.int32)
        for column, (feature, has_missing) in enumerate(zip(bins.features, bins.has_missing, strict=True)):
            cuts = bins.thresholds[column]
            found = to_host(bins.columns[column, : data.n_rows])
            self.thresholds[feature] = np.append(self.thresholds[feature], cuts[cuts > -np.inf])
            index[feature] = np.where(found < has_missing, 0, index[feature] + found - has_missing)
        sizes = np.array([len(thresholds) + 2 for thresholds in self.thresholds])
        for feature, categories in enumerate(data.categories):
            if categories is not None:
                sizes[feature] = len(categories) + 1
                index[feature] = (to_host(data.codes[feature]) + 1) % sizes[feature]
        return index, sizes

    def narrowed(self, rule: CellRule, feature: int, passes: np.ndarray) -> CellRule:
        """Return the rule with one more condition: that the feature's cell is among those of the mask `passes`."""
        masks = dict(rule)
        passes = passes & np.frombuffer(masks.pop(feature), bool) if feature in masks else passes.copy()
        passes[0] = passes[self._stand_ins[feature]]
        return tuple(sorted((masks if passes.all() else masks | {feature: passes.tobytes()}).items()))

    def sides(self, rule: CellRule) -> list[tuple[int, np.ndarray]]:
        """Return the rule's conditions, each as a feature and its mask of cells. An interval is two conditions."""
        sides = []
        for feature, mask in rule:
            passes = np.frombuffer(mask, bool)
            if self.is_ordered[feature] and not (mask[1] or mask[-1]) and 1 in mask[1:]:
                above, below = passes.copy(), passes.copy()
                above[mask.index(1, 1) :] = True
                below[1 : mask.rindex(1)] = True
                sides += [(feature, above), (feature, below)]
            else:
                sides.append((feature, passes))
        return sides

    def mark(self, rules: list[CellRule]) -> Array:
        """Return whether each rule holds for each row: bools of shape (n_rules, n_rows), on the device."""
        put = self.backend.put
        n_rows = len(self.weights)
        inside = self.backend.xp.ones((len(rules), n_rows), np.uint8)
        grid = Grid(len(rules), ceil_div(n_rows, SPAN_ROWS), cost=SPAN_ROWS)
        for place in range(max(map(len, rules))):
            features, masks = zip(*(rule[place] if place < len(rule) else ALWAYS for rule in rules), strict=True)
            starts = np.cumsum([0, *map(len, masks)])
            passes = np.frombuffer(bytearray().join(masks), np.uint8)
            tables = map(put, (np.array(features) % len(self.sizes), starts, passes))
            self.backend.each(narrow_rule, grid, *tables, self.index, n_rows, inside)
        return inside.view(bool)

    def boxes(self, rules: list[CellRule]) -> Boxes:
        """Convert rules on cells to boxes on the features' own values."""
        sides = [self.sides(rule) for rule in rules]
        conditions: list[tuple] = []
        sets: list[CategorySet] = []
        members = np.full((len(rules), max(map(len, sides), default=0)), -1, np.int32)
        for row, rule_sides in zip(members, sides, strict=True):
            row[: len(rule_sides)] = len(conditions) + np.arange(len(rule_sides))
            for feature, passes in rule_sides:
                if not self.is_ordered[feature]:
                    conditions.append((feature, len(sets), 0.0, True, passes[0]))
                    sets.append(CategorySet.of(passes[1:], False))
                else:
                    changes = self.thresholds[feature][passes[2:] != passes[1:-1]]
                    conditions.append((feature, -1, changes.max(initial=-np.inf), passes[-1], passes[0]))
        return Boxes(members, np.array(conditions, CONDITION), tuple(sets))
