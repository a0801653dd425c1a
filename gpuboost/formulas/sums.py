"""Float64 sums along the lines of an array, in an order that depends on nothing but their length."""

import numpy as np

from gpuboost.utils.jit import Formula, formula

FAN = 16  # values that `fold` adds into one
RUN = 64  # values that `scan_run` adds in sequence


@formula
def fold(line: int, lane: int, values: np.ndarray, width: int, n_lanes: int, sums: np.ndarray) -> None:
    """Add up every `n_lanes`-th value of a line, so that neighbouring lanes read neighbouring values."""
    total = 0.0
    for step in range(FAN):
        place = step * n_lanes + lane
        if place < width:
            total += values[line * width + place]
    sums[line * n_lanes + lane] = total


@formula
def scan_run(line: int, run: int, values: np.ndarray, width: int, n_runs: int, totals: np.ndarray) -> None:
    total = 0.0
    for cell in range(line * width + run * RUN, line * width + min((run + 1) * RUN, width)):
        total += values[cell]
        values[cell] = total
    totals[line * n_runs + run] = total


@formula
def add_earlier_runs(line: int, place: int, values: np.ndarray, width: int, n_runs: int, totals: np.ndarray) -> None:
    if place >= RUN:
        values[line * width + place] += totals[line * n_runs + place // RUN - 1]


@formula
def take_earlier(
    line: int, group: int, running: np.ndarray, width: int, starts: np.ndarray, n_groups: int, earlier: np.ndarray
) -> None:
    """The running sum just before a group's start."""
    earlier[line * n_groups + group] = running[line * width + starts[group] - 1] if starts[group] > 0 else 0.0


@formula
def quotient_of(index: int, count: int) -> int:
    """`index // count` in a form that cannot trap, so that the compiler may move it out of a loop and vectorise."""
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
    """Lines take the columns of labels, and the settings, in turn."""
    label = labels[(line - quotient_of(line, n_columns) * n_columns) * n_rows + row]
    is_known = not np.isnan(label)
    setting = settings[line - quotient_of(line, n_settings) * n_settings]
    term = loss(label if is_known else 0.0, values[line * n_rows + row], setting)
    terms[line * n_rows + row] = term * np.float64(weights[row]) if is_known else 0.0
