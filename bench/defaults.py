"""Compares untuned gpuboost with untuned CatBoost, ChimeraBoost, XGBoost and LightGBM on real tables, on one thread."""

import argparse
import functools
import hashlib
import importlib
from collections.abc import Callable
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd
from sklearn import metrics

from bench.clock import cpu_clock, timed
from bench.tables.real import HALVES, SOURCES, Split, Task, has_classes, load, splits

TITLES = {
    "gpuboost": "gpuboost",
    "gpuboost-high": "gpuboost, high effort",
    "catboost": "CatBoost",
    "chimeraboost": "ChimeraBoost",
    "xgboost": "XGBoost",
    "lightgbm": "LightGBM",
}
TIMED = "gpuboost", "gpuboost-high", "catboost"
WARM_UP_ROWS = 2000


class Result(NamedTuple):
    """One library's held-out loss on a table, and the time that it took."""

    loss: float
    seconds: float


def module_of(library: str) -> Any:
    return importlib.import_module(library.removesuffix("-high"))


def estimator(library: str, task: Task, categorical: list[str]) -> Any:
    """Make a library's default estimator. Only threads, the objective for counts and categorical input are set."""
    catboost = {"cat_features": categorical, "allow_writing_files": False, "silent": True, "thread_count": 1}
    recipes: dict[str, tuple[str, dict[str, Any], str]] = {
        "gpuboost": ("GPUBoost", {"device": "cpu", "n_jobs": 1}, "count:poisson"),
        "gpuboost-high": ("GPUBoost", {"device": "cpu", "n_jobs": 1, "effort": "high"}, "count:poisson"),
        "catboost": ("CatBoost", catboost, "Poisson"),
        "chimeraboost": ("ChimeraBoost", {"thread_count": 1, "random_state": 0}, "Poisson"),
        "xgboost": ("XGB", {"enable_categorical": True, "n_jobs": 1}, "count:poisson"),
        "lightgbm": ("LGBM", {"verbose": -1, "n_jobs": 1}, "poisson"),
    }
    prefix, params, poisson = recipes[library]
    kind = getattr(module_of(library), prefix + ("Classifier" if has_classes(task) else "Regressor"))
    loss_parameter = "loss" if library == "chimeraboost" else "objective"
    return kind(**params, **({loss_parameter: poisson} if task == "count" else {}))


def fit_options(library: str, X: pd.DataFrame, categorical: list[str]) -> dict[str, Any]:
    """Return the keywords of a library's `fit`."""
    positions = [X.columns.get_loc(name) for name in categorical]
    return {"cat_features": positions or None} if library == "chimeraboost" else {}


@functools.cache
def warm_up(library: str, task: Task, has_categories: bool) -> None:
    """Fit a small table once, so that no timed fit pays for loading or compiling code."""
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(WARM_UP_ROWS, 3)), columns=["a", "b", "c"])
    y = np.digitize(X["a"] + X["b"], [0] if task == "binary" else [-1, 1])
    X.loc[::10, "b"] = np.nan
    if has_categories:
        X["c"] = pd.Categorical(np.arange(WARM_UP_ROWS) % 50)
    categorical = ["c"] if has_categories else []
    model = estimator(library, task, categorical)
    is_compiled_on_use = module_of(library).__name__ in ("gpuboost", "chimeraboost")  # so they get a whole default fit
    (model if is_compiled_on_use else model.set_params(n_estimators=2)).fit(
        X, y, **fit_options(library, X, categorical)
    )


def fit_and_score(library: str, split: Split) -> Result:
    """Return the held-out RMSE, log loss or Poisson deviance, and the CPU time of the fit."""
    categorical = list(split.X.select_dtypes("category"))
    X, X_test = split.X, split.X_test
    if library in ("catboost", "chimeraboost"):  # the codes make a missing category, which CatBoost refuses, one more
        X, X_test = (part.assign(**{name: part[name].cat.codes for name in categorical}) for part in (X, X_test))
    warm_up(library, split.task, bool(categorical))
    model = estimator(library, split.task, categorical)
    _, seconds = timed(cpu_clock, functools.partial(model.fit, **fit_options(library, X, categorical)), X, split.y)
    if has_classes(split.task):
        probabilities = model.predict_proba(X_test)[np.arange(len(X_test)), split.y_test].astype(np.float64)
        return Result(float(-np.log(np.maximum(probabilities, 1e-15)).mean()), seconds)
    metric = metrics.mean_poisson_deviance if split.task == "count" else metrics.root_mean_squared_error
    return Result(float(metric(split.y_test, model.predict(X_test))), seconds)


