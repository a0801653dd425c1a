"""The bins of a sparse table.

A column's *common bin* is that of an absent entry. Most columns list only their rows outside it; those with many such
rows are stored densely.
"""

import dataclasses
from collections.abc import Iterable
from typing import Self

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.sparse_columns import SparseBins
from gpuboost.backends.sparse_matrix import SparseMatrix, stack
from gpuboost.comm.row_layout import LOCAL, RowLayout
from gpuboost.data.binning.bins import LOWER_MAX_BIN, Bins, Cuts, allocate_columns
from gpuboost.data.binning.entries import bin_entry
from gpuboost.data.binning.parts import Part, SparsePart
from gpuboost.data.input import tables
from gpuboost.utils.arrays import Array, namespace
from gpuboost.utils.grid import Grid

DENSE_ONE_IN = 4  # a column is dense if more than one row in this many is outside its common bin


@dataclasses.dataclass(frozen=True)
class MixedBins(Bins):
    """Bins with some columns dense and the others sparse. `columns` has only the dense ones, at least one."""

    listed: SparseMatrix  # a line of uint8 bins for each of the others
    is_dense: np.ndarray  # (n_columns,)
    common_bins: np.ndarray  # uint8 (n_columns,)

    def for_grower(self, backend: Backend) -> SparseBins | None:
        """Return the sparse columns on the backend's device, or None if all columns are dense."""
        arrays = self.listed.starts, self.listed.indices, self.listed.values, self.common_bins[~self.is_dense]
        return SparseBins(*map(backend.put, arrays)) if len(self.listed) else None

    def select(self, rows: Array) -> Self:
        """Return the bins of these rows. No row may come twice."""
        xp = namespace(rows)
        renumbered = xp.full(self.listed.width, -1, np.int32)
        renumbered[rows] = xp.arange(len(rows), dtype=np.int32)
        blocks = [self.listed[:0]]
        for _, block in self.listed.blocks(tables.BLOCK_BYTES // 4):
            indices = renumbered[block.indices]
            blocks.append(dataclasses.replace(block, indices=indices).keep(indices >= 0))
        listed = dataclasses.replace(stack(blocks), width=len(rows))
        if bool((rows[1:] < rows[:-1]).any()):
            listed = listed.transpose().transpose()  # sorts each line
        return dataclasses.replace(super().select(rows), listed=listed)

    def restore(self, rows: Array, n_features: int, dtype: np.dtype, backend: Backend) -> SparseMatrix:
        """Return sparse rows whose values fall in these rows' bins, as `Bins.restore` does for dense ones."""
        by_row = self.select(rows)._by_row(backend)
        stand_ins = self.stand_ins(dtype)
        features = backend.put(self.features)
        if self.is_widened:
            # Where the common bin is the missing one, a value has an entry in every column, even those above it.
            min_bins = backend.put(np.where(self.common_bins == 0, self.own_bins, 0))
            by_row = by_row.keep(by_row.values >= min_bins[by_row.indices])
            by_row = by_row.keep(self._is_decisive(by_row, features, backend))
        fills = np.zeros(n_features, dtype)
        telling = np.flatnonzero(self.common_bins >= self.own_bins)
        fills[self.features[telling]] = stand_ins[telling, self.common_bins[telling]]  # a feature's last one stays
        values = backend.put(stand_ins)[by_row.indices, by_row.values]
        return SparseMatrix(by_row.starts, features[by_row.indices], values, n_features, backend.put(fills))

    def _by_row(self, backend: Backend) -> SparseMatrix:
        """Return as CSR rows the bins that are not their column's common bin."""
        dense, common = self.columns[:, : self.listed.width], backend.put(self.common_bins[self.is_dense])
        lines = stack([SparseMatrix.from_dense(dense, dense != common[:, None]), self.listed])
        return lines[backend.put(find_places(self.is_dense))].transpose()

    def _is_decisive(self, by_row: SparseMatrix, features: Array, backend: Backend) -> Array:
        """Mark, among a row's entries for one widened feature, the entry that says where the value lies.

        It is the one furthest from the common bin.
        """
        xp, owners, entry_features = backend.xp, by_row.owners(), features[by_row.indices]
        is_new = xp.ones(len(owners) + 1, bool)
        is_new[1:-1] = (owners[1:] != owners[:-1]) | (entry_features[1:] != entry_features[:-1])
        return xp.where(by_row.values < backend.put(self.common_bins)[by_row.indices], is_new[:-1], is_new[1:])


def find_places(is_dense: np.ndarray) -> np.ndarray:
    """Return each column's index in an order that has the dense ones first."""
    return np.argsort(~is_dense, kind="stable").argsort().astype(np.int32)


def _stack_into(indices: Array, bins: Array, blocks: Iterable[SparseMatrix]) -> SparseMatrix:
    """Like `stack`, but write each block to the given arrays as it comes, so that the entries are never held twice."""
    xp, n_entries, width = namespace(indices), 0, 0
    starts = [xp.zeros(1, np.int64)]
    for block in blocks:
        entries = slice(n_entries, n_entries + len(block.values))
        indices[entries], bins[entries] = block.indices, block.values
        starts.append(block.starts[1:] + n_entries)
        n_entries, width = entries.stop, block.width
    if 4 * n_entries < 3 * len(indices):  # a view would keep the rest alive
        indices, bins = indices[:n_entries].copy(), bins[:n_entries].copy()
    return SparseMatrix(xp.concatenate(starts), indices[:n_entries], bins[:n_entries], width)


class SparseBinWriter:
    """Bins sparse parts: `add` each in order, and then `finish`."""

    def __init__(
        self, cuts: Cuts, n_rows: int, backend: Backend, absent: float = 0.0, row_layout: RowLayout = LOCAL
    ) -> None:
        self.cuts, self.n_rows, self.backend, self.row_layout = cuts, n_rows, backend, row_layout
        self.common_bins = (cuts.thresholds <= absent).sum(axis=1).astype(np.uint8)
        self._placed = backend.put(cuts.thresholds), backend.put(self.common_bins)
        self._by_row: list[SparseMatrix] = []
        self._by_column: SparseMatrix | None = None  # a part that has all the rows need not be transposed twice

    def add(self, part: Part) -> None:
        """Bin the stored entries of a part, whose rows come after those so far. This uses up `part.columns`."""
        assert isinstance(part, SparsePart)
        is_one_each = np.array_equal(self.cuts.features, np.arange(len(part.columns)))
        blocks = part.blocks(slice(None) if is_one_each else self.cuts.features)
        n_entries = int(part.columns.lengths[self.cuts.features].sum())
        binned = (self._bin(first, block) for first, block in blocks)
        xp = self.backend.xp
        # The part's copy by columns is read for the last time, so its indices can be overwritten.
        is_in_place = is_one_each and self.backend.holds(part.columns.indices)
        indices = part.columns.indices if is_in_place else xp.empty(n_entries, np.int32)
        lines = _stack_into(indices, xp.empty(n_entries, np.uint8), binned)
        del part.columns
        if part.n_rows == self.n_rows:
            self._by_column = lines
        else:
            self._by_row.append(lines.transpose())

    def _bin(self, first: int, block: SparseMatrix) -> SparseMatrix:
        """Bin a block of columns that begins with column `first`, and drop the entries in their common bin."""
        thresholds, common_bins = (array[first:] for array in self._placed)
        owners, bins = block.owners(), self.backend.xp.empty(len(block.values), np.uint8)
        self.backend.each(bin_entry, Grid(len(bins), cost=8), owners, block.values, thresholds, bins)
        return dataclasses.replace(block, values=bins).keep(bins != common_bins[owners])

    def finish(self) -> MixedBins:
        """Choose the columns to store densely, alike on all workers, and return the bins. Collective."""
        backend, lines = self.backend, self._by_column
        if lines is None:
            lines = stack(self._by_row)
            self._by_row.clear()
            lines = lines.transpose()
        lengths = self.row_layout.allreduce(lines.lengths)
        is_dense = lengths * DENSE_ONE_IN > self.row_layout.count(self.n_rows)
        is_dense[lengths.argmax()] = True
        columns = allocate_columns(int(is_dense.sum()), self.n_rows, self.cuts.is_widened, LOWER_MAX_BIN, backend)
        columns[...] = backend.put(self.common_bins[is_dense])[:, None]
        for first, block in lines[backend.put(np.flatnonzero(is_dense))].blocks(tables.BLOCK_BYTES // 4):
            columns[first + block.owners(), block.indices] = block.values
        kept = (
            block[backend.put(np.flatnonzero(~is_dense[first : first + len(block)]))]
            for first, block in lines.blocks(tables.BLOCK_BYTES // 4)
        )
        listed = _stack_into(lines.indices, lines.values, kept)  # in place, since no block moves to a later place
        cuts = self.cuts
        return MixedBins(cuts.features, cuts.thresholds, cuts.levels, columns, listed, is_dense, self.common_bins)
