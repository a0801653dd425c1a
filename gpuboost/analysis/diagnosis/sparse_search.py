"""Launch the split search on the sparse columns of leaves: by linked lists on the CPU, and by sorting on a GPU."""

from collections.abc import Iterator

import numpy as np

from gpuboost.analysis.diagnosis.formulas.leaf_entries import (
    Entries,
    FilledBins,
    LeafLists,
    search_filled_bins,
    search_sparse_leaves,
)
from gpuboost.analysis.diagnosis.formulas.leaf_search import Search
from gpuboost.analysis.diagnosis.replay import RoundBatch
from gpuboost.backends.protocol import Backend
from gpuboost.backends.sparse_matrix import SparseMatrix
from gpuboost.formulas.cuts import MAX_BINS
from gpuboost.utils.arrays import Array, namespace
from gpuboost.utils.grid import Grid

SORTED_ENTRIES = 1 << 23  # at once, of all trees together; each takes about 100 bytes


def search_by_lists(search: Search, batch: RoundBatch, entries: Entries, sums: Array, backend: Backend) -> None:
    """Fill `search.scores` by linking each column's entries into a list for each leaf."""
    heads = backend.xp.full(search.scores.shape[:2], -1, np.int64)
    links = backend.xp.empty((batch.forest.n_trees, len(entries.rows)), np.int64)
    lists = LeafLists(_number_slots(batch, search.leaves), heads, links)
    n_teams = int(search.sizes["n_teams"][0])
    grid = Grid(n_teams, cost=16 * links.size // n_teams + 1)
    backend.each(search_sparse_leaves, grid, search, batch.grouped, entries, lists, sums)


def search_by_sorting(search: Search, batch: RoundBatch, entries: Entries, backend: Backend) -> None:
    """Fill `search.scores`, which has one part, from histograms that a library sort makes."""
    for filled in _list_filled_bins(batch, backend.put(_number_slots(batch, search.leaves)), entries):
        n_histograms = len(filled.starts) - 1
        sums = backend.xp.empty(3 * (len(filled.keys) + n_histograms), np.int64)
        backend.each(search_filled_bins, n_histograms, search, entries, filled, sums)


def _number_slots(batch: RoundBatch, leaves: np.ndarray) -> np.ndarray:
    """Return each node's index in `leaves`, or -1. One more -1 at the end serves the rows that were not drawn."""
    slots = np.full(len(batch.forest.nodes) + 1, -1, np.int32)
    slots[leaves["node"]] = np.arange(len(leaves))
    return slots


def _list_filled_bins(batch: RoundBatch, slots: Array, entries: Entries) -> Iterator[FilledBins]:
    """Yield the leaves' histograms without their empty bins, some columns at a time."""
    if not len(entries.rows):
        return
    xp = namespace(slots)
    n_trees = batch.forest.n_trees
    row_slots = slots[batch.grouped.leaves[:n_trees]]
    terms = batch.grouped.terms.reshape(-1, 2)
    columns = SparseMatrix(entries.starts, entries.rows, entries.bins, width=0)
    for first, block in columns.blocks(5 * SORTED_ENTRIES // n_trees):  # an entry has 5 bytes there
        entry_slots = xp.take(row_slots, block.indices, axis=1).reshape(-1)
        kept = xp.flatnonzero(entry_slots >= 0)
        if not len(kept):
            continue
        kept = kept[xp.argsort(entry_slots[kept], kind="stable")]  # which keeps columns and bins in order
        trees = kept // len(block.indices)
        in_block = kept % len(block.indices)
        histograms = entry_slots[kept].astype(np.int64) * len(columns) + (first + block.owners()[in_block])
        keys = histograms * MAX_BINS + block.values[in_block]
        places = batch.grouped.places[trees, block.indices[in_block]]
        bounds = _bounds_of_runs(keys)
        sums = [_sum_runs(terms[places, channel], bounds) for channel in range(2)]
        cells = xp.ascontiguousarray(xp.stack([*sums, xp.diff(bounds)], axis=1))
        keys = keys[bounds[:-1]]
        yield FilledBins(_bounds_of_runs(keys // MAX_BINS), keys, cells)


def _bounds_of_runs(keys: Array) -> Array:
    """Return where each run of equal keys starts, and where the last ends."""
    xp = namespace(keys)
    is_bound = xp.ones(len(keys) + 1, bool)
    is_bound[1:-1] = keys[1:] != keys[:-1]
    return xp.flatnonzero(is_bound)


def _sum_runs(values: Array, bounds: Array) -> Array:
    """Sum each run as a difference of running sums, which undoes any overflow."""
    xp = namespace(values)
    return xp.diff(xp.concatenate([xp.zeros(1, np.int64), xp.cumsum(values)[bounds[1:] - 1]]))
