"""Lays a forest out for walking one row through many trees at once.

A row is first copied into *cells*, one for each way in which a split reads a feature. A cell already holds what a
missing value means to its splits, so a step is one comparison and has no branch::

    node = node.left + (cells[node.cell] >= node.threshold)

A leaf is its own left child and reads cell 0, which is NaN. So trees of any depth can take their steps together.
"""

from typing import NamedTuple

import numpy as np

from gpuboost.trees.forest import Forest

# The last three fields share eight bytes, so that a node fills a quarter of a cache line and a leaf holds its value.
STEP = np.dtype(
    {
        "names": ["left", "cell", "threshold", "value", "start"],
        "formats": ["u4", "u4", "f8", "f8", "i8"],  # `start` is a set's place in `set_bits`, or a leaf's in `vectors`
        "offsets": [0, 4, 8, 8, 8],
    }
)
CELL = np.dtype(
    [
        ("feature", "u4"),
        ("missing_right", "u4"),  # 1 if a missing value goes right
        ("set_mask", "i8"),  # -1 if the cell's splits are on categories, and otherwise 0
    ]
)
TREE = np.dtype([("root", "u4"), ("depth", "u4")])
STACK_CELLS = 512  # the kernel keeps so many on its stack, which spares a request an allocation

# A byte before each set serves missing values: they read its bit 0 to go left, or its bit 1 to go right.
MISSING_BITS = bytes([0b10])
FIRST_CODE = 8


class Layout(NamedTuple):
    """The arrays that a walk reads. No walk writes to them, so threads share them."""

    steps: np.ndarray  # STEP (n_nodes,)
    cells: np.ndarray  # CELL (n_cells,), with those for categories last
    set_bits: np.ndarray  # uint8; empty if there are no sets
    vectors: np.ndarray  # float64 (n_leaves, n_outputs) if leaves hold vectors, and otherwise (0, 0)
    adds_in_float32: bool


def lay_out(forest: Forest) -> tuple[Layout, np.ndarray]:
    """Return the forest's layout, and a `TREE` for each of its trees."""
    nodes = forest.nodes
    lefts = np.ascontiguousarray(nodes["left"])
    is_split = lefts >= 0
    steps = np.empty(len(nodes), STEP)
    roots = np.repeat(forest.offsets[:-1].astype(np.int32), np.diff(forest.offsets))
    steps["left"] = np.where(is_split, roots + lefts, np.arange(len(nodes), dtype=np.int32))
    steps["threshold"] = np.where(is_split, nodes["threshold"], nodes["value"])
    cells, steps["cell"] = _assign_cells(nodes, is_split)

    sets = [MISSING_BITS + chosen.bits for chosen in forest.sets]
    if sets:
        users = np.flatnonzero(nodes["set"] >= 0)
        steps["start"][users] = 8 * np.cumsum([0, *map(len, sets)])[nodes["set"][users]]
    vectors = np.empty((0, 0))
    if forest.leaf_vectors is not None:
        vectors = np.ascontiguousarray(forest.leaf_vectors, np.float64)
        steps["start"][~is_split] = np.arange(len(vectors))

    trees = np.empty(forest.n_trees, TREE)
    trees["root"] = forest.offsets[:-1]
    trees["depth"] = _depths(is_split, forest.offsets)
    return Layout(steps, cells, np.frombuffer(b"".join(sets), np.uint8), vectors, forest.adds_in_float32), trees


def _assign_cells(nodes: np.ndarray, is_split: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a `CELL` for the leaves and for each way in which splits read a feature, and each node's cell."""
    features = np.ascontiguousarray(nodes["feature"])
    shape = 2, int(features.max(initial=0)) + 1, 2  # is it on categories, the feature, does a missing value go right
    ways = ((nodes["set"] >= 0) * np.int32(shape[1]) + features) * 2 + (1 - nodes["default_left"])
    keys = np.where(is_split, ways + 1, 0)
    is_used = np.zeros(np.prod(shape) + 1, bool)
    is_used[keys] = is_used[0] = True
    cells = np.zeros(is_used.sum(), CELL)
    is_set, cells["feature"][1:], cells["missing_right"][1:] = np.unravel_index(np.flatnonzero(is_used[1:]), shape)
    cells["set_mask"][1:] = -is_set
    return cells, (np.cumsum(is_used, dtype=np.int32) - 1)[keys]


def _depths(is_split: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return each tree's depth. In breadth-first order, a level ends after the children of all the splits above it."""
    splits_before = np.zeros(len(is_split) + 1, np.int32)
    np.cumsum(is_split, out=splits_before[1:])
    roots = offsets[:-1]
    depths = np.zeros(len(offsets) - 1, np.int64)
    level_stops = roots + 1
    while (is_deeper := level_stops < offsets[1:]).any():
        depths += is_deeper
        level_stops = roots + 1 + 2 * (splits_before[level_stops] - splits_before[roots])
    return depths
