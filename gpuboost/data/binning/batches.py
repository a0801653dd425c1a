"""Binning from a user's batches, which are read several times so that only one batch's X is in memory at once."""

import zlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.sparse_matrix import SparseMatrix, stack
from gpuboost.data.binning.parts import Part, make_part, rows_between
from gpuboost.data.input.frames import as_frame
from gpuboost.data.input.names import Names, given_names, plain_name, spell
from gpuboost.data.input.row_values import read_column, read_columns, read_weights
from gpuboost.data.input.schema import find_marked
from gpuboost.data.input.tables import Table, check_size, read_table
from gpuboost.data.input.traits import Traits, merge_traits
from gpuboost.utils.arrays import Array, beside, device_of, namespace, to_host
from gpuboost.utils.errors import blaming

FIELDS = ("X", "y", "weight", "qid", "base_margin", "groups")
FINGERPRINT_ROWS = 64
REREAD = "The source is read several times, and must give the same batches in the same order each time."


class _Fingerprint(NamedTuple):
    """What a later pass must find again in a batch."""

    n_rows: int
    checksum: int


class Batches:
    """A source of batches, checked to be the same in every pass.

    The constructor makes the first pass, and keeps all that the batches hold but X.

    Attributes
    ----------
    header : Table
        It has no rows, but the names, width and type that suit all batches, and some categories of each categorical
        feature.
    fields : list of array or None
        y, weight, qid, base_margin and groups of all rows, on the host.
    n_rows : int
    location : array
        An empty array on the device of the first batch.
    """

    def __init__(self, source: Any, marked: Any = None) -> None:
        if isinstance(source, Iterator):
            raise TypeError(
                "The source is an iterator, which can be read only once. Pass a list of batches, or a function that "
                "returns a new iterator at each call."
            )
        if not callable(source) and not hasattr(source, "__iter__") and not hasattr(source, "__getitem__"):
            raise TypeError(f"The source must be iterable or a function, not {type(source).__name__}.")
        self._source, self._marked = source, marked
        self._fingerprints: list[_Fingerprint] = []
        self._names: Names | None = None
        self._width: int | None = None
        self.location: Array = None
        self._is_sparse = self._absent_is_missing = False
        self._target_names: list[Any] | None = None
        self.n_rows = 0

        traits: Traits = {}
        dtype = np.dtype(np.float32)
        seen: dict[int, np.ndarray] = {}
        columns = []
        for index, (y, *fields), table in self._read():
            self.n_rows += table.n_rows
            check_size(self.n_rows, table.values.shape[1])
            with blaming(f"batch {index}"):
                columns.append(_read_fields(table.n_rows, self._align_targets(y), *fields))
            self._fingerprints.append(_fingerprint(table))
            dtype = np.promote_types(dtype, table.dtype)
            self._is_sparse |= table.is_sparse
            with device_of(table.location):
                self._absent_is_missing |= table.is_sparse and table.values.absent_is_missing
            seen = merge_seen_categories(seen, table, is_first=len(columns) == 1)
            traits = merge_traits(traits, table.traits, table.describe)
            if self.location is None:
                with device_of(table.location):
                    self.location = namespace(table.location).empty(0)
        if not columns or self._width is None:
            raise ValueError("The source has no rows.")
        self.fields: list[np.ndarray | None] = list(map(_join, FIELDS[1:], zip(*columns, strict=True)))
        categories = [seen.get(feature) for feature in range(self._width)]
        self.header: Table = self._in_common_storage(
            Table(np.empty((0, self._width), dtype), self._names, categories, traits)
        )

    def pick(self, rows: np.ndarray | None) -> Iterator[tuple[Table, np.ndarray | None]]:
        """Make another pass, and yield each batch that has some of the ascending `rows`, with their indices in it.

        If `rows` is None, yield every batch with None.
        """
        fingerprints = iter(self._fingerprints)
        schema = self.header.schema
        first = 0
        for index, _, table in self._read():
            if (earlier := next(fingerprints, None)) is None:
                raise ValueError(f"The source gave {self.n_rows} rows at first, and now more. {REREAD}")
            if table.n_rows != earlier.n_rows:
                raise ValueError(f"Batch {index} had {earlier.n_rows} rows at first, and now {table.n_rows}. {REREAD}")
            if _fingerprint(table) != earlier:
                raise ValueError(f"Batch {index} holds other values than at first. {REREAD}")
            with blaming(f"batch {index}"):
                table.check_kinds(schema)
            picked = None if rows is None else rows_between(rows, first, first + table.n_rows)
            if picked is None or len(picked):
                yield self._in_common_storage(table), picked
            first += table.n_rows
        if first < self.n_rows:
            raise ValueError(f"The source gave {self.n_rows} rows at first, and now {first}. {REREAD}")

    def _read(self) -> Iterator[tuple[int, list[Any], Table]]:
        """Yield the batches that have rows: each one's number, its fields beside X, and its X."""
        is_function = callable(self._source) and not hasattr(self._source, "__iter__")
        for index, batch in enumerate(self._source() if is_function else self._source):
            with blaming(f"batch {index}"):
                X, *fields = _unpack(batch)
                table = self._read_table(X)
                if not table.n_rows:
                    continue
                table = self._align(table)
            yield index, fields, table

    def _read_table(self, X: Any) -> Table:
        """Read a batch's X. `categorical_features` means the first batch's columns, wherever this one has them."""
        marked, frame = self._marked, as_frame(X)
        if marked and self._width is not None:
            names = None if frame is None else list(map(plain_name, frame.columns))
            marked = list(find_marked(marked, self._names or names, self._width))
            if names is not None and self._names is not None:
                places = {name: place for place, name in enumerate(names)}
                marked = [places.get(self._names[feature], feature) for feature in marked]
        return read_table(X, marked=marked)

    def _align(self, table: Table) -> Table:
        """Return the table with its columns in the order of the first batch."""
        if self._width is None:
            self._names, self._width = table.names, table.values.shape[1]
        # A first batch with no names leaves them to this one.
        if given_names(self._names) is None and given_names(table.names):
            self._names = table.names if table.values.shape[1] == self._width else None
        if not self._names or not table.names or table.names == self._names or self._is_numbered(table):
            if (width := table.values.shape[1]) != self._width:
                raise ValueError(f"X has {width} features, but the first batch has {self._width}.")
            return table
        if odd := sorted(set(table.names) ^ set(self._names), key=spell):
            raise ValueError(f"X must have the columns of the first batch, but only one of the two has {odd}.")
        places = {name: place for place, name in enumerate(table.names)}
        order = [places[name] for name in self._names]
        with device_of(table.location):
            values = table.values[:, beside(np.array(order), table.location)]
        schema = table.schema.only(order)
        return Table(values, self._names, table.categories and schema.categories, schema.traits)

    def _is_numbered(self, table: Table) -> bool:
        """Return whether the table has only pandas' default names, so that its columns go by position."""
        return given_names(table.names) is None and set(table.names or ()) != set(self._names or ())

    def _align_targets(self, y: Any) -> Any:
        """Put the columns of y in the order of the first batch's, if both are frames with the same columns."""
        if (frame := as_frame(y)) is None:
            return y
        self._target_names = first = self._target_names or frame.columns
        if frame.columns == first or set(frame.columns) != set(first):
            return y
        return frame[:, [frame.columns.index(name) for name in first]].to_native()

    def _in_common_storage(self, table: Table) -> Table:
        """Convert a dense batch to sparse rows if any batch is sparse."""
        if table.is_sparse or not self._is_sparse:
            return table
        values = to_host(table.values).astype(table.dtype, copy=False)
        if self._absent_is_missing:
            rows = SparseMatrix.from_dense(values, ~np.isnan(values)).missing_where_absent()
        else:
            rows = SparseMatrix.from_dense(values, values != 0)
        return Table(rows, table.names, table.categories, table.traits)


