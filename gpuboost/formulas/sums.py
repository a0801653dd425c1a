"""Kernels for float64 sums and running sums that give the same bits on every device.

Floating-point sums depend on their order, so these add in an order that depends only on the number of values. `values`
is a matrix of `width` columns, and each of its rows (a *line*) is summed apart.
"""

import numpy as np

from gpuboost.utils.jit import Formula, formula

FAN = 16  # values that `fold` adds into one
RUN = 64  # values that `scan_run` adds in sequence


@formula
def fold(line: int, lane: int, values: np.ndarray, width: int, n_lanes: int, sums: np.ndarray) -> None:
    """Add up every `n_lanes`-th value of a line, from `lane` on. This is one level of a tree reduction.

    Neighbouring lanes read neighbouring values, which suits both a GPU and SIMD.
    """
    total = 0.0
    for step in range(FAN):
        place = step * n_lanes + lane
        if place < width:
            total += values[line * width + place]
    sums[line * n_lanes + lane] = total


@formula
def scan_run(line: int, run: int, values: np.ndarray, width: int, n_runs: int, totals: np.ndarray) -> None:
    """Replace one run of `RUN` values by its running sums, and write its total. This begins a blocked prefix sum."""
    total = 0.0
    for cell in range(line * width + run * RUN, line * width + min((run + 1) * RUN, width)):
        total += values[cell]
        values[cell] = total
    totals[line * n_runs + run] = total


@formula
def add_earlier_runs(line: int, place: int, values: np.ndarray, width: int, n_runs: int, totals: np.ndarray) -> None:
    """Complete a blocked prefix sum, by adding the total of all earlier runs. `totals` has their running sums."""
    if place >= RUN:
        values[line * width + place] += totals[line * n_runs + place // RUN - 1]


@formula
def take_earlier(
    line: int, group: int, running: np.ndarray, width: int, starts: np.ndarray, n_groups: int, earlier: np.ndarray
) -> None:
    """Copy the running sum just before a group's start to `earlier`, which has shape (n_lines, n_groups)."""
    earlier[line * n_groups + group] = running[line * width + starts[group] - 1] if starts[group] > 0 else 0.0


@formula
def quotient_of(index: int, count: int) -> int:
    """Return `index // count` in a form that cannot trap, so that the compiler may hoist it and vectorise the loop."""
    return int(np.float64(index) / np.float64(count))


@formula
def weigh_losses(
    line: int,
    row: int,
    loss: Formula,
    labels: np.ndarray,
    n_columns: int,
    weights: np.ndarray,
    values: np.ndarray,
    n_rows: int,
    settings: np.ndarray,
    n_settings: int,
    terms: np.ndarray,
) -> None:
    """Write a row's weight times `loss(label, value, setting)` to `terms`, or 0 if its label is NaN.

    `values` and `terms` have shape (n_lines, n_rows), and `labels` has shape (n_columns, n_rows). Line k uses column
    `k % n_columns` of the labels, and setting `k % n_settings`.
    """
    label = labels[(line - quotient_of(line, n_columns) * n_columns) * n_rows + row]
    is_known = not np.isnan(label)
    setting = settings[line - quotient_of(line, n_settings) * n_settings]
    term = loss(label if is_known else 0.0, values[line * n_rows + row], setting)
    terms[line * n_rows + row] = term * np.float64(weights[row]) if is_known else 0.0
