"""Reads rows as JSON gives them: a record (a dict with one row's values), a list of records, or a dict of columns.

They are regrouped into columns of Python objects, which are then read as a frame's would be.
"""

import itertools
import operator
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from gpuboost.data.input.arrays import Fields, find_declared, read_array_column, stack_columns
from gpuboost.data.input.categories import read_objects
from gpuboost.data.input.names import Names, given_names, plain_name, spell
from gpuboost.data.input.schema import Schema
from gpuboost.data.input.traits import Column
from gpuboost.utils.arrays import as_array, to_host
from gpuboost.utils.suggestions import closest

SHOWN_KEYS = 10
BLOCK_RECORDS = 256

type Record = Mapping[Any, Any]


def is_records(X: Any) -> bool:
    """Return whether X is a record, a list of records or a dict of columns."""
    return isinstance(X, Mapping) or (isinstance(X, list | tuple) and len(X) > 0 and isinstance(X[0], Mapping))


def read_records(X: Record | Sequence[Record], schema: Schema | None, marked: Any) -> Fields:
    """Read records as the fields of a `Table`. With a schema, read its features and ignore all other keys."""
    records = [X] if isinstance(X, Mapping) else X
    are_dicts = set(map(type, records)) == {dict}
    for index, record in enumerate(() if are_dicts else records):
        if not isinstance(record, Mapping):
            raise TypeError(f"X is a list of dicts, but its entry {index} is of type {type(record).__name__}.")
    if schema is None:
        keys = list(dict.fromkeys(itertools.chain.from_iterable(records)))
        names: Names | None = list(map(plain_name, keys))
        if len(set(names or ())) < len(keys):
            raise ValueError(f"X has keys that differ only in their type: {keys}.")
    else:
        keys = _find_keys(records[0], schema)
        names = schema.names
    # Another mapping, such as a defaultdict, may make up a value for an absent key.
    if not are_dicts and not all(key in record for record in records for key in keys):
        raise _absent_keys(X, keys, schema)
    try:
        columns = _transpose(records, keys)
    except KeyError:
        raise _absent_keys(X, keys, schema) from None
    if isinstance(X, Mapping) and any(_is_column(X[key]) for key in keys):
        columns = _check_columns(X, keys)
    declared = find_declared(schema, marked, names, len(keys))
    parts = (
        _read_column(column, f"column {key!r}", feature in declared)
        for feature, (key, column) in enumerate(zip(keys, columns, strict=True))
    )
    return stack_columns(parts, len(columns[0]) if columns else len(records), names)


def _transpose(records: Sequence[Record], keys: list[Hashable]) -> list[Any]:
    """Return a list of values for each key. It goes a block of records at a time, which stays in the cache."""
    columns: list[list[Any]] = [[] for _ in keys]
    for start in range(0, len(records), BLOCK_RECORDS):
        block = records[start : start + BLOCK_RECORDS]
        for key, column in zip(keys, columns, strict=True):
            column.extend(map(operator.itemgetter(key), block))
    return columns


def _find_keys(record: Record, schema: Schema) -> list[Hashable]:
    """Return each feature's key: its name or position, or else the text of that, since JSON has only such keys."""
    names = schema.names or range(len(schema.categories))
    return [
        next((key for key in (usual, name, spell(name)) if key in record), usual)
        for usual, name in zip(schema.record_keys, names, strict=True)
    ]


def _absent_keys(X: Any, keys: list[Hashable], schema: Schema | None) -> ValueError:
    """Return the error that names the keys which the first incomplete record lacks."""
    records = [X] if isinstance(X, Mapping) else X
    index, record = next(pair for pair in enumerate(records) if not all(key in pair[1] for key in keys))
    absent = [key for key in keys if key not in record]
    shown = ", ".join(map(repr, absent[:SHOWN_KEYS]))
    if len(absent) > SHOWN_KEYS:
        shown += f" and {len(absent) - SHOWN_KEYS} more"
    subject = "X" if record is X else f"Record {index} of X"
    message = f"{subject} lacks the {'key' if len(absent) == 1 else 'keys'} {shown}."
    if schema is not None and given_names(schema.names) is None:
        return ValueError(f"{message} The model was fitted without column names, so its keys are f0, f1 and so on.")

    by_lower_case = {spell(key).lower(): key for key in absent}
    for stray in itertools.islice(itertools.filterfalse(set(keys).__contains__, record), 1000):
        if (meant := closest(spell(stray), by_lower_case)) is not None:
            return ValueError(f"{message} It has {stray!r}. Did you mean {by_lower_case[meant]!r}?")
    return ValueError(f"{message} Give None for a value that is missing.")


def _is_column(value: Any) -> bool:
    return (
        isinstance(value, list | tuple | range) or len(getattr(value, "shape", ())) > 0 or hasattr(value, "to_pylist")
    )


def _check_columns(X: Record, keys: list[Hashable]) -> list[Any]:
    """Return the columns of a dict of columns, after checking that they are all columns of one length."""
    first = next(key for key in keys if _is_column(X[key]))
    for key in keys:
        if not _is_column(X[key]):
            raise ValueError(
                f"In X, {first!r} has a list of values, but {key!r} does not. "
                "Give one value for each key, or a list for each."
            )
        if len(X[key]) != len(X[first]):
            raise ValueError(f"In X, column {key!r} has {len(X[key])} values, but {first!r} has {len(X[first])}.")
    return [X[key] for key in keys]


def _read_column(column: Any, name: str, is_declared: bool) -> Column:
    """Read a list, an array or a series of any library."""
    if isinstance(column, list | tuple | range):
        return read_objects(list(column), name, is_declared)
    if not isinstance(column, np.ndarray):
        from gpuboost.data.input.series import as_series, read_series  # only a series needs Narwhals

        if (series := as_series(column)) is not None:
            read = read_series(series, name, is_declared)
            return read._replace(values=to_host(read.values))
    array = to_host(as_array(column))
    if array.ndim != 1:
        raise ValueError(f"In X, {name} has shape {array.shape}, but must have one value for each row.")
    if array.dtype.kind in "biufmM":
        return read_array_column(array, name, is_declared)
    return read_objects(array.tolist(), name, is_declared)
