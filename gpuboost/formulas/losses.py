"""Each loss's gradient and Hessian, in float32, and each inverse link, in float64."""

import numpy as np

from gpuboost.formulas.elementary import exp32, exp64
from gpuboost.jit import formula

Derivatives = tuple[np.float32, np.float32]


@formula
def squared_error(label: float, margin: float) -> Derivatives:
    return np.float32(margin - label), np.float32(1)


@formula
def logistic(label: float, margin: float) -> Derivatives:
    # Both p and 1 - p come without a subtraction, so neither loses its digits on a confident row.
    odds = exp32(-abs(np.float32(margin)))
    likely = np.float32(1) / (np.float32(1) + odds)
    unlikely = odds * likely
    positive = likely if margin >= 0.0 else unlikely
    negative = unlikely if margin >= 0.0 else likely
    target = np.float32(label)
    return positive * (np.float32(1) - target) - negative * target, likely * unlikely


@formula
def softmax(label: float, share: float) -> Derivatives:
    """For one class: `label` is 1 on its rows, else 0, and `share` is its probability."""
    probability = np.float32(share)
    return probability - np.float32(label), np.float32(2) * probability * (np.float32(1) - probability)


@formula
def identity(margin: float) -> float:
    return margin


@formula
def sigmoid(margin: float) -> float:
    odds = exp64(-abs(margin))
    return (1.0 if margin >= 0.0 else odds) / (1.0 + odds)


@formula
def normalise(margins: np.ndarray, n_classes: int) -> None:
    """Turn one row's margins into softmax probabilities, in place."""
    top = margins[0]
    for index in range(1, n_classes):
        top = max(top, margins[index])
    total = 0.0
    for index in range(n_classes):
        margins[index] = exp64(margins[index] - top)
        total += margins[index]
    for index in range(n_classes):
        margins[index] /= total
