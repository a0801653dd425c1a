"""The prediction kernels."""

import numpy as np

from gpuboost.backends.cpu.memory import Pointer, offset, pointer
from gpuboost.jit import entry, inlined
from gpuboost.model.forest import Packed

BLOCK_ROWS = 64
CHECKED_DEPTH = 10  # from here on, it pays to look whether every row has reached its leaf
SKIMMED_FEATURES = 64  # with more for each tree, a look at every value for NaN costs more than it saves


@inlined
def descend(
    at: Pointer, size: int, block: Pointer, codes: Pointer, n_features: int, packed: Packed, may_miss: bool
) -> None:
    """Move each row one level down, by the shortest loop that serves."""
    steps, set_starts, set_bits = packed.steps, pointer(packed.set_starts), pointer(packed.set_bits)
    if len(packed.set_starts):
        for row in range(size):
            step, start = steps[at[row]], set_starts[at[row]]
            cell = row * n_features + (step.feature_and_missing_right >> 1)
            value, code = block[cell], codes[cell]
            is_right = set_bits[start + (code >> 3)] >> (code & 7) | np.isnan(value) & step.feature_and_missing_right
            at[row] = step.left + (is_right & 1 | (value >= step.threshold))
    elif may_miss:
        for row in range(size):
            step = steps[at[row]]
            value = block[row * n_features + (step.feature_and_missing_right >> 1)]
            at[row] = step.left + ((value >= step.threshold) | np.isnan(value) & step.feature_and_missing_right)
    else:
        for row in range(size):
            step = steps[at[row]]
            value = block[row * n_features + (step.feature_and_missing_right >> 1)]
            at[row] = step.left + (value >= step.threshold)


@entry
def predict(
    values: np.ndarray,
    packed: Packed,
    margins: np.ndarray,
    trace: np.ndarray,
    first_row: int,
    scratch: np.ndarray,
    codes: np.ndarray,
) -> None:
    """Walk a block of rows through each tree in lockstep.

    `trace` is empty, or has these rows from column `first_row` on. `scratch` is uint32 of shape (BLOCK_ROWS,).
    If there are sets, `codes` is int32 of shape (BLOCK_ROWS, n_features), filled with -1.
    """
    (n_rows, n_features), n_outputs, n_trees = values.shape, margins.shape[1], len(packed.roots)
    at = pointer(scratch)
    for first in range(0, n_rows, BLOCK_ROWS):
        size = min(BLOCK_ROWS, n_rows - first)
        block, sums = pointer(values[first]), pointer(margins[first])
        n_missing = int(n_features > SKIMMED_FEATURES * n_trees)
        for index in range(0 if n_missing else size * n_features):
            n_missing += np.isnan(block[index])
        for feature in packed.coded_features:
            for row in range(size):
                value = block[row * n_features + feature]
                codes[row, feature] = -1 if np.isnan(value) else np.int32(value)
        for tree in range(n_trees):
            for row in range(size):
                at[row] = packed.roots[tree]
            for level in range(packed.depths[tree]):
                if level >= CHECKED_DEPTH:
                    n_walking = 0
                    for row in range(size):
                        n_walking += packed.steps[at[row]].left != at[row]
                    if n_walking == 0:
                        break
                descend(at, size, block, pointer(codes), n_features, packed, n_missing > 0)
            output = offset(sums, tree % n_outputs)
            for row in range(size):
                output[row * n_outputs] += packed.values[at[row]]
            for row in range(size if len(trace) else 0):
                trace[tree, first_row + first + row] = output[row * n_outputs]
