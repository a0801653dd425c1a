"""The regularised objective: what a split gains and what a leaf holds.

G and H are fixed-point sums held in float64. `rules` is a `RULES` record, which has the penalties in the same units.
"""

from typing import Any

import numpy as np

from gpuboost.jit import formula

PENALTIES = np.dtype(
    [
        ("learning_rate", "f8"),
        ("reg_lambda", "f8"),
        ("reg_alpha", "f8"),
        ("gamma", "f8"),
        ("min_child_weight", "f8"),
        ("weight_scale", "f8"),  # the power of two by which the Dataset multiplied its weights
    ]
)
RULES = np.dtype(
    [
        ("l1", "f8"),
        ("l2", "f8"),
        ("min_hessian", "f8"),
        ("gamma", "f8"),
        ("gain_unit", "f8"),
        ("value_unit", "f8"),
        ("cover_unit", "f8"),
    ]
)
# What a grower writes. `left` indexes the grower's batch, and is -1 in a leaf.
TREE_NODE = np.dtype(
    [
        ("value", "f8"),
        ("gain", "f8"),
        ("cover", "f8"),
        ("left", "i4"),
        ("feature", "i4"),
        ("last_left_bin", "i4"),
        ("default_left", "i4"),
    ]
)
ROUNDING_ERROR = 1e-12  # of a split's score; a smaller gain is not told from 0
HUGE = 1e200  # as good as an infinite penalty, and keeps the arithmetic finite


@formula
def set_rules(rules: Any, penalties: Any, gradient_scale: np.float32, hessian_scale: np.float32) -> None:
    """Restate the user's penalties in this round's fixed-point units."""
    g_scale = np.float64(gradient_scale) * penalties.weight_scale
    h_scale = np.float64(hessian_scale) * penalties.weight_scale
    rules.l1 = min(penalties.reg_alpha * g_scale, HUGE)
    rules.l2 = min(penalties.reg_lambda * h_scale, HUGE)
    rules.min_hessian = min(max(np.ceil(penalties.min_child_weight * h_scale), 1.0), HUGE)
    rules.gamma = penalties.gamma
    rules.gain_unit = 0.5 * (h_scale / g_scale) / g_scale
    rules.value_unit = penalties.learning_rate * (h_scale / g_scale)
    rules.cover_unit = 1.0 / h_scale


@formula
def shrink(g: float, rules: Any) -> float:
    """The size of G after the L1 penalty."""
    return max(abs(g) - rules.l1, 0.0)


@formula
def node_score(g: float, h: float, rules: Any) -> float:
    size = shrink(g, rules)
    return size * size / (h + rules.l2)


@formula
def split_score(left_g: float, left_h: float, g: float, h: float, rules: Any) -> float:
    """What a node's candidates are ranked by; 0 if a child is too light."""
    if min(left_h, h - left_h) < rules.min_hessian:
        return 0.0
    return node_score(left_g, left_h, rules) + node_score(g - left_g, h - left_h, rules)


@formula
def split_key(feature: int, last_left_bin: int, default_left: bool) -> int:
    """Among equal scores the lowest key wins: lowest feature, then lowest threshold, then missing values right."""
    return int(feature) << 9 | int(last_left_bin) << 1 | int(default_left)


@formula
def beats(score: float, key: int, best_score: float, best_key: int) -> bool:
    return score > best_score or (score == best_score and key < best_key)


@formula
def missing_goes_left(missing_h: float, missing_on_left: bool, left_h: float, h: float) -> bool:
    """Where the node saw no missing value, they follow the heavier child."""
    return missing_on_left if missing_h > 0.0 else left_h > h - left_h


@formula
def may_split(h: float, rules: Any) -> bool:
    return h >= 2.0 * rules.min_hessian


@formula
def start_leaf(node: Any, g: float, h: float, rules: Any) -> None:
    """Make a `TREE_NODE` record the leaf for these sums."""
    step = shrink(g, rules) / (h + rules.l2) * rules.value_unit
    node.value = 0.0 - step if g > 0.0 else step
    node.cover = h * rules.cover_unit
    node.gain = 0.0
    node.left = -1
    node.feature = -1
    node.last_left_bin = 0
    node.default_left = 0


@formula
def try_split(node: Any, score: float, key: int, g: float, h: float, rules: Any) -> bool:
    """Write the best candidate into a leaf's record if it pays for one more leaf. The caller sets `node.left`."""
    gain = (score - node_score(g, h, rules)) * rules.gain_unit
    if not gain - rules.gamma > ROUNDING_ERROR * score * rules.gain_unit:
        return False
    node.gain = gain
    node.feature = key >> 9
    node.last_left_bin = (key >> 1) & 255
    node.default_left = key & 1
    return True


@formula
def first_left_bin(node: Any, has_missing: np.ndarray) -> int:
    """A split sends bins `first_left_bin` to `last_left_bin` left. Bin 0 is the missing bin, if there is one."""
    return 1 if has_missing[node.feature] and not node.default_left else 0
