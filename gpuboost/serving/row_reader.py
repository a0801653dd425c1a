"""A shortcut past `read_table` for a few rows of everyday values, such as a record or a one-row frame.

`read_table` says what a value means, but works column by column, at tens of microseconds each. This goes value by
value, and only where the meaning is plain. It leaves all else to `read_table`, and with that every error.
"""

import functools
import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpuboost.data.input.categories import is_text
from gpuboost.data.input.names import given_names
from gpuboost.data.input.quantities import EXACT_INTEGERS, parse_time, read_quantity
from gpuboost.data.input.schema import Schema
from gpuboost.data.input.tables import Table
from gpuboost.data.input.times import NUMBER, kind_of

MAX_ROWS, MAX_VALUES = 64, 2048  # beyond either, reading by column is quicker
FLOATS = {np.dtype(np.float64), np.dtype(np.float32)}
NUMBERS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_})
NUMBERS_OR_NULL = NUMBERS | {type(None)}
SCALARS = frozenset(np.dtype(code).type for code in "?bhilqBHILQefd")  # NumPy's numbers that Python has a type for

type Rows = Sequence[Sequence[Any]]  # for each row, its values in the order of the model's features


class _NotPlain(Exception):
    """The request needs `read_table`."""


class RowReader:
    """Reads small requests for one model. It keeps no scratch, so threads may share it."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._width = len(schema.categories)
        self._max_rows = min(max(MAX_VALUES // self._width, 1), MAX_ROWS)
        traits = schema.traits or {}
        self._times = {feature for feature, trait in traits.items() if trait.kind != NUMBER}
        self._takes_codes = any(trait.takes_codes for trait in traits.values())
        self._is_numeric = not self._times and all(known is None for known in schema.categories)
        self._has_text = any(map(is_text, schema.categories))
        self.has_names = given_names(schema.names) is not None

    def read(self, X: Any) -> np.ndarray | None:
        """Return X as a float matrix with the model's codes for categories, or None if it needs `read_table`."""
        container = type(X)
        if container is np.ndarray and self._is_numeric:
            return X if X.ndim == 2 and X.shape[1] == self._width and X.dtype in FLOATS else None
        if container is Table:
            is_read = X.traits is None and X.categories is self._schema.categories and type(X.values) is np.ndarray
            return X.values if is_read and X.values.dtype in FLOATS else None
        try:
            return self._encode(self._rows_of(X))
        except (_NotPlain, LookupError, TypeError, ValueError, OverflowError):
            return None

    def _rows_of(self, X: Any) -> Rows:
        """Take a small request apart into rows of Python values, in the order of the model's features."""
        container = type(X)
        if container is dict:
            values = self._values_of(X)
            if type(values[0]) is not list:
                return (values,)
            if set(map(type, values)) == {list} and 0 < len(values[0]) <= self._max_rows:
                return list(zip(*values, strict=True))
        elif container is list and 0 < len(X) <= self._max_rows:
            if (kinds := set(map(type, X))) == {dict}:
                return list(map(self._values_of, X))
            if kinds <= {list, tuple} and set(map(len, X)) == {self._width}:
                return X
        elif container is np.ndarray:
            if X.shape[1:] == (self._width,) and X.dtype.kind in "fiO" and 0 < len(X) <= self._max_rows:
                return X.tolist()
        elif container.__name__ == "DataFrame" and not self._takes_codes:  # such a model refuses a category type
            for library, read in ("pandas", self._pandas_rows), ("polars", self._polars_rows):
                if container is getattr(sys.modules.get(library), "DataFrame", None) and 0 < len(X) <= self._max_rows:
                    return read(X)
        raise _NotPlain

    @functools.cached_property
    def _values_of(self) -> Callable[[dict[Any, Any]], tuple[Any, ...]]:
        """The function that returns a record's values."""
        pick = operator.itemgetter(*self._schema.record_keys)
        return pick if self._width > 1 else lambda record: (pick(record),)

    def _pandas_rows(self, frame: Any) -> Rows:
        places = self._find_columns(frame.columns.tolist())
        null = sys.modules["pandas"].NA
        # `to_numpy` is slow for each column of text. A row of objects has not been cast, so its values are exact.
        if self._has_text and len(frame) == 1 and (row := frame.iloc[0]).dtype == object:
            values = row.to_numpy()[places].tolist()
            return [[value.item() if type(value) in SCALARS else None if value is null else value for value in values]]
        rows = frame.to_numpy(object)
        return [[None if value is null else value for value in row] for row in rows[:, places].tolist()]

    def _polars_rows(self, frame: Any) -> Rows:
        """Return the rows of a Polars frame, in the order of the model's features."""
        names = frame.columns
        places = self._find_columns(names)
        if not self._times and places == slice(None):
            return frame.rows()
        columns = [frame.to_series(place) for place in (range(len(names)) if places == slice(None) else places)]
        # Python's own times would lose the nanoseconds.
        values = [column.to_numpy() if hasattr(column.dtype, "time_unit") else column.to_list() for column in columns]
        return list(zip(*values, strict=True))

    def _find_columns(self, names: list[Any]) -> Any:
        """Return the index that picks the model's features from a frame's columns."""
        wanted = self._schema.names
        if names == wanted:
            return slice(None)
        places = {name: place for place, name in enumerate(names)}
        if len(places) == len(names):
            if self._schema.text_names:
                return [places[name] for name in self._schema.text_names]
            if wanted is None and len(names) == self._width:
                return slice(None)
        raise _NotPlain

    def _encode(self, rows: Rows) -> np.ndarray:
        """Turn rows of Python values into a float64 array, or raise `_NotPlain` for a value that is no number."""
        encoded = []
        for row in rows:
            values = list(row)
            for feature, encode in self._encoders:
                values[feature] = encode(values[feature])
            if not NUMBERS_OR_NULL.issuperset(map(type, values)):
                raise _NotPlain
            encoded.append(values)
        return np.array(encoded, np.float64)

    @functools.cached_property
    def _encoders(self) -> list[tuple[int, Callable[[Any], float]]]:
        """Each feature that holds categories or times, with the function that turns its values into numbers."""
        schema = self._schema
        return [
            (feature, _make_encoder(known, schema.kind(feature)))
            for feature, known in enumerate(schema.categories)
            if known is not None or feature in self._times
        ]


