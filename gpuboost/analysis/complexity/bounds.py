"""Bound a function's complexity: from above by its trees' own nodes, and from below by its corners."""

import math

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from gpuboost.analysis.complexity.corners import Corners
from gpuboost.analysis.complexity.linear_programs import shift_for
from gpuboost.analysis.rules.boxes import Boxes, distinct_rows
from gpuboost.trees.forest import Forest, split_levels

MAX_SHARED_SPLITS = 20_000  # in larger models the program takes seconds, and gains a fraction of a percent


def weight_on_own_nodes(forest: Forest, boxes: Boxes, box_of_node: np.ndarray, depth: int) -> float:
    """Return an upper bound: the least total weight on the forest's own nodes, inner ones included.

    It is infinite if weight is needed on a box of more than `depth` conditions.
    """
    levels = list(split_levels(forest))
    weights = np.bincount(box_of_node, _place_weights(forest, levels), len(boxes))[1:]
    is_too_deep = boxes.sizes[1:] > depth
    if weights[is_too_deep].any():
        return math.inf
    total = float(np.abs(weights).sum())
    if not total or is_too_deep.any() or sum(len(splits) for splits, _ in levels) > MAX_SHARED_SPLITS:
        return total
    splits, lefts = map(np.concatenate, zip(*levels, strict=True))
    triples = distinct_rows(box_of_node[np.column_stack([splits, lefts, lefts + 1])])[0]
    return min(total, _move_weights(weights, triples))


def _place_weights(forest: Forest, levels: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Return for each tree the node weights of least L1 norm whose path sums are its leaves. The root's is free."""
    low, high = forest.nodes["value"].copy(), forest.nodes["value"].copy()
    for splits, lefts in reversed(levels):  # the best sums down to a split: its children's overlap, or else their gap
        ends = np.maximum(low[lefts], low[lefts + 1]), np.minimum(high[lefts], high[lefts + 1])
        low[splits], high[splits] = np.minimum(*ends), np.maximum(*ends)
    sums = low / 2 + high / 2
    weights = np.zeros(len(low))
    for splits, lefts in levels:
        for children in (lefts, lefts + 1):
            sums[children] = np.clip(sums[splits], low[children], high[children])
            weights[children] = sums[children] - sums[splits]
    return weights


def _move_weights(weights: np.ndarray, triples: np.ndarray) -> float:
    """Return the least L1 norm after moving weight between boxes and their children, across the trees.

    Each row of `triples` is a split's box and its two children's. The linear program that is solved is the dual.
    """
    entries = np.tile([1.0, -1.0, -1.0], len(triples)), (np.arange(triples.size) // 3, triples.ravel())
    moves = sparse.csr_array(entries, (len(triples), len(weights) + 1))[:, 1:]
    shift = shift_for(weights)
    dual = linprog(-np.ldexp(weights, shift), A_eq=moves, b_eq=np.zeros(len(triples)), bounds=(-1, 1))
    return float(np.abs(weights + moves.T @ np.ldexp(dual.eqlin.marginals, -shift)).sum())


def weight_for_corners(corners: Corners, depth: int) -> float:
    """Return a lower bound: the corners' total size over the most corners that one box can have.

    The same holds for the corners of each order alone, and the best of these bounds is taken.
    """
    if corners.order > depth:
        return math.inf
    n_features = len(np.unique(corners.features))
    bound = corners.totals.sum() / max(min(2 ** min(depth, 1000) - 1, 2 ** min(n_features, 1000)), 1)
    for order in np.flatnonzero(corners.totals).tolist():
        max_corners = max(
            2**intervals * math.comb(min(depth - 2 * intervals, n_features - intervals), order - intervals)
            for intervals in range(min(order, depth // 2) + 1)
        )
        bound = max(bound, corners.totals[order] * (1 / max_corners))
    return float(bound)
