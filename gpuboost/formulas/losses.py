"""Each loss's gradient and Hessian, in float32, and each inverse link, in float64."""

import numpy as np

from gpuboost.formulas.elementary import exp32, exp64
from gpuboost.jit import formula

Derivatives = tuple[np.float32, np.float32]


@formula
def squared_error(label: float, margin: float, settings: np.ndarray) -> Derivatives:
    return np.float32(margin - label), np.float32(1)


@formula
def logistic(label: float, margin: float, settings: np.ndarray) -> Derivatives:
    # Both p and 1 - p come without a subtraction, so neither loses its digits on a confident row.
    odds = exp32(-abs(np.float32(margin)))
    likely = np.float32(1) / (np.float32(1) + odds)
    unlikely = odds * likely
    positive = likely if margin >= 0.0 else unlikely
    negative = unlikely if margin >= 0.0 else likely
    target = np.float32(label)
    return positive * (np.float32(1) - target) - negative * target, likely * unlikely


@formula
def softmax(label: float, share: float, settings: np.ndarray) -> Derivatives:
    """For one class: `label` is 1 on its rows, else 0, and `share` is its probability."""
    probability = np.float32(share)
    return probability - np.float32(label), np.float32(2) * probability * (np.float32(1) - probability)


@formula
def apply_sigmoid(index: int, margins: np.ndarray, n_outputs: int) -> None:
    for at in range(index * n_outputs, (index + 1) * n_outputs):
        odds = exp64(-abs(margins[at]))
        margins[at] = (1.0 if margins[at] >= 0.0 else odds) / (1.0 + odds)


@formula
def apply_softmax(index: int, margins: np.ndarray, n_outputs: int) -> None:
    first = index * n_outputs
    top = margins[first]
    for at in range(first + 1, first + n_outputs):
        top = max(top, margins[at])
    total = 0.0
    for at in range(first, first + n_outputs):
        margins[at] = exp64(margins[at] - top)
        total += margins[at]
    for at in range(first, first + n_outputs):
        margins[at] /= total
