"""An emulation of XGBoost's Python package on gpuboost's engine: `import gpuboost.xgboost as xgb`.

It follows XGBoost 3.5, with XGBoost's defaults and file format. Its scope is frozen: docs/reference/xgboost.md lists
what it covers and what differs, and new features go to gpuboost's own interface.

The modules at the top have XGBoost's names. Behind them, `_data` has the matrices, `_settings` the parameters,
objectives and metrics, `_booster` the `Booster`, and `_sklearn` the estimators' base. `_alias` and `__main__` make
`import xgboost` give this package. Start reading at `training`.
"""

from typing import Any

from gpuboost.xgboost import callback, collective, core, interpret, objective, plotting, sklearn, training
from gpuboost.xgboost._alias.installation import install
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
    "install",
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

DISTRIBUTED = ("dask", "spark", "federated", "tracker", "RabitTracker")


def __getattr__(name: str) -> Any:
    if name in DISTRIBUTED:
        raise ImportError(f"xgboost.{name} is not supported by gpuboost. To train on a cluster, use gpuboost.dask.")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
