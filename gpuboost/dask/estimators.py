"""The estimators, on a cluster."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ClassVar, Self

import dask
from distributed import Client

from gpuboost.booster import Booster
from gpuboost.dask.launch import launch
from gpuboost.dask.pairing import persist_together
from gpuboost.dask.prediction import map_rows
from gpuboost.data.eval_set import EvalSet
from gpuboost.estimators import GPUBoostClassifier, GPUBoostRanker, GPUBoostRegressor
from gpuboost.estimators.base import GPUBoostEstimator
from gpuboost.params import check_params

DOC = """`{0}` for Dask arrays and data frames. It fits the same model, on the workers that hold X.

    Its predictions for a Dask collection are lazy. The attribute `client` may name another client than the current one.
    """


def _by_partition(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(self: "DaskEstimator", X: Any, *arguments: Any, **options: Any) -> Any:
        return map_rows(self.to_local(), method.__name__, X, *arguments, **options)

    return call


def _on_the_client(score: Callable[..., float]) -> Callable[..., float]:
    """The predictions and the labels come to the client; X stays on the workers."""

    @functools.wraps(score)
    def call(self: "DaskEstimator", X: Any, *arguments: Any, **options: Any) -> float:
        given = inspect.signature(score).bind(self, X, *arguments, **options).arguments
        names, local = list(given)[2:], self.to_local()
        ((X, *persisted),) = persist_together(self.client, [[X, *(given[name] for name in names)]])
        lazy = dict(zip(names, persisted, strict=True))

        def predict(X: Any, **how: Any) -> Any:
            parted = {name: lazy[name] for name in how.keys() & lazy}  # such as base_margin
            (predictions,) = dask.compute(self.predict(X, **how | parted), scheduler=self.client)
            return predictions.to_numpy() if hasattr(predictions, "to_numpy") else predictions

        local.predict = predict
        return score(local, X, **{name: dask.compute(field, scheduler=self.client)[0] for name, field in lazy.items()})

    return call


class DaskEstimator(GPUBoostEstimator):
    client: Client | None = None
    _local: ClassVar[type[GPUBoostEstimator]]

    def _fit(self, rows: EvalSet, eval_sets: dict[str, EvalSet], init_model: Any, verbose: Any) -> Self:
        params = check_params(self._boosting_params()) | check_params({"verbose": verbose})
        self._check_objective(params.get("objective"))
        self._adopt(launch(self.client, functools.partial(_fit, self._local), rows, eval_sets, init_model, params))
        return self

    def to_local(self) -> Any:
        """The single-process estimator with the same parameters and model, but no callbacks."""
        local = self._local(**self._boosting_params() | {"callbacks": None})
        local._adopt(self._fitted_booster())
        return local

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "client"}

    apply = _by_partition(GPUBoostEstimator.apply)
    shap_values = _by_partition(GPUBoostEstimator.shap_values)


class DaskGPUBoostRegressor(DaskEstimator, GPUBoostRegressor):
    __doc__ = DOC.format("GPUBoostRegressor")
    _local = GPUBoostRegressor
    predict = _by_partition(GPUBoostRegressor.predict)
    score = _on_the_client(GPUBoostRegressor.score)


class DaskGPUBoostClassifier(DaskEstimator, GPUBoostClassifier):
    __doc__ = DOC.format("GPUBoostClassifier")
    _local = GPUBoostClassifier
    predict = _by_partition(GPUBoostClassifier.predict)
    predict_proba = _by_partition(GPUBoostClassifier.predict_proba)
    decision_function = _by_partition(GPUBoostClassifier.decision_function)
    score = _on_the_client(GPUBoostClassifier.score)


class DaskGPUBoostRanker(DaskEstimator, GPUBoostRanker):
    __doc__ = DOC.format("GPUBoostRanker")
    _local = GPUBoostRanker
    predict = _by_partition(GPUBoostRanker.predict)
    score = _on_the_client(GPUBoostRanker.score)


def _fit(
    kind: type[GPUBoostEstimator],
    rows: EvalSet,
    eval_sets: dict[str, EvalSet],
    init_model: Booster | None,
    params: dict[str, Any],
) -> Booster:
    return kind(**params)._fit(rows, eval_sets, init_model, None).booster_
