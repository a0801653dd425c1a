"""The splits as XGBoost reports them: importances and a data frame, with doubled gains and float32 thresholds."""

import dataclasses
from typing import Any

import numpy as np

from gpuboost.analysis.explain.importance import feature_totals
from gpuboost.data.input.schema import Schema
from gpuboost.model.frames import trees_to_dataframe
from gpuboost.model.model import Model
from gpuboost.xgboost._booster.dumps import FeatureMap, describe_features, round_nodes
from gpuboost.xgboost_format.codes import assign_codes, read_listed
from gpuboost.xgboost_format.conventions import GAIN_FACTOR

IMPORTANCE_TYPES = ("weight", "gain", "cover", "total_gain", "total_cover")


def score_features(model: Model, importance_type: str = "weight", fmap: FeatureMap = "") -> dict[str, float]:
    """As `get_score`: only the features that are split on."""
    if importance_type not in IMPORTANCE_TYPES:
        raise ValueError(f"importance_type must be one of {IMPORTANCE_TYPES}, not {importance_type!r}.")
    totals = feature_totals(model.forest, model.n_features)
    counts, kind = totals["count"], importance_type.removeprefix("total_")
    scores = {"weight": counts, "gain": GAIN_FACTOR * totals["gain"], "cover": totals["cover"]}[kind]
    if importance_type in ("gain", "cover"):
        scores = scores / counts.clip(1)
    names, _ = describe_features(model, fmap, None)
    return {names[feature]: float(scores[feature]) for feature in np.flatnonzero(counts)}


def tabulate_trees(model: Model, fmap: FeatureMap = "", categories: Any = None) -> Any:
    """As `trees_to_dataframe`, in which Category lists the codes that go to Yes."""
    forest = dataclasses.replace(model.forest, nodes=round_nodes(model.forest))
    codes, _ = assign_codes(model, read_listed(categories, model.names))
    labels = [codes.get(feature) for feature in range(model.n_features)]
    frame = trees_to_dataframe(forest, Schema(list(describe_features(model, fmap, None)[0]), labels))
    has_set = forest.nodes["set"] >= 0
    frame.loc[has_set, ["Yes", "No"]] = frame.loc[has_set, ["No", "Yes"]].to_numpy()
    frame["Category"] = frame["Category"].map(sorted, na_action="ignore")
    return frame
