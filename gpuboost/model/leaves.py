"""Which leaf each row reaches, by the prediction kernels: every tree is its own output, and a leaf adds its index."""

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.data.input.tables import Table
from gpuboost.model.prediction import map_rows
from gpuboost.trees.forest import Forest
from gpuboost.utils.arrays import Array

GROUP_TREES = 256


def find_leaves(table: Table, forest: Forest, backend: Backend) -> Array:
    """Int32 indices within each tree, of shape (n_rows, n_trees), beside the table."""
    groups = {}
    for first in range(0, forest.n_trees, GROUP_TREES):
        count = min(GROUP_TREES, forest.n_trees - first)
        group = groups[first] = forest.trees(first, first + count, np.zeros(count))
        group.nodes["value"] = group.index_in_tree

    def write(_: slice, block: Array, leaves: Array) -> None:
        for first, group in groups.items():
            found = backend.xp.zeros((len(block), group.n_trees), np.float64)
            backend.predict(block, group, found)
            leaves[:, first : first + group.n_trees] = found

    return map_rows(write, table, forest.n_trees, np.dtype(np.int32), backend, 8 * min(GROUP_TREES, forest.n_trees))
