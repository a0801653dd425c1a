"""A clear error for programs that import it."""

raise ImportError("xgboost.dask is not supported by gpuboost. To train on a Dask cluster, use gpuboost.dask.")
