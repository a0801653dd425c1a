"""The names that programs import from `xgboost.core`."""

import types

from gpuboost.xgboost._booster.booster import Booster
from gpuboost.xgboost._data.iterators import DataIter
from gpuboost.xgboost._data.matrix import DMatrix
from gpuboost.xgboost._data.quantile_matrix import ExtMemQuantileDMatrix, QuantileDMatrix
from gpuboost.xgboost.config import XGBoostError, build_info

__all__ = ["Booster", "DMatrix", "DataIter", "ExtMemQuantileDMatrix", "QuantileDMatrix", "XGBoostError", "build_info"]

# XGBoost's C library. onnxmltools looks for this function in it before it converts a model, and never calls it.
_LIB = types.SimpleNamespace(XGBoosterDumpModelEx=None)
