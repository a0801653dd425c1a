"""Small uses of every feature, which between them call every kernel with every type that it takes.

Each is a function of the device's name. A feature with new kernels needs a line here, unless it is an entry of
`OBJECTIVES` or `METRICS`.
"""

import contextlib
import importlib.util
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import scipy.sparse

from gpuboost import xgboost
from gpuboost.api import train
from gpuboost.backends.cpu.runtime.memory import read_only
from gpuboost.booster import Booster
from gpuboost.comm.row_layout import ClusterLayout
from gpuboost.data.binning.partitions import Partitions
from gpuboost.data.dataset import Dataset
from gpuboost.data.derived.datasets import with_derived
from gpuboost.data.derived.features import Arithmetic
from gpuboost.data.input.tables import read_table
from gpuboost.estimators.classifier import GPUBoostClassifier
from gpuboost.estimators.regressor import GPUBoostRegressor
from gpuboost.estimators.tree_lasso import TreeLassoRegressor
from gpuboost.metrics import METRICS
from gpuboost.objectives import OBJECTIVES
from gpuboost.objectives.classification import SOFTMAX_HESSIANS

N_ROWS = 600
COPIES = 250  # of those rows, in a table of many
FLOATS = np.float32, np.float64
FEW_TREES: dict[str, Any] = {"n_estimators": 3, "max_depth": 3}
VECTOR_LEAVES: dict[str, Any] = {"multi_strategy": "multi_output_tree"}

_generator = np.random.default_rng(0)
X = _generator.normal(size=(N_ROWS, 4))
X[:, 3] = _generator.integers(40, size=N_ROWS)  # it serves as categories too
SIGNAL = X[:, 0] + X[:, 1] * X[:, 2] + X[:, 3] % 2
POSITIVE, CLASSES, IS_HIGH = np.exp(SIGNAL / 4), np.digitize(SIGNAL, [-1, 0, 1]), SIGNAL > 0
NOISE = _generator.normal(size=N_ROWS)
WEIGHTS, QUERIES = _generator.uniform(1, 2, N_ROWS), np.arange(N_ROWS) // 200


def _tables() -> Iterator[Any]:
    """Yield the table in each form that has kernels of its own."""
    for dtype in FLOATS:
        yield X.astype(dtype)
        yield scipy.sparse.csr_array(np.where(np.abs(X) > [0.5, 2, 2, 38], X, 0).astype(dtype))


def _labels(objective: str) -> np.ndarray:
    if objective.startswith(("multi:", "rank:")) and objective != "rank:map":
        return CLASSES
    return IS_HIGH if "logi" in objective or objective in ("rank:map", "binary:hinge") else POSITIVE


def _fit(device: str, table: Any, y: Any, data: dict[str, Any] | None = None, **params: Any) -> Booster:
    """Fit a few trees, score them on an evaluation set and predict."""
    rows = Dataset(table, y, device=device, **data or {})
    model = train(rows, eval_set=rows, device=device, **FEW_TREES | params)
    model.predict(table)
    return model


def fit_tables(device: str) -> None:
    for table, weight in itertools.product(_tables(), (None, WEIGHTS)):
        _fit(device, table, SIGNAL, {"weight": weight}).warm_up().apply(table)
        _fit(device, table, SIGNAL, {"weight": weight, "max_bin": None}, max_bin=None)
        _fit(device, table, CLASSES, {"weight": weight}, objective="multi:softprob", **VECTOR_LEAVES)
    for dtype in FLOATS:
        rows = Dataset(X.astype(dtype), SIGNAL, device=device, categorical_features=[3], keep_values=True)
        model = train(with_derived(rows, [Arithmetic("*", 1, 2)]), device=device, **FEW_TREES)
        model.warm_up().predict(X.astype(dtype))


def fit_untuned(device: str) -> None:
    """The labels are noise, so that each trial fit stops early."""
    for table in _tables():
        GPUBoostRegressor(device=device).fit(table, NOISE)
    GPUBoostClassifier(device=device, categorical_features=[3]).fit(X, np.digitize(NOISE, [-1, 1]))
    GPUBoostRegressor(device=device, categorical_features=[3], effort="high").fit(X, NOISE, sample_weight=WEIGHTS)


