"""Plans the columns of categorical features."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.data.dataset import Dataset
from gpuboost.training.categorical.category_sums import Terms, add_by_cell, draw_folds, find_cells
from gpuboost.training.categorical.stand_ins import MIN_PROFILES, find_stand_ins
from gpuboost.training.categorical.target_encoding import (
    FEW_CATEGORIES,
    Encoding,
    encode_by_frequency,
    encode_by_statistic,
    encode_in_windows,
    measure_noise,
    needs_statistic,
    prefers_plain,
    shrunk_effects,
)
from gpuboost.training.constraints import SplitOptions
from gpuboost.training.holdout.units import find_units
from gpuboost.utils.arrays import Array

SHARED = -1


class ColumnPlan(NamedTuple):
    output: int
    feature: int
    source: int = -1
    encoding: Encoding | None = None


class CategoryEncoder:
    """A large feature has so many categories that their statistics need folds. The others are small.

    Late features are ordered by what the early ones leave unexplained. They are the large ones and the stand-ins.
    """

    def __init__(self, data: Dataset, backend: Backend, cat_smooth: float, seed: int, options: SplitOptions) -> None:
        self.options = options
        self.data, self.backend, self.cat_smooth = data, backend, cat_smooth
        sizes = {feature: len(labels) for feature, labels in enumerate(data.categories) if labels is not None}
        self.folds = backend.xp.zeros(data.n_rows, np.uint8)
        self.counts = {
            at: add_by_cell(self.cells(at), size, data.targets.row_layout).sum(axis=1) for at, size in sizes.items()
        }
        present = {at: np.count_nonzero(counts[:-1]) for at, counts in self.counts.items()}
        self.limited = [
            at for at in sizes if options.max_set_apart is not None and present[at] > 2 * options.max_set_apart + 1
        ]
        free = [at for at in sizes if at not in (*options.one_hot_features, *data.category_orders, *self.limited)]
        self.large = [at for at in free if present[at] > FEW_CATEGORIES]
        self.small = [at for at in sizes if at not in self.large]
        self.stand_ins = find_stand_ins(data, [at for at in free if present[at] >= MIN_PROFILES], backend)
        self.late = self.large + [at for at in self.stand_ins if at in self.small]
        self.early = [at for at in sizes if at not in self.late]
        if self.repeats:
            # The rows of a query are no copies, and their gradients cancel.
            has_units = data.targets.query_starts is None or data.targets.group_keys is not None
            self.folds = draw_folds(data.targets, find_units(data).numbers if has_units else None, seed, backend)

    @property
    def repeats(self) -> list[int]:
        """The large features that have a category of several rows, without which no effect can show."""
        return [feature for feature in self.large if self.counts[feature][:-1].max() > 1]

    def cells(self, feature: int) -> Array:
        return find_cells(self.backend.put(self.data.codes[feature]), self.folds)

    def plan(
        self, features: list[int], take_gradients: Callable[[], Array], take_plain: Callable[[], Array], n_outputs: int
    ) -> list[ColumnPlan]:
        """The pairs are what earlier features leave unexplained, and the plain ones those of the starting margins."""
        counts, one_hot, ranks = self.counts, self.options.one_hot_features, self.data.category_orders
        plans = [
            ColumnPlan(SHARED, at, encoding=one)
            for at in features
            if at in one_hot
            for one in Encoding.one_hot(counts[at][:-1])
        ]
        for at in (at for at in features if at in ranks):
            plans += [ColumnPlan(SHARED, at, encoding=one) for one in Encoding.in_order(ranks[at], counts[at])]
        features, effective = [at for at in features if at not in one_hot and at not in ranks], set[int]()
        if ordered := [
            at for at in features if at in self.repeats or (at in self.small and needs_statistic(counts[at][:-1]))
        ]:
            grad_hess, plain_grad_hess = take_gradients(), take_plain() if ordered[0] in self.large else None
            for output in range(n_outputs):
                terms = Terms(grad_hess[output], self.data.targets, self.backend)
                plain = (
                    None if plain_grad_hess is None else Terms(plain_grad_hess[output], self.data.targets, self.backend)
                )
                for feature in self._in_turn(ordered, terms):
                    encodings, is_effective = self._encode(feature, terms, plain)
                    plans += [
                        ColumnPlan(output if n_outputs > 1 else SHARED, feature, encoding=one) for one in encodings
                    ]
                    effective |= {feature} if is_effective else set()
        for feature in (at for at in features if at not in self.limited):
            encodings = encode_by_frequency(counts[feature][:-1], bool(counts[feature][-1]), feature in effective)
            plans += [ColumnPlan(SHARED, feature, encoding=encoding) for encoding in encodings]
        return plans

    def _in_turn(self, features: list[int], terms: Terms) -> Iterator[int]:
        """Yield each feature while `terms` are those left by the other large features' effects: by backfitting."""
        if len(features) == 1 or features[0] in self.small:
            yield from features
            return
        effects: dict[int, np.ndarray] = {}
        for is_last in (False, True):
            for feature in features:
                if is_last:
                    terms.shift(self.cells(feature), -effects[feature])
                    yield feature
                effects[feature] = shrunk_effects(terms.add(self.cells(feature), len(self.counts[feature]) - 1))
                terms.shift(self.cells(feature), effects[feature])

    def _encode(self, feature: int, terms: Terms, plain: Terms | None) -> tuple[list[Encoding], bool]:
        """The columns in the order of a feature's statistic, and whether it shows any sign of an effect."""
        cells, counts, most = self.cells(feature), self.counts[feature], self.options.max_set_apart
        sums = terms.add(cells, len(counts) - 1)
        if most is not None and feature in self.limited:
            return encode_in_windows(counts[:-1], sums, self.cat_smooth, most), False
        if plain and feature not in self.stand_ins and prefers_plain(sums, whole := plain.add(cells, len(sums.g))):
            encoding = encode_by_statistic(counts[:-1], whole, self.cat_smooth, True)
            assert encoding is not None
            return [encoding.partly_hidden()], True
        if encoding := encode_by_statistic(counts[:-1], sums, self.cat_smooth, bool(counts[-1])):
            return [encoding], True
        # An effect that changes sign with another feature shows only in the gradients' sizes.
        return [], measure_noise(terms.add_sizes(cells, sums)) is not None
