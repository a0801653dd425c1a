"""Numeric features as columns of one byte a value."""

import dataclasses

import numpy as np

from gpuboost.arrays import Array, namespace, round_up
from gpuboost.backends.protocol import Backend
from gpuboost.data.tables import MAX_FEATURES, ROW_ALIGNMENT, Table
from gpuboost.formulas.cuts import MAX_BINS, restore_row
from gpuboost.grid import Grid


@dataclasses.dataclass(frozen=True)
class Bins:
    """A value's bin is the number of its column's thresholds at or below it.

    A feature with more than 256 bins has several adjacent columns, each with the next run of its thresholds. Together
    they offer the same splits in the same order. If a feature has missing values, each of its columns has -inf as its
    first threshold, which leaves bin 0 to them alone.
    """

    features: np.ndarray  # int32 (n_columns,), ascending
    thresholds: np.ndarray  # float64 (n_columns, 256), ascending, padded with NaN
    columns: Array  # uint8 (n_columns, n_rows rounded up to 32)

    @property
    def has_missing(self) -> np.ndarray:
        return self.thresholds[:, 0] == -np.inf

    @property
    def counts(self) -> np.ndarray:
        """The number of bins of each column."""
        return MAX_BINS + 1 - np.isnan(self.thresholds).sum(axis=1)

    def select(self, rows: Array) -> "Bins":
        xp = namespace(self.columns)
        padded = xp.concatenate([rows, xp.zeros(-len(rows) % ROW_ALIGNMENT, rows.dtype)])
        return dataclasses.replace(self, columns=xp.take(self.columns, padded, axis=1))

    def restore(self, rows: Array, values: Array, backend: Backend) -> None:
        """Fill the numeric features of `values`, of shape (len(rows), n_features), with stand-ins for their bins."""
        if len(self.features):
            continues = np.diff(self.features, prepend=-1) == 0
            own_bins = (continues * (1 + self.has_missing)).astype(np.int32)
            tables = map(backend.put, (self.features, own_bins, self._stand_ins(continues, values.dtype)))
            arguments = rows, self.columns, *self.columns.shape, *tables, values, values.shape[1]
            backend.each(restore_row, Grid(len(rows), cost=len(self.features)), *arguments)

    def _stand_ins(self, continues: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """The middle of each bin, or the inner edge of an outer one."""
        upper = round_up(self.thresholds, dtype)
        lower = np.roll(upper, 1, axis=1)
        later = np.flatnonzero(continues)
        upper[later - 1, -1] = upper[later, self.has_missing[later].astype(int)]
        with np.errstate(all="ignore"):
            middle = lower / 2 + upper / 2
            is_lowest = ~(lower > -np.inf)
            edge = np.where(is_lowest, np.nextafter(upper, dtype.type(-np.inf)), lower)
        stand_ins = np.where((lower <= middle) & (middle < upper) & ~is_lowest, middle, edge)
        stand_ins[np.isnan(stand_ins)] = 0  # the only value of a constant feature
        stand_ins[self.has_missing, 0] = np.nan
        return stand_ins


def assign_bins(
    table: Table, rows: Array | None, cuts: dict[int, np.ndarray], has_missing: np.ndarray, backend: Backend
) -> Bins:
    """Bin the features that have `cuts`, which are padded with NaN."""
    runs = []
    for feature in sorted(cuts):
        real, length = cuts[feature][~np.isnan(cuts[feature])], MAX_BINS - 1 - int(has_missing[feature])
        runs += [(feature, real[start : start + length]) for start in range(0, max(len(real), 1), length)]
    n_rows = len(table.values if rows is None else rows)
    columns = allocate_columns(len(runs), n_rows, len(runs) > len(cuts), "Lower max_bin.", backend)
    features = np.array([feature for feature, _ in runs], np.int32)
    thresholds = np.full((len(runs), MAX_BINS), np.nan)
    thresholds[has_missing[features], 0] = -np.inf
    for row, (feature, run) in zip(thresholds, runs, strict=True):
        row[int(has_missing[feature]) :][: len(run)] = run

    if runs:
        placed = backend.put(features), backend.put(round_up(thresholds, table.dtype))
        for start, block in table.blocks(backend, rows):
            backend.assign_bins(block, *placed, columns, start)
    return Bins(features, thresholds, columns)


def allocate_columns(n_columns: int, n_rows: int, is_widened: bool, advice: str, backend: Backend) -> Array:
    """Room for bins. If features have been widened to several columns, first check that a fit can hold them."""
    stride = -(-n_rows // ROW_ALIGNMENT) * ROW_ALIGNMENT
    if n_columns > MAX_FEATURES:
        raise ValueError(f"The features need {n_columns} columns of 256 bins; the limit is {MAX_FEATURES}. {advice}")
    if is_widened and (needed := 2 * n_columns * stride) > (room := backend.room()):  # a fit adds a copy by rows
        raise MemoryError(
            f"{n_rows} rows in {n_columns} columns of 256 bins need {needed:,} bytes, but {backend.name} has room for "
            f"{room:,}. {advice}"
        )
    return backend.xp.empty((n_columns, stride), np.uint8)
