"""Data frames of any library, as a matrix of numbers and category codes."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from gpuboost.arrays import Array, as_numbers
from gpuboost.data.categories import Categories, code_type, read_labels

LABELLED = (nw.String, nw.Categorical, nw.Enum, nw.Object)
NARROW = (nw.Float32, nw.Boolean, nw.Int8, nw.UInt8, nw.Int16, nw.UInt16)  # float32 holds them exactly


def as_frame(X: Any) -> nw.DataFrame[Any] | None:
    if nw.dependencies.is_polars_lazyframe(X):
        raise TypeError("X is a lazy frame. Pass X.collect().")
    if not nw.dependencies.is_into_dataframe(X):
        return None
    if repeated := [name for name, count in Counter(getattr(X, "column_names", X.columns)).items() if count > 1]:
        raise ValueError(f"X has more than one column named {repeated[0]!r}.")
    return nw.from_native(X, eager_only=True)


def read_frame(
    frame: nw.DataFrame[Any], wanted: Sequence[str] | None
) -> tuple[Array, list[str] | None, Categories | None]:
    """The fields of a `Table`."""
    # Labels that are not text are no names: pandas numbers its columns by default.
    names = [name for name in frame.columns if isinstance(name, str)] or None
    if names and len(names) < len(frame.columns):
        raise TypeError("Some column names of X are text and some are not. Use X.columns = X.columns.astype(str).")
    if wanted is not None and names is not None and names != list(wanted):
        if absent := sorted(set(wanted) - set(names)):
            raise ValueError(f"X lacks columns that the model was fitted on: {absent}.")
        frame = frame.select(nw.nth([names.index(name) for name in wanted]))
        names = frame.columns
    schema = frame.schema
    if set(schema.dtypes()) in ({nw.Float32()}, {nw.Float64()}):  # then the library may need no copy
        return as_numbers(frame.to_numpy(), "X"), names, None
    coded = {index: read_labels(frame[:, index]) for index, dtype in enumerate(schema.dtypes()) if dtype in LABELLED}
    categories = [coded[index][1] if index in coded else None for index in range(len(schema))]
    is_narrow = all(
        dtype in NARROW or labels is not None for dtype, labels in zip(schema.dtypes(), categories, strict=True)
    )
    values = np.empty(frame.shape, code_type(categories) if is_narrow else float, "F")
    for index, column in enumerate(frame.iter_columns()):
        if index in coded:
            values[:, index] = coded.pop(index)[0]
        elif column.dtype.is_integer():
            values[:, index] = column.to_numpy()
        elif column.dtype.is_numeric() or column.dtype == nw.Boolean:
            values[:, index] = column.cast(nw.Float64).to_numpy()
        elif column.null_count() == len(column):  # with no values, it has no telling type
            values[:, index] = np.nan
        else:
            raise ValueError(f"Column {column.name!r} has type {column.dtype}, but X must hold numbers or categories.")
    return values, names, categories if any(labels is not None for labels in categories) else None
