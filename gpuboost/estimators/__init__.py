"""The scikit-learn estimators.

Start with `base`, which turns an estimator's parameters and rows into a fit. `fitted` has what any fitted estimator
can do with its `Booster`. The other modules hold one public class each.
"""

from gpuboost.estimators.classifier import GPUBoostClassifier
from gpuboost.estimators.ranker import GPUBoostRanker
from gpuboost.estimators.regressor import GPUBoostRegressor
from gpuboost.estimators.tree_lasso import TreeLassoRegressor

__all__ = ["GPUBoostClassifier", "GPUBoostRanker", "GPUBoostRegressor", "TreeLassoRegressor"]
