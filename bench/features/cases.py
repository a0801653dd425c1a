"""The objectives and controls that `bench.features` times, each with labels that suit it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bench.features import tables

QUERY_ROWS = 50

MakeLabels = Callable[[np.ndarray, np.random.Generator], np.ndarray]  # from a signal of unit variance


@dataclass(frozen=True)
class Case:
    """One feature to time: its table, its labels and each library's parameters."""

    labels: MakeLabels
    params: dict[str, Any]
    metric: str
    xgboost: dict[str, Any] = field(default_factory=dict)  # where its parameters differ; None drops one
    lightgbm: dict[str, Any] | None = field(default_factory=dict)  # None if it lacks the feature
    table: tables.MakeTable = tables.pandas_frame
    width: int | None = None  # in place of the chosen one
    rounds: int = 100
    has_eval_set: bool = False
    uses_estimator: bool = False
    n_folds: int = 0


def values(signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return signal + rng.standard_t(4, len(signal)) / 2


def classes(signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return values(signal, rng) > 0


def amounts(signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rng.gamma(3, np.exp(signal / 2))


def counts(signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rng.poisson(np.exp(signal / 2))


def claims(signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rng.gamma(2 * counts(signal - 1, rng))


def grades(signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.digitize(values(signal, rng), [0, 1, 1.7, 2.3])


def hundred_classes(signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return values(signal, rng).argsort().argsort() * 100 // len(signal)


def signed_times(signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    times, ends = rng.exponential(np.exp(-signal)), rng.exponential(3, len(signal))
    return np.where(times < ends, times, -ends)


def time_bounds(signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    times = signed_times(signal, rng)
    return np.column_stack([abs(times), np.where(times > 0, times, np.inf)])


def three_of(labels: MakeLabels) -> MakeLabels:
    return lambda signal, rng: np.column_stack([labels(part, rng) for part in (signal, -signal, abs(signal) - 0.8)])


def _objective(name: str, labels: MakeLabels, metric: str, **params: Any) -> dict[str, Case]:
    return {name: Case(labels, {"objective": name} | params, metric)}


def _control(xgboost: dict[str, Any] | None = None, in_lightgbm: bool = True, **params: Any) -> Case:
    return Case(classes, _BINARY | params, "logloss", xgboost or {}, {} if in_lightgbm else None)


def _table(table: tables.MakeTable, **options: Any) -> Case:
    return Case(classes, _BINARY, "logloss", table=table, **options)


_BINARY: dict[str, Any] = {"objective": "binary:logistic"}
_GROUPS = [list(range(first, first + 8)) for first in (0, 4)]
CASES = {
    **_objective("reg:squarederror", values, "rmse"),
    **_objective("reg:absoluteerror", values, "mae"),
    **_objective("reg:pseudohubererror", values, "mphe"),
    **_objective("reg:squaredlogerror", amounts, "rmsle"),
    **_objective("reg:quantileerror", values, "quantile", quantile_alpha=[0.1, 0.5, 0.9]),
    **_objective("count:poisson", counts, "poisson-deviance"),
    **_objective("reg:gamma", amounts, "gamma-deviance"),
    **_objective("reg:tweedie", claims, "tweedie-deviance"),
    **_objective("binary:logistic", classes, "logloss"),
    **_objective("multi:softprob", grades, "mlogloss", num_class=5),
    **_objective("survival:cox", signed_times, "cox-nloglik"),
    **_objective("survival:aft", time_bounds, "aft-nloglik"),
    **_objective("rank:pairwise", grades, "ndcg@10"),
    **_objective("rank:ndcg", grades, "ndcg@10"),
    **_objective("rank:map", lambda signal, rng: grades(signal, rng) > 1, "map@10"),
    "3 targets": Case(three_of(values), {"objective": "reg:squarederror"}, "rmse"),
    "3 labels": Case(three_of(classes), _BINARY, "logloss"),
    **{f"{n} leaves": _control(grow_policy="lossguide", max_leaves=n, max_depth=0) for n in (31, 255, 1024)},
    "post-pruning": _control({"pruning": None, "gamma": 4}, False, pruning="post", gamma=2),
    "1,024 bins": _control(max_bin=1024),
    "max_delta_step": _control(max_delta_step=0.5),
    "min_samples_leaf": _control({"min_samples_leaf": None}, min_samples_leaf=20),
    "scale_pos_weight": _control(scale_pos_weight=3),
    "rows drawn evenly": _control(subsample=0.5),
    "rows drawn by gradient": _control(None, False, subsample=0.3, sampling_method="gradient_based"),
    "columns by tree": _control(colsample_bytree=0.5),
    "columns by level and node": _control(None, False, colsample_bylevel=0.7, colsample_bynode=0.7),
    "monotone": replace(_control(monotone_constraints=(1, -1, 1) + (0,) * 27), width=30),
    "interaction": replace(
        _control(interaction_constraints=[[f"x{i}" for i in group] for group in _GROUPS]),
        lightgbm={"interaction_constraints": _GROUPS},
    ),
    "100 classes": Case(hundred_classes, {"objective": "multi:softprob", "num_class": 100}, "mlogloss", rounds=5),
    "categories": _table(tables.categories),
    "20% missing": _table(tables.missing(0.2)),
    "90% missing": _table(tables.missing(0.9)),
    "heavy tails": _table(tables.heavy_tails),
    "93% zeros": _table(tables.mostly_zeros),
    "300 columns, 95% missing": _table(tables.missing(0.95), width=300),
    "300 dummies": _table(tables.dummies, width=30),
    "3 values a column": _table(tables.few_values),
    **{f"{width} columns": _table(tables.array, width=width) for width in (13, 33, 67)},
    "sparse, even": _table(tables.sparse(lambda rng, size: rng.random(size), skew=0), rounds=20),
    "sparse, Zipf": _table(tables.sparse(lambda rng, size: rng.random(size), skew=1), rounds=20),
    "sparse counts, Zipf": _table(tables.sparse(lambda rng, size: np.ones(size), skew=1), rounds=20),
    **{f"one-hot, {n_levels} levels": _table(tables.one_hot(n_levels)) for n_levels in (20, 300)},
    "fit, NumPy": _table(tables.array, uses_estimator=True),
    "fit, pandas": _table(tables.pandas_frame, uses_estimator=True),
    "fit, polars": _table(tables.polars_frame, uses_estimator=True),
    "eval_set, logloss": Case(classes, _BINARY | {"early_stopping_rounds": 20}, "logloss", has_eval_set=True),
    "eval_set, auc": Case(classes, _BINARY | {"early_stopping_rounds": 20}, "auc", has_eval_set=True),
    "cv, 5 folds": Case(classes, _BINARY, "logloss", n_folds=5),
}
