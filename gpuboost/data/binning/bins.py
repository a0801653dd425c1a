"""The thresholds of numeric features, and dense features as columns of one-byte bins."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.data.binning.parts import Part
from gpuboost.data.input.tables import MAX_FEATURES, ROW_ALIGNMENT
from gpuboost.formulas.cuts import MAX_BINS, restore_row
from gpuboost.utils.arrays import Array, ceil_div, namespace, round_up
from gpuboost.utils.grid import Grid

STAND_IN_COLUMNS = 4096  # bounds the temporaries
MANY_COLUMNS = 32  # of one feature, from which `BinWriter` gives it a new pass over the rows
LOWER_MAX_BIN = "Lower max_bin."
LEVEL = np.dtype([("feature", "i4"), ("position", "i4"), ("value", "f8")])  # a value that has a bin to itself


class CutGroup(NamedTuple):
    """The thresholds of some features."""

    features: np.ndarray
    cuts: np.ndarray  # float64 (n_features, any), ascending, padded with NaN


@dataclasses.dataclass(frozen=True)
class Cuts:
    """The thresholds of all numeric features. A value's bin is the number of its column's thresholds at or below it.

    A feature with more than 256 bins is *widened*: it has several adjacent columns, each with the next run of its
    thresholds. Together they offer the same splits in the same order. If a feature has missing values, each of its
    columns has -inf as its first threshold, which leaves bin 0 to them alone.
    """

    features: np.ndarray  # int32 (n_columns,), ascending
    thresholds: np.ndarray  # float64 (n_columns, 256), ascending, padded with NaN
    levels: np.ndarray  # LEVEL records, for the features with few values

    @staticmethod
    def in_columns(groups: Sequence[CutGroup], has_missing: np.ndarray, levels: np.ndarray) -> "Cuts":
        """Lay out each numeric feature's thresholds in as many columns as they need.

        `has_missing` has shape (n_features,). `levels` is the result of `list_levels`.
        """
        runs = [run for group in groups for run in _split_into_runs(group, has_missing)]
        features = np.concatenate([np.empty(0, np.int32), *(run.features for run in runs)]).astype(np.int32)
        check_column_count(len(features), LOWER_MAX_BIN)
        thresholds = np.full((len(features), MAX_BINS), np.nan)
        start = 0
        places = np.argsort(features, kind="stable").argsort()  # a feature's runs stay in their order
        for run in runs:
            first = int(has_missing[run.features[0]])
            thresholds[places[start : start + len(run.features)], first : first + run.cuts.shape[1]] = run.cuts
            start += len(run.features)
        features.sort()
        thresholds[has_missing[features], 0] = -np.inf
        return Cuts(features, thresholds, levels)

    @property
    def has_missing(self) -> np.ndarray:
        """Whether each column keeps bin 0 for missing values."""
        return self.thresholds[:, 0] == -np.inf

    @property
    def counts(self) -> np.ndarray:
        """The number of bins of each column."""
        return MAX_BINS + 1 - np.isnan(self.thresholds).sum(axis=1)

    @property
    def continues(self) -> np.ndarray:
        """Whether each column has the same feature as the one before it."""
        return np.diff(self.features, prepend=-1) == 0

    @property
    def is_widened(self) -> bool:
        """Whether some feature has several columns."""
        return bool(self.continues.any())

    @property
    def own_bins(self) -> np.ndarray:
        """Each column's first bin for values that no earlier column tells apart better."""
        return np.where(self.continues, 1 + self.has_missing, 0).astype(np.int32)

    def stand_ins(self, dtype: np.dtype) -> np.ndarray:
        """Return a representative value for each bin, of shape (n_columns, 256).

        It is the bin's only value if that is known. Otherwise it is the bin's middle, or the inner edge of an outer
        bin.
        """
        stand_ins = np.empty(self.thresholds.shape, dtype)
        later = np.flatnonzero(self.continues)
        shared_bins = self.has_missing[later].astype(int)  # each is also the last bin of the column before
        last_edges = np.full(len(stand_ins), np.nan)
        last_edges[later - 1] = self.thresholds[later, shared_bins]
        for first in range(0, len(stand_ins), STAND_IN_COLUMNS):
            window = slice(first, first + STAND_IN_COLUMNS)
            upper = round_up(self.thresholds[window], dtype)
            lower = np.roll(upper, 1, axis=1)
            upper[:, -1] = round_up(last_edges[window], dtype)
            with np.errstate(all="ignore"):
                middle = lower / 2 + upper / 2
                is_lowest = ~(lower > -np.inf)
                edge = np.where(is_lowest, np.nextafter(upper, dtype.type(-np.inf)), lower)
            inside = np.where((lower <= middle) & (middle < upper) & ~is_lowest, middle, edge)
            stand_ins[window] = np.where(np.isnan(inside), 0, inside)  # the only value of a constant feature
        columns = np.searchsorted(self.features, self.levels["feature"])
        stand_ins[columns, self.levels["position"] + self.has_missing[columns]] = self.levels["value"]
        stand_ins[self.has_missing, 0] = np.nan
        stand_ins[later, shared_bins] = stand_ins[later - 1, -1]
        return stand_ins


