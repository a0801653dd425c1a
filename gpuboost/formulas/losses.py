"""The first and second derivatives of the pointwise losses, which need only one label and one margin.

Each function returns the gradient and the Hessian in float32. `settings` holds the objective's own parameters.
"""

import numpy as np

from gpuboost.formulas.elementary import exp32, log1p_64
from gpuboost.utils.jit import formula

Derivatives = tuple[np.float32, np.float32]

POISSON_CAUTION = np.float32(2.0137527)  # exp(0.7): no Hessian within the default step is larger by more
MIN_CURVATURE = 0.55  # above a half, so that a full step leaves a row nearer to its label than it was
MIN_SHIFT = 1e-3
SOFTMAX_FLOOR = np.float32(1 / 12)  # higher learns many classes more slowly; at 1/16 a rate of 0.5 can oscillate


@formula
def squared_error(label: float, margin: float, settings: np.ndarray) -> Derivatives:
    """Differentiate half the squared error."""
    return np.float32(margin - label), np.float32(1)


@formula
def logistic(label: float, margin: float, settings: np.ndarray) -> Derivatives:
    """Differentiate the log loss of a label from 0 to 1. `settings` holds scale_pos_weight and 1 / margin_scale."""
    # Both p and 1 - p come without a subtraction, so neither loses its digits on a confident row.
    odds = exp32(-abs(np.float32(margin * settings[1])))
    likely = np.float32(1) / (np.float32(1) + odds)
    unlikely = odds * likely
    positive = likely if margin >= 0.0 else unlikely
    negative = unlikely if margin >= 0.0 else likely
    against = np.float32(1) - np.float32(label)
    in_favour = np.float32(label) * np.float32(settings[0])
    return positive * against - negative * in_favour, likely * unlikely * (against + in_favour)


@formula
def softmax(label: float, probability: float, settings: np.ndarray) -> Derivatives:
    """Differentiate the cross-entropy for one class. `label` is 1 on the class's rows and 0 on the others.

    The Hessian is the diagonal of the true one, p(1 - p), but at least a twelfth of the gradient's size. On a row that
    the model gets badly wrong, p(1 - p) vanishes and the gradient does not. The floor keeps every leaf's step within
    12, even with no penalty.
    """
    p = np.float32(probability)
    gradient = p - np.float32(label)
    return gradient, max(p * (np.float32(1) - p), SOFTMAX_FLOOR * abs(gradient))


@formula
def softmax_residual(label: float, probability: float, settings: np.ndarray) -> Derivatives:
    """Like `softmax`, with the absolute residual as the Hessian. No leaf's step exceeds 1, so a rate of 1 is safe."""
    gradient = np.float32(probability) - np.float32(label)
    return gradient, abs(gradient)


@formula
def softmax_doubled(label: float, probability: float, settings: np.ndarray) -> Derivatives:
    """Like `softmax`, with twice the diagonal and no floor. That bounds the full Hessian, whatever the labels."""
    p = np.float32(probability)
    return p - np.float32(label), np.float32(2) * p * (np.float32(1) - p)


@formula
def pseudo_huber(label: float, margin: float, settings: np.ndarray) -> Derivatives:
    """Differentiate the pseudo-Huber loss. `settings` holds the slope.

    Far from the fit the true Hessian vanishes, and Newton steps would fly off. So it is kept above a fraction of the
    gradient divided by the residual.
    """
    residual = margin - label
    steepness = min(abs(residual) / settings[0], 1e150)
    secant = 1.0 / np.sqrt(1.0 + steepness * steepness)
    return np.float32(residual * secant), np.float32(secant * max(secant * secant, MIN_CURVATURE))


@formula
def squared_log_error(label: float, margin: float, settings: np.ndarray) -> Derivatives:
    """Differentiate half the squared difference between log(1 + margin) and log(1 + label).

    The true Hessian turns negative above the label. The one returned never steps a row past its label.
    """
    shifted = max(margin + 1.0, (label + 1.0) * MIN_SHIFT)  # the loss has no value at -1 and below
    excess = (shifted - (label + 1.0)) / (label + 1.0)
    error = log1p_64(excess)
    secant = error / excess * (1.0 + excess) if excess > 0.0 else 1.0
    return np.float32(error / shifted), np.float32(secant / (shifted * shifted))


@formula
def poisson(label: float, margin: float, settings: np.ndarray) -> Derivatives:
    """Differentiate the Poisson deviance with a log link. The Hessian is raised, to keep steps cautious."""
    mean = exp32(np.float32(margin))
    return mean - np.float32(label), mean * POISSON_CAUTION


@formula
def gamma(label: float, margin: float, settings: np.ndarray) -> Derivatives:
    """Differentiate the gamma deviance with a log link."""
    ratio = np.float32(label) * exp32(np.float32(-margin))
    return np.float32(1) - ratio, ratio


@formula
def tweedie(label: float, margin: float, settings: np.ndarray) -> Derivatives:
    """Differentiate the Tweedie deviance with a log link. `settings` holds the variance power."""
    falling = np.float32(label) * exp32(np.float32((1.0 - settings[0]) * margin))
    rising = exp32(np.float32((2.0 - settings[0]) * margin))
    return rising - falling, np.float32(2.0 - settings[0]) * rising + np.float32(settings[0] - 1.0) * falling
