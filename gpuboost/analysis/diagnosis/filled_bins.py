"""The histograms of leaves' sparse columns, without their empty bins, made by a library sort. It suits a GPU."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuboost.analysis.diagnosis.replay import Stretch
from gpuboost.backends.sparse_columns import SparseColumns
from gpuboost.backends.sparse_matrix import SparseMatrix
from gpuboost.formulas.cuts import MAX_BINS
from gpuboost.utils.arrays import Array, namespace

SORTED_ENTRIES = 1 << 23  # at once, of all trees together; each takes about 100 bytes


class FilledBins(NamedTuple):
    """The bins that hold any entry, by leaf, column and bin. Those of one leaf and column are a histogram."""

    starts: Array  # int64 (n_histograms + 1,)
    keys: Array  # int64 (n_bins,): (slot * n_sparse + column) * MAX_BINS + bin
    cells: Array  # int64 (n_bins, 3): G, H and rows


def list_filled_bins(stretch: Stretch, slots: Array, sparse: SparseColumns) -> Iterator[FilledBins]:
    """Some columns at a time. `slots` numbers the nodes to search. It has -1 for the others, and at index -1."""
    xp, n_trees = namespace(slots), stretch.forest.n_trees
    if not len(sparse.rows):
        return
    row_slots, terms = slots[stretch.leaves[:n_trees]], stretch.terms.reshape(-1, 2)
    columns = SparseMatrix(sparse.starts, sparse.sorted_rows, sparse.sorted_bins, width=0)
    for first, block in columns.blocks(5 * SORTED_ENTRIES // n_trees):  # an entry has 5 bytes there
        entry_slots = xp.take(row_slots, block.indices, axis=1).reshape(-1)
        kept = xp.flatnonzero(entry_slots >= 0)
        if not len(kept):
            continue
        kept = kept[xp.argsort(entry_slots[kept], kind="stable")]  # which keeps columns and bins in order
        trees, entries = kept // len(block.indices), kept % len(block.indices)
        histograms = entry_slots[kept].astype(np.int64) * len(columns) + (first + block.owners()[entries])
        keys, places = histograms * MAX_BINS + block.values[entries], stretch.places[trees, block.indices[entries]]
        bounds = _bounds_of_runs(keys)
        sums = [_sum_runs(terms[places, channel], bounds) for channel in range(2)]
        keys, cells = keys[bounds[:-1]], xp.ascontiguousarray(xp.stack([*sums, xp.diff(bounds)], axis=1))
        yield FilledBins(_bounds_of_runs(keys // MAX_BINS), keys, cells)


def _bounds_of_runs(keys: Array) -> Array:
    """Where each run of equal keys starts, and where the last ends."""
    xp = namespace(keys)
    is_bound = xp.ones(len(keys) + 1, bool)
    is_bound[1:-1] = keys[1:] != keys[:-1]
    return xp.flatnonzero(is_bound)


def _sum_runs(values: Array, bounds: Array) -> Array:
    """Differences of running sums, which undo any overflow."""
    xp = namespace(values)
    return xp.diff(xp.concatenate([xp.zeros(1, np.int64), xp.cumsum(values)[bounds[1:] - 1]]))
