"""Draws features by weight. They are laid end to end on a line, and a comb with a tooth for each draw falls on it.

No feature is longer than the gap between two teeth, so exactly as many are hit as there are teeth.
"""

from typing import Any

import numpy as np

from gpuboost.formulas.sampling import GAP, SPAN_BITS, WEIGHTED
from gpuboost.utils.hashing import random_bits

MIN_SHARE = 1e-12  # a weight of 0 is drawn only if the others are too few


def draw_by_weight(weights: np.ndarray, n_tree_features: int, n_node_features: int, *coordinates: Any) -> np.ndarray:
    """One tree's marks for `is_drawn`, with -1 for the features that the tree leaves out."""
    lots = random_bits(*coordinates, np.arange(len(weights) + 1))
    order, weights = np.argsort(lots[1:]), np.maximum(weights / (weights.max() or 1), MIN_SHARE)
    starts, lengths = _lay_out(weights[order], n_tree_features)
    drawn = order[(int(lots[0]) % GAP - starts) % GAP < lengths]
    starts, lengths = _lay_out(weights[drawn], n_node_features)
    marks = np.full(len(weights), -1, np.int32)
    marks[drawn] = WEIGHTED | starts % GAP << SPAN_BITS | lengths
    return marks


def _lay_out(weights: np.ndarray, n_teeth: int) -> tuple[np.ndarray, np.ndarray]:
    """Starts and lengths. The heaviest fill a gap each, and the others share the rest by weight."""
    lighter_totals = np.sort(weights).cumsum()[::-1][:n_teeth]
    scale = (np.arange(n_teeth, 0, -1) / lighter_totals).max()
    lengths = np.minimum(weights * scale, 1) * GAP
    whole = np.floor(lengths)  # adding up only the fractions keeps a full gap from growing by rounding
    lengths = (whole + np.diff(np.rint((lengths - whole).cumsum()), prepend=0)).astype(np.int64)
    return lengths.cumsum() - lengths, lengths
