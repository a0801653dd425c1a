"""The trees as a pandas data frame."""

import functools
from typing import Any

import numpy as np

from gpuboost.data.input.schema import Schema
from gpuboost.data.input.times import NUMBER, as_time
from gpuboost.trees.forest import Forest


def trees_to_dataframe(forest: Forest, schema: Schema) -> Any:
    import pandas as pd

    nodes, tree = forest.nodes, forest.tree_of_node
    index = forest.index_in_tree
    is_split = nodes["left"] >= 0
    names = np.array([*schema.shown_names, "Leaf"], object)
    ids = np.array([f"{t}-{i}" for t, i in zip(tree.tolist(), index.tolist(), strict=True)], object)

    def child_ids(step: np.ndarray | int) -> np.ndarray:
        return np.where(is_split, ids[is_split * (forest.offsets[tree] + nodes["left"] + step)], np.nan)

    splits = _list_thresholds(nodes, schema)
    columns = {
        "Tree": tree,
        "Target": tree % forest.n_outputs,
        "Node": index,
        "ID": ids,
        "Feature": pd.Series(names[nodes["feature"]], dtype=object),  # pandas' own text type refuses lone surrogates
        "Split": pd.Series(splits, dtype=splits.dtype),
        "Yes": child_ids(0),
        "No": child_ids(1),
        "Missing": child_ids(1 - nodes["default_left"]),
        "Gain": np.where(is_split, nodes["gain"], nodes["value"]),
        "Cover": nodes["cover"],
        "Category": _list_categories(forest, schema),
    }
    return pd.DataFrame(columns)


def _list_thresholds(nodes: np.ndarray, schema: Schema) -> np.ndarray:
    """Floats, or objects if some features hold times."""
    thresholds = np.where((nodes["left"] >= 0) & (nodes["set"] < 0), nodes["threshold"], np.nan)
    for feature in schema.traits or ():
        if (kind := schema.kind(feature)) != NUMBER:
            thresholds, own = thresholds.astype(object, copy=False), nodes["feature"] == feature
            thresholds[own] = [as_time(threshold, kind) for threshold in thresholds[own]]
    return thresholds


def _list_categories(forest: Forest, schema: Schema) -> np.ndarray:
    """The labels that each node sends right, or None. Nodes with the same split share a list."""

    @functools.cache
    def listed(feature: int, index: int) -> list[Any]:
        labels = schema.categories[feature]
        assert labels is not None
        return schema.show(feature, labels[forest.sets[index].members(len(labels))])

    lists = np.full(len(forest.nodes), None)
    for node in np.flatnonzero(forest.nodes["set"] >= 0):
        lists[node] = listed(*forest.nodes[["feature", "set"]][node].item())
    return lists
