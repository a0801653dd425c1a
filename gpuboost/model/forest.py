"""Trees as flat arrays: as growers write them, as a model keeps them, and as prediction kernels read them."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpuboost.arrays import round_up
from gpuboost.jit import entry

# What a model keeps. `left` counts from the tree's root; the right child follows the left one.
NODE = np.dtype(
    [
        ("feature", "i4"),  # -1 in a leaf
        ("left", "i4"),  # -1 in a leaf
        ("default_left", "i4"),
        ("threshold", "f8"),
        ("value", "f8"),  # a split has the value that it would have as a leaf
        ("gain", "f8"),  # before gamma
        ("cover", "f8"),  # the Hessian sum
    ]
)
MAX_NODES = 2**31 - 1


@dataclass(frozen=True, eq=False)
class Forest:
    """Tree t adds to output t % n_outputs, and owns `nodes[offsets[t]:offsets[t + 1]]` in breadth-first order."""

    nodes: np.ndarray  # NODE (n_nodes,)
    offsets: np.ndarray  # int64 (n_trees + 1,)
    intercept: np.ndarray  # float64 (n_outputs,)
    _derived: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Forest, (self.nodes, self.offsets, self.intercept)

    @property
    def n_trees(self) -> int:
        return len(self.offsets) - 1

    @property
    def tree_of_node(self) -> np.ndarray:
        return np.repeat(np.arange(self.n_trees), np.diff(self.offsets))

    @property
    def is_finite(self) -> bool:
        numbers = [self.intercept, *(self.nodes[name] for name in ("value", "gain", "cover"))]
        return all(np.isfinite(column).all() for column in numbers)

    def derived(self, key: Hashable, make: Callable[[], Any]) -> Any:
        """Keep what a backend derives from the trees. It is never pickled, so it may live on a GPU."""
        if key not in self._derived:
            self._derived[key] = make()
        return self._derived[key]


def assemble(batches: Sequence[tuple[np.ndarray, np.ndarray]], thresholds: np.ndarray, intercept: np.ndarray) -> Forest:
    """Put the results of `Grower.run` in the one order that every backend and every run agrees on."""
    nodes = np.empty(sum(len(grown) for grown, _ in batches), NODE)
    if len(nodes) > MAX_NODES:
        raise ValueError(f"The model has {len(nodes)} nodes; the limit is {MAX_NODES}.")
    offsets = [np.zeros(1, np.int64)]
    for grown, round_roots in batches:
        roots = (round_roots[:, None] + np.arange(len(intercept))).ravel()
        start, ends = offsets[-1][-1], np.empty(len(roots), np.int64)
        _copy_breadth_first(grown, roots, thresholds, np.empty(len(grown), np.int32), nodes[start:], ends)
        offsets.append(start + ends)
    return Forest(nodes, np.concatenate(offsets), intercept)


@entry
def _copy_breadth_first(
    grown: np.ndarray, roots: np.ndarray, thresholds: np.ndarray, queue: np.ndarray, nodes: np.ndarray, ends: np.ndarray
) -> None:
    head = 0
    for tree, root in enumerate(roots):
        start, tail = head, head + 1
        queue[head] = root
        while head < tail:
            source, node = grown[queue[head]], nodes[head]
            node.feature, node.default_left = source.feature, source.default_left
            node.value, node.gain, node.cover = source.value, source.gain, source.cover
            node.left, node.threshold = -1, 0.0
            if source.left >= 0:
                node.left, node.threshold = tail - start, thresholds[source.feature, source.last_left_bin]
                queue[tail], queue[tail + 1] = source.left, source.left + 1
                tail += 2
            head += 1
        ends[tree] = head


def pack(forest: Forest, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Lay the trees out for rows of type `dtype`, so that a walk needs no test for a leaf.

    A step goes to `left`, plus 1 if `x >= threshold` or if x is NaN and `missing_right`. A leaf steps to itself.

    Returns
    -------
    steps : records of 16 bytes, of shape (n_nodes,)
    values : float64 array of shape (n_nodes,)
    roots, depths : int32 arrays of shape (n_trees,)
    """
    layout: Any = {"names": ["left", "feature_and_missing_right", "threshold"], "formats": ["u4", "u4", dtype]}
    steps = np.zeros(len(forest.nodes), np.dtype(layout | {"itemsize": 16}))
    depths = np.zeros(forest.n_trees, np.int32)
    thresholds = round_up(np.ascontiguousarray(forest.nodes["threshold"]), dtype)
    _write_steps(forest.nodes, forest.offsets, thresholds, steps, depths)
    return steps, np.ascontiguousarray(forest.nodes["value"]), forest.offsets[:-1].astype(np.int32), depths


@entry
def _write_steps(
    nodes: np.ndarray, offsets: np.ndarray, thresholds: np.ndarray, steps: np.ndarray, depths: np.ndarray
) -> None:
    for tree in range(len(depths)):
        root = offsets[tree]
        level_stop = next_level_stop = root + 1
        for index in range(root, offsets[tree + 1]):
            if index == level_stop:
                level_stop = next_level_stop
                depths[tree] += 1
            node, step = nodes[index], steps[index]
            if node.left < 0:
                step.left, step.threshold = index, np.nan
            else:
                step.left, step.threshold = root + node.left, thresholds[index]
                step.feature_and_missing_right = node.feature << 1 | node.default_left ^ 1
                next_level_stop += 2
