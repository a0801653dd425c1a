"""Cox's partial likelihood, with Breslow's method for tied times.

Places count the rows from the latest time to the earliest, so a row's risk set is a prefix. `order[place]` is the row,
and `first_tied[place]` to `last_tied[place]` are the places that have its time. `weights[place]` is its weight, and
`events[place]` is that too, or 0 if it is censored. `hazards` goes by row.
"""

import numpy as np

from gpuboost.formulas.elementary import exp64
from gpuboost.formulas.gradients import write_grad_hess
from gpuboost.utils.jit import formula

LARGEST_MARGIN = 300.0  # squares of hazards stay finite


@formula
def take_hazard(index: int, margins: np.ndarray, hazards: np.ndarray) -> None:
    """Write exp(margin). It is apart from the kernels that follow `order`, so that it vectorises."""
    hazards[index] = exp64(min(max(margins[index], -LARGEST_MARGIN), LARGEST_MARGIN))


@formula
def weigh_hazards(
    line: int, place: int, hazards: np.ndarray, order: np.ndarray, weights: np.ndarray, n_rows: int, risks: np.ndarray
) -> None:
    """Write the weighted hazard of one place. The running sums of these are the totals of the risk sets."""
    risks[line * n_rows + place] = hazards[line * n_rows + order[place]] * weights[place]


@formula
def write_event_terms(
    place: int, risks: np.ndarray, last_tied: np.ndarray, events: np.ndarray, n_rows: int, event_terms: np.ndarray
) -> None:
    """Write an event's weight over the total of its risk set, and over the square of that total.

    `risks` holds running sums by now. `event_terms` has shape (2, n_rows), and runs from the earliest time to the
    latest.
    """
    inverse = 1.0 / risks[last_tied[place]]
    event_terms[n_rows - 1 - place] = events[place] * inverse
    event_terms[2 * n_rows - 1 - place] = events[place] * inverse * inverse


@formula
def cox_gradients(
    place: int,
    hazards: np.ndarray,
    order: np.ndarray,
    first_tied: np.ndarray,
    weights: np.ndarray,
    events: np.ndarray,
    event_terms: np.ndarray,
    n_rows: int,
    grad_hess: np.ndarray,
) -> None:
    """Write one row's gradient and Hessian, from the running sums of `write_event_terms`."""
    hazard = hazards[order[place]]
    expected = hazard * event_terms[n_rows - 1 - first_tied[place]]
    own_weight = min(weights[place], 1.0)  # a heavier row counts as copies, each of which moves alone
    hessian = expected - own_weight * hazard * hazard * event_terms[2 * n_rows - 1 - first_tied[place]]
    write_grad_hess(grad_hess, order[place], expected - (1.0 if events[place] > 0.0 else 0.0), max(hessian, 0.0))


@formula
def odds_against_event(
    line: int,
    place: int,
    hazards: np.ndarray,
    order: np.ndarray,
    last_tied: np.ndarray,
    risks: np.ndarray,
    n_rows: int,
    odds: np.ndarray,
) -> None:
    """Write the total of a place's risk set over its own hazard. The logarithm of that is an event's loss."""
    odds[line * n_rows + place] = risks[line * n_rows + last_tied[place]] / hazards[line * n_rows + order[place]]
