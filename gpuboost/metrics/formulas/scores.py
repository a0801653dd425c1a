"""What the metrics average, in float64: one row's loss, from its label, its prediction or margin, and one setting."""

import numpy as np

from gpuboost.formulas.elementary import LOG_ROOT_TWO_PI, exp64, log1p_64, log64, softplus
from gpuboost.formulas.sums import quotient_of
from gpuboost.utils.jit import formula

MIN_MEAN = 1e-100  # stands in for a prediction that should be positive and is not
MIN_SHIFTED = 1e-6


@formula
def squared_residual(label: float, prediction: float, setting: float) -> float:
    return (prediction - label) * (prediction - label)


@formula
def squared_log_residual(label: float, prediction: float, setting: float) -> float:
    residual = log1p_64((max(prediction, MIN_SHIFTED - 1.0) - label) / (label + 1.0))
    return residual * residual


@formula
def absolute_residual(label: float, prediction: float, setting: float) -> float:
    return abs(prediction - label)


@formula
def relative_residual(label: float, prediction: float, setting: float) -> float:
    return abs((prediction - label) / label)


@formula
def pseudo_huber_loss(label: float, prediction: float, slope: float) -> float:
    square = (prediction - label) * (prediction - label)
    return square / (np.sqrt(1.0 + square / (slope * slope)) + 1.0)


@formula
def pinball_loss(label: float, prediction: float, alpha: float) -> float:
    return max(alpha * (label - prediction), (1.0 - alpha) * (prediction - label))


@formula
def log_loss(label: float, margin: float, setting: float) -> float:
    return softplus(-abs(margin)) + (margin * (1.0 - label) if margin > 0.0 else -margin * label)


@formula
def misclassified(label: float, margin: float, threshold: float) -> float:
    return 1.0 - label if margin > threshold else label


@formula
def poisson_loss(label: float, prediction: float, setting: float) -> float:
    """The likelihood without its `log_factorial`."""
    return max(prediction, MIN_MEAN) - label * log64(max(prediction, MIN_MEAN))


@formula
def log_factorial(label: float, prediction: float, setting: float) -> float:
    """Stirling's series at label + 13, where five terms give 14 digits."""
    shifted = label + 1.0
    product = 1.0
    for _ in range(12):
        product *= shifted / (label + 13.0)
        shifted += 1.0
    square = 1.0 / shifted / shifted
    series = 1.0 / 12.0 - square * (1.0 / 360.0 - square * (1.0 / 1260.0 - square * (1.0 / 1680.0 - square / 1188.0)))
    return (label + 0.5) * log64(shifted) - shifted + LOG_ROOT_TWO_PI + series / shifted - log64(product)


@formula
def poisson_deviance(label: float, prediction: float, setting: float) -> float:
    mean = max(prediction, MIN_MEAN)
    return 2.0 * (label * log64(label / mean) + mean - label)


@formula
def gamma_loss(label: float, prediction: float, setting: float) -> float:
    return label / max(prediction, MIN_MEAN) + log64(max(prediction, MIN_MEAN))


@formula
def gamma_deviance(label: float, prediction: float, setting: float) -> float:
    ratio = label / max(prediction, MIN_MEAN)
    return 2.0 * (ratio - 1.0 - log64(ratio))


@formula
def tweedie_loss(label: float, prediction: float, power: float) -> float:
    mean = max(prediction, MIN_MEAN)
    if power == 1.0:  # the limit, less a term that grows without bound but is the same for every prediction
        return mean - label * log64(mean)
    return exp64((1.0 - power) * log64(mean)) * (mean / (2.0 - power) - label / (1.0 - power))


@formula
def tweedie_deviance(label: float, prediction: float, power: float) -> float:
    least = tweedie_loss(label, label, power) if label > 0.0 else 0.0
    return 2.0 * (tweedie_loss(label, prediction, power) - least)


@formula
def pick_label(
    line: int, row: int, labels: np.ndarray, margins: np.ndarray, n_classes: int, n_rows: int, own: np.ndarray
) -> None:
    own[line * n_rows + row] = margins[(line * n_classes + int(labels[row])) * n_rows + row]


@formula
def odds_against_label(
    line: int, row: int, own: np.ndarray, margins: np.ndarray, n_classes: int, n_rows: int, odds: np.ndarray
) -> None:
    """A line is one class in one round."""
    lead = margins[line * n_rows + row] - own[quotient_of(line, n_classes) * n_rows + row]
    odds[line * n_rows + row] = exp64(min(lead, 690.0))


@formula
def add_classes(line: int, row: int, odds: np.ndarray, n_classes: int, n_rows: int, totals: np.ndarray) -> None:
    total = 0.0
    for output in range(n_classes):
        total += odds[(line * n_classes + output) * n_rows + row]
    totals[line * n_rows + row] = total


@formula
def log_of_total(label: float, total: float, setting: float) -> float:
    return log64(total)


@formula
def pick_class(line: int, row: int, margins: np.ndarray, n_classes: int, n_rows: int, picked: np.ndarray) -> None:
    best = 0
    top = margins[line * n_classes * n_rows + row]
    for output in range(1, n_classes):
        margin = margins[(line * n_classes + output) * n_rows + row]
        best = output if margin > top else best
        top = max(top, margin)
    picked[line * n_rows + row] = best


@formula
def wrong_class(label: float, picked: float, setting: float) -> float:
    return 0.0 if picked == label else 1.0
