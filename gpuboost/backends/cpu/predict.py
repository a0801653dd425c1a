"""The CPU kernels for prediction.

They bin 128 rows into a *block*, in which each column's bins lie together, and take the block through one tree after
another. Its rows go down a level at a time, in lockstep, so that no row waits for a branch or for another row. A
*panel* is as many blocks as fit a core's cache beside a group of trees. `predict_layout` describes the bins.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from gpuboost.backends.cpu.bin_search import find_bin, find_bins, on_stack
from gpuboost.backends.cpu.predict_layout import (
    BLOCK_ROWS,
    LEFT_SHIFT,
    MISSING_LEFT,
    MISSING_RIGHT,
    ROW_BITS,
    Columns,
    Layout,
)
from gpuboost.backends.cpu.predict_tiles import (
    PATCH_FEATURES,
    PATCH_ROWS,
    TILE_FEATURES,
    TILE_VALUES,
    prefetch_next_tile,
    transpose_tile,
)
from gpuboost.backends.cpu.predict_top import descend_top_levels
from gpuboost.backends.cpu.runtime.memory import Pointer, Strided, aligned, element_of, offset, pointer, prefetch_rows
from gpuboost.backends.cpu.runtime.simd import LANES, Vector, load, store
from gpuboost.backends.cpu.vector_leaves import (
    GROUP_TREES,
    LeafSums,
    add_group,
    read_margins,
    write_margins,
    write_trace,
)
from gpuboost.formulas.elementary import ceil_div
from gpuboost.utils.jit import entry, inlined, inner

MIN_SIMD_ROWS = LANES + 1  # fewer are quicker one by one
CHECKED_DEPTH = 10  # from here on, it pays to look whether every row has reached its leaf
# A group of trees and a panel of blocks share a core's cache, so a large model is read once for the whole panel.
GROUP_NODES, PANEL_BLOCKS, PANEL_CELLS = 1 << 10, 32, 1 << 18
PANEL_SUMS = 1 << 20  # bounds the scratch for vector leaves
NO_TRACE, NO_CODES = np.empty((0, 0)), np.empty((PANEL_BLOCKS, 0), np.int32)


class Walk(NamedTuple):
    """One thread's arrays for prediction: where the sums go, and its scratch."""

    margins: np.ndarray
    trace: np.ndarray  # empty if none is wanted
    nodes: np.ndarray  # uint32 (BLOCK_ROWS,): each row's node, counted from its tree's root
    panel: np.ndarray  # int8 (n_blocks, second_copy + n_columns * BLOCK_ROWS)
    codes: np.ndarray  # int32 (n_blocks, n_columns * BLOCK_ROWS), if there are sets: each cell's category or -1

    @staticmethod
    def of(
        layout: Layout, margins: np.ndarray, trace: np.ndarray | None, shape: tuple[int, int], leaf_size: int = 1
    ) -> "Walk":
        """Allocate the scratch for rows of `shape`, which is (n_rows, n_columns).

        `leaf_size` is the number of values in a leaf.
        """
        width = shape[1] * BLOCK_ROWS
        max_blocks = min(PANEL_BLOCKS, PANEL_CELLS // width, PANEL_SUMS // (BLOCK_ROWS * leaf_size))
        n_blocks = min(-(-shape[0] // BLOCK_ROWS), max_blocks, len(layout.steps) * leaf_size // GROUP_NODES)
        panel = aligned((n_blocks or 1, layout.second_copy + width), np.int8)
        codes = np.full((len(panel), width), -1, np.int32) if len(layout.set_starts) else NO_CODES
        return Walk(margins, NO_TRACE if trace is None else trace, np.empty(BLOCK_ROWS, np.uint32), panel, codes)


@intrinsic
def _gather(_: Any, table: Any, indices: Any) -> Any:
    """Return a vector of a table's numbers at eight unsigned indices."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_constant_null(signature.return_type)
        for lane in range(LANES):
            index = builder.zext(builder.load(cgutils.gep(builder, args[1], lane)), ir.IntType(64))
            vector = builder.insert_element(vector, builder.load(builder.gep(args[0], [index])), index.type(lane))
        return vector

    return Vector(table.dtype)(table, indices), generate


@inlined
def next_node(step: Any, bin: int) -> int:
    return type(step)(step + bin) >> LEFT_SHIFT


@inlined
def descend(reached: Pointer, size: int, bins: Pointer, steps: Pointer, cells: Pointer, mask: int) -> None:
    """Move each row from its node in `reached` to a child. Up to seven rows beyond `size` move too."""
    for first in range(0, size, LANES):
        # The mask keeps every bit of `first`. It makes LLVM hold `rows` in a register, saving an addition a step.
        nodes, rows = offset(reached, first), offset(bins, first & mask)
        for lane in range(LANES):
            node = nodes[lane]
            nodes[lane] = next_node(steps[node], offset(rows, cells[node])[lane])


@inlined
def descend_with_sets(
    reached: Pointer, size: int, bins: Pointer, codes: Pointer, root: int, cells: Pointer, layout: Layout
) -> None:
    """Like `descend`, for a forest that has splits on categories."""
    steps, set_starts = offset(pointer(layout.steps), root), offset(pointer(layout.set_starts), root)
    set_bits, first_copy = pointer(layout.set_bits), layout.second_copy - 1
    for row in range(size):
        node = reached[row]
        code = codes[row + (cells[node] & first_copy)]
        is_member = (set_bits[set_starts[node] + (code >> 3)] >> (code & 7)) & 1
        reached[row] = next_node(steps[node], bins[row + cells[node]]) + is_member


@inlined
def reach_leaves(index: int, block: int, size: int, has_missing: bool, layout: Layout, walk: Walk) -> None:
    """Take a block's `size` rows through one tree, and write their leaves to `walk.nodes`."""
    reached, bins, codes = pointer(walk.nodes), pointer(walk.panel[block]), pointer(walk.codes[block])
    tree, is_simd = layout.trees[index], size >= MIN_SIMD_ROWS
    steps, cells = offset(pointer(layout.steps), tree.root), offset(pointer(layout.cells[int(has_missing)]), tree.root)
    mask = -1 if has_missing else layout.second_copy - 1  # turns a fork's cell into one of the first copy
    descend_top_levels(reached, bins, layout.forks, tree.first_fork, tree.n_forks if is_simd else 0, mask)
    for level in range(tree.top_depth if is_simd else 0, tree.depth):
        if level >= CHECKED_DEPTH:
            row = 0
            while row < size and cells[reached[row]] == 0:  # only a leaf reads column 0
                row += 1
            if row == size:
                break
        if len(layout.set_starts):
            descend_with_sets(reached, size, bins, codes, tree.root, cells, layout)
        else:
            descend(reached, size, bins, steps, cells, mask)


@inlined
def add_tree(tree: int, block: int, first: int, size: int, has_missing: bool, layout: Layout, walk: Walk) -> None:
    """Add one tree to the margins of a block's `size` rows, which begin at row `first`."""
    reach_leaves(tree, block, size, has_missing, layout, walk)
    reached, n_outputs = pointer(walk.nodes), walk.margins.shape[1]
    sums = offset(pointer(walk.margins[first]), np.uint32(tree) % np.uint32(n_outputs))
    values = offset(pointer(layout.values), layout.trees[tree].root)
    n_in_vectors = size - size % LANES if n_outputs == 1 else 0
    for row in range(0, n_in_vectors, LANES):
        store(sums, row, load(sums, row) + _gather(values, offset(reached, row)))
    for row in range(n_in_vectors, size):
        sums[row * n_outputs] += values[reached[row]]
    for row in range(size if layout.adds_in_float32 else 0):
        sums[row * n_outputs] = np.float32(sums[row * n_outputs])
    for row in range(size if len(walk.trace) else 0):
        walk.trace[tree, first + row] = sums[row * n_outputs]


@inlined
def copy_for_missing(panel: np.ndarray, second_copy: int) -> bool:
    """If any value in the blocks is missing, fill their second copies and return True."""
    n_cells, lowest = panel.shape[1] - second_copy, np.int8(0)
    for block in range(len(panel)):
        bins = pointer(panel[block])
        for cell in range(BLOCK_ROWS, n_cells):
            lowest = min(lowest, bins[cell])
    for block in range(len(panel) if lowest == MISSING_LEFT else 0):
        bins = pointer(panel[block])
        for cell in range(BLOCK_ROWS, n_cells):
            bins[second_copy + cell] = MISSING_RIGHT if bins[cell] == MISSING_LEFT else bins[cell]
    return lowest == MISSING_LEFT


@inner
def add_trees(first: int, stop: int, layout: Layout, walk: Walk, vectors: LeafSums | None) -> None:
    """Add all trees to the margins of the panel's rows, which are those from `first` to `stop`."""
    has_missing = copy_for_missing(walk.panel[: ceil_div(stop - first, BLOCK_ROWS)], layout.second_copy)
    if vectors is None:  # Numba compiles only one of the branches
        add_scalar_trees(first, stop, has_missing, layout, walk)
    else:
        add_vector_trees(first, stop, has_missing, layout, walk, vectors)


@inlined
def add_scalar_trees(first: int, stop: int, has_missing: bool, layout: Layout, walk: Walk) -> None:
    trees = layout.trees
    begin = 0
    for end in range(1, len(trees) + 1):
        if end == len(trees) or trees[end].root - trees[begin].root >= GROUP_NODES:
            for block, row in enumerate(range(first, stop, BLOCK_ROWS)):
                for tree in range(begin, end):
                    add_tree(tree, block, row, min(BLOCK_ROWS, stop - row), has_missing, layout, walk)
            begin = end


@inlined
def add_vector_trees(first: int, stop: int, has_missing: bool, layout: Layout, walk: Walk, vectors: LeafSums) -> None:
    """Find the leaves in a group of trees with vector leaves, add them up, and go on to the next group."""
    size, n_outputs = stop - first, walk.margins.shape[1]
    reached = pointer(walk.nodes)
    read_margins(walk.margins, first, size, vectors.sums)
    for begin in range(0, len(layout.trees), GROUP_TREES):
        n_trees = min(GROUP_TREES, len(layout.trees) - begin)
        for block, start in enumerate(range(0, size, BLOCK_ROWS)):
            block_size = min(BLOCK_ROWS, size - start)
            for tree in range(n_trees):
                reach_leaves(begin + tree, block, block_size, has_missing, layout, walk)
                numbers = offset(pointer(vectors.numbers), layout.trees[begin + tree].root)
                leaves = offset(pointer(vectors.leaves[tree]), start)
                for row in range(block_size):
                    leaves[row] = numbers[reached[row]]
        if len(walk.trace):
            for tree in range(n_trees):
                add_group(vectors, tree, tree + 1, size, layout.adds_in_float32)
                line = (begin + tree) * n_outputs
                write_trace(walk.trace[line : line + n_outputs], first, size, vectors.sums)
        else:
            add_group(vectors, 0, n_trees, size, layout.adds_in_float32)
    write_margins(walk.margins, first, size, vectors.sums)


@inlined
def code_of(value: float) -> np.int32:
    """Return the category that a value stands for, or -1 if it is missing."""
    return np.int32(-1 if np.isnan(value) else value)


@inlined
def bin_block(values: Strided, first: int, size: int, cuts: Columns, walk: Walk, block: int) -> None:
    """Bin `size` rows into a block of the panel. If each row's values lie together, they go by way of tiles."""
    n_columns, n_features = len(cuts.columns), len(cuts.first_columns)
    is_tiled = values.column_step == 1 and size >= PATCH_ROWS and n_features >= PATCH_FEATURES
    tile, width = on_stack(pointer(cuts.edges), TILE_VALUES), min(TILE_FEATURES, n_features)
    tile_start, step = -width, 1 if is_tiled else values.row_step
    for index in range(1, n_columns):
        column = cuts.columns[index]
        prefetch_rows(values, first + size, size, np.int64(column.feature), index - 1, n_columns - 1)
        source = element_of(values, first, column.feature)
        if is_tiled:
            if column.feature >= tile_start + width:
                tile_start = min(column.feature, n_features - width)
                transpose_tile(tile, element_of(values, first, tile_start), values.row_step, size, width)
            prefetch_next_tile(values, first, tile_start, column.feature - tile_start)
            source = offset(tile, (column.feature - tile_start) * BLOCK_ROWS)
        bins = offset(pointer(walk.panel[block]), index * BLOCK_ROWS)
        edges = offset(pointer(cuts.edges), column.start)
        find_bins(source, step, size, edges, np.int64(column.n_edges), bins, np.int64(MISSING_LEFT))
        for row in range(size if column.has_sets else 0):
            walk.codes[block, index * BLOCK_ROWS + row] = code_of(source[row * step])


@entry
def predict(
    values: Strided, cuts: Columns, start: int, stop: int, layout: Layout, walk: Walk, vectors: LeafSums | None
) -> None:
    """Add the trees to the margins of rows `start` to `stop`."""
    panel_rows = len(walk.panel) * BLOCK_ROWS
    for first in range(start, stop, panel_rows):
        last = min(first + panel_rows, stop)
        for block, row in enumerate(range(first, last, BLOCK_ROWS)):
            bin_block(values, row, min(BLOCK_ROWS, last - row), cuts, walk, block)
        add_trees(first, last, layout, walk, vectors)


@inlined
def bin_value(value: Any, feature: int, row: int, cuts: Columns, walk: Walk) -> None:
    """Bin one value into its feature's columns, for a row of the panel."""
    index = np.int64(pointer(cuts.first_columns)[feature])
    while True:
        column = cuts.columns[np.uint64(index)]
        block, cell = row >> ROW_BITS, index * BLOCK_ROWS + row % BLOCK_ROWS
        count = find_bin(value, offset(pointer(cuts.edges), column.start), np.int64(column.n_edges))
        pointer(walk.panel[block])[cell] = MISSING_LEFT + count
        if column.has_sets:
            pointer(walk.codes[block])[cell] = code_of(value)
        index += 1
        if index == len(cuts.columns) or cuts.columns[np.uint64(index)].feature != feature:
            return


@entry
def predict_sparse(
    rows: tuple[np.ndarray, ...],
    fills: np.ndarray,
    cuts: Columns,
    start: int,
    stop: int,
    layout: Layout,
    walk: Walk,
    vectors: LeafSums | None,
) -> None:
    """Like `predict`, for CSR rows. They are scattered into the panel, walked, and wiped from it again.

    `rows` holds the starts, features and values. `fills` has the value of an absent entry, by a feature's first column.
    """
    starts, features, values = pointer(rows[0]), pointer(rows[1]), pointer(rows[2])
    panel_rows, first_columns = len(walk.panel) * BLOCK_ROWS, pointer(cuts.first_columns)
    for index in range(1, len(cuts.columns)):
        column, cell = cuts.columns[index], index * BLOCK_ROWS
        if first_columns[column.feature] == index:
            bin_value(fills[index], np.int64(column.feature), np.int64(0), cuts, walk)
        bin = walk.panel[0, cell]
        for block in range(len(walk.panel)):
            bins, codes = offset(pointer(walk.panel[block]), cell), offset(pointer(walk.codes[block]), cell)
            for lane in range(BLOCK_ROWS):
                bins[lane] = bin
            for lane in range(BLOCK_ROWS if column.has_sets else 0):
                codes[lane] = code_of(fills[index])
    for first in range(start, stop, panel_rows):
        last = min(first + panel_rows, stop)
        for wipes in range(2):
            for row in range(last - first):
                for stored in range(starts[first + row], starts[first + row + 1]):
                    feature = np.int64(features[stored])
                    bin_value(fills[first_columns[feature]] if wipes else values[stored], feature, row, cuts, walk)
            if not wipes:
                add_trees(first, last, layout, walk, vectors)
