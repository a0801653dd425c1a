"""Cox's partial likelihood with Breslow's ties.

Places count the rows from the latest time to the earliest, so a row's risk set is a prefix: `order[place]` is the row,
and `first_tied[place]` to `last_tied[place]` are the places of its time. `events[place]` is its weight, or 0 if
censored.
"""

import numpy as np

from gpuboost.formulas.elementary import exp64
from gpuboost.formulas.gradients import write_grad_hess
from gpuboost.utils.jit import formula

LARGEST_MARGIN = 300.0  # squares of hazards stay finite


@formula
def take_hazard(index: int, margins: np.ndarray, hazards: np.ndarray) -> None:
    """Apart from the kernels that follow `order`, so that it vectorises."""
    hazards[index] = exp64(min(max(margins[index], -LARGEST_MARGIN), LARGEST_MARGIN))


@formula
def weigh_hazards(
    line: int, place: int, hazards: np.ndarray, order: np.ndarray, weights: np.ndarray, n_rows: int, risks: np.ndarray
) -> None:
    risks[line * n_rows + place] = hazards[line * n_rows + order[place]] * weights[place]


@formula
def share_events(
    place: int, risks: np.ndarray, last_tied: np.ndarray, events: np.ndarray, n_rows: int, shares: np.ndarray
) -> None:
    """From the running sums `risks`: two lines, from early to late, of events over their risk and over its square."""
    inverse = 1.0 / risks[last_tied[place]]
    shares[n_rows - 1 - place] = events[place] * inverse
    shares[2 * n_rows - 1 - place] = events[place] * inverse * inverse


@formula
def cox_gradients(
    place: int,
    hazards: np.ndarray,
    order: np.ndarray,
    first_tied: np.ndarray,
    weights: np.ndarray,
    events: np.ndarray,
    shares: np.ndarray,
    n_rows: int,
    grad_hess: np.ndarray,
) -> None:
    """`shares` now holds running sums."""
    hazard = hazards[order[place]]
    expected = hazard * shares[n_rows - 1 - first_tied[place]]
    own_weight = min(weights[place], 1.0)  # a heavier row counts as copies, each of which moves alone
    hessian = expected - own_weight * hazard * hazard * shares[2 * n_rows - 1 - first_tied[place]]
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
    odds[line * n_rows + place] = risks[line * n_rows + last_tied[place]] / hazards[line * n_rows + order[place]]