def fit_peer(library: str, version: str, digest: str, split: Split) -> tuple[float, float]:
    """Fit and score a peer, in the form that `--cache` keeps. The version and the digest are only its key."""
    loss, seconds = fit_and_score(library, split)
    return loss, seconds


def digest_of(split: Split) -> str:
    """Hash a split by its values, since equal frames need not pickle alike."""
    digest = hashlib.sha256(f"{split.task} {[str(dtype) for dtype in split.X.dtypes]}".encode())
    for X, y in (split.X, split.y), (split.X_test, split.y_test):
        digest.update(pd.util.hash_pandas_object(X, index=False).to_numpy().tobytes() + y.tobytes())
    return digest.hexdigest()


def measure(library: str, parts: list[Split], peer: Callable[..., tuple[float, float]]) -> Result:
    """Return a library's mean result over a table's splits."""
    module = module_of(library)
    runs = [
        fit_and_score(library, part)
        if module.__name__ == "gpuboost"
        else peer(library, module.__version__, digest_of(part), part)
        for part in parts
    ]
    return Result(*map(fmean, zip(*runs, strict=True)))


def summary(results: dict[str, dict[str, Result]], tasks: dict[str, Task], libraries: list[str]) -> list[str]:
    """Return lines that compare each library with CatBoost, over all tables and over those of each task."""

    def ratio(library: str, field: str, task: Task | None = None) -> float:
        tables = [found for table, found in results.items() if task in (None, tasks[table])]
        return geometric_mean(getattr(found[library], field) / getattr(found["catboost"], field) for found in tables)

    lines = []
    for library in [name for name in libraries if name != "catboost" and "catboost" in libraries]:
        by_task = ", ".join(f"{task} {ratio(library, 'loss', task):.4f}x" for task in sorted(set(tasks.values())))
        total, reference = (sum(found[name].seconds for found in results.values()) for name in (library, "catboost"))
        lines.append(
            f"- {TITLES[library]} over CatBoost: loss {ratio(library, 'loss'):.4f}x ({by_task}) and CPU time"
            f" {ratio(library, 'seconds'):.3f}x in the geometric mean;"
            f" total CPU time {total / reference:.3f}x ({total:.1f} s over {reference:.1f} s)"
        )
    if {"gpuboost", "xgboost", "lightgbm"} <= set(libraries):
        above = [
            Path(name).stem
            for name, found in results.items()
            if found["gpuboost"].loss > max(found["xgboost"].loss, found["lightgbm"].loss)
        ]
        lines.append(f"- gpuboost's loss is above both XGBoost's and LightGBM's on: {', '.join(above) or 'no table'}")
    return lines


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m bench.defaults", description=__doc__)
    choices = f"{', '.join([*HALVES, *SOURCES])}, or Parquet files with a `target` column"
    parser.add_argument("--tables", nargs="+", default=list(HALVES), help=choices)
    parser.add_argument("--libraries", nargs="+", choices=list(TITLES), default=list(TITLES))
    parser.add_argument("--cache", metavar="DIR", help="keep the peers' results here; gpuboost is always fitted anew")
    arguments = parser.parse_args()
    arguments.tables = list(dict.fromkeys(name for given in arguments.tables for name in HALVES.get(given, [given])))
    if unknown := [name for name in arguments.tables if name not in SOURCES and not Path(name).is_file()]:
        parser.error(f"no such table or file: {', '.join(unknown)}")
    return arguments


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    arguments = parse_arguments()
    libraries = [name for name in TITLES if name in arguments.libraries]
    with_times = [name for name in TIMED if name in libraries]
    peer = joblib.Memory(arguments.cache, verbose=0).cache(fit_peer, ignore=["split"])

    versions = ", ".join(f"{TITLES[name]} {module_of(name).__version__}" for name in libraries)
    print(f"Held-out RMSE, log loss or Poisson deviance, and CPU seconds of a fit on one thread: {versions}\n")
    print_row("Table", "Task", *(TITLES[name] for name in libraries), *(f"{TITLES[name]} s" for name in with_times))
    print_row("---", "---", *["---:"] * (len(libraries) + len(with_times)))
    results, tasks = {}, {}
    for table in arguments.tables:
        X, y, task = load(table)
        tasks[table] = task
        parts = list(splits(X, y, task))
        results[table] = found = {name: measure(name, parts, peer) for name in libraries}
        losses, times = (
            (f"{found[name].loss:.5g}" for name in libraries),
            (f"{found[n].seconds:.3f}" for n in with_times),
        )
        print_row(f"{Path(table).stem} {len(X):,} x {X.shape[1]}", task, *losses, *times)
    print("", *summary(results, tasks, libraries), sep="\n")


if __name__ == "__main__":
    # joblib files a function of `__main__` under its file's path, so another checkout would miss the cache.
    importlib.import_module("bench.defaults").main()
