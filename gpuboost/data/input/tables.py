"""`Table`, a user's X as a matrix of numbers, which is handed to a backend in blocks of rows."""

import itertools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from gpuboost.backends.casting import convert_exactly
from gpuboost.backends.protocol import Backend
from gpuboost.backends.sparse_matrix import SparseMatrix
from gpuboost.comm.row_layout import LOCAL, RowLayout
from gpuboost.data.input.arrays import Fields, read_array
from gpuboost.data.input.categories import Categories, code_type, is_text, recode
from gpuboost.data.input.names import Names
from gpuboost.data.input.quantities import ISO_EXAMPLES, parse_time
from gpuboost.data.input.records import is_records, read_records
from gpuboost.data.input.schema import MISSING, ZERO, Schema
from gpuboost.data.input.sparse_input import is_sparse, read_sparse
from gpuboost.data.input.times import NUMBER, PLURALS
from gpuboost.data.input.traits import PLAIN, Trait, Traits
from gpuboost.utils.arrays import Array, device_of, float_type, namespace, on_gpu

MAX_ROWS = 2**31 - 2**24
MAX_FEATURES = 2**20
BLOCK_BYTES = 64 << 20  # bounds the copy that a change of type, layout or device needs
TEMPORARY_BYTES = 64  # bounds what sorting or scoring needs for one value
ROW_ALIGNMENT = 32  # binning kernels write whole 32-byte sectors


