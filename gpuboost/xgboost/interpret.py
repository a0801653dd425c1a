"""SHAP values of a booster or an estimator."""

from typing import Any

import numpy as np

from gpuboost.xgboost._booster.booster import Booster
from gpuboost.xgboost._data.matrix import DMatrix
from gpuboost.xgboost._data.quantile_matrix import BorrowedMatrix
from gpuboost.xgboost._sklearn.base import XGBModel


def as_booster(model: Any) -> Booster:
    booster = model.get_booster() if hasattr(model, "get_booster") else model
    if not isinstance(booster, Booster):
        raise TypeError(f"`model` must be a Booster or an estimator, not {type(booster).__name__}.")
    return booster


def shap_values(
    model: Booster | XGBModel,
    X: Any,
    *,
    X_background: Any = None,
    output_margin: bool = False,
    iteration_range: tuple[int, int] | None = None,
    missing: float | None = None,
    validate_features: bool = True,
) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's part of the margin, and the bias. As in XGBoost, `output_margin` changes nothing."""
    if X_background is not None:
        raise NotImplementedError("`X_background` is not supported.")
    if isinstance(X, DMatrix) and missing is not None:
        raise ValueError("`missing` must not be specified when `X` is a DMatrix.")
    if isinstance(model, XGBModel):
        missing = model.missing if missing is None else missing
        iteration_range = model._get_iteration_range(iteration_range)
    matrix, rounds = X if isinstance(X, DMatrix) else BorrowedMatrix(X, missing=missing), iteration_range or (0, 0)
    values = as_booster(model).predict(
        matrix, pred_contribs=True, validate_features=validate_features, iteration_range=rounds
    )
    return values[..., :-1], values[..., -1]
