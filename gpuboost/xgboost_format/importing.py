"""Builds a model from XGBoost's document."""

import json
from typing import Any, NamedTuple

import numpy as np

from gpuboost.data.input.schema import Schema
from gpuboost.data.input.tables import MAX_FEATURES
from gpuboost.model.fields import require
from gpuboost.model.file import check_model, explaining_damage
from gpuboost.model.model import Model
from gpuboost.objectives import make_objective
from gpuboost.params import FIELDS, MACHINE_PARAMS, VECTOR_LEAVES, check_params
from gpuboost.trees.forest import MAX_OUTPUTS, Forest
from gpuboost.xgboost_format.codes import Listed, read_container, read_listed
from gpuboost.xgboost_format.conventions import GAIN_FACTOR, TRAINING_DEFAULTS
from gpuboost.xgboost_format.documents import Document
from gpuboost.xgboost_format.exporting import NAMES_ATTRIBUTE
from gpuboost.xgboost_format.links import read_base_score, read_numbers, read_objective
from gpuboost.xgboost_format.trees import DocumentTrees, attach_sets

DEFAULT_RATE = TRAINING_DEFAULTS["learning_rate"]
RATE_SPREAD = 1.2  # penalties that a file does not state blur the learning rate this much
SHARED_REALS = [
    *("learning_rate", "gamma", "reg_lambda", "reg_alpha", "min_child_weight", "max_delta_step"),
    *("subsample", "colsample_bytree", "colsample_bylevel", "colsample_bynode"),
]


class Imported(NamedTuple):
    """An imported model, with what the document says beside it."""

    model: Model  # with every round, whatever best_iteration says
    attributes: dict[str, str]
    feature_types: list[str] | None
    objective: str  # XGBoost's name; the model's is "custom" where gpuboost lacks it
    num_parallel_tree: int  # the model has this many rounds for each of XGBoost's
    categories: Listed  # by feature, the stored categories in the order of XGBoost's codes


def import_model(document: Document, config: Document | None = None, categories: Any = None) -> Imported:
    """Build a model from a document, or raise `ValueError` if that is damaged.

    `config` is the parsed `save_config()` of a live booster. `categories` is as in `Booster.from_xgboost`.
    """
    with explaining_damage("the XGBoost model"), np.errstate(all="ignore"):
        learner = document["learner"]
        version = list(document["version"])
        ensemble = _read_ensemble(learner["gradient_booster"])
        shape = learner["learner_model_param"]
        n_features = int(shape["num_feature"])
        n_classes = int(shape["num_class"])
        n_outputs = max(n_classes, int(shape.get("num_target", 1)))
        require(0 < n_features <= MAX_FEATURES and 0 < n_outputs <= MAX_OUTPUTS, "it is not fitted, or is too wide")
        attributes = dict(learner.get("attributes", {}))
        types = list(learner.get("feature_types", []))
        require(all(isinstance(text, str) for text in [*attributes.values(), *types]), "an attribute is not text")
        require(len(types) in (0, n_features), "feature_types does not cover each feature")
        hidden_names = json.loads(attributes.pop(NAMES_ATTRIBUTE, "null"))
        feature_names = learner.get("feature_names") or hidden_names
        names = feature_names or [f"f{feature}" for feature in range(n_features)]
        require(len(names) == n_features, "feature_names does not name each feature once")

        require(isinstance(names, list) and all(isinstance(name, str) for name in names), "a name is not text")

        stated = _read_config(config or {}, n_features)
        known = stated | read_objective(learner["objective"])
        if n_classes > 1:
            is_softmax = make_objective(known).is_softmax
            known |= {"num_class": n_classes, "objective": known["objective"] if is_softmax else "custom"}
        linked = known["objective"] if n_classes > 1 else learner["objective"]["name"]
        known["base_score"], intercept = read_base_score(shape["base_score"], linked, n_outputs, version)
        defaults = {name: field.default for name, field in FIELDS.items() if name not in MACHINE_PARAMS}
        if make_objective(known).is_softmax:  # the Hessian that the covers are sums of
            defaults["softmax_hessian"] = "residual" if version >= [3, 5] else "doubled"
        params: dict[str, Any] = defaults | dict(make_objective(known).default_params) | check_params(known)

        trees = DocumentTrees(ensemble, n_outputs)
        nodes, weights = trees.nodes(params["reg_lambda"])
        listed = read_container(ensemble.get("cats", {}), names, read_listed(categories, names), version)
        declared = [feature for feature, kind in enumerate(types) if kind == "c"]
        forest, by_feature = attach_sets(trees, nodes, intercept, listed, declared, names)
        rate = _recover_rate(forest, weights)
        stated_rate = known.get("learning_rate", DEFAULT_RATE)
        if forest.has_vector_leaves:
            forest.nodes["value"] = 0  # they served only to recover the rate
            known["multi_strategy"] = params["multi_strategy"] = VECTOR_LEAVES
        params |= {
            "n_estimators": forest.n_rounds,
            "learning_rate": rate if rate and stated_rate == DEFAULT_RATE else stated_rate,  # a loaded booster forgets
            "categorical_features": _find_plain(by_feature, listed),
        }
        if all(value == TRAINING_DEFAULTS[name] for name, value in stated.items()):  # as after loading
            params |= _recover_limits(forest, len(trees.levels))
        unset = [name for name in params if name not in known and name not in ("max_bin", "categorical_features")]
        model = Model(forest, params, unset, Schema(feature_names, by_feature))
        check_model(model)
        n_parallel = int(ensemble["gbtree_model_param"].get("num_parallel_tree", 1))
        require(n_parallel > 0, "num_parallel_tree is out of range")
        return Imported(model, attributes, types or None, learner["objective"]["name"], n_parallel, listed)