class BatchSource:
    """A `Source` whose parts are the batches. `rows` is `Targets.rows`."""

    def __init__(self, batches: Batches, rows: Array | None, backend: Backend) -> None:
        self.header, self._batches, self._backend = batches.header, batches, backend
        self._rows = None if rows is None else np.sort(to_host(rows))
        self.order: Array | None = None
        if self._rows is not None and not np.array_equal(self._rows, to_host(rows)):
            self.order = backend.put(np.searchsorted(self._rows, to_host(rows)))

    def parts(self) -> Iterator[Part]:
        for table, rows in self._batches.pick(self._rows):
            yield make_part(table, None if rows is None or len(rows) == table.n_rows else rows, self._backend)
            self._backend.wait()  # the source may refill or free its buffer for the next batch

    def sample(self, rows: Array) -> Part:
        dtype = self.header.dtype
        pieces = []
        first = 0
        values: Array = None if self.header.is_sparse else np.empty((len(rows), self.header.values.shape[1]), dtype)
        for table, picked in self._batches.pick(np.sort(to_host(rows))):
            with device_of(table.location):
                piece = table.values[beside(picked, table.location)]
            if table.is_sparse:
                pieces.append(piece.moved(to_host, dtype))
            else:
                values[first : first + len(piece)] = to_host(piece)
            first += len(piece)
        return make_part(Table(stack(pieces) if pieces else values, None), None, self._backend)


