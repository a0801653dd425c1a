"""Training and prediction on a Dask cluster. The model is the one that a single process would fit, bit for bit.

Training is data-parallel. The client finds the workers that hold the rows and starts one task on each. Every task runs
the ordinary fit on its local rows, and all-reduces the histograms with the others.

To read the code, start with `launch.py`, which is the client's side of a fit, and `worker.py`, the workers' side.
`communicator.py` and `nccl.py` implement the collective operations.
"""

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
