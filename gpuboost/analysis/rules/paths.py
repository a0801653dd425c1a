"""Find the box of each node: the conditions on its path, with those on one feature merged."""

import numpy as np

from gpuboost.analysis.rules.boxes import CONDITION, Boxes, distinct_rows
from gpuboost.data.input.categories import Categories
from gpuboost.trees.forest import CategorySet, Forest, split_levels
from gpuboost.utils.arrays import (
    ceil_div,
)  # On the way down, a condition is a code: the index of its cut, shifted left past two flags. -1 is no condition.

RIGHT = 2
MISSING = 1
FLAG_BITS = 2
NO_CUT = np.iinfo(np.int32).max


def node_boxes(forest: Forest, categories: Categories, *, with_missing: bool = True) -> tuple[Boxes, np.ndarray]:
    """Return the distinct boxes of all nodes, and each node's index among them. Box 0 is the roots', with no condition.

    A box has at most a lower and then an upper bound for a numeric feature, which agree on missing values, and one
    set for a categorical feature. Without `with_missing`, boxes that differ only on missing values are one.
    """
    cuts = _Cuts(forest, categories)
    levels = []
    codes = np.full((forest.n_trees, 0), -1, np.int32)
    row_in_level = np.empty(len(forest.nodes), np.int64)
    row_in_level[forest.offsets[:-1]] = np.arange(forest.n_trees)
    for splits, lefts in split_levels(forest):
        children = np.concatenate([lefts, lefts + 1])
        parents = np.tile(splits, 2)
        is_right = np.repeat([False, True], len(splits))
        takes_missing = (forest.nodes["default_left"][parents] != is_right) | (not with_missing)
        codes = cuts.narrow(codes[row_in_level[parents]], cuts.of_node[parents], is_right, takes_missing)
        row_in_level[children] = np.arange(len(children))
        levels.append((children, codes))
    paths = np.full((len(forest.nodes), max((codes.shape[1] for _, codes in levels), default=0)), -1, np.int32)
    while levels:
        children, codes = levels.pop()
        paths[children, : codes.shape[1]] = codes
    distinct, box_of_node = distinct_rows(paths)
    return cuts.decode(distinct), box_of_node


