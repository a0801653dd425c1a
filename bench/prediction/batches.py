"""Times the prediction of many rows, in milliseconds."""

import itertools
from statistics import geometric_mean
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from bench.machine import Machine
from bench.prediction.engines import DEPTHS, PEERS, Predict, fit, load_peers, make_rows, print_header, print_line
from gpuboost.utils.arrays import to_host


def best_milliseconds(machine: Machine, engines: list[Predict | None], X: Any) -> list[float | None]:
    """Return each engine's best time in three turns. They take turns, so that a busy moment slows all alike."""
    takers = [predict for predict in engines if predict is not None]
    for predict in takers:
        predict(X[:4000])
    turns = [[machine.timed(predict, X)[1] for predict in takers] for _ in range(3)]
    best = iter(np.min(turns, axis=0).tolist())
    return [None if predict is None else 1e3 * next(best) for predict in engines]


def other_inputs(X: np.ndarray, is_gpu: bool) -> dict[str, Any]:
    """Return the same rows in each other kind of table."""
    others = {"float64": X.astype(np.float64), "by column": np.asfortranarray(X)}
    return ({"NumPy": X} if is_gpu else {}) | others | {"pandas": pd.DataFrame(X), "polars": pl.DataFrame(X)}


def report(machine: Machine, n_rows: int, widths: list[int], tree_counts: list[int], n_jobs: int) -> None:
    """Print a line for each width and size of model, and for the first a line for each kind of table."""
    device, native = ("cuda", "CuPy") if machine.is_gpu else ("cpu", "NumPy")
    print(f"\nMilliseconds for {n_rows:,} rows, on {device} with {n_jobs} threads")
    print_header("Features", "Trees", "Depth", "Input", "gpuboost", *PEERS, "Speed")
    speeds: list[float] = []
    for width in widths:
        rows, y = make_rows(n_rows, machine.xp, width)
        for depth, n_trees in itertools.product(DEPTHS, tree_counts):
            model = fit(rows, y, n_trees, depth, device).set_params(n_jobs=n_jobs)
            peers = load_peers(model, n_jobs)
            inputs = {native: rows[:n_rows]} | ({} if speeds else other_inputs(to_host(rows[:n_rows]), machine.is_gpu))
            for name, table in inputs.items():
                takers = peers | {"oneDAL": None} if name == "polars" else peers  # oneDAL takes no polars frame
                ours, *theirs = best_milliseconds(machine, [model.predict, *map(takers.get, PEERS)], table)
                assert ours is not None
                speed = min(filter(None, theirs)) / ours
                speeds += [speed] if name == native else []
                print_line(width, n_trees, depth, name, ours, *theirs, f"{speed:.2f}x")
    print(f"\nSpeed over the fastest peer's: {geometric_mean(speeds):.2f}x in the geometric mean, for {native} input")
