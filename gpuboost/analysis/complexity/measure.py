"""Measure one output's complexity: exactly where a linear program is small enough, and else by the tightest bounds."""

import math

import numpy as np

from gpuboost.analysis.complexity.bounds import weight_for_corners, weight_on_own_nodes
from gpuboost.analysis.complexity.corners import ROUNDING, Corners, as_products, sum_corners
from gpuboost.analysis.complexity.linear_programs import min_weight_at_depth_2, min_weight_of_all_boxes
from gpuboost.analysis.complexity.probing import N_STARTS, Probe
from gpuboost.analysis.rules.boxes import Boxes
from gpuboost.analysis.rules.paths import node_boxes
from gpuboost.backends.protocol import Backend
from gpuboost.data.input.categories import Categories
from gpuboost.trees.forest import Forest, split_levels

MAX_TERMS = 1 << 26  # for the anchor that was asked for
MAX_SPARE_TERMS = 1 << 21  # for an anchor that only tightens the bounds
MEETING = 1e-10  # bounds this close, relative to their size, differ by rounding


def measure(
    forest: Forest, categories: Categories, depth: int, is_anchored_high: np.ndarray, missing: bool, backend: Backend
) -> tuple[float, float, float]:
    """Return the lower bound, upper bound and Hardy-Krause variation of a forest with one output and some splits.

    Corners need ordered inputs, so they describe a slice: no missing values, and two categories of each feature. Boxes
    stay boxes there, so its lower bounds hold for the whole. Its upper bounds hold only if nothing else lies outside.
    """
    boxes, box_of_node = node_boxes(forest, categories, with_missing=missing)
    probe = Probe(forest, categories, missing, backend)
    leaves = np.flatnonzero(forest.nodes["left"] < 0)
    largest = leaves[np.argsort(-np.abs(forest.nodes["value"][leaves]), kind="stable")[:N_STARTS]]
    extremes = probe.extremes(boxes[box_of_node[largest]])
    kept_codes = _choose_categories(probe, extremes, categories)
    is_ordered = all(len(known) <= 2 for feature in kept_codes if (known := categories[feature]) is not None)
    is_whole = is_ordered and not missing
    sliced, is_reached = _slice(boxes, kept_codes)

    def corners_from(is_high: np.ndarray, budget: int) -> Corners:
        weights, scales = (np.bincount(box_of_node, part, len(boxes)) for part in _anchored_weights(forest, is_high))
        used = np.flatnonzero((weights != 0) & is_reached)
        return sum_corners(*as_products(sliced[used], is_high), weights[used], scales[used], budget)

    corners = corners_from(is_anchored_high, MAX_TERMS if is_ordered else MAX_SPARE_TERMS)
    variation = float(corners.totals.sum()) if is_ordered and corners.is_complete else math.nan
    exact = _solve(corners, depth, tries_all_boxes=is_whole)
    if exact is not None and (is_whole or exact == math.inf):
        return exact, exact, variation

    lower = max(exact or 0.0, probe.weight_along_path(*extremes))
    upper = weight_on_own_nodes(forest, boxes, box_of_node, depth)
    opposite = [corners_from(~is_anchored_high, MAX_SPARE_TERMS)] if corners.listed is not None else []
    for found in (corners, *opposite):
        lower = max(lower, weight_for_corners(found, depth))
        if is_whole and found.is_complete:
            upper = min(upper, float(found.totals.sum()))
    if is_whole and corners.listed is not None and corners.order == 2:
        upper = min(upper, min_weight_at_depth_2(corners))
    noise = ROUNDING * np.abs(forest.nodes["value"]).max()
    if lower + noise >= upper * (1 - MEETING):
        lower = upper
    return lower, upper, variation


def _solve(corners: Corners, depth: int, tries_all_boxes: bool) -> float | None:
    """Return the exact complexity of the function with these corners, or None if no method applies."""
    if corners.order > depth:
        return math.inf
    if corners.is_complete and (depth == 1 or corners.order == 0):
        return float(corners.totals.sum())
    # Deeper boxes cannot help an additive function, whose corners are of order 1.
    if corners.listed is not None and (depth == 2 or corners.order == 1):
        return min_weight_at_depth_2(corners)
    return min_weight_of_all_boxes(corners, depth) if tries_all_boxes else None


def _anchored_weights(forest: Forest, is_anchored_high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return node weights that are 0 on the anchor's side of each split, which halves the corners.

    The second result is the size of the leaves that each weight was computed from, which bounds its rounding error.
    """
    values = forest.nodes["value"].copy()
    weights, scales = np.zeros((2, len(forest.nodes)))
    for splits, lefts in reversed(list(split_levels(forest))):
        is_high = is_anchored_high[forest.nodes["feature"][splits]]
        near, far = lefts + is_high, lefts + ~is_high
        values[splits] = values[near]
        weights[far] = values[far] - values[near]
        scales[far] = np.abs(values[far]) + np.abs(values[near])
    return weights, scales


def _choose_categories(probe: Probe, extremes: np.ndarray, categories: Categories) -> dict[int, list[int]]:
    """Choose two ascending codes for each categorical feature in use: if possible, the low and the high point's."""
    kept_codes = {}
    for feature, cells in zip(probe.features.tolist(), extremes.T.tolist(), strict=True):
        if (known := categories[feature]) is not None:
            codes = [code for code in dict.fromkeys([*cells, 0, 1]) if code < len(known)]
            kept_codes[feature] = sorted((codes * 2)[:2])
    return kept_codes


def _slice(boxes: Boxes, kept_codes: dict[int, list[int]]) -> tuple[Boxes, np.ndarray]:
    """Return the boxes on the slice, where a feature's two categories lie either side of 0, and which ones meet it."""
    conditions = boxes.conditions.copy()
    passes_low = conditions["is_right"] == (conditions["threshold"] == -np.inf)
    passes_high = conditions["is_right"]
    for index in np.flatnonzero(conditions["set"] >= 0).tolist():
        codes = kept_codes[conditions["feature"][index]]
        passes_low[index], passes_high[index] = boxes.sets[conditions["set"][index]].members(codes[1] + 1)[codes]
    is_reached = np.append(passes_low | passes_high, True)[boxes.members].all(axis=1)
    members = np.where(np.append(passes_low != passes_high, False)[boxes.members], boxes.members, np.int32(-1))
    members.view(np.uint32).sort(axis=1)
    conditions["set"] = -1
    return Boxes(members, conditions), is_reached
