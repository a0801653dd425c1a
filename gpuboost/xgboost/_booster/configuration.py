"""A booster's parameters as the JSON of `save_config`, in which every value is text."""

import json
from typing import Any

import numpy as np

from gpuboost.model.file import explaining_damage
from gpuboost.xgboost._booster.snapshot import Snapshot
from gpuboost.xgboost._settings.metrics import metric_names
from gpuboost.xgboost._settings.parameters import ALIASES, KNOWN, METHODS, Settings
from gpuboost.xgboost_format.conventions import TREE_DEFAULTS, VERSION
from gpuboost.xgboost_format.documents import Document
from gpuboost.xgboost_format.links import write_objective

SPELLINGS = {name: alias for alias, name in ALIASES.items()}
RANKING_PARAMS = ("ndcg_exp_gain", *sorted(name for name in KNOWN if name.startswith("lambdarank")))
TREE_PARAMS = (*TREE_DEFAULTS, "learning_rate", "max_bin", "max_cat_to_onehot", "max_cat_threshold", "refresh_leaf")
UNSET_COUNT = str(2**32 - 1)  # XGBoost's mark for a count that was not given


def write_config(snapshot: Snapshot) -> str:
    """Return the parameters as JSON, in the sections that XGBoost has."""
    settings = snapshot.settings.for_saving()
    scores = snapshot.base_scores()
    shape = {
        "base_score": as_text(scores),
        "num_feature": str(snapshot.features.n_features),
        "num_target": str(1 if settings["num_class"] > 1 else len(scores)),
    }
    objective = objective_section(settings)
    device = settings.backend().name if settings["device"] == "auto" else settings["device"]
    learner = {
        "generic_param": _texts(settings, ("n_jobs", "random_state", "validate_parameters")) | {"device": device},
        "gradient_booster": _booster_section(snapshot, settings),
        "learner_model_param": _texts(settings, ("boost_from_average", "num_class")) | shape,
        "learner_train_param": _texts(settings, ("booster", "disable_default_eval_metric", "multi_strategy"))
        | {"objective": settings.objective},
        "metrics": [(objective if name == "aft-nloglik" else {}) | {"name": name} for name in metric_names(settings)],
        "objective": objective,
    }
    return json.dumps({"learner": learner, "version": VERSION})


def read_config(config: str) -> dict[str, Any]:
    """Return the parameters that a configuration states, except those that describe the model itself."""
    with explaining_damage("the configuration"):
        learner = json.loads(config)["learner"]
        metrics = [metric["name"] for metric in learner.pop("metrics")]
        booster = learner["gradient_booster"]
        updater = booster["gbtree_train_param"]["updater"] if booster.get("specified_updater") else None
        params = flatten({name: part for name, part in learner.items() if name != "learner_model_param"})
    known = {name: value for name, value in params.items() if name in KNOWN}
    return known | {"updater": updater, "eval_metric": metrics}


def _booster_section(snapshot: Snapshot, settings: Settings) -> Document:
    """Return the part of the configuration that describes the trees and how they are grown."""
    n_features = snapshot.features.n_features
    tree_params = settings.tree_params(snapshot.features.names, n_features)
    by_feature = tree_params["monotone_constraints"]
    directions = [by_feature.get(feature, 0) for feature in range(n_features)] if by_feature else []
    updater = next((name for name, method in METHODS.items() if method == settings.tree_method), settings["updater"])
    counts = {"num_parallel_tree": str(settings.n_parallel), "num_trees": str(snapshot.model.forest.n_trees)}
    limits = {
        "max_delta_step": as_text(settings.max_delta_step),
        "monotone_constraints": f"({','.join(map(str, directions))})",
        "interaction_constraints": str(tree_params["interaction_constraints"] or ""),
    }
    return {
        "name": "gbtree",
        "gbtree_model_param": counts,
        "gbtree_train_param": _texts(settings, ("process_type", "tree_method")) | {"updater": updater},
        "specified_updater": "updater" in settings.given,
        "updater": [{"name": name} for name in updater.split(",")],
        "tree_train_param": _texts(settings, TREE_PARAMS) | limits,
    }


def objective_section(settings: Settings) -> Document:
    """Return the objective with its parameters, as both a configuration and a model file state it."""
    params = settings.objective_params() | {"objective": settings.objective, "max_delta_step": settings.max_delta_step}
    params |= {name: settings[name] for name in ("num_class", "expectile_alpha", "scale_pos_weight")}
    section = write_objective(params)
    if "lambdarank_param" in section:  # no position biases are kept
        section["lambdarank_param"] = _texts(settings, RANKING_PARAMS) | {"lambdarank_unbiased": "0"}
    return section


def flatten(section: Document) -> dict[str, Any]:
    """Gather the parameters of nested sections in one dict."""
    flat: dict[str, Any] = {}
    for name, value in section.items():
        flat |= flatten(value) if isinstance(value, dict) else {name: value}
    if flat.get("lambdarank_num_pair_per_sample") == UNSET_COUNT:
        del flat["lambdarank_num_pair_per_sample"]
    return flat


def as_text(value: Any) -> str:
    """Spell a parameter's value as XGBoost does."""
    if isinstance(value, np.ndarray):
        return f"[{','.join(map(as_text, value))}]"
    if isinstance(value, np.floating):
        return np.format_float_scientific(value, trim="-", exp_digits=1).replace("e+", "e").upper()
    is_whole = isinstance(value, bool) or (isinstance(value, float) and value.is_integer())
    return str(int(value) if is_whole else value)


def _texts(settings: Settings, names: tuple[str, ...]) -> dict[str, str]:
    """Return some parameters as text, under both spellings where there are two."""
    return {key: as_text(settings[name]) for name in names for key in (name, SPELLINGS.get(name, name))}
