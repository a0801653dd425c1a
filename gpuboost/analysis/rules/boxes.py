"""Store boxes, which are conjunctions of conditions, as arrays, and convert a weighted sum of them to a forest."""

from dataclasses import dataclass

import numpy as np

from gpuboost.trees.forest import NODE, CategorySet, Forest, pool_sets
from gpuboost.utils.arrays import (
    ceil_div,
)  # One side of a split. `x >= -inf` without missing values is "not missing"; `x < -inf` with them is "missing".

CONDITION = np.dtype(
    [
        ("feature", "i4"),
        ("set", "i4"),  # which of `Boxes.sets` holds the categories that pass; -1 for a threshold
        ("threshold", "f8"),
        ("is_right", "?"),  # x >= threshold, or x is in the set; else x < threshold
        ("takes_missing", "?"),
    ]
)


@dataclass(frozen=True, eq=False)
class Boxes:
    """Some boxes. Box b holds the rows that pass all of `conditions[members[b]]`, and with no condition, every row."""

    members: np.ndarray  # int32 (n_boxes, width), padded on the right with -1
    conditions: np.ndarray  # CONDITION
    sets: tuple[CategorySet, ...] = ()

    def __len__(self) -> int:
        return len(self.members)

    def __getitem__(self, which: np.ndarray | slice) -> "Boxes":
        return Boxes(self.members[which], self.conditions, self.sets)

    @property
    def sizes(self) -> np.ndarray:
        """The number of conditions of each box."""
        return (self.members >= 0).sum(axis=1)

    def to_forest(self, weights: np.ndarray, intercept: np.ndarray, outputs: np.ndarray | None = None) -> Forest:
        """Return a tree for each box: a chain of its conditions, which ends in the only leaf that is not 0.

        Covers and gains are 0, for the caller to fill in. With one output, tree b is box b. With several, `outputs`
        names each box's, and single leaves of 0 complete the rounds.
        """
        n_outputs = len(intercept)
        trees = np.arange(len(self)) if outputs is None else count_earlier_equals(outputs) * n_outputs + outputs
        n_rounds = ceil_div(trees.max(initial=-1) + 1, n_outputs)
        n_splits = np.zeros(n_rounds * n_outputs, np.int64)
        n_splits[trees] = self.sizes
        offsets = np.concatenate([[0], np.cumsum(2 * n_splits + 1)])
        nodes = np.zeros(offsets[-1], NODE)
        nodes["feature"] = nodes["left"] = nodes["set"] = -1
        inside = offsets[trees]
        for step, column in enumerate(self.members.T):
            boxes = np.flatnonzero(column >= 0)
            splits = inside[boxes]
            conditions = self.conditions[column[boxes]]
            for name in ("feature", "set", "threshold"):
                nodes[name][splits] = conditions[name]
            nodes["left"][splits] = 2 * step + 1
            nodes["default_left"][splits] = conditions["takes_missing"] != conditions["is_right"]
            inside[boxes] = offsets[trees[boxes]] + 2 * step + 1 + conditions["is_right"]
        nodes["value"][inside] = weights
        return Forest(nodes, offsets, np.array(intercept, np.float64), pool_sets(nodes, self.sets.__getitem__))


def take_trees(forest: Forest, trees: np.ndarray | slice, n_outputs: int) -> Forest:
    """Return a forest of some trees, which add to `n_outputs` outputs, with an intercept of 0."""
    starts = forest.offsets[:-1][trees]
    sizes = np.diff(forest.offsets)[trees]
    offsets = np.append(0, np.cumsum(sizes))
    taken = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], sizes)
    nodes = forest.nodes.take(taken)
    vectors = forest.leaf_vectors
    if vectors is not None:
        vectors = vectors[forest.leaf_numbers[taken[nodes["left"] < 0]]]
    return Forest(nodes, offsets, np.zeros(n_outputs), pool_sets(nodes, forest.sets.__getitem__), leaf_vectors=vectors)


def distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct rows of a matrix, in lexicographic order, and each row's index among them.

    The entries are integers from -1 up. Each row is packed into one key, so that a plain sort will do.
    """
    keys = np.zeros(len(rows), np.int64)
    radix = int(rows.max(initial=0)) + 2
    for column in rows.T:
        if (int(keys.max(initial=0)) + 1) * radix >= 2**63:
            keys = np.unique(keys, return_inverse=True)[1]
        keys = keys * radix + column + 1
    distinct, index = np.unique(keys, return_inverse=True)
    examples = np.empty(len(distinct), np.int64)
    examples[index] = np.arange(len(rows))
    return rows[examples], index


def count_earlier_equals(values: np.ndarray) -> np.ndarray:
    """Return for each value how many equal ones come before it."""
    order = np.argsort(values, kind="stable")
    counts = np.empty(len(values), np.int64)
    counts[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return counts
