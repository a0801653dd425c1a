"""Reads what a user gives beside X: labels and margins of one column or several, and query groups."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse

from gpuboost.data.input.tables import read_column
from gpuboost.utils.arrays import Array, as_array, as_numbers, shape_of, to_host


def read_columns(data: Any, name: str, n_rows: int) -> Array:
    """Numbers of shape (n_rows,), or (n_columns, n_rows) if there are several columns. Nulls in those become NaN."""
    if scipy.sparse.issparse(data):
        data = data.toarray()
    shape = shape_of(data)
    if len(shape) != 2 or shape[1] == 1:
        return as_numbers(read_column(data, name, n_rows), name)
    if shape[0] != n_rows or shape[1] == 0:
        raise ValueError(f"{name} must have shape ({n_rows},) or ({n_rows}, n_columns), as X has, not {shape}.")
    if not nw.dependencies.is_into_dataframe(data):
        return as_numbers(as_array(data), name).T
    return np.stack([_read_series(series, name) for series in nw.from_native(data, eager_only=True).iter_columns()])


def _read_series(series: nw.Series[Any], name: str) -> np.ndarray:
    if series.dtype.is_numeric() or series.dtype == nw.Boolean:
        series = series.cast(nw.Float64)
    return as_numbers(series.to_numpy(), name)


def number_queries(qid: Any, n_rows: int) -> np.ndarray:
    """Number each row's group 0, 1, ... in the order in which groups first appear."""
    names = to_host(read_column(qid, "qid", n_rows))
    if (names != names).any():
        raise ValueError("qid contains NaN or missing values.")
    opens_run = np.concatenate([[True], names[1:] != names[:-1]])[: len(names)]
    try:
        _, first_runs, sorted_numbers = np.unique(names[opens_run], return_index=True, return_inverse=True)
    except TypeError as error:
        raise TypeError(f"qid has missing values, or mixes values that cannot be ordered: {error}") from error
    return first_runs.argsort().argsort()[sorted_numbers][opens_run.cumsum() - 1]
