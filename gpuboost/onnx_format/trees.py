"""A forest as one TreeEnsemble node, in float64, and a table of its leaves if those are vectors."""

import dataclasses
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from gpuboost.onnx_format.graph import ROWS, Graph
from gpuboost.onnx_format.sets import Conditions
from gpuboost.trees.forest import Forest
from gpuboost.utils.arrays import ceil_div

BRANCH_LT, BRANCH_GTE, BRANCH_MEMBER = 1, 2, 6
GATHERED_VALUES = 1024  # of vector leaves, for each row at once


def add_trees(graph: Graph, forest: Forest, conditions: Conditions, features: str) -> str:
    """Add the sum of the leaves that each row reaches, without the intercept: float64 (n_rows, n_outputs)."""
    if forest.has_vector_leaves and forest.n_trees:
        return _add_vector_trees(graph, forest, conditions, features)
    return _add_ensemble(graph, forest, conditions, features)


def _add_vector_trees(graph: Graph, forest: Forest, conditions: Conditions, features: str) -> str:
    """Store each tree once, although a leaf of TreeEnsemble has a single value.

    Each tree is a target of its own, and yields its leaf's row in a table. A loop (Scan) then looks up and adds a group
    of trees at a time, which bounds the memory. Row 0 of the table is 0, for the targets that fill the last group.
    """
    assert forest.leaf_vectors is not None
    n_groups = ceil_div(forest.n_trees, max(GATHERED_VALUES // forest.n_outputs, 1))
    group_size = ceil_div(forest.n_trees, n_groups)
    numbered = dataclasses.replace(forest.numbered(), intercept=np.zeros(n_groups * group_size))
    numbered.nodes["value"] += 1
    leaves = graph.cast(_add_ensemble(graph, numbered, conditions, features), np.int64)
    groups = graph.add("Reshape", leaves, np.array([0, n_groups, group_size], np.int64))
    table = graph.add_constant(np.concatenate([np.zeros((1, forest.n_outputs)), forest.leaf_vectors]))
    first_axis = graph.add_constant(np.zeros(1, np.int64))

    before, group, vectors, total, after = map(graph.new_name, ("before", "group", "vectors", "total", "after"))
    steps = [
        helper.make_node("Gather", [table, group], [vectors]),
        helper.make_node("ReduceSum", [vectors, first_axis], [total], keepdims=0),
        helper.make_node("Add", [before, total], [after]),
    ]
    sums = [
        helper.make_tensor_value_info(name, TensorProto.DOUBLE, [ROWS, forest.n_outputs]) for name in (before, after)
    ]
    group_input = helper.make_tensor_value_info(group, TensorProto.INT64, [group_size, ROWS])
    body = helper.make_graph(steps, "add_leaves", [sums[0], group_input], [sums[1]])
    zeros = _repeat_for_rows(graph, np.zeros(forest.n_outputs), features)
    return graph.add("Scan", zeros, graph.add("Transpose", groups, perm=[1, 2, 0]), body=body, num_scan_inputs=1)


def _repeat_for_rows(graph: Graph, constant: np.ndarray, features: str) -> str:
    n_rows = graph.add("Shape", features, end=1)
    return graph.add("Expand", constant, graph.add("Concat", n_rows, np.array([len(constant)], np.int64), axis=0))


def _add_ensemble(graph: Graph, forest: Forest, conditions: Conditions, features: str) -> str:
    """`add_trees` for a tree for each output.

    TreeEnsemble numbers splits and leaves apart, and each tree needs a split for its root. So the trees of one leaf
    are added up into a constant.
    """
    nodes = forest.nodes
    roots = forest.offsets[:-1]
    is_split = nodes["left"] >= 0
    targets, weights = _leaf_weights(forest, ~is_split)
    numbers = np.where(is_split, np.cumsum(is_split), np.cumsum(~is_split)) - 1
    lone_leaves = numbers[roots[~is_split[roots]]]
    roots = roots[is_split[roots]]
    constant = np.bincount(targets[lone_leaves], weights[lone_leaves], forest.n_outputs).astype(np.float64)
    if not len(roots):
        return _repeat_for_rows(graph, constant, features)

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
