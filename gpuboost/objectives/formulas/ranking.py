"""LambdaMART's gradients, over the pairs of a group that have a row among its `TOP` best margins.

All arrays go by place in the order of `gpuboost.objectives.formulas.ordering`. `table` has five lines of `n_rows`: the margin, its
exponential, the gain, and two discounts. Swapping two rows changes the metric by the difference of their gains times
that of their discounts: the first discount if the earlier row has the higher gain, else the second.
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
    groups: np.ndarray,
    starts: np.ndarray,
    keys: np.ndarray,
    n_rows: int,
    table: np.ndarray,
) -> None:
    table[place] = min(max(keys[place], -LARGEST_MARGIN), LARGEST_MARGIN)
    best = min(max(keys[starts[groups[place]]], -LARGEST_MARGIN), LARGEST_MARGIN)
    table[n_rows + place] = exp64(max(table[place] - best, -600.0))
    table[2 * n_rows + place] = gains[order[place]]


@formula
def list_hits(
    place: int, groups: np.ndarray, starts: np.ndarray, table: np.ndarray, n_rows: int, hits: np.ndarray
) -> None:
    hits[place] = 1.0 if table[2 * n_rows + place] > 0.0 else 0.0
    hits[n_rows + place] = hits[place] / np.float64(place - starts[groups[place]] + 1)


@formula
def fill_precisions(
    place: int,
    groups: np.ndarray,
    starts: np.ndarray,
    sums: np.ndarray,
    n_rows: int,
    earlier: np.ndarray,
    n_groups: int,
    table: np.ndarray,
) -> None:
    """Average precision's discounts. `sums` has the running sums of `list_hits`, and `earlier` those before a group."""
    group = groups[place]
    inverse_rank = 1.0 / np.float64(place - starts[group] + 1)
    discount = (sums[place] - earlier[group]) * inverse_rank - (sums[n_rows + place] - earlier[n_groups + group])
    table[3 * n_rows + place] = discount
    table[4 * n_rows + place] = discount + inverse_rank


@formula
def in_units(value: float) -> int:
    return int(np.float64(value + ROUNDER).view(np.int64)) - ROUNDER_BITS


@formula
def visit_pairs(
    task: int,
    places: np.ndarray,
    firsts: np.ndarray,
    stops: np.ndarray,
    groups: np.ndarray,
    starts: np.ndarray,
    table: np.ndarray,
    n_rows: int,
    is_plain: int,
    n_tasks: int,
    sums: np.ndarray,
) -> None:
    """Pair one place with a span of others. `sums` has three lines: gradients, Hessians and sizes of gradients."""
    place = places[task]
    is_flat = table[starts[groups[place]]] == table[starts[groups[place] + 1] - 1]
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
    group: int, task_starts: np.ndarray, running_sizes: np.ndarray, earlier: np.ndarray, factors: np.ndarray
) -> None:
    """A group's pull grows only with the logarithm of its total, so that large groups do not drown the rest."""
    total = running_sizes[task_starts[group + 1] - 1] - earlier[group]
    factors[group] = log1p_64(total) * LOG2_E / total if total > 0.0 else 1.0


@formula
def ranking_gradients(
    place: int,
    order: np.ndarray,
    groups: np.ndarray,
    first_tasks: np.ndarray,
    sums: np.ndarray,
    n_tasks: int,
    factors: np.ndarray,
    grad_hess: np.ndarray,
) -> None:
    gradient = 0.0
    hessian = 0.0
    for task in range(first_tasks[place], first_tasks[place + 1]):
        gradient += sums[task]
        hessian += sums[n_tasks + task]
    write_grad_hess(grad_hess, order[place], gradient * factors[groups[place]], hessian * factors[groups[place]])
