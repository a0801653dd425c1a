"""Draws features by weight, without replacement, by systematic sampling.

The features are shuffled and laid end to end on a line, each with a length in proportion to its weight. Evenly spaced
points, one for each draw, are placed on the line from a random start, and a feature is drawn if a point falls on it.
No feature is longer than the gap between two points, so exactly as many are drawn as there are points.
"""

from typing import Any

import numpy as np

from gpuboost.formulas.sampling import GAP, SPAN_BITS, WEIGHTED
from gpuboost.utils.hashing import random_bits

MIN_WEIGHT = 1e-12  # a weight of 0 is drawn only if the others are too few


def draw_by_weight(weights: np.ndarray, n_tree_features: int, n_node_features: int, *coordinates: Any) -> np.ndarray:
    """Draw one tree's features, and lay them out on a line from which each of its nodes draws again.

    Parameters
    ----------
    weights : float64 array of shape (n_features,)
    n_tree_features, n_node_features : int
        How many the tree draws, and each of its nodes.
    *coordinates : int
        The seed, the round and the tree, which decide the random keys.

    Returns
    -------
    int32 array of shape (n_features,)
        Each feature's start and length, packed for `is_drawn`, or -1 if the tree leaves it out.
    """
    keys = random_bits(*coordinates, np.arange(len(weights) + 1))
    order = np.argsort(keys[1:])  # keys[0] places the first point
    weights = np.maximum(weights / (weights.max() or 1), MIN_WEIGHT)
    starts, lengths = _lay_out(weights[order], n_tree_features)
    drawn = order[(int(keys[0]) % GAP - starts) % GAP < lengths]
    starts, lengths = _lay_out(weights[drawn], n_node_features)
    intervals = np.full(len(weights), -1, np.int32)
    intervals[drawn] = WEIGHTED | ((starts % GAP) << SPAN_BITS) | lengths
    return intervals


def _lay_out(weights: np.ndarray, n_draws: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's start and length. The heaviest fill a gap each, and the others share the rest by weight."""
    lighter_totals = np.sort(weights).cumsum()[::-1][:n_draws]
    scale = (np.arange(n_draws, 0, -1) / lighter_totals).max()
    lengths = np.minimum(weights * scale, 1) * GAP
    whole = np.floor(lengths)  # adding up only the fractions keeps a full gap from growing by rounding
    lengths = (whole + np.diff(np.rint((lengths - whole).cumsum()), prepend=0)).astype(np.int64)
    return lengths.cumsum() - lengths, lengths
