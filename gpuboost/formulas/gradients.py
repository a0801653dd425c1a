"""Kernels for `Backend.each` that write a round's gradients and Hessians outside a grower.

`grad_hess` is float32 of shape (n_outputs, n_rows, 2), and `margins` is float64 of shape (n_outputs, n_rows). A row
whose label is NaN gets zeros.
"""

from typing import NamedTuple

import numpy as np

from gpuboost.formulas.elementary import exp32
from gpuboost.formulas.teams import team_range
from gpuboost.utils.jit import Formula, formula


class SoftmaxScratch(NamedTuple):
    """The scratch of `softmax_gradients`. Each array has an entry for each row."""

    tops: np.ndarray  # float64: the highest margin
    shifted: np.ndarray  # float32: one class's margin, less the highest
    totals: np.ndarray  # float32: the sum of the exponentials


@formula
def write_grad_hess(grad_hess: np.ndarray, cell: int, gradient: float, hessian: float) -> None:
    """Store a gradient and its Hessian as float32. `cell` is `output * n_rows + row`."""
    grad_hess[2 * cell] = np.float32(gradient)
    grad_hess[2 * cell + 1] = np.float32(hessian)


@formula
def pointwise_gradients(
    output: int,
    row: int,
    derivatives: Formula,
    labels: np.ndarray,
    n_columns: int,
    margins: np.ndarray,
    n_rows: int,
    settings: np.ndarray,
    grad_hess: np.ndarray,
) -> None:
    """Write `derivatives(label, margin, settings)` for one output of one row.

    `labels` has shape (n_columns, n_rows), with a column for each output or one for all.
    """
    label = labels[min(output, n_columns - 1) * n_rows + row]
    cell = output * n_rows + row
    is_known = not np.isnan(label)
    gradient, hessian = derivatives(label if is_known else 0.0, margins[cell], settings)
    write_grad_hess(grad_hess, cell, gradient if is_known else np.float32(0), hessian if is_known else np.float32(0))


@formula
def softmax_gradients(
    block: int,
    derivatives: Formula,
    labels: np.ndarray,
    margins: np.ndarray,
    n_classes: int,
    n_rows: int,
    block_rows: int,
    settings: np.ndarray,
    scratch: SoftmaxScratch,
    grad_hess: np.ndarray,
) -> None:
    """Compute the class probabilities of a block of rows, and write the `derivatives` of each class.

    The inner loops run along the rows, so that they vectorise. The costly ones read only float32, `labels` included,
    which doubles their lanes. `settings` holds 1 / margin_scale.
    """
    start = block * block_rows
    stop = min(start + block_rows, n_rows)
    for row in team_range(start, stop):
        scratch.tops[row] = margins[row]
        scratch.totals[row] = np.float32(0)
    for output in range(1, n_classes):
        for row in team_range(start, stop):
            # Without the addition, the compiler makes this a masked store, which is slow on AMD's processors.
            scratch.tops[row] = max(scratch.tops[row], margins[output * n_rows + row]) + 0.0
    for output in range(n_classes):
        for row in team_range(start, stop):
            scratch.shifted[row] = np.float32((margins[output * n_rows + row] - scratch.tops[row]) * settings[0])
        for row in team_range(start, stop):
            term = exp32(scratch.shifted[row])
            scratch.totals[row] += term
            write_grad_hess(grad_hess, output * n_rows + row, term, term)
    for output in range(n_classes):
        for row in team_range(start, stop):
            cell = output * n_rows + row
            probability = grad_hess[2 * cell] / scratch.totals[row]
            label = np.float32(1) if labels[row] == np.float32(output) else np.float32(0)
            gradient, hessian = derivatives(label, probability, settings)
            write_grad_hess(grad_hess, cell, gradient, hessian)


@formula
def copy_gradients(
    output: int,
    row: int,
    gradients: np.ndarray,
    hessians: np.ndarray,
    labels: np.ndarray,
    n_columns: int,
    n_outputs: int,
    n_rows: int,
    grad_hess: np.ndarray,
) -> None:
    """Copy one gradient and Hessian from a user's arrays of shape (n_rows, n_outputs).

    A negative Hessian becomes 0.
    """
    is_known = not np.isnan(labels[min(output, n_columns - 1) * n_rows + row])
    gradient = gradients[row * n_outputs + output]
    hessian = hessians[row * n_outputs + output]
    counts = is_known and not hessian < 0.0
    write_grad_hess(grad_hess, output * n_rows + row, gradient if is_known else 0.0, hessian if counts else 0.0)
