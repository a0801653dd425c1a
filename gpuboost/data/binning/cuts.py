"""Chooses the thresholds of each numeric feature.

One pass over all rows summarises each feature: whether it has missing values, and its distinct values if they are few.
A feature with few values is cut between all of them. Any other is cut at the quantiles of a weighted sample of the
rows. "Narrow" cuts fit one column of 256 bins; "wide" ones are for a larger `max_bin`.
"""

import functools
import itertools
from collections.abc import Callable, Iterator

import numpy as np

from gpuboost.backends.casting import convert_exactly, copy_exactly
from gpuboost.backends.protocol import Backend, Summary
from gpuboost.data.binning.bins import LEVEL, CutGroup, Cuts, list_levels
from gpuboost.data.binning.parts import Part, Source, WholeTable
from gpuboost.data.input.distinct import distinct_by_line
from gpuboost.data.input.tables import chunk_values
from gpuboost.data.targets import Targets
from gpuboost.formulas.cuts import DISTINCT_SLOTS, MAX_BINS
from gpuboost.params import MAX_FEATURE_BINS
from gpuboost.utils.arrays import Array, namespace, to_host
from gpuboost.utils.hashing import random_bits
from gpuboost.utils.rounding import move_to_edges

SAMPLE_ROWS = 1 << 16
SAMPLED_PER_BIN = 64  # a larger sample where there are more than 1,024 bins
STEPS_PER_WEIGHT = 16  # how finely the sample follows weights that are not whole
SUMMARISED_FEATURES = 1 << 16  # in one pass; a summary takes 8 KB for each
WHOLE_TABLE_FEATURES = 1 << 11  # the same, where another pass costs nothing
WIDE_PASSES = 8  # over this many, the distinct values held at once take no more than a byte a cell

PendingCuts = tuple[np.ndarray, Callable[[], np.ndarray]]  # a `CutGroup` whose cuts are on their way to the host


