"""Reads one column of a data frame as numbers or as category codes. A cuDF column stays on its GPU."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from gpuboost.data.input.arrays import read_numbers, warn_if_wide
from gpuboost.data.input.categories import read_categories, read_objects
from gpuboost.data.input.quantities import (
    any_wide,
    read_times,
    scale_ticks,
)
from gpuboost.data.input.times import DURATION, TIME
from gpuboost.data.input.traits import Column, Trait
from gpuboost.utils.arrays import Array, namespace


def as_series(column: Any) -> nw.Series[Any] | None:
    """Wrap a column as a Narwhals series, or return None if it is not a data frame library's."""
    if (arrow := nw.dependencies.get_pyarrow()) and isinstance(column, arrow.Array):
        column = arrow.chunked_array([column])
    series = nw.from_native(column, series_only=True, pass_through=True)
    return series if isinstance(series, nw.Series) else None


def read_series(column: nw.Series[Any], name: str, is_declared: bool = False) -> Column:
    """Read a column of any type and library.

    `is_declared` says that the column is categorical whatever its type, so its values must stay exact.
    """
    native = column.to_native()
    if (values := plain_numbers(native, column.implementation)) is not None:
        return read_numbers(values, name, is_declared)
    if column.implementation.is_polars():
        column = column.alias("column")  # polars reads some names as patterns
    elif column.implementation.is_pandas():
        pandas = nw.dependencies.get_pandas()
        if native.dtype == object:
            return read_objects(native.tolist(), name, is_declared)
        if isinstance(native.dtype, pandas.SparseDtype):
            return read_series(nw.from_native(native.sparse.to_dense(), series_only=True), name, is_declared)
        if isinstance(native.dtype, pandas.ArrowDtype):
            return read_series(nw.from_native(native.array.__arrow_array__(), series_only=True), name, is_declared)
        if isinstance(native.dtype, pandas.PeriodDtype):
            return Column(read_times(native.dt.start_time.to_numpy(), name), None, Trait(TIME))

    dtype = column.dtype
    if dtype == nw.String:
        return read_categories(*_factorize(column), is_declared, name)
    if dtype in (nw.Categorical, nw.Enum):
        values, categories, trait = read_categories(*_factorize(column), True, name)
        order = tuple(declared_categories(column)) if _is_ordered(column) else ()
        return Column(values, categories, trait._replace(order=order))
    if dtype in (nw.Datetime, nw.Date, nw.Duration):
        return Column(_read_times(column, name), None, Trait(DURATION if dtype == nw.Duration else TIME))
    if dtype in (nw.Int128, nw.UInt128) or (is_declared and _may_hold_ids(column)):
        return read_objects(column.to_list(), name, is_declared)
    if dtype.is_numeric() or dtype == nw.Boolean:
        return Column(_read_numbers(column, name))
    if dtype.is_nested() and column.null_count() < len(column):
        raise ValueError(f"In X, {name} has type {dtype}, but X must hold numbers, times or categories.")
    return read_objects(column.to_list(), name, is_declared)


def plain_numbers(native: Any, library: nw.Implementation) -> np.ndarray | None:
    """Return a library's own series as an array if its type needs no care, and otherwise None."""
    if library.is_pandas():
        is_plain = isinstance(native.dtype, np.dtype) and native.dtype.kind in "biuf"
    else:
        polars = nw.dependencies.get_polars()
        is_plain = library.is_polars() and native.dtype in (polars.Float64, polars.Float32)
    return native.to_numpy() if is_plain else None


def _may_hold_ids(column: nw.Series[Any]) -> bool:
    """Return whether the column may have numbers that float64 would round."""
    is_long = column.dtype in (nw.Int64, nw.UInt64)
    return column.dtype == nw.Decimal or (is_long and any_wide(series_values(column.drop_nulls())))


def declared_categories(column: nw.Series[Any]) -> list[Any]:
    """Return the categories that a column's type lists, in the order of their codes.

    The list is empty for polars' Categorical, which has no order of its own.
    """
    native = column.to_native()
    if column.implementation.is_polars():
        return list(column.dtype.categories) if isinstance(column.dtype, nw.Enum) else []
    if column.implementation.is_pyarrow():
        return native.combine_chunks().dictionary.to_pylist()
    categories: Any = getattr(native.dtype, "categories", [])
    categories = categories.to_pandas() if column.implementation.is_cudf() else categories
    return categories.tolist() if len(categories) else []


