"""Gradient-boosted trees on the GPU, with a CPU twin that gives the same model.

Start with the scikit-learn estimators `GPUBoostRegressor`, `GPUBoostClassifier` and `GPUBoostRanker`, or with `train`
and `cv` on a `Dataset`. A fitted `Booster` predicts, explains and saves. `gpuboost.plot` draws it, `gpuboost.dask`
trains on a cluster, and `gpuboost.xgboost` runs programs that were written for XGBoost.
"""

import importlib
from typing import TYPE_CHECKING, Any

from gpuboost.utils import old_pickles

if TYPE_CHECKING:
    from gpuboost import callbacks
    from gpuboost import plot as plot
    from gpuboost.analysis.complexity.result import Complexity
    from gpuboost.analysis.compression.path import Compression
    from gpuboost.analysis.diagnosis.result import Diagnosis
    from gpuboost.analysis.explain.dependence import PartialDependence
    from gpuboost.analysis.rules.table import Rule, Rules
    from gpuboost.api import CVResult, cv, train
    from gpuboost.booster import Booster
    from gpuboost.data.dataset import Dataset
    from gpuboost.data.eval_set import EvalSet
    from gpuboost.estimators import GPUBoostClassifier, GPUBoostRanker, GPUBoostRegressor, TreeLassoRegressor
    from gpuboost.objectives import scalar
    from gpuboost.plot.report import Report
    from gpuboost.utils.errors import NoGpuError, OutOfMemoryError, ParameterError

__version__ = "0.1.0"
__all__ = [
    "Booster",
    "CVResult",
    "Complexity",
    "Compression",
    "Dataset",
    "Diagnosis",
    "EvalSet",
    "GPUBoostClassifier",
    "GPUBoostRanker",
    "GPUBoostRegressor",
    "NoGpuError",
    "OutOfMemoryError",
    "ParameterError",
    "PartialDependence",
    "Report",
    "Rule",
    "Rules",
    "TreeLassoRegressor",
    "callbacks",
    "cv",
    "scalar",
    "train",
]

# Each name is imported on first use. A process that only serves a model then loads neither scikit-learn nor Numba.
_SUBMODULES = "callbacks", "plot"
_NAMES_BY_MODULE = {
    "analysis.complexity.result": ["Complexity"],
    "analysis.compression.path": ["Compression"],
    "analysis.diagnosis.result": ["Diagnosis"],
    "analysis.explain.dependence": ["PartialDependence"],
    "analysis.rules.table": ["Rule", "Rules"],
    "api": ["CVResult", "cv", "train"],
    "booster": ["Booster"],
    "data.dataset": ["Dataset"],
    "data.eval_set": ["EvalSet"],
    "estimators": ["GPUBoostClassifier", "GPUBoostRanker", "GPUBoostRegressor", "TreeLassoRegressor"],
    "objectives": ["scalar"],
    "plot.report": ["Report"],
    "utils.errors": ["NoGpuError", "OutOfMemoryError", "ParameterError"],
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

old_pickles.register_old_modules()


def _import_name(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"gpuboost.{name}")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'gpuboost' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"gpuboost.{_MODULE_OF[name]}"), name)
    return globals()[name]


if not TYPE_CHECKING:  # a type checker that saw this would accept any misspelt name
    __getattr__ = _import_name


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULE_OF, *_SUBMODULES})
