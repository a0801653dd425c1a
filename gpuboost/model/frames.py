"""The trees as a pandas data frame."""

import functools
from typing import Any

import numpy as np

from gpuboost.data.input.schema import Schema
from gpuboost.data.input.times import NUMBER, as_time
from gpuboost.trees.forest import Forest


def trees_to_dataframe(forest: Forest, schema: Schema) -> Any:
    """Return a data frame with a row for each node, in the columns of XGBoost's `trees_to_dataframe`.

    As there, a vector leaf has a row for each output, and the splits above it have no Target.
    """
    import pandas as pd

    nodes = forest.nodes
    tree = forest.tree_of_node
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
    frame = pd.DataFrame(columns)
    if forest.leaf_vectors is None:
        return frame
    frame = frame.take(np.repeat(np.arange(len(nodes)), np.where(is_split, 1, forest.n_outputs))).reset_index(drop=True)
    is_leaf = frame["Yes"].isna().to_numpy()
    frame["Target"] = pd.arrays.IntegerArray((np.cumsum(is_leaf) - 1) % forest.n_outputs, ~is_leaf)
    frame.loc[is_leaf, "Gain"] = forest.leaf_vectors.ravel()
    return frame


def _list_thresholds(nodes: np.ndarray, schema: Schema) -> np.ndarray:
    """Return each node's threshold, or NaN if it has none. They are objects if some features hold times."""
    thresholds = np.where((nodes["left"] >= 0) & (nodes["set"] < 0), nodes["threshold"], np.nan)
    for feature in [*(schema.traits or ()), *range(schema.n_inputs, len(schema.categories))]:
        kind = schema.kind(feature)
        if kind != NUMBER:
            thresholds = thresholds.astype(object, copy=False)
            uses_feature = nodes["feature"] == feature
            thresholds[uses_feature] = [as_time(threshold, kind) for threshold in thresholds[uses_feature]]
    return thresholds


def _list_categories(forest: Forest, schema: Schema) -> np.ndarray:
    """Return the categories that each node sends right, or None. Nodes with the same split share a list."""

    @functools.cache
    def listed(feature: int, index: int) -> list[Any]:
        categories = schema.categories[feature]
        assert categories is not None
        return schema.show(feature, categories[forest.sets[index].members(len(categories))])

    lists = np.full(len(forest.nodes), None)
    for node in np.flatnonzero(forest.nodes["set"] >= 0):
        lists[node] = listed(*forest.nodes[["feature", "set"]][node].item())
    return lists
