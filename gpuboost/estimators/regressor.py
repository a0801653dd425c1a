"""Regression, counts, quantiles and survival."""

from typing import Any

from sklearn.base import RegressorMixin

from gpuboost.data.input.row_values import read_columns
from gpuboost.estimators.base import GPUBoostEstimator, on_host
from gpuboost.params import describe_params
from gpuboost.utils.arrays import to_host


class GPUBoostRegressor(RegressorMixin, GPUBoostEstimator):
    __doc__ = f"""Gradient-boosted regression trees. A parameter that is None is unset.

    A 2-D y holds several targets, with NaN where one is unknown.
    {describe_params()}"""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, base_margin: Any = None) -> float:
        """R²; for several targets, the mean of each one's over its known rows.

        Quantile and survival models do not predict y itself, so they give minus their own loss.
        """
        from sklearn.metrics import r2_score  # it would add a quarter to the time of `import gpuboost`

        objective = self._objective()
        if not objective.predicts_labels:
            return self._measure(objective.default_metric, X, y, sample_weight, base_margin=base_margin)
        predicted, weights = to_host(self.predict(X, base_margin=base_margin)), on_host(sample_weight)
        labels = to_host(read_columns(y, "y", len(predicted)))
        if predicted.ndim == 1 or labels.shape != predicted.T.shape:
            return float(r2_score(labels.T, predicted, sample_weight=weights))
        scores = [
            r2_score(truth[known], guess[known], sample_weight=None if weights is None else weights[known])
            for truth, guess, known in zip(labels, predicted.T, labels == labels, strict=True)
        ]
        return float(sum(scores) / len(scores))
