"""Regression, counts, quantiles and survival."""

from typing import Any

from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from gpuboost.arrays import to_host
from gpuboost.estimators.base import GPUBoostEstimator, on_host
from gpuboost.params import describe_params


class GPUBoostRegressor(RegressorMixin, GPUBoostEstimator):
    __doc__ = f"""Gradient-boosted regression trees. A parameter that is None is unset.

    A 2-D y holds several targets, with NaN where one is unknown.
    {describe_params()}"""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination, R². For several targets, the mean of each one's over its known rows."""
        labels, predicted, weights = on_host(y), to_host(self.predict(X)), on_host(sample_weight)
        if labels is None or predicted.ndim == 1 or labels.shape != predicted.shape:
            return float(r2_score(labels, predicted, sample_weight=weights))
        scores = [
            r2_score(truth[known], guess[known], sample_weight=None if weights is None else weights[known])
            for truth, guess, known in zip(labels.T, predicted.T, (labels == labels).T, strict=True)
        ]
        return float(sum(scores) / len(scores))
