"""A LightGBM booster, estimator, file or string as a model."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np

from gpuboost.lightgbm_format.columns import read_columns
from gpuboost.lightgbm_format.parameters import read_objective, read_training_params
from gpuboost.lightgbm_format.text import FIRST_LINE, FOREIGN, Document, parse
from gpuboost.lightgbm_format.trees import NAN_IS_MISSING, Trees, build_forest
from gpuboost.model.fields import require
from gpuboost.model.file import check_model, explaining_damage
from gpuboost.model.model import Model
from gpuboost.objectives import make_objective
from gpuboost.params import BINNING_PARAMS, FIELDS, MACHINE_PARAMS, MAX_CLASSES, check_params


def from_lightgbm(source: Any, frame: Any = None) -> Model:
    """Read a model that predicts as `source` does. `Booster.from_lightgbm` describes the arguments."""
    is_text = isinstance(source, str | bytes | os.PathLike)
    booster = None if is_text else _find_booster(source)
    with explaining_damage("the LightGBM model"), np.errstate(all="ignore"):
        # A booster writes only the rounds up to its best, which are those that it predicts with.
        document = parse(_read_text(source) if booster is None else booster.model_to_string())
        model = _build_model(document, frame)
        model = dataclasses.replace(model, classes=_find_classes(source, model), history=_find_history(booster, model))
        check_model(model)
    return model


def _find_booster(source: Any) -> Any:
    is_estimator = hasattr(type(source), "booster_")
    booster = source.booster_ if is_estimator else source  # an estimator that is not fitted says so
    if not hasattr(booster, "model_to_string"):
        raise TypeError(f"A LightGBM Booster or estimator, a path or a model's text is needed, not {type(source)}.")
    return booster


def _read_text(source: str | bytes | os.PathLike[str]) -> str:
    """Return the model's text. A string of several lines is that text, and any other string is a path."""
    if isinstance(source, str) and "\n" in source:
        return source
    if not isinstance(source, bytes):
        with Path(source).open("rb") as file:  # a foreign file may be huge, so its start is checked first
            _check_start(file.peek())
            return file.read().decode()
    _check_start(source)
    return source.decode()


def _check_start(content: bytes) -> None:
    require(not content or FIRST_LINE.match(content[:16].decode(errors="replace")), FOREIGN)


def _build_model(document: Document, frame: Any) -> Model:
    """Convert a parsed file to a model. `frame`, if given, supplies names and categories."""
    header = document.header
    n_outputs = int(header["num_tree_per_iteration"])
    require(0 < n_outputs <= MAX_CLASSES, "num_tree_per_iteration is out of range")
    n_rounds = len(document.trees) // n_outputs
    link_params, scale = read_objective(document, n_outputs)
    if "average_output" in header:  # a random forest
        scale /= max(n_rounds, 1)

    trees = Trees(document.trees, int(header["max_feature_idx"]) + 1)
    schema, codes = read_columns(document, trees.codes_by_feature(), frame)
    forest = build_forest(trees, codes, n_outputs, scale)
    gaps = np.flatnonzero(np.bincount(trees.features[trees.missing_kinds == NAN_IS_MISSING]))
    schema = dataclasses.replace(schema, gaps=tuple(gaps.tolist()))

    known = check_params(read_training_params(document.parameters) | link_params)
    objective = make_objective(known)
    params = {name: field.default for name, field in FIELDS.items() if name not in MACHINE_PARAMS}
    params |= dict(objective.default_params) | known
    params |= {
        "n_estimators": n_rounds,
        "categorical_features": list(codes) or None,
        "softmax_hessian": "diagonal" if objective.is_softmax else None,
    }
    unset = [name for name in params if name not in known and name not in BINNING_PARAMS]
    return Model(forest, params, unset, schema)


def _find_classes(source: Any, model: Model) -> np.ndarray | None:
    """Return an estimator's classes, or else 0, 1, ... for a classifier."""
    n_classes = max(model.forest.n_outputs, 2)
    if hasattr(source, "classes_") and (model.objective.is_classifier or model.objective.name == "custom"):
        classes = np.asarray(source.classes_)
        require(len(classes) == n_classes, f"it has {len(classes)} classes, but {n_classes} probabilities")
        return classes
    return np.arange(n_classes) if model.objective.is_classifier else None


def _find_history(booster: Any, model: Model) -> dict[str, Any] | None:
    """Return the record of early stopping, which only a live booster has."""
    if booster is None or booster.best_iteration <= 0 or not model.forest.n_rounds:
        return None
    scores = [score for name, metrics in booster.best_score.items() if name != "training" for score in metrics.values()]
    best_score = float(scores[0]) if len(scores) == 1 else None
    return {"evals": {}, "best_iteration": model.forest.n_rounds - 1, "best_score": best_score}
