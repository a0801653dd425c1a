"""Trees as flat arrays of nodes, in three forms.

A grower writes `TREE_NODE` records in any order, with thresholds as bins. `assemble` turns those into a `Forest`, which
is what a model keeps. `pack` turns a forest into the `Packed` form that the GPU's prediction kernels read.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from gpuboost.formulas.tree_rules import key_bin, key_column, split_key
from gpuboost.utils.arrays import round_up
from gpuboost.utils.jit import lazy_entry

# What a model keeps. `left` counts from the tree's root; the right child follows the left one.
NODE = np.dtype(
    [
        ("feature", "i4"),  # -1 in a leaf
        ("left", "i4"),  # -1 in a leaf
        ("default_left", "i4"),
        ("set", "i4"),  # which of `Forest.sets` goes right; -1 in a leaf and in a split on a threshold
        ("threshold", "f8"),
        ("value", "f8"),  # a split has the value that it would have as a leaf
        ("gain", "f8"),  # before gamma
        ("cover", "f8"),  # the Hessian sum
    ]
)
MAX_NODES = 2**31 - 1
MAX_OUTPUTS = 2**16 - 1  # the height of a CUDA grid


class CategorySet(NamedTuple):
    """The categories that a split sends right, as a bit set."""

    bits: bytes  # the category with code c is bit c % 8 of byte c // 8
    is_out_of_fold: bool  # the training rows followed their out-of-fold bins instead

    @classmethod
    def of(cls, is_member: np.ndarray, is_out_of_fold: bool) -> Self:
        """Make a set from a bool for each category."""
        return cls(np.packbits(is_member, bitorder="little").tobytes(), is_out_of_fold)

    def members(self, n_categories: int) -> np.ndarray:
        """Return a bool for each category: whether it is in the set."""
        return np.unpackbits(np.frombuffer(self.bits, np.uint8), count=n_categories, bitorder="little").view(bool)


@dataclass(frozen=True, eq=False)
class Forest:
    """An immutable sequence of trees, and the intercept that their sums start from.

    Tree t adds to output `t % n_outputs`, so a round is `n_outputs` trees. Its nodes are
    `nodes[offsets[t]:offsets[t + 1]]`, in breadth-first order::

            0          index   0   1   2   3   4
          1   2        left    1  -1   3  -1  -1
             3 4

    A row goes right if its value is at least the threshold, or if its category is in the split's set. A missing value
    goes left if `default_left` is set.

    With *vector leaves*, a round is one tree that adds to every output. Row k of `leaf_vectors` is what the k-th leaf
    among `nodes` adds, and every node's `value` is 0. A cover is then the mean over the outputs, and a gain the sum.
    """

    nodes: np.ndarray  # NODE (n_nodes,)
    offsets: np.ndarray  # int64 (n_trees + 1,)
    intercept: np.ndarray  # float64 (n_outputs,)
    sets: tuple[CategorySet, ...] = ()  # each once, in the order of first use
    adds_in_float32: bool = False  # margins are rounded after each tree, also in a fit from it; no file records this
    leaf_vectors: np.ndarray | None = None  # float64 (n_leaves, n_outputs)
    _derived: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        fields = self.nodes, self.offsets, self.intercept, self.sets, self.adds_in_float32
        return Forest, fields if self.leaf_vectors is None else (*fields, self.leaf_vectors)

    @property
    def n_trees(self) -> int:
        return len(self.offsets) - 1

    @property
    def n_outputs(self) -> int:
        return len(self.intercept)

    @property
    def has_vector_leaves(self) -> bool:
        return self.leaf_vectors is not None

    @property
    def trees_per_round(self) -> int:
        return 1 if self.has_vector_leaves else self.n_outputs

    @property
    def leaf_size(self) -> int:
        """The number of values in a leaf."""
        return self.n_outputs if self.has_vector_leaves else 1

    @property
    def n_rounds(self) -> int:
        return self.n_trees // self.trees_per_round

    @property
    def leaf_offsets(self) -> np.ndarray:
        """Like `offsets`, but counting only leaves. A tree has one more leaf than it has splits."""
        return (self.offsets + np.arange(len(self.offsets))) // 2

    @property
    def leaf_numbers(self) -> np.ndarray:
        """Each leaf's place among all leaves, and -1 for a split."""
        is_leaf = self.nodes["left"] < 0
        return np.where(is_leaf, np.cumsum(is_leaf) - 1, -1)

    @property
    def tree_of_node(self) -> np.ndarray:
        """The index of each node's tree."""
        return np.repeat(np.arange(self.n_trees), np.diff(self.offsets))

    @property
    def index_in_tree(self) -> np.ndarray:
        """Each node's index, counted from its tree's root."""
        return np.arange(len(self.nodes)) - self.offsets[self.tree_of_node]

    @property
    def is_finite(self) -> bool:
        numbers = [self.intercept, *(self.nodes[name] for name in ("value", "gain", "cover"))]
        if self.leaf_vectors is not None:
            numbers.append(self.leaf_vectors)
        return all(np.isfinite(column).all() for column in numbers)

    def rounds(self, start: int, stop: int) -> "Forest":
        """Return the trees of rounds `start` to `stop`, with the same intercept."""
        if start == 0 and stop >= self.n_rounds:
            return self
        return self.trees(start * self.trees_per_round, stop * self.trees_per_round, self.intercept)

    def trees(self, start: int, stop: int, intercept: np.ndarray) -> "Forest":
        """Return a copy of trees `start` to `stop`, which add to the outputs of `intercept`."""
        offsets = self.offsets[start : stop + 1]
        nodes = self.nodes[offsets[0] : offsets[-1]].copy()
        sets = pool_sets(nodes, self.sets.__getitem__)
        vectors = self.leaf_vectors
        if vectors is not None:
            leaf_offsets = self.leaf_offsets[start : stop + 1]
            vectors = vectors[leaf_offsets[0] : leaf_offsets[-1]].copy()
        return Forest(nodes, offsets - offsets[0], intercept, sets, self.adds_in_float32, vectors)

    def numbered(self) -> "Forest":
        """Return the same trees with a single output, in which the value of a leaf is its place among all leaves."""
        nodes = self.nodes.copy()
        nodes["value"] = self.leaf_numbers
        return Forest(nodes, self.offsets, np.zeros(1), self.sets)

    def for_output(self, output: int) -> "Forest":
        """Return the ordinary forest that predicts one output alone."""
        intercept = self.intercept[output : output + 1]
        if self.leaf_vectors is None:
            is_kept = self.tree_of_node % self.n_outputs == output
            nodes = self.nodes[is_kept]
            offsets = np.concatenate([[0], np.cumsum(np.diff(self.offsets)[output :: self.n_outputs])])
            return Forest(nodes, offsets, intercept, pool_sets(nodes, self.sets.__getitem__), self.adds_in_float32)
        nodes = self.nodes.copy()
        nodes["value"] = node_means(self, self.leaf_vectors[:, output : output + 1])[:, 0]
        nodes["gain"] /= self.n_outputs
        return Forest(nodes, self.offsets, intercept, self.sets, self.adds_in_float32)

    def expanded(self) -> "Forest":
        """Return the same model with a tree for each output. It has `n_outputs` copies of a tree with vector leaves."""
        if self.leaf_vectors is None:
            return self
        sizes = np.repeat(np.diff(self.offsets), self.n_outputs)
        offsets = np.concatenate([[0], np.cumsum(sizes)])
        nodes = _allocate_nodes(offsets[-1])
        expanded = Forest(nodes, offsets, self.intercept, self.sets, self.adds_in_float32)
        trees, outputs = np.divmod(expanded.tree_of_node, self.n_outputs)
        sources = self.offsets[trees] + expanded.index_in_tree
        np.take(self.nodes, sources, out=nodes)
        nodes["value"] = node_means(self, self.leaf_vectors)[sources, outputs]
        nodes["gain"] /= self.n_outputs
        return expanded

    def narrowed(self, *more: int) -> tuple["Forest", np.ndarray]:
        """Renumber the features for a table that has only those that the trees use, and those in `more`.

        Returns the new forest, and the old indices of its features in ascending order.
        """
        nodes = self.nodes.copy()
        splits = np.flatnonzero(nodes["left"] >= 0)
        used = np.union1d(nodes["feature"][splits], np.array(more, np.int32))
        nodes["feature"][splits] = np.searchsorted(used, nodes["feature"][splits])
        return replace(self, nodes=nodes), used

    def derived(self, key: Hashable, make: Callable[[], Any]) -> Any:
        """Return `make()`, cached on the forest under `key`. It is never pickled, so it may live on a GPU."""
        if key not in self._derived:
            self._derived[key] = make()
        return self._derived[key]


