"""Linear projections of the features: a ridge regression's output, and principal components.

Trees approximate a sloping boundary by many steps. A split on a projection follows it at once.

The results have the same bits on every processor. Matrix products are of small whole numbers, whose sums are exact in
any order, and the rest is elementwise.
"""

from collections.abc import Iterator

import numpy as np

from gpuboost.data.derived.features import CategoryTerm, NumericTerm, Projection, Term
from gpuboost.data.input.categories import Categories
from gpuboost.data.reductions import add_in_order
from gpuboost.training.search.sample import Sample
from gpuboost.utils.hashing import random_bits

STEPS_PER_DEVIATION = 256
MAX_STEPS = 1 << 16  # two such numbers times the rows of a sample stay below 2 ** 53
RIDGE_ROWS = 10.0  # the penalty, as a number of rows
MAX_DUMMIES = 200
MIN_DUMMY_ROWS, MIN_DUMMY_FRACTION = 10, 1 / 300  # a rarer category's weight would fit its own rows
MAX_LINEAR_FITS = 32
MAX_COMPONENTS = 8
POWER_ITERATIONS = 40


def linear_fits(sample: Sample, categories: Categories) -> dict[int, Projection]:
    """Regress each output's negative gradient on the standardised numbers and on dummies of frequent categories."""
    dummies = _frequent_categories(sample, categories)
    lines = [*_standardised(sample), *(sample.columns[feature] == code for feature, code in dummies)]
    if len(lines) < 2 or len(sample.gradients) > MAX_LINEAR_FITS:
        return {}
    design = _whole_steps(np.array(lines, np.float64), sample.weights)
    sizes = np.abs(sample.gradients).max(axis=1, keepdims=True)
    goals = -sample.gradients / np.where(sizes > 0, sizes, 1.0) * (MAX_STEPS / STEPS_PER_DEVIATION / 8)
    penalty = RIDGE_ROWS * STEPS_PER_DEVIATION**2 * np.eye(len(design))
    solutions = _solve(design @ design.T + penalty, design @ _whole_steps(goals, sample.weights).T).T
    fits = {}
    for output, weights in enumerate(solutions * sizes / (MAX_STEPS / STEPS_PER_DEVIATION / 8)):
        effects = {feature: np.zeros(len(categories[feature])) for feature, _ in dummies}  # type: ignore[arg-type]
        for (feature, code), weight in zip(dummies, weights[len(sample.scales) :], strict=True):
            effects[feature][code] = weight
        terms = _numeric_terms(sample, weights) + [CategoryTerm(*effect) for effect in effects.items()]
        fits[output] = Projection(f"linear fit {output}" if len(solutions) > 1 else "linear fit", terms)
    return fits


def principal_components(sample: Sample) -> dict[int, Projection]:
    """Return the leading principal components of the standardised numbers, by power iteration with deflation."""
    n_components = min(len(sample.scales) // 2, MAX_COMPONENTS)
    if not n_components:
        return {}
    design = _whole_steps(np.array(list(_standardised(sample))), sample.weights)
    gram = design @ design.T
    components = {}
    for index in range(n_components):
        direction = (random_bits(index, np.arange(len(gram))) >> 11) * 2.0**-53 - 0.5
        for _ in range(POWER_ITERATIONS):
            image = add_in_order(gram * direction)
            variance = np.sqrt(add_in_order(image * image))
            direction = image / (variance or 1.0)
        gram = gram - variance * np.outer(direction, direction)
        components[index] = Projection(f"principal component {index + 1}", _numeric_terms(sample, direction))
    return components


def _standardised(sample: Sample) -> Iterator[np.ndarray]:
    """Yield each numeric feature in standard deviations from its mean, with 0 for a missing value."""
    for term in _numeric_terms(sample, np.ones(len(sample.scales))):
        yield term.compute(sample.columns)


def _numeric_terms(sample: Sample, weights: np.ndarray) -> list[Term]:
    """Return a term for each standardised feature. Its weights come first in `weights`."""
    return [
        NumericTerm(feature, scale.center, weight / scale.deviation, scale.low, scale.high)
        for (feature, scale), weight in zip(sample.scales.items(), weights, strict=False)
    ]


def _frequent_categories(sample: Sample, categories: Categories) -> list[tuple[int, int]]:
    """Return the feature and the code of each category that gets a dummy, from the most frequent."""
    min_rows = max(MIN_DUMMY_ROWS, MIN_DUMMY_FRACTION * len(sample.weights))
    found = []
    for feature, column in sample.columns.items():
        if categories[feature] is not None:
            counts = np.bincount(column[~np.isnan(column)].astype(np.int64))
            found += [(-counts[code], feature, int(code)) for code in np.flatnonzero(counts >= min_rows)]
    return [(feature, code) for _, feature, code in sorted(found)[:MAX_DUMMIES]]


def _whole_steps(lines: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Centre each line, weigh its rows for least squares, and round it to whole steps."""
    centred = lines - (add_in_order(lines * weights) / len(weights))[:, None]
    return np.rint(centred * np.sqrt(weights) * STEPS_PER_DEVIATION).clip(-MAX_STEPS, MAX_STEPS)


def _solve(matrix: np.ndarray, goals: np.ndarray) -> np.ndarray:
    """Solve a positive definite system by Gauss-Jordan elimination. LAPACK's bits would vary by processor."""
    system = np.hstack([matrix, goals])
    for index in range(len(matrix)):
        pivot_row = system[index, index:] / system[index, index]
        system[:, index:] -= np.outer(system[:, index], pivot_row)
        system[index, index:] = pivot_row
    return system[:, len(matrix) :]
