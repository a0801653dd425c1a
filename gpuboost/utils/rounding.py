"""Thresholds that split float64 values exactly as they split the float32 roundings of those values.

With them a model predicts alike whether X comes as float64 or has been rounded to float32. Such a threshold is called
an *edge*: the least float64 number that rounds to some float32 number. "Singles" are float32 numbers.
"""

import numpy as np

CROWDED_STEPS = 4  # thresholds that are fewer float32 steps apart resolve more than float32 can
HALF_STEP_BIT = 1 << 28  # of a float64 number, the first that float32 lacks


def edges_of(singles: np.ndarray) -> np.ndarray:
    """Return for each float32 number the least float64 number whose rounding reaches it."""
    with np.errstate(over="ignore"):
        middles = 0.5 * np.nextafter(singles, np.float32(-np.inf)).astype(float) + 0.5 * singles.astype(float)
        is_reached = middles.astype(np.float32) >= singles
    return np.where(is_reached | np.isinf(middles), middles, np.nextafter(middles, np.inf))


def nearest_singles(thresholds: np.ndarray) -> np.ndarray:
    """Round thresholds to float32, with no negative zero. For an edge this undoes `edges_of`."""
    with np.errstate(over="ignore"):
        return thresholds.astype(np.float32) + np.float32(0)


def is_edge(thresholds: np.ndarray) -> np.ndarray:
    return edges_of(nearest_singles(thresholds)) == thresholds


def nominal(thresholds: np.ndarray) -> np.ndarray:
    """Return thresholds as they are shown to people.

    An edge becomes its float32 number, which has fewer digits, unless a whole number lies between the two.
    """
    singles = nearest_singles(thresholds).astype(float)
    return np.where(is_edge(thresholds) & (np.ceil(singles) == np.ceil(thresholds)), singles, thresholds)


def move_to_edges(cuts: np.ndarray) -> None:
    """Move each cut that lies between two values with the same float32 rounding to that rounding's edge, in place.

    A cut stays if a neighbour is within `CROWDED_STEPS` float32 steps, since the feature then needs float64's
    precision.

    Parameters
    ----------
    cuts : float64 array of shape (n_features, max_cuts)
        Each row ascends, and is padded with NaN.
    """
    # The last bits tell nearly all edges at a tenth of the cost of `is_edge`.
    is_off_edge = ((cuts.view(np.int64) + 1 - HALF_STEP_BIT) & (2 * HALF_STEP_BIT - 1)) > 2
    rows, places = np.divmod(np.flatnonzero(is_off_edge & np.isfinite(cuts)), max(cuts.shape[1], 1))
    if len(rows):
        chosen = cuts[rows, places]
        singles = nearest_singles(chosen)
        with np.errstate(all="ignore"):
            gaps = np.fmin(*(np.abs(cuts[rows, (places + side) % cuts.shape[1]] - chosen) for side in (-1, 1)))
            has_room = gaps > CROWDED_STEPS * np.abs(np.spacing(singles))
        cuts[rows, places] = np.where(has_room, edges_of(singles), chosen)
