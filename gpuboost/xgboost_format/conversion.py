"""The functions behind `Booster.to_xgboost`, `save_xgboost` and `from_xgboost`, which document their options."""

import dataclasses
import json
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from gpuboost.data.input.schema import MISSING
from gpuboost.data.input.traits import Trait
from gpuboost.model.fields import require
from gpuboost.model.file import check_description, explaining_damage
from gpuboost.model.model import Model
from gpuboost.objectives import make_objective
from gpuboost.trees.forest import NODE, Forest
from gpuboost.xgboost_format.attributes import restore_extras
from gpuboost.xgboost_format.conventions import EXPECTILE_NAME, HINGE_NAME
from gpuboost.xgboost_format.documents import Document, encode_document, read_document, write_document
from gpuboost.xgboost_format.exporting import export_model, needs_version_3_1
from gpuboost.xgboost_format.importing import Imported, import_model

NEEDS_3_1 = "needs XGBoost 3.1 or later, or an export with store_labels=False and store_intercepts=False"
FULL_VECTOR_LEAVES = [3, 5]  # this XGBoost takes them with categories, and computes their SHAP values


def to_xgboost(model: Model, vector_leaves: bool | None = None, **options: Any) -> Any:
    """Return the model as a booster of the real XGBoost. The other options are those of `export_model`."""
    try:
        import xgboost
    except ImportError as error:
        raise ImportError("to_xgboost needs the package xgboost. Install it, or use save_xgboost.") from error
    version = [int(part) for part in xgboost.__version__.split(".")[:2]]
    if version < FULL_VECTOR_LEAVES and model.forest.has_vector_leaves:
        if vector_leaves:
            raise ImportError("vector_leaves=True needs XGBoost 3.5 or later.")
        vector_leaves = False
    document = _export(model, vector_leaves, options)
    if version < [3, 1] and needs_version_3_1(document["learner"]):
        raise ImportError(f"A model with categories or several intercepts {NEEDS_3_1}.")
    _warn_of_crossing(model, version)
    return xgboost.Booster(model_file=bytearray(encode_document(document)))


def save_xgboost(model: Model, path: str | os.PathLike[str], vector_leaves: bool | None = None, **options: Any) -> None:
    """Write the model to a file that XGBoost loads. The other options are those of `export_model`."""
    if Path(path).suffix.lower() not in (".json", ".ubj"):
        raise ValueError(f"The name of an XGBoost model must end in .json or .ubj, unlike {os.fspath(path)!r}.")
    write_document(_export(model, vector_leaves, options), path)
    _warn_of_crossing(model, [])  # any version may read the file


def _export(model: Model, vector_leaves: bool | None, options: dict[str, Any]) -> Document:
    """Export the model so that an XGBoost that would misread it refuses it.

    XGBoost checks no file's version. But before 3.1 it refuses text after a tree's count, and shows that text.
    """
    if vector_leaves is None:  # some tools cannot read them, so whoever did not ask for them does not get them
        vector_leaves = "multi_strategy" not in model.unset
    if not vector_leaves:
        model = dataclasses.replace(model, forest=model.forest.expanded())
    document = export_model(model, **options)
    if needs_version_3_1(document["learner"]):
        params = document["learner"]["gradient_booster"]["model"]["trees"].params
        params[:1] = [first | {"num_deleted": f"0 (this model {NEEDS_3_1})"} for first in params[:1]]
    return document


def from_xgboost(source: Any, categories: Any = None) -> Model:
    """Build a model that predicts as an XGBoost booster, estimator, file or bytes does."""
    document, config = _read_source(source)
    imported = import_model(document, config, categories)
    with explaining_damage("the XGBoost model"):
        recorded = json.loads(imported.attributes.get("scikit_learn", "{}"))  # 1.7 has an estimator's attributes here
        is_estimator = hasattr(source, "get_booster") or (config is None and "scikit_learn" in imported.attributes)
        if is_estimator:
            _check_missing(getattr(source, "missing", recorded.get("missing")))
        model = _stop_at_best(imported, is_estimator)
        has_gaps = imported.objective == EXPECTILE_NAME and model.forest.n_outputs > 1
        require(not has_gaps, "gpuboost lacks the link of reg:expectileerror with several alphas; fit a model for each")
        if imported.objective == HINGE_NAME:
            model = _as_two_classes(model)
        model = dataclasses.replace(
            model, classes=_find_classes(getattr(source, "classes_", recorded.get("classes_")), model)
        )
        model = restore_extras(_as_xgboost_reads(imported, model), imported.attributes)
        check_description(model)
    _warn_of_crossing(model, document["version"])
    return model


