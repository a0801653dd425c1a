"""The CPU kernels for prediction.

They transpose 64 rows into a *block*, in which each feature's values lie together, and take the block through one tree
after another. Its rows go down a level at a time, in lockstep, so that no row waits for a branch or for another row. A
*panel* is as many blocks as fit a core's cache beside a group of trees.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.cpu.predict_top import BLOCK_ROWS, descend_top_levels
from gpuboost.backends.cpu.runtime.memory import Pointer, Strided, aligned, element_of, offset, pointer, prefetch_rows
from gpuboost.backends.cpu.vector_leaves import (
    GROUP_TREES,
    LeafSums,
    add_group,
    read_margins,
    write_margins,
    write_trace,
)
from gpuboost.trees.forest import Packed
from gpuboost.utils.jit import entry, inlined, inner

MIN_SIMD_ROWS = 12  # fewer are quicker one by one
CHECKED_DEPTH = 10  # from here on, it pays to look whether every row has reached its leaf
# A group of trees and a panel of blocks share a core's cache, so a large model is read once for the whole panel.
GROUP_NODES, PANEL_BLOCKS, PANEL_CELLS = 1 << 12, 32, 1 << 17
PANEL_SUMS = 1 << 20  # bounds the scratch for vector leaves
NO_TRACE, NO_CODES = np.empty((0, 0)), np.empty((PANEL_BLOCKS, 0), np.int32)


class Walk(NamedTuple):
    """One thread's arrays for prediction: where the sums go, and its scratch."""

    margins: np.ndarray
    trace: np.ndarray  # empty if none is wanted
    nodes: np.ndarray  # uint32 (BLOCK_ROWS,)
    panel: np.ndarray  # (n_blocks, (n_features + 1) * BLOCK_ROWS); no split reads a block's last slot
    codes: np.ndarray  # int32, filled with -1: if there are sets, one for each cell of `panel`

    @staticmethod
    def of(
        packed: Packed,
        margins: np.ndarray,
        trace: np.ndarray | None,
        shape: tuple[int, int],
        dtype: Any,
        leaf_size: int = 1,
    ) -> "Walk":
        """Allocate the scratch for rows of `shape`, which is (n_rows, n_used_features).

        `leaf_size` is the number of values in a leaf.
        """
        width = (shape[1] + 1) * BLOCK_ROWS
        max_blocks = min(PANEL_BLOCKS, PANEL_CELLS // width, PANEL_SUMS // (BLOCK_ROWS * leaf_size))
        n_blocks = min(shape[0] // BLOCK_ROWS, max_blocks, len(packed.steps) * leaf_size // GROUP_NODES)
        panel = (aligned if shape[0] > BLOCK_ROWS else np.empty)((n_blocks or 1, width), dtype)
        codes = np.full(panel.shape, -1, np.int32) if len(packed.set_starts) else NO_CODES
        return Walk(margins, NO_TRACE if trace is None else trace, np.empty(BLOCK_ROWS, np.uint32), panel, codes)


@inlined
def descend(reached: Pointer, size: int, block: Pointer, codes: Pointer, packed: Packed, may_miss: bool) -> None:
    """Move each row from its node in `reached` to a child. There are loops for sets, missing values and neither."""
    steps = packed.steps
    set_starts = pointer(packed.set_starts)
    set_bits = pointer(packed.set_bits)
    if len(packed.set_starts):
        for row in range(size):
            step, start = steps[reached[row]], set_starts[reached[row]]
            cell = row + (step.feature_and_missing_right >> 1) * BLOCK_ROWS
            value, code = block[cell], codes[cell]
            # In both terms only the lowest bit counts.
            is_member = set_bits[start + (code >> 3)] >> (code & 7)
            is_right = is_member | (np.isnan(value) & step.feature_and_missing_right)
            reached[row] = step.left + ((is_right & 1) | (value >= step.threshold))
    elif may_miss:
        for row in range(size):
            step = steps[reached[row]]
            value = block[row + (step.feature_and_missing_right >> 1) * BLOCK_ROWS]
            reached[row] = step.left + ((value >= step.threshold) | (np.isnan(value) & step.feature_and_missing_right))
    else:
        for row in range(size):
            step = steps[reached[row]]
            reached[row] = step.left + (
                block[row + (step.feature_and_missing_right >> 1) * BLOCK_ROWS] >= step.threshold
            )


@inlined
def reach_leaves(tree: int, block: int, size: int, may_miss: bool, packed: Packed, walk: Walk) -> None:
    """Take a block's `size` rows through one tree, and write their leaves to `walk.nodes`."""
    reached, values, codes = pointer(walk.nodes), pointer(walk.panel[block]), pointer(walk.codes[block])
    n_crossed = 0
    if size >= MIN_SIMD_ROWS:
        n_crossed = descend_top_levels(reached, values, walk.panel.itemsize, packed, tree, may_miss)
    else:
        for row in range(size):
            reached[row] = packed.roots[tree]
    for level in range(n_crossed, packed.depths[tree]):
        if level >= CHECKED_DEPTH:
            n_walking = 0
            for row in range(size):
                n_walking += packed.steps[reached[row]].left != reached[row]
            if n_walking == 0:
                break
        descend(reached, size, values, codes, packed, may_miss)


@inlined
def add_tree(tree: int, block: int, first: int, size: int, may_miss: bool, packed: Packed, walk: Walk) -> None:
    """Add one tree to the margins of a block's `size` rows, which begin at row `first`."""
    reach_leaves(tree, block, size, may_miss, packed, walk)
    reached, n_outputs = pointer(walk.nodes), walk.margins.shape[1]
    sums = offset(pointer(walk.margins[first]), np.uint32(tree) % np.uint32(n_outputs))
    for row in range(size):
        sums[row * n_outputs] += packed.values[reached[row]]
    for row in range(size if packed.adds_in_float32 else 0):
        sums[row * n_outputs] = np.float32(sums[row * n_outputs])
    for row in range(size if len(walk.trace) else 0):
        walk.trace[tree, first + row] = sums[row * n_outputs]


@inner
def add_trees(first: int, stop: int, may_miss: bool, packed: Packed, walk: Walk, vectors: LeafSums | None) -> None:
    """Add all trees to the margins of the panel's rows, which are those from `first` to `stop`."""
    for block, row in enumerate(range(first, stop, BLOCK_ROWS)):
        values, codes = pointer(walk.panel[block]), pointer(walk.codes[block])
        for feature in packed.coded_features:
            for cell in range(feature * BLOCK_ROWS, feature * BLOCK_ROWS + min(BLOCK_ROWS, stop - row)):
                codes[cell] = -1 if np.isnan(values[cell]) else np.int32(values[cell])
    if vectors is None:  # Numba compiles only one of the branches
        add_scalar_trees(first, stop, may_miss, packed, walk)
    else:
        add_vector_trees(first, stop, may_miss, packed, walk, vectors)


@inlined
def add_scalar_trees(first: int, stop: int, may_miss: bool, packed: Packed, walk: Walk) -> None:
    roots = packed.roots
    begin = 0
    for end in range(1, len(roots) + 1):
        if end == len(roots) or roots[end] - roots[begin] >= GROUP_NODES:
            for block, row in enumerate(range(first, stop, BLOCK_ROWS)):
                for tree in range(begin, end):
                    add_tree(tree, block, row, min(BLOCK_ROWS, stop - row), may_miss, packed, walk)
            begin = end


@inlined
def add_vector_trees(first: int, stop: int, may_miss: bool, packed: Packed, walk: Walk, vectors: LeafSums) -> None:
    """Find the leaves in a group of trees with vector leaves, add them up, and go on to the next group."""
    size, n_outputs = stop - first, walk.margins.shape[1]
    reached, numbers = pointer(walk.nodes), pointer(vectors.numbers)
    read_margins(walk.margins, first, size, vectors.sums)
    for begin in range(0, len(packed.roots), GROUP_TREES):
        n_trees = min(GROUP_TREES, len(packed.roots) - begin)
        for block, start in enumerate(range(0, size, BLOCK_ROWS)):
            block_size = min(BLOCK_ROWS, size - start)
            for tree in range(n_trees):
                reach_leaves(begin + tree, block, block_size, may_miss, packed, walk)
                leaves = offset(pointer(vectors.leaves[tree]), start)
                for row in range(block_size):
                    leaves[row] = numbers[reached[row]]
        if len(walk.trace):
            for tree in range(n_trees):
                add_group(vectors, tree, tree + 1, size, packed.adds_in_float32)
                line = (begin + tree) * n_outputs
                write_trace(walk.trace[line : line + n_outputs], first, size, vectors.sums)
        else:
            add_group(vectors, 0, n_trees, size, packed.adds_in_float32)
    write_margins(walk.margins, first, size, vectors.sums)


@inlined
def gather(values: Strided, first: int, size: int, used: np.ndarray, block: Pointer) -> int:
    """Copy some columns of `size` rows into a block, and count their missing values."""
    step = values.row_step
    n_missing = 0
    for slot, feature in enumerate(used):
        prefetch_rows(values, first + size, size, np.int64(feature), slot, len(used))
        column, line = element_of(values, first, feature), offset(block, slot * BLOCK_ROWS)
        for lane in range(size):
            line[lane] = column[lane * step]
    for slot in range(len(used)):
        for lane in range(slot * BLOCK_ROWS, slot * BLOCK_ROWS + size):
            n_missing += np.isnan(block[lane])
    return n_missing


@entry
def predict(
    values: Strided, used: np.ndarray, start: int, stop: int, packed: Packed, walk: Walk, vectors: LeafSums | None
) -> None:
    """Add the trees to the margins of rows `start` to `stop`. The trees' feature f is column `used[f]` of `values`."""
    panel_rows = len(walk.panel) * BLOCK_ROWS
    for first in range(start, stop, panel_rows):
        last = min(first + panel_rows, stop)
        n_missing = 0
        for block, row in enumerate(range(first, last, BLOCK_ROWS)):
            n_missing += gather(values, row, min(BLOCK_ROWS, last - row), used, pointer(walk.panel[block]))
        add_trees(first, last, n_missing > 0, packed, walk, vectors)


@entry
def predict_sparse(
    rows: tuple[np.ndarray, ...],
    slots: np.ndarray,
    fills: np.ndarray,
    start: int,
    stop: int,
    packed: Packed,
    walk: Walk,
    vectors: LeafSums | None,
) -> None:
    """Like `predict`, for CSR rows. They are scattered into the panel, walked, and wiped from it again.

    `rows` holds the starts, features and values. Column f goes to slot `slots[f]` of a block, and `fills` has the value
    of an absent entry in each slot.
    """
    starts, features, values = pointer(rows[0]), pointer(rows[1]), pointer(rows[2])
    slot_of, fill_of, panel_rows = pointer(slots), pointer(fills), len(walk.panel) * BLOCK_ROWS
    n_missing_fills = 0
    for slot, fill in enumerate(fills):
        n_missing_fills += np.isnan(fill)
        for block in range(len(walk.panel)):
            for lane in range(BLOCK_ROWS):
                walk.panel[block, slot * BLOCK_ROWS + lane] = fill
    for first in range(start, stop, panel_rows):
        last = min(first + panel_rows, stop)
        n_missing = n_missing_fills
        for row in range(last - first):
            cells = offset(pointer(walk.panel[row // BLOCK_ROWS]), row % BLOCK_ROWS)
            for stored in range(starts[first + row], starts[first + row + 1]):
                cells[slot_of[features[stored]] * BLOCK_ROWS] = values[stored]
                n_missing += np.isnan(values[stored])
        add_trees(first, last, n_missing > 0, packed, walk, vectors)
        for row in range(last - first):
            cells = offset(pointer(walk.panel[row // BLOCK_ROWS]), row % BLOCK_ROWS)
            for stored in range(starts[first + row], starts[first + row + 1]):
                slot = slot_of[features[stored]]
                cells[slot * BLOCK_ROWS] = fill_of[slot]
