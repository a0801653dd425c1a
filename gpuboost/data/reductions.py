"""Sums and weighted means that stay on the device and have the same bits on every one."""

import math
from collections.abc import Sequence

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.comm.row_layout import LOCAL, ClusterLayout, RowLayout
from gpuboost.data.targets import Targets
from gpuboost.formulas import sums
from gpuboost.utils.arrays import Array, to_host
from gpuboost.utils.grid import Grid
from gpuboost.utils.jit import Formula

JOINED_VALUES = 1 << 13  # so few that it is quicker for every worker to add up all


def sum_lines(values: Array, backend: Backend, row_layout: RowLayout = LOCAL) -> Array:
    """The sums along the last axis of a C-ordered float64 array."""
    while isinstance(row_layout, ClusterLayout) and row_layout.count() > JOINED_VALUES:
        values, row_layout = _fold_together(values, backend, row_layout)
    values = row_layout.allgather_rows(values)
    while values.shape[-1] > 1:
        values = _fold(values, -(-values.shape[-1] // sums.FAN), backend)
    return values[..., 0]


def _fold(values: Array, n_lanes: int, backend: Backend) -> Array:
    *lines, width = values.shape
    folded = backend.xp.empty((*lines, n_lanes), np.float64)
    backend.each(sums.fold, Grid(math.prod(lines), n_lanes), values, width, n_lanes, folded)
    return folded


def _fold_together(values: Array, backend: Backend, row_layout: ClusterLayout) -> tuple[Array, ClusterLayout]:
    """Each worker takes an equal range of lanes, and is sent their values."""
    comm, n_lanes, ranks = row_layout.comm, -(-row_layout.count() // sums.FAN), np.arange(row_layout.comm.size)
    widths = np.diff(np.arange(comm.size + 1) * n_lanes // comm.size)
    ends = np.minimum(np.cumsum(np.tile(widths, sums.FAN)), row_layout.count())
    moved = row_layout.alltoall_rows(
        to_host(values), ClusterLayout(comm, np.tile(ranks, sums.FAN), np.diff(ends, prepend=0))
    )
    return _fold(backend.put(moved), int(widths[comm.rank]), backend), ClusterLayout(comm, ranks, widths)


def accumulate_lines(values: Array, backend: Backend) -> None:
    """Replace a C-ordered float64 array with its running sums along the last axis."""
    width, totals = values.shape[-1], _scan_runs(values, backend)
    if (n_runs := totals.shape[-1]) > 1:
        accumulate_lines(totals, backend)
        backend.each(sums.add_earlier_runs, Grid(values.size // width, width, cost=1), values, width, n_runs, totals)


def _scan_runs(values: Array, backend: Backend) -> Array:
    """Accumulate each run by itself, and return their totals."""
    *lines, width = values.shape
    n_runs = -(-width // sums.RUN)
    totals = backend.xp.empty((*lines, n_runs), np.float64)
    backend.each(sums.scan_run, Grid(math.prod(lines), n_runs, cost=sums.RUN), values, width, n_runs, totals)
    return totals


def accumulate_groups(values: Array, starts: Array, backend: Backend, row_layout: RowLayout) -> Array:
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
        starts, backend.put(row_layout.own_starts[:-1][row_layout.sizes[row_layout.own] > 0])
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
    for index, piece in zip(row_layout.own.tolist(), pieces, strict=True):
        start, stop = row_layout.starts[index : index + 2].tolist()
        first_run = (start - 1) // run
        head = backend.put(recent[..., ends[index] - (start - first_run * run) : ends[index]].copy())
        padded = xp.ascontiguousarray(xp.concatenate([head, piece], axis=-1))
        totals.append(_scan_runs(padded, backend)[..., start // run - first_run : stop // run - first_run])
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


class WeightedRows:
    """A `Targets` on a backend's device, in the one form that kernels read.

    Attributes
    ----------
    labels : float64 array of shape (n_columns, n_rows)
    weights : float32 array of shape (n_rows,)
    """

    def __init__(self, targets: Targets, backend: Backend) -> None:
        self.backend, self.n_columns, self.n_rows = backend, targets.n_columns, len(targets)
        self.labels = backend.xp.ascontiguousarray(backend.put(targets.labels), np.float64).reshape(
            self.n_columns, self.n_rows
        )
        is_weighted, self.row_layout = targets.weights is not None, targets.row_layout
        self.weights = backend.put(targets.weights) if is_weighted else backend.xp.ones(self.n_rows, np.float32)

    def total(self, values: Array) -> Array:
        """The weighted sums along the last axis, which is the rows."""
        return sum_lines(
            self.backend.xp.ascontiguousarray(values, np.float64) * self.weights, self.backend, self.row_layout
        )

    def known_weights(self) -> Array:
        """For each column, the weight of the rows whose label is known."""
        return self.total(~self.backend.xp.isnan(self.labels))

    def total_loss(self, loss: Formula, values: Array, settings: Array) -> Array:
        """The sums of `losses` over the rows."""
        return sum_lines(self.losses(loss, values, settings), self.backend, self.row_layout)

    def losses(self, loss: Formula, values: Array, settings: Array) -> Array:
        """Each row's weight times `loss(label, value, setting)`, or 0 where the label is not known.

        `values` has shape (..., n_outputs, n_rows). Outputs have a column of labels each or one for all, and so with
        `settings`.
        """
        terms = self.backend.xp.empty(values.shape, np.float64)
        grid = Grid(math.prod(values.shape[:-1]), self.n_rows, cost=2)
        rows = self.labels, self.n_columns, self.weights
        self.backend.each(sums.weigh_losses, grid, loss, *rows, values, self.n_rows, settings, len(settings), terms)
        return terms


def put_floats(values: Sequence[float], backend: Backend) -> Array:
    return backend.put(np.array(values, np.float64))
