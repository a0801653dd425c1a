"""Training and prediction on a Dask cluster. The model is the one that a single process would fit, bit for bit."""

from gpuboost.dask.communicator import WorkerLostError
from gpuboost.dask.estimators import DaskGPUBoostClassifier, DaskGPUBoostRanker, DaskGPUBoostRegressor
from gpuboost.dask.prediction import predict
from gpuboost.dask.training import train

__all__ = [
    "DaskGPUBoostClassifier",
    "DaskGPUBoostRanker",
    "DaskGPUBoostRegressor",
    "WorkerLostError",
    "predict",
    "train",
]
