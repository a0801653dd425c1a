"""The names that programs import from `xgboost.core`."""

from gpuboost.xgboost.booster import Booster
from gpuboost.xgboost.config import XGBoostError, build_info
from gpuboost.xgboost.iterators import DataIter
from gpuboost.xgboost.matrix import DMatrix
from gpuboost.xgboost.quantile_matrix import ExtMemQuantileDMatrix, QuantileDMatrix

__all__ = ["Booster", "DMatrix", "DataIter", "ExtMemQuantileDMatrix", "QuantileDMatrix", "XGBoostError", "build_info"]
