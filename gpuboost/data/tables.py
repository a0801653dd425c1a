"""A user's X as a matrix of numbers, handed to a backend in blocks of rows."""

import itertools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse

from gpuboost.arrays import Array, as_array, as_numbers, device_of, float_type, namespace, on_gpu
from gpuboost.data.categories import Categories, code_type, recode
from gpuboost.data.frames import as_frame, read_frame

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend

MAX_ROWS = 2**31 - 2**24
MAX_FEATURES = 2**19
BLOCK_BYTES = 64 << 20  # bounds the copy that a change of type, layout or device needs
ROW_ALIGNMENT = 32  # binning kernels write whole 32-byte sectors


@dataclass(frozen=True)
class Table:
    values: Array  # (n_rows, n_features), of any real type and layout, on the host or a GPU
    names: list[str] | None
    categories: Categories | None = None  # a feature with labels holds their indices; None if no feature has any

    @property
    def dtype(self) -> np.dtype:
        """The type in which kernels read the values."""
        return float_type(self.values.dtype)

    def labels(self, feature: int) -> np.ndarray | None:
        return None if self.categories is None else self.categories[feature]

    def describe(self, feature: int) -> str:
        return f"column {feature if self.names is None else self.names[feature]!r}"

    def column(self, feature: int, backend: "Backend", rows: Array | None = None) -> Array:
        """One feature's values, as `blocks` would give them."""
        column = self.values[:, feature]
        return self.prepare(column if rows is None else column[rows], backend)

    def check_trainable(self) -> None:
        n_rows, n_features = shape = self.values.shape
        if n_rows == 0:
            raise ValueError(f"X has 0 rows (shape={shape}) while a minimum of 1 is required.")
        if n_rows > MAX_ROWS or n_features > MAX_FEATURES:
            raise ValueError(f"X has shape {shape}; the limits are {MAX_ROWS} rows and {MAX_FEATURES} features.")

    def check_width(self, n_features: int, reader: str) -> None:
        if (found := self.values.shape[1]) != n_features:
            raise ValueError(f"X has {found} features, but {reader} is expecting {n_features} features as input.")

    def blocks(self, backend: "Backend", rows: Array | None = None) -> Iterator[tuple[int, Array]]:
        """Yield each block's first index and its values, C-ordered in `self.dtype` on the backend's device.

        `rows` picks rows, and must live where the values do.
        """
        values = self.values
        n_rows = len(values if rows is None else rows)
        is_ready = rows is None and values.dtype == self.dtype and values.flags.c_contiguous and backend.holds(values)
        row_bytes = values.shape[1] * self.dtype.itemsize
        step = max(n_rows, 1) if is_ready else max(BLOCK_BYTES // row_bytes // ROW_ALIGNMENT, 1) * ROW_ALIGNMENT
        for start in range(0, n_rows, step):
            block = values[slice(start, start + step) if rows is None else rows[start : start + step]]
            yield start, self.prepare(block, backend)

    def prepare(self, block: Array, backend: "Backend") -> Array:
        """Some of the values, as kernels read them."""
        return backend.xp.ascontiguousarray(backend.put(block), dtype=self.dtype)


def read_table(X: Any, names: Sequence[str] | None = None, categories: Categories | None = None) -> Table:
    """Check X and view it as a matrix.

    A data frame's columns are put in the order of `names`, if given. With `categories`, the result holds their codes,
    and NaN for other labels; without, text and category columns get the codes of their own sorted labels.
    """
    table = X if isinstance(X, Table) else _read(X, names)
    return table if categories is None or table.categories is categories else _encode(table, categories)


def _encode(table: Table, categories: Categories) -> Table:
    table.check_width(len(categories), "the model")
    known = table.categories or [None] * len(categories)
    changed = list(itertools.compress(range(len(known)), map(operator.is_not, categories, known)))
    values = table.values
    if changed:
        with device_of(values):
            values = values.astype(np.promote_types(table.dtype, code_type(categories)))
            for feature in changed:
                column = namespace(values).ascontiguousarray(values[:, feature])
                values[:, feature] = recode(column, known[feature], categories[feature], table.describe(feature))
    return Table(values, table.names, categories)


def _read(X: Any, names: Sequence[str] | None) -> Table:
    if scipy.sparse.issparse(X) or type(X).__module__.startswith("cupyx.scipy.sparse"):
        raise TypeError("X is a sparse matrix, but dense data is required. Pass X.toarray().")
    frame = as_frame(X)
    table = Table(as_numbers(as_array(X), "X"), None) if frame is None else Table(*read_frame(frame, names))
    shape = table.values.shape
    if len(shape) != 2:
        raise ValueError(
            f"X must be a 2D array of rows by features, but its shape is {shape}. Reshape your data with "
            "X.reshape(-1, 1) for one feature, or X.reshape(1, -1) for one row."
        )
    if shape[1] == 0:
        raise ValueError(f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
    return table


def read_column(data: Any, name: str, n_rows: int) -> Array:
    """Check that `data` has one entry for each row of X, and view it as a vector. Nulls become NaN or None."""
    if data is None:
        raise ValueError(f"Training requires {name} to be passed, but the target {name} is None.")
    frame = as_frame(data)
    if frame is not None and frame.shape[1] == 1:
        data = frame[:, 0]
    series = nw.from_native(data, series_only=True, pass_through=True)
    if isinstance(series, nw.Series) and series.null_count():
        raise ValueError(f"{name} contains NaN or missing values.")
    if isinstance(series, nw.Series):  # NumPy's times have no zone
        data = np.array(series.to_list(), object) if getattr(series.dtype, "time_zone", None) else series.to_numpy()
    column = as_array(data)
    if column.dtype.kind == "T":
        column = column.astype(object)
    if isinstance(data, list | tuple) and column.dtype.kind == "U" and not all(isinstance(item, str) for item in data):
        column = np.array(data, object)  # NumPy has spelt out the numbers and NaNs that stand among the text
    if column.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(f"{name} must have shape ({n_rows},), one value for each row of X, not {column.shape}.")
    return column.reshape(n_rows)


def read_weights(weights: Any, n_rows: int) -> Array:
    return as_numbers(read_column(weights, "The sample weight", n_rows), "The sample weight")


def beside(array: Array, other: Array) -> Array:
    """`array` on the side of the bus where `other` is."""
    return array.get() if on_gpu(array) and not on_gpu(other) else namespace(other).asarray(array)
