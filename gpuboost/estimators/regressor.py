"""The estimator for regression, counts, quantiles and survival times."""

from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from gpuboost.data.input.row_values import read_columns
from gpuboost.estimators.base import GPUBoostEstimator, estimator_for, on_host
from gpuboost.training.param_docs import document_params
from gpuboost.utils.arrays import to_host


@document_params("reg:squarederror.", lambda objective: estimator_for(objective) == "GPUBoostRegressor")
class GPUBoostRegressor(RegressorMixin, GPUBoostEstimator):
    """Gradient-boosted trees that predict numbers: means, counts, quantiles or survival times.

    {untuned}

    A 2-D y holds several targets, with NaN where one is unknown.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    booster_ : Booster
        The fitted model. Its `params` has the values that were chosen.
    n_features_in_ : int
        The number of columns in the fit.
    feature_names_in_ : object array of shape (n_features,)
        Their names. It is defined only if all were text.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from gpuboost import GPUBoostRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = GPUBoostRegressor().fit(X[:300], y[:300])
    >>> model.score(X[300:], y[300:]) > 0.4
    True
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, base_margin: Any = None) -> float:
        """Return the coefficient of determination, R², of the predictions.

        Parameters
        ----------
        X : array, data frame or sparse matrix of shape (n_rows, n_features), dict or list of dicts
            On the host or a GPU. A frame's columns and a dict's keys are matched by name. NaN and None mean missing.
        y : array of shape (n_rows,) or (n_rows, n_targets)
            The true values.
        sample_weight : array of shape (n_rows,), optional
            The rows' weights.
        base_margin : array of shape (n_rows,) or (n_rows, n_outputs), optional
            Starting margins. They replace the intercept, unless it was fitted on top of such margins.

        Returns
        -------
        float
            For several targets, the mean of each one's R² over its known rows. Quantile and survival models do not
            predict y itself, so they give minus their own loss. Higher is always better.

        Examples
        --------
        >>> from gpuboost import GPUBoostRegressor
        >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0]], [0, 0, 8, 8]
        >>> round(GPUBoostRegressor(n_estimators=50).fit(X, y).score(X, y), 2)
        1.0
        """
        objective = self._objective()
        if not objective.predicts_labels:
            return self._measure(objective.default_metric, X, y, sample_weight, base_margin=base_margin)
        return score_r2(self.predict(X, base_margin=base_margin), y, sample_weight)


def score_r2(predictions: Any, y: Any, sample_weight: Any) -> float:
    """Return R² on the host; for several targets, the mean of each one's over its known rows."""
    from sklearn.metrics import r2_score  # it would add a quarter to the time of `import gpuboost`

    predicted = to_host(predictions)
    weights = on_host(sample_weight)
    labels = to_host(read_columns(y, "y", len(predicted)))
    if predicted.ndim == 1 or labels.shape != predicted.T.shape:
        return float(r2_score(labels.T, predicted, sample_weight=weights))
    scores = [
        r2_score(truth[known], guess[known], sample_weight=None if weights is None else weights[known])
        for truth, guess, known in zip(labels, predicted.T, ~np.isnan(labels), strict=True)
    ]
    return float(sum(scores) / len(scores))
