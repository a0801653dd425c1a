"""Reads what a user gives beside X for each row: labels, weights, base margins, `qid` and `groups`.

Loading a model imports this module, so slow imports stand where they are used.
"""

from typing import Any

import numpy as np

from gpuboost.data.input.sparse_input import is_sparse
from gpuboost.utils.arrays import Array, as_array, as_numbers, device_of, shape_of, to_host


def read_column(data: Any, name: str, n_rows: int) -> Array:
    """Check that `data` has one entry for each row of X, and view it as a vector. Nulls become NaN or None."""
    import narwhals.stable.v2 as nw

    from gpuboost.data.input.frames import as_frame
    from gpuboost.data.input.series import series_values

    if data is None:
        raise ValueError(f"Training requires {name} to be passed, but the target {name} is None.")
    if is_sparse(data) and data.shape[1:] in ((), (1,)):
        data = data.toarray()
    frame = as_frame(data)
    if frame is not None and frame.shape[1] == 1:
        data = frame[:, 0]
    series = nw.from_native(data, series_only=True, pass_through=True)
    if isinstance(series, nw.Series) and series.null_count():
        raise ValueError(f"{name} contains NaN or missing values.")
    if isinstance(series, nw.Series):
        is_zoned = getattr(series.dtype, "time_zone", None)  # NumPy's times have no zone
        data = np.array(series.to_list(), object) if is_zoned else series_values(series)
    column = as_array(data)
    if column.dtype.kind == "T":
        column = column.astype(object)
    if isinstance(data, list | tuple) and column.dtype.kind == "U" and not all(isinstance(item, str) for item in data):
        column = np.array(data, object)  # NumPy has spelt out the numbers and NaNs that stand among the text
    if column.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(f"{name} must have shape ({n_rows},), one value for each row of X, not {column.shape}.")
    return column.reshape(n_rows)


def read_weights(weights: Any, n_rows: int) -> Array:
    """Check that there is one number for each row, and view them as a vector."""
    return as_numbers(read_column(weights, "The sample weight", n_rows), "The sample weight")


def read_columns(data: Any, name: str, n_rows: int) -> Array:
    """Read numbers as shape (n_rows,), or (n_columns, n_rows) if there are several columns.

    A null is an error in a single column, and becomes NaN in several.
    """
    import narwhals.stable.v2 as nw

    if is_sparse(data):
        data = data.toarray()
    shape = shape_of(data)
    if len(shape) != 2 or shape[1] == 1:
        return as_numbers(read_column(data, name, n_rows), name)
    if shape[0] != n_rows or shape[1] == 0:
        raise ValueError(f"{name} must have shape ({n_rows},) or ({n_rows}, n_columns), as X has, not {shape}.")
    if not nw.dependencies.is_into_dataframe(data):
        return as_numbers(as_array(data), name).T
    columns = [
        series.cast(nw.Float64) if series.dtype.is_numeric() or series.dtype == nw.Boolean else series
        for series in nw.from_native(data, eager_only=True).iter_columns()
    ]
    return np.stack([as_numbers(series.to_numpy(), name) for series in columns])


def number_queries(qid: Any, n_rows: int) -> np.ndarray:
    """Return each row's query as a number 0, 1, ..., in the order in which the queries first appear."""
    names = to_host(read_column(qid, "qid", n_rows))
    if (names != names).any():
        raise ValueError("qid contains NaN or missing values.")
    opens_run = np.concatenate([[True], names[1:] != names[:-1]])[: len(names)]
    try:
        _, first_runs, sorted_numbers = np.unique(names[opens_run], return_index=True, return_inverse=True)
    except TypeError as error:
        raise TypeError(f"qid has missing values, or mixes values that cannot be ordered: {error}") from error
    query_of_run = first_runs.argsort().argsort()[sorted_numbers]
    return query_of_run[opens_run.cumsum() - 1]


def read_group_keys(groups: Any, n_rows: int) -> np.ndarray:
    """Read `groups` as an int64 key for each row, equal where the groups are.

    Text is hashed, so workers agree on the keys without seeing each other's values.
    """
    column = read_column(groups, "groups", n_rows)
    with device_of(column):
        values = to_host(column)
    if (values != values).any():
        raise ValueError("groups contains NaN or missing values.")
    if values.dtype.kind in "biumM":
        return values.astype(np.int64)
    if values.dtype.kind == "f":
        return (values.astype(np.float64) + 0.0).view(np.int64)
    names = values.tolist()
    keys = {name: _digest(name) for name in set(names)}
    if None in keys:
        raise ValueError("groups contains NaN or missing values.")
    return np.fromiter(map(keys.__getitem__, names), np.int64, n_rows)


def _digest(name: Any) -> int:
    """Hash a value to an int64 that is the same in every process, unlike Python's own hash of text."""
    import hashlib

    return int.from_bytes(hashlib.blake2b(repr(name).encode(), digest_size=8).digest(), "little", signed=True)
