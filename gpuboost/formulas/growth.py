"""The rules by which a tree grows: making nodes, the features that they may use, and which splits come first or stay.

Nodes are `TREE_NODE` records, and g and h are fixed-point sums of gradients and Hessians.
"""

from typing import Any

import numpy as np

from gpuboost.formulas.hashing import mix
from gpuboost.formulas.sampling import TREES, is_drawn, tree_key
from gpuboost.formulas.tree_rules import HUGE, direction_at, key_bin, key_column, leaf_step, may_split, node_score
from gpuboost.utils.jit import formula

ROUNDING_ERROR = 1e-12  # of a split's score; a smaller gain is not told from 0


@formula
def place_root(node: Any, tree: int, scaled_params: Any) -> None:
    """Give a tree's root its place: no parent, its random key, and the widest bounds on its step."""
    node.parent = -1
    node.depth = 0
    node.path = tree_key(scaled_params, TREES, tree)
    node.lower = -scaled_params.largest_step
    node.upper = scaled_params.largest_step
    node.weakest = HUGE


@formula
def start_leaf(node: Any, g: float, h: float, scaled_params: Any) -> None:
    """Make a node a leaf with the value and cover of these sums. Its bounds must have been set."""
    node.value = leaf_step(g, h, node, scaled_params) * scaled_params.value_unit
    node.cover = h * scaled_params.cover_unit
    node.gain = 0.0
    node.left = -1
    node.feature = -1
    node.last_left_bin = 0
    node.default_left = 0


@formula
def try_split(node: Any, score: float, key: int, g: float, h: float, scaled_params: Any, tree_params: Any) -> bool:
    """Write a node's best candidate into it, and return True, if the split pays or pruning will decide that.

    `score` is the candidate's `split_score`, and `key` its `split_key`, or -1 if there is none.
    """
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
    """Make nodes `left` and `left + 1` the leaves below node `index`, which `try_split` has accepted.

    `sums` has the fields g, h, left_g and left_h. `column` is the `COLUMN` record of the split. A monotone constraint
    on it bounds both children's steps at the midpoint between them.
    """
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
    """Return whether either child of a split could be split in turn, by its depth and Hessian sum."""
    return node.depth + 1 < tree_params.max_depth and may_split(max(sums.left_h, sums.h - sums.left_h), scaled_params)


@formula
def is_worth_searching(n_rows: int, h: float, scaled_params: Any, tree_params: Any) -> bool:
    """Return whether a node has enough rows and Hessian for two children."""
    return n_rows >= 2 * tree_params.min_rows and may_split(h, scaled_params)


@formula
def add_leaf(margin: float, value: float, in_float32: bool) -> float:
    """Return a row's margin after one more tree. See `Forest.adds_in_float32`."""
    return np.float64(np.float32(margin) + np.float32(value)) if in_float32 else margin + value


@formula
def first_left_bin(node: Any, column: Any) -> int:
    """Return the lowest bin that a split sends left. The highest is its `last_left_bin`.

    Bin 0 is the missing bin, if the column has one.
    """
    return 1 if column.has_missing and not node.default_left else 0


@formula
def may_interact(column: int, nodes: Any, index: int, columns: Any, groups: np.ndarray, n_words: int) -> bool:
    """Return whether the interaction constraints let node `index` split on a column.

    They do if one group holds the column's feature and all features split on above the node, or if those are all the
    same feature. `groups` has `n_words` int64s for each feature, with a bit for each group.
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
    """Return whether feature sampling and the interaction constraints let a node split on a column.

    Its tree must have drawn the column. `fit` is anything with the arrays `nodes`, `columns` and `groups`.
    """
    n_words = tree_params.n_group_words
    return is_drawn(draw_order, tree, fit.nodes[index], scaled_params, tree_params) and (
        n_words == 0 or may_interact(column, fit.nodes, index, fit.columns, fit.groups, n_words)
    )


@formula
def outranks(split: Any, other: Any, tree_params: Any) -> bool:
    """Return whether a tree with a limit on its leaves makes `split` before `other`, if it could make either."""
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