def _unpack(batch: Any) -> list[Any]:
    """Return a batch's value for each of `FIELDS`, with None for those that it lacks."""
    if isinstance(batch, Mapping) and {"X", "y"} <= batch.keys() <= set(FIELDS):
        return [batch.get(name) for name in FIELDS]
    if isinstance(batch, tuple | list) and 2 <= len(batch) <= len(FIELDS):
        return list(batch) + [None] * (len(FIELDS) - len(batch))
    found = f"a dict of {list(batch)}" if isinstance(batch, Mapping) else type(batch).__name__
    raise TypeError(
        f"A batch must be a tuple or a dict of X, y and optionally weight, qid, base_margin and groups, not {found}."
    )


def _read_fields(n_rows: int, y: Any, weight: Any, qid: Any, base_margin: Any, groups: Any) -> list[np.ndarray | None]:
    """Check the fields beside X, and copy them to the host with rows first, since a source may reuse its buffers."""
    arrays = [
        read_columns(y, "y", n_rows),
        np.broadcast_to(np.float32(1), n_rows) if weight is None else read_weights(weight, n_rows),
        None if qid is None else read_column(qid, "qid", n_rows),
        None if base_margin is None else read_columns(base_margin, "base_margin", n_rows),
        None if groups is None else read_column(groups, "groups", n_rows),
    ]
    return [None if array is None else to_host(array).T.copy() for array in arrays]


def _join(name: str, pieces: tuple[Any, ...]) -> np.ndarray | None:
    """Concatenate one field of all batches, or return None if none has it."""
    if all(piece is None for piece in pieces):
        return None
    if any(piece is None for piece in pieces):
        raise ValueError(f"Some batches have {name} and some do not.")
    if len({piece.shape[1:] for piece in pieces}) > 1:
        raise ValueError(f"{name} must have the same number of columns in every batch.")
    is_rounded = {piece.dtype.kind for piece in pieces} == {"i", "u"} and name == "qid"  # by way of float64
    return np.concatenate(pieces, dtype=object if is_rounded else None)


def merge_seen_categories(earlier: dict[int, np.ndarray], table: Table, is_first: bool) -> dict[int, np.ndarray]:
    """Update, with another part of a table, the map from each categorical feature to some of its categories.

    A column of nulls reads as categorical with no categories. It stops being categorical if another part has numbers
    there.
    """
    later = {feature: known for feature, known in enumerate(table.categories or []) if known is not None}
    if is_first:
        return later
    kept = {feature: known for feature, known in earlier.items() if len(known) or feature in later}
    return kept | {feature: known for feature, known in later.items() if len(known)}


def _fingerprint(table: Table) -> _Fingerprint:
    """Compute a checksum of a batch's values and categories.

    Sums of the values' bits along each axis notice a changed, moved or swapped row or column, and cost little.
    """
    values = table.values
    checksum = 0
    with device_of(table.location):
        if table.is_sparse:
            arrays = [values.starts, values.indices, values.values]
        else:
            values = values if values.dtype.itemsize <= 8 else values.astype(np.float64)
            bits = values.view(f"u{values.dtype.itemsize}")
            arrays = [bits.sum(axis=axis, dtype=np.uint64) for axis in (0, 1)]
            arrays.append(bits[:: len(bits) // FINGERPRINT_ROWS + 1])  # one-hot rows all have the same sum
        for array in arrays:
            checksum = zlib.crc32(np.ascontiguousarray(to_host(array)).data, checksum)
    categories = tuple(tuple(known.tolist()) for known in table.categories or [] if known is not None)
    return _Fingerprint(table.n_rows, hash((checksum, categories)))
