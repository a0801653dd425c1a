"""The scikit-learn estimators."""

from gpuboost.estimators.classifier import GPUBoostClassifier
from gpuboost.estimators.ranker import GPUBoostRanker
from gpuboost.estimators.regressor import GPUBoostRegressor
from gpuboost.estimators.tree_lasso import TreeLassoRegressor

__all__ = ["GPUBoostClassifier", "GPUBoostRanker", "GPUBoostRegressor", "TreeLassoRegressor"]