def split_levels(forest: Forest) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the splits at each depth, from the roots down, and their left children.

    Both are arrays of indices into `forest.nodes`, for all trees together. This is a breadth-first traversal.
    """
    lefts = forest.nodes["left"]
    level = roots = forest.offsets[:-1]
    while (is_split := lefts[level] >= 0).any():
        splits = level[is_split]
        roots = roots[is_split]
        children = roots + lefts[splits]
        yield splits, children
        level = np.concatenate([children, children + 1])
        roots = np.tile(roots, 2)


def node_means(forest: Forest, leaf_values: np.ndarray) -> np.ndarray:
    """Extend values of shape (n_leaves, width) to all nodes: a split gets its children's mean, weighted by cover."""
    covers = forest.nodes["cover"].clip(0)[:, None]
    values = np.empty((len(forest.nodes), leaf_values.shape[1]))
    values[forest.nodes["left"] < 0] = leaf_values
    for splits, lefts in reversed(list(split_levels(forest))):
        total = covers[lefts] + covers[lefts + 1]
        left_fraction = np.divide(covers[lefts], total, out=np.full(total.shape, 0.5), where=total > 0)
        values[splits] = left_fraction * values[lefts] + (1 - left_fraction) * values[lefts + 1]
    return values


def pool_sets(nodes: np.ndarray, make_set: Callable[[int], CategorySet]) -> tuple[CategorySet, ...]:
    """Return the distinct category sets that some nodes use, in order of first use.

    On entry, each node's `set` is an argument for `make_set`, or -1. It is changed in place to an index into the
    result.
    """
    users = np.flatnonzero(nodes["set"] >= 0)
    keys, first_uses, key_of_user = np.unique(nodes["set"][users], return_index=True, return_inverse=True)
    pool: dict[CategorySet, int] = {}
    indices = np.empty(len(keys), np.int32)
    for position in np.argsort(first_uses).tolist():
        indices[position] = pool.setdefault(make_set(int(keys[position])), len(pool))
    nodes["set"][users] = indices[key_of_user]
    return tuple(pool)


