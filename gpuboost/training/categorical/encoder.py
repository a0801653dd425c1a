"""Decides how each categorical feature is encoded as columns of ordered bins."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.data.dataset import Dataset
from gpuboost.params import Params
from gpuboost.training.categorical.category_sums import Terms, add_by_cell, draw_folds, find_cells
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
from gpuboost.training.holdout.copies import sample_bins, sample_rows
from gpuboost.training.holdout.units import find_units
from gpuboost.utils.arrays import Array, to_host

SHARED = -1  # in place of an output: the trees of all outputs may use the column
MIN_PROFILES = 8  # distinct rows of the features that a stand-in fixes; one with fewer seldom meets a new row


class ColumnPlan(NamedTuple):
    """One column that a grower will get: a numeric one of the Dataset, or an encoding of a categorical feature."""

    output: int  # the one whose trees may use it, or SHARED
    feature: int
    source: int = -1  # a numeric column's index in the Dataset's bins
    encoding: Encoding | None = None


class CategoryEncoder:
    """Plans the columns of a Dataset's categorical features, in two phases. Making one, and planning, are collective.

    *Early* features are target-encoded on the gradients at the starting margins. *Late* ones are encoded on the
    residuals that a pilot fit on all other columns leaves. They are the *large* features, whose categories are so many
    that their statistics need folds, and the stand-ins (see `find_stand_ins`).

    `take_starting_gradients` returns unweighted gradients and Hessians, as float32 of shape (n_outputs, n_rows, 2).
    It is called only if some feature needs them.
    """

    def __init__(
        self,
        data: Dataset,
        backend: Backend,
        take_starting_gradients: Callable[[], Array],
        params: Params,
        options: SplitOptions,
    ) -> None:
        self.data = data
        self.backend = backend
        self.take_starting_gradients = take_starting_gradients
        self.cat_smooth = params.cat_smooth
        self.options = options
        self.folds = backend.xp.zeros(data.n_rows, np.uint8)
        # For each categorical feature, the rows of each category, and last those of the missing value.
        self.counts = {
            feature: add_by_cell(self.cells(feature), len(categories), data.targets.row_layout).sum(axis=1)
            for feature, categories in enumerate(data.categories)
            if categories is not None
        }
        n_present = {feature: np.count_nonzero(counts[:-1]) for feature, counts in self.counts.items()}
        self.fixed = {*options.one_hot_features, *data.category_orders}  # their columns do not depend on the target
        limit = math.inf if options.max_set_apart is None else 2 * options.max_set_apart + 1
        self.limited = {feature for feature in n_present if n_present[feature] > limit}
        free = [feature for feature in n_present if feature not in self.fixed and feature not in self.limited]
        self.large = [feature for feature in free if n_present[feature] > FEW_CATEGORIES]
        self.pairs = [feature for feature in free if feature >= data.schema.n_inputs]
        candidates = [feature for feature in free if n_present[feature] >= MIN_PROFILES and feature not in self.pairs]
        self.stand_ins = find_stand_ins(data, candidates, backend)
        self.late = [feature for feature in dict.fromkeys(self.large + self.stand_ins) if feature not in self.pairs]
        self.early = [feature for feature in n_present if feature not in self.late + self.pairs]
        self.effective: set[int] = set()  # the features that have shown some sign of an effect
        if any(map(self._needs_target, self.large)):
            # The rows of a query are no copies, and their gradients cancel.
            has_units = data.targets.query_starts is None or data.targets.group_keys is not None
            units = find_units(data).numbers if has_units else None
            self.folds = draw_folds(data.targets, units, params.random_state, backend)

    def cells(self, feature: int) -> Array:
        """Return each row's cell in the feature's table of categories by folds."""
        return find_cells(self.backend.put(self.data.codes[feature]), self.folds)

    def plan_early(self) -> list[ColumnPlan]:
        """Plan the columns of the early features."""
        plans = [plan for feature in self.early for plan in self._plan_fixed(feature)]
        free = [feature for feature in self.early if feature not in self.fixed]
        encoded = list(filter(self._needs_target, free))
        if encoded:
            for output, terms in self._by_output(self.take_starting_gradients()):
                for feature in encoded:
                    plans += self._plan_by_target(feature, output, terms)
        return plans + self._plan_by_frequency(free)

    def plan_late(self, take_residuals: Callable[[], Array]) -> list[ColumnPlan]:
        """Plan the columns of the late features. `take_residuals` returns the gradients after the pilot fit."""
        plans = []
        encoded = list(filter(self._needs_target, self.late))
        if any(feature in self.large for feature in encoded):
            both = zip(self._by_output(take_residuals()), self._by_output(self.take_starting_gradients()), strict=True)
            for (output, residuals), (_, plain) in both:
                for feature in self._backfit(encoded, residuals):
                    plans += self._plan_by_target(feature, output, residuals, plain)
        elif encoded:
            for output, residuals in self._by_output(take_residuals()):
                for feature in encoded:
                    plans += self._plan_by_target(feature, output, residuals)
        return plans + self._plan_by_frequency(self.late)

    def plan_pairs(self) -> list[ColumnPlan]:
        """Plan the columns of the derived pairs of categories.

        They are encoded on the starting gradients. Pairs overlap so much that backfitting would pass a row's own label
        from one pair's effects to the next pair's residuals.
        """
        encoded = [feature for feature in self.pairs if feature not in self.large or self._needs_target(feature)]
        by_output = self._by_output(self.take_starting_gradients()) if encoded else ()
        return [
            plan
            for output, terms in by_output
            for feature in encoded
            for plan in self._plan_by_target(feature, output, terms)
        ]

    def _needs_target(self, feature: int) -> bool:
        """Return whether target encoding can help. A large feature shows no effect unless some category repeats."""
        counts = self.counts[feature][:-1]
        return bool(counts.max() > 1) if feature in self.large else needs_statistic(counts)

    def _by_output(self, grad_hess: Array) -> Iterator[tuple[int, Terms]]:
        """Yield each output with its gradients. The columns of a lone output are shared."""
        for output in range(len(grad_hess)):
            yield output if len(grad_hess) > 1 else SHARED, Terms(grad_hess[output], self.data.targets, self.backend)

    def _plan_fixed(self, feature: int) -> list[ColumnPlan]:
        """Plan the columns of a feature that is one-hot encoded or has an order of its own. Any other gets none."""
        encodings = []
        if feature in self.options.one_hot_features:
            encodings += Encoding.one_hot(self.counts[feature][:-1])
        if feature in self.data.category_orders:
            encodings += Encoding.in_order(self.data.category_orders[feature], self.counts[feature])
        return [ColumnPlan(SHARED, feature, encoding=encoding) for encoding in encodings]

    def _plan_by_target(self, feature: int, output: int, terms: Terms, plain: Terms | None = None) -> list[ColumnPlan]:
        encodings, is_effective = self._encode(feature, terms, plain)
        if is_effective:
            self.effective.add(feature)
        return [ColumnPlan(output, feature, encoding=encoding) for encoding in encodings]

    def _plan_by_frequency(self, features: list[int]) -> list[ColumnPlan]:
        plans = []
        for feature in features:
            if feature not in self.limited:
                counts = self.counts[feature]
                encodings = encode_by_frequency(counts[:-1], bool(counts[-1]), feature in self.effective)
                plans += [ColumnPlan(SHARED, feature, encoding=encoding) for encoding in encodings]
        return plans

    def _backfit(self, features: list[int], terms: Terms) -> Iterator[int]:
        """Run two passes of backfitting, which changes `terms` in place.

        The first removes each feature's effect in turn. The second puts one back at a time, and yields that feature
        while `terms` are its partial residuals: what the other features leave unexplained.
        """
        if len(features) == 1:
            yield features[0]
            return
        effects = {feature: self._remove_effect(feature, terms) for feature in features}
        for feature in features:
            terms.shift(self.cells(feature), -effects[feature])
            yield feature
            self._remove_effect(feature, terms)

    def _remove_effect(self, feature: int, terms: Terms) -> np.ndarray:
        """Estimate each category's effect, take it out of `terms`, and return it."""
        cells = self.cells(feature)
        effects = shrunk_effects(terms.add(cells, len(self.counts[feature]) - 1))
        terms.shift(cells, effects)
        return effects

    def _encode(self, feature: int, terms: Terms, plain: Terms | None) -> tuple[list[Encoding], bool]:
        """Target-encode a feature, and return its columns and whether it shows any sign of an effect.

        `plain` has the gradients at the starting margins, to fall back on if the residuals in `terms` are too noisy.
        """
        cells = self.cells(feature)
        counts = self.counts[feature]
        max_set_apart = self.options.max_set_apart
        sums = terms.add(cells, len(counts) - 1)
        if max_set_apart is not None and feature in self.limited:
            return encode_in_windows(counts[:-1], sums, self.cat_smooth, max_set_apart), False
        if plain is not None and feature not in self.stand_ins:
            plain_sums = plain.add(cells, len(sums.g))
            if prefers_plain(sums, plain_sums):
                encoding = encode_by_statistic(counts[:-1], plain_sums, self.cat_smooth, True)
                assert encoding is not None
                return [encoding.partly_hidden()], True
        if encoding := encode_by_statistic(counts[:-1], sums, self.cat_smooth, bool(counts[-1])):
            return [encoding], True
        # An effect that changes sign with another feature shows only in the gradients' sizes.
        return [], measure_noise(terms.add_sizes(cells, sums)) is not None


def find_stand_ins(data: Dataset, features: list[int], backend: Backend) -> list[int]:
    """Return the `features` within whose categories some numeric features are constant, in a sample. Collective.

    Such a *stand-in* determines other features, as a customer's ID does the customer's age. Target-encoded on the
    labels, it would take over their effects. A new customer has an unseen ID, and would then be predicted as if the age
    said nothing.
    """
    if not features or not len(data.bins.columns):
        return []
    row_layout = data.targets.row_layout
    sample = sample_rows(data)
    rows = backend.put(sample)
    bins = np.hstack(row_layout.allgather(sample_bins(data, sample, backend)))

    def stands_in(feature: int) -> bool:
        codes = np.concatenate(row_layout.allgather(to_host(backend.put(data.codes[feature])[rows])))
        _, firsts, places = np.unique(codes, return_index=True, return_inverse=True)
        profiles = bins[:, firsts]
        is_fixed = (profiles[:, places] == bins).all(axis=1)
        return len({profile.tobytes() for profile in profiles[is_fixed].T}) >= MIN_PROFILES

    return list(filter(stands_in, features))