class _Cuts:
    """Numbers the cuts: first the thresholds, by feature and value from -inf, then the category sets as they arise."""

    def __init__(self, forest: Forest, categories: Categories) -> None:
        nodes = forest.nodes
        self.categories = categories
        numeric = np.flatnonzero((nodes["left"] >= 0) & (nodes["set"] < 0))
        values, value_indices = np.unique(np.append(nodes["threshold"][numeric], -np.inf), return_inverse=True)
        starts = nodes["feature"][numeric].astype(np.int64) * len(values)
        keys, index = np.unique(np.concatenate([starts + value_indices[:-1], starts]), return_inverse=True)
        self.features = (keys // len(values)).astype(np.int32)
        self.thresholds = values[keys % len(values)]
        self.floors = np.searchsorted(self.features, self.features)
        self.sets: dict[tuple[int, int], int] = {}  # a feature and the bits of some categories, to their cut
        self.of_node = np.full(len(nodes), -1)
        self.of_node[numeric] = index[: len(numeric)]
        categorical = np.flatnonzero(nodes["set"] >= 0)
        splits, index = distinct_rows(np.column_stack([nodes[name][categorical] for name in ("feature", "set")]))
        found = [self._set(f, int.from_bytes(forest.sets[chosen].bits, "little")) for f, chosen in splits.tolist()]
        self.of_node[categorical] = np.array(found, np.int64)[index]

    def narrow(self, codes: np.ndarray, cuts: np.ndarray, is_right: np.ndarray, missing: np.ndarray) -> np.ndarray:
        """Add one condition to each row of codes, merged with any earlier ones on its feature."""
        features = np.concatenate([self.features, [feature for feature, _ in self.sets], [-1]]).astype(np.int32)
        rows, places = np.nonzero(features[codes >> FLAG_BITS] == features[cuts][:, None])
        earlier = codes[rows, places]
        missing[rows[(earlier & MISSING) == 0]] = False
        lower, upper = np.full(len(cuts), -1), np.full(len(cuts), NO_CUT)
        for bounds, flag in ((lower, RIGHT), (upper, 0)):
            is_bound = (earlier & RIGHT) == flag
            bounds[rows[is_bound]] = earlier[is_bound] >> FLAG_BITS
        is_set = cuts >= len(self.features)
        lower[is_set] = self._intersect(lower[is_set], cuts[is_set], is_right[is_set])
        lower[~is_set], upper[~is_set] = self._tighten(*(a[~is_set] for a in (lower, upper, cuts, is_right, missing)))
        lower = np.where(lower >= 0, (lower << FLAG_BITS) + RIGHT + missing, -1)
        upper = np.where(upper < NO_CUT, (upper << FLAG_BITS) + missing, -1)
        codes[rows, places] = -1
        codes = np.column_stack([codes, lower.astype(np.int32), upper.astype(np.int32)])
        codes.view(np.uint32).sort(axis=1)  # -1 goes last
        return codes[:, : (codes >= 0).any(axis=0).sum()]

    def _tighten(
        self, lower: np.ndarray, upper: np.ndarray, cuts: np.ndarray, is_right: np.ndarray, missing: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Intersect intervals of cuts with one more bound each, and return them in canonical form."""
        floors = self.floors[cuts]
        lower = np.maximum(lower, np.where(is_right, cuts, floors))
        upper = np.minimum(upper, np.where(is_right, NO_CUT, cuts))
        is_empty = lower >= upper
        is_needless = is_empty | ((lower == floors) & (missing | (upper < NO_CUT)))
        return np.where(is_needless, -1, lower), np.where(is_empty, floors, upper)

    def _intersect(self, earlier: np.ndarray, cuts: np.ndarray, is_right: np.ndarray) -> np.ndarray:
        """Intersect each earlier category set, where -1 is all categories, with one side of a split. Return cuts."""
        cases, index = distinct_rows(np.column_stack([earlier, cuts, is_right]))
        known = {cut: key for key, cut in self.sets.items()}
        found = []
        for before, cut, is_inside in cases.tolist():
            feature, bits = known[cut]
            passing = (bits if is_inside else ~bits) & (known[before][1] if before >= 0 else -1)
            found.append(self._set(feature, passing))
        return np.array(found, np.int64)[index]

    def _set(self, feature: int, bits: int) -> int:
        """Return the cut of a set of categories, numbering it if it is new."""
        key = feature, bits & ((1 << self._n_categories(feature)) - 1)
        return self.sets.setdefault(key, len(self.features) + len(self.sets))

    def _n_categories(self, feature: int) -> int:
        categories = self.categories[feature]
        assert categories is not None
        return len(categories)

    def decode(self, codes: np.ndarray) -> Boxes:
        """Convert rows of codes to boxes, keeping only the conditions that they use."""
        is_used = np.zeros(((len(self.features) + len(self.sets)) << FLAG_BITS) + 1, bool)
        is_used[codes] = True
        used = np.flatnonzero(is_used[:-1])
        conditions = np.zeros(len(used), CONDITION)
        conditions["feature"] = np.append(self.features, [feature for feature, _ in self.sets])[used >> FLAG_BITS]
        conditions["threshold"] = np.append(self.thresholds, np.zeros(len(self.sets)))[used >> FLAG_BITS]
        conditions["set"] = np.maximum((used >> FLAG_BITS) - len(self.features), -1)
        conditions["is_right"] = used & RIGHT
        conditions["takes_missing"] = used & MISSING
        sets = (
            CategorySet(bits.to_bytes(ceil_div(self._n_categories(f), 8), "little"), False) for f, bits in self.sets
        )
        places = np.append(np.cumsum(is_used[:-1]) - 1, -1).astype(np.int32)
        return Boxes(places[codes], conditions, tuple(sets))
