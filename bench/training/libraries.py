"""Wraps each library in the same three steps, at equal settings: bin, train and predict."""

import functools
import importlib
import importlib.metadata
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from bench.tables.synthetic import Shape
from gpuboost.utils.arrays import to_host


@dataclass(frozen=True)
class Setting:
    """What is equal for all libraries in one case."""

    shape: Shape
    depth: int
    device: str
    threads: int


@dataclass(frozen=True)
class Steps:
    """How to call one library."""

    version: str
    bin: Callable[[Any, Any], Any]
    train: Callable[[Any, int], Any]
    predict: Callable[[Any, Any], Any]
    predicts_on_host: bool = False
    compiles_on_use: bool = False
    bins_in_fit: bool = False
    # The held-out loss after each round, from the binned table, the rounds and the held-out X and y.
    curve: Callable[[Any, int, Any, Any], list[float]] | None = None


def xgboost_params(setting: Setting) -> dict[str, Any]:
    """Return the benchmark's parameters under XGBoost's names, which gpuboost takes too."""
    classes = setting.shape.classes
    return {
        "objective": "multi:softprob" if classes > 2 else "binary:logistic" if classes else "reg:squarederror",
        "max_depth": setting.depth,
        "learning_rate": 0.1,
        "reg_lambda": 1,
        "min_child_weight": 1,
        "colsample_bytree": setting.shape.colsample,
        "max_bin": 256,
        "device": setting.device,
        "n_jobs": setting.threads,
    } | ({"num_class": classes} if classes > 2 else {})


def _gpuboost(setting: Setting) -> Steps:
    import gpuboost

    def curve(data: Any, rounds: int, X: Any, y: Any) -> list[float]:
        metric = {0: "rmse", 2: "logloss"}.get(setting.shape.classes, "mlogloss")
        params = xgboost_params(setting) | {"n_estimators": rounds, "eval_metric": metric}
        scores = gpuboost.train(data, eval_set={"held": (X, y)}, **params).evals_result()["held"][metric]
        return [score**2 if metric == "rmse" else score for score in scores]

    return Steps(
        gpuboost.__version__,
        lambda X, y: gpuboost.Dataset(X, y, n_jobs=setting.threads),
        lambda data, rounds: gpuboost.train(data, n_estimators=rounds, **xgboost_params(setting)),
        lambda model, X: model.predict(X),
        compiles_on_use=True,
        curve=curve,
    )


def _xgboost(setting: Setting) -> Steps:
    import xgboost

    return Steps(
        xgboost.__version__,
        lambda X, y: xgboost.QuantileDMatrix(X, y, nthread=setting.threads),
        lambda data, rounds: xgboost.train(xgboost_params(setting), data, rounds),
        lambda model, X: model.inplace_predict(X),
    )


def _lightgbm_family(package: str, extra: dict[str, str], setting: Setting) -> Steps:
    """Return the steps for a package with LightGBM's interface. `extra` has its own parameters."""
    library, classes = importlib.import_module(package), setting.shape.classes
    params = extra | {
        "objective": "multiclass" if classes > 2 else "binary" if classes else "regression",
        "num_class": classes if classes > 2 else 1,
        "max_depth": setting.depth,
        "num_leaves": 2**setting.depth,
        "learning_rate": 0.1,
        "lambda_l2": 1,
        "min_sum_hessian_in_leaf": 1,
        "min_data_in_leaf": 1,
        "feature_fraction": setting.shape.colsample,
        "max_bin": 255,
        "device_type": setting.device,
        "num_threads": setting.threads,
        "metric": "None",
        "verbose": -1,
    }
    return Steps(
        library.__version__,
        lambda X, y: library.Dataset(X, label=to_host(y), params=params).construct(),
        lambda data, rounds: library.train(params, data, rounds),
        lambda model, X: model.predict(to_host(X), num_threads=setting.threads),
        predicts_on_host=True,
    )


def _bonsai(setting: Setting) -> Steps:
    import bonsai

    classes = setting.shape.classes
    params = {
        "dispatch.grower_name": "cuda_depthwise" if setting.device == "cuda" else "depthwise",
        "dispatch.objective_name": "softmax" if classes > 2 else "logloss" if classes else "mse",
        "booster.learning_rate": 0.1,
        "tree.max_depth": setting.depth,
        "tree.max_leaves": 2**setting.depth,
        "tree.lambda_l2": 1.0,
        "tree.min_child_hess": 1.0,
        "tree.min_data_in_leaf": 1,
        "tree.feature_fraction": setting.shape.colsample,
        "parallel.n_threads": setting.threads,
    } | ({"objective.n_classes": classes} if classes > 2 else {})
    return Steps(
        bonsai.__version__,
        lambda X, y: bonsai.Dataset(X, y, n_threads=setting.threads),
        lambda data, rounds: bonsai.train(params | {"booster.n_iters": rounds}, data),
        lambda model, X: model.predict_proba(to_host(X)) if classes > 2 else model.predict(to_host(X)),
        predicts_on_host=True,
    )


def _onedal(setting: Setting) -> Steps:
    """Return oneDAL's steps. It bins inside its fit, so the first step only passes the table on."""
    import daal4py

    classes, n_features = setting.shape.classes, setting.shape.features
    daal4py.daalinit(setting.threads)
    kind = "classification" if classes else "regression"
    common = {"fptype": "float"} | ({"nClasses": classes} if classes else {})
    params = common | {
        "splitMethod": "inexact",
        "maxTreeDepth": setting.depth,
        "shrinkage": 0.1,
        "lambda_": 1,
        "minObservationsInLeafNode": 1,
        "featuresPerNode": round(setting.shape.colsample * n_features),  # it has no draw for a whole tree
        "maxBins": 256,
        "minBinSize": 1,
    }

    def train(data: tuple[Any, Any], rounds: int) -> Any:
        return getattr(daal4py, f"gbt_{kind}_training")(maxIterations=rounds, **params).compute(*data).model

    def predict(model: Any, X: Any) -> Any:
        if not classes:
            return daal4py.gbt_regression_prediction(**common).compute(X, model).prediction[:, 0]
        engine = daal4py.gbt_classification_prediction(resultsToEvaluate="computeClassProbabilities", **common)
        probabilities = engine.compute(X, model).probabilities
        return probabilities if classes > 2 else probabilities[:, 1]

    return Steps(importlib.metadata.version("daal"), lambda X, y: (X, y[:, None]), train, predict, bins_in_fit=True)


def _falcata(mode: str, plan: str = "auto") -> Callable[[Setting], Steps]:
    return functools.partial(_lightgbm_family, "falcata", {"quant_mode": mode, "cuda_plan": plan})


LIBRARIES: dict[str, Callable[[Setting], Steps]] = {
    "gpuboost": _gpuboost,
    "xgboost": _xgboost,
    "lightgbm": functools.partial(_lightgbm_family, "lightgbm", {}),
    "bonsai": _bonsai,
    "daal4py": _onedal,
    "falcata-stochastic": _falcata("stochastic"),
    "falcata-stochastic+tree": _falcata("stochastic", "auto,device_tree:on"),
    "falcata-fixedpoint": _falcata("fixedpoint"),
    "falcata-fixedpoint+tree": _falcata("fixedpoint", "auto,device_tree:on"),
    "falcata-none": _falcata("none"),
}
DEFAULT_LIBRARIES = {
    "cpu": ["gpuboost", "xgboost", "lightgbm", "bonsai", "daal4py"],
    "cuda": ["gpuboost", "xgboost", "bonsai", "falcata-stochastic+tree", "falcata-stochastic"],
}