def _read_ensemble(booster: Document) -> Document:
    """Return the section that holds the trees, and refuse linear and DART models."""
    name = booster["name"]
    retrain = "train it again with booster='gbtree'"
    require(name != "gblinear", f"it is a gblinear model, and gpuboost has only trees; {retrain}")
    has_drops = name == "dart" or any(len(part.get("weight_drop", ())) for part in (booster, booster["model"]))
    require(not has_drops, f"it is a DART model, which gpuboost does not support; {retrain} and no dropout")
    require(name == "gbtree", f"its booster, {name}, is unknown")
    return booster["model"]


def _read_config(config: Document, n_features: int) -> dict[str, Any]:
    """Return the training parameters of a configuration. XGBoost 1.7 keeps them with the updaters."""
    booster = config.get("learner", {}).get("gradient_booster", {})
    updaters = booster.get("updater", [])
    older = [updater.get("train_param") for updater in updaters.values()] if isinstance(updaters, dict) else []
    stated: Document = next(filter(None, [booster.get("tree_train_param"), *older]), {})
    params = {name: read_numbers(stated[name]) for name in SHARED_REALS if name in stated}
    params |= {name: int(stated[name]) for name in ("max_depth", "max_leaves", "max_bin") if name in stated}
    params |= {name: stated[name] for name in ("grow_policy", "sampling_method") if name in stated}
    if "gamma" in params:
        params["gamma"] /= GAIN_FACTOR
    if (directions := np.array(read_numbers(stated.get("monotone_constraints", "()")), int, ndmin=1)).any():
        params["monotone_constraints"] = (directions.tolist() + [0] * n_features)[:n_features]
    if stated.get("interaction_constraints"):
        params["interaction_constraints"] = json.loads(stated["interaction_constraints"])
    if seed := config.get("learner", {}).get("generic_param", {}).get("seed"):
        params["random_state"] = int(seed)
    return {name: value for name, value in params.items() if FIELDS[name].metadata["domain"].holds(value)}


def _recover_rate(forest: Forest, weights: np.ndarray) -> float | None:
    """Estimate the learning rate, which no file states, as the ratio of the splits' values to their weights.

    In the trees that agree on it, the values are changed to those that the weights give, which also allow for
    `reg_alpha`. It returns None if the trees disagree.
    """
    nodes = forest.nodes
    splits = np.flatnonzero(nodes["left"] >= 0)
    tree = np.repeat(np.arange(forest.n_trees), np.diff(forest.offsets) // 2)
    weights = weights[splits].astype(np.float64)
    terms = nodes["cover"][splits] * weights
    rates = np.bincount(tree, terms * nodes["value"][splits]) / np.bincount(tree, terms * weights)
    if not (is_known := np.isfinite(rates) & (rates > 0)).any():
        return None
    low, middle, high = np.sort(rates[is_known])[(is_known.sum() - 1) * np.arange(1, 4) // 4]  # the quartiles
    if high > RATE_SPREAD * low:
        return None
    is_exact = high < 1.0001 * low and abs(float(f"{middle:.3g}") - middle) <= 1e-5 * middle
    rate = float(f"{middle:.{3 if is_exact else 2}g}")
    agrees = (np.abs(np.log(rates / rate)) < np.log(RATE_SPREAD))[tree]
    nodes["value"][splits[agrees]] = rate * weights[agrees]
    return rate


def _recover_limits(forest: Forest, depth: int) -> dict[str, int]:
    """Infer `max_depth` from the trees. Deep ones may have been grown leaf-wise, so their size is a limit too."""
    if depth > TRAINING_DEFAULTS["max_depth"]:
        return {"max_depth": depth, "max_leaves": (int(np.diff(forest.offsets).max()) + 1) // 2}
    return {"max_depth": depth} if depth else {}


def _find_plain(by_feature: list[Any], listed: Listed) -> list[int] | None:
    """Return the categorical features that take plain numbers as codes, or None if there are none."""
    are_codes = all(np.array_equal(values, np.arange(len(values))) for values in listed.values())
    plain = [
        feature
        for feature, values in enumerate(by_feature)
        if values is not None and (are_codes or feature not in listed)
    ]
    return plain or None
