"""Where to cut each numeric feature: summarise every row, sort a sample, and cut."""

from collections.abc import Iterator

import numpy as np

from gpuboost.arrays import Array, to_host
from gpuboost.backends.protocol import Backend, Summary
from gpuboost.data.bins import Bins, assign_bins
from gpuboost.data.distinct import distinct_values
from gpuboost.data.tables import Table, beside
from gpuboost.data.targets import Targets
from gpuboost.formulas.cuts import DISTINCT_SLOTS, MAX_BINS
from gpuboost.hashing import random_bits
from gpuboost.params import MOST_BINS

SAMPLE_ROWS = 1 << 16
SAMPLED_PER_BIN = 64  # a larger sample where there are more than 1,024 bins
SORTED_VALUES = 1 << 22  # bounds the memory of one sort
STEPS_PER_WEIGHT = 16  # how finely the sample follows weights that are not whole


def bin_table(
    table: Table, rows: Array | None, is_numeric: np.ndarray, targets: Targets, max_bin: int | None, backend: Backend
) -> Bins:
    """Bin the numeric features. `rows` is `targets.rows`, where the table lives."""
    xp, narrow_bins = backend.xp, min(max_bin or MAX_BINS, MAX_BINS)
    summary = Summary.empty(len(is_numeric), xp)
    for _, block in table.blocks(backend, rows):
        backend.summarise(block, summary, narrow_bins)
    has_missing = to_host(summary.has_missing).astype(bool)
    n_bins = (narrow_bins - has_missing).astype(np.int32)
    has_many = to_host(summary.n_distinct) > n_bins
    cuts: dict[int, np.ndarray] = {}

    def cut(features: np.ndarray, values: Array) -> None:
        chosen = to_host(backend.choose_cuts(values, backend.put(n_bins[features]), MAX_BINS))
        cuts.update(zip(features.tolist(), chosen, strict=True))

    for _, features in _in_batches(is_numeric & ~has_many, SORTED_VALUES // DISTINCT_SLOTS):
        cut(features, summary.distinct[backend.put(features)])
    has_many &= is_numeric
    if has_many.any() and max_bin != narrow_bins:
        cuts |= _cut_widely(table, rows, has_many, has_missing, targets, max_bin, backend)
    elif has_many.any():
        sample = beside(_sample_rows(targets, SAMPLE_ROWS, backend), table.values)
        for window, features in _in_batches(has_many, max(SORTED_VALUES // len(sample), 1)):
            values = table.prepare(table.values[:, window][sample], backend).T[backend.put(features - window.start)]
            if len(sample) == SAMPLE_ROWS:  # it may have missed nearly all values of a mostly missing or zero column
                specimens = to_host(summary.specimens[backend.put(features)])  # CuPy's cast would flush denormals
                values = xp.concatenate([values, backend.put(specimens.astype(table.dtype))], axis=1)
            cut(features, xp.ascontiguousarray(values))
    return assign_bins(table, rows, cuts, has_missing, backend)


def _cut_widely(
    table: Table,
    rows: Array | None,
    is_chosen: np.ndarray,
    has_missing: np.ndarray,
    targets: Targets,
    max_bin: int | None,
    backend: Backend,
) -> dict[int, np.ndarray]:
    """Cuts for more bins than a `Summary` can count values, so each feature is sorted whole."""
    sample_size = max(SAMPLE_ROWS, SAMPLED_PER_BIN * (max_bin or 0))
    sample = beside(_sample_rows(targets, sample_size, backend), table.values)
    cuts = {}
    for feature in np.flatnonzero(is_chosen).tolist():
        values = distinct_values(table.column(feature, backend, rows))
        n_bins = MOST_BINS if max_bin is None else max_bin - int(has_missing[feature])
        if len(values) > n_bins:
            if max_bin is None:
                raise ValueError(
                    f"max_bin=None allows {MOST_BINS} distinct values a feature, but {table.describe(feature)} has "
                    f"{len(values)}. Set max_bin to a number."
                )
            specimens = values[:: len(values) // n_bins] if len(sample) == sample_size else values[:0]
            values = backend.xp.concatenate([table.column(feature, backend, sample), specimens])
        n_bins = min(n_bins, len(values))
        chosen = backend.choose_cuts(values.reshape(1, -1), backend.put(np.array([n_bins], np.int32)), n_bins)
        cuts[feature] = to_host(chosen)[0]
    return cuts


def _in_batches(is_chosen: np.ndarray, width: int) -> Iterator[tuple[slice, np.ndarray]]:
    """Windows of neighbouring features, each with the chosen ones in it."""
    for first in range(0, len(is_chosen), width):
        window = slice(first, first + width)
        if is_chosen[window].any():
            yield window, first + np.flatnonzero(is_chosen[window])


def _sample_rows(targets: Targets, size: int, backend: Backend) -> Array:
    """Draw rows in proportion to their weight, one from each equal stretch of the running total.

    A row of weight 3 covers what three rows would, so the two tables get the same sample.
    """
    xp = backend.xp
    if targets.weights is None:
        sample = backend.put(_spread_points(len(targets), size))
    else:
        # Beyond a bin's worth, more weight would only crowd the other rows out of the sample.
        steps = xp.minimum(targets.weights, targets.heavy_weight * max(MAX_BINS, len(targets) // 16))
        if not targets.weights_are_counts:
            steps = xp.ceil(steps * (2 * STEPS_PER_WEIGHT / min(targets.heavy_weight, 2)))
        running_total = xp.cumsum(steps.astype(np.int64))
        points = _spread_points(int(running_total[-1]), size)
        sample = xp.searchsorted(running_total, backend.put(points), side="right")
    return sample if targets.rows is None else targets.rows[sample]


def _spread_points(total: int, size: int) -> np.ndarray:
    """Ascending integers below `total`: all of them, or one at random from each of `size` stretches."""
    if total <= size:
        return np.arange(total)
    index = np.arange(size + 1)
    bounds = index * (total // size) + index * (total % size) // size
    return bounds[:-1] + (random_bits(index[:-1]) >> 1).astype(np.int64) % np.diff(bounds)
