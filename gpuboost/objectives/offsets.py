"""Finds the best intercept for rows that come with a `base_margin`."""

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.data.targets import Targets
from gpuboost.formulas.elementary import log
from gpuboost.objectives.base import Objective
from gpuboost.objectives.classification import MIN_CLASS_FRACTION
from gpuboost.objectives.quantiles import Quantiles
from gpuboost.objectives.solve import bind_slopes, find_root
from gpuboost.objectives.survival import Cox
from gpuboost.objectives.user.custom import Custom

MAX_SCALINGS = 200
SCALING_TOLERANCE = 1e-5
MIN_RATIO = 1e-4  # of a class's predicted fraction to its true one; float32 gradients resolve little more


def best_shift(objective: Objective, targets: Targets, n_outputs: int, backend: Backend) -> np.ndarray:
    """Return the constant to add to each output's `base_margin` for the least weighted loss. Collective."""
    targets = targets.on(backend)
    offsets = targets.offsets(n_outputs)
    if objective.is_ranking or isinstance(objective, Cox):  # every constant has the same loss
        return np.zeros(n_outputs)
    if isinstance(objective, Quantiles):
        alphas = np.resize(objective.settings, n_outputs).tolist()
        return np.array(
            [targets.residuals(output).global_quantiles([alphas[output]])[0] for output in range(n_outputs)]
        )
    slopes = bind_slopes(objective, targets, n_outputs, backend, offsets)
    if isinstance(objective, Custom):
        return np.array(objective.solve(slopes, np.zeros(n_outputs), targets))
    # The best constant with no offsets, less a typical offset, is near enough that no probe overflows.
    starts = objective.intercept(objective.best_constant(targets, n_outputs, backend), n_outputs)
    starts -= [
        Targets(offsets[output], None, row_layout=targets.row_layout).global_quantiles([0.5])[0]
        for output in range(n_outputs)
    ]
    if not objective.is_softmax:
        return np.array([find_root(slopes, starts.tolist(), output) for output in range(n_outputs)])
    # Iterative scaling: a class's mean gradient is its predicted fraction less its true one.
    fractions = targets.global_class_fractions(n_outputs)
    for _ in range(MAX_SCALINGS):
        ratios = np.maximum((fractions + slopes(starts)[0]) / np.maximum(fractions, MIN_CLASS_FRACTION), MIN_RATIO)
        if np.abs(ratios - 1).max() < SCALING_TOLERANCE:
            break
        starts -= [log(ratio) for ratio in ratios.tolist()]
    return starts
