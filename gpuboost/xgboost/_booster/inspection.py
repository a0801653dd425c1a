"""Reports a booster's splits as importances, a table and a histogram, with XGBoost's gains and float32 thresholds."""

import dataclasses
from typing import Any

import numpy as np

from gpuboost.analysis.explain.importance import feature_totals
from gpuboost.data.input.schema import Schema
from gpuboost.model.frames import trees_to_dataframe
from gpuboost.model.model import Model
from gpuboost.xgboost._booster.dumps import FeatureMap, describe_features, round_nodes
from gpuboost.xgboost._booster.snapshot import Snapshot
from gpuboost.xgboost.config import as_xgboost_error
from gpuboost.xgboost_format.codes import assign_codes, read_listed
from gpuboost.xgboost_format.conventions import GAIN_FACTOR

IMPORTANCE_TYPES = ("weight", "gain", "cover", "total_gain", "total_cover")
COLUMN_TYPES = {
    **dict.fromkeys(["Tree", "Target", "Node"], "Int64"),
    **dict.fromkeys(["ID", "Feature", "Yes", "No", "Missing"], "string"),
    **dict.fromkeys(["Split", "Gain", "Cover"], "Float64"),
}


def score_features(model: Model, importance_type: str = "weight", fmap: FeatureMap = "") -> dict[str, float]:
    """Return the importances of `Booster.get_score`, for the features that are split on."""
    if importance_type not in IMPORTANCE_TYPES:
        raise ValueError(f"importance_type must be one of {IMPORTANCE_TYPES}, not {importance_type!r}.")
    totals = feature_totals(model.forest, model.n_features)
    counts = totals["count"]
    kind = importance_type.removeprefix("total_")
    covers = model.forest.leaf_size * totals["cover"]
    scores = {"weight": counts, "gain": GAIN_FACTOR * totals["gain"], "cover": covers}[kind]
    if importance_type in ("gain", "cover"):
        scores = scores / counts.clip(1)
    names, _ = describe_features(model, fmap, None)
    return {names[feature]: float(scores[feature]) for feature in np.flatnonzero(counts)}


def tabulate_trees(model: Model, fmap: FeatureMap = "", categories: Any = None) -> Any:
    """Return a pandas frame with a row for each node, in which Category lists the codes that go to Yes."""
    forest = dataclasses.replace(model.forest, nodes=round_nodes(model.forest))
    codes, _ = assign_codes(model, read_listed(categories, model.names))
    listed = [codes.get(feature) for feature in range(model.n_features)]
    frame = trees_to_dataframe(forest, Schema(list(describe_features(model, fmap, None)[0]), listed))
    has_set = frame["Category"].notna()
    frame.loc[has_set, ["Yes", "No"]] = frame.loc[has_set, ["No", "Yes"]].to_numpy()
    frame["Category"] = frame["Category"].map(sorted, na_action="ignore")
    return frame


def feature_names_and_types(snapshot: Snapshot, fmap: FeatureMap = "") -> tuple[list[str], list[str]]:
    """Return each feature's name and type as a dump shows them."""
    with as_xgboost_error():
        return describe_features(snapshot.named_model(), fmap, snapshot.features.types)


def trees_frame(snapshot: Snapshot, fmap: FeatureMap) -> Any:
    """Finish `tabulate_trees` with what only a booster knows: its feature types and its parallel trees."""
    model = snapshot.model_as_saved()
    _, types = feature_names_and_types(snapshot, fmap)
    frame = tabulate_trees(model, fmap)
    nodes = model.forest.nodes[model.forest.offsets[frame["Tree"]] + frame["Node"]]  # a vector leaf has several rows
    kind = np.array([*types, ""])[nodes["feature"]]  # a leaf's feature is -1
    frame.loc[kind == "int", "Split"] = np.ceil(frame["Split"])
    frame.loc[kind == "i", "Split"] = np.nan
    is_swapped = (kind == "i") & (nodes["default_left"] == 1)
    frame.loc[is_swapped, ["Yes", "No"]] = frame.loc[is_swapped, ["No", "Yes"]].to_numpy()
    if snapshot.settings.n_parallel > 1:
        frame["Tree"] = np.argsort(snapshot.in_xgboost_order(list(range(model.forest.n_trees))))[frame["Tree"]]
        for column in ("ID", "Yes", "No", "Missing"):
            frame[column] = frame["Tree"].astype(str) + frame[column].astype("string").str.lstrip("0123456789")
    return frame.astype(COLUMN_TYPES).sort_values(["Tree", "Node", "Target"], ignore_index=True)


def split_value_histogram(snapshot: Snapshot, feature: str, fmap: FeatureMap, bins: int | None, as_pandas: bool) -> Any:
    """Return the upper edge and the count of each non-empty bin of a feature's thresholds."""
    names, _ = feature_names_and_types(snapshot, fmap)
    index = names.index(feature) if feature in names else len(names)  # an unknown feature has no splits
    if index < len(names) and snapshot.model.categories[index] is not None:
        raise ValueError(f"{feature} is categorical, so it doesn't have thresholds.")
    nodes = round_nodes(snapshot.model.forest)
    thresholds = nodes["threshold"][nodes["feature"] == index]
    n_values = len(np.unique(thresholds))
    n_bins = n_values if bins is None else min(n_values, bins)
    counts, edges = np.histogram(thresholds, max(n_bins, 1))
    table = np.column_stack([edges[1:], counts])[counts > 0]
    return pandas_frame_or({"SplitValue": table[:, 0], "Count": table[:, 1]}, table) if as_pandas else table


def pandas_frame_or(columns: dict[str, Any], fallback: Any) -> Any:
    """Return the columns as a pandas frame, or `fallback` if pandas is not installed."""
    try:
        import pandas as pd
    except ImportError:
        return fallback
    return pd.DataFrame(columns)
