"""Thresholds that part float64 values just as they part the values' float32 roundings.

Such a threshold is an *edge*: the least float64 number that rounds to some float32 number.
"""

import numpy as np

CROWDED_STEPS = 4  # thresholds that are fewer float32 steps apart resolve more than float32 can
HALF_STEP_BIT = 1 << 28  # of a float64 number, the first that float32 lacks


def edges_of(singles: np.ndarray) -> np.ndarray:
    """For each float32 number, the least float64 number whose rounding reaches it."""
    with np.errstate(over="ignore"):
        middles = 0.5 * np.nextafter(singles, np.float32(-np.inf)).astype(float) + 0.5 * singles.astype(float)
        is_reached = middles.astype(np.float32) >= singles
    return np.where(is_reached | np.isinf(middles), middles, np.nextafter(middles, np.inf))


def nearest_singles(thresholds: np.ndarray) -> np.ndarray:
    """The nearest float32 numbers. An edge gives the one that it is the edge of."""
    with np.errstate(over="ignore"):
        return thresholds.astype(np.float32) + np.float32(0)


def is_edge(thresholds: np.ndarray) -> np.ndarray:
    return edges_of(nearest_singles(thresholds)) == thresholds


def nominal(thresholds: np.ndarray) -> np.ndarray:
    """For people to read: an edge becomes its float32 number, unless a whole number lies between the two."""
    singles = nearest_singles(thresholds).astype(float)
    return np.where(is_edge(thresholds) & (np.ceil(singles) == np.ceil(thresholds)), singles, thresholds)


def move_to_edges(cuts: np.ndarray) -> None:
    """Move quantiles that fell between two values with one rounding to that rounding's edge, unless they are crowded.

    `cuts` has an ascending float64 row for each feature, padded with NaN.
    """
    # The last bits tell nearly all edges at a tenth of the cost of `is_edge`.
    is_odd = (cuts.view(np.int64) + 1 - HALF_STEP_BIT) & (2 * HALF_STEP_BIT - 1) > 2
    rows, places = np.divmod(np.flatnonzero(is_odd & np.isfinite(cuts)), max(cuts.shape[1], 1))
    if len(rows):
        own, singles = cuts[rows, places], nearest_singles(cuts[rows, places])
        with np.errstate(all="ignore"):
            gaps = np.fmin(*(np.abs(cuts[rows, (places + side) % cuts.shape[1]] - own) for side in (-1, 1)))
            has_room = gaps > CROWDED_STEPS * np.abs(np.spacing(singles))
        cuts[rows, places] = np.where(has_room, edges_of(singles), own)
