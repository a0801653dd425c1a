"""Data frames of any library, arrays and lists, as a matrix of numbers and category codes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np

from gpuboost.arrays import Array, as_array, as_numbers, device_of, float_type, namespace
from gpuboost.casting import copy_exactly
from gpuboost.data.categories import Categories, read_objects
from gpuboost.data.quantities import has_wide_values, is_wide_integer, read_times, warn_of_merges
from gpuboost.data.series import read_series

Fields: TypeAlias = tuple[Array, list[str] | None, Categories | None]  # of a `Table`


def as_frame(X: Any) -> nw.DataFrame[Any] | None:
    if isinstance(X, np.ndarray):
        return None
    if nw.dependencies.is_polars_lazyframe(X):
        raise TypeError("X is a lazy frame. Pass X.collect().")
    if (arrow := nw.dependencies.get_pyarrow()) and isinstance(X, arrow.RecordBatch):
        X = arrow.table(X)
    if not nw.dependencies.is_into_dataframe(X):
        return None
    try:
        return nw.from_native(X, eager_only=True)
    except nw.exceptions.DuplicateError:
        ((name, _),) = Counter(X.column_names if nw.dependencies.is_pyarrow_table(X) else X.columns).most_common(1)
        raise ValueError(f"X has more than one column named {name!r}.") from None


def read_frame(frame: nw.DataFrame[Any], wanted: Sequence[str] | None) -> Fields:
    """With `wanted`, those columns in that order, if the frame's have names."""
    given = frame.columns
    # Labels that are not text are no names: pandas numbers its columns by default.
    names = [str(name) for name in given if isinstance(name, str)] or None
    if names and len(names) < len(given):
        raise TypeError("Some column names of X are text and some are not. Use X.columns = X.columns.astype(str).")
    if wanted is not None and names is not None and names != list(wanted):
        if absent := sorted(set(wanted) - set(names)):
            raise ValueError(f"X lacks columns that the model was fitted on: {absent}.")
        given = names = list(wanted)
    elif (values := _read_at_once(frame)) is not None:
        return values, names, None
    columns = (read_series(frame.get_column(name), f"column {name!r}") for name in given)
    return _stack(columns, len(frame), names)


def _read_at_once(frame: nw.DataFrame[Any]) -> np.ndarray | None:
    """The library's own matrix, if the columns are plain numbers. It may need no copy, and is quick for one row."""
    native = frame.to_native()
    if frame.implementation.is_pandas():
        given = set(native.dtypes.tolist())
        dtypes = {getattr(dtype, "numpy_dtype", dtype) for dtype in given}  # what a nullable type holds
        if not dtypes or not all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
            return None
        common, has_int64 = np.result_type(*dtypes), any(map(is_wide_integer, dtypes))
        values = native.to_numpy(common) if dtypes == given else native.to_numpy(float_type(common), na_value=np.nan)
    elif frame.implementation.is_polars():
        polars = nw.get_native_namespace(frame)
        dtypes = set(native.dtypes)
        if not dtypes or not dtypes <= {polars.Float32, polars.Float64, polars.Int32, polars.Int64}:
            return None
        values, has_int64 = native.to_numpy(), polars.Int64 in dtypes
    else:
        return None
    return None if has_int64 and has_wide_values(values) else values  # rounding is checked column by column


def read_array(X: Any) -> Fields:
    """Columns of Python objects are read as in a frame. Whatever is not a matrix is left for the caller to refuse."""
    array = as_array(X)
    if array.ndim != 2:
        return array, None, None
    if isinstance(X, list | tuple) and _may_be_coerced(array):
        array = np.array([list(row) for row in X], object)
    if array.dtype.kind in "OmM":
        named = ((column, f"column {index}") for index, column in enumerate(array.T))
        if array.dtype.kind == "O":
            return _stack((read_objects(column.tolist(), name) for column, name in named), len(array), None)
        return _stack(((read_times(column, name), None) for column, name in named), len(array), None)
    with device_of(array):
        if is_wide_integer(array.dtype) and has_wide_values(array):
            for index in range(array.shape[1]):
                warn_of_merges(array[:, index], array[:, index].astype(np.float64), f"column {index}")
    return as_numbers(array, "X"), None, None


def _may_be_coerced(array: np.ndarray) -> bool:
    """NumPy gives all entries of a list one type: numbers may turn into text or durations, or be rounded."""
    return array.dtype.kind in "Um" or (array.dtype == np.float64 and has_wide_values(array))


def _stack(columns: Iterable[tuple[Array, np.ndarray | None]], n_rows: int, names: list[str] | None) -> Fields:
    parts = list(columns)
    if not parts:
        return np.empty((n_rows, 0)), None, None
    categories = [labels for _, labels in parts]
    dtype = np.result_type(*map(float_type, {column.dtype for column, _ in parts}))
    values = namespace(parts[0][0]).empty((n_rows, len(parts)), dtype, "F")
    while parts:  # so that each column's copy is freed as the matrix is filled
        column, _ = parts.pop()
        copy_exactly(values[:, len(parts)], column)
    return values, names, categories if any(labels is not None for labels in categories) else None
