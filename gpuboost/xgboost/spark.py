"""A clear error for programs that import it."""

raise ImportError("xgboost.spark is not supported by gpuboost. To train on a cluster, use gpuboost.dask.")
