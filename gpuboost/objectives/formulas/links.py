"""Inverse links, in place on float64 margins of shape (n_lines, n_outputs, n_rows)."""

import numpy as np

from gpuboost.formulas.elementary import exp64
from gpuboost.utils.jit import Formula, formula


@formula
def apply_link(index: int, inverse_link: Formula, margins: np.ndarray) -> None:
    """Replace one entry with a formula's value at it."""
    margins[index] = inverse_link(margins[index])


@formula
def apply_softmax(line: int, row: int, margins: np.ndarray, n_outputs: int, n_rows: int) -> None:
    """Replace one row's margins with their softmax."""
    first = line * n_outputs * n_rows + row
    top = margins[first]
    for output in range(1, n_outputs):
        top = max(top, margins[first + output * n_rows])
    total = 0.0
    for output in range(n_outputs):
        margins[first + output * n_rows] = exp64(margins[first + output * n_rows] - top)
        total += margins[first + output * n_rows]
    for output in range(n_outputs):
        margins[first + output * n_rows] /= total


@formula
def sort_outputs(line: int, row: int, margins: np.ndarray, n_outputs: int, n_rows: int, order: np.ndarray) -> None:
    """Sort a row's margins so that they ascend along the outputs `order[0]`, `order[1]`, ...

    It is an insertion sort, since few are ever out of place.
    """
    first = line * n_outputs * n_rows + row
    for position in range(1, n_outputs):
        value = margins[first + order[position] * n_rows]
        place = int(position)
        while place > 0 and margins[first + order[place - 1] * n_rows] > value:
            margins[first + order[place] * n_rows] = margins[first + order[place - 1] * n_rows]
            place -= 1
        margins[first + order[place] * n_rows] = value