class Cutter:
    """Chooses cuts that depend on the rows and their order, but not on how the source divides or stores them."""

    def __init__(self, source: Source, targets: Targets, max_bin: int | None, backend: Backend) -> None:
        self.source, self.targets, self.max_bin, self.backend = source, targets, max_bin, backend
        self.narrow_bins = min(max_bin or MAX_BINS, MAX_BINS)
        self.sample_size = max(SAMPLE_ROWS, SAMPLED_PER_BIN * (max_bin or 0))
        self.has_missing = np.zeros(source.header.values.shape[1], bool)
        self._is_sampled = np.zeros_like(self.has_missing)  # cut at quantiles, not between all its values
        self.levels = [np.empty(0, LEVEL)]

    def cut(self, is_numeric: np.ndarray) -> Cuts:
        """Return the cuts of the features that the mask `is_numeric` selects, and fill in `has_missing`. Collective."""
        groups: list[CutGroup] = []
        width = WHOLE_TABLE_FEATURES if isinstance(self.source, WholeTable) else SUMMARISED_FEATURES
        for first in range(0, len(is_numeric), width):
            window = slice(first, first + width)
            groups += self._cut_window(window, is_numeric[window])
        return Cuts.in_columns(groups, self.has_missing, np.concatenate(self.levels))

    @functools.cached_property
    def _sample(self) -> Part:
        """The sample of the rows, drawn on first use. Collective."""
        return self.source.sample(_sample_rows(self.targets, self.sample_size, self.backend))

    def _cut_window(self, window: slice, is_numeric: np.ndarray) -> list[CutGroup]:
        """Summarise and cut a range of features. Collective.

        The host waits for a GPU twice: to learn which features have few values, and for the cuts.
        """
        backend, first = self.backend, window.start
        summary = Summary.empty(len(is_numeric), backend.xp)
        for part in self.source.parts():
            part.summarise(window, summary, self.narrow_bins)
        if self.targets.row_layout.is_distributed:
            self._allgather_summary(summary)
        self.has_missing[window], n_distinct = to_host(backend.xp.stack([summary.has_missing, summary.n_distinct]))
        has_many = n_distinct > self.narrow_bins - self.has_missing[window]
        few = first + np.flatnonzero(is_numeric & ~has_many)
        many = first + np.flatnonzero(is_numeric & has_many)

        cuts, levels = [], []
        for features in _in_groups(few, chunk_values(backend, len(few) * DISTINCT_SLOTS) // DISTINCT_SLOTS):
            distinct = summary.distinct[backend.put(features - first)]
            cuts.append(self._cut_narrowly(features, distinct))  # which sorts them
            levels.append((features, backend.fetch(distinct)))
        if self.max_bin != self.narrow_bins:
            for features in _in_groups(many, max(len(self.has_missing) // WIDE_PASSES, self._count_cheap_features())):
                cuts += self._cut_widely(features)
        elif len(many):
            cuts += self._cut_sample(many, summary.min_hash_sample, first)
        backend.wait()
        self.levels += [list_levels(features, fetched()[:, : MAX_BINS + 1]) for features, fetched in levels]
        groups = [CutGroup(features, fetched().copy()) for features, fetched in cuts]
        if self.source.header.dtype == np.float64:
            for features, thresholds in groups:
                is_sampled = self._is_sampled[features]
                if is_sampled.any():
                    quantiles = thresholds[is_sampled]
                    move_to_edges(quantiles)
                    thresholds[is_sampled] = quantiles
        return groups

    def _allgather_summary(self, summary: Summary) -> None:
        """Merge all workers' summaries into this one.

        The values that a worker's summary holds change another's just as all of that worker's rows would.
        """
        backend, row_layout = self.backend, self.targets.row_layout
        has_missing = row_layout.global_sum(to_host(summary.has_missing)) > 0
        local_values = np.concatenate([to_host(summary.distinct).T, to_host(summary.min_hash_sample).T])
        for values in row_layout.allgather(local_values):
            backend.summarise(backend.put(np.ascontiguousarray(values)), summary, self.narrow_bins)
        summary.has_missing[...] = backend.put(has_missing.astype(np.int32))  # empty slots are no missing values

    def _cut_sample(self, features: np.ndarray, min_hash_sample: Array, first: int) -> Iterator[PendingCuts]:
        """Cut features at the quantiles of a sample of the rows. Collective.

        `min_hash_sample` has a sample of each feature's distinct values, beginning with the feature `first`.
        """
        backend, sample = self.backend, self._sample
        self._is_sampled[features] = True
        max_values = chunk_values(backend, len(self.has_missing) * sample.n_rows)
        for group, values in sample.strips(features, DISTINCT_SLOTS, max_values):
            if sample.n_rows == self.sample_size:  # it may have missed nearly all values of a mostly empty column
                rare = convert_exactly(min_hash_sample[backend.put(group - first)], values.dtype)
                values = backend.xp.concatenate([values, rare], axis=1)
            yield self._cut_narrowly(group, backend.xp.ascontiguousarray(values))

    def _cut_narrowly(self, features: np.ndarray, values: Array) -> PendingCuts:
        return self._cut_lines(features, values, self.narrow_bins - self.has_missing[features])

    def _cut_lines(self, features: np.ndarray, values: Array, n_bins: np.ndarray) -> PendingCuts:
        """Sort a line of values for each feature, in place, and cut it."""
        backend = self.backend
        backend.sort_rows(values)
        cuts = backend.choose_cuts(values, backend.put(n_bins.astype(np.int32)), int(n_bins.max()))
        return features, backend.fetch(cuts)

    def _count_cheap_features(self) -> int:
        """Return how many whole columns every worker can hold at once, whatever the table's width. Collective."""
        return min(self.targets.row_layout.allgather(self.backend.chunk_values)) // self.targets.n_total

    def _cut_widely(self, features: np.ndarray) -> Iterator[PendingCuts]:
        """Cut features into more bins than a `Summary` can count values, by sorting each whole column. Collective."""
        distinct = self._find_distinct(features)
        max_bins = MAX_FEATURE_BINS if self.max_bin is None else self.max_bin - self.has_missing[features]
        n_distinct = np.array([len(values) for values in distinct])
        n_bins = np.minimum(max_bins, n_distinct)
        self._is_sampled[features] = n_bins < n_distinct
        n_sampled = self._sample.n_rows if self.max_bin and (n_bins < n_distinct).any() else 0
        longest = n_sampled + 2 * int(n_bins.max())
        group_size = chunk_values(self.backend, longest * len(features)) // longest
        for group in _in_groups(np.arange(len(features)), group_size):
            lines = [self._values_to_cut(int(features[index]), distinct[index], int(n_bins[index])) for index in group]
            yield self._cut_lines(features[group], _pad_lines(lines), n_bins[group])

    def _find_distinct(self, features: np.ndarray) -> list[Array]:
        """Return the distinct values of each feature, in all parts of all workers. Collective."""
        backend, row_layout = self.backend, self.targets.row_layout
        found: dict[int, list[Array]] = {feature: [] for feature in features.tolist()}
        for part in self.source.parts():
            for group, lines in part.strips(features, 0, chunk_values(backend, len(self.has_missing) * part.n_rows)):
                for feature, values in zip(group.tolist(), distinct_by_line(lines, backend), strict=True):
                    found[feature].append(values)
        distinct = self._unite(list(found.values()))
        if row_layout.is_distributed:
            by_worker = row_layout.allgather([to_host(values) for values in distinct])
            distinct = self._unite([list(map(backend.put, pieces)) for pieces in zip(*by_worker, strict=True)])
        return distinct

    def _unite(self, by_feature: list[list[Array]]) -> list[Array]:
        """Return the distinct values among each feature's pieces."""
        if all(len(pieces) == 1 for pieces in by_feature):
            return [pieces[0] for pieces in by_feature]
        longest = max(sum(map(len, pieces)) for pieces in by_feature) + 1
        united = []
        size = chunk_values(self.backend, longest * len(by_feature)) // longest
        for group in _in_groups(np.arange(len(by_feature)), size):
            united += distinct_by_line(_pad_lines([by_feature[index] for index in group]), self.backend)
        return united

    def _values_to_cut(self, feature: int, distinct: Array, n_bins: int) -> list[Array]:
        """Return the feature's distinct values if each can have a bin, or else its sample with a few of them added."""
        if len(distinct) <= n_bins:
            return [distinct]
        if self.max_bin is None:
            raise ValueError(
                f"max_bin=None allows {MAX_FEATURE_BINS} distinct values a feature, but "
                f"{self.source.header.describe(feature)} has {len(distinct)}. Set max_bin to a number."
            )
        rare = distinct[:: len(distinct) // n_bins] if self._sample.n_rows == self.sample_size else distinct[:0]
        return [self._sample.values_to_cut(feature, len(rare)), rare]


def _pad_lines(lines: list[list[Array]]) -> Array:
    """Build a matrix with a line for each list of pieces, padded with NaN."""
    dtype = np.result_type(*{piece.dtype for pieces in lines for piece in pieces})
    shape = len(lines), max(sum(map(len, pieces)) for pieces in lines)
    matrix = namespace(lines[0][0]).full(shape, np.nan, dtype)
    for line, pieces in enumerate(lines):
        for start, piece in zip(itertools.accumulate(map(len, pieces), initial=0), pieces, strict=False):
            copy_exactly(matrix[line, start : start + len(piece)], piece)
    return matrix


def _in_groups(features: np.ndarray, size: int) -> list[np.ndarray]:
    size = max(size, 1)
    return [features[first : first + size] for first in range(0, len(features), size)]


def _sample_rows(targets: Targets, size: int, backend: Backend) -> Array:
    """Draw up to `size` rows in proportion to their weight, and return this worker's. Collective.

    It is systematic sampling with a random point in each equal stretch of the running total of weights. A row of weight
    3 covers what three rows would, so the two tables get the same sample.
    """
    xp, row_layout = backend.xp, targets.row_layout
    if targets.weights is None:
        sample = backend.put(row_layout.find(_systematic_points(targets.n_total, size)))
    else:
        # Beyond a bin's worth, more weight would only crowd the other rows out of the sample.
        steps = xp.minimum(targets.weights, targets.heavy_weight * max(MAX_BINS, targets.n_total // 16))
        if not targets.weights_are_counts:
            steps = xp.ceil(steps * (2 * STEPS_PER_WEIGHT / min(targets.heavy_weight, 2)))
        running_total = xp.cumsum(steps.astype(np.int64))
        units = row_layout.global_regroup(running_total)
        points = units.find(_systematic_points(units.count(int(running_total[-1])), size))
        sample = xp.searchsorted(running_total, backend.put(points), side="right")
    return sample if targets.rows is None else targets.rows[sample]


def _systematic_points(total: int, size: int) -> np.ndarray:
    """Return ascending integers below `total`: all of them, or one at random from each of `size` equal stretches."""
    if total <= size:
        return np.arange(total)
    index = np.arange(size + 1)
    bounds = index * (total // size) + index * (total % size) // size
    return bounds[:-1] + (random_bits(index[:-1]) >> 1).astype(np.int64) % np.diff(bounds)
