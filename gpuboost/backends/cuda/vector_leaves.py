"""Prediction with vector leaves on a GPU: each tree is walked once, and the vector of the leaf goes to all outputs."""

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.trees.forest import Forest
from gpuboost.utils.arrays import Array
from gpuboost.utils.grid import Grid
from gpuboost.utils.jit import formula

GROUP_TREES = 256  # the most whose leaves are found at once


def add_leaf_vectors(
    backend: Backend, block: Array, forest: Forest, margins: Array, trace: Array | None, trees: range
) -> None:
    """`Backend.predict` for a forest with vector leaves.

    The ordinary kernels trace a copy of the trees in which a leaf's value is its number. The steps of that running sum
    are the leaves that a row reaches.
    """
    xp = backend.xp
    n_rows, n_outputs = margins.shape
    numbered = forest.derived("numbered", forest.numbered)
    vectors = forest.derived((backend.name, "vectors"), lambda: _upload_vectors(forest, backend))
    chunk_rows = backend.chunk_values // min(len(trees), GROUP_TREES)
    for first_row in range(0, n_rows, chunk_rows):
        rows = slice(first_row, min(first_row + chunk_rows, n_rows))
        chunk = block if n_rows <= chunk_rows else block[rows]
        for done in range(0, len(trees), GROUP_TREES):
            group = trees[done : done + GROUP_TREES]
            running = xp.empty((len(group), len(chunk)), np.float64)
            backend.predict(chunk, numbered, xp.zeros((len(chunk), 1), np.float64), running, group)
            traced = running if trace is None else trace.reshape(-1)[done * n_outputs * n_rows + first_row :]
            backend.each(
                add_vectors,
                Grid(len(chunk), n_outputs, cost=len(group)),
                running,
                len(group),
                len(chunk),
                vectors,
                n_outputs,
                forest.adds_in_float32,
                margins[rows],
                traced,
                0 if trace is None else n_rows,
            )


def _upload_vectors(forest: Forest, backend: Backend) -> Array:
    vectors = backend.put(np.ascontiguousarray(forest.leaf_vectors))
    backend.wait()  # other threads will read them on other streams
    return vectors


@formula
def add_vectors(
    row: int,
    output: int,
    running: np.ndarray,
    n_trees: int,
    n_rows: int,
    vectors: np.ndarray,
    n_outputs: int,
    in_float32: int,
    margins: np.ndarray,
    trace: np.ndarray,
    trace_rows: int,
) -> None:
    """Add one output of a row's leaves to its margin, tree by tree. Neighbouring threads read neighbouring values.

    `running` has the running sums of the leaves' numbers, with shape (n_trees, n_rows). `trace` is written only if the
    length of its lines, `trace_rows`, is not 0.
    """
    margin = margins[row * n_outputs + output]
    before = 0.0
    for tree in range(n_trees):
        after = running[tree * n_rows + row]
        margin += vectors[int(after - before) * n_outputs + output]
        before = after
        if in_float32:
            margin = np.float64(np.float32(margin))
        if trace_rows:
            trace[(tree * n_outputs + output) * trace_rows + row] = margin
    margins[row * n_outputs + output] = margin
