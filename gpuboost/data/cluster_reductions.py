import math

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.comm.row_layout import ClusterLayout, RowLayout
from gpuboost.data.reductions import accumulate_lines, fold, scan_runs, sum_lines
from gpuboost.formulas import sums
from gpuboost.utils.arrays import Array, to_host
from gpuboost.utils.grid import Grid

JOINED_VALUES = 1 << 13  # so few that it is quicker for every worker to add up all


def global_sum_lines(values: Array, backend: Backend, row_layout: RowLayout) -> Array:
    while isinstance(row_layout, ClusterLayout) and row_layout.count() > JOINED_VALUES:
        values, row_layout = _fold_together(values, backend, row_layout)
    values = row_layout.allgather_rows(values)
    return sum_lines(values, backend)


def _fold_together(values: Array, backend: Backend, row_layout: ClusterLayout) -> tuple[Array, ClusterLayout]:
    """Each worker takes an equal range of lanes, and is sent their values."""
    comm, n_lanes, ranks = row_layout.comm, -(-row_layout.count() // sums.FAN), np.arange(row_layout.comm.size)
    widths = np.diff(np.arange(comm.size + 1) * n_lanes // comm.size)
    ends = np.minimum(np.cumsum(np.tile(widths, sums.FAN)), row_layout.count())
    moved = row_layout.alltoall_rows(
        to_host(values), ClusterLayout(comm, np.tile(ranks, sums.FAN), np.diff(ends, prepend=0))
    )
    return fold(backend.put(moved), int(widths[comm.rank]), backend), ClusterLayout(comm, ranks, widths)


def global_accumulate_queries(values: Array, starts: Array, backend: Backend, row_layout: RowLayout) -> Array:
    """`accumulate_lines` over all workers' values. Returns the running sums before each of `starts`."""
    if not isinstance(row_layout, ClusterLayout):
        accumulate_lines(values, backend)
        *lines, width = values.shape
        earlier, grid = backend.xp.empty((*lines, len(starts)), np.float64), Grid(math.prod(lines), len(starts))
        backend.each(sums.take_earlier, grid, values, width, starts, len(starts), earlier)
        return earlier
    befores = _accumulate_together(values, backend, row_layout)
    earlier = backend.xp.take(values, starts - 1, axis=-1)
    openers = backend.xp.searchsorted(
        starts, backend.put(row_layout.local_starts[:-1][row_layout.sizes[row_layout.local_partitions] > 0])
    )
    earlier[..., openers] = befores
    return earlier


def _accumulate_together(values: Array, backend: Backend, row_layout: ClusterLayout) -> Array:
    """Returns the running sums before each partition here that has values.

    A partition is scanned from the start of the run that holds the value before it. Only runs' totals are shared.
    """
    xp, lines, run, pieces = backend.xp, values.shape[:-1], sums.RUN, row_layout.split(values)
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
    running, befores = xp.concatenate([xp.zeros((*lines, 2)), running], axis=-1), []  # before each run, from run -1
    for piece, padded, first_run in scanned:
        if size := piece.shape[-1]:
            padded += xp.take(running, xp.arange(padded.shape[-1]) // run + first_run + 1, axis=-1)
            piece[...] = padded[..., -size:]
            befores.append(padded[..., -size - 1])
    return xp.stack(befores, axis=-1)
