"""Which leaf each row reaches, by the prediction kernels: every tree is its own output, and a leaf adds its index."""

import numpy as np

from gpuboost.arrays import Array
from gpuboost.backends.protocol import Backend
from gpuboost.data import tables
from gpuboost.data.tables import Table
from gpuboost.model.forest import Forest

GROUP_TREES = 256


def find_leaves(table: Table, forest: Forest, backend: Backend) -> Array:
    """Int32 indices within each tree, of shape (n_rows, n_trees), on the backend's device."""
    groups = {}
    for first in range(0, forest.n_trees, GROUP_TREES):
        count = min(GROUP_TREES, forest.n_trees - first)
        group = groups[first] = forest.trees(first, first + count, np.zeros(count))
        group.nodes["value"] = group.index_in_tree

    leaves = backend.xp.empty((len(table.values), forest.n_trees), np.int32)
    step = max(tables.BLOCK_BYTES // (8 * GROUP_TREES), 1)
    for start, block in table.blocks(backend):
        for skipped in range(0, len(block), step):
            part = block[skipped : skipped + step]
            for first, group in groups.items():
                found = backend.xp.zeros((len(part), group.n_trees), np.float64)
                backend.predict(part, group, found)
                leaves[start + skipped :][: len(part), first : first + group.n_trees] = found
    return leaves
