"""Sorts the entries of sparse columns by their bins."""

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.sparse_columns import SparseBins, SparseColumns
from gpuboost.backends.sparse_matrix import SparseMatrix
from gpuboost.formulas.cuts import MAX_BINS
from gpuboost.formulas.sparse import sort_by_bin
from gpuboost.utils.arrays import Array, on_gpu
from gpuboost.utils.grid import Grid

MAX_LANES = 1 << 14  # columns that the CPU sorts at once
SORT_BYTES = 64 << 20  # of entries that a GPU sorts at once; the sort takes about six times as much


def sort_entries(sparse: SparseBins | None, columns: np.ndarray, backend: Backend) -> SparseColumns:
    """Prepare sparse bins for a grower, by adding a copy of each column's entries in stable order of their bins.

    `columns` gives each one's index among all columns of the table. None stands for a table with no sparse columns.
    """
    xp = backend.xp
    if sparse is None:
        sparse = SparseBins(xp.zeros(1, np.int64), *(xp.empty(0, dtype) for dtype in (np.int32, np.uint8, np.uint8)))
    if not on_gpu(sparse.rows) and max(sparse.bins.max(initial=0), sparse.common_bins.max(initial=0)) <= 1:
        # A one-hot column's entries all have the same bin, so they need no sorted copy.
        return SparseColumns(*sparse, sparse.rows, sparse.bins, backend.put(columns.astype(np.int32)))
    ordered = xp.empty(len(sparse.rows), np.int32), xp.empty(len(sparse.rows), np.uint8)
    if on_gpu(sparse.rows):
        _radix_sort(sparse, *ordered, backend)
    elif n_lanes := min(len(columns), MAX_LANES):
        grid = Grid(n_lanes, cost=1 + 4 * len(sparse.rows) // n_lanes)
        places = xp.empty(n_lanes * MAX_BINS, np.int64)
        backend.each(
            sort_by_bin, grid, n_lanes, len(columns), sparse.starts, sparse.rows, sparse.bins, places, *ordered
        )
    return SparseColumns(*sparse, *ordered, backend.put(columns.astype(np.int32)))


def _radix_sort(sparse: SparseBins, sorted_rows: Array, sorted_bins: Array, backend: Backend) -> None:
    """Sort many columns at once by column and bin. The CPU's counting sort would give a column to one GPU thread."""
    if not len(sparse.rows):
        return
    columns = SparseMatrix(sparse.starts, sparse.rows, sparse.bins, width=0)
    start = 0
    for _, block in columns.blocks(SORT_BYTES, max_rows=2**31 // MAX_BINS):
        order = backend.xp.argsort(block.owners() * MAX_BINS + block.values, kind="stable")
        entries = slice(start, start + len(order))
        sorted_rows[entries], sorted_bins[entries] = block.indices[order], block.values[order]
        start = entries.stop