def join_forests(forests: Sequence[Forest]) -> Forest:
    """Concatenate forests, keeping the first one's intercept. They must have the same categories.

    The result has vector leaves if all trees do. Otherwise it has a tree for each output throughout.
    """
    vectors = None
    if all(forest.has_vector_leaves for forest in forests if forest.n_trees):
        parts = [forest.leaf_vectors for forest in forests if forest.leaf_vectors is not None]
        vectors = np.concatenate(parts) if parts else None
    else:
        forests = [forest.expanded() for forest in forests]
    starts = np.cumsum([0, *(len(forest.nodes) for forest in forests)])
    nodes = _allocate_nodes(starts[-1])
    offsets = [np.zeros(1, np.int64)]
    sets = list[CategorySet]()
    for start, forest in zip(starts, forests, strict=False):
        part = nodes[start : start + len(forest.nodes)]
        part.view(np.uint8)[:] = forest.nodes.view(np.uint8)  # NumPy would copy records a field at a time
        if forest.sets:
            part["set"][part["set"] >= 0] += len(sets)
        offsets.append(start + forest.offsets[1:])
        sets += forest.sets
    pooled = pool_sets(nodes, sets.__getitem__)
    return Forest(nodes, np.concatenate(offsets), forests[0].intercept, pooled, leaf_vectors=vectors)


def assemble(
    batches: Sequence[tuple[np.ndarray, np.ndarray]],
    intercept: np.ndarray,
    features: np.ndarray,
    sources: np.ndarray,
    thresholds: np.ndarray,
    make_set: Callable[[int, int, bool], CategorySet],
) -> Forest:
    """Build a forest from a grower's nodes, in the one order that every backend and every run agrees on.

    Parameters
    ----------
    batches : sequence of (nodes, roots)
        The fields of each `Grown` batch.
    intercept : float64 array of shape (n_outputs,)
    features, sources : int32 arrays of shape (n_columns,)
        Each column's feature, and its row of `thresholds` or -1 if it holds categories.
    thresholds : 2-D float64 array
        In each row, the threshold after each bin.
    make_set : callable
        Returns the `CategorySet` for a split's column, last left bin and `default_left`.
    """
    nodes = _allocate_nodes(sum(len(grown) for grown, _ in batches))
    offsets = [np.zeros(1, np.int64)]
    start = 0
    for grown, round_roots in batches:
        roots = (round_roots[:, None] + np.arange(len(intercept))).ravel()
        ends = np.empty(len(roots), np.int64)
        queue = np.empty(len(grown), np.int32)
        n_reached = _copy_breadth_first(grown, roots, features, sources, thresholds, queue, nodes[start:], ends)
        offsets.append(start + ends)
        start += n_reached
    nodes = nodes if start == len(nodes) else nodes[:start].copy()
    sets = pool_sets(nodes, lambda key: make_set(key_column(key), key_bin(key), bool(key & 1)))
    return Forest(nodes, np.concatenate(offsets), intercept, sets)


