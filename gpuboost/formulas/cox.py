"""Cox's partial likelihood with Breslow's ties.

Places count the rows from the latest time to the earliest, so a row's risk set is a prefix: `order[place]` is the row,
and `first_tied[place]` to `last_tied[place]` are the places of its time. `events[place]` is its weight, or 0 if
censored.
"""

import numpy as np

from gpuboost.formulas.elementary import exp64, log64
from gpuboost.formulas.pairs import write_pair
from gpuboost.jit import formula

LARGEST_MARGIN = 300.0  # squares of hazards stay finite


@formula
def relative_hazard(margin: float) -> float:
    return exp64(min(max(margin, -LARGEST_MARGIN), LARGEST_MARGIN))


@formula
def weigh_hazards(
    line: int, place: int, margins: np.ndarray, order: np.ndarray, weights: np.ndarray, n_rows: int, risks: np.ndarray
) -> None:
    risks[line * n_rows + place] = relative_hazard(margins[line * n_rows + order[place]]) * weights[place]


@formula
def share_events(
    place: int, risks: np.ndarray, last_tied: np.ndarray, events: np.ndarray, n_rows: int, shares: np.ndarray
) -> None:
    """From the running sums `risks`: two lines, from early to late, of events over their risk and over its square."""
    inverse = 1.0 / risks[last_tied[place]]
    shares[n_rows - 1 - place] = events[place] * inverse
    shares[2 * n_rows - 1 - place] = events[place] * inverse * inverse


@formula
def cox_pairs(
    place: int,
    margins: np.ndarray,
    order: np.ndarray,
    first_tied: np.ndarray,
    events: np.ndarray,
    shares: np.ndarray,
    n_rows: int,
    pairs: np.ndarray,
) -> None:
    """`shares` now holds running sums."""
    hazard = relative_hazard(margins[order[place]])
    expected = hazard * shares[n_rows - 1 - first_tied[place]]
    hessian = expected - hazard * hazard * shares[2 * n_rows - 1 - first_tied[place]]
    write_pair(pairs, order[place], expected - (1.0 if events[place] > 0.0 else 0.0), max(hessian, 0.0))


@formula
def cox_losses(
    line: int,
    place: int,
    margins: np.ndarray,
    order: np.ndarray,
    last_tied: np.ndarray,
    events: np.ndarray,
    risks: np.ndarray,
    n_rows: int,
    terms: np.ndarray,
) -> None:
    margin = min(max(margins[line * n_rows + order[place]], -LARGEST_MARGIN), LARGEST_MARGIN)
    terms[line * n_rows + place] = events[place] * (log64(risks[line * n_rows + last_tied[place]]) - margin)
