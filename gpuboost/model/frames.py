"""The trees as a pandas data frame."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuboost.data.categories import Categories, plain_labels
from gpuboost.model.forest import Forest


def trees_to_dataframe(forest: Forest, feature_names: Sequence[str], categories: Categories) -> Any:
    import pandas as pd

    nodes, tree = forest.nodes, forest.tree_of_node
    index = forest.index_in_tree
    is_split = nodes["left"] >= 0
    names = np.array([*feature_names, "Leaf"], object)
    ids = np.array([f"{t}-{i}" for t, i in zip(tree.tolist(), index.tolist(), strict=True)], object)

    def child_ids(step: np.ndarray | int) -> np.ndarray:
        return np.where(is_split, ids[is_split * (forest.offsets[tree] + nodes["left"] + step)], np.nan)

    columns = {
        "Tree": tree,
        "Target": tree % len(forest.intercept),
        "Node": index,
        "ID": ids,
        "Feature": pd.Series(names[nodes["feature"]], dtype=object),  # pandas' own text type refuses lone surrogates
        "Split": np.where(is_split & (nodes["set"] < 0), nodes["threshold"], np.nan),
        "Yes": child_ids(0),
        "No": child_ids(1),
        "Missing": child_ids(1 - nodes["default_left"]),
        "Gain": np.where(is_split, nodes["gain"], nodes["value"]),
        "Cover": nodes["cover"],
        "Category": _list_categories(forest, categories),
    }
    return pd.DataFrame(columns)


def _list_categories(forest: Forest, categories: Categories) -> np.ndarray:
    """The labels that each node sends right, or None. Nodes with the same split share a list."""

    @functools.cache
    def listed(feature: int, index: int) -> list[Any]:
        labels = categories[feature]
        assert labels is not None
        return plain_labels(labels[forest.sets[index].members(len(labels))])

    lists = np.full(len(forest.nodes), None)
    for node in np.flatnonzero(forest.nodes["set"] >= 0):
        lists[node] = listed(*forest.nodes[["feature", "set"]][node].item())
    return lists
