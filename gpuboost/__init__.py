"""Gradient-boosted trees on the GPU, with a CPU twin that gives the same model."""

from gpuboost.data.dataset import Dataset
from gpuboost.estimators import GPUBoostClassifier, GPUBoostRegressor
from gpuboost.model.booster import Booster
from gpuboost.training import train

__version__ = "0.1.0"
__all__ = ["Booster", "Dataset", "GPUBoostClassifier", "GPUBoostRegressor", "train"]
