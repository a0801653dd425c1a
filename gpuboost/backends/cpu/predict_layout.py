"""Lays a forest out for prediction on the CPU, where rows are binned by the forest's own thresholds.

Each feature that the trees use gets a *column* of one-byte bins, or several if it has more than 253 thresholds. A split
then compares one signed byte, with the same outcome, and a SIMD register holds four to eight times as many rows as with
floats. A missing value has the lowest bin. Splits that send it right read a second copy, where it has the highest.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.cpu.runtime.simd import LANES
from gpuboost.trees.forest import Forest, pack_sets
from gpuboost.utils.arrays import round_up
from gpuboost.utils.jit import entry, inner

ROW_BITS = 7
BLOCK_ROWS = 1 << ROW_BITS
MISSING_LEFT, MISSING_RIGHT = -128, 127  # a number's bin is the first plus the count of thresholds at or below it
MAX_EDGES = MISSING_RIGHT - MISSING_LEFT - 1  # thresholds in a column, with a first one of -inf
TOP_NODES = 256

# A node's *cell* is where its column begins in a block, and its *step* holds the rest. Adding a row's bin to the step
# carries into the field of the left child if the row goes right, which gives the next node with no comparison. Nodes
# are counted from their tree's root. A leaf is its own left child, and no bin carries:
#
#     step = (left << LEFT_SHIFT) + 255 - last_left_bin
LEFT_SHIFT = 8
MAX_SMALL_TREE = 1 << (32 - LEFT_SHIFT)  # nodes that a step of 32 bits can count
# A node in a tree's top levels, which have so few nodes that a byte counts them. Three in a row make a *fork*: a split,
# whose `node` is its own number, and its two children, whose `node` is their left child.
TOP_NODE = np.dtype([("cell", "u4"), ("node", "u1"), ("last_left_bin", "i1")], align=True)
TREE = np.dtype([(name, "i4") for name in ("root", "depth", "top_depth", "first_fork", "n_forks")])
# A column's thresholds are at `start` in `edges`, padded with NaN for `find_bins`.
COLUMN = np.dtype([("start", "i8"), ("feature", "i4"), ("n_edges", "i2"), ("has_sets", "i2")])


class Layout(NamedTuple):
    """A forest's trees as tests of bins."""

    trees: np.ndarray  # TREE (n_trees,)
    steps: np.ndarray  # uint32 (n_nodes,), or uint64 if a tree has too many nodes for that
    cells: np.ndarray  # uint32 (2, n_nodes): for blocks without missing values, and for those with a second copy
    forks: np.ndarray  # TOP_NODE (n_forks, 3), by tree and then breadth first
    values: np.ndarray  # float64 (n_nodes,)
    set_starts: np.ndarray  # these two are as in `Packed`
    set_bits: np.ndarray
    adds_in_float32: bool
    second_copy: int  # where in a block it begins: a power of two, so that a mask turns its cells into the first's


class Columns(NamedTuple):
    """The thresholds by which rows are binned for a `Layout`."""

    columns: np.ndarray  # COLUMN (n_columns,), by feature. Column 0 takes the values of all unused features.
    edges: np.ndarray  # of the rows' type; each column's first threshold is -inf
    first_columns: np.ndarray  # int32 (n_features,)