@dataclasses.dataclass(frozen=True)
class Bins(Cuts):
    """Binned rows, with the thresholds that made them."""

    columns: Array  # uint8 (n_columns, n_rows rounded up to 32)

    def select(self, rows: Array) -> Self:
        """Return the bins of these rows."""
        xp = namespace(self.columns)
        padded = xp.concatenate([rows, xp.zeros(-len(rows) % ROW_ALIGNMENT, rows.dtype)])
        return dataclasses.replace(self, columns=xp.take(self.columns, padded, axis=1))

    def restore(self, rows: Array, n_features: int, dtype: np.dtype, backend: Backend) -> Array:
        """Return values of shape (len(rows), n_features) that fall in these rows' bins.

        Numeric features get their bins' `stand_ins`. The other features are left for the caller to fill.
        """
        values = backend.xp.empty((len(rows), n_features), dtype)
        if len(self.features):
            tables = map(backend.put, (self.features, self.own_bins, self.stand_ins(dtype)))
            arguments = rows, self.columns, *self.columns.shape, *tables, values, n_features
            backend.each(restore_row, Grid(len(rows), cost=len(self.features)), *arguments)
        return values


class BinWriter:
    """Bins dense parts: `add` each in order, and then `finish`."""

    def __init__(self, cuts: Cuts, n_rows: int, backend: Backend) -> None:
        self.cuts, self.backend = cuts, backend
        self.n_written = 0
        self.columns = allocate_columns(len(cuts.features), n_rows, cuts.is_widened, LOWER_MAX_BIN, backend)
        self._placed: dict[np.dtype, tuple[Array, Array]] = {}
        # A feature of many columns starts a group, so that the thresholds which a block of rows meets stay in cache.
        _, firsts, widths = np.unique(cuts.features, return_index=True, return_counts=True)
        starts = {0, *firsts[widths >= MANY_COLUMNS].tolist()}
        self._groups = list(itertools.starmap(slice, itertools.pairwise([*sorted(starts), len(cuts.features)])))

    def add(self, part: Part) -> None:
        """Bin a part's rows, and write them after those so far."""
        backend, cuts, dtype = self.backend, self.cuts, part.table.dtype
        if not len(cuts.features):
            return
        if dtype not in self._placed:
            self._placed[dtype] = backend.put(cuts.features), backend.put(round_up(cuts.thresholds, dtype))
        for _, block in part.table.blocks(backend, part.rows, for_kernels=True):
            # Kernels begin at a whole sector, so the rows before the next one take a detour.
            if n_early := min(-self.n_written % ROW_ALIGNMENT, len(block)):
                sector = backend.xp.empty((len(cuts.features), ROW_ALIGNMENT), np.uint8)
                self._assign(block[:n_early], sector, 0)
                self.columns[:, self.n_written : self.n_written + n_early] = sector[:, :n_early]
            if n_early < len(block):
                self._assign(block[n_early:], self.columns, self.n_written + n_early)
            self.n_written += len(block)

    def _assign(self, block: Array, columns: Array, first_row: int) -> None:
        features, thresholds = self._placed[block.dtype]
        for group in self._groups:
            self.backend.assign_bins(block, features[group], thresholds[group], columns[group], first_row)

    def finish(self) -> Bins:
        return Bins(self.cuts.features, self.cuts.thresholds, self.cuts.levels, self.columns)


def _split_into_runs(group: CutGroup, has_missing: np.ndarray) -> Iterator[CutGroup]:
    """Split a group into groups whose thresholds fit one column.

    In each of them, either all features have missing values or none has.
    """
    for with_missing in (False, True):
        chosen = np.flatnonzero(has_missing[group.features] == with_missing)
        length = MAX_BINS - 2 if with_missing else MAX_BINS - 1
        for start in range(0, group.cuts.shape[1], length):
            if start:
                chosen = chosen[~np.isnan(group.cuts[chosen, start])]
            if len(chosen):
                yield CutGroup(group.features[chosen], group.cuts[chosen, start : start + length])


def list_levels(features: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return a `LEVEL` record for each distinct value of these features.

    `values` has an ascending row for each feature, padded with NaN.
    """
    is_new = ~np.isnan(values)
    is_new[:, 1:] &= values[:, 1:] != values[:, :-1]
    rows = np.repeat(np.arange(len(values)), is_new.sum(axis=1))
    positions = np.arange(len(rows)) - np.searchsorted(rows, rows)
    return np.rec.fromarrays([features[rows], positions, values[is_new] + 0.0], dtype=LEVEL)


def check_column_count(n_columns: int, advice: str) -> None:
    if n_columns > MAX_FEATURES:
        raise ValueError(f"The features need {n_columns} columns of 256 bins; the limit is {MAX_FEATURES}. {advice}")


def allocate_columns(n_columns: int, n_rows: int, is_widened: bool, advice: str, backend: Backend) -> Array:
    """Allocate uninitialised bins. If features are widened, first check that a fit has the memory for them."""
    stride = ceil_div(n_rows, ROW_ALIGNMENT) * ROW_ALIGNMENT
    needed = 2 * n_columns * stride  # a fit adds a copy
    if is_widened and (room := backend.available_bytes(needed)) < needed:
        raise MemoryError(
            f"{n_rows} rows in {n_columns} columns of 256 bins need {needed:,} bytes, but {backend.name} has room for "
            f"{room:,}. {advice}"
        )
    return backend.xp.empty((n_columns, stride), np.uint8)
