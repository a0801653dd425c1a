"""Wraps an estimator's custom objective and metrics, which take labels first, as the functions that `train` takes."""

import inspect
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuboost.xgboost._booster.booster import CustomMetric, CustomObjective
from gpuboost.xgboost._data.matrix import DMatrix
from gpuboost.xgboost.objective import Objective


def _weights(matrix: DMatrix) -> dict[str, np.ndarray]:
    return {"sample_weight": weights} if len(weights := matrix.get_weight()) else {}


def as_objective(function: Callable[..., Any]) -> CustomObjective:
    """Wrap `function(y_true, margins)`, which must also take `sample_weight` if there are weights."""
    if isinstance(function, Objective):
        return function
    takes_weights = "sample_weight" in inspect.signature(function).parameters

    def objective(margins: np.ndarray, matrix: DMatrix) -> tuple[Any, Any]:
        if (weights := _weights(matrix)) and not takes_weights:
            raise ValueError("The rows have weights, but the custom objective has no `sample_weight` parameter.")
        return function(matrix.get_label(), margins, **weights)

    return objective


def as_metric(function: Callable[..., Any], by_query: bool) -> CustomMetric:
    """Wrap `function(y_true, y_score)`. By query, the scores are averaged by weight, and a lone row scores 1."""
    name = getattr(function, "__name__", type(function).__name__)

    def metric(scores: np.ndarray, matrix: DMatrix) -> tuple[str, float]:
        labels = matrix.get_label()
        if not by_query:
            return name, function(labels, scores, **_weights(matrix))
        queries = itertools.starmap(slice, itertools.pairwise(matrix.get_uint_info("group_ptr")))
        values = [function(labels[rows], scores[rows]) if len(labels[rows]) > 1 else 1.0 for rows in queries]
        return name, float(np.average(values, weights=matrix.get_weight() if len(matrix.get_weight()) else None))

    return metric


def split_metrics(eval_metric: Any, by_query: bool) -> tuple[list[str], CustomMetric | None]:
    """Return the names among an estimator's `eval_metric`, and its functions joined into one, or None."""
    listed = eval_metric if isinstance(eval_metric, list | tuple) else [] if eval_metric is None else [eval_metric]
    if strays := [metric for metric in listed if not (callable(metric) or isinstance(metric, str))]:
        raise TypeError(f"Invalid type for the `eval_metric`: {type(strays[0])}")
    functions = [as_metric(metric, by_query) for metric in listed if callable(metric)]

    def measure(scores: np.ndarray, matrix: DMatrix) -> list[Any]:
        return [function(scores, matrix) for function in functions]

    return [metric for metric in listed if isinstance(metric, str)], measure if functions else None
