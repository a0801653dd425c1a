"""A forest as one TreeEnsemble node, in float64."""

from typing import Any

import numpy as np

from gpuboost.onnx_format.graph import Graph
from gpuboost.onnx_format.sets import Conditions
from gpuboost.trees.forest import Forest

BRANCH_LT, BRANCH_GTE, BRANCH_MEMBER = 1, 2, 6


def add_trees(graph: Graph, forest: Forest, conditions: Conditions, features: str) -> str:
    """Add the sum of the leaves that each row reaches, without the intercept: float64 (n_rows, n_outputs).

    TreeEnsemble numbers splits and leaves apart, and each tree needs a split for its root. So the trees of one leaf
    are added up into a constant.
    """
    nodes, roots = forest.nodes, forest.offsets[:-1]
    is_split = nodes["left"] >= 0
    targets, weights = _leaf_weights(forest, ~is_split)
    numbers = np.where(is_split, np.cumsum(is_split), np.cumsum(~is_split)) - 1
    lone_leaves, roots = numbers[roots[~is_split[roots]]], roots[is_split[roots]]
    constant = np.bincount(targets[lone_leaves], weights[lone_leaves], forest.n_outputs).astype(np.float64)
    if not len(roots):
        n_rows = graph.add("Shape", features, end=1)
        return graph.add("Expand", constant, graph.add("Concat", n_rows, np.array([len(constant)], np.int64), axis=0))

    left = (forest.offsets[forest.tree_of_node] + nodes["left"])[is_split]
    modes, true_goes_right, nan_is_true = _choose_modes(conditions, nodes["default_left"][is_split] == 1)
    branches = np.stack([left + true_goes_right, left + ~true_goes_right], axis=1)
    # The specification pairs the lists of members with the splits in their stored order, but ONNX's reference
    # implementation does so depth first. Storing the splits depth first suits both.
    places = _depth_first_places(numbers[roots], np.where(is_split[branches], numbers[branches], -1))
    order = np.empty_like(places)
    order[places] = np.arange(len(places))
    numbers[is_split] = places

    if_true, if_false = branches[order].T
    list_indices = conditions.list_indices[order]
    lists = [conditions.lists[index] for index in list_indices[list_indices >= 0].tolist()]
    members: dict[str, Any] = {"membership_values": np.concatenate(lists)} if lists else {}
    sums = graph.add(
        "TreeEnsemble",
        features,
        n_targets=forest.n_outputs,
        tree_roots=_integers(numbers[roots]),
        nodes_featureids=_integers(conditions.columns[order]),
        nodes_modes=modes[order].astype(np.uint8),
        nodes_splits=conditions.thresholds[order],
        nodes_missing_value_tracks_true=_integers(nan_is_true[order]),
        nodes_truenodeids=_integers(numbers[if_true]),
        nodes_trueleafs=_integers(~is_split[if_true]),
        nodes_falsenodeids=_integers(numbers[if_false]),
        nodes_falseleafs=_integers(~is_split[if_false]),
        leaf_targetids=_integers(targets),
        leaf_weights=weights,
        **members,
    )
    return graph.add("Add", sums, constant) if constant.any() else sums


def _leaf_weights(forest: Forest, is_leaf: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the output that each leaf adds to, and what it adds. A leaf of TreeEnsemble has only one of each."""
    return forest.tree_of_node[is_leaf] % forest.n_outputs, forest.nodes["value"][is_leaf]


def _choose_modes(conditions: Conditions, default_left: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each split's comparison, whether true leads right, and whether NaN counts as true.

    ONNX Runtime is quickest if all splits have one comparison. But it merges membership tests whose subtrees look
    alike, and overlooks where those send NaN. So in a model with such tests NaN is always false, and a split that sends
    it left asks the opposite question. A membership test meets no NaN, since a missing category has a code of its own.
    """
    is_membership = conditions.list_indices >= 0
    if not is_membership.any():
        return np.full(len(default_left), BRANCH_LT), np.zeros_like(default_left), default_left
    modes = np.select([is_membership, default_left], [BRANCH_MEMBER, BRANCH_GTE], BRANCH_LT)
    return modes, np.where(is_membership, conditions.lists_right, default_left), np.zeros_like(default_left)


def _depth_first_places(roots: np.ndarray, children: np.ndarray) -> np.ndarray:
    """Return each split's place in a pre-order walk of all the trees.

    Parameters
    ----------
    roots : int64 array of shape (n_trees,)
    children : int64 array of shape (n_splits, 2)
        The splits below each, in the order of the walk, with -1 for a leaf.
    """
    levels = [roots]
    while len(below := children[levels[-1]]):
        levels.append(below[below >= 0])
    # The extra last entry of each array stands for the leaves.
    sizes, places = np.zeros((2, len(children) + 1), np.int64)
    for level in reversed(levels):
        first, second = children[level].T
        sizes[level] = 1 + sizes[first] + sizes[second]
    places[roots] = np.cumsum(sizes[roots]) - sizes[roots]
    for level in levels:
        first, second = children[level].T
        places[first] = places[level] + 1
        places[second] = places[level] + 1 + sizes[first]
    return places[:-1]


def _integers(array: np.ndarray) -> list[int]:
    return array.astype(np.int64).tolist()
