"""What binning reads: a source of parts, each some rows of one dense or sparse table."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from typing import Protocol

import numpy as np

from gpuboost.backends.protocol import Backend, Summary
from gpuboost.backends.sparse_matrix import SparseMatrix
from gpuboost.data.binning.entries import spread_column
from gpuboost.data.input.tables import Table, block_bytes
from gpuboost.utils.arrays import Array, beside, device_of
from gpuboost.utils.grid import Grid


class DensePart:
    def __init__(self, table: Table, rows: Array | None, backend: Backend) -> None:
        self.table, self.rows, self.backend = table, rows, backend
        self.n_rows = table.n_rows if rows is None else len(rows)

    def summarise(self, window: slice, summary: Summary, max_bin: int) -> None:
        for _, block in Table(self.table.values[:, window], None).blocks(self.backend, self.rows, for_kernels=True):
            self.backend.summarise(block, summary, max_bin)

    def column(self, feature: int) -> Array:
        return self.table.prepare(self._pick(self.table.values[:, feature]), self.backend)

    def values_to_cut(self, feature: int, n_joining: int) -> Array:
        """The feature's values, or fewer that get the same cuts when up to `n_joining` others join them."""
        return self.column(feature)

    def strips(self, features: np.ndarray, n_joining: int, max_values: int) -> Iterator[tuple[np.ndarray, Array]]:
        """Some of `features` at a time, with a row of `values_to_cut` for each, in which NaN counts for nothing."""
        width = max(max_values // self.n_rows, 1)
        for group in np.split(features, np.flatnonzero(np.diff(features // width)) + 1):
            values = self.table.prepare(self._pick(self.table.values[:, group[0] : group[-1] + 1]), self.backend)
            yield group, values.T[self.backend.put(group - group[0])]

    def _pick(self, values: Array) -> Array:
        with device_of(values):
            return values if self.rows is None else values[self.rows]


class SparsePart:
    """Its methods mean what those of `DensePart` do."""

    def __init__(self, table: Table, rows: Array | None, backend: Backend) -> None:
        self.table, self.rows, self.backend = table, rows, backend
        self.n_rows = table.n_rows if rows is None else len(rows)
        with device_of(table.location):
            self.absent_is_missing = table.values.absent_is_missing

    @functools.cached_property
    def columns(self) -> SparseMatrix:
        """They stay where the table is, and go to the backend in blocks."""
        with device_of(self.table.location):
            columns = (self.table.values if self.rows is None else self.table.values[self.rows]).transpose()
        return columns.moved(self.backend.put) if self.table.is_on_gpu else columns

    def blocks(self, features: slice | np.ndarray) -> Iterator[tuple[int, SparseMatrix]]:
        chosen = features if isinstance(features, slice) else beside(features, self.columns.starts)
        for first, block in self.columns[chosen].blocks(block_bytes(self.backend) // 4):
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
        xp, stored = self.backend.xp, self.backend.put(self.columns[feature : feature + 1].values)
        return xp.concatenate([stored, xp.zeros(int(self._size(len(stored), n_joining)) - len(stored), stored.dtype)])

    def strips(self, features: np.ndarray, n_joining: int, max_values: int) -> Iterator[tuple[np.ndarray, Array]]:
        backend, sizes = self.backend, self._size(self.columns.lengths, n_joining)
        longest_first = features[np.argsort(-sizes[features], kind="stable")]
        while len(longest_first):
            width = max(int(sizes[longest_first[0]]), 1)
            group, longest_first = np.split(longest_first, [max(max_values // (width + n_joining), 1)])
            block = self.columns[beside(group, self.columns.starts)].moved(backend.put)
            strip = backend.xp.empty((len(group), width), block.dtype)
            arguments = block.starts, block.values, backend.put(sizes[group]), strip, width
            backend.each(spread_column, Grid(*strip.shape, cost=1), *arguments)
            yield group, strip

    def _size(self, n_stored: Array, n_joining: int) -> Array:
        """Bins never part equal values, so once the zeros outnumber all other values, more of them move no cut."""
        return n_stored if self.absent_is_missing else np.minimum(self.n_rows, 2 * n_stored + n_joining + 2)


type Part = DensePart | SparsePart


def make_part(table: Table, rows: Array | None, backend: Backend) -> Part:
    """`rows` picks rows, and may repeat them."""
    with device_of(table.location):
        rows = None if rows is None else beside(rows, table.location)
    return (SparsePart if table.is_sparse else DensePart)(table, rows, backend)


class Source(Protocol):
    """The rows that count, which may be read many times."""

    header: Table  # has the source's names, width and type, and labels wherever any part does
    order: Array | None  # where each row of the targets is among the rows of the parts, if not in their order

    def parts(self) -> Iterable[Part]: ...

    def sample(self, rows: Array) -> Part:
        """Some rows in any order, numbered as the user gave them."""


class WholeTable:
    """A source of one part."""

    order = None

    def __init__(self, table: Table, rows: Array | None, backend: Backend) -> None:
        self.header, self._backend = table.put_if_room(backend), backend  # binning reads it more than once
        self._part = make_part(self.header, rows, backend)

    def parts(self) -> Iterable[Part]:
        return [self._part]

    def sample(self, rows: Array) -> Part:
        return make_part(self.header, rows, self._backend)
