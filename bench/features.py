"""Times each objective and control beside XGBoost at equal settings, from a data frame to a model."""

import argparse
import time
from collections.abc import Callable
from statistics import geometric_mean
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd
import xgboost

import gpuboost
from bench.feature_cases import CASES, N_CATEGORICAL, N_LEVELS, QUERY_ROWS, Case
from gpuboost.backends import select_backend
from gpuboost.data.targets import read_targets
from gpuboost.metrics import make_metric
from gpuboost.objectives import make_objective

ROUNDS = 100
SETTINGS: dict[str, Any] = {"learning_rate": 0.1, "max_depth": 6, "reg_lambda": 1, "min_child_weight": 1}
WARM_UP_ROWS = 2000


class Rows(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray
    qid: np.ndarray | None


def make_rows(case: Case, n_rows: int, n_features: int, seed: int) -> Rows:
    """Normal columns. The signal is linear in the first 12, with a product, a wave and each category's effect."""
    rng = np.random.default_rng(seed)
    values = rng.standard_normal((n_rows, n_features), np.float32)
    X = pd.DataFrame(values).add_prefix("x")
    signal = values[:, :12] @ (0.5 * (-0.85) ** np.arange(12)) + values[:, 3] * values[:, 4] / 2
    signal += np.sin(3 * values[:, 5]) / 2
    for index in range(N_CATEGORICAL * case.has_categories):
        codes = rng.integers(N_LEVELS, size=n_rows)
        X[f"c{index}"] = pd.Categorical.from_codes(codes, np.arange(N_LEVELS))
        signal += np.random.default_rng(index).normal(0, 0.4, N_LEVELS)[codes]
    qid = np.arange(n_rows) // QUERY_ROWS if case.params["objective"].startswith("rank") else None
    return Rows(X, case.labels(signal / signal.std(), rng).astype(np.float32), qid)


def fit_gpuboost(case: Case, rows: Rows, held: Rows, machine: dict[str, Any]) -> Callable[[], Any]:
    """Returns a function that gives the held-out margins, as the next one does."""
    params: dict[str, Any] = SETTINGS | case.params | machine | {"n_estimators": ROUNDS}
    data = gpuboost.Dataset(rows.X, rows.y, qid=rows.qid, max_bin=params.get("max_bin", 256), **machine)
    if case.n_folds:
        booster = gpuboost.cv(data, case.n_folds, **params).boosters[0]
    else:
        watched = {"eval_set": [held[:2]], "eval_metric": case.metric} if case.has_eval_set else {}
        booster = gpuboost.train(data, **params, **watched)
    return lambda: booster.predict(held.X, output_margin=True)


def fit_xgboost(case: Case, rows: Rows, held: Rows, machine: dict[str, Any]) -> Callable[[], Any]:
    params = {name: value for name, value in (SETTINGS | case.params | case.theirs).items() if value is not None}
    params |= machine
    patience = params.pop("early_stopping_rounds", None)
    options = {"enable_categorical": True, "nthread": machine["n_jobs"]}
    if case.n_folds:  # its cv cannot slice a QuantileDMatrix
        keeper, data = _KeepModel(), xgboost.DMatrix(rows.X, rows.y, **options)
        xgboost.cv(params, data, ROUNDS, nfold=case.n_folds, callbacks=[keeper])
        return lambda: keeper.booster.inplace_predict(held.X, predict_type="margin")
    labels: dict[str, Any] = {"label": rows.y, "qid": rows.qid}
    if params["objective"] == "survival:aft":
        labels = {"label_lower_bound": rows.y[:, 0], "label_upper_bound": rows.y[:, 1]}
    data = xgboost.QuantileDMatrix(rows.X, max_bin=params.get("max_bin", 256), **labels, **options)
    evals = [(xgboost.QuantileDMatrix(*held[:2], ref=data, **options), "held")] if case.has_eval_set else []
    params |= {"eval_metric": case.metric} if evals else {}
    booster = xgboost.train(params, data, ROUNDS, evals=evals, early_stopping_rounds=patience, verbose_eval=False)
    return lambda: booster.inplace_predict(held.X, predict_type="margin")


class _KeepModel(xgboost.callback.TrainingCallback):
    def after_training(self, model: Any) -> Any:
        self.booster = model.cvfolds[0].bst
        return model


def held_out_loss(case: Case, held: Rows, margins: np.ndarray) -> float:
    """Both libraries' margins go through the same metric. One that is best at 1 is taken from 1."""
    backend, metric = select_backend("cpu", 1), make_metric(case.metric, make_objective(case.params))
    trace = np.ascontiguousarray(margins.reshape(len(held.y), -1).T[None], np.float64)
    score = float(metric.bind(read_targets(len(held.y), backend, held.y, qid=held.qid), backend)(trace)[0])
    return 1 - score if metric.higher_is_better else score


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.features", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES), metavar="CASE")
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--features", type=int, default=30, help="at least 12")
    parser.add_argument("--threads", type=int, default=joblib.cpu_count())
    arguments = parser.parse_args()
    machine = {"device": arguments.device, "n_jobs": arguments.threads}

    print(f"{arguments.rows:,} x {arguments.features}, {ROUNDS} rounds, {machine}, XGBoost {xgboost.__version__}\n")
    print("| Case | gpuboost s | XGBoost s | Speed | Loss over XGBoost's |\n| --- | ---: | ---: | ---: | ---: |")
    speeds = []
    for name in arguments.cases:
        case, seconds, losses = CASES[name], [], []
        sizes = WARM_UP_ROWS, arguments.rows, arguments.rows // 4
        small, rows, held = (make_rows(case, size, arguments.features, seed) for seed, size in enumerate(sizes))
        for fit in (fit_gpuboost, fit_xgboost):
            fit(case, small, small, machine)
            start = time.perf_counter()
            margins = fit(case, rows, held, machine)
            seconds.append(time.perf_counter() - start)
            losses.append(held_out_loss(case, held, margins()))
        speeds.append(seconds[1] / seconds[0])
        times = " | ".join(f"{value:.2f}" for value in seconds)
        print(f"| {name} | {times} | {speeds[-1]:.1f}x | {losses[0] / losses[1]:.4f} |", flush=True)
    print(f"\nSpeed: {geometric_mean(speeds):.1f}x in the geometric mean, and at least {min(speeds):.1f}x")


if __name__ == "__main__":
    main()