def lay_out(forest: Forest, n_features: int, dtype: np.dtype) -> tuple[Layout, Columns]:
    """Lay a forest out for rows of `n_features` values of type `dtype`."""
    nodes = forest.nodes
    splits = np.flatnonzero(nodes["left"] >= 0)
    thresholds = round_up(nodes["threshold"][splits], dtype)
    order = thresholds.argsort()
    order = order[nodes["feature"][splits[order]].astype(np.min_scalar_type(n_features)).argsort(kind="stable")]

    max_columns = 1 + min(n_features, len(splits)) + len(splits) // (MAX_EDGES - 1)
    columns, cells = np.zeros(max_columns, COLUMN), np.zeros((2, len(nodes)), np.uint32)
    is_huge = np.diff(forest.offsets).max(initial=0) > MAX_SMALL_TREE
    steps = np.empty(len(nodes), np.uint64 if is_huge else np.uint32)
    edges = np.full(len(splits) + (LANES + 1) * max_columns, np.nan, dtype)
    first_columns = np.zeros(n_features, np.int32)
    columns["feature"][0] = -1
    n_columns = _cut(nodes, splits[order], thresholds[order], Columns(columns, edges, first_columns), steps, cells[0])
    n_edges = columns["start"][n_columns - 1] + MAX_EDGES + LANES

    trees = np.zeros(forest.n_trees, TREE)
    forks = np.empty((min(len(splits), forest.n_trees * TOP_NODES // 2), 3), TOP_NODE)
    values, second_copy = np.ascontiguousarray(nodes["value"]), BLOCK_ROWS << (n_columns - 1).bit_length()
    layout = Layout(trees, steps, cells, forks, values, *pack_sets(forest), forest.adds_in_float32, second_copy)
    _link(nodes, forest.offsets, layout)
    return layout, Columns(columns[:n_columns], edges[:n_edges].copy(), first_columns)


@entry
def _cut(
    nodes: np.ndarray, splits: np.ndarray, thresholds: np.ndarray, result: Columns, steps: np.ndarray, cells: np.ndarray
) -> int:
    """Make the columns from splits that are sorted by feature and threshold, and return their number.

    Each split gets its cell, and its step gets its last left bin, for `_link` to complete.
    """
    columns, edges = result.columns, result.edges
    index = 0
    for position in range(len(splits)):
        node, threshold = nodes[splits[position]], thresholds[position]
        column = columns[index]
        end = column.start + column.n_edges
        is_new = node.set < 0 and threshold != edges[end - 1]
        if node.feature != column.feature or (is_new and column.n_edges == MAX_EDGES):
            index += 1
            if node.feature != column.feature:
                result.first_columns[node.feature] = index
            column = columns[index]
            column.start, column.feature, column.n_edges = (end // LANES + 1) * LANES, node.feature, 1
            end = column.start + 1
            edges[end - 1] = -np.inf
        if node.set < 0 and threshold != edges[end - 1]:
            edges[end] = threshold
            column.n_edges += 1
        column.has_sets |= node.set >= 0
        last_left_bin = MISSING_LEFT + (column.n_edges - 1 if node.set < 0 else MAX_EDGES)
        steps[splits[position]], cells[splits[position]] = 255 - last_left_bin, index * BLOCK_ROWS
    return index + 1


@entry
def _link(nodes: np.ndarray, offsets: np.ndarray, layout: Layout) -> None:
    """Give each split its left child and its second cell, and fill in the layout's `trees` and `forks`.

    A tree's top ends above the first level that has a set, or that has a child which a byte cannot count.
    """
    steps, cells, n_forks = layout.steps, layout.cells, 0
    for number in range(len(layout.trees)):
        tree, root = layout.trees[number], offsets[number]
        level_stop = next_level_stop = root + 1
        is_top = True
        for index in range(root, offsets[number + 1]):
            if index == level_stop:
                level_stop = next_level_stop
                tree.depth += 1
                tree.top_depth += is_top
            node = nodes[index]
            if node.left < 0:
                steps[index] = ((index - root) << LEFT_SHIFT) + 255 - MISSING_RIGHT
                continue
            steps[index] = np.int64(steps[index]) + (node.left << LEFT_SHIFT)
            cells[1, index] = cells[0, index] + (0 if node.default_left else layout.second_copy)
            next_level_stop += 2
            is_top &= node.set < 0 and node.left + 1 < TOP_NODES
        tree.root, tree.first_fork = root, n_forks
        _write_forks(nodes[root:], tree, steps[root:], cells[1, root:], layout.forks[n_forks:])
        n_forks += tree.n_forks


@inner
def _write_forks(nodes: np.ndarray, tree: Any, steps: np.ndarray, cells: np.ndarray, forks: np.ndarray) -> None:
    """Write a fork for each split in every second level of a tree's top, so that the last ones end where it does.

    With an odd number of levels, the first fork lies above the root, and has the root for both of its children.
    """
    start, stop = 0, 1
    for level in range(tree.top_depth):
        next_stop, begins_forks = stop, (tree.top_depth - level) % 2 == 0
        for index in range(start, stop):
            left = nodes[index].left
            next_stop += 2 * (left >= 0)
            if left >= 0 and (begins_forks or level == 0):
                for place in range(3):
                    member = left + place - 1 if place and begins_forks else index
                    step, top_node = np.int64(steps[member]), forks[tree.n_forks, place]
                    child = (step + MISSING_LEFT) >> LEFT_SHIFT  # the lowest bin goes left
                    top_node.cell, top_node.node = cells[member], child if place else index
                    top_node.last_left_bin = 255 - (step - (child << LEFT_SHIFT))
                tree.n_forks += 1
        start, stop = stop, next_stop
