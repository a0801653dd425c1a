"""The prediction kernels."""

import numpy as np

from gpuboost.backends.cpu.memory import offset, pointer
from gpuboost.jit import entry

BLOCK_ROWS = 64
CHECKED_DEPTH = 10  # from here on, it pays to look whether every row has reached its leaf


@entry
def predict(
    values: np.ndarray, packed: tuple[np.ndarray, ...], intercept: np.ndarray, margins: np.ndarray, scratch: np.ndarray
) -> None:
    """Walk a block of rows through each tree in lockstep. `scratch` is uint32 of shape (BLOCK_ROWS,)."""
    steps, leaf_values, roots, depths = packed
    (n_rows, n_features), n_outputs = values.shape, len(intercept)
    at = pointer(scratch)
    for first in range(0, n_rows, BLOCK_ROWS):
        size = min(BLOCK_ROWS, n_rows - first)
        block, sums = pointer(values[first]), pointer(margins[first])
        n_missing = 0
        for index in range(size * n_features):
            n_missing += np.isnan(block[index])
        for index in range(size * n_outputs):
            sums[index] = intercept[index % n_outputs]
        for tree in range(len(roots)):
            for row in range(size):
                at[row] = roots[tree]
            for level in range(depths[tree]):
                if level >= CHECKED_DEPTH:
                    n_walking = 0
                    for row in range(size):
                        n_walking += steps[at[row]].left != at[row]
                    if n_walking == 0:
                        break
                if n_missing:
                    for row in range(size):
                        step = steps[at[row]]
                        value = block[row * n_features + (step.feature_and_missing_right >> 1)]
                        is_right = (value >= step.threshold) | (np.isnan(value) & step.feature_and_missing_right)
                        at[row] = step.left + is_right
                else:
                    for row in range(size):
                        step = steps[at[row]]
                        value = block[row * n_features + (step.feature_and_missing_right >> 1)]
                        at[row] = step.left + (value >= step.threshold)
            output = offset(sums, tree % n_outputs)
            for row in range(size):
                output[row * n_outputs] += leaf_values[at[row]]
