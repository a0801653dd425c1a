"""Chooses the sparse columns that get histograms, and lays those out. Their entries must far outnumber their bins.

A node's histogram is one float64 array with a *cell* for each bin but the common one, whose sums are the node's minus
all the others. A cell holds g and h, and the number of rows if they are counted. For a column of 4 bins whose common
bin is 1, and then one of 2 bins whose common bin is 0::

    | bin 0 | bin 2 | bin 3 || bin 1 |
    | g  h  | g  h  | g  h  || g  h  |      first_cells = [0, 6, 8]
"""

from typing import NamedTuple

import numpy as np

from gpuboost.backends.job import Job
from gpuboost.utils.arrays import to_host

CELL_ENTRIES = 6  # searching a cell in every node costs about as much as scanning this many entries
SCAN_ENTRIES = 3  # what starting to scan a column costs
MARKED_ROWS = 2  # a scan first marks every row, and this many cost as much as an entry
LEVEL_CELLS = 2  # for each entry: a level whose histograms would have more is scanned
SMALLEST_POOL_BYTES = 256 << 20


class CellPlan(NamedTuple):
    """Which sparse columns get histograms, where each lies, and for how many nodes there is room."""

    order: np.ndarray  # int32 (n_sparse,): the chosen columns, by falling entries a cell, and then the others
    first_cells: np.ndarray  # int64 (n_chosen + 1,), counted in channels
    n_channels: int
    n_slots: int  # histograms that there is room for; a level with more nodes scans all columns

    @property
    def n_chosen(self) -> int:
        return len(self.first_cells) - 1

    @property
    def size(self) -> int:
        return int(self.first_cells[-1])


def plan_cells(job: Job) -> CellPlan:
    """Choose and lay out the sparse columns that get histograms."""
    n_cells = job.columns["n_bins"][to_host(job.sparse.columns)].astype(np.int64) - 1
    n_entries, n_channels = np.diff(to_host(job.sparse.starts)), 2 + job.counts_rows
    excess = CELL_ENTRIES * n_cells - (n_entries + SCAN_ENTRIES)
    is_chosen = excess <= 0
    if excess[~is_chosen].sum() <= job.n_rows // MARKED_ROWS:
        is_chosen[:] = True
    order = np.lexsort([n_cells / (n_entries + 1), ~is_chosen]).astype(np.int32)
    first_cells = n_channels * np.append(0, n_cells[order[: is_chosen.sum()]].cumsum())
    size, total = max(int(first_cells[-1]), 1), int(n_entries[is_chosen].sum())
    useful = job.n_trees * LEVEL_CELLS * (total + job.n_rows) * n_channels // size
    n_slots = min(2 * job.widest_level, useful, max(SMALLEST_POOL_BYTES // 8, total) // size)
    return CellPlan(
        order, first_cells, n_channels, n_slots if total and size < 2**32 and job.worker_rows is None else 0
    )
