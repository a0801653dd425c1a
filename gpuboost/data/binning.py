"""From a table to one byte a value: summarise every row, sort a sample, cut, and bin."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpuboost.arrays import Array, round_up, to_host
from gpuboost.backends.protocol import Backend, Summary
from gpuboost.data.tables import ROW_ALIGNMENT, Table, beside
from gpuboost.data.targets import Targets
from gpuboost.formulas.cuts import DISTINCT_SLOTS, MAX_BINS
from gpuboost.hashing import random_bits

SAMPLE_ROWS = 1 << 16
SORTED_VALUES = 1 << 22  # bounds the memory of one sort
STEPS_PER_WEIGHT = 16  # how finely the sample follows weights that are not whole


@dataclass(frozen=True)
class Bins:
    """A value's bin is the number of its feature's thresholds at or below it.

    A feature with missing values has -inf as its first threshold, which leaves bin 0 to them alone.
    """

    thresholds: np.ndarray  # float64 (n_features, 256), ascending, padded with NaN
    columns: Array  # uint8 (n_features, n_rows rounded up to 32)

    @property
    def has_missing(self) -> np.ndarray:
        return self.thresholds[:, 0] == -np.inf

    @property
    def counts(self) -> np.ndarray:
        """The number of bins of each feature."""
        return MAX_BINS + 1 - np.isnan(self.thresholds).sum(axis=1)


def bin_table(table: Table, targets: Targets, max_bin: int, backend: Backend) -> Bins:
    n_features = table.values.shape[1]
    rows = None if targets.rows is None else beside(targets.rows, table.values)
    summary = Summary.empty(n_features, backend.xp)
    for _, block in table.blocks(backend, rows):
        backend.summarise(block, summary, max_bin)
    thresholds = _choose_thresholds(table, targets, summary, max_bin, backend)

    rounded = backend.put(round_up(thresholds, table.dtype))
    columns = backend.xp.empty((n_features, -(-len(targets) // ROW_ALIGNMENT) * ROW_ALIGNMENT), np.uint8)
    for start, block in table.blocks(backend, rows):
        backend.assign_bins(block, rounded, columns, start)
    return Bins(thresholds, columns)


def _choose_thresholds(table: Table, targets: Targets, summary: Summary, max_bin: int, backend: Backend) -> np.ndarray:
    xp = backend.xp
    has_missing = to_host(summary.has_missing).astype(bool)
    n_bins = (max_bin - has_missing).astype(np.int32)
    has_many = to_host(summary.n_distinct) > n_bins
    cuts = np.empty((len(n_bins), MAX_BINS))

    def cut(features: np.ndarray, values: Array) -> None:
        cuts[features] = to_host(backend.choose_cuts(values, backend.put(n_bins[features])))

    for _, features in _in_batches(~has_many, SORTED_VALUES // DISTINCT_SLOTS):
        cut(features, summary.distinct[backend.put(features)])
    if has_many.any():
        sample = beside(_sample_rows(targets, backend), table.values)
        for window, features in _in_batches(has_many, max(SORTED_VALUES // len(sample), 1)):
            values = table.prepare(table.values[:, window][sample], backend).T[backend.put(features - window.start)]
            if len(sample) == SAMPLE_ROWS:  # it may have missed nearly all values of a mostly missing or zero column
                specimens = to_host(summary.specimens[backend.put(features)])  # CuPy's cast would flush denormals
                values = xp.concatenate([values, backend.put(specimens.astype(table.dtype))], axis=1)
            cut(features, xp.ascontiguousarray(values))

    cuts[has_missing, 1:] = cuts[has_missing, :-1]
    cuts[has_missing, 0] = -np.inf
    return cuts


def _in_batches(is_chosen: np.ndarray, width: int) -> Iterator[tuple[slice, np.ndarray]]:
    """Windows of neighbouring features, each with the chosen ones in it."""
    for first in range(0, len(is_chosen), width):
        window = slice(first, first + width)
        if is_chosen[window].any():
            yield window, first + np.flatnonzero(is_chosen[window])


def _sample_rows(targets: Targets, backend: Backend) -> Array:
    """Draw rows in proportion to their weight, one from each equal stretch of the running total.

    A row of weight 3 covers what three rows would, so the two tables get the same sample.
    """
    xp = backend.xp
    if targets.weights is None:
        sample = backend.put(_spread_points(len(targets)))
    else:
        # Beyond a bin's worth, more weight would only crowd the other rows out of the sample.
        steps = xp.minimum(targets.weights, targets.heavy_weight * max(MAX_BINS, len(targets) // 16))
        if not targets.weights_are_counts:
            steps = xp.ceil(steps * (2 * STEPS_PER_WEIGHT / min(targets.heavy_weight, 2)))
        running_total = xp.cumsum(steps.astype(np.int64))
        sample = xp.searchsorted(running_total, backend.put(_spread_points(int(running_total[-1]))), side="right")
    return sample if targets.rows is None else targets.rows[sample]


def _spread_points(total: int) -> np.ndarray:
    """Ascending integers below `total`: all of them, or one at random from each of `SAMPLE_ROWS` stretches."""
    if total <= SAMPLE_ROWS:
        return np.arange(total)
    index = np.arange(SAMPLE_ROWS + 1)
    bounds = index * (total // SAMPLE_ROWS) + index * (total % SAMPLE_ROWS) // SAMPLE_ROWS
    return bounds[:-1] + (random_bits(index[:-1]) >> 1).astype(np.int64) % np.diff(bounds)
