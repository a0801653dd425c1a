"""Finds a best constant that has no closed form, as the margin at which the mean gradient vanishes."""

import math
from collections.abc import Callable

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.data.targets import LARGEST_DENORMAL, Targets
from gpuboost.data.weighted_rows import WeightedRows, put_floats
from gpuboost.objectives.base import Objective
from gpuboost.utils.arrays import Array, to_host

TOLERANCE = 2e-7  # of the mean size of a gradient: float32 resolves no more
MAX_STRIDES = 56
MAX_REFINEMENTS = 64

Slopes = Callable[[np.ndarray], np.ndarray]


def bind_slopes(
    objective: Objective, targets: Targets, n_outputs: int, backend: Backend, offsets: Array | None = None
) -> Slopes:
    """Return a function that gives the mean derivatives of the loss at constant margins. Collective, as is that.

    The function takes a constant for each output. It returns shape (3, n_outputs): the weighted means of the gradient,
    the Hessian and the absolute gradient. The margins are the constants plus `offsets`, of shape (n_outputs, n_rows).
    """
    write_gradients = objective.bind(targets, backend)
    rows = WeightedRows(targets, backend)
    margins = backend.xp.empty((n_outputs, len(targets)), np.float64)
    grad_hess = backend.xp.empty((n_outputs, len(targets), 2), np.float32)
    weights = to_host(rows.known_weights())[:n_outputs]

    def slopes(constants: np.ndarray) -> np.ndarray:
        column = put_floats(constants.tolist(), backend)[:, None]
        margins[...] = column if offsets is None else offsets + column
        with np.errstate(all="ignore"):  # a probe may leave the loss's domain
            write_gradients(margins, grad_hess, 0)
            normal = grad_hess * (abs(grad_hess) > LARGEST_DENORMAL)  # CuPy reads the others as 0
            parts = normal[..., 0], normal[..., 1], abs(normal[..., 0])
            means = np.stack([to_host(rows.total(part)) for part in parts]) / weights
            # Rounding hides the order of adding, so that a row of weight 3 leads where three rows do.
            return means.astype(np.float32).astype(np.float64)

    return slopes


def find_root(slopes: Slopes, starts: list[float], output: int = 0) -> float:
    """Return the margin of one output at which its mean gradient vanishes. The other outputs stay at their `starts`.

    It brackets the root with growing strides downhill, and then closes in by regula falsi, with bisection where that
    stalls. Plain Newton steps would fly off wherever the loss is nearly straight. If the gradient never changes sign,
    the result is the start.
    """

    def probe(margin: float) -> tuple[float, float, bool]:
        constants = np.array(starts, np.float64)
        constants[output] = margin
        gradient, hessian, size = slopes(constants)[:, output].tolist()
        return gradient, hessian, abs(gradient) <= TOLERANCE * size < math.inf

    near = starts[output]
    near_gradient, hessian, is_root = probe(near)
    if is_root or not math.isfinite(near_gradient):
        return near
    longest = max(abs(near), 1.0)
    length = min(abs(near_gradient) / hessian, longest) if 0 < hessian < math.inf else longest
    stride = -math.copysign(length, near_gradient)
    for _ in range(MAX_STRIDES):
        far = near + stride
        far_gradient, _, is_root = probe(far)
        if not far_gradient * near_gradient > 0:
            break
        if is_root:
            return far
        near = far
        near_gradient = far_gradient
        stride *= 4
    else:
        return starts[output]

    trusts_secant = True
    for _ in range(MAX_REFINEMENTS):
        fraction = near_gradient / (near_gradient - far_gradient)
        middle = near + (far - near) * (fraction if trusts_secant and 0 < fraction <= 1 else 0.5)
        gradient, _, is_root = probe(middle)
        if is_root or (middle in (near, far) and not trusts_secant):
            break
        trusts_secant = not trusts_secant or 2 * abs(gradient) < min(abs(near_gradient), abs(far_gradient))
        if gradient * near_gradient > 0:
            near = middle
            near_gradient = gradient
        else:
            far = middle
            far_gradient = gradient
    return middle if math.isfinite(gradient) else near
