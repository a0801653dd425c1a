"""Float64 sums and prefix sums that stay on the device, and have the same bits on every device.

Floating-point addition depends on its order, so these functions fix an order that depends only on the number of values.
A *line* is a vector along an array's last axis. `cluster_reductions` keeps the same order across workers.
"""

import math

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.formulas import sums
from gpuboost.utils.arrays import Array, ceil_div
from gpuboost.utils.grid import Grid


def sum_lines(values: Array, backend: Backend) -> Array:
    """Return the sums along the last axis of a C-ordered float64 array, by a tree reduction."""
    while values.shape[-1] > 1:
        values = fold(values, ceil_div(values.shape[-1], sums.FAN), backend)
    return values[..., 0]


def fold(values: Array, n_lanes: int, backend: Backend) -> Array:
    """Do one level of the tree reduction: lane i of a line gets the sum of its values i, i + n_lanes, ..."""
    *lines, width = values.shape
    folded = backend.xp.empty((*lines, n_lanes), np.float64)
    backend.each(sums.fold, Grid(math.prod(lines), n_lanes), values, width, n_lanes, folded)
    return folded


def accumulate_lines(values: Array, backend: Backend) -> None:
    """Replace a C-ordered float64 array with its running sums along the last axis, by a blocked prefix scan."""
    totals = scan_runs(values, backend)
    width, n_runs = values.shape[-1], totals.shape[-1]
    if n_runs > 1:
        accumulate_lines(totals, backend)
        backend.each(sums.add_earlier_runs, Grid(values.size // width, width, cost=1), values, width, n_runs, totals)


def scan_runs(values: Array, backend: Backend) -> Array:
    """Replace each run of `sums.RUN` values with its own running sums, and return the runs' totals."""
    *lines, width = values.shape
    n_runs = ceil_div(width, sums.RUN)
    totals = backend.xp.empty((*lines, n_runs), np.float64)
    backend.each(sums.scan_run, Grid(math.prod(lines), n_runs, cost=sums.RUN), values, width, n_runs, totals)
    return totals


def add_in_order(terms: np.ndarray) -> np.ndarray:
    """Add a host array's lines from first value to last. `sum` promises no order, so its bits may vary by processor."""
    return np.cumsum(terms, axis=-1)[..., -1]
