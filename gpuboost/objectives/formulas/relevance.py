"""Scores of each query's order: discounted cumulative gain (DCG) and summed precision.

`order`, of shape (n_lines, n_rows), has the rows as `ordering` sorts them. `gains` goes by row and `discounts` by rank.
`scores` has shape (n_lines, n_queries).
"""

import numpy as np

from gpuboost.formulas.elementary import LOG2_E, exp64, log64, power_of_two
from gpuboost.utils.jit import formula


@formula
def exponential_gain(label: float) -> float:
    """Return 2 ** label - 1, exactly for a whole label."""
    whole = np.floor(label)
    return power_of_two(int(whole)) * exp64((label - whole) / LOG2_E) - 1.0


@formula
def rank_discount(rank: float) -> float:
    """Return 1 / log2(rank + 2), where the first rank is 0."""
    return 1.0 / (log64(rank + 2.0) * LOG2_E)


@formula
def discounted_gain(
    line: int,
    query: int,
    order: np.ndarray,
    gains: np.ndarray,
    starts: np.ndarray,
    depth: int,
    n_rows: int,
    n_queries: int,
    discounts: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Write the DCG of a query's best `depth` rows."""
    total = 0.0
    for rank in range(min(starts[query + 1] - starts[query], depth)):
        total += gains[order[line * n_rows + starts[query] + rank]] * discounts[rank]
    scores[line * n_queries + query] = total


@formula
def summed_precision(
    line: int,
    query: int,
    order: np.ndarray,
    gains: np.ndarray,
    starts: np.ndarray,
    depth: int,
    n_rows: int,
    n_queries: int,
    discounts: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Write the sum of the precisions at the relevant ones among a query's best `depth` rows."""
    hits = 0.0
    total = 0.0
    for rank in range(min(starts[query + 1] - starts[query], depth)):
        hit = gains[order[line * n_rows + starts[query] + rank]]
        hits += hit
        total += hit * hits * discounts[rank]
    scores[line * n_queries + query] = total
