"""Keeps a Dataset's values, and bins the derived features that are computed from them."""

import copy
import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuboost.backends.casting import convert_exactly, copy_exactly
from gpuboost.backends.protocol import Backend
from gpuboost.backends.sparse_matrix import SparseMatrix, stack
from gpuboost.comm.row_layout import RowLayout
from gpuboost.data.binning.bins import Bins, BinWriter
from gpuboost.data.binning.cuts import Cutter
from gpuboost.data.binning.parts import Part, Source, make_part
from gpuboost.data.binning.sparse_bins import MixedBins
from gpuboost.data.input.tables import Table
from gpuboost.data.targets import Targets
from gpuboost.params import MAX_FEATURE_BINS
from gpuboost.utils.arrays import Array, namespace, to_host


class KeptValues(NamedTuple):
    """A copy of the values that were binned. The selections of a Dataset share it."""

    values: Array  # an array or `SparseMatrix` on the Dataset's device; only the numeric columns mean anything
    rows: Array | None  # where the Dataset's rows are in it, unless they are all, in order

    @classmethod
    def copy_of(cls, source: Source, n_rows: int, backend: Backend) -> "KeptValues":
        """Copy the `n_rows` rows of a source to the backend's device."""
        header = source.header
        blocks = (block for part in source.parts() for _, block in part.table.blocks(backend, part.rows))
        if header.is_sparse:
            pieces = [block.moved(lambda array: array.copy(), header.dtype) for block in blocks]
            return cls(stack(pieces or [header.values.moved(backend.put)]), source.order)
        values = backend.xp.empty((n_rows, header.values.shape[1]), header.dtype)
        start = 0
        for block in blocks:
            copy_exactly(values[start : start + len(block)], block)
            start += len(block)
        return cls(values, source.order)

    def select(self, rows: Array) -> "KeptValues":
        return KeptValues(self.values, rows.copy() if self.rows is None else self.rows[rows])

    def take(self, rows: Array, dtype: np.dtype) -> Array:
        """Return a copy of some rows, in a type that is at least as wide."""
        values = self.values[self.select(rows).rows]
        if isinstance(values, SparseMatrix):
            return values.moved(lambda array: array, dtype)
        return values if values.dtype == dtype else convert_exactly(values, dtype)


class _ComputedSource:
    """A `Source` of this worker's rows of some derived columns."""

    order = None

    def __init__(self, values: Array, row_layout: RowLayout, backend: Backend) -> None:
        self.header = Table(values, None)
        self._row_layout, self._backend = row_layout, backend

    def parts(self) -> list[Part]:
        return [make_part(self.header, None, self._backend)] if self.header.n_rows else []

    def sample(self, rows: Array) -> Part:
        """Gather the chosen rows of all workers into one part. Collective."""
        values = self.header.values[rows]
        if self._row_layout.is_distributed:
            values = np.concatenate(self._row_layout.allgather(to_host(values)))
        return make_part(Table(values, None), None, self._backend)


def bin_columns(columns: dict[int, Array], targets: Targets, max_bin: int | None, backend: Backend) -> Bins:
    """Bin float64 columns of a Dataset's rows, given by ascending feature, as it would bin its own. Collective."""
    source = _ComputedSource(backend.xp.stack(list(columns.values())).T, targets.row_layout, backend)
    targets = copy.copy(targets)
    targets.rows = None  # the columns have only the kept rows
    # With max_bin=None, too many distinct values would be an error, and the user could do nothing about these.
    cuts = Cutter(source, targets, max_bin or MAX_FEATURE_BINS, backend).cut(np.ones(len(columns), bool))
    writer = BinWriter(cuts, len(targets), backend)
    for part in source.parts():
        writer.add(part)
    bins = writer.finish()
    features = np.array(list(columns), np.int32)
    levels = bins.levels.copy()
    levels["feature"] = features[levels["feature"]]
    return dataclasses.replace(bins, features=features[bins.features], levels=levels)


def append_bins(bins: Bins, later: Sequence[Bins]) -> Bins:
    """Return the bins followed by the dense bins of later features."""
    if not later:
        return bins
    parts = [bins, *later]
    joined = dataclasses.replace(
        bins,
        features=np.concatenate([part.features for part in parts]),
        thresholds=np.concatenate([part.thresholds for part in parts]),
        levels=np.concatenate([part.levels for part in parts]),
        columns=namespace(bins.columns).concatenate([part.columns for part in parts]),
    )
    if not isinstance(joined, MixedBins):
        return joined
    zero_bins = (joined.thresholds[len(bins.features) :] <= 0).sum(axis=1).astype(np.uint8)
    return dataclasses.replace(
        joined,
        is_dense=np.append(joined.is_dense, np.ones(len(zero_bins), bool)),
        common_bins=np.append(joined.common_bins, zero_bins),
    )


def first_bins(bins: Bins, n_features: int) -> Bins:
    """Undo `append_bins`: return the bins of the first `n_features` features."""
    n_kept = int(np.searchsorted(bins.features, n_features))
    n_dropped = len(bins.features) - n_kept
    if not n_dropped:
        return bins
    first = dataclasses.replace(
        bins,
        features=bins.features[:n_kept],
        thresholds=bins.thresholds[:n_kept],
        levels=bins.levels[bins.levels["feature"] < n_features],
        columns=bins.columns[:-n_dropped],
    )
    if not isinstance(first, MixedBins):
        return first
    return dataclasses.replace(first, is_dense=first.is_dense[:n_kept], common_bins=first.common_bins[:n_kept])