def _allocate_nodes(count: int) -> np.ndarray:
    if count > MAX_NODES:
        raise ValueError(f"The model has {count} nodes; the limit is {MAX_NODES}.")
    return np.empty(count, NODE)


@lazy_entry
def _copy_breadth_first(
    grown: np.ndarray,
    roots: np.ndarray,
    features: np.ndarray,
    sources: np.ndarray,
    thresholds: np.ndarray,
    queue: np.ndarray,
    nodes: np.ndarray,
    ends: np.ndarray,
) -> int:
    """Copy the trees at `roots` from `grown` to `nodes`, and return the number of nodes copied.

    The children of undone splits are never reached. `ends` receives where each tree stops. A split on categories gets
    its `split_key` as its `set`, for `pool_sets` to replace.
    """
    head = 0
    for tree, root in enumerate(roots):
        start, tail = head, head + 1
        queue[head] = root
        while head < tail:
            source, node = grown[queue[head]], nodes[head]
            node.feature = node.left = node.set = -1
            node.default_left = 0
            node.threshold = node.gain = 0.0
            node.value, node.cover = source.value, source.cover
            if source.left >= 0:
                column = source.feature
                node.feature, node.left = features[column], tail - start
                node.default_left, node.gain = source.default_left, source.gain
                queue[tail], queue[tail + 1] = source.left, source.left + 1
                if sources[column] < 0:
                    node.set = split_key(column, source.last_left_bin, source.default_left)
                else:
                    node.threshold = thresholds[sources[column], source.last_left_bin]
                tail += 2
            head += 1
        ends[tree] = head
    return head


class Packed(NamedTuple):
    """Trees laid out for prediction, so that a walk needs no test for a leaf.

    Each node is a *step*. It leads to `left`, or to `left + 1` if `x >= threshold`, if x is NaN and `missing_right` is
    set, or if x is in the step's set. A leaf leads to itself, so rows can take a fixed number of steps together.
    """

    steps: np.ndarray  # records of 16 bytes (n_nodes,); the threshold is NaN in a leaf and where there is a set
    values: np.ndarray  # float64 (n_nodes,)
    roots: np.ndarray  # int32 (n_trees,)
    depths: np.ndarray  # int32 (n_trees,)
    set_starts: np.ndarray  # int64 (n_nodes,), or empty if there are no sets: where in `set_bits` a step's set begins
    set_bits: np.ndarray  # uint8: each set after a zero byte, which code -1 reads; the first is empty and the longest


def pack(forest: Forest, dtype: np.dtype) -> Packed:
    """Lay a forest out for predicting rows of type `dtype`."""
    nodes = forest.nodes
    layout: Any = {"names": ["left", "feature_and_missing_right", "threshold"], "formats": ["u4", "u4", dtype]}
    steps = np.zeros(len(nodes), np.dtype(layout | {"itemsize": 16}))
    depths = np.zeros(forest.n_trees, np.int32)
    _write_steps(nodes, forest.offsets, round_up(np.ascontiguousarray(nodes["threshold"]), dtype), steps, depths)
    roots = forest.offsets[:-1].astype(np.int32)
    return Packed(steps, np.ascontiguousarray(nodes["value"]), roots, depths, *pack_sets(forest))


def pack_sets(forest: Forest) -> tuple[np.ndarray, np.ndarray]:
    """Return the `set_starts` and `set_bits` of `Packed`."""
    sets = [chosen.bits for chosen in forest.sets]
    sets.insert(0, bytes(max(map(len, sets), default=0)))
    starts = np.cumsum([1, *(len(bits) + 1 for bits in sets)], dtype=np.int64)
    bits = np.frombuffer(b"\0".join([b"", *sets]), np.uint8)
    return starts[forest.nodes["set"] + 1] if forest.sets else starts[:0], bits


@lazy_entry
def _write_steps(
    nodes: np.ndarray, offsets: np.ndarray, thresholds: np.ndarray, steps: np.ndarray, depths: np.ndarray
) -> None:
    """Fill in `steps`, and each tree's depth."""
    for tree in range(len(offsets) - 1):
        root = offsets[tree]
        level_stop = next_level_stop = root + 1
        for index in range(root, offsets[tree + 1]):
            if index == level_stop:
                level_stop = next_level_stop
                depths[tree] += 1
            node, step = nodes[index], steps[index]
            if node.left < 0:
                step.left, step.threshold = index, np.nan
            else:
                step.left, step.threshold = root + node.left, thresholds[index] if node.set < 0 else np.nan
                step.feature_and_missing_right = (node.feature << 1) | (node.default_left ^ 1)
                next_level_stop += 2
