"""How good an order of each group's rows is. `order` is that of `gpuboost.objectives.formulas.ordering`."""

import numpy as np

from gpuboost.formulas.elementary import LOG2_E, exp64, log64, power_of_two
from gpuboost.utils.jit import formula


@formula
def exponential_gain(label: float) -> float:
    whole = np.floor(label)
    return power_of_two(int(whole)) * exp64((label - whole) / LOG2_E) - 1.0


@formula
def rank_discount(rank: float) -> float:
    """The first rank is 0."""
    return 1.0 / (log64(rank + 2.0) * LOG2_E)


@formula
def discounted_gain(
    line: int,
    group: int,
    order: np.ndarray,
    gains: np.ndarray,
    starts: np.ndarray,
    depth: int,
    n_rows: int,
    n_groups: int,
    discounts: np.ndarray,
    scores: np.ndarray,
) -> None:
    total = 0.0
    for rank in range(min(starts[group + 1] - starts[group], depth)):
        total += gains[order[line * n_rows + starts[group] + rank]] * discounts[rank]
    scores[line * n_groups + group] = total


@formula
def summed_precision(
    line: int,
    group: int,
    order: np.ndarray,
    gains: np.ndarray,
    starts: np.ndarray,
    depth: int,
    n_rows: int,
    n_groups: int,
    discounts: np.ndarray,
    scores: np.ndarray,
) -> None:
    hits = 0.0
    total = 0.0
    for rank in range(min(starts[group + 1] - starts[group], depth)):
        hit = gains[order[line * n_rows + starts[group] + rank]]
        hits += hit
        total += hit * hits * discounts[rank]
    scores[line * n_groups + group] = total
