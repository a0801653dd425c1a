"""The pinball loss, which has no curvature to take a Newton step with."""

import numpy as np

from gpuboost.formulas.pairs import write_pair
from gpuboost.jit import formula

SOFTENING = 0.5  # in residual scales; keeps the Hessian of a row that is nearly fitted finite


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
    soft: float,
    boost: float,
    pairs: np.ndarray,
) -> None:
    """The exact subgradient, and the Hessian of reweighted least squares, both scaled so that Hessians are near 1."""
    residual = margins[output * n_rows + row] - labels[min(output, n_columns - 1) * n_rows + row]
    alpha = alphas[output]
    scale = scales[output]
    slope = boost * (0.5 / alpha if residual > 0.0 else 0.5 / (1.0 - alpha) if residual < 0.0 else 1.0)
    gradient = slope * scale if residual > 0.0 else -slope * scale if residual < 0.0 else 0.0
    hessian = slope * scale / (soft * scale + abs(residual)) if scale > 0.0 else 1.0
    write_pair(pairs, output * n_rows + row, gradient, 0.0 if np.isnan(residual) else hessian)
