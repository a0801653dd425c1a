"""The regularised second-order objective: what a split gains, and what a leaf holds.

For a node whose gradients add up to g and whose Hessians add up to h, with no bounds on its step::

    step  = -sign(g) max(|g| - l1, 0) / (h + l2)
    score = max(|g| - l1, 0) ** 2 / (h + l2)
    gain  = (left child's score + right child's score - own score) / 2

g and h are fixed-point sums held in float64, so the penalties are converted to the same units. `scaled_params`,
`tree_params` and `node` are the records of `gpuboost.formulas.records`.
"""

from typing import Any

import numpy as np

from gpuboost.formulas.fixed_point import GRADIENT_BITS, HESSIAN_BITS, choose_scale
from gpuboost.formulas.hashing import mix
from gpuboost.formulas.sampling import min_chance
from gpuboost.utils.jit import formula

HUGE = 1e200  # as good as infinite, and keeps the arithmetic finite


@formula
def set_scale(
    scaled_params: Any, is_hessian: bool, counts: np.ndarray, lowest: int, highest: int, tree_params: Any
) -> None:
    """Choose one of a round's two scales from the counts of exponents."""
    bits = HESSIAN_BITS if is_hessian else GRADIENT_BITS
    scale = np.float64(
        choose_scale(counts, lowest, highest, bits, tree_params.spare_bits, 1.0 / min_chance(tree_params))
    )
    if is_hessian:
        scaled_params.hessian_scale = scale
    else:
        scaled_params.gradient_scale = scale


@formula
def set_scaled_params(scaled_params: Any, tree_params: Any, round_index: int, learning_rate: float) -> None:
    """Convert the user's penalties to one round's fixed-point units. Both scales must have been set."""
    g_scale = scaled_params.gradient_scale * tree_params.weight_scale
    h_scale = scaled_params.hessian_scale * tree_params.weight_scale
    scaled_params.round_key = mix(tree_params.seed, round_index)
    scaled_params.is_bounded = tree_params.is_bounded
    scaled_params.n_thresholds = tree_params.n_thresholds
    scaled_params.l1 = min(tree_params.reg_alpha * g_scale, HUGE)
    scaled_params.l2 = min(tree_params.reg_lambda * h_scale, HUGE)
    scaled_params.min_hessian = min(max(np.ceil(tree_params.min_child_weight * h_scale), 1.0), HUGE)
    scaled_params.gamma = tree_params.gamma
    scaled_params.largest_step = (
        min(tree_params.max_delta_step * (g_scale / h_scale), HUGE) if tree_params.max_delta_step else HUGE
    )
    scaled_params.gain_unit = 0.5 * (h_scale / g_scale) / g_scale
    scaled_params.value_unit = learning_rate * (h_scale / g_scale)
    scaled_params.cover_unit = 1.0 / h_scale


@formula
def shrink(g: float, scaled_params: Any) -> float:
    """Return the size of g after the L1 penalty (soft thresholding)."""
    return max(abs(g) - scaled_params.l1, 0.0)


@formula
def leaf_step(g: float, h: float, node: Any, scaled_params: Any) -> float:
    """Return the Newton step of a leaf, clipped to the node's bounds. A root that drew no rows has 0."""
    size = shrink(g, scaled_params) / max(h + scaled_params.l2, 1.0)
    return min(max(0.0 - size if g > 0.0 else size, node.lower), node.upper)


@formula
def free_score(g: float, h: float, scaled_params: Any) -> float:
    """Return the score of a node whose step has no bounds."""
    size = shrink(g, scaled_params)
    return size * size / (h + scaled_params.l2)


@formula
def node_score(g: float, h: float, node: Any, scaled_params: Any) -> float:
    """Return twice the drop in penalised loss that `leaf_step` gives.

    It is never above `free_score`, so searches may use that to rule candidates out.
    """
    if scaled_params.is_bounded:
        step = leaf_step(g, h, node, scaled_params)
        if step == node.lower or step == node.upper:
            return 0.0 - (2.0 * (g * step + scaled_params.l1 * abs(step)) + (h + scaled_params.l2) * step * step)
    return free_score(g, h, scaled_params)


@formula
def no_score() -> float:
    """Return the score of a candidate that is not allowed, which is below all others."""
    return -HUGE


@formula
def direction_at(last_left_bin: int, has_missing: bool, direction: int) -> int:
    """Return the monotone constraint that applies to a split: the column's `direction`, or 0.

    A split on missingness alone keeps all numbers together, so it cannot break a constraint.
    """
    return 0 if has_missing and last_left_bin == 0 else direction


@formula
def free_split_score(left_g: float, left_h: float, g: float, h: float, scaled_params: Any) -> float:
    return free_score(left_g, left_h, scaled_params) + free_score(g - left_g, h - left_h, scaled_params)


@formula
def split_score(
    left_g: float, left_h: float, g: float, h: float, direction: int, node: Any, scaled_params: Any
) -> float:
    """Return the sum of both children's scores, by which a node's candidates are compared.

    It is `no_score()` if a child is too light, or if their steps break the monotone `direction`.
    """
    if min(left_h, h - left_h) < scaled_params.min_hessian:
        return no_score()
    if not scaled_params.is_bounded:
        return free_split_score(left_g, left_h, g, h, scaled_params)
    if direction != 0:
        rise = leaf_step(g - left_g, h - left_h, node, scaled_params) - leaf_step(left_g, left_h, node, scaled_params)
        if rise * float(direction) < 0.0:
            return no_score()
    return node_score(left_g, left_h, node, scaled_params) + node_score(g - left_g, h - left_h, node, scaled_params)


@formula
def split_key(feature: int, last_left_bin: int, default_left: bool) -> int:
    """Pack a candidate into one integer: bit 0 is `default_left`, the next 8 are the bin, and the rest the column.

    Among equal scores the lowest key wins: the lowest column, then the lowest threshold, then missing values going
    right.
    """
    return (int(feature) << 9) | (int(last_left_bin) << 1) | int(default_left)


@formula
def key_column(key: int) -> int:
    """Return the column of a `split_key`."""
    return key >> 9


@formula
def key_bin(key: int) -> int:
    """Return the last left bin of a `split_key`."""
    return (key >> 1) & 255


@formula
def beats(score: float, key: int, best_score: float, best_key: int) -> bool:
    """Return whether a candidate is better than the best so far.

    A search starts from the key -1, which no tie beats.
    """
    return score > best_score or (score == best_score and key < best_key)


@formula
def missing_goes_left(missing_h: float, missing_on_left: bool, left_h: float, h: float) -> bool:
    """Return a split's `default_left`. If the node has no missing values, they follow the heavier child."""
    return missing_on_left if missing_h > 0.0 else left_h > h - left_h


@formula
def may_split(h: float, scaled_params: Any) -> bool:
    """Return whether a Hessian sum is enough for two children."""
    return h >= 2.0 * scaled_params.min_hessian
