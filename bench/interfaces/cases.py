"""The tables, the interfaces and the form of a case in `bench.interfaces`."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import polars as pl

from bench.tables.synthetic import Shape, draw_split

N_FEATURES = 16
INTERFACES = "Booster, NumPy", "Estimator, pandas", "Estimator, polars", "Emulation, pandas"
BOOSTER, PANDAS, POLARS, EMULATION = INTERFACES

type Call = Callable[[], Any]


class Case(NamedTuple):
    """A feature's call through each interface that offers it, and the call of a peer or a plain one to compare with."""

    title: str
    calls: Mapping[str, Call]
    beside: str
    reference: Call


class Rows:
    """A regression table in the container of each interface.

    With `levels`, its last columns are categories of so many levels. They are codes in the array, and text in frames.
    """

    def __init__(self, n_rows: int, levels: tuple[int, ...] = ()) -> None:
        split, rng = draw_split(Shape(n_rows, N_FEATURES, 0), np), np.random.default_rng(0)
        self.array, self.y = split.X.astype(np.float64), split.y.astype(np.float64)
        self.pandas = pd.DataFrame(self.array, copy=True).add_prefix("x")
        self.categorical = list(range(N_FEATURES - len(levels), N_FEATURES))
        for feature, count in zip(self.categorical, levels, strict=True):
            self.array[:, feature] = codes = rng.integers(count, size=n_rows)
            self.pandas[f"x{feature}"] = pd.Categorical.from_codes(codes, [f"level {code}" for code in range(count)])
            self.y += rng.normal(size=count)[codes] / 2
        self.by_interface = {
            BOOSTER: self.array,
            PANDAS: self.pandas,
            POLARS: pl.from_pandas(self.pandas),
            EMULATION: self.pandas,
        }


def settings(device: str) -> dict[str, Any]:
    """Return the parameters of a plain fit, by names that all the libraries know."""
    return {"n_estimators": 100, "max_depth": 6, "learning_rate": 0.1, "n_jobs": 1, "device": device}
