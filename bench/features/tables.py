"""The tables of `bench.features`. Each turns normal columns into an X, and may add to their signal."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

N_CATEGORICAL, N_LEVELS = 4, 100
SPARSE_WIDTH = 10_000

MakeTable = Callable[[np.ndarray, np.random.Generator], tuple[Any, Any]]


class Rows(NamedTuple):
    """A table with its labels and, for ranking, its queries."""

    X: Any
    y: np.ndarray
    qid: np.ndarray | None


def pandas_frame(values: np.ndarray, rng: np.random.Generator) -> tuple[Any, Any]:
    return pd.DataFrame({f"x{index}": column for index, column in enumerate(values.T)}), 0


def polars_frame(values: np.ndarray, rng: np.random.Generator) -> tuple[Any, Any]:
    import polars

    return polars.DataFrame(values), 0


def array(values: np.ndarray, rng: np.random.Generator) -> tuple[Any, Any]:
    return values, 0


def categories(values: np.ndarray, rng: np.random.Generator) -> tuple[Any, Any]:
    X, effects = pandas_frame(values, rng)
    for index in range(N_CATEGORICAL):
        codes = rng.integers(N_LEVELS, size=len(values))
        X[f"c{index}"] = pd.Categorical.from_codes(codes, np.arange(N_LEVELS))
        effects += np.random.default_rng(index).normal(0, 0.4, N_LEVELS)[codes]
    return X, effects


def missing(fraction: float) -> MakeTable:
    return lambda values, rng: (np.where(rng.random(values.shape) < fraction, np.float32(np.nan), values), 0)


def heavy_tails(values: np.ndarray, rng: np.random.Generator) -> tuple[Any, Any]:
    return np.sinh(5 * values), 0


def mostly_zeros(values: np.ndarray, rng: np.random.Generator) -> tuple[Any, Any]:
    return np.maximum(values - np.float32(1.5), 0), 0


def few_values(values: np.ndarray, rng: np.random.Generator) -> tuple[Any, Any]:
    return np.rint(values).clip(-1, 1), 0


def one_hot(n_levels: int) -> MakeTable:
    """Cut each column into levels of equal width, and one-hot encode them in a sparse matrix."""

    def make(values: np.ndarray, rng: np.random.Generator) -> tuple[Any, Any]:
        n_rows, width = values.shape
        columns = ((values + 3) / 6 * n_levels).clip(0, n_levels - 1).astype(int) + n_levels * np.arange(width)
        entries = np.ones(values.size, np.float32), columns.ravel(), np.arange(0, values.size + 1, width)
        return scipy.sparse.csr_matrix(entries, (n_rows, width * n_levels)), 0

    return make


def dummies(values: np.ndarray, rng: np.random.Generator) -> tuple[Any, Any]:
    return one_hot(10)(values, rng)[0].toarray(), 0


def sparse(draw: Callable[[np.random.Generator, int], np.ndarray], skew: float) -> MakeTable:
    """Put each row's values in random columns, drawn evenly or by Zipf's law. Each column has its own effect."""

    def make(values: np.ndarray, rng: np.random.Generator) -> tuple[Any, Any]:
        chances = np.arange(10.0, 10 + SPARSE_WIDTH) ** -skew
        columns = rng.choice(SPARSE_WIDTH, values.size, p=chances / chances.sum())
        starts = np.arange(0, values.size + 1, values.shape[1])
        X = scipy.sparse.csr_matrix((draw(rng, values.size), columns, starts), (len(values), SPARSE_WIDTH), np.float32)
        X.sum_duplicates()
        return X, X @ np.random.default_rng(0).normal(0, 0.6, SPARSE_WIDTH)

    return make
