"""XGBoost's Python interface on gpuboost: `import gpuboost.xgboost as xgb`. docs/xgboost.md lists what differs."""

import sys
from typing import Any

from gpuboost.xgboost import callback, collective, core, interpret, objective, plotting, sklearn, training
from gpuboost.xgboost.config import build_info, config_context, get_config, set_config
from gpuboost.xgboost.core import Booster, DataIter, DMatrix, ExtMemQuantileDMatrix, QuantileDMatrix
from gpuboost.xgboost.plotting import plot_importance, plot_tree, to_graphviz
from gpuboost.xgboost.sklearn import XGBClassifier, XGBModel, XGBRanker, XGBRegressor, XGBRFClassifier, XGBRFRegressor
from gpuboost.xgboost.training import cv, train
from gpuboost.xgboost_format.conventions import VERSION

__version__ = ".".join(map(str, VERSION))  # the XGBoost that programs may take this for
__all__ = [
    "Booster",
    "DMatrix",
    "DataIter",
    "ExtMemQuantileDMatrix",
    "QuantileDMatrix",
    "XGBClassifier",
    "XGBModel",
    "XGBRFClassifier",
    "XGBRFRegressor",
    "XGBRanker",
    "XGBRegressor",
    "build_info",
    "callback",
    "collective",
    "config_context",
    "core",
    "cv",
    "get_config",
    "interpret",
    "objective",
    "plot_importance",
    "plot_tree",
    "plotting",
    "set_config",
    "sklearn",
    "to_graphviz",
    "train",
    "training",
]

# Pickles of earlier versions name their classes by these modules.
sys.modules[f"{__name__}.booster"] = core
sys.modules[f"{__name__}.estimator"] = sklearn
sys.modules[f"{__name__}.parameters"] = sys.modules[f"{__name__}._settings.parameters"]

DISTRIBUTED = ("dask", "spark", "federated", "tracker", "RabitTracker")


def __getattr__(name: str) -> Any:
    if name in DISTRIBUTED:
        raise ImportError(f"xgboost.{name} is not supported by gpuboost. To train on a cluster, use gpuboost.dask.")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
