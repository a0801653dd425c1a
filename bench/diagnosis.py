"""Times `diagnose` against the fit, and checks its verdicts on real tables against refits that test rows score."""

import argparse
import collections
from typing import Any

import numpy as np
import scipy.sparse
from tabulate import tabulate

from bench.clock import cpu_clock, timed
from bench.tables.real import Split, has_classes, load, splits
from gpuboost import GPUBoostClassifier, GPUBoostRegressor

TABLES = ["quakes", "computers", "email", "wa_churn", "flchain", "dengue", "mroz", "rain"]
# Rows, features, the fraction of entries that a sparse table stores, and parameters.
SHAPES: list[tuple[int, int, float | None, dict[str, Any]]] = [
    (5000, 20, None, {"n_estimators": 1000}),
    (100_000, 28, None, {"n_estimators": 200, "gamma": 2}),
    (1_000_000, 28, None, {"n_estimators": 100, "max_depth": 10}),
    (2000, 1000, None, {"n_estimators": 100}),
    (50_000, 20_000, 0.001, {"n_estimators": 100}),
]
SMALL_GAIN, LARGE_GAIN = 0.03, 0.1


def time_shape(n_rows: int, n_features: int, density: float | None, params: dict[str, Any]) -> list[Any]:
    """Time a fit and its diagnosis on a random table, and return a row of the report."""
    rng, shape = np.random.default_rng(0), (n_rows, n_features)
    X = scipy.sparse.random_array(shape, density=density, rng=rng).tocsr() if density else rng.random(shape, np.float32)
    y = np.sin(X @ rng.normal(size=n_features)) + rng.normal(size=n_rows) / 4
    model, fit = timed(cpu_clock, GPUBoostRegressor(device="cpu", n_jobs=1, **params).fit, X, y)
    _, diagnosis = timed(cpu_clock, model.diagnose, X, y)
    return [n_rows, n_features, density, params, fit, diagnosis, diagnosis / fit]


def check_verdicts(split: Split, tally: collections.Counter[tuple[str, str]]) -> None:
    """Diagnose models that each have one parameter set too tight, and count the verdicts in `tally`.

    A verdict is made without the test rows. It is filed by the fraction of the fall in test loss that the best refit
    adds, and by whether loosening the parameter that it names helps.
    """
    kind, test = GPUBoostClassifier if has_classes(split.task) else GPUBoostRegressor, [(split.X_test, split.y_test)]
    n_rows, rows = len(split.y), (split.X, split.y)
    constant = kind(n_estimators=0).fit(*rows).diagnose(*rows, test, refit=True).refits["unchanged"].loss
    tight = {
        "max_depth": 1,
        "max_leaves": 3,
        "n_estimators": 8,
        "learning_rate": 0.5,
        "gamma": constant**2 * n_rows / 50,
    }
    tight |= {"reg_lambda": n_rows, "reg_alpha": constant * n_rows / 20, "min_samples_leaf": n_rows // 4}
    for params in [{}, *({name: value} for name, value in tight.items())]:
        model = kind(**{"n_estimators": 60, "n_jobs": 1} | params).fit(*rows)
        losses = {name: refit.loss for name, refit in model.diagnose(*rows, test, refit=True).refits.items()}
        best, named = min(losses.values()), model.diagnose(*rows).loosen_first
        gain = (losses["unchanged"] - best) / (max(constant, losses["unchanged"]) - best or 1)
        if gain < SMALL_GAIN:
            band = f"under {SMALL_GAIN:.0%}"
        elif gain > LARGE_GAIN:
            band = f"over {LARGE_GAIN:.0%}"
        else:
            band = "between"
        tally[band, "fine" if named is None else "helps" if losses[named] < losses["unchanged"] else "does not"] += 1


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.diagnosis", description=__doc__)
    parser.add_argument("part", choices=["time", "verdicts"])
    if parser.parse_args().part == "time":
        for density in None, 0.01:  # compiles
            time_shape(2000, 200, density, {"n_estimators": 2})
        header = ["Rows", "Features", "Density", "Parameters", "Fit (s)", "Diagnose (s)", "Ratio"]
        print(tabulate([time_shape(*shape) for shape in SHAPES], header, "github", ".2g"))
        return
    tally: collections.Counter[tuple[str, str]] = collections.Counter()
    for name in TABLES:
        check_verdicts(next(splits(*load(name))), tally)
    rows = [
        [band, *(tally[band, said] for said in ("fine", "helps", "does not"))]
        for band in sorted({band for band, _ in tally})
    ]
    print(
        tabulate(rows, ["Best refit adds", "Fine", "Named a control that helps", "Named one that does not"], "github")
    )


if __name__ == "__main__":
    main()