def _read_source(source: Any) -> tuple[Document, Document | None]:
    """Return the document, and the configuration if the source is a live booster or estimator."""
    if isinstance(source, str | os.PathLike | bytes | bytearray):
        return read_document(source), None
    booster = source.get_booster() if hasattr(source, "get_booster") else source
    if not hasattr(booster, "save_raw"):
        raise TypeError(f"An XGBoost Booster or estimator, a path or bytes is needed, not {type(source).__name__}.")
    return read_document(booster.save_raw("ubj")), json.loads(booster.save_config())


def _check_missing(missing: float | None) -> None:
    require(
        missing is None or np.isnan(missing),
        f"its estimator reads {missing} as missing, but to gpuboost only NaN is; "
        f"pass its get_booster(), and replace {missing} by NaN in X",
    )


def _stop_at_best(imported: Imported, is_estimator: bool) -> Model:
    """Cut an estimator's model after its best round. XGBoost's estimators predict so, and its Booster with all."""
    model = imported.model
    attributes = imported.attributes
    if not {"best_iteration", "best_score"} <= attributes.keys():  # 1.7 sets the first without early stopping too
        return model
    n_rounds = (int(attributes["best_iteration"]) + 1) * imported.num_parallel_tree
    if not 0 < n_rounds <= model.forest.n_rounds or (n_rounds < model.forest.n_rounds and not is_estimator):
        return model
    history = {"evals": {}, "best_iteration": n_rounds - 1, "best_score": float(attributes["best_score"])}
    return dataclasses.replace(model, forest=model.forest.rounds(0, n_rounds), history=history)


def _as_two_classes(model: Model) -> Model:
    """Rewrite a hinge model as multi:softmax with a margin of 0 for class 0. Both predict 1 for a positive margin."""
    forest = model.forest
    require(forest.n_outputs == 1, "gpuboost lacks binary:hinge with several targets; fit a model for each")
    nodes = np.insert(forest.nodes, forest.offsets[:-1], np.array((-1, -1, 0, -1, 0, 0, 0, 1), NODE))
    sizes = np.stack([np.ones(forest.n_trees, np.int64), np.diff(forest.offsets)], axis=1)
    intercept = np.append(0, forest.intercept)
    params = model.params | {"objective": "multi:softmax", "num_class": 2, "base_score": intercept.tolist()}
    params["softmax_hessian"] = "diagonal"
    paired = Forest(nodes, np.append(0, np.cumsum(sizes)), intercept, forest.sets)
    return dataclasses.replace(model, forest=paired, params=params)


def _find_classes(recorded: Any, model: Model) -> np.ndarray | None:
    """Return a classifier's classes, or None. XGBoost's are 0, 1, ..., unless an old estimator recorded others."""
    n_classes = model.params["num_class"] or 2
    is_multi_label = model.params["num_class"] is None and model.forest.n_outputs > 1
    if is_multi_label or not make_objective(model.params).is_classifier:
        return None
    classes = np.asarray(recorded)
    return classes if classes.shape == (n_classes,) and classes.dtype.kind in "iuU" else np.arange(n_classes)


def _warn_of_crossing(model: Model, version: list[int]) -> None:
    """Warn if this version of XGBoost leaves crossing quantiles unsorted."""
    if model.params["objective"] == "reg:quantileerror" and model.forest.n_outputs > 1 and version < [3, 4]:
        warnings.warn(
            "gpuboost sorts each row's quantiles, as XGBoost does from 3.4. An older XGBoost differs in rows "
            "where they cross; the margins agree.",
            stacklevel=4,
        )


def _as_xgboost_reads(imported: Imported, model: Model) -> Model:
    """Make the model read data as XGBoost does: absent entries are missing, and unlisted categories are codes."""
    unlisted = [
        feature
        for feature, known in enumerate(model.categories)
        if known is not None and len(known) and feature not in imported.categories
    ]
    return model.replace_schema(absent=MISSING, traits=dict.fromkeys(unlisted, Trait(takes_codes=True)))
