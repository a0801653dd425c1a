"""Times the prediction of many rows, in milliseconds."""

from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from bench.machine import Machine
from bench.prediction.engines import DEPTHS, PEERS, Predict, fit, load_peers, make_rows, print_header, print_line
from gpuboost.utils.arrays import to_host


def best_milliseconds(machine: Machine, predict: Predict, X: Any) -> float:
    predict(X[:1000])
    return 1e3 * min(machine.timed(predict, X)[1] for _ in range(3))


def report(machine: Machine, n_rows: int, tree_counts: list[int], n_jobs: int) -> None:
    """Print a line for each size of model, and for the smallest a line for each kind of table."""
    device = "cuda" if machine.is_gpu else "cpu"
    rows, y = make_rows(n_rows, machine.xp)
    X = to_host(rows[:n_rows])
    others: dict[str, Any] = {"NumPy": X} if machine.is_gpu else {}
    others |= {"float64": X.astype(np.float64), "by column": np.asfortranarray(X)}
    others |= {"pandas": pd.DataFrame(X), "polars": pl.DataFrame(X)}

    print(f"\nMilliseconds for {len(X):,} x {X.shape[1]}, on {device} with {n_jobs} threads")
    print_header("Trees", "Depth", "Input", "gpuboost", *PEERS)
    for depth in DEPTHS:
        for n_trees in tree_counts:
            model = fit(rows, y, n_trees, depth, device).set_params(n_jobs=n_jobs)
            peers = load_peers(model, n_jobs)
            is_first = (depth, n_trees) == (DEPTHS[0], tree_counts[0])
            inputs = {"CuPy" if machine.is_gpu else "NumPy": rows[: len(X)]} | (others if is_first else {})
            for name, table in inputs.items():
                takers = peers | {"oneDAL": None} if name == "polars" else peers  # oneDAL takes no polars frame
                engines = [model.predict, *map(takers.get, PEERS)]
                times = [None if predict is None else best_milliseconds(machine, predict, table) for predict in engines]
                print_line(n_trees, depth, name, *times)
