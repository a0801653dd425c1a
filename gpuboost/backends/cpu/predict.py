"""The prediction kernels."""

from typing import NamedTuple

import numpy as np

from gpuboost.backends.cpu.memory import Pointer, offset, pointer
from gpuboost.jit import entry, inlined
from gpuboost.model.forest import Packed

BLOCK_ROWS = 64
CHECKED_DEPTH = 10  # from here on, it pays to look whether every row has reached its leaf
SKIMMED_FEATURES = 64  # with more for each tree, a look at every value for NaN costs more than it saves


class Walk(NamedTuple):
    """The trees, where their sums go, and one thread's scratch."""

    packed: Packed
    margins: np.ndarray
    trace: np.ndarray  # empty if none is wanted
    nodes: np.ndarray  # uint32 (BLOCK_ROWS,)
    codes: np.ndarray  # int32, filled with -1: if there are sets, one for each cell of a block of values

    @staticmethod
    def of(packed: Packed, margins: np.ndarray, trace: np.ndarray | None, n_features: int) -> "Walk":
        codes = np.full(BLOCK_ROWS * n_features if len(packed.set_starts) else 0, -1, np.int32)
        return Walk(packed, margins, np.empty((0, 0)) if trace is None else trace, np.empty(BLOCK_ROWS, "u4"), codes)


@inlined
def descend(
    at: Pointer, size: int, block: Pointer, codes: Pointer, strides: tuple[int, int], packed: Packed, may_miss: bool
) -> None:
    """Move each row one level down, by the shortest loop that serves. `strides` are those of a row and a feature."""
    steps, set_starts, set_bits = packed.steps, pointer(packed.set_starts), pointer(packed.set_bits)
    row_stride, feature_stride = strides
    if len(packed.set_starts):
        for row in range(size):
            step, start = steps[at[row]], set_starts[at[row]]
            cell = row * row_stride + (step.feature_and_missing_right >> 1) * feature_stride
            value, code = block[cell], codes[cell]
            is_right = set_bits[start + (code >> 3)] >> (code & 7) | np.isnan(value) & step.feature_and_missing_right
            at[row] = step.left + (is_right & 1 | (value >= step.threshold))
    elif may_miss:
        for row in range(size):
            step = steps[at[row]]
            value = block[row * row_stride + (step.feature_and_missing_right >> 1) * feature_stride]
            at[row] = step.left + ((value >= step.threshold) | np.isnan(value) & step.feature_and_missing_right)
    else:
        for row in range(size):
            step = steps[at[row]]
            value = block[row * row_stride + (step.feature_and_missing_right >> 1) * feature_stride]
            at[row] = step.left + (value >= step.threshold)


@inlined
def add_trees(block: Pointer, strides: tuple[int, int], first: int, size: int, may_miss: bool, walk: Walk) -> None:
    """Walk `size` rows, from row `first` on, through each tree in lockstep."""
    packed, trace, n_outputs = walk.packed, walk.trace, walk.margins.shape[1]
    at, codes, sums = pointer(walk.nodes), pointer(walk.codes), pointer(walk.margins[first])
    for feature in packed.coded_features:
        for row in range(size):
            cell = row * strides[0] + feature * strides[1]
            codes[cell] = -1 if np.isnan(block[cell]) else np.int32(block[cell])
    for tree in range(len(packed.roots)):
        for row in range(size):
            at[row] = packed.roots[tree]
        for level in range(packed.depths[tree]):
            if level >= CHECKED_DEPTH:
                n_walking = 0
                for row in range(size):
                    n_walking += packed.steps[at[row]].left != at[row]
                if n_walking == 0:
                    break
            descend(at, size, block, codes, strides, packed, may_miss)
        output = offset(sums, tree % n_outputs)
        for row in range(size):
            output[row * n_outputs] += packed.values[at[row]]
        for row in range(size if packed.adds_in_float32 else 0):
            output[row * n_outputs] = np.float32(output[row * n_outputs])
        for row in range(size if len(trace) else 0):
            trace[tree, first + row] = output[row * n_outputs]


@entry
def predict(values: np.ndarray, start: int, stop: int, walk: Walk) -> None:
    n_features = values.shape[1]
    for first in range(start, stop, BLOCK_ROWS):
        size, block = min(BLOCK_ROWS, stop - first), pointer(values[first])
        n_missing = int(n_features > SKIMMED_FEATURES * len(walk.packed.roots))
        for index in range(0 if n_missing else size * n_features):
            n_missing += np.isnan(block[index])
        add_trees(block, (n_features, 1), first, size, n_missing > 0, walk)


@entry
def predict_sparse(
    rows: tuple[np.ndarray, ...],
    slots: np.ndarray,
    fills: np.ndarray,
    block: np.ndarray,
    start: int,
    stop: int,
    walk: Walk,
) -> None:
    """Scatter rows into `block`, walk them, and wipe them again.

    `rows` is the starts, features and values. The trees read feature f from `block[slots[f]]`, which holds
    `fills[slots[f]]` for each of `BLOCK_ROWS` rows. Most rows take one path, and so read neighbouring cells.
    """
    starts, features, values = pointer(rows[0]), pointer(rows[1]), pointer(rows[2])
    slot_of, fill_of, cells = pointer(slots), pointer(fills), pointer(block)
    n_missing_fills = 0
    for fill in fills:
        n_missing_fills += np.isnan(fill)
    for first in range(start, stop, BLOCK_ROWS):
        size, n_missing = min(BLOCK_ROWS, stop - first), n_missing_fills
        for row in range(size):
            for stored in range(starts[first + row], starts[first + row + 1]):
                cells[slot_of[features[stored]] * BLOCK_ROWS + row] = values[stored]
                n_missing += np.isnan(values[stored])
        add_trees(cells, (1, BLOCK_ROWS), first, size, n_missing > 0, walk)
        for row in range(size):
            for stored in range(starts[first + row], starts[first + row + 1]):
                slot = slot_of[features[stored]]
                cells[slot * BLOCK_ROWS + row] = fill_of[slot]
