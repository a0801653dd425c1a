"""The pinball loss, which has no curvature to take a Newton step with."""

import numpy as np

from gpuboost.formulas.pairs import write_pair
from gpuboost.jit import formula


@formula
def root_of_residual(label: float, margin: float, setting: float) -> float:
    return np.sqrt(abs(margin - label))


@formula
def residual_scale(output: int, totals: np.ndarray, weights: np.ndarray, scales: np.ndarray) -> None:
    """The square of the mean root, which outliers hardly move. Rounding hides the order of adding."""
    root = np.float64(np.float32(totals[output] / weights[output]))
    scales[output] = root * root


@formula
def quantile_pairs(
    output: int,
    row: int,
    labels: np.ndarray,
    n_columns: int,
    margins: np.ndarray,
    n_rows: int,
    alphas: np.ndarray,
    scales: np.ndarray,
    pairs: np.ndarray,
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
    write_pair(pairs, output * n_rows + row, slope * scale, 0.0 if np.isnan(residual) else hessian)
