"""SHAP values of a booster or an estimator."""

from typing import Any

import numpy as np

from gpuboost.xgboost._booster.booster import Booster
from gpuboost.xgboost._data.matrix import DMatrix
from gpuboost.xgboost._data.quantile_matrix import BorrowedMatrix
from gpuboost.xgboost._sklearn.base import XGBModel, as_booster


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
    """Split each row's margin into a SHAP value for each feature, and a bias.

    Parameters
    ----------
    model : Booster or estimator
        A fitted model.
    X : DMatrix, array, data frame or sparse matrix
        The rows to explain.
    X_background : None
        A background set is not supported.
    output_margin : bool, default False
        Has no effect, as in XGBoost: the values always add up to the margin.
    iteration_range : (int, int), optional
        The rounds to use. The default is those with which the model predicts.
    missing : float, optional
        A value that means missing. The default is an estimator's own, or NaN.
    validate_features : bool, default True
        Check that the feature names are those of the fit.

    Returns
    -------
    values : float32 array of shape (n_rows, n_features) or (n_rows, n_outputs, n_features)
    bias : float32 array of shape (n_rows,) or (n_rows, n_outputs)

    Examples
    --------
    >>> import numpy as np
    >>> import gpuboost.xgboost as xgb
    >>> X = np.arange(40.0).reshape(20, 2)
    >>> y = np.repeat([0, 1], 10)
    >>> booster = xgb.train({}, xgb.DMatrix(X, y), 3)
    >>> values, bias = xgb.interpret.shap_values(booster, X)
    >>> np.allclose(values.sum(axis=1) + bias, booster.inplace_predict(X), atol=1e-6)
    True
    """
    if X_background is not None:
        raise NotImplementedError("`X_background` is not supported.")
    if isinstance(X, DMatrix) and missing is not None:
        raise ValueError("`missing` must not be specified when `X` is a DMatrix.")
    if isinstance(model, XGBModel):
        missing = model.missing if missing is None else missing
        iteration_range = model._get_iteration_range(iteration_range)
    matrix = X if isinstance(X, DMatrix) else BorrowedMatrix(X, missing=missing)
    rounds = iteration_range or (0, 0)
    values = as_booster(model).predict(
        matrix, pred_contribs=True, validate_features=validate_features, iteration_range=rounds
    )
    return values[..., :-1], values[..., -1]
