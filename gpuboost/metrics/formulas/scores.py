"""The float64 losses that metrics average: functions of one label, its prediction or margin, and a setting.

The formulas from `pick_label` on reduce a multiclass model's margins, of shape (n_lines, n_classes, n_rows), to one
number for each row.
"""

import numpy as np

from gpuboost.formulas.elementary import LOG_ROOT_TWO_PI, exp64, log1p_64, log64, softplus
from gpuboost.formulas.sums import quotient_of
from gpuboost.utils.jit import formula

MIN_MEAN = 1e-100  # stands in for a prediction that should be positive and is not
MIN_SHIFTED = 1e-6  # the least 1 + prediction whose logarithm is taken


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
    """Return the negative log likelihood without its `log_factorial`."""
    return max(prediction, MIN_MEAN) - label * log64(max(prediction, MIN_MEAN))


@formula
def log_factorial(label: float, prediction: float, setting: float) -> float:
    """Return log(label!), by Stirling's series at label + 13, where five terms give 14 digits."""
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
    min_loss = tweedie_loss(label, label, power) if label > 0.0 else 0.0
    return 2.0 * (tweedie_loss(label, prediction, power) - min_loss)


@formula
def pick_label(
    line: int, row: int, labels: np.ndarray, margins: np.ndarray, n_classes: int, n_rows: int, label_margins: np.ndarray
) -> None:
    """Write the margin of the row's own class."""
    label_margins[line * n_rows + row] = margins[(line * n_classes + int(labels[row])) * n_rows + row]


@formula
def odds_against_label(
    line: int, row: int, label_margins: np.ndarray, margins: np.ndarray, n_classes: int, n_rows: int, odds: np.ndarray
) -> None:
    """Write the ratio of one class's probability to that of the row's label. Here a line is one class in one round."""
    lead = margins[line * n_rows + row] - label_margins[quotient_of(line, n_classes) * n_rows + row]
    odds[line * n_rows + row] = exp64(min(lead, 690.0))


@formula
def add_classes(line: int, row: int, odds: np.ndarray, n_classes: int, n_rows: int, totals: np.ndarray) -> None:
    """Add up a row's odds over the classes, which gives the inverse of its label's probability."""
    total = 0.0
    for output in range(n_classes):
        total += odds[(line * n_classes + output) * n_rows + row]
    totals[line * n_rows + row] = total


@formula
def log_of_total(label: float, total: float, setting: float) -> float:
    return log64(total)


@formula
def pick_class(line: int, row: int, margins: np.ndarray, n_classes: int, n_rows: int, picked: np.ndarray) -> None:
    """Write the row's likeliest class, the first of any that tie."""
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
