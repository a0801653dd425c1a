"""A compressed sparse row (CSR) matrix whose arrays may be on the host or on a GPU."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from gpuboost.backends.casting import convert_exactly
from gpuboost.utils.arrays import Array, namespace, on_gpu, to_host

if TYPE_CHECKING:
    import scipy.sparse


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """A CSR matrix: row k has the values `values[starts[k]:starts[k + 1]]`, at the same slice of `indices`.

    A table that is stored by columns (CSC) is held as its transpose, with one row for each feature. Unlike in SciPy, an
    entry that is not stored need not be 0: see `fills`.
    """

    starts: Array  # int64 (n_rows + 1,), from 0
    indices: Array  # int32 (n_entries,), ascending within a row
    values: Array  # (n_entries,)
    width: int
    # (width,): what an absent entry is at each index, if not 0. Binning takes only fills that are all NaN.
    fills: Array | None = None

    @staticmethod
    def of(matrix: "scipy.sparse.csr_array") -> "SparseMatrix":
        """Wrap a SciPy or CuPy CSR matrix whose indices are sorted and have no duplicates."""
        xp, n_entries = namespace(matrix.data), int(matrix.indptr[-1])
        indices = xp.ascontiguousarray(matrix.indices[:n_entries], np.int32)
        values = xp.ascontiguousarray(matrix.data[:n_entries])
        return SparseMatrix(matrix.indptr.astype(np.int64), indices, values, int(matrix.shape[1]))

    @staticmethod
    def from_dense(matrix: Array, is_kept: Array | None = None) -> "SparseMatrix":
        """Store the cells of a dense matrix at which `is_kept` is true, or all of them."""
        xp = namespace(matrix)
        n_rows, width = matrix.shape
        cells = xp.arange(matrix.size) if is_kept is None else xp.flatnonzero(is_kept)
        starts = _count_below(cells, xp.arange(n_rows + 1) * width)
        return SparseMatrix(starts, (cells % width).astype(np.int32), matrix.reshape(-1)[cells], width)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def nbytes(self) -> int:
        return self.starts.nbytes + self.indices.nbytes + self.values.nbytes

    @property
    def absent_is_missing(self) -> bool:
        return self.fills is not None and bool(namespace(self.fills).isnan(self.fills).all())

    @property
    def lengths(self) -> np.ndarray:
        """The number of entries in each row, on the host."""
        return np.diff(to_host(self.starts))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, rows: slice | Array) -> "SparseMatrix":
        """Return a view of a slice of rows, or a copy of the rows in an index array on the same device."""
        if isinstance(rows, slice):
            first, stop, _ = rows.indices(len(self))
            entries = slice(int(self.starts[first]), int(self.starts[stop]))
            starts = self.starts[first : stop + 1] - entries.start
        elif on_gpu(self.starts):
            xp, firsts = namespace(self.starts), self.starts[rows]
            starts = xp.concatenate([self.starts[:1], xp.cumsum(self.starts[rows + 1] - firsts)])
            entries = xp.arange(int(starts[-1])) + (firsts - starts[:-1])[_owners(starts)]
        else:
            return replace(SparseMatrix.of(self.as_scipy()[rows]), fills=self.fills)
        return replace(self, starts=starts, indices=self.indices[entries], values=self.values[entries])

    def blocks(self, n_bytes: int, max_rows: int | None = None) -> Iterator[tuple[int, "SparseMatrix"]]:
        """Yield views of about `n_bytes`, but of at least one row, each with the index of its first row."""
        starts = to_host(self.starts)
        max_entries = n_bytes // (4 + self.dtype.itemsize)
        first = 0
        while first < len(self):
            stop = max(int(np.searchsorted(starts, starts[first] + max_entries, side="right")) - 1, first + 1)
            stop = min(stop, first + (max_rows or len(self)))
            yield first, self[first:stop]
            first = stop

    def owners(self) -> Array:
        """Return the row of each entry, as int32."""
        return _owners(self.starts)

    def dense_row(self, row: int, absent: float = 0.0) -> Array:
        """Return one row as a dense vector, with `absent` where there is no entry."""
        part = self[row : row + 1]
        dense = namespace(self.starts).full(self.width, absent, self.dtype)
        dense[part.indices] = part.values
        return dense

    def keep(self, is_kept: Array) -> "SparseMatrix":
        """Return the matrix without the entries at which `is_kept` is false."""
        kept = namespace(is_kept).flatnonzero(is_kept)
        starts = _count_below(kept, self.starts)
        return replace(self, starts=starts, indices=self.indices[kept], values=self.values[kept])

    def missing_where_absent(self) -> "SparseMatrix":
        """Return the same matrix, but with NaN as the value of the entries that are not stored."""
        return replace(self, fills=namespace(self.starts).full(self.width, np.nan, self.dtype))

    def transpose(self) -> "SparseMatrix":
        """Return the transpose of the stored entries. It has no `fills`."""
        if not on_gpu(self.starts):
            return SparseMatrix.of(self.as_scipy().T.tocsr())
        xp = namespace(self.starts)
        order = xp.argsort(self.indices, kind="stable")
        starts = _count_below(self.indices[order], xp.arange(self.width + 1, dtype=np.int32))
        return SparseMatrix(starts, self.owners()[order], self.values[order], len(self))

    def moved(self, put: Callable[[Array], Array], dtype: np.dtype | None = None) -> "SparseMatrix":
        """Return the matrix on the device to which `put` sends arrays, with its values converted to `dtype`."""

        def cast(values: Array) -> Array:
            values = put(values)
            return values if dtype is None or dtype == values.dtype else convert_exactly(values, dtype)

        fills = None if self.fills is None else cast(self.fills)
        return SparseMatrix(put(self.starts), put(self.indices), cast(self.values), self.width, fills)

    def map_columns(self, change: Callable[[int, Array], Array], indices: list[int], dtype: np.dtype) -> "SparseMatrix":
        """Return a copy in which the values of some columns, stored or not, are `change(index, values)`.

        `indices` must ascend. `change` must work element by element, and its results are stored as `dtype`.
        """
        xp = namespace(self.starts)
        is_chosen = np.zeros(self.width, bool)
        is_chosen[indices] = True
        entries = xp.flatnonzero(xp.asarray(is_chosen)[self.indices])
        entries = entries[xp.argsort(self.indices[entries])]
        bounds = to_host(_count_below(self.indices[entries], xp.asarray(np.array([*indices, self.width], np.int32))))
        values = convert_exactly(self.values, dtype)
        fills = xp.zeros(self.width, dtype) if self.fills is None else convert_exactly(self.fills, dtype)
        for index, (start, stop) in zip(indices, itertools.pairwise(bounds.tolist()), strict=True):
            changed = change(index, xp.concatenate([fills[index : index + 1], values[entries[start:stop]]]))
            fills[index], values[entries[start:stop]] = changed[0], changed[1:]
        return replace(self, values=values, fills=fills)

    def with_columns(self, indices: Sequence[int], columns: Array) -> "SparseMatrix":
        """Return a copy in which column `indices[k]` holds all the values of the dense row `columns[k]`.

        An index just past the last column adds a column.
        """
        xp = namespace(self.starts)
        order = np.arange(max(self.width, max(indices) + 1))
        order[indices] = self.width + np.arange(len(indices))
        rows = stack([self.transpose(), SparseMatrix.from_dense(columns)])[xp.asarray(order)].transpose()
        if self.fills is None:
            return rows
        return replace(rows, fills=xp.concatenate([self.fills, xp.zeros(rows.width - self.width, self.dtype)]))

    def as_scipy(self) -> "scipy.sparse.csr_array":
        """Return the stored entries of a matrix on the host as a SciPy array."""
        import scipy.sparse

        # With int64 starts, SciPy would copy the indices to match.
        starts = self.starts.astype(np.int32) if len(self.values) < 2**31 else self.starts
        return scipy.sparse.csr_array((self.values, self.indices, starts), shape=self.shape)


def take_columns(block: Array, features: Array) -> Array:
    """Return a dense, C-ordered copy of some columns of an array or `SparseMatrix`.

    `features` must be on the same device as `block`.
    """
    xp = namespace(features)
    if not isinstance(block, SparseMatrix):
        return xp.take(block, features, axis=1)
    places = xp.full(block.width, len(features), np.int32)
    places[features] = xp.arange(len(features))
    dense = xp.zeros((len(block), len(features) + 1), block.dtype)
    if block.fills is not None:
        dense[:, :-1] = block.fills[features]
    dense[block.owners(), places[block.indices]] = block.values
    return xp.ascontiguousarray(dense[:, :-1])


def stack(parts: Sequence[SparseMatrix]) -> SparseMatrix:
    """Return one matrix with the rows of all parts, in order."""
    if len(parts) == 1:
        return parts[0]
    xp = namespace(parts[0].starts)
    firsts = np.cumsum([0, *(len(part.values) for part in parts)]).tolist()
    ends = [part.starts[1:] + first for part, first in zip(parts, firsts, strict=False)]
    return replace(
        parts[0],
        starts=xp.concatenate([parts[0].starts[:1], *ends]),
        indices=xp.concatenate([part.indices for part in parts]),
        values=xp.concatenate([part.values for part in parts]),
    )


def _count_below(ascending: Array, bounds: Array) -> Array:
    """Return how many of the `ascending` values are below each bound."""
    xp = namespace(bounds)
    return xp.searchsorted(ascending, bounds) if len(ascending) else xp.zeros(len(bounds), np.int64)


def _owners(starts: Array) -> Array:
    if not on_gpu(starts):
        return np.repeat(np.arange(len(starts) - 1, dtype=np.int32), np.diff(starts))
    xp = namespace(starts)  # CuPy's `repeat` takes no array of counts
    return xp.searchsorted(starts[1:], xp.arange(int(starts[-1])), side="right").astype(np.int32)
