"""Lays a forest out for prediction on the CPU, where rows are binned by the forest's own thresholds.

Each feature that the trees use gets a *column* of one-byte bins, or several if it has more than 253 thresholds. A split
then compares one signed byte, with the same outcome, and a SIMD register holds four to eight times as many rows as with
floats. A missing value has the lowest bin. Splits that send it right read a second copy, where it has the highest.
"""

from typing import NamedTuple

import numpy as np

from gpuboost.backends.cpu.runtime.simd import LANES
from gpuboost.trees.forest import Forest, pack_sets
from gpuboost.utils.arrays import round_up
from gpuboost.utils.jit import entry

ROW_BITS = 7
BLOCK_ROWS = 1 << ROW_BITS
MISSING_LEFT, MISSING_RIGHT = -128, 127  # a number's bin is the first plus the count of thresholds at or below it
MAX_EDGES = MISSING_RIGHT - MISSING_LEFT - 1  # thresholds in a column, with a first one of -inf
TOP_NODES = 256

# A *step* is a node in 64 bits. Adding a row's bin to it carries into the field of the left child if the row goes
# right, which gives the next node with no comparison. A leaf is its own left child, and no bin carries:
#
#     step = (column << COLUMN_SHIFT) + (left << LEFT_SHIFT) + 255 - last_left_bin
LEFT_SHIFT, COLUMN_SHIFT = 8, 40
# A split in a tree's top levels, whose nodes are counted from the root in a byte. `cell` is where its column begins.
TOP_SPLIT = np.dtype([("cell", "u4"), ("node", "u1"), ("last_left_bin", "i1")], align=True)
TREE = np.dtype([(name, "i4") for name in ("root", "depth", "top_depth", "top_start", "top_stop")])
# A column's thresholds are at `start` in `edges`, padded with NaN for `find_bins`.
COLUMN = np.dtype([("start", "i8"), ("feature", "i4"), ("n_edges", "i2"), ("has_sets", "i2")])


class Layout(NamedTuple):
    """A forest's trees as tests of bins."""

    trees: np.ndarray  # TREE (n_trees,)
    steps: np.ndarray  # int64 (n_nodes,)
    top: np.ndarray  # TOP_SPLIT, by tree and then breadth first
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
    columns, steps = np.zeros(max_columns, COLUMN), np.empty(len(nodes), np.int64)
    edges = np.full(len(splits) + (LANES + 1) * max_columns, np.nan, dtype)
    first_columns = np.zeros(n_features, np.int32)
    columns["feature"][0] = -1
    n_columns = _cut(nodes, splits[order], thresholds[order], Columns(columns, edges, first_columns), steps)
    n_edges = columns["start"][n_columns - 1] + MAX_EDGES + LANES

    trees, top = np.zeros(forest.n_trees, TREE), np.empty(min(len(splits), forest.n_trees * TOP_NODES // 2), TOP_SPLIT)
    values, second_copy = np.ascontiguousarray(nodes["value"]), BLOCK_ROWS << (n_columns - 1).bit_length()
    layout = Layout(trees, steps, top, values, *pack_sets(forest), forest.adds_in_float32, second_copy)
    _link(nodes, forest.offsets, layout)
    return layout, Columns(columns[:n_columns], edges[:n_edges].copy(), first_columns)


@entry
def _cut(nodes: np.ndarray, splits: np.ndarray, thresholds: np.ndarray, result: Columns, steps: np.ndarray) -> int:
    """Make the columns from splits that are sorted by feature and threshold, and return their number.

    Each split's step gets its column and its last left bin, for `_link` to complete.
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
        steps[splits[position]] = (index << COLUMN_SHIFT) + 255 - last_left_bin
    return index + 1


@entry
def _link(nodes: np.ndarray, offsets: np.ndarray, layout: Layout) -> None:
    """Give each step its left child and its copy of the column, and fill in the layout's `trees` and `top`.

    A tree's top ends above the first level that has a set, or that has a child which a byte cannot count.
    """
    trees, steps, n_top = layout.trees, layout.steps, 0
    for number in range(len(trees)):
        tree, root = trees[number], offsets[number]
        tree.root, tree.top_start, tree.top_stop = root, n_top, n_top
        level_stop = next_level_stop = root + 1
        is_top = True
        for index in range(root, offsets[number + 1]):
            if index == level_stop:
                level_stop = next_level_stop
                tree.depth += 1
                if is_top:
                    tree.top_depth, tree.top_stop = tree.depth, n_top
            node = nodes[index]
            if node.left < 0:
                steps[index] = (index << LEFT_SHIFT) + 255 - MISSING_RIGHT
                continue
            column, last_left_bin = steps[index] >> COLUMN_SHIFT, 255 - (steps[index] & 511)
            column += 0 if node.default_left else layout.second_copy // BLOCK_ROWS
            steps[index] = (column << COLUMN_SHIFT) + ((root + node.left) << LEFT_SHIFT) + 255 - last_left_bin
            next_level_stop += 2
            is_top &= node.set < 0 and node.left + 1 < TOP_NODES
            if is_top:
                split = layout.top[n_top]
                split.cell, split.node, split.last_left_bin = column * BLOCK_ROWS, index - root, last_left_bin
                n_top += 1
