"""The accelerated failure time model: log(time) = margin + scale * z, where z is the noise.

`bounds` has shape (2, n_rows): the logarithms of each time's lower and upper bound, which may be infinite.
Likelihoods are kept as logarithms and hazard rates, so that neither tail underflows.
"""

import numpy as np

from gpuboost.formulas.elementary import (
    LOG_ROOT_TWO_PI,
    exp64,
    expm1_64,
    log1p_64,
    log64,
    mills_ratio,
    sigmoid,
    softplus,
)
from gpuboost.formulas.gradients import write_grad_hess
from gpuboost.utils.jit import formula

NORMAL, LOGISTIC, EXTREME = 0, 1, 2
NARROW = 1e-5  # in units of z; a shorter interval counts as its midpoint
# The extreme distribution's upper tail falls as exp(-exp(z)). Beyond these its loss goes on as a straight line.
EXTREME_LOW, EXTREME_HIGH = -600.0, 15.0


@formula
def log_bound(index: int, times: np.ndarray, bounds: np.ndarray) -> None:
    """Write the logarithm of a time, which may be 0 or infinite."""
    time = times[index]
    bounds[index] = -np.inf if time == 0.0 else np.inf if time == np.inf else log64(time)


@formula
def point_loss(noise: int, z: float) -> tuple[float, float, float]:
    """Return minus the log density of the noise at z, and its first two derivatives."""
    if noise == NORMAL:
        return 0.5 * z * z + LOG_ROOT_TWO_PI, z, 1.0
    if noise == LOGISTIC:
        rare = sigmoid(-abs(z))
        slope = 1.0 - 2.0 * rare
        return abs(z) - 2.0 * log1p_64(-rare), slope if z > 0.0 else -slope, 2.0 * rare * (1.0 - rare)
    hazard = exp64(z)
    return hazard - z, hazard - 1.0, hazard


@formula
def upper_tail(noise: int, z: float) -> tuple[float, float, float]:
    """Return minus the log probability of exceeding z, its derivative (the hazard), and the slope of `point_loss`."""
    if z == -np.inf:
        return 0.0, 0.0, 0.0
    if noise == NORMAL:
        exponent = 0.5 * z * z + LOG_ROOT_TWO_PI
        ratio = mills_ratio(abs(z))
        if z >= 0.0:
            return exponent - log64(ratio), 1.0 / ratio, z
        density = exp64(-exponent)
        return -log1p_64(-density * ratio), density / (1.0 - density * ratio), z
    hazard = sigmoid(z) if noise == LOGISTIC else exp64(z)
    if noise == LOGISTIC:
        return softplus(z), hazard, 2.0 * hazard - 1.0
    return hazard, hazard, hazard - 1.0


@formula
def interval_loss(noise: int, low: float, high: float) -> tuple[float, float, float]:
    """Return minus the log probability of an interval, and its first two derivatives as the interval shifts.

    It is a difference of upper tails, so the interval must not lie far to the left.
    """
    low_loss, low_hazard, low_slope = upper_tail(noise, low)
    if high == np.inf:
        return low_loss, low_hazard, low_hazard * (low_hazard - low_slope)
    high_loss, high_hazard, high_slope = upper_tail(noise, min(high, 40.0) if noise == EXTREME else high)
    inside = -expm1_64(low_loss - high_loss)
    entering = low_hazard / inside
    leaving = high_hazard * exp64(low_loss - high_loss) / inside
    slope = entering - leaving
    return low_loss - log64(inside), slope, slope * slope - entering * low_slope + leaving * high_slope


@formula
def aft_loss(noise: int, scale: float, lower: float, upper: float, margin: float) -> tuple[float, float, float]:
    """Return one row's loss, gradient and Hessian. `lower` and `upper` are the logarithms of its bounds."""
    low = (lower - margin) / scale
    high = (upper - margin) / scale
    beyond = max(low - EXTREME_HIGH, 0.0) + min(high - EXTREME_LOW, 0.0) if noise == EXTREME else 0.0
    low -= beyond
    high -= beyond
    if high - low < NARROW:
        point, point_slope, point_bend = point_loss(noise, 0.5 * (low + high))
        stretch = log64(scale) + lower if upper == lower else -log64((upper - lower) / scale)
        return point + beyond * point_slope + stretch, -point_slope / scale, point_bend / (scale * scale)
    is_mirrored = noise != EXTREME and low < -high
    loss, slope, bend = interval_loss(noise, -high if is_mirrored else low, -low if is_mirrored else high)
    return loss + beyond * slope, (slope if is_mirrored else -slope) / scale, max(bend, 0.0) / (scale * scale)


@formula
def aft_gradients(
    row: int, noise: int, scale: float, bounds: np.ndarray, margins: np.ndarray, n_rows: int, grad_hess: np.ndarray
) -> None:
    _, gradient, hessian = aft_loss(noise, scale, bounds[row], bounds[n_rows + row], margins[row])
    write_grad_hess(grad_hess, row, gradient, hessian)


@formula
def aft_losses(
    line: int,
    row: int,
    noise: int,
    scale: float,
    bounds: np.ndarray,
    margins: np.ndarray,
    n_rows: int,
    losses: np.ndarray,
) -> None:
    """Write one row's loss in one round. `margins` and `losses` have shape (n_lines, n_rows)."""
    loss, _gradient, _hessian = aft_loss(noise, scale, bounds[row], bounds[n_rows + row], margins[line * n_rows + row])
    losses[line * n_rows + row] = loss
