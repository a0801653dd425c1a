"""The losses that only XGBoost has, or has in another form."""

from typing import Any, ClassVar

import numpy as np

from gpuboost.backends.job import WriteGradients
from gpuboost.backends.protocol import Backend
from gpuboost.data.reductions import sum_lines
from gpuboost.data.targets import Targets
from gpuboost.data.weighted_rows import WeightedRows, put_floats
from gpuboost.formulas.elementary import exp32, sigmoid, softplus
from gpuboost.formulas.gradients import write_grad_hess
from gpuboost.formulas.losses import Derivatives
from gpuboost.objectives import Objective
from gpuboost.objectives.base import Score, as_score, require_labels, require_one_column
from gpuboost.objectives.quantiles import Quantiles
from gpuboost.objectives.solve import bind_slopes
from gpuboost.utils.arrays import Array
from gpuboost.utils.grid import Grid
from gpuboost.utils.jit import formula
from gpuboost.xgboost_format.conventions import EXPECTILE_NAME, HINGE_NAME, MIN_GAP


@formula
def bounded_tweedie(label: float, margin: float, settings: np.ndarray) -> Derivatives:
    """Return the Tweedie loss's gradient with XGBoost 3.5's Hessian, which keeps every leaf's step within 3.

    `settings` holds the variance power. A power of 1 is the Poisson loss, and 2 the gamma loss.
    """
    power = settings[0]
    falling = np.float32(label) * exp32(np.float32((1.0 - power) * margin))
    rising = exp32(np.float32((2.0 - power) * margin))
    return rising - falling, np.float32(power / 3.0) * falling + np.float32(1.0 - power / 3.0) * rising


@formula
def hinge(label: float, margin: float, settings: np.ndarray) -> Derivatives:
    side = 2.0 * label - 1.0
    pull = 1.0 if side * margin < 1.0 else 0.0
    return np.float32(-side * pull), np.float32(pull)


@formula
def is_positive(margin: float) -> float:
    return 1.0 if margin > 0.0 else 0.0


class Hinge(Objective):
    """`binary:hinge`: the hinge loss, which predicts 1 for a positive margin and else 0."""

    inverse_link: ClassVar[Any] = staticmethod(is_positive)

    def check_labels(self, targets: Targets) -> None:
        require_labels(targets.lowest >= 0 and targets.highest <= 1, self.name, "labels from 0 to 1", targets)


@formula
def expectile_weight(label: float, prediction: float, alpha: float) -> float:
    return alpha if prediction < label else 1.0 - alpha


@formula
def expectile_loss(label: float, prediction: float, alpha: float) -> float:
    return expectile_weight(label, prediction, alpha) * (prediction - label) * (prediction - label)


@formula
def expectile(label: float, margin: float, settings: np.ndarray) -> Derivatives:
    weight = expectile_weight(label, margin, settings[0])
    return np.float32(weight * (margin - label)), np.float32(weight)


@formula
def add_gaps(line: int, row: int, margins: np.ndarray, n_outputs: int, n_rows: int) -> None:
    """Turn one row's margins into ascending expectiles, in place."""
    for output in range(1, n_outputs):
        index = (line * n_outputs + output) * n_rows + row
        margins[index] = margins[index - n_rows] + MIN_GAP + softplus(margins[index])


@formula
def expectile_gradients(
    row: int,
    labels: np.ndarray,
    margins: np.ndarray,
    predictions: np.ndarray,
    alphas: np.ndarray,
    n_outputs: int,
    n_rows: int,
    grad_hess: np.ndarray,
) -> None:
    """Write one row's gradients and Hessians. A margin moves its own expectile and all higher ones."""
    gradient = 0.0
    hessian = 0.0
    for step in range(n_outputs):
        output = n_outputs - 1 - step
        index = output * n_rows + row
        weight = expectile_weight(labels[row], predictions[index], alphas[output])
        gradient += weight * (predictions[index] - labels[row])
        hessian += weight
        slope = sigmoid(margins[index]) if output > 0 else 1.0
        write_grad_hess(grad_hess, index, slope * gradient, slope * slope * hessian)


class Expectiles(Quantiles):
    """`reg:expectileerror`: asymmetric squared error, for expectiles that cannot cross.

    The first margin is the lowest expectile. Each other one is the gap to the next, before a softplus.
    """

    @property
    def repeats_launches(self) -> bool:
        return False  # each round copies the margins

    def check_labels(self, targets: Targets) -> None:
        super().check_labels(targets)
        require_one_column(self.name, targets)

    def best_constant(self, targets: Targets, n_outputs: int, backend: Backend) -> Score:
        """Return the expectiles that one Newton step from the mean reaches."""
        alone = (Objective(self.name, expectile, settings=(alpha,)) for alpha in self.settings)
        slopes = np.array(
            [
                bind_slopes(objective, targets, 1, backend)(np.array([targets.global_mean()]))[:, 0]
                for objective in alone
            ]
        )
        return as_score(np.maximum.accumulate(targets.global_mean() - slopes[:, 0] / slopes[:, 1]).tolist())

    def bind(self, targets: Targets, backend: Backend) -> WriteGradients:
        rows = WeightedRows(targets, backend)
        alphas = put_floats(self.settings, backend)

        def write_gradients(margins: Array, grad_hess: Array, round_index: int) -> None:
            predictions = margins.copy()
            grid = Grid(rows.n_rows, cost=2 * len(alphas))
            self.transform_trace(predictions[None], backend)
            backend.each(
                expectile_gradients, grid, rows.labels, margins, predictions, alphas, *margins.shape, grad_hess
            )

        return write_gradients

    def bind_leaves(self, targets: Targets, backend: Backend) -> None:
        return None

    def transform_trace(self, trace: Array, backend: Backend) -> None:
        n_lines, n_outputs, n_rows = trace.shape
        backend.each(add_gaps, Grid(n_lines, n_rows, cost=n_outputs), trace, n_outputs, n_rows)


@formula
def root_of_residual(label: float, margin: float, setting: float) -> float:
    return np.sqrt(abs(margin - label))


@formula
def residual_scale(output: int, totals: np.ndarray, weights: np.ndarray, scales: np.ndarray) -> None:
    """Store the square of the residuals' mean root, which outliers hardly move. Rounding hides the order of adding."""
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
    """Write the exact subgradient and the Hessian of reweighted least squares, scaled so that Hessians are near 1.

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
    """Fits quantiles by Newton steps on a smoothed Hessian. As in XGBoost 3.5, leaves are not refitted."""

    def bind(self, targets: Targets, backend: Backend) -> WriteGradients:
        rows = WeightedRows(targets, backend)
        alphas = put_floats(self.settings * targets.n_columns, backend)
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


HINGE = Hinge(HINGE_NAME, hinge, "error")
EXPECTILES = Expectiles(EXPECTILE_NAME, None, "expectile", (0.5,), "expectile_alpha")
# To a native model these are custom objectives, so it predicts their margins.
FOREIGN = {objective.name: objective for objective in (HINGE, EXPECTILES)}
