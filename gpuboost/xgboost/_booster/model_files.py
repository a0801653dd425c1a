"""Turns a `Booster` into the document of XGBoost's model file, and back."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from gpuboost.data.input.schema import Schema
from gpuboost.model.model import Model
from gpuboost.objectives import OBJECTIVE_PARAMS
from gpuboost.xgboost._booster.configuration import RANKING_PARAMS, as_text, flatten, objective_section
from gpuboost.xgboost._booster.feature_info import FeatureInfo
from gpuboost.xgboost._booster.snapshot import Snapshot, pop_categories, without_intercept
from gpuboost.xgboost._settings.translation import in_float32
from gpuboost.xgboost_format.codes import write_container
from gpuboost.xgboost_format.documents import Document
from gpuboost.xgboost_format.exporting import export_model
from gpuboost.xgboost_format.importing import Imported, import_model


class Loaded(NamedTuple):
    """What a model file gives a booster."""

    model: Model | None  # None if the file has no trees and leaves the base score to be estimated
    features: FeatureInfo
    params: dict[str, Any]  # those that the file states, by XGBoost's names
    attributes: dict[str, str]


def to_document(snapshot: Snapshot, attributes: dict[str, str], estimates_base_score: bool) -> Document:
    """Export the native model, and add what it lacks: XGBoost's objective, categories and parallel trees."""
    model = snapshot.model_as_saved()
    features = snapshot.features
    n_parallel = snapshot.settings.n_parallel
    document = export_model(without_intercept(model), attributes, features.types or [], allow_merging=True)

    learner = document["learner"]
    scores = snapshot.base_scores()
    learner["learner_model_param"]["base_score"] = as_text(scores[0] if len(set(scores)) == 1 else scores)
    learner["learner_model_param"]["boost_from_average"] = as_text(estimates_base_score)
    learner["objective"] = objective_section(snapshot.settings)

    categories = {
        feature: np.array(listed, object if isinstance(listed[0], str) else int)
        for feature, listed in features.categories.items()
        if listed
    }
    ensemble = learner["gradient_booster"]["model"]
    ensemble["cats"] = write_container(categories, model.n_features)
    ensemble["gbtree_model_param"]["num_parallel_tree"] = str(n_parallel)
    ensemble["iteration_indptr"] = ensemble["iteration_indptr"][::n_parallel]
    if n_parallel > 1:
        ensemble["tree_info"] = snapshot.in_xgboost_order(ensemble["tree_info"])
        ensemble["trees"] = ensemble["trees"].take(snapshot.in_xgboost_order(list(range(model.forest.n_trees))))
    return document


def from_document(document: Document) -> Loaded:
    """Import a document as a native model that reads codes, with its names and categories kept apart."""
    stored = pop_categories(document)
    codes = {feature: np.arange(len(listed)) for feature, listed in stored.items()}
    imported = import_model(document, categories=codes)
    model = imported.model
    learner = document["learner"]
    categories = {feature: listed.tolist() for feature, listed in stored.items()}
    features = FeatureInfo(model.n_features, model.feature_names, imported.feature_types, categories)
    is_unfitted = not model.forest.n_trees and learner["learner_model_param"].get("boost_from_average") == "1"
    unnamed = dataclasses.replace(model, forest=in_float32(model.forest), schema=Schema(None, model.categories))
    params = _stated_params(imported, learner["objective"])
    return Loaded(None if is_unfitted else unnamed, features, params, imported.attributes)


def _stated_params(imported: Imported, objective: Document) -> dict[str, Any]:
    """Return the parameters that a model file states, under XGBoost's names."""
    native = imported.model.params
    params = {name: native[name] for name in OBJECTIVE_PARAMS if name != "softmax_hessian"}  # no file states that one
    params["objective"] = imported.objective
    params["num_class"] = native["num_class"] or 0
    params["num_parallel_tree"] = imported.num_parallel_tree
    in_file = flatten(objective)
    emulated = (*RANKING_PARAMS, "expectile_alpha", "scale_pos_weight")
    return params | {name: in_file[name] for name in emulated if name in in_file}
