"""Gradient-boosted trees on the GPU, with a CPU twin that gives the same model."""

import importlib
from typing import TYPE_CHECKING, Any

from gpuboost import callbacks
from gpuboost.analysis.dependence import PartialDependence
from gpuboost.data.dataset import Dataset
from gpuboost.estimators import GPUBoostClassifier, GPUBoostRanker, GPUBoostRegressor, TreeLassoRegressor
from gpuboost.model.booster import Booster
from gpuboost.objectives import scalar
from gpuboost.training.evaluation import EvalSet
from gpuboost.training.fitting import train
from gpuboost.training.validation import CVResult, cv

if TYPE_CHECKING:
    from gpuboost.analysis.complexity import Complexity
    from gpuboost.analysis.compression_path import Compression
    from gpuboost.analysis.report import Report
    from gpuboost.analysis.rules import Rule, Rules
    from gpuboost.analysis.stops.result import Diagnosis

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
_ANALYSES = {
    "Complexity": "complexity",
    "Compression": "compression_path",
    "Diagnosis": "stops.result",
    "Report": "report",
    "Rule": "rules",
    "Rules": "rules",
}


def __getattr__(name: str) -> Any:
    if name == "plot":
        return importlib.import_module("gpuboost.plot")
    if name not in _ANALYSES:
        raise AttributeError(f"module 'gpuboost' has no attribute {name!r}")
    return getattr(importlib.import_module(f"gpuboost.analysis.{_ANALYSES[name]}"), name)
