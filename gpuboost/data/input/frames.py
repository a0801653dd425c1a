"""Reads data frames of any library as a matrix of numbers and category codes.

Narwhals gives pandas, polars, PyArrow and cuDF frames one interface.
"""

from collections import Counter
from collections.abc import Set
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from gpuboost.data.input.arrays import Fields, find_declared, needs_exact_categories, read_numbers, stack_columns
from gpuboost.data.input.names import Names, find_columns, plain_name
from gpuboost.data.input.quantities import has_wide_values, is_wide_integer
from gpuboost.data.input.schema import Schema
from gpuboost.data.input.series import plain_numbers, read_series
from gpuboost.data.input.traits import Column
from gpuboost.utils.arrays import float_type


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
    declared = find_declared(schema, marked, names, len(names))
    if places is None and (values := _read_at_once(frame, declared)) is not None:
        return values, names, None, {}
    return read_columns(frame, given, names, declared)


def read_columns(frame: nw.DataFrame[Any], keys: list[Any], names: Names, declared: Set[int] = frozenset()) -> Fields:
    """Read the columns with these keys one by one, as features with these names. The `declared` are categorical."""
    native, library = frame.to_native(), frame.implementation

    def read(key: Any, name: str, is_declared: bool) -> Column:
        # On a few hundred rows, wrapping a column for Narwhals takes longer than reading it.
        if (values := plain_numbers(native[key], library)) is not None:
            return read_numbers(values, name, is_declared)
        return read_series(frame.get_column(key), name, is_declared)

    columns = (
        read(key, f"column {name!r}", feature in declared)
        for feature, (key, name) in enumerate(zip(keys, names, strict=True))
    )
    return stack_columns(columns, len(frame), names)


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
        polars = nw.dependencies.get_polars()
        dtypes = set(native.dtypes)
        if not dtypes or not dtypes <= {polars.Float32, polars.Float64, polars.Int32, polars.Int64}:
            return None
        values = native.to_numpy()
        has_int64 = polars.Int64 in dtypes
    else:
        return None
    may_be_rounded = has_int64 and (has_wide_values(values) or needs_exact_categories(values, declared))
    return None if may_be_rounded else values
