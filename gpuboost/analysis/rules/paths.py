"""The box of each node: the conditions on its path, with those on one feature merged."""

import numpy as np

from gpuboost.analysis.rules.boxes import CONDITION, Boxes, distinct_rows
from gpuboost.data.input.categories import Categories
from gpuboost.trees.forest import CategorySet, Forest, split_levels

# On the way down a condition is a code: 4 times the index of its cut, plus these flags. -1 is no condition.
RIGHT, MISSING = 2, 1
NO_CUT = np.iinfo(np.int32).max


def node_boxes(forest: Forest, labels: Categories, *, with_missing: bool = True) -> tuple[Boxes, np.ndarray]:
    """The distinct boxes of all nodes, and each node's index among them. Box 0 is the roots', with no condition.

    A box has at most a lower and then an upper bound for a numeric feature, which agree on missing values, and one
    set for a categorical feature. Without `with_missing`, boxes that differ only on missing values are one.

    Parameters
    ----------
    labels : `Model.categories`
    """
    cuts = _Cuts(forest, labels)
    levels, codes = [], np.full((forest.n_trees, 0), -1, np.int32)
    row_in_level = np.empty(len(forest.nodes), np.int64)
    row_in_level[forest.offsets[:-1]] = np.arange(forest.n_trees)
    for splits, lefts in split_levels(forest):
        children, parents = np.concatenate([lefts, lefts + 1]), np.tile(splits, 2)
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
    """Numbers the thresholds by feature and value, from each feature's -inf, and then the sets as they arise."""

    def __init__(self, forest: Forest, labels: Categories) -> None:
        nodes, self.labels = forest.nodes, labels
        numeric = np.flatnonzero((nodes["left"] >= 0) & (nodes["set"] < 0))
        values, ranks = np.unique(np.append(nodes["threshold"][numeric], -np.inf), return_inverse=True)
        starts = nodes["feature"][numeric].astype(np.int64) * len(values)
        keys, index = np.unique(np.concatenate([starts + ranks[:-1], starts]), return_inverse=True)
        self.features, self.thresholds = (keys // len(values)).astype(np.int32), values[keys % len(values)]
        self.floors = np.searchsorted(self.features, self.features)
        self.sets: dict[tuple[int, int], int] = {}  # a feature and the bits of some categories, to their cut
        self.of_node = np.full(len(nodes), -1)
        self.of_node[numeric] = index[: len(numeric)]
        categorical = np.flatnonzero(nodes["set"] >= 0)
        splits, index = distinct_rows(np.column_stack([nodes[name][categorical] for name in ("feature", "set")]))
        found = [self._set(f, int.from_bytes(forest.sets[chosen].bits, "little")) for f, chosen in splits.tolist()]
        self.of_node[categorical] = np.array(found, np.int64)[index]

    def narrow(self, codes: np.ndarray, cuts: np.ndarray, is_right: np.ndarray, missing: np.ndarray) -> np.ndarray:
        """Add one condition to each row of codes."""
        features = np.concatenate([self.features, [feature for feature, _ in self.sets], [-1]]).astype(np.int32)
        rows, places = np.nonzero(features[codes >> 2] == features[cuts][:, None])
        earlier = codes[rows, places]
        missing[rows[earlier & MISSING == 0]] = False
        lower, upper = np.full(len(cuts), -1), np.full(len(cuts), NO_CUT)
        for bounds, flag in ((lower, RIGHT), (upper, 0)):
            bounds[rows[earlier & RIGHT == flag]] = earlier[earlier & RIGHT == flag] >> 2
        is_set = cuts >= len(self.features)
        lower[is_set] = self._intersect(lower[is_set], cuts[is_set], is_right[is_set])
        lower[~is_set], upper[~is_set] = self._tighten(*(a[~is_set] for a in (lower, upper, cuts, is_right, missing)))
        lower = np.where(lower >= 0, 4 * lower + RIGHT + missing, -1)
        upper = np.where(upper < NO_CUT, 4 * upper + missing, -1)
        codes[rows, places] = -1
        codes = np.column_stack([codes, lower.astype(np.int32), upper.astype(np.int32)])
        codes.view(np.uint32).sort(axis=1)  # -1 goes last
        return codes[:, : (codes >= 0).any(axis=0).sum()]

    def _tighten(
        self, lower: np.ndarray, upper: np.ndarray, cuts: np.ndarray, is_right: np.ndarray, missing: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        floors = self.floors[cuts]
        lower = np.maximum(lower, np.where(is_right, cuts, floors))
        upper = np.minimum(upper, np.where(is_right, NO_CUT, cuts))
        is_empty = lower >= upper
        is_needless = is_empty | (lower == floors) & (missing | (upper < NO_CUT))
        return np.where(is_needless, -1, lower), np.where(is_empty, floors, upper)

    def _intersect(self, earlier: np.ndarray, cuts: np.ndarray, is_right: np.ndarray) -> np.ndarray:
        cases, index = distinct_rows(np.column_stack([earlier, cuts, is_right]))
        known, found = {cut: key for key, cut in self.sets.items()}, []
        for before, cut, is_inside in cases.tolist():
            feature, bits = known[cut]
            passing = (bits if is_inside else ~bits) & (known[before][1] if before >= 0 else -1)
            found.append(self._set(feature, passing))
        return np.array(found, np.int64)[index]

    def _set(self, feature: int, bits: int) -> int:
        key = feature, bits & (1 << self._n_labels(feature)) - 1
        return self.sets.setdefault(key, len(self.features) + len(self.sets))

    def _n_labels(self, feature: int) -> int:
        labels = self.labels[feature]
        assert labels is not None
        return len(labels)

    def decode(self, codes: np.ndarray) -> Boxes:
        is_used = np.zeros(4 * (len(self.features) + len(self.sets)) + 1, bool)
        is_used[codes] = True
        used = np.flatnonzero(is_used[:-1])
        conditions = np.zeros(len(used), CONDITION)
        conditions["feature"] = np.append(self.features, [feature for feature, _ in self.sets])[used >> 2]
        conditions["threshold"] = np.append(self.thresholds, np.zeros(len(self.sets)))[used >> 2]
        conditions["set"] = np.maximum((used >> 2) - len(self.features), -1)
        conditions["is_right"], conditions["takes_missing"] = used & RIGHT, used & MISSING
        sets = (CategorySet(bits.to_bytes(-(-self._n_labels(f) // 8), "little"), False) for f, bits in self.sets)
        places = np.append(np.cumsum(is_used[:-1]) - 1, -1).astype(np.int32)
        return Boxes(places[codes], conditions, tuple(sets))