@dataclass(frozen=True)
class Table:
    """A checked X, still on the device where the user had it. `read_table` makes one."""

    values: Array  # (n_rows, n_features), on the host or a GPU: of any real type and layout, or `SparseMatrix`
    names: Names | None
    categories: Categories | None = None  # a categorical feature's column holds codes; None if there is none
    traits: Traits | None = None  # None in a table that gpuboost made itself, whose kinds need no check
    row_layout: ClassVar[RowLayout] = LOCAL

    @property
    def n_rows(self) -> int:
        return len(self.values)

    @property
    def n_bytes(self) -> int:
        """The size of the values once they are converted to `dtype`."""
        return self.values.nbytes // self.values.dtype.itemsize * self.dtype.itemsize

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.values, SparseMatrix)

    @property
    def location(self) -> Array:
        """An array on the device where the values live."""
        return self.values.starts if self.is_sparse else self.values

    @property
    def is_on_gpu(self) -> bool:
        return on_gpu(self.location)

    @property
    def dtype(self) -> np.dtype:
        """The type in which kernels read the values."""
        return float_type(self.values.dtype)

    @property
    def schema(self) -> Schema:
        """The schema of this table's own columns."""
        absent = None
        if self.is_sparse:
            with device_of(self.location):
                absent = MISSING if self.values.absent_is_missing else ZERO
        return Schema(self.names, self.categories or [None] * self.values.shape[1], self.traits or {}, absent)

    def categories_of(self, feature: int) -> np.ndarray | None:
        return None if self.categories is None else self.categories[feature]

    def describe(self, feature: int) -> str:
        """Return what an error message calls a feature, such as "column 'age'"."""
        return f"column {feature if self.names is None else self.names[feature]!r}"

    def check_trainable(self) -> None:
        check_size(*self.values.shape)

    def check_width(self, n_features: int, reader: str) -> None:
        """Raise `ValueError`, in scikit-learn's words, unless the table has as many features as `reader` expects."""
        if (found := self.values.shape[1]) != n_features:
            raise ValueError(f"X has {found} features, but {reader} is expecting {n_features} features as input.")

    def check_kinds(self, schema: Schema) -> None:
        """Raise `ValueError` if a column holds another kind than at the fit, such as times in place of numbers.

        A column that is or was all missing has no kind.
        """
        if self.traits is None:
            return
        for feature in sorted({*self.traits, *(schema.traits or ())}):
            kind = self.traits.get(feature, PLAIN).kind
            given = self.categories_of(feature)
            fitted = schema.categories[feature]
            takes_codes = (schema.traits or {}).get(feature, PLAIN).takes_codes
            if takes_codes and given is not None and len(given):
                raise ValueError(
                    f"In X, {self.describe(feature)} holds labels, but the imported model stores only their codes. "
                    "Pass the codes, or give the training frame to from_xgboost as categories or to from_lightgbm."
                )
            if kind != schema.kind(feature) and (fitted is None or len(fitted)) and not self._is_blank(feature):
                held = "text" if is_text(given) else PLURALS[kind]
                wanted = "text" if is_text(fitted) else PLURALS[schema.kind(feature)]
                name = replace(self, names=self.names or schema.names).describe(feature)
                raise ValueError(f"In X, {name} holds {held}, but the model was fitted on {wanted} there.")

    def _is_blank(self, feature: int) -> bool:
        with device_of(self.location):
            return not self.is_sparse and bool(namespace(self.values).isnan(self.values[:, feature]).all())

    def encoded(self, categories: Categories) -> "Table":
        """Return the table with its categorical features recoded for `categories`. Other categories become NaN."""
        return _encode(self, categories)

    def map_parts(self, change: Callable[["Table"], "Table"]) -> "Table":
        """Return `change(self)`. A table that is held in partitions applies it to each."""
        return change(self)

    def put_if_room(self, backend: Backend) -> "Table":
        """Return the table on the backend's device, or as it is if the values and the work on them would crowd that."""
        if not self.is_sparse:
            return replace(self, values=backend.put_if_room(self.values))
        wanted = 16 * self.values.nbytes  # a GPU transposes by sorting
        has_room = backend.available_bytes(wanted) == wanted
        return replace(self, values=self.values.moved(backend.put)) if has_room else self

    def blocks(
        self, backend: Backend, rows: Array | None = None, extra: int = 0, for_kernels: bool = False
    ) -> Iterator[tuple[int, Array]]:
        """Yield the rows in blocks that fit on the backend's device.

        Parameters
        ----------
        backend : Backend
        rows : integer array, optional
            The rows to pick, on the device where the values are. By default, all.
        extra : int
            The bytes that the caller needs on the device for each row of a block.
        for_kernels : bool
            Whether a block may stay in any layout that the backend's own kernels read.

        Yields
        ------
        start : int
            The number of rows in the earlier blocks.
        block : C-ordered array or SparseMatrix of shape (n_block_rows, n_features)
            In `self.dtype`, on the backend's device.
        """
        values = self.values
        keeps_layout = for_kernels and backend.reads_any_layout
        n_rows = len(values if rows is None else rows)
        is_ready = rows is None and values.dtype == self.dtype and backend.holds(self.location)
        if is_ready and not extra and (self.is_sparse or keeps_layout or values.flags.c_contiguous):
            if n_rows:
                yield 0, values
        elif self.is_sparse:
            n_bytes = block_bytes(backend)
            for start, block in (values if rows is None else values[rows]).blocks(n_bytes, n_bytes // (8 + extra) + 1):
                yield start, self.prepare(block, backend)
        else:
            row_bytes = values.shape[1] * self.dtype.itemsize + extra
            step = max(block_bytes(backend) // row_bytes // ROW_ALIGNMENT, 1) * ROW_ALIGNMENT
            for start in range(0, n_rows, step):
                block = values[slice(start, start + step) if rows is None else rows[start : start + step]]
                yield start, self.prepare(block, backend)

    def prepare(self, block: Array, backend: Backend) -> Array:
        """Return some of the values as kernels read them: on the backend's device, in `self.dtype`, row by row."""
        if isinstance(block, SparseMatrix):
            return block.moved(backend.put, self.dtype)
        return backend.xp.ascontiguousarray(backend.put(block), dtype=self.dtype)


def row_layout_of(X: Any) -> RowLayout:
    """Return which workers hold the rows of X. It is `LOCAL` for anything but a distributed table."""
    return X.row_layout if isinstance(X, Table) else LOCAL


def check_size(n_rows: int, n_features: int) -> None:
    """Raise `ValueError` if a table to train on is empty or beyond the limits."""
    shape = n_rows, n_features
    if n_rows == 0:
        raise ValueError(f"X has 0 rows (shape={shape}) while a minimum of 1 is required.")
    if n_rows > MAX_ROWS or n_features > MAX_FEATURES:
        raise ValueError(f"X has shape {shape}; the limits are {MAX_ROWS} rows and {MAX_FEATURES} features.")


def block_bytes(backend: Backend) -> int:
    """Return the size of a block of rows.

    A block, its copy in another layout and the two before them must fit on the device with room to spare.
    """
    return backend.available_bytes(8 * BLOCK_BYTES) // 8


def chunk_values(backend: Backend, n_values: int) -> int:
    """Return how many of `n_values` to sort or score at once, leaving room for the temporaries of each."""
    return backend.available_bytes(TEMPORARY_BYTES * min(n_values, backend.chunk_values)) // TEMPORARY_BYTES


def read_table(
    X: Any, schema: Schema | None = None, categories: Categories | None = None, *, marked: Any = None
) -> Table:
    """Check X and view it as a matrix, with no copy where that is possible.

    Parameters
    ----------
    X : array, data frame, sparse matrix, nested lists, records or Table
    schema : Schema, optional
        That of a fit. The columns are found by its inputs' names and must be of their kinds.
    categories : list of array or None, optional
        If given, the result holds their codes, and NaN for other categories. Otherwise text and category columns get
        the codes of their own sorted categories.
    marked : list or Mask, optional
        A fit's checked `categorical_features`.
    """
    schema = schema and schema.inputs
    table = X if isinstance(X, Table) else _read(X, schema, marked)
    if schema is not None and (schema.traits or table.traits or schema.absent == MISSING):
        table = _apply_schema(table, schema)
    return table if categories is None or table.categories is categories else table.encoded(categories)


def _apply_schema(table: Table, schema: Schema) -> Table:
    """Check the table's kinds, and give it the schema's traits and its meaning of absent entries.

    A table of another width is left for the caller to refuse.
    """
    if table.values.shape[1] != len(schema.categories):
        return table
    if schema.absent == MISSING and table.is_sparse and table.values.fills is None:
        with device_of(table.location):
            table = replace(table, values=table.values.missing_where_absent())
    if schema.traits is None or table.traits is None or table.traits == schema.traits:
        return table
    table = _parse_times(table, schema)
    table.check_kinds(schema)
    ordered = {feature: trait for feature, trait in (table.traits or {}).items() if trait.order}
    return replace(table, traits=schema.traits | ordered)


def _parse_times(table: Table, schema: Schema) -> Table:
    """Read text as ISO 8601 in the columns where the fit had times, since JSON has no other way to give them."""
    times = [feature for feature, trait in (schema.traits or {}).items() if trait.kind != NUMBER]
    given = {feature: table.categories_of(feature) for feature in times}
    texts = {feature: known for feature, known in given.items() if known is not None and len(known) and is_text(known)}
    if not texts:
        return table
    named = replace(table, names=table.names or schema.names)
    categories = list(table.categories or ())
    traits = dict(table.traits or {})
    with device_of(table.location):
        values = convert_exactly(table.values, np.float64)
        for feature, known in texts.items():
            kind = schema.kind(feature)
            parsed = _parse_all(known.tolist(), kind, named.describe(feature))
            values[:, feature] = recode(values[:, feature], parsed, None, named.describe(feature))
            categories[feature] = None
            traits[feature] = Trait(kind)
    return Table(values, table.names, categories, traits)


def _parse_all(texts: list[str], kind: str, name: str) -> np.ndarray:
    """Parse ISO 8601 texts as times of one kind. `name` stands for the column in an error."""
    parsed = np.empty(len(texts))
    for index, text in enumerate(texts):
        try:
            parsed[index] = parse_time(text, kind)
        except ValueError:
            raise ValueError(
                f"In X, {name} holds text, but the model was fitted on {PLURALS[kind]} there. "
                f"Such text must be ISO 8601, as {ISO_EXAMPLES[kind]!r} is and {text!r} is not."
            ) from None
    return parsed


def _encode(table: Table, categories: Categories) -> Table:
    """Return the table with its category codes translated to those of `categories`."""
    table.check_width(len(categories), "the model")
    known = table.categories or [None] * len(categories)
    # The features whose categories are other objects. This form is quick enough for one row of a wide table.
    changed = list(itertools.compress(range(len(known)), map(operator.is_not, categories, known)))
    if not changed:
        return Table(table.values, table.names, categories, table.traits)
    dtype = np.promote_types(table.dtype, code_type(categories))

    def codes(feature: int, column: Array) -> Array:
        column = namespace(column).ascontiguousarray(column)
        if (table.traits or {}).get(feature, PLAIN).takes_codes:  # XGBoost and LightGBM drop a code's fraction
            column = namespace(column).trunc(column)
        return recode(column, known[feature], categories[feature], table.describe(feature))

    with device_of(table.location):
        if table.is_sparse:
            values = table.values.map_columns(codes, changed, dtype)
        else:
            values = convert_exactly(table.values, dtype)
            for feature in changed:
                values[:, feature] = codes(feature, values[:, feature])
    return Table(values, table.names, categories, table.traits)


def _read(X: Any, schema: Schema | None, marked: Any) -> Table:
    if is_sparse(X):
        _check_shape(X.shape)
        return Table(read_sparse(X, marked), None, None, {})
    table = Table(*_read_dense(X, schema, marked))
    _check_shape(table.values.shape)
    return table


def _read_dense(X: Any, schema: Schema | None, marked: Any) -> Fields:
    """Read records, an array or a data frame, by the reader that suits its type."""
    if schema is not None and isinstance(X, list) and not X:  # no records
        X = {key: [] for key in schema.record_keys}
    if is_records(X):
        return read_records(X, schema, marked)
    if isinstance(X, np.ndarray | list | tuple):
        return read_array(X, schema, marked)
    from gpuboost.data.input.frames import as_frame, read_frame  # only frames need Narwhals, which is slow to import

    frame = as_frame(X)
    return read_array(X, schema, marked) if frame is None else read_frame(frame, schema, marked)


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"X must be a 2D array of rows by features, but its shape is {shape}. Reshape your data with "
            "X.reshape(-1, 1) for one feature, or X.reshape(1, -1) for one row."
        )
    if shape[1] == 0:
        raise ValueError(f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
