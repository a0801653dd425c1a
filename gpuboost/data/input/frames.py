"""Reads data frames of any library, arrays and lists as a matrix of numbers and category codes.

Narwhals gives pandas, polars, PyArrow and cuDF frames one interface.
"""

from collections import Counter
from collections.abc import Iterable, Set
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from gpuboost.backends.casting import copy_exactly
from gpuboost.data.input.categories import Categories, read_objects
from gpuboost.data.input.names import Names, find_columns, plain_name
from gpuboost.data.input.quantities import any_wide, has_wide_values, is_wide_integer, read_times, warn_of_merges
from gpuboost.data.input.schema import Schema, find_marked
from gpuboost.data.input.series import read_numbers, read_series
from gpuboost.data.input.times import kind_of
from gpuboost.data.input.traits import PLAIN, Column, Trait, Traits
from gpuboost.utils.arrays import Array, as_array, as_numbers, device_of, float_type, namespace

type Fields = tuple[Array, Names | None, Categories | None, Traits]  # of a `Table`


def as_frame(X: Any) -> nw.DataFrame[Any] | None:
    """Wrap X as a Narwhals frame, or return None if it is not a data frame."""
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


def read_frame(frame: nw.DataFrame[Any], schema: Schema | None, marked: Any) -> Fields:
    """Read a data frame as the fields of a `Table`. If the schema has names, read those columns, in that order."""
    given = frame.columns
    names: Names = list(given) if set(map(type, given)) <= {str, int} else list(map(plain_name, given))
    if names != given and len(set(names)) < len(names):
        raise ValueError(f"X has more than one column named {Counter(names).most_common(1)[0][0]!r}.")
    fitted_names = [] if schema is None or schema.names is None else schema.names
    places = find_columns(names, fitted_names) if fitted_names else None
    if places is not None:
        given = [given[place] for place in places]
        names = fitted_names
    declared = _find_declared(schema, marked, names, len(names))
    if places is None and (values := _read_at_once(frame, declared)) is not None:
        return values, names, None, {}
    columns = (
        read_series(frame.get_column(key), f"column {name!r}", feature in declared)
        for feature, (key, name) in enumerate(zip(given, names, strict=True))
    )
    return _stack(columns, len(frame), names)


def _find_declared(schema: Schema | None, marked: Any, names: Names | None, width: int) -> Set[int]:
    """Return the features that are categorical whatever they hold, as far as that can change how they are read."""
    known = schema.exact_features if schema is not None and len(schema.categories) == width else frozenset()
    return known if marked is None else known | find_marked(marked, names, width)


def _needs_exact_categories(values: Array, declared: Set[int]) -> bool:
    return any(any_wide(values[:, feature]) for feature in declared)


def _read_at_once(frame: nw.DataFrame[Any], declared: Set[int]) -> np.ndarray | None:
    """Return the library's own matrix if all columns are plain numbers, and otherwise None.

    That matrix may need no copy, and is quick to get for one row.
    """
    native = frame.to_native()
    if frame.implementation.is_pandas():
        given = set(native.dtypes.tolist())
        dtypes = {getattr(dtype, "numpy_dtype", dtype) for dtype in given}  # what a nullable type holds
        if not dtypes or not all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
            return None
        common = np.result_type(*dtypes)
        has_int64 = any(map(is_wide_integer, dtypes))
        values = native.to_numpy(common) if dtypes == given else native.to_numpy(float_type(common), na_value=np.nan)
    elif frame.implementation.is_polars():
        polars = nw.get_native_namespace(frame)
        dtypes = set(native.dtypes)
        if not dtypes or not dtypes <= {polars.Float32, polars.Float64, polars.Int32, polars.Int64}:
            return None
        values, has_int64 = native.to_numpy(), polars.Int64 in dtypes
    else:
        return None
    may_be_rounded = has_int64 and (has_wide_values(values) or _needs_exact_categories(values, declared))
    return None if may_be_rounded else values


def read_array(X: Any, schema: Schema | None, marked: Any) -> Fields:
    """Read an array or nested lists as the fields of a `Table`.

    Columns of Python objects are read as in a frame. Whatever is not a matrix is left for the caller to refuse.
    """
    array = as_array(X)
    if array.ndim != 2:
        return array, None, None, {}
    if isinstance(X, list | tuple) and _may_be_coerced(array):
        array = np.array([list(row) for row in X], object)
    if array.dtype.kind in "OmM" or is_wide_integer(array.dtype):
        declared = _find_declared(schema, marked, None, array.shape[1])
        with device_of(array):
            if array.dtype.kind in "OmM" or _needs_exact_categories(array, declared):
                columns = (
                    _read_array_column(array[:, index], f"column {index}", index in declared)
                    for index in range(array.shape[1])
                )
                return _stack(columns, len(array), None)
            if has_wide_values(array):
                for index in range(array.shape[1]):
                    warn_of_merges(array[:, index], array[:, index].astype(np.float64), f"column {index}")
    return as_numbers(array, "X"), None, None, {}


def _read_array_column(values: Array, name: str, is_declared: bool) -> Column:
    if values.dtype.kind == "O":
        return read_objects(values.tolist(), name, is_declared)
    if values.dtype.kind in "mM":
        return Column(read_times(values, name), None, Trait(kind_of(values.dtype.type)))
    return read_numbers(values, name, is_declared)


def _may_be_coerced(array: np.ndarray) -> bool:
    """Return whether NumPy may have changed values when it gave all entries of a list one type.

    Numbers may have turned into text or durations, or been rounded.
    """
    return array.dtype.kind in "Um" or (array.dtype == np.float64 and has_wide_values(array))


def _stack(columns: Iterable[Column], n_rows: int, names: Names | None) -> Fields:
    """Copy columns into one column-major matrix, whose float type holds them all."""
    parts = list(columns)
    if not parts:
        return np.empty((n_rows, 0)), None, None, {}
    categories = [part.categories for part in parts]
    traits = {feature: part.trait for feature, part in enumerate(parts) if part.trait != PLAIN}
    dtype = np.result_type(*map(float_type, {part.values.dtype for part in parts}))
    values = namespace(parts[0].values).empty((n_rows, len(parts)), dtype, "F")
    while parts:  # so that each column's copy is freed as the matrix is filled
        column = parts.pop().values
        copy_exactly(values[:, len(parts)], column)
    return values, names, categories if any(known is not None for known in categories) else None, traits