def fit_many_rows(device: str) -> None:
    """These divide their rows into shards or blocks, and then merge the results."""
    table, y = np.tile(X[:, :1], (COPIES, 1)), np.tile(CLASSES, COPIES)
    _fit(device, table, y, objective="reg:absoluteerror", n_estimators=1)
    _fit(device, table, y, objective="multi:softprob", n_estimators=1, **VECTOR_LEAVES)
    _fit(device, table, y, {"qid": np.arange(len(y)) // 5000}, objective="rank:ndcg", n_estimators=1)


def fit_objectives(device: str) -> None:
    for (name, objective), weight in itertools.product(OBJECTIVES.items(), (None, WEIGHTS)):
        y = _labels(name)
        data = {"qid": QUERIES} if objective.is_ranking else {"weight": weight}
        model = _fit(device, X, y, data | {"categorical_features": [3]}, objective=name, subsample=0.5)
        if objective.derivatives and not objective.is_softmax:
            _fit(device, X, np.column_stack([y, y]), data, objective=name, **VECTOR_LEAVES)
        model.diagnose(X, y, qid=data.get("qid"))
    for hessian, leaves in itertools.product(SOFTMAX_HESSIANS, ("one_output_per_tree", "multi_output_tree")):
        params = {"objective": "multi:softprob", "softmax_hessian": hessian, "multi_strategy": leaves}
        _fit(device, X, CLASSES, {"categorical_features": [3]}, **params).diagnose(X, CLASSES)
    _fit(device, X, SIGNAL, objective="reg:quantileerror", quantile_alpha=[0.1, 0.9])
    _fit(device, X, SIGNAL, objective=lambda y, margins: (margins - y, np.ones_like(margins)))


def score_metrics(device: str) -> None:
    labels = {"reg:logistic": POSITIVE / POSITIVE.max(), "binary:logistic": IS_HIGH, "multi:softprob": CLASSES}
    for (objective, y), weight in itertools.product(labels.items(), (None, WEIGHTS)):
        for metric, entry in METRICS.items():
            if entry.suits(OBJECTIVES[objective]):
                with contextlib.suppress(ValueError):  # it is for other labels, such as positive ones
                    _fit(device, X, y, {"weight": weight}, objective=objective, eval_metric=metric)


def explain(device: str) -> None:
    for table in _tables():
        scalar = _fit(device, table, SIGNAL)
        vector = _fit(device, table, CLASSES, objective="multi:softprob", **VECTOR_LEAVES)
        for model, y in (scalar, SIGNAL), (vector, CLASSES):
            model.shap_values(table)
            model.shap_interaction_values(table[:8])
            model.diagnose(table, y)
        scalar.shap_values(table[:1])
        scalar.diagnose(table, SIGNAL, sample_weight=WEIGHTS)
        scalar.partial_dependence(table, 0)


def simplify(device: str) -> None:
    for table, weight in itertools.product(_tables(), (None, WEIGHTS)):
        _fit(device, table, SIGNAL).compress(table, SIGNAL, sample_weight=weight)
    for dtype in FLOATS:
        TreeLassoRegressor(alpha=20, device=device).fit(X[:100, :3].astype(dtype), SIGNAL[:100])


def emulate_xgboost(device: str) -> None:
    def fit(objective: str, data: dict[str, Any] | None = None, start: Any = None, **params: Any) -> Any:
        rows = xgboost.DMatrix(X, _labels(objective), **data or {})
        params |= {"objective": objective, "device": device}
        model = xgboost.train(params, rows, 2, evals=[(rows, "rows")], verbose_eval=False, xgb_model=start)
        model.predict(rows)
        return model

    fit("binary:hinge")
    fit("multi:softprob", num_class=4)
    fit("multi:softprob", num_class=4, **VECTOR_LEAVES)
    fit("binary:logistic", eval_metric=["ams@0.15", "rmse"])
    fit("reg:expectileerror", expectile_alpha=[0.2, 0.8])
    fit("reg:expectileerror", expectile_alpha=0.2)
    fit("reg:absoluteerror")
    fit("reg:quantileerror", quantile_alpha=[0.2, 0.8])
    fit("rank:map", {"qid": QUERIES}, eval_metric=["auc", "aucpr", "pre@3"])
    fit("reg:squarederror", start=fit("reg:squarederror"), process_type="update", updater="refresh")


class _OnlyWorker:
    """The `Communicator` of a cluster of one, which takes the ways of a distributed fit and needs no network."""

    rank, size = 0, 1

    def allreduce(self, array: Any) -> None:
        pass

    def allgather[T](self, value: T) -> list[T]:
        return [value]

    def alltoall(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        return list(arrays)


def fit_on_cluster(device: str) -> None:
    layout = ClusterLayout(_OnlyWorker(), np.array([0]), np.array([N_ROWS]))
    for table in _tables():
        rows = Dataset(Partitions.of([read_table(table)], layout), IS_HIGH, device=device)
        train(rows, eval_set=rows, device=device, objective="binary:logistic", eval_metric="auc", **FEW_TREES)
    if importlib.util.find_spec("distributed"):
        from gpuboost.dask.packing import add_packed, pack

        empty = np.empty(0, np.int64)
        add_packed(read_only(empty[: pack(empty, empty)]), empty)


WORKLOADS: dict[str, Callable[[str], None]] = {
    "tables": fit_tables,
    "untuned fits": fit_untuned,
    "many rows": fit_many_rows,
    "objectives": fit_objectives,
    "metrics": score_metrics,
    "explanations": explain,
    "compression and the tree lasso": simplify,
    "XGBoost's interface": emulate_xgboost,
    "clusters": fit_on_cluster,
}
