"""The trees as a pandas data frame."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuboost.model.forest import Forest


def trees_to_dataframe(forest: Forest, feature_names: Sequence[str]) -> Any:
    import pandas as pd

    nodes, tree = forest.nodes, forest.tree_of_node
    index = np.arange(len(nodes)) - forest.offsets[tree]
    is_split = nodes["left"] >= 0
    ids = np.array([f"{t}-{i}" for t, i in zip(tree.tolist(), index.tolist(), strict=True)], object)

    def child_ids(step: np.ndarray | int) -> np.ndarray:
        return np.where(is_split, ids[is_split * (forest.offsets[tree] + nodes["left"] + step)], np.nan)

    columns = {
        "Tree": tree,
        "Target": tree % len(forest.intercept),
        "Node": index,
        "ID": ids,
        "Feature": np.array([*feature_names, "Leaf"], object)[nodes["feature"]],
        "Split": np.where(is_split, nodes["threshold"], np.nan),
        "Yes": child_ids(0),
        "No": child_ids(1),
        "Missing": child_ids(1 - nodes["default_left"]),
        "Gain": np.where(is_split, nodes["gain"], nodes["value"]),
        "Cover": nodes["cover"],
        "Category": np.full(len(nodes), None),
    }
    return pd.DataFrame(columns)
