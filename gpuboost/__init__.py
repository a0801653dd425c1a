"""Gradient-boosted trees on the GPU, with a CPU twin that gives the same model."""

from gpuboost import callbacks
from gpuboost.data.dataset import Dataset
from gpuboost.estimators import GPUBoostClassifier, GPUBoostRanker, GPUBoostRegressor, TreeLassoRegressor
from gpuboost.model.booster import Booster
from gpuboost.objectives import scalar
from gpuboost.training.evaluation import EvalSet
from gpuboost.training.fitting import train
from gpuboost.training.validation import CVResult, cv

__version__ = "0.1.0"
__all__ = [
    "Booster",
    "CVResult",
    "Dataset",
    "EvalSet",
    "GPUBoostClassifier",
    "GPUBoostRanker",
    "GPUBoostRegressor",
    "TreeLassoRegressor",
    "callbacks",
    "cv",
    "scalar",
    "train",
]
