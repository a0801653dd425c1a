"""The scikit-learn estimators for Dask arrays and data frames."""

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

DOC = """`{local}` for Dask arrays and data frames.

    It fits the same model, bit for bit, on the workers that hold X. Its predictions for a Dask collection are lazy.
    It takes the parameters of `gpuboost.{local}`, and has all of its attributes once fitted.

    Attributes
    ----------
    client : distributed.Client or None
        The cluster to fit on. None, the default, means the current client.

    Examples
    --------
    >>> import dask.array as da
    >>> from distributed import Client
    >>> from gpuboost.dask import Dask{local}
    >>> X = da.random.default_rng(0).normal(size=(400, 3), chunks=(100, 3))
    >>> y = {y}
    >>> model = Dask{local}(n_estimators=5)
    >>> with Client(n_workers=2):  # doctest: +SKIP
    ...     predictions = model.fit({fit}).predict(X).compute()
    """


def _by_partition(method: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap an estimator's method so that it runs lazily on each partition of X."""

    @functools.wraps(method)
    def call(self: "DaskEstimator", X: Any, *arguments: Any, **options: Any) -> Any:
        return map_rows(self.to_local(), method.__name__, X, *arguments, **options)

    return call


def _on_the_client(score: Callable[..., float]) -> Callable[..., float]:
    """Wrap `score` so that the predictions and the labels come to the client, while X stays on the workers."""

    @functools.wraps(score)
    def call(self: "DaskEstimator", X: Any, *arguments: Any, **options: Any) -> float:
        given = inspect.signature(score).bind(self, X, *arguments, **options).arguments
        names = list(given)[2:]  # after self and X
        local = self.to_local()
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
    """The base of the Dask estimators. It fits by running the single-process class `_local` on every worker."""

    client: Client | None = None
    _local: ClassVar[type[GPUBoostEstimator]]

    def _fit(self, rows: EvalSet, eval_sets: dict[str, EvalSet], init_model: Any, verbose: Any) -> Self:
        params = check_params(self._boosting_params()) | check_params({"verbose": verbose})
        self._check_objective(params.get("objective"))
        self._adopt(launch(self.client, functools.partial(_fit, self._local), rows, eval_sets, init_model, params))
        return self

    def to_local(self) -> Any:
        """Return the fitted model as an ordinary estimator, which needs neither Dask nor a cluster.

        Returns
        -------
        GPUBoostRegressor, GPUBoostClassifier or GPUBoostRanker
            It has the same parameters and model, but no callbacks.

        Examples
        --------
        >>> import dask.array as da
        >>> from distributed import Client
        >>> from gpuboost.dask import DaskGPUBoostRegressor
        >>> X = da.random.default_rng(0).normal(size=(400, 3), chunks=(100, 3))
        >>> with Client(n_workers=2):  # doctest: +SKIP
        ...     local = DaskGPUBoostRegressor(n_estimators=5).fit(X, X[:, 0]).to_local()
        """
        local = self._local(**self._boosting_params() | {"callbacks": None})
        local._adopt(self._fitted_booster())
        return local

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "client"}

    apply = _by_partition(GPUBoostEstimator.apply)
    shap_values = _by_partition(GPUBoostEstimator.shap_values)


class DaskGPUBoostRegressor(DaskEstimator, GPUBoostRegressor):
    __doc__ = DOC.format(local="GPUBoostRegressor", y="2 * X[:, 0]", fit="X, y")
    _local = GPUBoostRegressor
    predict = _by_partition(GPUBoostRegressor.predict)
    score = _on_the_client(GPUBoostRegressor.score)


class DaskGPUBoostClassifier(DaskEstimator, GPUBoostClassifier):
    __doc__ = DOC.format(local="GPUBoostClassifier", y="X[:, 0] > 0", fit="X, y")
    _local = GPUBoostClassifier
    predict = _by_partition(GPUBoostClassifier.predict)
    predict_proba = _by_partition(GPUBoostClassifier.predict_proba)
    decision_function = _by_partition(GPUBoostClassifier.decision_function)
    score = _on_the_client(GPUBoostClassifier.score)


class DaskGPUBoostRanker(DaskEstimator, GPUBoostRanker):
    __doc__ = DOC.format(local="GPUBoostRanker", y="X[:, 0] > 0", fit="X, y, qid=da.arange(400) // 10")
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
    """Fit an estimator of the class `kind` to a worker's local rows. Collective."""
    return kind(**params)._fit(rows, eval_sets, init_model, None).booster_
