"""LightGBM's trees as a `Forest`.

LightGBM sends `x <= threshold` left, and a split has one of three kinds of missing value: none, where NaN counts as 0;
zero, where NaN and 0 go to a default side; and NaN, where only NaN does. gpuboost has only the last kind. Where 0 must
go to the other side than its neighbours, the split becomes three, with two copies of the subtrees below.
"""

import functools
import itertools
import operator

import numpy as np

from gpuboost.lightgbm_format.parameters import GAIN_FACTOR
from gpuboost.lightgbm_format.text import Fields, read_numbers
from gpuboost.model.fields import require
from gpuboost.trees.forest import NODE, CategorySet, Forest, pool_sets

IS_CATEGORICAL, DEFAULT_LEFT = 1, 2  # the low bits of decision_type
MISSING_SHIFT = 2
NO_MISSING, ZERO_IS_MISSING, NAN_IS_MISSING = range(3)
# LightGBM reads the values from ZERO_START to just below ZERO_STOP as 0.
ZERO_START = -float(np.float32(1e-35))
ZERO_STOP = float(np.nextafter(-ZERO_START, np.inf))
MAX_COPIED_NODES = 1 << 24  # 800 MB


class Trees:
    """The nodes of all the trees, checked and numbered together: first all the splits, then all the leaves.

    Attributes
    ----------
    roots : int64 array of shape (n_trees,)
    children : int64 array of shape (n_splits, 2)
    features, thresholds, missing_kinds, default_left, is_categorical : arrays of shape (n_splits,)
        As LightGBM states them.
    """

    def __init__(self, trees: list[Fields], n_features: int) -> None:
        is_linear = any(tree.get("is_linear", "0") != "0" for tree in trees)
        require(not is_linear, "it has linear trees (linear_tree), but a leaf of gpuboost's holds a constant")
        self._trees = trees
        self._n_leaves = read_numbers(trees, "num_leaves", np.int64, np.ones(len(trees), np.int64))
        require((self._n_leaves > 0).all(), "a tree has no leaves")
        self._n_splits = self._n_leaves - 1

        self.features = self._read_splits("split_feature", np.int64)
        require(((self.features >= 0) & (self.features < n_features)).all(), "a feature is out of range")
        self.thresholds = self._read_splits("threshold", np.float64)
        require(not np.isnan(self.thresholds).any(), "a threshold is not a number")
        decision_types = self._read_splits("decision_type", np.int64)
        self.missing_kinds = decision_types >> MISSING_SHIFT
        require(
            ((self.missing_kinds >= 0) & (self.missing_kinds <= NAN_IS_MISSING)).all(), "a decision_type is unknown"
        )
        self.default_left = (decision_types & DEFAULT_LEFT) != 0
        self.is_categorical = (decision_types & IS_CATEGORICAL) != 0
        self._tree_of_split = np.repeat(np.arange(len(trees)), self._n_splits)
        self.roots, self.children = self._link()

    def _read_splits(self, key: str, dtype: type) -> np.ndarray:
        return read_numbers(self._trees, key, dtype, self._n_splits)

    def _link(self) -> tuple[np.ndarray, np.ndarray]:
        """Return `roots` and `children`. In the file, a child is a later split of its tree, or ~leaf."""
        n_splits = len(self.features)
        tree = self._tree_of_split[:, None]
        first_splits = np.cumsum(self._n_splits) - self._n_splits
        first_leaves = n_splits + np.cumsum(self._n_leaves) - self._n_leaves
        stated = np.stack([self._read_splits(key, np.int64) for key in ("left_child", "right_child")], axis=1)
        require(((stated < self._n_splits[tree]) & (~stated < self._n_leaves[tree])).all(), "a child is out of range")
        children = np.where(stated >= 0, first_splits[tree] + stated, first_leaves[tree] + ~stated)
        points_down = (children > np.arange(n_splits)[:, None]).all()
        require(points_down and np.bincount(children.ravel()).max(initial=0) <= 1, "its nodes do not form trees")
        return np.where(self._n_splits > 0, first_splits, first_leaves), children

    @functools.cached_property
    def left_bits(self) -> dict[int, bytes]:
        """By categorical split, the codes that go left, as a bit set. The file has it in 32-bit words."""
        found = {}
        splits = np.flatnonzero(self.is_categorical)
        fields = (array[splits].tolist() for array in (self._tree_of_split, self.thresholds))
        for tree, of_tree in itertools.groupby(zip(splits.tolist(), *fields, strict=True), operator.itemgetter(1)):
            bounds = [4 * int(bound) for bound in self._trees[tree]["cat_boundaries"].split()]
            bits = np.array(self._trees[tree]["cat_threshold"].split(), "<u4").tobytes()
            is_framed = bounds[:1] == [0] and bounds[-1] == len(bits) and bounds == sorted(bounds)
            require(is_framed, f"the cat_boundaries of tree {tree} do not match its cat_threshold")
            for split, _, threshold in of_tree:
                index = int(threshold)
                require(0 <= index < len(bounds) - 1, f"a split of tree {tree} lacks its categories")
                found[split] = bits[bounds[index] : bounds[index + 1]]
        return found

    def codes_by_feature(self) -> dict[int, np.ndarray]:
        """Return the codes that any split lists, for each feature that has splits on categories."""
        unions: dict[int, int] = {}
        for feature, bits in zip(self.features[self.is_categorical].tolist(), self.left_bits.values(), strict=True):
            unions[feature] = unions.get(feature, 0) | int.from_bytes(bits, "little")
        return {
            feature: np.flatnonzero(_unpack(union.to_bytes(union.bit_length() // 8 + 1, "little")))
            for feature, union in unions.items()
        }

    def nodes(self, scale: float) -> np.ndarray:
        """Return NODE records with the features, gains, covers and values, the last times `scale`.

        A cover is a number of rows, since those weigh the branches in LightGBM's SHAP values.
        """
        n_splits = len(self.features)
        values = read_numbers(self._trees, "leaf_value", np.float64, self._n_leaves)
        nodes = np.zeros(n_splits + len(values), NODE)
        splits = nodes[:n_splits]
        leaves = nodes[n_splits:]
        nodes["left"] = -1
        nodes["set"] = -1
        leaves["feature"] = -1
        splits["feature"] = self.features
        splits["value"] = scale * self._read_splits("internal_value", np.float64)
        leaves["value"] = scale * values
        splits["gain"] = self._read_splits("split_gain", np.float64) / GAIN_FACTOR
        splits["cover"] = self._read_splits("internal_count", np.int64)
        has_counts = self._n_splits > 0  # a tree of one leaf may lack them
        counts = read_numbers(self._trees, "leaf_count", np.int64, np.where(has_counts, self._n_leaves, 0))
        leaves["cover"] = splits["cover"].max(initial=1)
        leaves["cover"][np.repeat(has_counts, self._n_leaves)] = counts
        return nodes


def _unpack(bits: bytes) -> np.ndarray:
    """Return a bool for each code of a bit set, and then False, which stands for all later codes."""
    return np.unpackbits(np.frombuffer(bits + b"\0", np.uint8), bitorder="little").view(bool)


def build_forest(trees: Trees, codes: dict[int, np.ndarray], n_outputs: int, scale: float) -> Forest:
    """Convert the trees. `codes` has LightGBM's code for each category, by feature, and `scale` multiplies values."""
    nodes = trees.nodes(scale)
    children = trees.children.copy()
    splits = nodes[: len(children)]
    has_set = np.isin(trees.features, list(codes))  # also a threshold on the codes of an ordered category

    with np.errstate(over="ignore"):
        cuts = np.nextafter(trees.thresholds, np.inf)  # x < cut is x <= threshold
    zero_is_below = trees.thresholds >= 0
    nan_goes_left = np.where(trees.missing_kinds == NO_MISSING, zero_is_below, trees.default_left)
    zero_goes_left = np.where(trees.missing_kinds == ZERO_IS_MISSING, trees.default_left, zero_is_below)
    is_near_zero = (cuts >= ZERO_START) & (cuts <= ZERO_STOP)
    cuts[is_near_zero] = np.where(zero_goes_left[is_near_zero], ZERO_STOP, ZERO_START)
    splits["threshold"] = np.where(has_set, 0, cuts)
    splits["default_left"] = nan_goes_left & ~trees.is_categorical
    splits["set"] = np.where(has_set, np.arange(len(splits)), -1)

    # No cut lies above infinity. So where every number goes left, the two sides change places.
    swapped = np.flatnonzero((trees.thresholds == np.inf) & ~has_set)
    children[swapped] = children[swapped, ::-1]
    splits["threshold"][swapped] = -np.inf
    splits["default_left"][swapped] = ~nan_goes_left[swapped]

    def make_set(split: int) -> CategorySet:
        known = codes[trees.features[split]]
        if trees.is_categorical[split]:
            return CategorySet.of(~_unpack(trees.left_bits[split]).take(known, mode="clip"), False)
        return CategorySet.of(np.where(known == 0, not zero_goes_left[split], known >= cuts[split]), False)

    children = np.concatenate([children, np.full((len(nodes) - len(children), 2), -1)])
    isolates_zero = (zero_goes_left != zero_is_below) & ~is_near_zero & ~has_set
    nodes, children, copies_children = _isolate_zero(nodes, children, np.flatnonzero(isolates_zero))
    nodes, offsets = _unroll(nodes, children, copies_children, trees.roots)
    return Forest(nodes, offsets, np.zeros(n_outputs), pool_sets(nodes, make_set))


def _isolate_zero(
    nodes: np.ndarray, children: np.ndarray, splits: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rewrite the splits that send 0 to the other side than its neighbours.

    The cut and the two ends of zero part the numbers into four ranges, which go left, right, left and right. The split
    keeps the middle one of those three cuts. Two new splits below it get the others, and both have its old children.

    Returns
    -------
    nodes, children : with the new splits at the end
    copies_children : bool array of shape (n_nodes,)
        Whether a node is one of those rewritten, whose two sides lead to the same subtrees.
    """
    ends = np.full((len(splits), 2), [ZERO_START, ZERO_STOP])
    cuts = np.sort(np.column_stack([nodes["threshold"][splits], ends]), axis=1)
    lower, upper = len(nodes) + np.arange(2 * len(splits)).reshape(2, -1)
    if len(splits):
        nodes = np.concatenate([nodes, nodes[splits], nodes[splits]])
        children = np.concatenate([children, children[splits], children[splits]])
    children[splits] = np.column_stack([lower, upper])
    for rewritten, thresholds in zip((lower, splits, upper), cuts.T, strict=True):
        nodes["threshold"][rewritten] = thresholds
        nodes["default_left"][rewritten] = thresholds > 0  # NaN follows 0
    nodes["gain"][splits] = 0
    copies_children = np.zeros(len(nodes), bool)
    copies_children[splits] = True
    return nodes, children, copies_children


def _unroll(
    nodes: np.ndarray, children: np.ndarray, copies_children: np.ndarray, roots: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Walk all the trees level by level, and return their nodes in breadth-first order, with the trees' offsets.

    A node that two paths reach is copied. The copies divide its cover and gain evenly, which keeps each feature's total
    gain and its SHAP values.
    """
    level = roots
    trees = np.arange(len(roots))
    fractions = np.ones(len(roots))
    visited = [(level, trees, fractions)]
    n_visited = len(level)
    while (is_split := children[level, 0] >= 0).any():
        n_visited += 2 * int(is_split.sum())
        require(
            n_visited <= len(nodes) + MAX_COPIED_NODES,
            f"its trees are too deep for zero_as_missing: to set 0 apart would take over {MAX_COPIED_NODES} more nodes",
        )
        splits = level[is_split]
        fractions = np.repeat(fractions[is_split] / np.where(copies_children[splits], 2, 1), 2)
        level = children[splits].ravel()
        trees = np.repeat(trees[is_split], 2)
        visited.append((level, trees, fractions))

    sources, trees, fractions = map(np.concatenate, zip(*visited, strict=True))
    order = np.argsort(trees, kind="stable")
    sources = sources[order]
    trees = trees[order]
    fractions = fractions[order]
    unrolled = nodes.take(sources)
    offsets = np.searchsorted(trees, np.arange(len(roots) + 1))
    unrolled["cover"] *= fractions
    unrolled["gain"] *= fractions
    is_split = unrolled["feature"] >= 0
    splits_before = np.cumsum(is_split) - is_split
    unrolled["left"] = np.where(is_split, 2 * (splits_before - splits_before[offsets[trees]]) + 1, -1)
    return unrolled, offsets
