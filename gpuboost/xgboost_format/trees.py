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

MIN_CODES = 1024  # that are assumed of a feature whose categories are not stored


class DocumentTrees:
    """The trees of a document, checked and joined into flat arrays.

    `order` lists the nodes that can be reached, tree by tree and breadth-first. The trees of each round are in the
    order of their outputs. If all have vector leaves, `leaf_vectors` has those, and the nodes have the first output's
    values.
    """

    def __init__(self, ensemble: Document, n_outputs: int) -> None:
        self.trees, vectors = _order_trees(ensemble, n_outputs)
        self.sizes = [len(tree["left_children"]) for tree in self.trees]
        require(all(self.sizes), "a tree has no nodes")
        self.starts = np.cumsum([0, *self.sizes])
        left, right = self._join("left_children", np.int64), self._join("right_children", np.int64)
        tree_of_node = np.repeat(np.arange(len(self.trees)), self.sizes)
        self.is_split = left != -1
        bounds = np.repeat(self.sizes, self.sizes)
        children = np.stack([left, right], axis=1)
        require(((children > 0) & (children < bounds[:, None]))[self.is_split].all(), "a child is out of range")
        self.children = children + self.starts[tree_of_node, None]
        self.levels = self._walk()
        reached = np.concatenate(self.levels)
        self.order = reached[np.argsort(tree_of_node[reached], kind="stable")]
        self.tree_of_node = tree_of_node[self.order]
        self.offsets = np.searchsorted(self.tree_of_node, np.arange(len(self.trees) + 1))
        self.leaf_vectors = None
        if vectors is not None:
            leaf_numbers = np.cumsum(~self.is_split) - 1
            self.leaf_vectors = vectors[leaf_numbers[self.order[~self.is_split[self.order]]]].astype(np.float64)

    def _join(self, name: str, dtype: Any) -> np.ndarray:
        """Concatenate one field of all trees."""
        parts = [tree[name] for tree in self.trees]
        require(list(map(len, parts)) == self.sizes, f"{name} does not match the nodes")
        return _read_vector(np.concatenate(parts or [[]]), dtype, name)

    def _walk(self) -> list[np.ndarray]:
        """Return the nodes of each level, over all trees, and refuse cycles and shared children."""
        levels = [self.starts[:-1]]
        n_reached = 0
        while len(level := levels[-1]):
            n_reached += len(level)
            require(n_reached <= len(self.is_split), "its nodes do not form trees")
            levels.append(self.children[level[self.is_split[level]]].ravel())
        require(np.bincount(np.concatenate(levels)).max(initial=0) <= 1, "its nodes do not form trees")
        return levels

    def nodes(self, reg_lambda: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the nodes, in which a categorical split has the set 0, and their weights before the learning rate."""
        conditions = self._join("split_conditions", np.float32)
        values, covers = self._add_up(conditions, reg_lambda)
        is_split = self.is_split[self.order]
        nodes = np.zeros(len(self.order), NODE)
        splits_before = np.append(0, np.cumsum(is_split))
        first_children = 2 * (splits_before[:-1] - splits_before[self.offsets[self.tree_of_node]]) + 1
        has_set = is_split & (self._join("split_type", np.int64)[self.order] != 0)
        nodes["feature"] = np.where(is_split, self._join("split_indices", np.int64)[self.order].clip(-1, MAX_CODE), -1)
        nodes["left"] = np.where(is_split, first_children, -1)
        nodes["set"] = np.where(has_set, 0, -1)
        nodes["default_left"] = is_split & (self._join("default_left", np.int64)[self.order] != 0)
        nodes["threshold"][is_split & ~has_set] = edges_of(conditions[self.order[is_split & ~has_set]])
        nodes["value"] = values[self.order]
        nodes["cover"] = covers[self.order]
        nodes["gain"] = np.where(is_split, self._join("loss_changes", np.float32)[self.order] / GAIN_FACTOR, 0)
        return nodes, self._join("base_weights", np.float32)[self.order]

    def _add_up(self, leaf_values: np.ndarray, reg_lambda: float) -> tuple[np.ndarray, np.ndarray]:
        """Return each node's value and cover. A split's value follows from its children's, whatever the rate was."""
        values = leaf_values.astype(np.float64)
        covers = self._join("sum_hessian", np.float32).astype(np.float64)
        lacks_cover = np.repeat([tree.get("lacks_covers", False) for tree in self.trees], self.sizes)
        for level in reversed(self.levels):
            splits = level[self.is_split[level]]
            left, right = self.children[splits].T
            covers[splits] = np.where(lacks_cover[splits], covers[left] + covers[right], covers[splits])
            sums = values[left] * (covers[left] + reg_lambda) + values[right] * (covers[right] + reg_lambda)
            weights = covers[splits] + reg_lambda
            values[splits] = np.divide(sums, weights, out=(values[left] + values[right]) / 2, where=weights > 0)
        return values, covers

    def right_codes(self, set_splits: np.ndarray) -> list[np.ndarray]:
        """Return the codes that each of these categorical splits sends right."""
        found: dict[int, np.ndarray] = {}
        for index in np.unique(self.tree_of_node[set_splits]).tolist():
            fields = ("categories", "categories_nodes", "categories_segments", "categories_sizes")
            codes, *spans = (_read_vector(self.trees[index][name], np.int64, name) for name in fields)
            require(((codes >= 0) & (codes <= MAX_CODE)).all(), "a category is out of range")
            for node, start, size in zip(*(column.tolist() for column in spans), strict=True):
                require(0 <= start <= start + size <= len(codes), "a split's categories are out of range")
                found[int(self.starts[index]) + node] = codes[start : start + size]
        require(found.keys() >= set(self.order[set_splits].tolist()), "a split lacks its categories")
        return [found[node] for node in self.order[set_splits].tolist()]


def _read_vector(values: Any, dtype: Any, name: str) -> np.ndarray:
    array = np.asarray(values)
    kinds = "biuf" if dtype == np.float32 else "biu"
    require(array.ndim == 1 and (array.dtype.kind in kinds or not len(array)), f"{name} is not a list of numbers")
    return array.astype(dtype, copy=False)


def _order_trees(ensemble: Document, n_outputs: int) -> tuple[list[Document], np.ndarray | None]:
    """Return trees with one output each, sorted by round and then by output, and any vector leaves that stay so.

    Where all trees have vector leaves, each is given as its first output's. Where only some do, each of those becomes
    a tree for each output.
    """
    trees = ensemble["trees"]
    outputs = _read_vector(ensemble["tree_info"], np.int64, "tree_info").tolist()
    require(len(trees) == len(outputs) == int(ensemble["gbtree_model_param"]["num_trees"]), "it lacks some trees")
    require(all(0 <= output < n_outputs for output in outputs), "tree_info is out of range")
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
    require(len(set(map(len, by_output))) == 1, "its last round is incomplete")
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
    numeric = set(np.unique(nodes["feature"][nodes["set"] < 0]).tolist())
    categories: Categories = [None] * len(names)
    codes = {}
    for feature in {*features.tolist(), *declared, *listed}:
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
    sets = pool_sets(nodes, make_set)
    return Forest(nodes, trees.offsets, intercept, sets, leaf_vectors=trees.leaf_vectors), categories


def _assume_codes(used: np.ndarray, missing_go_left: bool) -> np.ndarray:
    """Choose the categories of a feature for which the document stores none.

    XGBoost sends a code that no split lists to the left, while gpuboost treats an unknown category as missing. So
    unless missing values go left too, such codes must be categories.
    """
    if missing_go_left:
        return used
    return np.arange(min(max(MIN_CODES, 2 * (int(used.max(initial=0)) + 1)), MAX_CODE + 1))
