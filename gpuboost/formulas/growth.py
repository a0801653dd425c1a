"""How a tree takes shape: new nodes, the features that they may use, which splits come first and which stay."""

from typing import Any

import numpy as np

from gpuboost.formulas.hashing import mix
from gpuboost.formulas.sampling import TREES, is_drawn, tree_key
from gpuboost.formulas.tree_rules import HUGE, direction_at, key_bin, key_column, leaf_step, may_split, node_score
from gpuboost.utils.jit import formula

ROUNDING_ERROR = 1e-12  # of a split's score; a smaller gain is not told from 0


@formula
def place_root(node: Any, tree: int, scaled_params: Any) -> None:
    node.parent = -1
    node.depth = 0
    node.path = tree_key(scaled_params, TREES, tree)
    node.lower = -scaled_params.largest_step
    node.upper = scaled_params.largest_step
    node.weakest = HUGE


@formula
def start_leaf(node: Any, g: float, h: float, scaled_params: Any) -> None:
    """Make a node that has been placed the leaf for these sums."""
    node.value = leaf_step(g, h, node, scaled_params) * scaled_params.value_unit
    node.cover = h * scaled_params.cover_unit
    node.gain = 0.0
    node.left = -1
    node.feature = -1
    node.last_left_bin = 0
    node.default_left = 0


@formula
def try_split(node: Any, score: float, key: int, g: float, h: float, scaled_params: Any, tree_params: Any) -> bool:
    """Write the best candidate into a leaf if it pays for one more leaf, or if pruning will decide that."""
    if key < 0:
        return False
    gain = (score - node_score(g, h, node, scaled_params)) * scaled_params.gain_unit
    node.worth = gain - scaled_params.gamma - ROUNDING_ERROR * abs(score) * scaled_params.gain_unit
    if not (node.worth > 0.0 or tree_params.prunes_after):
        return False
    node.gain = gain
    node.weakest = min(node.weakest, gain)
    node.feature = key_column(key)
    node.last_left_bin = key_bin(key)
    node.default_left = key & 1
    return True


@formula
def add_children(nodes: Any, index: int, left: int, sums: Any, column: Any, scaled_params: Any) -> None:
    """Give a node that `try_split` accepted two leaves. `sums` has g, h, left_g and left_h."""
    right_g = float(sums.g - sums.left_g)
    right_h = float(sums.h - sums.left_h)
    nodes[index].left = left
    for child in range(left, left + 2):
        nodes[child].parent = index
        nodes[child].depth = nodes[index].depth + 1
        nodes[child].path = mix(nodes[index].path, child - left)
        nodes[child].lower = nodes[index].lower
        nodes[child].upper = nodes[index].upper
        nodes[child].weakest = nodes[index].weakest
    direction = direction_at(nodes[index].last_left_bin, column.has_missing != 0, column.direction)
    if direction != 0:  # all that grows on one side must stay below all on the other
        left_step = leaf_step(sums.left_g, sums.left_h, nodes[index], scaled_params)
        middle = 0.5 * (left_step + leaf_step(right_g, right_h, nodes[index], scaled_params))
        if direction > 0:
            nodes[left].upper = middle
            nodes[left + 1].lower = middle
        else:
            nodes[left].lower = middle
            nodes[left + 1].upper = middle
    start_leaf(nodes[left], sums.left_g, sums.left_h, scaled_params)
    start_leaf(nodes[left + 1], right_g, right_h, scaled_params)


@formula
def children_may_split(node: Any, sums: Any, scaled_params: Any, tree_params: Any) -> bool:
    return node.depth + 1 < tree_params.max_depth and may_split(max(sums.left_h, sums.h - sums.left_h), scaled_params)


@formula
def is_worth_searching(n_rows: int, h: float, scaled_params: Any, tree_params: Any) -> bool:
    return n_rows >= 2 * tree_params.min_rows and may_split(h, scaled_params)


@formula
def add_leaf(margin: float, value: float, in_float32: bool) -> float:
    """A row's margin after one more tree. See `Forest.adds_in_float32`."""
    return np.float64(np.float32(margin) + np.float32(value)) if in_float32 else margin + value


@formula
def first_left_bin(node: Any, column: Any) -> int:
    """A split sends bins `first_left_bin` to `last_left_bin` left. Bin 0 is the missing bin, if there is one."""
    return 1 if column.has_missing and not node.default_left else 0


@formula
def may_interact(column: int, nodes: Any, index: int, columns: Any, groups: np.ndarray, n_words: int) -> bool:
    """Whether one group holds the column's feature and all that were split on above a node, or they are all the same.

    `groups` has `n_words` int64s for each feature, with a bit for each group.
    """
    feature = int(columns[column].feature)
    above = int(nodes[index].parent)
    while above >= 0 and columns[nodes[above].feature].feature == feature:
        above = int(nodes[above].parent)
    for word in range(n_words if above >= 0 else 0):
        shared = groups[feature * n_words + word]
        ancestor = above
        while ancestor >= 0:
            shared &= groups[columns[nodes[ancestor].feature].feature * n_words + word]
            ancestor = int(nodes[ancestor].parent)
        if shared != 0:
            return True
    return above < 0


@formula
def node_allows(
    fit: Any, index: int, tree: int, column: int, draw_order: int, scaled_params: Any, tree_params: Any
) -> bool:
    """Whether a node may split on a column that its tree drew. `fit` has the arrays `nodes`, `columns` and `groups`."""
    n_words = tree_params.n_group_words
    return is_drawn(draw_order, tree, fit.nodes[index], scaled_params, tree_params) and (
        n_words == 0 or may_interact(column, fit.nodes, index, fit.columns, fit.groups, n_words)
    )


@formula
def outranks(split: Any, other: Any, tree_params: Any) -> bool:
    """Which of two splits a tree with a limit on its leaves makes first, if it could make either."""
    if split.depth != other.depth and not tree_params.is_best_first:
        return split.depth < other.depth
    return split.gain > other.gain or (split.gain == other.gain and split.path < other.path)


@formula
def prune(nodes: Any, index: int) -> None:
    """Undo a split unless it pays together with what remains below it. Its children must have been pruned."""
    left = nodes[index].left
    worth = nodes[index].worth + (nodes[left].worth + nodes[left + 1].worth) if left >= 0 else 0.0
    nodes[index].worth = max(worth, 0.0)
    if not worth > 0.0:
        nodes[index].left = -1