def _make_encoder(categories: np.ndarray | None, kind: str) -> Callable[[Any], float]:
    if categories is None:
        return functools.partial(_microseconds, kind=kind)
    codes = _TextCodes(categories) if is_text(categories) else _NumberCodes(categories)
    if kind != NUMBER:
        return lambda value: codes[_microseconds(value, kind)]
    return codes.__getitem__


def _microseconds(value: Any, kind: str) -> float:
    if type(value) is str:
        return parse_time(value, kind)
    if value is None or value != value:  # NaN and NaT
        return math.nan
    if kind_of(type(value)) != kind:
        raise _NotPlain
    return float(read_quantity(value, "a column"))


class _Codes(dict[Any, float]):
    """The code of each category. A missing value, and a category that the model does not know, have NaN."""

    def __init__(self, categories: np.ndarray) -> None:
        super().__init__(zip(categories.tolist(), map(float, range(len(categories))), strict=True))
        self[None] = math.nan


class _TextCodes(_Codes):
    def __missing__(self, value: Any) -> float:
        # `match_categories` may find a number, or text that spells one, under another spelling.
        if (type(value) is str and value + ".0" not in self) or (type(value) is float and math.isnan(value)):
            return math.nan
        raise _NotPlain


class _NumberCodes(_Codes):
    def __init__(self, categories: np.ndarray) -> None:
        super().__init__(categories)
        is_exact = categories.dtype == object
        # Only an integer may match a wide ID, though a dict would take an equal float for it.
        self._wide = {key: self.pop(key) for key in categories.tolist() if is_exact and abs(key) >= EXACT_INTEGERS}

    def __missing__(self, value: Any) -> float:
        if type(value) is int and self._wide:
            return self._wide.get(value, math.nan)
        # An imported model drops the fraction of a code, which `read_table` sees to.
        if type(value) in NUMBERS and not (abs(value) >= EXACT_INTEGERS or value % 1 > 0):
            return math.nan
        raise _NotPlain
