"""A sample of training rows on the host, from which derived features get their statistics.

It is the same on every device and for any number of workers, and all sums over it have a fixed order.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.sparse_matrix import SparseMatrix, take_columns
from gpuboost.data.dataset import Dataset
from gpuboost.data.reductions import add_in_order
from gpuboost.training.evaluation import starting_margins
from gpuboost.training.plan import Plan
from gpuboost.utils.arrays import Array, to_host

SAMPLE_ROWS = 20_000
CLIPPED_FRACTION = 0.002  # of the values at each end, so that outliers do not decide a feature's scale


class Scale(NamedTuple):
    """The range to which a numeric feature is clipped, and its mean and standard deviation within that."""

    low: float
    high: float
    center: float
    deviation: float


class Sample(NamedTuple):
    """Some rows' values of some features, with the rows' weights and the gradients before any tree."""

    columns: dict[int, np.ndarray]  # float64, by feature; a categorical one holds codes
    scales: dict[int, Scale]  # of the numeric features that vary
    weights: np.ndarray  # float64 (n_rows,), with a mean of 1
    gradients: np.ndarray  # float64 (n_outputs, n_rows)


def take_sample(data: Dataset, features: Sequence[int], plan: Plan, backend: Backend) -> Sample:
    """Gather up to `SAMPLE_ROWS` evenly spaced rows from all workers. Collective."""
    targets = data.targets
    size = min(data.n_total, SAMPLE_ROWS)
    rows = data.backend().put(targets.row_layout.find(np.arange(size) * data.n_total // size))
    row_layout = targets.row_layout.global_subset(rows)

    def gather(values: Array) -> np.ndarray:
        return to_host(row_layout.allgather_rows(values)).astype(np.float64)

    values = data.values(rows).values
    wanted = data.backend().put(np.array(features, np.int64))
    taken = take_columns(values, wanted) if isinstance(values, SparseMatrix) else values[:, wanted]
    columns = dict(zip(features, gather(taken.T), strict=True))
    weights = np.ones(row_layout.count(len(rows))) if targets.weights is None else gather(targets.weights[rows])
    weights /= add_in_order(weights) / len(weights)

    base_score = plan.base_score(data, backend)
    margins = starting_margins(targets, plan.intercept(base_score, data, backend), backend, base_score is None)
    grad_hess = backend.xp.empty((*margins.shape, 2), np.float32)
    plan.objective.bind(targets, backend)(margins, grad_hess, 0)
    numeric = [feature for feature in features if data.categories[feature] is None]
    scales = {feature: scale for feature in numeric if (scale := _measure(columns[feature], weights))}
    return Sample(columns, scales, weights, gather(grad_hess[:, :, 0][:, backend.put(rows)]))


def _measure(column: np.ndarray, weights: np.ndarray) -> Scale | None:
    """Return a column's `Scale`, or None if it is constant or too large to square."""
    is_known = np.isfinite(column)
    ascending = np.sort(column[is_known])
    if not len(ascending):
        return None
    n_clipped = int(CLIPPED_FRACTION * len(ascending))
    low, high = ascending[n_clipped], ascending[-1 - n_clipped]
    if low == high:  # the few values that differ are all there is to use
        low, high = ascending[0], ascending[-1]
    clipped = column[is_known].clip(low, high)
    fractions = weights[is_known] / add_in_order(weights[is_known])
    with np.errstate(all="ignore"):
        center = add_in_order(fractions * clipped)
        deviation = np.sqrt(add_in_order(fractions * (clipped - center) * (clipped - center)))
    return Scale(*map(float, (low, high, center, deviation))) if low < high and 1e-100 < deviation < 1e100 else None
