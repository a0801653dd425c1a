"""LightGBM's objective and training parameters, as gpuboost's."""

import json
from typing import Any

from gpuboost import peer_names
from gpuboost.lightgbm_format.text import Document, Fields
from gpuboost.model.fields import require
from gpuboost.objectives import make_objective
from gpuboost.objectives.classification import Logistic
from gpuboost.objectives.regression import LogLink
from gpuboost.params import FIELDS

GAIN_FACTOR = 2  # LightGBM leaves the 1/2 out of its gains
OBJECTIVES = peer_names.OBJECTIVES | {
    "multiclassova": "binary:logistic",  # with a label for each class
    "rank_xendcg": "rank:ndcg",
    # These have no link, so they predict as a custom objective does.
    "fair": "custom",
    "mape": "custom",
    "custom": "custom",
}
SAME_MEANING = [
    *("learning_rate", "num_leaves", "max_depth", "max_bin", "min_data_in_leaf", "min_sum_hessian_in_leaf"),
    *("lambda_l1", "lambda_l2", "feature_fraction", "feature_fraction_bynode", "seed"),
]
# By LightGBM's objective: its parameter, and ours.
LOSS_SETTINGS = {
    "binary": ("scale_pos_weight", "scale_pos_weight"),
    "huber": ("alpha", "huber_slope"),
    "poisson": ("poisson_max_delta_step", "max_delta_step"),
    "quantile": ("alpha", "quantile_alpha"),
    "tweedie": ("tweedie_variance_power", "tweedie_variance_power"),
}


def read_objective(document: Document, n_outputs: int) -> tuple[dict[str, Any], float]:
    """Return the parameters that decide the link, and the factor that turns LightGBM's raw scores into margins."""
    name, *options = document.header.get("objective", "custom").split(" ")
    require("sqrt" not in options, "it was trained with reg_sqrt, and gpuboost has no link that squares a margin")
    require(name in OBJECTIVES, f"gpuboost lacks the link of its objective, {name}")
    params: dict[str, Any] = {"objective": OBJECTIVES[name]}
    objective = make_objective(params)
    require(n_outputs == 1 or name in ("multiclass", "multiclassova", "custom"), f"{name} has several trees a round")
    if objective.is_softmax or (objective.name == "custom" and n_outputs > 1):
        params["num_class"] = n_outputs
    if name in LOSS_SETTINGS and LOSS_SETTINGS[name][0] in document.parameters:
        theirs, ours = LOSS_SETTINGS[name]
        params |= _keep_valid({ours: float(document.parameters[theirs])})
    if name == "binary" and document.parameters.get("is_unbalance") == "1":
        params["class_weight"] = "balanced"
    # The first trees hold LightGBM's starting score, so the intercept is 0.
    params["base_score"] = 0.5 if isinstance(objective, Logistic) else 1.0 if isinstance(objective, LogLink) else 0.0
    settings = dict(option.split(":") for option in options if ":" in option)
    return params, float(settings.get("sigmoid", 1))


def read_training_params(stated: Fields) -> dict[str, Any]:
    """Return the parameters that gpuboost has too, so that a continued fit grows trees of the same kind."""
    params: dict[str, Any] = {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 31}
    found = {peer_names.PARAMETERS.get(name, name): json.loads(stated[name]) for name in SAME_MEANING if name in stated}
    found["gamma"] = float(stated.get("min_gain_to_split", 0)) / GAIN_FACTOR
    if (max_step := float(stated.get("max_delta_step", 0))) > 0:
        found["max_delta_step"] = max_step
    if int(stated.get("bagging_freq", 0)) > 0:
        found["subsample"] = float(stated["bagging_fraction"])
    for name in ("monotone_constraints", "interaction_constraints"):
        if stated.get(name):
            found[name] = json.loads(f"[{stated[name]}]")
    return params | _keep_valid(found)


def _keep_valid(params: dict[str, Any]) -> dict[str, Any]:
    """Drop the values that gpuboost lacks, such as a `max_depth` of -1. They change no prediction."""
    return {name: value for name, value in params.items() if FIELDS[name].metadata["domain"].holds(value)}