def _is_ordered(column: nw.Series[Any]) -> bool:
    native = column.to_native()
    if column.implementation.is_polars():
        return column.dtype == nw.Enum
    return bool(getattr(native.type if column.implementation.is_pyarrow() else native.dtype, "ordered", False))


def series_values(column: nw.Series[Any]) -> Array:
    """Return a column with no nulls as an array. cuDF's numbers stay on their GPU."""
    is_number = column.dtype.is_integer() or column.dtype.is_float() or column.dtype == nw.Boolean
    return cudf_values(column.to_native()) if column.implementation.is_cudf() and is_number else column.to_numpy()


def cudf_values(native: Any) -> Array:
    """Return a cuDF series or frame with no nulls as a CuPy array. `to_cupy` refuses nullable types such as Int64."""

    def plain(dtype: Any) -> Any:
        return getattr(dtype, "numpy_dtype", dtype)

    dtypes = plain(native.dtype) if native.ndim == 1 else {name: plain(dtype) for name, dtype in native.dtypes.items()}
    return native.astype(dtypes).to_cupy()


def _read_numbers(column: nw.Series[Any], name: str) -> Array:
    """Return a numeric or boolean column as an array, with NaN for nulls."""
    dtype = column.dtype
    if dtype == nw.Decimal:  # only by way of text do all libraries round to the nearest float
        column = column.cast(nw.String).cast(nw.Float64)
    elif not column.null_count():
        return warn_if_wide(series_values(column), name)
    elif dtype in (nw.Int64, nw.UInt64):
        warn_if_wide(series_values(column.drop_nulls()), name)
    real = np.float32 if dtype in (nw.Float32, nw.Boolean) else np.float64
    if column.implementation.is_cudf():
        return column.to_native().astype(real).to_cupy(na_value=np.nan)
    return (column.cast(nw.Float32) if dtype == nw.Boolean else column).to_numpy().astype(real, copy=False)


def _read_times(column: nw.Series[Any], name: str) -> Array:
    """Return a column of times or durations as float64 microseconds, with NaN for nulls."""
    if not column.implementation.is_cudf():
        return read_times(column.to_numpy(), name)  # in UTC
    if getattr(column.dtype, "time_zone", None):
        column = column.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    native = column.to_native()
    tick = np.timedelta64(1, np.datetime_data(native.dtype)[0])  # type: ignore[call-overload]
    values = scale_ticks(native.astype(np.int64).to_cupy(na_value=0), tick, name)
    return namespace(values).where(native.isna().to_cupy(), np.nan, values)


def _factorize(column: nw.Series[Any]) -> tuple[Array, list[Any]]:
    """Dictionary-encode a column: return each row's index, or -1 for a null, and the list of distinct values.

    The column's own library does the hashing.
    """
    native = column.to_native()
    if column.implementation.is_polars():
        polars = nw.dependencies.get_polars()
        if column.dtype == nw.String:
            native = native.cast(polars.Enum(native.unique().drop_nulls()))
        codes = native.to_physical()
        if codes.has_nulls():
            codes = codes.cast(polars.Int64).fill_null(-1)
        indices, examples = _renumber(codes.to_numpy())
        return indices, native[examples].to_list()
    if column.implementation.is_pandas() and column.dtype != nw.String:  # a category type
        indices, examples = _renumber(native.array.codes)
        return indices, native.array.categories.take(native.array.codes[examples]).tolist()
    if column.implementation.is_pyarrow():
        if len(column) == 0:
            return np.empty(0, int), []
        encoded = native.dictionary_encode().combine_chunks()
        return encoded.indices.cast("int64").fill_null(-1).to_numpy(), encoded.dictionary.to_pylist()
    indices, found = native.factorize()
    return indices, (found.to_pandas() if column.implementation.is_cudf() else found).tolist()


def _renumber(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the codes that occur from 0, with -1 for a null. Return each row's number, and a row for each number."""
    n_codes = int(codes.max(initial=0)) + 1
    examples = np.full(n_codes + 1, -1)  # the last entry is for -1
    examples[codes] = np.arange(len(codes))
    found = np.flatnonzero(examples[:-1] >= 0)
    numbers = np.full(n_codes + 1, -1, np.int32)
    numbers[found] = np.arange(len(found))
    return numbers[codes], examples[found]
