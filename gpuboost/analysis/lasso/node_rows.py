"""Find which rows of a table reach each node of a forest. Call everything here inside `backend.active()`."""

import numpy as np

from gpuboost.analysis.lasso.formulas.bitsets import sum_by_leaf
from gpuboost.analysis.lasso.row_sets import to_fixed_point
from gpuboost.backends.protocol import Backend
from gpuboost.data.input.tables import Table
from gpuboost.trees.forest import Forest, split_levels
from gpuboost.utils.arrays import Array, to_host
from gpuboost.utils.grid import Grid

GROUP_TREES = 64
BUSY_SHARDS = 64  # of all trees together, to keep every core busy
MAX_SHARD_SUMS = 1 << 24


class NodeRows:
    """The rows of every node, stored as each row's leaf in each tree.

    Leaves are numbered from left to right, so a node holds the rows whose leaf lies in a span.

    It keeps one small integer for each tree and row. The table must have the forest's category codes.
    """

    def __init__(self, forest: Forest, table: Table, backend: Backend) -> None:
        self.backend = backend
        self._trees = forest.tree_of_node
        self._firsts, self._counts = _leaf_spans(forest)
        sizes = self._counts[forest.offsets[:-1]]
        self._starts = np.concatenate([[0], np.cumsum(sizes)])
        self._leaves = backend.xp.empty((forest.n_trees, table.n_rows), np.min_scalar_type(sizes.max(initial=0)))
        for first in range(0, forest.n_trees, GROUP_TREES):
            stop = min(first + GROUP_TREES, forest.n_trees)
            group = forest.trees(first, stop, np.zeros(stop - first))
            group.nodes["value"] = self._firsts[forest.offsets[first] : forest.offsets[stop]]
            for start, block in table.blocks(backend, extra=64 * GROUP_TREES):  # small blocks transpose in the cache
                found = backend.xp.zeros((len(block), group.n_trees), np.float64)
                backend.predict(block, group, found)
                self._leaves[first:stop, start : start + len(block)] = found.astype(self._leaves.dtype).T

    def mark(self, nodes: list[int]) -> Array:
        """Return whether each row reaches each of some nodes: bools of shape (len(nodes), n_rows)."""
        put = self.backend.put
        dtype = self._leaves.dtype
        firsts, counts = (put(values[nodes, None].astype(dtype)) for values in (self._firsts, self._counts))
        return self._leaves[put(self._trees[nodes])] - firsts < counts  # what lies before the span wraps around

    def sums(self, values: Array) -> np.ndarray:
        """Return for each node the sum of its rows' values. Nodes with the same rows get the same bits."""
        backend = self.backend
        n_trees, n_rows = self._leaves.shape
        n_leaves = int(self._starts[-1])
        numbers, unit = to_fixed_point(values, backend)
        n_shards = min(BUSY_SHARDS // (n_trees + 1), n_rows // 64, MAX_SHARD_SUMS // (n_leaves + 1)) + 1
        sums = backend.xp.zeros((n_shards, n_leaves), np.int64)
        grid = Grid(n_trees, n_shards, cost=n_rows // n_shards, team_steps=n_rows // n_shards)
        backend.each(
            sum_by_leaf, grid, self._leaves, n_rows, n_shards, numbers, backend.put(self._starts), n_leaves, sums
        )
        running = np.concatenate([[0], np.cumsum(to_host(sums.sum(axis=0)))])  # differences undo any overflow
        firsts = self._starts[self._trees] + self._firsts
        return (running[firsts + self._counts] - running[firsts]) * unit


def fill_covers(forest: Forest, table: Table, hessians: Array, backend: Backend) -> None:
    """Give a new forest's nodes their covers, and its splits their gain and the mean value of their rows.

    `hessians` is float64 of shape (n_outputs, n_rows) on the device. A node that no row reaches has a cover of 0.
    A tree's splits share its gain evenly, because the order of a rule's conditions means nothing.
    """
    covers = forest.nodes["cover"]
    values = forest.nodes["value"]
    n_outputs = forest.n_outputs
    step = GROUP_TREES * n_outputs
    for first in range(0, forest.n_trees, step):
        group = forest.trees(first, min(first + step, forest.n_trees), forest.intercept)
        rows = NodeRows(group, table, backend)
        outputs = group.tree_of_node % n_outputs
        for output in range(n_outputs):
            nodes = np.flatnonzero(outputs == output)
            covers[forest.offsets[first] + nodes] = rows.sums(hessians[output])[nodes]
    gains = np.zeros(len(values))
    trees = forest.tree_of_node
    for splits, lefts in reversed(list(split_levels(forest))):
        fractions = covers[lefts + 1] / np.where(covers[splits] > 0, covers[splits], 1)
        steps = values[lefts + 1] - values[lefts]
        values[splits] = values[lefts] + fractions * steps
        gains[splits] = covers[lefts] * fractions * steps * steps / 2
    splits = np.flatnonzero(forest.nodes["left"] >= 0)
    forest.nodes["gain"][splits] = np.bincount(trees, gains)[trees[splits]] / np.bincount(trees[splits])[trees[splits]]


def _leaf_spans(forest: Forest) -> tuple[np.ndarray, np.ndarray]:
    """Return each node's first leaf within its tree, and its number of leaves."""
    levels = list(split_levels(forest))
    firsts = np.zeros(len(forest.nodes), np.int64)
    counts = np.ones(len(forest.nodes), np.int64)
    for splits, lefts in reversed(levels):
        counts[splits] = counts[lefts] + counts[lefts + 1]
    for splits, lefts in levels:
        firsts[lefts], firsts[lefts + 1] = firsts[splits], firsts[splits] + counts[lefts]
    return firsts, counts
