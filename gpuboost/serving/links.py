"""The inverse links that the row kernel applies itself."""

import numpy as np

from gpuboost.formulas.elementary import exp64, sigmoid
from gpuboost.objectives.base import Objective
from gpuboost.objectives.classification import Softmax
from gpuboost.objectives.quantiles import Quantiles

IDENTITY, SIGMOID, EXP, SOFTMAX, SORT = range(5)


def find_link(objective: Objective, n_outputs: int) -> int | None:
    """Return the link that does what the objective's `transform` does, or None if the kernel has no such link."""
    transform = type(objective).transform_trace
    if objective.predicts_margins:
        return IDENTITY
    if transform is Softmax.transform_trace:
        return SOFTMAX
    if transform is Quantiles.transform_trace and len(objective.settings) == n_outputs:
        return SORT
    if transform is Objective.transform_trace:
        return {sigmoid: SIGMOID, exp64: EXP}.get(objective.inverse_link)
    return None


def sorting_order(objective: Objective) -> np.ndarray:
    """Return the outputs from the lowest quantile to the highest, for `SORT`."""
    return np.argsort(objective.settings, kind="stable")
