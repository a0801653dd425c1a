"""Gradient-boosted trees on the GPU, with a CPU twin that gives the same model.

Start with the scikit-learn estimators `GPUBoostRegressor`, `GPUBoostClassifier` and `GPUBoostRanker`, or with `train`
and `cv` on a `Dataset`. A fitted `Booster` predicts, explains and saves. `gpuboost.plot` draws it, `gpuboost.dask`
trains on a cluster, and `gpuboost.xgboost` runs programs that were written for XGBoost.
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from gpuboost import callbacks
from gpuboost.analysis.explain.dependence import PartialDependence
from gpuboost.api import CVResult, cv, train
from gpuboost.booster import Booster
from gpuboost.data.dataset import Dataset
from gpuboost.data.eval_set import EvalSet
from gpuboost.estimators import GPUBoostClassifier, GPUBoostRanker, GPUBoostRegressor, TreeLassoRegressor
from gpuboost.objectives import scalar
from gpuboost.utils.errors import NoGpuError, OutOfMemoryError, ParameterError

if TYPE_CHECKING:
    from gpuboost.analysis.complexity.result import Complexity
    from gpuboost.analysis.compression.path import Compression
    from gpuboost.analysis.diagnosis.result import Diagnosis
    from gpuboost.analysis.rules.table import Rule, Rules
    from gpuboost.plot.report import Report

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

# These load on first use, since some need matplotlib or SciPy's optimisers.
_LAZY = {
    "Complexity": "gpuboost.analysis.complexity.result",
    "Compression": "gpuboost.analysis.compression.path",
    "Diagnosis": "gpuboost.analysis.diagnosis.result",
    "Report": "gpuboost.plot.report",
    "Rule": "gpuboost.analysis.rules.table",
    "Rules": "gpuboost.analysis.rules.table",
}

# A model that version 0.1.0 pickled names its classes by these modules.
sys.modules["gpuboost.model.forest"] = importlib.import_module("gpuboost.trees.forest")
sys.modules["gpuboost.model.booster"] = sys.modules["gpuboost.analysis.compression_path"] = sys.modules[__name__]


def __getattr__(name: str) -> Any:
    if name == "plot":
        return importlib.import_module("gpuboost.plot")
    if name not in _LAZY:
        raise AttributeError(f"module 'gpuboost' has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY, "plot"})
