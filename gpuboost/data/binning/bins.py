"""Numeric features as columns of one byte a value."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.data.binning.parts import Part
from gpuboost.data.input.tables import MAX_FEATURES, ROW_ALIGNMENT
from gpuboost.formulas.cuts import MAX_BINS, restore_row
from gpuboost.utils.arrays import Array, namespace, round_up
from gpuboost.utils.grid import Grid

STAND_IN_COLUMNS = 4096  # bounds the temporaries
LOWER_MAX_BIN = "Lower max_bin."
LEVEL = np.dtype([("feature", "i4"), ("rank", "i4"), ("value", "f8")])  # a value that has a bin to itself


class CutGroup(NamedTuple):
    """The thresholds of some features."""

    features: np.ndarray
    cuts: np.ndarray  # float64 (n_features, any), ascending, padded with NaN


@dataclasses.dataclass(frozen=True)
class Cuts:
    """A value's bin is the number of its column's thresholds at or below it.

    A feature with more than 256 bins has several adjacent columns, each with the next run of its thresholds. Together
    they offer the same splits in the same order. If a feature has missing values, each of its columns has -inf as its
    first threshold, which leaves bin 0 to them alone.
    """

    features: np.ndarray  # int32 (n_columns,), ascending
    thresholds: np.ndarray  # float64 (n_columns, 256), ascending, padded with NaN
    levels: np.ndarray  # LEVEL records, for the features with few values

    @staticmethod
    def in_columns(groups: Sequence[CutGroup], has_missing: np.ndarray, levels: np.ndarray) -> "Cuts":
        """From the thresholds of each numeric feature."""
        runs = [run for group in groups for run in _split_into_runs(group, has_missing)]
        features = np.concatenate([np.empty(0, np.int32), *(run.features for run in runs)]).astype(np.int32)
        check_column_count(len(features), LOWER_MAX_BIN)
        thresholds, start = np.full((len(features), MAX_BINS), np.nan), 0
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
        return self.thresholds[:, 0] == -np.inf

    @property
    def counts(self) -> np.ndarray:
        """The number of bins of each column."""
        return MAX_BINS + 1 - np.isnan(self.thresholds).sum(axis=1)

    @property
    def continues(self) -> np.ndarray:
        """Whether a column has the feature of the one before it."""
        return np.diff(self.features, prepend=-1) == 0

    @property
    def is_widened(self) -> bool:
        return bool(self.continues.any())

    @property
    def own_bins(self) -> np.ndarray:
        """Each column's first bin for values that no earlier column tells apart better."""
        return (self.continues * (1 + self.has_missing)).astype(np.int32)

    def stand_ins(self, dtype: np.dtype) -> np.ndarray:
        """A bin's one value if that is known, else its middle, or the inner edge of an outer one."""
        stand_ins, later = np.empty(self.thresholds.shape, dtype), np.flatnonzero(self.continues)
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
        stand_ins[columns, self.levels["rank"] + self.has_missing[columns]] = self.levels["value"]
        stand_ins[self.has_missing, 0] = np.nan
        stand_ins[later, shared_bins] = stand_ins[later - 1, -1]
        return stand_ins


@dataclasses.dataclass(frozen=True)
class Bins(Cuts):
    columns: Array  # uint8 (n_columns, n_rows rounded up to 32)

    def select(self, rows: Array) -> Self:
        xp = namespace(self.columns)
        padded = xp.concatenate([rows, xp.zeros(-len(rows) % ROW_ALIGNMENT, rows.dtype)])
        return dataclasses.replace(self, columns=xp.take(self.columns, padded, axis=1))

    def restore(self, rows: Array, n_features: int, dtype: np.dtype, backend: Backend) -> Array:
        """Values of shape (len(rows), n_features), whose numeric features have stand-ins for their bins."""
        values = backend.xp.empty((len(rows), n_features), dtype)
        if len(self.features):
            tables = map(backend.put, (self.features, self.own_bins, self.stand_ins(dtype)))
            arguments = rows, self.columns, *self.columns.shape, *tables, values, n_features
            backend.each(restore_row, Grid(len(rows), cost=len(self.features)), *arguments)
        return values


class BinWriter:
    """Bins dense parts, one after another."""

    def __init__(self, cuts: Cuts, n_rows: int, backend: Backend) -> None:
        self.cuts, self.backend, self.n_written = cuts, backend, 0
        self.columns = allocate_columns(len(cuts.features), n_rows, cuts.is_widened, LOWER_MAX_BIN, backend)
        self._placed: dict[np.dtype, tuple[Array, Array]] = {}

    def add(self, part: Part) -> None:
        backend, cuts, dtype = self.backend, self.cuts, part.table.dtype
        if not len(cuts.features):
            return
        if dtype not in self._placed:
            self._placed[dtype] = backend.put(cuts.features), backend.put(round_up(cuts.thresholds, dtype))
        for _, block in part.table.blocks(backend, part.rows, for_kernels=True):
            # Kernels begin at a whole sector, so the rows before the next one take a detour.
            if n_early := min(-self.n_written % ROW_ALIGNMENT, len(block)):
                sector = backend.xp.empty((len(cuts.features), ROW_ALIGNMENT), np.uint8)
                backend.assign_bins(block[:n_early], *self._placed[dtype], sector, 0)
                self.columns[:, self.n_written : self.n_written + n_early] = sector[:, :n_early]
            if n_early < len(block):
                backend.assign_bins(block[n_early:], *self._placed[dtype], self.columns, self.n_written + n_early)
            self.n_written += len(block)

    def finish(self) -> Bins:
        return Bins(self.cuts.features, self.cuts.thresholds, self.cuts.levels, self.columns)


def _split_into_runs(group: CutGroup, has_missing: np.ndarray) -> Iterator[CutGroup]:
    """Groups whose thresholds fit one column. In each, all features have missing values or none has."""
    for misses in (False, True):
        chosen, length = np.flatnonzero(has_missing[group.features] == misses), MAX_BINS - 1 - misses
        for start in range(0, group.cuts.shape[1], length):
            if start:
                chosen = chosen[~np.isnan(group.cuts[chosen, start])]
            if len(chosen):
                yield CutGroup(group.features[chosen], group.cuts[chosen, start : start + length])


def list_levels(features: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`values` has an ascending row for each feature, padded with NaN."""
    is_new = ~np.isnan(values)
    is_new[:, 1:] &= values[:, 1:] != values[:, :-1]
    rows = np.repeat(np.arange(len(values)), is_new.sum(axis=1))
    ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)
    return np.rec.fromarrays([features[rows], ranks, values[is_new] + 0.0], dtype=LEVEL)


def check_column_count(n_columns: int, advice: str) -> None:
    if n_columns > MAX_FEATURES:
        raise ValueError(f"The features need {n_columns} columns of 256 bins; the limit is {MAX_FEATURES}. {advice}")


def allocate_columns(n_columns: int, n_rows: int, is_widened: bool, advice: str, backend: Backend) -> Array:
    """Room for bins. If features have been widened to several columns, first check that a fit can hold them."""
    stride = -(-n_rows // ROW_ALIGNMENT) * ROW_ALIGNMENT
    if is_widened and (needed := 2 * n_columns * stride) > (
        room := backend.available_bytes(needed)
    ):  # a fit adds a copy
        raise MemoryError(
            f"{n_rows} rows in {n_columns} columns of 256 bins need {needed:,} bytes, but {backend.name} has room for "
            f"{room:,}. {advice}"
        )
    return backend.xp.empty((n_columns, stride), np.uint8)
