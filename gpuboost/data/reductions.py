"""Sums and weighted means that stay on the device and have the same bits on every one."""

import math

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.formulas import sums
from gpuboost.utils.arrays import Array
from gpuboost.utils.grid import Grid


def sum_lines(values: Array, backend: Backend) -> Array:
    """The sums along the last axis of a C-ordered float64 array."""
    while values.shape[-1] > 1:
        values = fold(values, -(-values.shape[-1] // sums.FAN), backend)
    return values[..., 0]


def fold(values: Array, n_lanes: int, backend: Backend) -> Array:
    *lines, width = values.shape
    folded = backend.xp.empty((*lines, n_lanes), np.float64)
    backend.each(sums.fold, Grid(math.prod(lines), n_lanes), values, width, n_lanes, folded)
    return folded


def accumulate_lines(values: Array, backend: Backend) -> None:
    """Replace a C-ordered float64 array with its running sums along the last axis."""
    width, totals = values.shape[-1], scan_runs(values, backend)
    if (n_runs := totals.shape[-1]) > 1:
        accumulate_lines(totals, backend)
        backend.each(sums.add_earlier_runs, Grid(values.size // width, width, cost=1), values, width, n_runs, totals)


def scan_runs(values: Array, backend: Backend) -> Array:
    """Accumulate each run by itself, and return their totals."""
    *lines, width = values.shape
    n_runs = -(-width // sums.RUN)
    totals = backend.xp.empty((*lines, n_runs), np.float64)
    backend.each(sums.scan_run, Grid(math.prod(lines), n_runs, cost=sums.RUN), values, width, n_runs, totals)
    return totals
