"""Times the small requests of a service, in microseconds on one thread.

Each request holds other rows, so a large model is not in the processor's cache, as it would be for one repeated row.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import polars as pl

from bench.clock import cpu_clock
from bench.prediction.engines import (
    DEPTHS,
    PEERS,
    TRAINING_ROWS,
    Predict,
    check_agreement,
    fit,
    load_peers,
    make_rows,
    print_header,
    print_line,
)

N_ROWS, N_FRAMES, N_PASSES = 2000, 100, 7
CATEGORY_COUNTS = 3, 5, 10, 20, 50, 200


def best_microseconds(engines: Sequence[Predict | None], requests: Sequence[Any]) -> list[float | None]:
    """Return each engine's mean time for a request, in its best pass. Engines take turns, so that noise hits all."""
    best = [math.inf] * len(engines)
    for _ in range(N_PASSES):
        for index, predict in enumerate(engines):
            if predict is not None:
                start = cpu_clock()
                for request in requests:
                    predict(request)
                best[index] = min(best[index], 1e6 * (cpu_clock() - start) / len(requests))
    return [None if predict is None else time for predict, time in zip(engines, best, strict=True)]


def report_rows(tree_counts: list[int]) -> None:
    """Print the time for 1, 10 and 1,000 rows of float64, for each size of model."""
    rows, y = make_rows(N_ROWS)
    X = rows[:N_ROWS].astype(np.float64)
    print(f"\nMicroseconds for rows of {X.shape[1]} numbers")
    print_header("Trees", "Depth", "Rows", "Booster", "Estimator", *PEERS)
    for depth in DEPTHS:
        for n_trees in tree_counts:
            model = fit(rows, y, n_trees, depth).set_params(n_jobs=1).warm_up()
            model.booster_.n_jobs = 1
            peers = load_peers(model, 1)
            check_agreement(peers.values(), X, model.predict(X))
            for size in 1, 10, 1000:
                engines = [model.booster_.predict, model.predict, *map(peers.get, PEERS)]
                print_line(n_trees, depth, size, *best_microseconds(engines, np.split(X, N_ROWS // size)))


def with_categories(numbers: pd.DataFrame, y: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
    """Replace some columns by text categories, and add their effects to the labels."""
    rng, frame = np.random.default_rng(0), numbers.copy()
    for name, count in zip(frame.columns, CATEGORY_COUNTS, strict=False):
        codes = rng.integers(0, count, len(frame))
        frame[name] = pd.Categorical.from_codes(codes, [f"level {code:03}" for code in range(count)])
        y = y + rng.normal(0, y.std() / 4, count)[codes]
    return frame, y


def taking_records(predict: Predict, frame: pd.DataFrame) -> Predict:
    """Return `predict` behind what a user would write to give it a dict: a look-up of each category's code."""
    codes = {
        name: {category: code for code, category in enumerate(column.cat.categories)}
        for name, column in frame.select_dtypes("category").items()
    }
    names = list(frame)

    def predict_record(record: Mapping[str, Any]) -> Any:
        return predict(np.array([[codes[name][record[name]] if name in codes else record[name] for name in names]]))

    return predict_record


def report_records(n_trees: int) -> None:
    """Print the time for one row as an array, a dict and a frame, with and without categories.

    LightGBM cannot load the others' trees, so it fits as many of its own, to the same depth.
    """
    rows, y = make_rows(TRAINING_ROWS)
    numbers = pd.DataFrame(rows[:TRAINING_ROWS].astype(np.float64)).add_prefix("x")
    y, depth = y[:TRAINING_ROWS], DEPTHS[0]
    print(f"\nMicroseconds for one row of {numbers.shape[1]} features, with {n_trees} trees of depth {depth}")
    print_header("Categorical features", "Request", "Booster", "Estimator", *PEERS, "LightGBM")
    for frame, labels in (numbers, y), with_categories(numbers, y):
        n_categorical = frame.select_dtypes("category").shape[1]
        model = fit(frame, labels, n_trees, depth).warm_up()
        settings = {"max_depth": depth, "num_leaves": 2**depth, "learning_rate": 10 / n_trees, "verbose": -1}
        rival = lightgbm.train(settings | {"num_threads": 1}, lightgbm.Dataset(frame, labels), n_trees)
        peers = load_peers(model, 1) | {"LightGBM": lambda X, rival=rival: rival.predict(X, num_threads=1)}

        records = frame[:N_ROWS].to_dict("records")
        frames = [frame[row : row + 1].copy() for row in range(N_FRAMES)]
        enums = {name: pl.Enum(list(column.cat.categories)) for name, column in frame.select_dtypes("category").items()}
        as_polars = pl.DataFrame(records[:N_FRAMES], schema_overrides=enums)
        by_record = {name: taking_records(predict, frame) for name, predict in peers.items()}
        check_agreement([by_record[name] for name in PEERS if name in peers], records[0], model.predict(records[0]))
        # Only XGBoost matches the categories of both libraries by name, and oneDAL takes no polars frame.
        by_pandas = {name: peers[name] for name in ("XGBoost", "LightGBM")} if n_categorical else peers
        polars_takers = ["XGBoost"] if n_categorical else ["XGBoost", "lignum", "LightGBM"]
        by_polars = {name: predict for name, predict in peers.items() if name in polars_takers}
        lines = {
            "dict": (records, by_record),
            "pandas": (frames, by_pandas),
            "polars": ([as_polars[row : row + 1] for row in range(N_FRAMES)], by_polars),
        }
        for name, (requests, takers) in lines.items():
            engines = [model.booster_.predict, model.predict, *map(takers.get, (*PEERS, "LightGBM"))]
            print_line(n_categorical, name, *best_microseconds(engines, requests))
