"""Recomputes a model's margins on its training rows exactly as its fit had them, for continued training.

Under out-of-fold target encoding, the growers sent a row by its fold's bin, and not by the set of categories that the
model stores. To repeat that, such columns join the table as extra features, and their splits become thresholds on them.
"""

import dataclasses
from collections.abc import Iterator

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.sparse_matrix import SparseMatrix
from gpuboost.data.binning.sparse_bins import MixedBins
from gpuboost.data.dataset import Dataset
from gpuboost.data.derived.datasets import widen_own_rows
from gpuboost.data.input import tables
from gpuboost.data.input.tables import Table
from gpuboost.model.extension import check_continues, recode_forest
from gpuboost.model.model import Model
from gpuboost.training.categorical.target_encoding import Encoding
from gpuboost.trees.forest import Forest
from gpuboost.utils.arrays import Array, beside, device_of, namespace

type Folded = dict[tuple[int, int], tuple[Encoding, Array]]  # out-of-fold columns by feature and output


def add_trees(
    forest: Forest, data: Dataset, folded: Folded, backend: Backend, margins: Array, table: Table | None
) -> None:
    """Add a forest's predictions on `blocks_as_grown` to margins of shape (n_outputs, n_rows)."""
    for rows, block in blocks_as_grown(data, folded, backend, table):
        sums = backend.xp.ascontiguousarray(margins[:, rows].T)
        backend.predict(block, forest, sums)
        margins[:, rows] = sums.T


def forest_as_grown(model: Model, data: Dataset, folded: Folded) -> Forest:
    """Return the model's trees, rewritten to read the blocks of `blocks_as_grown`."""
    check_continues(model, data)
    return _split_on_bins(recode_forest(model.forest, model.categories, data.categories), folded, data.n_features)


def blocks_as_grown(
    data: Dataset, folded: Folded, backend: Backend, table: Table | None
) -> Iterator[tuple[slice, Array]]:
    """Yield the training rows in blocks, each with its slice, and with the out-of-fold columns as extra features."""
    xp = backend.xp
    for start, block in _blocks(data, table, len(folded), backend):
        rows = slice(start, start + len(block))
        if folded:
            bins = xp.stack([column[rows] for _, column in folded.values()], axis=1).astype(block.dtype)
            extra = xp.where(bins == 0, np.nan, bins)
            if isinstance(block, SparseMatrix):
                block = block.with_columns(list(range(block.width, block.width + len(folded))), extra.T)
            else:
                block = xp.ascontiguousarray(xp.concatenate([block, extra], axis=1))
        yield rows, block


def _blocks(data: Dataset, table: Table | None, n_extra: int, backend: Backend) -> Iterator[tuple[int, Array]]:
    """Yield each block's first row and its values: from `table` if there is one, or else rebuilt from the bins."""
    if table is not None:
        table = widen_own_rows(table, data)
        rows = data.targets.rows
        with device_of(table.location):
            rows = None if rows is None else beside(rows, table.location)
        yield from table.blocks(backend, rows, extra=8 * (n_extra + 1))
    elif isinstance(data.bins, MixedBins):  # finding some rows takes as long as finding all
        yield from data.table().blocks(backend, extra=8 * (n_extra + 1))
    else:
        step = max(tables.BLOCK_BYTES // (8 * (data.n_features + n_extra)), 1)
        for start in range(0, data.n_rows, step):
            with device_of(data.location):
                part = data.table(namespace(data.location).arange(start, min(start + step, data.n_rows)))
            yield start, part.prepare(part.values, backend)


def _split_on_bins(forest: Forest, folded: Folded, n_features: int) -> Forest:
    """Turn each split on a set that an out-of-fold column could have made into a threshold on that column."""
    nodes = forest.nodes.copy()
    outputs = forest.tree_of_node % forest.n_outputs  # trees with vector leaves use the outputs' columns in turn
    set_splits = np.flatnonzero(nodes["set"] >= 0)
    for extra, ((feature, output), (encoding, _)) in enumerate(folded.items()):
        splits = set_splits[(forest.nodes["feature"][set_splits] == feature) & (outputs[set_splits] == output)]
        keys, key_of_node = np.unique(2 * nodes["set"][splits] + nodes["default_left"][splits], return_inverse=True)
        last_left_bins = np.full(len(keys), -1)
        for position, key in enumerate(keys.tolist()):
            set_index, default_left = divmod(key, 2)
            chosen = forest.sets[set_index]
            last_left_bin = int(encoding.bins[~chosen.members(len(encoding.bins))].max(initial=0))
            if encoding.right_of(last_left_bin, bool(default_left)) == chosen:
                last_left_bins[position] = last_left_bin
        found = last_left_bins[key_of_node]
        splits = splits[found >= 0]
        found = found[found >= 0]
        nodes["feature"][splits] = n_features + extra
        nodes["set"][splits] = -1
        nodes["threshold"][splits] = found + 0.5
    return dataclasses.replace(forest, nodes=nodes)
