"""LambdaMART's gradients, over the pairs of a query that have a row among its `TOP` best margins.

Arrays go by place, in the order that `ordering` gives. `query_of[place]` is a place's query, and `starts[query]` a
query's first place. `table` is float64 of shape (5, n_rows), with these lines:

0. the margin
1. its exponential, relative to the query's best
2. the gain
3. the first discount
4. the second discount

Swapping two rows changes the metric by the difference of their gains times that of their discounts. It is the first
discount if the earlier row has the higher gain, and otherwise the second.
"""

import numpy as np

from gpuboost.formulas.elementary import LOG2_E, exp64, log1p_64
from gpuboost.formulas.gradients import write_grad_hess
from gpuboost.utils.jit import formula

TOP = 32
TASK_PAIRS = 1024  # the most that one index visits
LARGEST_MARGIN = 1e300  # keeps distances finite until the host has seen that a fit diverged
CLOSEST = 0.01  # a pair's weight is divided by this plus the distance of its margins
# Adding this rounds a smaller number to an integer that its bits then hold, and sums of integers vectorise.
ROUNDER = 1.5 * 2.0**52
ROUNDER_BITS = int(np.float64(ROUNDER).view(np.int64))
TASK_UNITS = 2.0**43  # in a weight of 1; none exceeds 1 / CLOSEST


@formula
def fill_table(
    place: int,
    order: np.ndarray,
    gains: np.ndarray,
    query_of: np.ndarray,
    starts: np.ndarray,
    keys: np.ndarray,
    n_rows: int,
    table: np.ndarray,
) -> None:
    """Write one place's margin, its exponential and its gain to the table. `keys` has the sorted margins."""
    table[place] = min(max(keys[place], -LARGEST_MARGIN), LARGEST_MARGIN)
    best = min(max(keys[starts[query_of[place]]], -LARGEST_MARGIN), LARGEST_MARGIN)
    table[n_rows + place] = exp64(max(table[place] - best, -600.0))
    table[2 * n_rows + place] = gains[order[place]]


@formula
def list_hits(
    place: int, query_of: np.ndarray, starts: np.ndarray, table: np.ndarray, n_rows: int, hits: np.ndarray
) -> None:
    """Write whether a place is relevant, and that divided by its rank, to `hits` of shape (2, n_rows)."""
    hits[place] = 1.0 if table[2 * n_rows + place] > 0.0 else 0.0
    hits[n_rows + place] = hits[place] / np.float64(place - starts[query_of[place]] + 1)


@formula
def fill_precisions(
    place: int,
    query_of: np.ndarray,
    starts: np.ndarray,
    sums: np.ndarray,
    n_rows: int,
    earlier: np.ndarray,
    n_queries: int,
    table: np.ndarray,
) -> None:
    """Write one place's two discounts for average precision to the table.

    `sums` has the running sums of `list_hits`, and `earlier`, of shape (2, n_queries), their values before each query.
    """
    query = query_of[place]
    inverse_rank = 1.0 / np.float64(place - starts[query] + 1)
    discount = (sums[place] - earlier[query]) * inverse_rank - (sums[n_rows + place] - earlier[n_queries + query])
    table[3 * n_rows + place] = discount
    table[4 * n_rows + place] = discount + inverse_rank


@formula
def in_units(value: float) -> int:
    """Round to the nearest integer, in a way that vectorises."""
    return int(np.float64(value + ROUNDER).view(np.int64)) - ROUNDER_BITS


@formula
def visit_pairs(
    task: int,
    places: np.ndarray,
    firsts: np.ndarray,
    stops: np.ndarray,
    query_of: np.ndarray,
    starts: np.ndarray,
    table: np.ndarray,
    n_rows: int,
    is_plain: int,
    n_tasks: int,
    sums: np.ndarray,
) -> None:
    """Add up what one place gets from its pairs with the places from `firsts[task]` to before `stops[task]`.

    `sums` has shape (3, n_tasks): gradients, Hessians and absolute gradients. They are added in fixed point, so the
    order does not matter. With `is_plain`, every pair of unequal gains has the same weight.
    """
    place = places[task]
    is_flat = table[starts[query_of[place]]] == table[starts[query_of[place] + 1] - 1]
    closest = 1.0 if is_flat else CLOSEST
    margin = table[place]
    strength = table[n_rows + place]
    gain = table[2 * n_rows + place]
    first_discount = table[3 * n_rows + place]
    second_discount = table[4 * n_rows + place]
    lifting = 0
    sinking = 0
    hessian = 0
    for other in range(firsts[task], stops[task]):
        lead = gain - table[2 * n_rows + other]
        first_shift = first_discount - table[3 * n_rows + other]
        second_shift = second_discount - table[4 * n_rows + other]
        change = abs(lead * (first_shift if (lead > 0.0) == (place < other) else second_shift))
        weight = (TASK_UNITS if lead != 0.0 else 0.0) if is_plain else change * TASK_UNITS
        rival = table[n_rows + other]
        distance = abs(margin - table[other]) + closest
        inverse = 1.0 / ((strength + rival) * distance)
        pull = (rival if lead > 0.0 else strength) * inverse * weight
        units = in_units(pull)
        lifting += units if lead > 0.0 else 0
        sinking += 0 if lead > 0.0 else units
        hessian += in_units(pull * ((strength if lead > 0.0 else rival) * inverse * distance))
    sums[task] = np.float64(sinking - lifting) / TASK_UNITS
    sums[n_tasks + task] = 2.0 * np.float64(hessian) / TASK_UNITS
    sums[2 * n_tasks + task] = np.float64(sinking + lifting) / TASK_UNITS


@formula
def damp_query(
    query: int, task_starts: np.ndarray, running_sizes: np.ndarray, earlier: np.ndarray, factors: np.ndarray
) -> None:
    """Write a query's factor, log2(1 + total) / total, where the total is that of its absolute gradients.

    A query's pull then grows only with the logarithm, so large queries do not drown the rest.
    """
    total = running_sizes[task_starts[query + 1] - 1] - earlier[query]
    factors[query] = log1p_64(total) * LOG2_E / total if total > 0.0 else 1.0


@formula
def ranking_gradients(
    place: int,
    order: np.ndarray,
    query_of: np.ndarray,
    first_tasks: np.ndarray,
    sums: np.ndarray,
    n_tasks: int,
    factors: np.ndarray,
    grad_hess: np.ndarray,
) -> None:
    """Add up one place's tasks, and write its row's gradient and Hessian, times the query's factor."""
    gradient = 0.0
    hessian = 0.0
    for task in range(first_tasks[place], first_tasks[place + 1]):
        gradient += sums[task]
        hessian += sums[n_tasks + task]
    write_grad_hess(grad_hess, order[place], gradient * factors[query_of[place]], hessian * factors[query_of[place]])
