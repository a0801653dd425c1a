"""Times the prediction of many rows, in milliseconds."""

import argparse
import itertools
from statistics import geometric_mean
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from bench.machine import Machine
from bench.prediction.engines import Predict, fit, load_peers, make_rows, print_header, print_line
from gpuboost.utils.arrays import to_host

MIN_TURNS, MIN_SECONDS = 5, 0.5


def best_milliseconds(machine: Machine, engines: list[Predict | None], X: Any) -> list[float | None]:
    """Return each engine's best time in several turns. They take turns, so that a busy moment slows all alike."""
    takers = [predict for predict in engines if predict is not None]
    for predict in takers:
        predict(X[:4000])
    turns: list[list[float]] = []
    while len(turns) < MIN_TURNS or np.sum(turns) < MIN_SECONDS:
        turns.append([machine.timed(predict, X)[1] for predict in takers])
    best = iter(np.min(turns, axis=0).tolist())
    return [None if predict is None else 1e3 * next(best) for predict in engines]


def other_inputs(X: np.ndarray, is_gpu: bool) -> dict[str, Any]:
    """Return the same rows in each other kind of table."""
    others = {"by column": np.asfortranarray(X), "pandas": pd.DataFrame(X), "polars": pl.DataFrame(X)}
    return ({"NumPy": X} if is_gpu else {}) | others


def report(machine: Machine, options: argparse.Namespace) -> None:
    """Print a line for each width, model, batch and type of float, and for the first a line for each kind of table."""
    device, n_jobs = options.device, options.threads
    print(f"\nMilliseconds on {device} with {n_jobs} threads, and {options.missing:.0%} of the values missing")
    print_header("Features", "Trees", "Depth", "Rows", "Input", "gpuboost", *options.peers, "Speed")
    speeds: list[float] = []
    for width in options.features:
        rows, y = make_rows(max(options.rows), machine.xp, width)
        if options.missing:
            rows[machine.xp.random.default_rng(0).random(rows.shape, np.float32) < options.missing] = np.nan
        for depth, n_trees in itertools.product(options.depths, options.trees):
            model = fit(rows, y, n_trees, depth, device).set_params(n_jobs=n_jobs).warm_up()
            peers = load_peers(model, n_jobs)
            for n_rows in options.rows:
                arrays = {"float32": rows[:n_rows], "float64": rows[:n_rows].astype(np.float64)}
                others = {} if speeds else other_inputs(to_host(rows[:n_rows]), machine.is_gpu)
                for name, table in (arrays | others).items():
                    takers = peers | {"oneDAL": None} if name == "polars" else peers  # oneDAL takes no polars frame
                    ours, *theirs = best_milliseconds(machine, [model.predict, *map(takers.get, options.peers)], table)
                    if ours and any(theirs):
                        speed = min(filter(None, theirs)) / ours
                        speeds += [speed] if name in arrays else []
                        print_line(width, n_trees, depth, n_rows, name, ours, *theirs, f"{speed:.2f}x")
    if speeds:
        print(f"\nSpeed over the fastest peer's: {geometric_mean(speeds):.2f}x in the geometric mean, for arrays")
