"""What a grower sees of a Dataset: columns of at most 256 ordered bins. It maps splits on them back to features."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gpuboost.arrays import Array
from gpuboost.backends.protocol import Backend
from gpuboost.backends.sparse import SparseBins
from gpuboost.data.bins import allocate_columns, check_column_count
from gpuboost.data.category_sums import Terms, add_by_cell, draw_folds, find_cells
from gpuboost.data.dataset import Dataset
from gpuboost.data.encodings import (
    Encoding,
    encode_by_frequency,
    encode_by_statistic,
    encode_in_windows,
    measure_noise,
    needs_statistic,
)
from gpuboost.data.replay import Folded, replay
from gpuboost.data.sparse_bins import MixedBins, find_places
from gpuboost.data.tables import Table
from gpuboost.model.file import Model
from gpuboost.model.forest import CategorySet, Forest, assemble

SHARED = -1


@dataclass(frozen=True)
class Columns:
    """The columns of one fit: the shared ones in the order of their features, then those of each output."""

    bins: Array  # uint8 (n_dense_columns, n_rows rounded up to 32), on the backend's device
    sparse: SparseBins | None  # the other columns, if there are any
    places: np.ndarray  # int32 (n_columns,): a column's row of `bins`, or len(bins) + its index in `sparse`
    bin_counts: np.ndarray
    has_missing: np.ndarray  # whether bin 0 is for missing values
    features: np.ndarray  # int32; a categorical feature that shows no effect may have no column
    outputs: np.ndarray  # int32: the one output whose trees may use the column, or -1 for all
    sources: np.ndarray  # int32: a numeric column's row of `thresholds`, else -1
    thresholds: np.ndarray
    encodings: dict[int, Encoding]  # of the other columns
    _sets: dict[tuple[int, int, bool], CategorySet] = field(default_factory=dict, init=False, repr=False)

    def assemble(self, batches: Sequence[tuple[np.ndarray, np.ndarray]], intercept: np.ndarray) -> Forest:
        """The trees that a grower returned, with splits on thresholds and sets of categories."""
        return assemble(batches, intercept, self.features, self.sources, self.thresholds, self._make_set)

    def resume(self, model: Model, data: Dataset, backend: Backend, margins: Array, table: Table | None = None) -> None:
        """Add a model's trees to float64 margins of shape (n_outputs, n_rows), exactly as the growers did.

        `table` has the rows that `data` was made from, which must then be no selection. Without it, each row stands in
        the middle of its bins, which matters only where a threshold of the model falls inside one.
        """
        replay(model, data, self.folded, backend, margins, table)

    @property
    def folded(self) -> Folded:
        return {
            (int(self.features[column]), max(int(self.outputs[column]), 0)): (
                encoding,
                self.bins[int(self.places[column])],
            )
            for column, encoding in self.encodings.items()
            if encoding.fold_bins is not None
        }

    def _make_set(self, column: int, last_left_bin: int, default_left: bool) -> CategorySet:
        key = column, last_left_bin, default_left
        if key not in self._sets:
            self._sets[key] = self.encodings[column].right_of(last_left_bin, default_left)
        return self._sets[key]


class _Plan(NamedTuple):
    output: int
    feature: int
    source: int = -1
    encoding: Encoding | None = None


def make_columns(
    data: Dataset, backend: Backend, first_pairs: Callable[[], Array], n_outputs: int, cat_smooth: float, seed: int
) -> Columns:
    """`first_pairs()` gives unweighted gradients and Hessians at the start, float32 of shape (n_outputs, n_rows, 2)."""
    numeric, n_rows = data.bins, data.n_rows
    counts, has_missing = numeric.counts, numeric.has_missing
    is_dense, sparse = np.ones(len(counts), bool), None
    if isinstance(numeric, MixedBins):
        is_dense, sparse = numeric.is_dense, numeric.for_grower(backend)
    numeric_places = find_places(is_dense)
    if not data.codes:
        sources, outputs = np.arange(len(counts), dtype=np.int32), np.full(len(counts), SHARED, np.int32)
        stored = backend.put(numeric.columns), sparse, numeric_places
        return Columns(*stored, counts, has_missing, numeric.features, outputs, sources, numeric.thresholds, {})

    folds = draw_folds(data.targets, seed, backend)
    plans = [_Plan(SHARED, feature, source) for source, feature in enumerate(numeric.features.tolist())]
    plans += _plan_categories(data, folds, backend, first_pairs, n_outputs, cat_smooth)
    plans = sorted(plans, key=lambda plan: plan[:2]) or [_blank_plan(data)]

    advice = "Each output has its own column for each categorical feature, so use fewer of either."
    check_column_count(len(plans), advice)
    outputs, features, sources = np.array([plan[:3] for plan in plans], np.int32).T.copy()
    is_dense = np.append(is_dense, True)[sources]
    places = find_places(is_dense)
    bins = allocate_columns(int(is_dense.sum()), n_rows, len(plans) > data.n_features, advice, backend)
    bins[:, n_rows:] = 0
    for place, plan in enumerate(itertools.compress(plans, is_dense)):
        if plan.encoding is None:
            bins[place] = backend.put(numeric.columns[int(numeric_places[plan.source])])
        else:
            cells = find_cells(backend.put(data.codes[plan.feature]), folds)
            bins[place, :n_rows] = backend.put(plan.encoding.cell_bins())[cells]
    return Columns(
        bins,
        sparse,
        places,
        np.array([counts[plan.source] if plan.encoding is None else plan.encoding.n_bins for plan in plans]),
        np.append(has_missing, True)[sources],
        features,
        outputs,
        sources,
        numeric.thresholds,
        {column: plan.encoding for column, plan in enumerate(plans) if plan.encoding is not None},
    )


def _plan_categories(
    data: Dataset, folds: Array, backend: Backend, first_pairs: Callable[[], Array], n_outputs: int, cat_smooth: float
) -> list[_Plan]:
    def cells(feature: int) -> Array:
        return find_cells(backend.put(data.codes[feature]), folds)

    sizes = {feature: len(labels) for feature, labels in enumerate(data.categories) if labels is not None}
    counts = {
        feature: add_by_cell(cells(feature), size, data.targets.spread).sum(axis=1) for feature, size in sizes.items()
    }
    plans, effective = [], set()
    for feature in data.one_hot_features:
        del sizes[feature]
        plans += [_Plan(SHARED, feature, encoding=column) for column in Encoding.one_hot(counts.pop(feature)[:-1])]
    most = data.most_set_apart
    limited = [at for at in sizes if most is not None and np.count_nonzero(counts[at][:-1]) > 2 * most + 1]
    if ordered := [feature for feature in sizes if needs_statistic(counts[feature][:-1])]:
        pairs = first_pairs()
        for output in range(n_outputs):
            terms = Terms(pairs[output], data.targets, backend)
            for feature in ordered:
                sums = terms.add(cells(feature), sizes[feature])
                owner = output if n_outputs > 1 else SHARED
                if most is not None and feature in limited:
                    windows = encode_in_windows(counts[feature][:-1], sums, cat_smooth, most)
                    plans += [_Plan(owner, feature, encoding=window) for window in windows]
                    continue
                if encoding := encode_by_statistic(counts[feature][:-1], sums, cat_smooth):
                    plans.append(_Plan(owner, feature, encoding=encoding))
                # An effect that changes sign with another feature shows only in the gradients' sizes.
                if encoding or measure_noise(terms.add_sizes(cells(feature), sums)) is not None:
                    effective.add(feature)
    for feature, totals in ((at, totals) for at, totals in counts.items() if at not in limited):
        for encoding in encode_by_frequency(totals[:-1], bool(totals[-1]), feature in effective):
            plans.append(_Plan(SHARED, feature, encoding=encoding))
    return plans


def _blank_plan(data: Dataset) -> _Plan:
    """A column that cannot split, since a grower needs at least one."""
    labels = data.categories[0]
    assert labels is not None
    return _Plan(SHARED, 0, encoding=Encoding(np.zeros(len(labels), np.uint8)))
