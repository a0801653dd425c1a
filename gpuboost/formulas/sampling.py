"""Row, feature and threshold sampling. A draw is a hash of its coordinates, so no order of work can change it.

Rows are drawn uniformly or by gradient. By gradient, a row's probability (its *chance*) rises with the size of its
gradient, and a drawn row is weighted by the inverse, so that sums stay unbiased.

A tree's features are drawn on the host. A feature's *draw order* is its place in that draw, from which `is_drawn`
derives the draws of each level and node.
"""

from typing import Any

import numpy as np

from gpuboost.formulas.elementary import power_of_two
from gpuboost.formulas.fixed_point import NOT_FINITE, exponent_field
from gpuboost.formulas.hashing import mix, scramble, shuffle
from gpuboost.utils.jit import formula

FLOOR_BITS = 2  # no row's chance is more than this many halvings below the mean, which bounds its weight
CHANCE_BITS = 19
CHANCE_POINTS = 1 << CHANCE_BITS  # candidates for the factor that turns a gradient's size into a probability
ROWS, LEVELS, TREES, DIRECTIONS = 1, 2, 3, 4  # keep the draws of one round apart
# Features with weights are drawn by systematic sampling: each has an interval on a line, and is drawn if that holds one
# of some evenly spaced points. In place of a draw order, such a feature has `WEIGHTED | (start << SPAN_BITS) | length`.
WEIGHTED = 1 << 30
SPAN_BITS = 15
GAP = 1 << 14  # between two of the points; `start` is kept modulo this, and `length` is at most this
THRESHOLDS = 2  # keeps a node's draw of thresholds apart from the keys of its children, which are 0 and 1
CIRCLE_BITS = 16
GOLDEN_TURN = 40503  # 2 ** CIRCLE_BITS over the golden ratio


@formula
def tree_key(scaled_params: Any, purpose: int, tree: int) -> int:
    """Return the random key of one tree in this round, for the `purpose` ROWS, LEVELS or TREES."""
    return mix(mix(scaled_params.round_key, purpose), tree)


@formula
def min_chance(tree_params: Any) -> float:
    """Return the lowest chance that a row's weight makes up for. It is 1 for uniform sampling, which has no weights."""
    return tree_params.subsample * power_of_two(-FLOOR_BITS) if tree_params.draws_by_gradient else 1.0


@formula
def chance_at(field: int, chance_scale: float, tree_params: Any) -> float:
    """Return the chance of a row whose gradient has this `exponent_field`.

    It is in proportion to the gradient's power of two, but kept between `min_chance` and 1.
    """
    return min(max(power_of_two(field - 126) * chance_scale, min_chance(tree_params)), 1.0)


@formula
def chance_scale_at(point: int) -> float:
    """Return one of `CHANCE_POINTS` factors that rise from 2 ** -255 to 2 ** 255.

    Their bits are evenly spaced, and positive floats are in the order of their bits.
    """
    lowest_bits = (1023 - NOT_FINITE) << 52
    bits_per_point = (2 * NOT_FINITE) << (52 - CHANCE_BITS)
    return float(np.int64(lowest_bits + point * bits_per_point).view(np.float64))


@formula
def chances_suffice(counts: np.ndarray, lowest: int, highest: int, point: int, tree_params: Any) -> bool:
    """Return whether the rows' chances, with the factor at `point`, add up to the fraction `subsample`.

    If so, that is true for all higher points. A round takes the lowest such point above 0, and each backend searches
    for it in its own way. The first three arguments are as for `choose_scale`.
    """
    wanted = 0.0
    expected = 0.0
    for field in range(lowest, highest + 1):
        wanted += float(counts[field]) * tree_params.subsample
        expected += float(counts[field]) * chance_at(field, chance_scale_at(point), tree_params)
    return expected >= wanted


@formula
def choose_chance_scale(counts: np.ndarray, lowest: int, highest: int, tree_params: Any) -> float:
    """Return the lowest factor at which the rows' chances suffice, by bisection."""
    low = 0
    high = CHANCE_POINTS
    while high - low > 1:
        middle = (low + high) // 2
        if chances_suffice(counts, lowest, highest, middle, tree_params):
            high = middle
        else:
            low = middle
    return chance_scale_at(high)


@formula
def drawn_weight(key: int, row: int, gradient: np.float32, scaled_params: Any, tree_params: Any) -> np.float32:
    """Draw one row, and return what its gradient and Hessian are multiplied by: 0 if it is left out."""
    uniform = float(np.int64(scramble(key ^ row) >> np.uint64(12))) * power_of_two(-52)
    if not tree_params.draws_by_gradient:
        return np.float32(1.0 if uniform < tree_params.subsample else 0.0)
    chance = chance_at(exponent_field(gradient), scaled_params.chance_scale, tree_params)
    return np.float32(1.0 / chance if uniform < chance else 0.0)


@formula
def is_drawn(draw_order: int, tree: int, node: Any, scaled_params: Any, tree_params: Any) -> bool:
    """Return whether a node's level, and then the node, draw a feature that their tree has drawn.

    Each shuffles the draw orders, and keeps the features that come first.
    """
    if draw_order >= WEIGHTED:
        is_by_node = tree_params.n_node_features < tree_params.n_level_features
        point = mix(tree_key(scaled_params, LEVELS, tree), node.path if is_by_node else node.depth) % GAP
        start = (draw_order - WEIGHTED) >> SPAN_BITS
        length = draw_order & ((1 << SPAN_BITS) - 1)
        return (point + GAP - start) % GAP < length
    if tree_params.n_level_features < tree_params.n_tree_features:
        level_key = mix(tree_key(scaled_params, LEVELS, tree), node.depth)
        draw_order = shuffle(draw_order, tree_params.n_tree_features, level_key)
    if draw_order < tree_params.n_level_features and tree_params.n_node_features < tree_params.n_level_features:
        draw_order = shuffle(draw_order, tree_params.n_level_features, node.path)
    return draw_order < tree_params.n_node_features


@formula
def threshold_point(last_left_bin: int, node: Any) -> int:
    """Return a random number of `CIRCLE_BITS` bits for the threshold after a bin. All columns of a node share it.

    From bin to bin it turns by the golden ratio, so the bins with the lowest numbers are spread evenly.
    """
    return (mix(node.path, THRESHOLDS) + last_left_bin * GOLDEN_TURN) & ((1 << CIRCLE_BITS) - 1)


@formula
def is_threshold_drawn(last_left_bin: int, n_bins: int, has_missing: bool, node: Any, scaled_params: Any) -> bool:
    """Return whether a node may split a column after this bin. It draws about `n_thresholds` of the column's.

    The split between missing values and numbers is always drawn.
    """
    if scaled_params.n_thresholds == 0 or (has_missing and last_left_bin == 0):
        return True
    return threshold_point(last_left_bin, node) * (n_bins - 1) < scaled_params.n_thresholds << CIRCLE_BITS
