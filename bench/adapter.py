"""Times the same calls in `gpuboost.xgboost` and in XGBoost, on one thread."""

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xgboost
from tabulate import tabulate

import gpuboost.xgboost
from bench.clock import cpu_clock, seconds_per_call

N_FEATURES = 30
N_ROUNDS = 100
N_REPEATS = 3
MIN_SECONDS = 0.05
PARAMS = {"objective": "binary:logistic", "eta": 0.1, "nthread": 1, "device": "cpu"}

Call = Callable[[], Any]


def logistic(margins: np.ndarray, matrix: Any) -> tuple[np.ndarray, np.ndarray]:
    chances = 1 / (1 + np.exp(-margins))
    return chances - matrix.get_label(), chances * (1 - chances)


def list_calls(xgb: Any, n_rows: int) -> dict[str, Call]:
    """Return the calls to time, by title. Each fit makes its own matrices, since both libraries keep their bins."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, N_FEATURES)).astype(np.float32)
    y = (X[:, 0] * X[:, 1] + np.sin(X[:, 2:10]).sum(axis=1) + rng.normal(size=n_rows) > 0).astype(np.float32)
    frame, held = pd.DataFrame(X).add_prefix("x"), slice(n_rows // 4)
    mixed = frame.assign(**{name: pd.cut(frame[name], 20).cat.rename_categories(str) for name in list(frame)[::3]})

    def matrix(rows: slice = slice(None)) -> Any:
        return xgb.DMatrix(X[rows], y[rows], nthread=1)

    def train(is_scored: bool = True, **options: Any) -> Any:
        evals = [(matrix(held), "held")] if is_scored else []
        return xgb.train(PARAMS, matrix(), N_ROUNDS, evals=evals, verbose_eval=False, **options)

    def update() -> None:
        training, evaluation = matrix(), matrix(held)
        booster = xgb.Booster(PARAMS, [training, evaluation])
        for iteration in range(N_ROUNDS):
            booster.update(training, iteration)
            booster.eval(evaluation)

    def fit(rows: pd.DataFrame) -> Any:
        return xgb.XGBClassifier(n_estimators=N_ROUNDS, enable_categorical=True, **PARAMS).fit(rows, y)

    booster, model, mixed_model, row, mixed_row = train(), fit(frame), fit(mixed), frame[:1], mixed[:1]
    kept, saved = matrix(), {kind: booster.save_raw(kind) for kind in ("ubj", "json")}
    return {
        "`DMatrix`": matrix,
        "`QuantileDMatrix`": lambda: xgb.QuantileDMatrix(X, y, nthread=1),
        "`train`": lambda: train(False),
        "`train`, scored": train,
        "`train`, scored, with a callback": lambda: train(callbacks=[xgb.callback.LearningRateScheduler([0.1] * 100)]),
        "`train`, scored, custom objective": lambda: train(obj=logistic),
        "`update` and `eval` in a loop": update,
        "`cv`": lambda: xgb.cv(PARAMS, matrix(), N_ROUNDS),
        "`fit`, a frame": lambda: fit(frame),
        "`fit`, with categories": lambda: fit(mixed),
        "`predict`, a new `DMatrix`": lambda: booster.predict(matrix()),
        "`predict`, a new `DMatrix` of one row": lambda: booster.predict(matrix(slice(1))),
        "`predict`, the same `DMatrix` again": lambda: booster.predict(kept),
        "`inplace_predict`": lambda: booster.inplace_predict(X),
        "`inplace_predict`, one row": lambda: booster.inplace_predict(X[:1]),
        "`predict_proba`, a frame": lambda: model.predict_proba(frame),
        "`predict_proba`, a frame of one row": lambda: model.predict_proba(row),
        "`predict_proba`, with categories": lambda: mixed_model.predict_proba(mixed),
        "`predict_proba`, with categories, one row": lambda: mixed_model.predict_proba(mixed_row),
        "`pred_leaf`": lambda: booster.predict(matrix(), pred_leaf=True),
        "`pred_contribs`, 200 rows": lambda: booster.predict(matrix(slice(200)), pred_contribs=True),
        "Save UBJSON": lambda: booster.save_raw("ubj"),
        "Save JSON": lambda: booster.save_raw("json"),
        "Load UBJSON": lambda: xgb.Booster(model_file=saved["ubj"]),
        "Load JSON": lambda: xgb.Booster(model_file=saved["json"]),
    }


def seconds(call: Call) -> float:
    return seconds_per_call(cpu_clock, call, MIN_SECONDS)


def compare(ours: Call, theirs: Call) -> str:
    """Return gpuboost's time and its speed over XGBoost's as text, from the best of a few alternating runs."""
    own, other = np.min([[seconds(ours), seconds(theirs)] for _ in range(N_REPEATS)], axis=0)
    return f"{np.format_float_positional(1e3 * own, 2, fractional=False, trim='-')} ms, {other / own:.1f}x"


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.adapter", description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=[1000, 100_000])
    table: dict[str, list[str]] = {}
    for size in parser.parse_args().rows:
        ours, theirs = (list_calls(library, size) for library in (gpuboost.xgboost, xgboost))
        table |= {"Call": list(ours), f"{size:,} rows": [compare(ours[name], theirs[name]) for name in ours]}
    print(tabulate(table, "keys", "github"))


if __name__ == "__main__":
    main()
