"""A clear error for programs that import it."""

raise ImportError("xgboost.dask is not supported by gpuboost, which trains in one process.")
