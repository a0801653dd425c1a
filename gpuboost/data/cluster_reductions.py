"""The sums and prefix sums of `reductions`, over values that several workers hold.

They add in the same order as one process would, so the bits do not depend on how the rows are distributed. They also
work in one process, whose layout is `LOCAL`.
"""

import math

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.comm.row_layout import ClusterLayout, RowLayout
from gpuboost.data.reductions import accumulate_lines, fold, scan_runs, sum_lines
from gpuboost.formulas import sums
from gpuboost.utils.arrays import Array, ceil_div, to_host
from gpuboost.utils.grid import Grid

JOINED_VALUES = 1 << 13  # so few that it is quicker for every worker to add up all


def global_sum_lines(values: Array, backend: Backend, row_layout: RowLayout) -> Array:
    """Return `sum_lines` of all workers' values, whose last axis is distributed as `row_layout` says."""
    while isinstance(row_layout, ClusterLayout) and row_layout.count() > JOINED_VALUES:
        values, row_layout = _global_fold(values, backend, row_layout)
    values = row_layout.allgather_rows(values)
    return sum_lines(values, backend)


def _global_fold(values: Array, backend: Backend, row_layout: ClusterLayout) -> tuple[Array, ClusterLayout]:
    """Do one level of the tree reduction, and return this worker's lanes with their layout.

    Each worker takes an equal range of lanes, and gets their values by an all-to-all exchange.
    """
    comm = row_layout.comm
    n_lanes = ceil_div(row_layout.count(), sums.FAN)
    ranks = np.arange(comm.size)
    widths = np.diff(np.arange(comm.size + 1) * n_lanes // comm.size)
    ends = np.minimum(np.cumsum(np.tile(widths, sums.FAN)), row_layout.count())
    moved = row_layout.alltoall_rows(
        to_host(values), ClusterLayout(comm, np.tile(ranks, sums.FAN), np.diff(ends, prepend=0))
    )
    return fold(backend.put(moved), int(widths[comm.rank]), backend), ClusterLayout(comm, ranks, widths)


def global_accumulate_queries(values: Array, starts: Array, backend: Backend, row_layout: RowLayout) -> Array:
    """Replace values with their running sums over all workers, and return the sums before each query.

    Parameters
    ----------
    values : C-ordered float64 array of shape (..., width)
    starts : int64 array of shape (n_queries,)
        Where each of this worker's queries begins in the last axis. No query spans partitions.
    backend : Backend
    row_layout : RowLayout
        How the last axis is distributed.

    Returns
    -------
    float64 array of shape (..., n_queries)
    """
    if not isinstance(row_layout, ClusterLayout):
        accumulate_lines(values, backend)
        *lines, width = values.shape
        earlier = backend.xp.empty((*lines, len(starts)), np.float64)
        grid = Grid(math.prod(lines), len(starts))
        backend.each(sums.take_earlier, grid, values, width, starts, len(starts), earlier)
        return earlier
    sums_before = _global_accumulate(values, backend, row_layout)
    earlier = backend.xp.take(values, starts - 1, axis=-1)
    first_queries = backend.xp.searchsorted(
        starts, backend.put(row_layout.local_starts[:-1][row_layout.sizes[row_layout.local_partitions] > 0])
    )
    earlier[..., first_queries] = sums_before
    return earlier


def _global_accumulate(values: Array, backend: Backend, row_layout: ClusterLayout) -> Array:
    """Accumulate in place, and return the running sums before each of this worker's partitions that has values.

    A partition is scanned from the start of the run that holds the value before it, so workers exchange only the last
    `sums.RUN` values of each partition, and the runs' totals.
    """
    xp, run = backend.xp, sums.RUN
    lines = values.shape[:-1]
    pieces = row_layout.split(values)
    tails = row_layout.allgather_partitions([to_host(piece[..., -run:].copy()) for piece in pieces])
    # A run of zeros stands before the first.
    recent = np.concatenate([np.zeros((*lines, run)), *tails], axis=-1)
    ends = np.cumsum([run, *(tail.shape[-1] for tail in tails)])
    scanned, totals = [], []
    for index, piece in zip(row_layout.local_partitions.tolist(), pieces, strict=True):
        start, stop = row_layout.starts[index : index + 2].tolist()
        first_run = (start - 1) // run
        head = backend.put(recent[..., ends[index] - (start - first_run * run) : ends[index]].copy())
        padded = xp.ascontiguousarray(xp.concatenate([head, piece], axis=-1))
        totals.append(scan_runs(padded, backend)[..., start // run - first_run : stop // run - first_run])
        scanned.append((piece, padded, first_run))
    runs = ClusterLayout(row_layout.comm, row_layout.owners, np.diff(row_layout.starts // run))
    running = runs.allgather_rows(xp.concatenate(totals, axis=-1))
    if running.size:
        accumulate_lines(running, backend)
    running = xp.concatenate([xp.zeros((*lines, 2)), running], axis=-1)  # before each run, from run -1
    sums_before = []
    for piece, padded, first_run in scanned:
        if size := piece.shape[-1]:
            padded += xp.take(running, xp.arange(padded.shape[-1]) // run + first_run + 1, axis=-1)
            piece[...] = padded[..., -size:]
            sums_before.append(padded[..., -size - 1])
    return xp.stack(sums_before, axis=-1)
