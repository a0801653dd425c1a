"""Adds up vector leaves on the CPU, eight outputs at a time.

`gpuboost.backends.cpu.predict` finds the leaves of a panel's rows in a group of trees. The kernels here then take one
*strip* of eight outputs after another, so the values that they read fit the cache however many outputs there are.
"""

from typing import NamedTuple

import numpy as np

from gpuboost.backends.cpu.runtime.memory import aligned, offset, pointer
from gpuboost.backends.cpu.runtime.simd import LANES, convert, load, store
from gpuboost.trees.forest import Forest
from gpuboost.utils.arrays import ceil_div
from gpuboost.utils.jit import inner

GROUP_TREES = 16
LINE_GAP = 16  # lines whose length is a power of two would evict each other from the cache


class LeafSums(NamedTuple):
    """A forest's leaf vectors in strips, and one thread's scratch for adding them up."""

    numbers: np.ndarray  # uint32 (n_nodes,): each leaf's place among the leaves
    strips: np.ndarray  # float64 (n_strips, n_leaves, LANES), padded with outputs of 0
    leaves: np.ndarray  # uint32 (GROUP_TREES, panel_rows + LINE_GAP): the number of each row's leaf
    sums: np.ndarray  # float64 (n_strips, panel_rows, LANES)

    @staticmethod
    def of(numbers: np.ndarray, strips: np.ndarray, panel_rows: int) -> "LeafSums":
        panel_rows += panel_rows % 2  # see `add_group`
        leaves = np.zeros((GROUP_TREES, panel_rows + LINE_GAP), np.uint32)
        return LeafSums(numbers, strips, leaves, aligned((len(strips), panel_rows, LANES), np.float64))


def cut_into_strips(forest: Forest) -> tuple[np.ndarray, np.ndarray]:
    """Return the `numbers` and `strips` of `LeafSums`."""
    vectors = forest.leaf_vectors
    assert vectors is not None
    strips = aligned((ceil_div(forest.n_outputs, LANES), len(vectors), LANES), np.float64)
    strips[-1] = 0
    for strip, first in zip(strips, range(0, forest.n_outputs, LANES), strict=True):
        strip[:, : forest.n_outputs - first] = vectors[:, first : first + LANES]
    return forest.leaf_numbers.astype(np.uint32), strips


@inner
def read_margins(margins: np.ndarray, first: int, size: int, sums: np.ndarray) -> None:
    """Start a panel's sums from the margins of `size` rows, which begin at row `first`. All padding gets 0."""
    for strip in range(len(sums)):
        width = min(margins.shape[1] - strip * LANES, LANES)
        for row in range(size + size % 2):
            for lane in range(LANES):
                is_real = row < size and lane < width
                sums[strip, row, lane] = margins[first + row, strip * LANES + lane] if is_real else 0.0


@inner
def write_margins(margins: np.ndarray, first: int, size: int, sums: np.ndarray) -> None:
    """Undo `read_margins`."""
    for strip in range(len(sums)):
        for row in range(size):
            for lane in range(min(margins.shape[1] - strip * LANES, LANES)):
                margins[first + row, strip * LANES + lane] = sums[strip, row, lane]


@inner
def add_group(state: LeafSums, first_tree: int, stop_tree: int, size: int, in_float32: bool) -> None:
    """Add some trees of a group to the sums of a panel's first `size` rows.

    Each sum waits for the one before it, so two rows go together. The last one may be padding.
    """
    for strip in range(len(state.strips)):
        values, sums = pointer(state.strips[strip]), pointer(state.sums[strip])
        for row in range(0, size, 2):
            upper, lower = load(sums, row * LANES), load(sums, (row + 1) * LANES)
            for tree in range(first_tree, stop_tree):
                leaves = offset(pointer(state.leaves), tree * state.leaves.shape[1] + row)
                upper = upper + load(values, np.int64(leaves[0]) * LANES)
                lower = lower + load(values, np.int64(leaves[1]) * LANES)
                if in_float32:
                    upper = convert(convert(upper, np.float32), np.float64)
                    lower = convert(convert(lower, np.float32), np.float64)
            store(sums, row * LANES, upper)
            store(sums, (row + 1) * LANES, lower)


@inner
def write_trace(trace: np.ndarray, first: int, size: int, sums: np.ndarray) -> None:
    """Copy a panel's sums to the columns from `first` on of one round's trace, of shape (n_outputs, n_rows)."""
    for output in range(len(trace)):
        line, column = offset(pointer(trace[output]), first), offset(pointer(sums[output // LANES]), output % LANES)
        for row in range(size):
            line[row] = column[row * LANES]
