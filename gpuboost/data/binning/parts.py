"""The interface through which binning reads its rows: a `Source` of parts, each some rows of one table."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from typing import Protocol

import numpy as np

from gpuboost.backends.protocol import Backend, Summary
from gpuboost.backends.sparse_matrix import SparseMatrix
from gpuboost.data.binning.entries import unpack_column
from gpuboost.data.input.tables import Table, block_bytes
from gpuboost.utils.arrays import Array, beside, device_of
from gpuboost.utils.grid import Grid

TRANSPOSED_ROWS = 2048  # at a time on the CPU, so that they stay in its cache while each column is read


class DensePart:
    """Some rows of a dense table, or all if `rows` is None. Its methods return arrays on the backend's device."""

    def __init__(self, table: Table, rows: Array | None, backend: Backend) -> None:
        self.table, self.rows, self.backend = table, rows, backend
        self.n_rows = table.n_rows if rows is None else len(rows)

    def summarise(self, window: slice, summary: Summary, max_bin: int) -> None:
        """Add the values of the features in `window` to their summary."""
        for _, block in Table(self.table.values[:, window], None).blocks(self.backend, self.rows, for_kernels=True):
            self.backend.summarise(block, summary, max_bin)

    def column(self, feature: int) -> Array:
        """Return one feature's values, of shape (n_rows,)."""
        return self.table.prepare(self._pick(self.table.values[:, feature]), self.backend)

    def values_to_cut(self, feature: int, n_joining: int) -> Array:
        """Return the feature's values, or fewer that get the same cuts when up to `n_joining` others join them."""
        return self.column(feature)

    def strips(self, features: np.ndarray, n_joining: int, max_values: int) -> Iterator[tuple[np.ndarray, Array]]:
        """Yield some of `features` at a time, with a matrix that has a row of `values_to_cut` for each.

        NaN in the matrix counts for nothing. `max_values` bounds the matrix's size.
        """
        width = max(max_values // self.n_rows, 1)
        for group in np.split(features, np.flatnonzero(np.diff(features // width)) + 1):
            yield group, self._transpose(group)

    def _transpose(self, features: np.ndarray) -> Array:
        """Return a row of values for each of some ascending features."""
        backend, values = self.backend, self.table.values[:, features[0] : features[-1] + 1]
        strip = backend.xp.empty((len(features), self.n_rows), self.table.dtype)
        columns = backend.put(features - features[0])
        step = TRANSPOSED_ROWS if backend.xp is np else self.n_rows
        for start in range(0, self.n_rows, step):
            span = slice(start, start + step)
            strip[:, span] = self.table.prepare(self._pick(values, span), backend).T[columns]
        return strip

    def _pick(self, values: Array, span: slice = slice(None)) -> Array:
        with device_of(values):
            return values[span] if self.rows is None else values[self.rows[span]]


class SparsePart:
    """Some rows of a sparse table. Its methods mean what those of `DensePart` do."""

    def __init__(self, table: Table, rows: Array | None, backend: Backend) -> None:
        self.table, self.rows, self.backend = table, rows, backend
        self.n_rows = table.n_rows if rows is None else len(rows)
        with device_of(table.location):
            self.absent_is_missing = table.values.absent_is_missing

    @functools.cached_property
    def columns(self) -> SparseMatrix:
        """The rows as CSC columns. They stay where the table is, and go to the backend in blocks."""
        with device_of(self.table.location):
            columns = (self.table.values if self.rows is None else self.table.values[self.rows]).transpose()
        return columns.moved(self.backend.put) if self.table.is_on_gpu else columns

    def blocks(self, features: slice | np.ndarray) -> Iterator[tuple[int, SparseMatrix]]:
        """Yield blocks of these features' columns on the backend's device, each with the index of its first."""
        chosen = features if isinstance(features, slice) else beside(features, self.columns.starts)
        for first, block in self.columns[chosen].blocks(block_bytes(self.backend) // 16):
            yield first, block.moved(self.backend.put)

    def summarise(self, window: slice, summary: Summary, max_bin: int) -> None:
        for first, block in self.blocks(window):
            if self.absent_is_missing:
                summary.has_missing[first : first + len(block)] |= self.backend.put(block.lengths < self.n_rows)
                block = dataclasses.replace(block, width=0)  # so no line is short of its width, and none gets a 0
            self.backend.summarise_sparse(block, Summary(*(array[first:] for array in summary)), max_bin)

    def column(self, feature: int) -> Array:
        return self.backend.put(self.columns.dense_row(feature, np.nan if self.absent_is_missing else 0.0))

    def values_to_cut(self, feature: int, n_joining: int) -> Array:
        xp = self.backend.xp
        stored = self.backend.put(self.columns[feature : feature + 1].values)
        return xp.concatenate([stored, xp.zeros(int(self._size(len(stored), n_joining)) - len(stored), stored.dtype)])

    def strips(self, features: np.ndarray, n_joining: int, max_values: int) -> Iterator[tuple[np.ndarray, Array]]:
        backend = self.backend
        sizes = self._size(self.columns.lengths, n_joining)
        longest_first = features[np.argsort(-sizes[features], kind="stable")]
        while len(longest_first):
            width = max(int(sizes[longest_first[0]]), 1)
            group, longest_first = np.split(longest_first, [max(max_values // (width + n_joining), 1)])
            block = self.columns[beside(group, self.columns.starts)].moved(backend.put)
            strip = backend.xp.empty((len(group), width), block.dtype)
            arguments = block.starts, block.values, backend.put(sizes[group]), strip, width
            backend.each(unpack_column, Grid(*strip.shape, cost=1), *arguments)
            yield group, strip

    def _size(self, n_stored: Array, n_joining: int) -> Array:
        """Return how many of a column's values, stored ones and then zeros, are enough to choose its cuts.

        Bins never separate equal values, so once the zeros outnumber all other values, more of them move no cut.
        """
        return n_stored if self.absent_is_missing else np.minimum(self.n_rows, 2 * n_stored + n_joining + 2)


type Part = DensePart | SparsePart


def make_part(table: Table, rows: Array | None, backend: Backend) -> Part:
    """Return the dense or sparse part that has these rows of the table. They may repeat; None means all."""
    with device_of(table.location):
        rows = None if rows is None else beside(rows, table.location)
    return (SparsePart if table.is_sparse else DensePart)(table, rows, backend)


def rows_between(rows: np.ndarray, start: int, stop: int) -> np.ndarray:
    """Return those of the ascending `rows` from `start` to before `stop`, counted from `start`."""
    first, last = np.searchsorted(rows, [start, stop])
    return rows[first:last] - start


class Source(Protocol):
    """The rows to bin, which may be read many times."""

    header: Table  # has the source's names, width and type, and categories wherever any part does
    order: Array | None  # where each row of the targets is among the rows of the parts, if not in their order

    def parts(self) -> Iterable[Part]:
        """Return the parts in order, for one more pass."""

    def sample(self, rows: Array) -> Part:
        """Return one part with these rows, in any order. They are numbered as the user gave them."""


class WholeTable:
    """A source of one part."""

    order = None

    def __init__(self, table: Table, rows: Array | None, backend: Backend) -> None:
        self.header = table.put_if_room(backend)  # binning reads it more than once
        self._backend = backend
        self._part = make_part(self.header, rows, backend)

    def parts(self) -> Iterable[Part]:
        return [self._part]

    def sample(self, rows: Array) -> Part:
        return make_part(self.header, rows, self._backend)
