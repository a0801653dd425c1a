"""Where to cut each numeric feature: summarise every row, sort a sample, and cut."""

from collections.abc import Iterator

import numpy as np

from gpuboost.arrays import Array, to_host
from gpuboost.backends.protocol import Backend, Summary
from gpuboost.data.bins import LEVEL, Cuts, list_levels
from gpuboost.data.distinct import distinct_values
from gpuboost.data.parts import Part, Source
from gpuboost.data.spread import agreed_property
from gpuboost.data.tables import block_bytes
from gpuboost.data.targets import Targets
from gpuboost.formulas.cuts import DISTINCT_SLOTS, MAX_BINS
from gpuboost.hashing import random_bits
from gpuboost.params import MOST_BINS

SAMPLE_ROWS = 1 << 16
SAMPLED_PER_BIN = 64  # a larger sample where there are more than 1,024 bins
SORTED_VALUES = 1 << 22  # bounds the memory of one sort
STEPS_PER_WEIGHT = 16  # how finely the sample follows weights that are not whole
SUMMARISED_FEATURES = 1 << 16  # in one pass; a summary takes 8 KB for each
WIDE_PASSES = 8  # over this many, the distinct values held at once take no more than a byte a cell


class Cutter:
    """Chooses cuts that depend on the rows and their order, but not on how the source parts or stores them."""

    def __init__(self, source: Source, targets: Targets, max_bin: int | None, backend: Backend) -> None:
        self.source, self.targets, self.max_bin, self.backend = source, targets, max_bin, backend
        self.narrow_bins = min(max_bin or MAX_BINS, MAX_BINS)
        self.sample_size = max(SAMPLE_ROWS, SAMPLED_PER_BIN * (max_bin or 0))
        self.has_missing = np.zeros(source.heading.values.shape[1], bool)
        self.levels = [np.empty(0, LEVEL)]

    def cut(self, is_numeric: np.ndarray) -> Cuts:
        cuts: dict[int, np.ndarray] = {}
        for first in range(0, len(is_numeric), SUMMARISED_FEATURES):
            window = slice(first, first + SUMMARISED_FEATURES)
            cuts.update(self._cut_window(window, is_numeric[window]))
        return Cuts.in_columns(cuts, self.has_missing, np.concatenate(self.levels))

    @agreed_property
    def _sample(self) -> Part:
        return self.source.sample(_sample_rows(self.targets, self.sample_size, self.backend))

    def _cut_window(self, window: slice, is_numeric: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        backend, xp, first = self.backend, self.backend.xp, window.start
        summary = Summary.empty(len(is_numeric), xp)
        for part in self.source.parts():
            part.summarise(window, summary, self.narrow_bins)
        if self.targets.spread.is_shared:
            self._merge(summary)
        self.has_missing[window] = to_host(summary.has_missing)
        has_many = to_host(summary.n_distinct) > self.narrow_bins - self.has_missing[window]
        few, many = (first + np.flatnonzero(is_numeric & chosen) for chosen in (~has_many, has_many))

        most_values = min(SORTED_VALUES, block_bytes(backend) // 8)
        for features in _in_groups(few, most_values // DISTINCT_SLOTS):
            distinct = summary.distinct[backend.put(features - first)]
            yield from self._cut_narrowly(features, distinct)  # which sorts them
            self.levels.append(list_levels(features, to_host(distinct)[:, : MAX_BINS + 1]))
        if self.max_bin != self.narrow_bins:
            for features in _in_groups(many, len(self.has_missing) // WIDE_PASSES):
                yield from self._cut_widely(features.tolist())
        elif len(many):
            for features, values in self._sample.strips(many, DISTINCT_SLOTS, most_values):
                # A sample may have missed nearly all values of a mostly missing or zero column.
                if self._sample.n_rows == self.sample_size:
                    specimens = to_host(summary.specimens[backend.put(features - first)])  # CuPy would flush denormals
                    values = xp.concatenate([values, backend.put(specimens.astype(values.dtype))], axis=1)
                yield from self._cut_narrowly(features, xp.ascontiguousarray(values))

    def _merge(self, summary: Summary) -> None:
        """The values that a worker's summary holds change another's just as all of that worker's rows would."""
        backend, spread = self.backend, self.targets.spread
        has_missing = spread.add(to_host(summary.has_missing)) > 0
        for values in spread.gather(np.concatenate([to_host(summary.distinct).T, to_host(summary.specimens).T])):
            backend.summarise(backend.put(np.ascontiguousarray(values)), summary, self.narrow_bins)
        summary.has_missing[...] = backend.put(has_missing.astype(np.int32))  # empty slots are no missing values

    def _cut_narrowly(self, features: np.ndarray, values: Array) -> Iterator[tuple[int, np.ndarray]]:
        n_bins = self.backend.put((self.narrow_bins - self.has_missing[features]).astype(np.int32))
        for feature, cuts in zip(features, to_host(self.backend.choose_cuts(values, n_bins, MAX_BINS)), strict=True):
            yield int(feature), cuts[~np.isnan(cuts)]

    def _cut_widely(self, features: list[int]) -> Iterator[tuple[int, np.ndarray]]:
        """Cuts for more bins than a `Summary` can count values, so each feature is sorted whole."""
        backend, xp, spread = self.backend, self.backend.xp, self.targets.spread
        found: dict[int, list[Array]] = {feature: [] for feature in features}
        for part in self.source.parts():
            for feature, pieces in found.items():
                pieces.append(distinct_values(part.values_to_cut(feature, 0)))
        for feature in features:
            pieces = found.pop(feature)
            if spread.is_shared:
                own = to_host(distinct_values(xp.concatenate(pieces)))
                pieces = [backend.put(values) for values in spread.gather(own)]
            values = pieces[0] if len(pieces) == 1 else distinct_values(xp.concatenate(pieces))
            n_bins = MOST_BINS if self.max_bin is None else self.max_bin - int(self.has_missing[feature])
            if len(values) > n_bins:
                if self.max_bin is None:
                    raise ValueError(
                        f"max_bin=None allows {MOST_BINS} distinct values a feature, but "
                        f"{self.source.heading.describe(feature)} has {len(values)}. Set max_bin to a number."
                    )
                specimens = values[:: len(values) // n_bins] if self._sample.n_rows == self.sample_size else values[:0]
                values = xp.concatenate([self._sample.values_to_cut(feature, len(specimens)), specimens])
            n_bins = min(n_bins, len(values))
            chosen = backend.choose_cuts(values.reshape(1, -1), backend.put(np.array([n_bins], np.int32)), n_bins)
            cuts = to_host(chosen)[0]
            yield feature, cuts[~np.isnan(cuts)]


def _in_groups(features: np.ndarray, size: int) -> list[np.ndarray]:
    size = max(size, 1)
    return [features[first : first + size] for first in range(0, len(features), size)]


def _sample_rows(targets: Targets, size: int, backend: Backend) -> Array:
    """Draw rows in proportion to their weight, one from each equal stretch of the running total.

    A row of weight 3 covers what three rows would, so the two tables get the same sample.
    """
    xp, spread = backend.xp, targets.spread
    if targets.weights is None:
        sample = backend.put(spread.find(_spread_points(targets.n_total, size)))
    else:
        # Beyond a bin's worth, more weight would only crowd the other rows out of the sample.
        steps = xp.minimum(targets.weights, targets.heavy_weight * max(MAX_BINS, targets.n_total // 16))
        if not targets.weights_are_counts:
            steps = xp.ceil(steps * (2 * STEPS_PER_WEIGHT / min(targets.heavy_weight, 2)))
        running_total = xp.cumsum(steps.astype(np.int64))
        units = spread.divide(running_total)
        points = units.find(_spread_points(units.count(int(running_total[-1])), size))
        sample = xp.searchsorted(running_total, backend.put(points), side="right")
    return sample if targets.rows is None else targets.rows[sample]


def _spread_points(total: int, size: int) -> np.ndarray:
    """Ascending integers below `total`: all of them, or one at random from each of `size` stretches."""
    if total <= size:
        return np.arange(total)
    index = np.arange(size + 1)
    bounds = index * (total // size) + index * (total % size) // size
    return bounds[:-1] + (random_bits(index[:-1]) >> 1).astype(np.int64) % np.diff(bounds)
