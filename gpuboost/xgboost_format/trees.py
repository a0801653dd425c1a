"""Reads the trees of XGBoost's document into a `Forest`. Nothing in the document is trusted."""

from typing import Any

import numpy as np

from gpuboost.data.input.categories import Categories, sort_listed
from gpuboost.model.fields import require
from gpuboost.trees.forest import NODE, CategorySet, Forest, pool_sets
from gpuboost.utils.rounding import edges_of
from gpuboost.xgboost_format.codes import MAX_CODE, Listed
from gpuboost.xgboost_format.conventions import GAIN_FACTOR
from gpuboost.xgboost_format.documents import Document
from gpuboost.xgboost_format.tree_table import TreeTable

MIN_CODES = 1024  # that are assumed of a feature whose categories are not stored
BLOCK_NODES = 1 << 12  # to fill at a time, so that they stay in the cache from one field to the next
INCOMPLETE = "its last round is incomplete"


class DocumentTrees:
    """The trees of a document, checked and joined into flat arrays.

    Only the nodes that can be reached are kept, tree by tree and breadth-first, and `order` says where the document
    has them. The trees of each round are in the order of their outputs. If all have vector leaves, `leaf_vectors` has
    those, and the nodes have the first output's values.
    """

    def __init__(self, ensemble: Document, n_outputs: int) -> None:
        self.trees, vectors = _order_trees(ensemble, n_outputs)
        left, self.starts = self._join("left_children", np.int64)
        require((np.diff(self.starts) > 0).all(), "a tree has no nodes")
        self.order: np.ndarray | slice = slice(None)
        self.offsets = self.starts
        self.is_split = left != -1
        self.splits = np.flatnonzero(self.is_split)
        right = self._field("right_children", np.int64)
        if not self._is_breadth_first(left[self.splits], right[self.splits]):
            self.order = self._walk(left, right)
            self.offsets = np.searchsorted(
                np.searchsorted(self.starts, self.order, "right"), np.arange(len(self.starts)), "right"
            )
            self.is_split = self.is_split[self.order]
            self.splits = np.flatnonzero(self.is_split)
        roots, self.lefts = self._place_children()
        self.levels = self._list_levels(roots + self.lefts)
        self.leaf_vectors = None
        if vectors is not None:
            leaf_numbers = np.cumsum(left == -1) - 1
            self.leaf_vectors = vectors[leaf_numbers[self.order][~self.is_split]].astype(np.float64)

    def _join(self, name: str, dtype: Any) -> tuple[np.ndarray, np.ndarray]:
        """Concatenate one field of all trees, and return it with where each tree starts and the last one ends."""
        if isinstance(self.trees, TreeTable):
            values, offsets = self.trees.columns[name]
        else:
            parts = [tree[name] for tree in self.trees]
            values, offsets = np.concatenate(parts or [[]]), np.cumsum([0, *map(len, parts)])
        if (
            dtype == np.int64 and values.dtype.kind == "i" and values.itemsize <= 4
        ):  # widening them would only cost time
            dtype = np.int32
        return _read_vector(values, dtype, name), offsets

    def _field(self, name: str, dtype: Any) -> np.ndarray:
        """Return a field that has a number for each node."""
        values, offsets = self._join(name, dtype)
        require((offsets == self.starts).all(), f"{name} does not match the nodes")
        return values[self.order]

    def _place_children(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each split's root and, counted from there, the left child that it has in breadth-first order."""
        trees = np.repeat(np.arange(len(self.trees)), np.diff(self.offsets) // 2)
        roots = self.offsets[trees]
        return roots, 2 * np.arange(len(trees)) + 1 + trees - roots

    def _is_breadth_first(self, lefts: np.ndarray, rights: np.ndarray) -> bool:
        """Return whether the splits' children show that the document has whole trees, and in the order wanted."""
        if (np.diff(self.starts) != 2 * np.diff(np.searchsorted(self.splits, self.starts)) + 1).any():
            return False
        roots, wanted = self._place_children()
        return bool(((lefts == wanted) & (rights == wanted + 1) & (roots + wanted > self.splits)).all())

    def _walk(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Return the nodes that can be reached, in the order wanted, and refuse cycles and shared children."""
        sizes = np.diff(self.starts)
        tree_of_node = np.repeat(np.arange(len(sizes)), sizes)
        children = np.stack([left, right], axis=1)
        require(
            ((children > 0) & (children < sizes[tree_of_node, None]))[self.is_split].all(), "a child is out of range"
        )
        children += self.starts[tree_of_node, None]
        levels = [self.starts[:-1]]
        n_reached = 0
        while len(level := levels[-1]):
            n_reached += len(level)
            require(n_reached <= len(left), "its nodes do not form trees")
            levels.append(children[level[self.is_split[level]]].ravel())
        reached = np.concatenate(levels)
        require(np.bincount(reached).max(initial=0) <= 1, "its nodes do not form trees")
        return reached[np.argsort(tree_of_node[reached], kind="stable")]

    def _list_levels(self, children: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the splits at each depth and their left children, given the left child of every split."""
        left_of = np.zeros(len(self.is_split), np.int64)
        left_of[self.splits] = children
        levels = []
        level = self.offsets[:-1]
        while len(splits := level.compress(self.is_split[level])):
            levels.append((splits, left := left_of[splits]))
            level = np.repeat(left, 2)
            level[1::2] += 1
        return levels

    def nodes(self, reg_lambda: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the nodes, in which a categorical split has the set 0, and their weights before the learning rate."""
        splits = self.splits
        conditions = self._field("split_conditions", np.float32)
        has_set = self._field("split_type", np.int64)[splits] != 0
        cuts = splits[~has_set]
        fields: Document = {name: np.full(len(self.is_split), -1, np.int32) for name in ("feature", "left", "set")}
        fields["feature"][splits] = self._field("split_indices", np.int64)[splits].clip(-1, MAX_CODE)
        fields["left"][splits] = self.lefts
        fields["set"][splits[has_set]] = 0
        fields["default_left"] = self.is_split & (self._field("default_left", np.int64) != 0)
        fields["threshold"] = np.zeros(len(self.is_split))
        fields["threshold"][cuts] = edges_of(conditions[cuts])
        fields["value"], fields["cover"] = self._add_up(conditions, reg_lambda)
        fields["gain"] = np.where(self.is_split, self._field("loss_changes", np.float32) / GAIN_FACTOR, 0)
        nodes = np.empty(len(self.is_split), NODE)
        for start in range(0, len(nodes), BLOCK_NODES):
            for name, values in fields.items():
                nodes[name][start : start + BLOCK_NODES] = values[start : start + BLOCK_NODES]
        return nodes, self._field("base_weights", np.float32)

    def _add_up(self, leaf_values: np.ndarray, reg_lambda: float) -> tuple[np.ndarray, np.ndarray]:
        """Return each node's value and cover. A split's value follows from its children's, whatever the rate was."""
        values = leaf_values.astype(np.float64)
        covers = self._field("sum_hessian", np.float32).astype(np.float64)
        lacks_covers = [] if isinstance(self.trees, TreeTable) else [tree.get("lacks_covers") for tree in self.trees]
        lacks_cover = np.repeat(np.array(lacks_covers, bool), np.diff(self.offsets)) if any(lacks_covers) else None
        for splits, left in reversed(self.levels):
            right = left + 1
            if lacks_cover is not None:
                covers[splits] = np.where(lacks_cover[splits], covers[left] + covers[right], covers[splits])
            on_left, on_right = values[left], values[right]
            sums = on_left * (covers[left] + reg_lambda) + on_right * (covers[right] + reg_lambda)
            weights = covers[splits] + reg_lambda
            values[splits] = np.where(weights > 0, sums / weights, (on_left + on_right) / 2)
        return values, covers

    def right_codes(self, set_splits: np.ndarray) -> list[np.ndarray]:
        """Return the codes that each of these categorical splits sends right."""
        found: dict[int, np.ndarray] = {}
        for index in np.unique(np.searchsorted(self.offsets, set_splits, "right") - 1).tolist():
            tree = self.trees[index]
            fields = ("categories", "categories_nodes", "categories_segments", "categories_sizes")
            codes, *spans = (_read_vector(tree[name], np.int64, name) for name in fields)
            require(((codes >= 0) & (codes <= MAX_CODE)).all(), "a category is out of range")
            for node, start, size in zip(*(column.tolist() for column in spans), strict=True):
                require(0 <= start <= start + size <= len(codes), "a split's categories are out of range")
                found[int(self.starts[index]) + node] = codes[start : start + size]
        places = (set_splits if isinstance(self.order, slice) else self.order[set_splits]).tolist()
        require(found.keys() >= set(places), "a split lacks its categories")
        return [found[node] for node in places]


def _read_vector(values: Any, dtype: Any, name: str) -> np.ndarray:
    array = np.asarray(values)
    kinds = "biuf" if dtype == np.float32 else "biu"
    require(array.ndim == 1 and (array.dtype.kind in kinds or not len(array)), f"{name} is not a list of numbers")
    return array.astype(dtype, copy=False)


def _order_trees(ensemble: Document, n_outputs: int) -> tuple[list[Document] | TreeTable, np.ndarray | None]:
    """Return trees with one output each, sorted by round and then by output, and any vector leaves that stay so.

    Where all trees have vector leaves, each is given as its first output's. Where only some do, each of those becomes
    a tree for each output.
    """
    trees = ensemble["trees"]
    outputs = _read_vector(ensemble["tree_info"], np.int64, "tree_info").tolist()
    require(len(trees) == len(outputs) == int(ensemble["gbtree_model_param"]["num_trees"]), "it lacks some trees")
    require(all(0 <= output < n_outputs for output in outputs), "tree_info is out of range")
    if isinstance(trees, TreeTable) and all(int(params["size_leaf_vector"]) <= 1 for params in trees.params):
        require((np.bincount(outputs, minlength=n_outputs) * n_outputs == len(trees)).all(), INCOMPLETE)
        return trees.take(np.argsort(outputs, kind="stable").reshape(n_outputs, -1).T.ravel().tolist()), None
    trees = list(trees)
    vectors = [_read_leaf_vectors(tree, n_outputs) for tree in trees]
    whole = [values for values in vectors if values is not None]
    if trees and len(whole) == len(trees):
        return [_one_output(tree, values, 0, 1) for tree, values in zip(trees, whole, strict=True)], np.concatenate(
            whole
        )
    by_output: list[list[Document]] = [[] for _ in range(n_outputs)]
    for tree, output, values in zip(trees, outputs, vectors, strict=True):
        if values is not None:
            for part, of_output in enumerate(by_output):
                of_output.append(_one_output(tree, values, part, n_outputs))
        else:
            by_output[output].append(tree)
    require(len(set(map(len, by_output))) == 1, INCOMPLETE)
    return [tree for trees_of_round in zip(*by_output, strict=True) for tree in trees_of_round], None


def _read_leaf_vectors(tree: Document, n_outputs: int) -> np.ndarray | None:
    """Return a tree's vector leaves in the order of its nodes, as float32 (n_leaves, n_outputs), or None."""
    if (size := int(tree["tree_param"]["size_leaf_vector"])) <= 1:
        return None
    require(size == n_outputs, "size_leaf_vector does not match the outputs")
    leaves = np.flatnonzero(_read_vector(tree["left_children"], np.int64, "left_children") == -1)
    name = "leaf_weights" if "leaf_weights" in tree else "base_weights"
    rows = (
        _read_vector(tree["right_children"], np.int64, "right_children")[leaves] if "leaf_weights" in tree else leaves
    )
    values = _read_vector(tree[name], np.float32, name).reshape(-1, n_outputs)
    require(((rows >= 0) & (rows < len(values))).all(), f"{name} does not match the leaves")
    return values[rows]


def _one_output(tree: Document, vectors: np.ndarray, output: int, n_parts: int) -> Document:
    """Return one output of a tree with vector leaves as an ordinary tree.

    It has the outputs' mean cover, and one of `n_parts` equal parts of the gain. Files have those since XGBoost 3.2.
    """
    is_leaf = np.asarray(tree["left_children"]) == -1
    conditions = np.array(tree["split_conditions"], np.float32)
    conditions[is_leaf] = vectors[:, output]
    return tree | {
        "split_conditions": conditions,
        "base_weights": tree["base_weights"][output :: vectors.shape[1]][: len(is_leaf)],
        "lacks_covers": "sum_hessian" not in tree,
        "sum_hessian": np.divide(tree["sum_hessian"], vectors.shape[1]) if "sum_hessian" in tree else is_leaf * 1.0,
        "loss_changes": np.divide(tree.get("loss_changes", np.zeros(len(is_leaf))), n_parts),
    }


def attach_sets(
    trees: DocumentTrees,
    nodes: np.ndarray,
    intercept: np.ndarray,
    listed: Listed,
    declared: list[int],
    names: list[str],
) -> tuple[Forest, Categories]:
    """Give the categorical splits their sets, and return the forest and each feature's categories.

    Where none are `listed`, the codes themselves are the categories.
    """
    set_splits = np.flatnonzero(nodes["set"] >= 0)
    features = nodes["feature"][set_splits]
    right_codes = trees.right_codes(set_splits)
    require(((features >= 0) & (features < len(names))).all(), "a feature is out of range")
    categorical = {*features.tolist(), *declared, *listed}
    numeric = set(np.unique(nodes["feature"][nodes["set"] < 0]).tolist()) if categorical else set()
    categories: Categories = [None] * len(names)
    codes = {}
    for feature in categorical:
        on_feature = np.flatnonzero(features == feature)
        if feature in numeric:
            require(
                not len(on_feature) and feature not in listed,
                f"it splits {names[feature]!r} as numbers, not categories",
            )
            continue
        used = np.unique(np.concatenate([np.empty(0, np.int64), *(right_codes[split] for split in on_feature)]))
        if feature in listed:
            categories[feature], codes[feature] = sort_listed(listed[feature].tolist(), repr(names[feature]))
            require(
                (used < len(listed[feature])).all(), f"it uses more categories of {names[feature]!r} than are listed"
            )
        else:
            codes[feature] = _assume_codes(used, bool(nodes["default_left"][set_splits[on_feature]].all()))
            categories[feature] = codes[feature].astype(np.float64)

    def make_set(split: int) -> CategorySet:
        return CategorySet.of(np.isin(codes[features[split]], right_codes[split], kind="table"), False)

    nodes["set"][set_splits] = np.arange(len(set_splits))
    sets = pool_sets(nodes, make_set) if len(set_splits) else ()
    return Forest(nodes, trees.offsets, intercept, sets, leaf_vectors=trees.leaf_vectors), categories


def _assume_codes(used: np.ndarray, missing_go_left: bool) -> np.ndarray:
    """Choose the categories of a feature for which the document stores none.

    XGBoost sends a code that no split lists to the left, while gpuboost treats an unknown category as missing. So
    unless missing values go left too, such codes must be categories.
    """
    if missing_go_left:
        return used
    return np.arange(min(max(MIN_CODES, 2 * (int(used.max(initial=0)) + 1)), MAX_CODE + 1))
