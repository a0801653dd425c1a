"""Times prediction beside XGBoost's, with the same trees in both, for many rows and for one."""

import argparse
import timeit
from collections.abc import Callable
from typing import Any

import joblib
import numpy as np
import pandas as pd
import polars as pl

from bench.machine import Machine
from bench.tables.synthetic import SHAPES, splits
from gpuboost import GPUBoostRegressor
from gpuboost.utils.arrays import to_host

TRAINING_ROWS = 100_000
ONE_ROW_CALLS = 2000


def best_seconds(machine: Machine, predict: Callable[[Any], Any], X: Any) -> float:
    predict(X[:1000])
    return min(machine.timed(predict, X)[1] for _ in range(3))


def one_row_seconds(predict: Callable[[Any], Any], row: np.ndarray) -> float:
    return min(timeit.repeat(lambda: predict(row), number=ONE_ROW_CALLS, repeat=5)) / ONE_ROW_CALLS


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.prediction", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--trees", nargs="+", type=int, default=[100, 500, 2000])
    parser.add_argument("--threads", type=int, default=joblib.cpu_count())
    arguments = parser.parse_args()
    machine, where = Machine(arguments.device), {"device": arguments.device, "n_jobs": arguments.threads}
    split = next(splits("higgs", machine.xp, max(arguments.rows, TRAINING_ROWS) * SHAPES["higgs"].features))
    X = to_host(split.X[: arguments.rows])
    others = {"NumPy": X} if machine.is_gpu else {}
    others |= {"float64": X.astype(np.float64), "by column": np.asfortranarray(X)}
    frames: dict[str, Any] = {"pandas": pd.DataFrame(X), "polars": pl.DataFrame(X)}

    print(f"{len(X):,} x {X.shape[1]}, {where}\n")
    print("| Trees | Depth | Input | gpuboost ms | XGBoost ms | Speed |\n| ---: | ---: | --- | ---: | ---: | ---: |")
    for depth in 6, 10:
        for n_trees in arguments.trees:
            model = GPUBoostRegressor(n_estimators=n_trees, max_depth=depth, learning_rate=10 / n_trees, **where)
            peer = model.fit(split.X[:TRAINING_ROWS], split.y[:TRAINING_ROWS]).booster_.to_xgboost()
            peer.set_param(where)
            is_first = (depth, n_trees) == (6, arguments.trees[0])
            inputs = {"CuPy" if machine.is_gpu else "NumPy": split.X[: len(X)]} | (others | frames if is_first else {})
            pair = model.predict, lambda X, peer=peer: peer.inplace_predict(X, validate_features=False)
            lines = {name: [best_seconds(machine, predict, X) for predict in pair] for name, X in inputs.items()}
            if n_trees == arguments.trees[0]:
                lines["one row"] = [one_row_seconds(predict, X[:1]) for predict in pair]
            for name, (own, other) in lines.items():
                figures = f"{own * 1e3:,.3f} | {other * 1e3:,.3f} | {other / own:.1f}x"
                print(f"| {n_trees:,} | {depth} | {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
