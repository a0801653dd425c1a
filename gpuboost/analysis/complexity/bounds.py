"""Bounds on a function's complexity, from its trees and from its corners."""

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
    """An upper bound: the total weight when inner nodes may carry some too. Infinite if a box is too deep."""
    levels = list(split_levels(forest))
    weights = np.bincount(box_of_node, _place_weights(forest, levels), len(boxes))[1:]
    is_too_deep = boxes.sizes[1:] > depth
    if weights[is_too_deep].any():
        return math.inf
    total = float(np.abs(weights).sum())
    if not total or is_too_deep.any() or sum(len(splits) for splits, _ in levels) > MAX_SHARED_SPLITS:
        return total
    splits, lefts = map(np.concatenate, zip(*levels, strict=True))
    families = distinct_rows(box_of_node[np.column_stack([splits, lefts, lefts + 1])])[0]
    return min(total, _share_weights(weights, families))


def _place_weights(forest: Forest, levels: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """For each tree, the node weights of least total size that add up to its leaves. Its root's is free."""
    low, high = forest.nodes["value"].copy(), forest.nodes["value"].copy()
    for splits, lefts in reversed(levels):  # the best sums down to a split: its children's overlap, or else their gap
        ends = np.maximum(low[lefts], low[lefts + 1]), np.minimum(high[lefts], high[lefts + 1])
        low[splits], high[splits] = np.minimum(*ends), np.maximum(*ends)
    sums, weights = low / 2 + high / 2, np.zeros(len(low))
    for splits, lefts in levels:
        for children in (lefts, lefts + 1):
            sums[children] = np.clip(sums[splits], low[children], high[children])
            weights[children] = sums[children] - sums[splits]
    return weights


def _share_weights(weights: np.ndarray, families: np.ndarray) -> float:
    """The least total after moving weight between any box and its two children, across the trees."""
    entries = np.tile([1.0, -1.0, -1.0], len(families)), (np.arange(families.size) // 3, families.ravel())
    moves, shift = sparse.csr_array(entries, (len(families), len(weights) + 1))[:, 1:], shift_for(weights)
    dual = linprog(-np.ldexp(weights, shift), A_eq=moves, b_eq=np.zeros(len(families)), bounds=(-1, 1))
    return float(np.abs(weights + moves.T @ np.ldexp(dual.eqlin.marginals, -shift)).sum())


def weight_for_corners(corners: Corners, depth: int) -> float:
    """A lower bound: a box of weight 1 has only so many corners, in all and of each order."""
    if corners.order > depth:
        return math.inf
    n_features = len(np.unique(corners.features))
    bound = corners.totals.sum() / max(min(2 ** min(depth, 1000) - 1, 2 ** min(n_features, 1000)), 1)
    for order in np.flatnonzero(corners.totals).tolist():
        most = max(
            2**intervals * math.comb(min(depth - 2 * intervals, n_features - intervals), order - intervals)
            for intervals in range(min(order, depth // 2) + 1)
        )
        bound = max(bound, corners.totals[order] * (1 / most))
    return float(bound)
