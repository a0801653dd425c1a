"""Quantiles by Newton steps on a smooth stand-in for the Hessian. Like XGBoost 3.5's, their leaves are not refitted."""

import numpy as np

from gpuboost.backends.job import WriteGradients
from gpuboost.backends.protocol import Backend
from gpuboost.data.reductions import sum_lines
from gpuboost.data.targets import Targets
from gpuboost.data.weighted_rows import WeightedRows, put_floats
from gpuboost.formulas.gradients import write_grad_hess
from gpuboost.objectives.quantiles import Quantiles
from gpuboost.utils.arrays import Array
from gpuboost.utils.grid import Grid
from gpuboost.utils.jit import formula


@formula
def root_of_residual(label: float, margin: float, setting: float) -> float:
    return np.sqrt(abs(margin - label))


@formula
def residual_scale(output: int, totals: np.ndarray, weights: np.ndarray, scales: np.ndarray) -> None:
    """The square of the mean root, which outliers hardly move. Rounding hides the order of adding."""
    root = np.float64(np.float32(totals[output] / weights[output]))
    scales[output] = root * root


@formula
def smooth_gradients(
    output: int,
    row: int,
    labels: np.ndarray,
    n_columns: int,
    margins: np.ndarray,
    n_rows: int,
    alphas: np.ndarray,
    scales: np.ndarray,
    grad_hess: np.ndarray,
) -> None:
    """The exact subgradient, and the Hessian of reweighted least squares, both scaled so that Hessians are near 1.

    The Hessian is the same on both sides. If it followed the slope, the many rows on a tail quantile's gentle side
    would each pull it all the way to themselves, and it would overfit.
    """
    residual = margins[output * n_rows + row] - labels[min(output, n_columns - 1) * n_rows + row]
    alpha = alphas[output]
    scale = scales[output]
    slope = 2.0 * (1.0 - alpha) if residual > 0.0 else -2.0 * alpha if residual < 0.0 else 0.0
    softening = 2.0 * alpha * (1.0 - alpha)  # keeps the Hessian of a nearly fitted row finite; tails need less
    hessian = scale / (softening * scale + abs(residual)) if scale > 0.0 else 1.0
    write_grad_hess(grad_hess, output * n_rows + row, slope * scale, 0.0 if np.isnan(residual) else hessian)


class SmoothQuantiles(Quantiles):
    def bind(self, targets: Targets, backend: Backend) -> WriteGradients:
        rows, alphas = WeightedRows(targets, backend), put_floats(self.settings * targets.n_columns, backend)
        weights = backend.xp.concatenate([rows.known_weights()] * len(self.settings))
        scales = backend.xp.empty(len(alphas), np.float64)

        def write_gradients(margins: Array, grad_hess: Array, round_index: int) -> None:
            totals = sum_lines(rows.losses(root_of_residual, margins, alphas), backend)
            backend.each(residual_scale, len(scales), totals, weights, scales)
            arguments = rows.labels, rows.n_columns, margins, rows.n_rows, alphas, scales, grad_hess
            backend.each(smooth_gradients, Grid(*margins.shape, cost=2), *arguments)

        return write_gradients

    def bind_leaves(self, targets: Targets, backend: Backend) -> None:
        return None
