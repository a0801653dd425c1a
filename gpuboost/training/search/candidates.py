"""The families of derived features that a high effort proposes, each made from the statistics of some rows."""

import itertools
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.data.dataset import Dataset
from gpuboost.data.derived.features import Arithmetic, CategoryCount, CategoryPair, Derived
from gpuboost.data.input.times import NUMBER
from gpuboost.training.constraints import monotone_directions
from gpuboost.training.plan import Plan
from gpuboost.training.search.projections import linear_fits, principal_components
from gpuboost.training.search.sample import Sample, take_sample
from gpuboost.utils.arrays import Array, count_values, device_of, namespace, to_host

MAX_SOURCES = 200  # the features with the most gain, of which projections are made
MAX_PAIRED = 8  # the numeric features with the most gain, and the categorical ones, of which pairs are made
MAX_PAIR_CATEGORIES = 1 << 16  # each split on a pair stores a bit for each
MIN_COUNTED_CATEGORIES = 33  # with fewer, trees can tell the categories apart anyway
ARITHMETIC, LINEAR, COMPONENTS, CATEGORIES = FAMILIES = (
    "differences, sums, products and ratios",
    "linear fits",
    "principal components",
    "pairs and counts of categories",
)

# A family's features, each under a key that names the same feature when it is made from other rows.
type Candidates = Mapping[Any, Derived]


class Proposer(NamedTuple):
    """Makes candidates from a Dataset's rows. `sources` are the features that they may use, from the most important."""

    data: Dataset
    sources: list[int]
    sample: Sample

    @classmethod
    def of(cls, data: Dataset, gains: np.ndarray, plan: Plan, backend: Backend) -> "Proposer":
        """Make one whose sources are the unconstrained features with the highest `gains`. Collective."""
        is_free = monotone_directions(plan.params.monotone_constraints, data) == 0
        is_free &= plan.params.interaction_constraints is None  # they bind every feature, listed or not
        ranked = np.argsort(-gains, kind="stable")
        sources = ranked[is_free[ranked]][:MAX_SOURCES].tolist()
        return cls(data, sources, take_sample(data, sources, plan, backend))

    def propose(self, family: str) -> Candidates:
        """Return all candidates of one of `FAMILIES`. Collective."""
        if family == LINEAR:
            return linear_fits(self.sample, self.data.categories)
        if family == COMPONENTS:
            return principal_components(self.sample)
        return self._arithmetic() if family == ARITHMETIC else self._categories()

    def _arithmetic(self) -> Candidates:
        """Combine each pair of the leading numeric features that have more than two values."""
        scales = self.sample.scales
        graded = (feature for feature in scales if len(np.unique(self.sample.columns[feature])) > 2)
        candidates: dict[Hashable, Derived] = {}
        for left, right in itertools.combinations(sorted(itertools.islice(graded, MAX_PAIRED)), 2):
            kinds = {self.data.schema.kind(left), self.data.schema.kind(right)}
            if kinds != {NUMBER}:  # of times, only a difference means anything
                if len(kinds) == 1:
                    candidates[left, "-", right] = Arithmetic("-", left, right)
                continue
            for operator in "-*/":
                candidates[left, operator, right] = Arithmetic(operator, left, right)
            # The factor gives both the same spread. It is rounded so that the feature's name states it exactly.
            factor = float(f"{scales[left].deviation / scales[right].deviation:.2g}")
            for operator in "+" if factor == 1 else "+-":
                candidates[left, operator, "scaled", right] = Arithmetic(operator, left, right, factor)
        return candidates

    def _categories(self) -> Candidates:
        """Pair the leading categorical features that vary, and count the rows of each category where there are many."""
        data = self.data
        sizes = {feature: len(known) for feature in self.sources if (known := data.categories[feature]) is not None}
        varied = (feature for feature in sizes if len(np.unique(self.sample.columns[feature])) > 1)
        leading = sorted(itertools.islice(varied, MAX_PAIRED))
        candidates: dict[Hashable, Derived] = {}
        with device_of(data.location):
            for left, right in itertools.combinations(leading, 2):
                keys = data.codes[left].astype(np.int64) * (sizes[right] + 1) + data.codes[right]
                candidates[left, right] = CategoryPair(left, right, self._frequent(keys))
            for feature in leading:
                if sizes[feature] >= MIN_COUNTED_CATEGORIES:
                    counts = count_values(data.codes[feature], min_length=sizes[feature] + 1)[:-1]
                    candidates[feature] = CategoryCount(feature, data.targets.row_layout.global_sum(counts))
        return candidates

    def _frequent(self, keys: Array) -> np.ndarray:
        """Return the most frequent of all workers' keys, in ascending order. Collective."""
        found = tuple(map(to_host, namespace(keys).unique(keys, return_counts=True)))
        keys, counts = map(np.concatenate, zip(*self.data.targets.row_layout.allgather(found), strict=True))
        distinct, places = np.unique(keys, return_inverse=True)
        return np.sort(distinct[np.argsort(-np.bincount(places, counts), kind="stable")[:MAX_PAIR_CATEGORIES]])
