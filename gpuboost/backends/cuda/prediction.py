"""Keeps a model's trees on a GPU, and launches the prediction kernels that suit a table's shape."""

import math
import threading
from typing import Any

import cupy
import numpy as np

from gpuboost.backends.cuda.compiler import for_prediction
from gpuboost.backends.cuda.gpu import RESERVED_SHARED_BYTES, Gpu, launch
from gpuboost.backends.cuda.structs import constant, make_struct
from gpuboost.backends.cuda.transfers import upload
from gpuboost.backends.sparse_matrix import SparseMatrix
from gpuboost.trees.forest import Forest, pack
from gpuboost.utils.arrays import Array, ceil_div

MIN_BLOCK_ROWS = 256  # fewer do not repay copying each tree's top levels into shared memory
TOP_BYTES = 32 << 10  # of a block's shared memory, for the top levels of a group of trees
MAX_PADDING = 4  # the top levels may have this many times the nodes of the trees
WIDE_BLOCK_ROWS = 32  # in a block that has a thread for each row and tree; as many as a warp has lanes
UNSTAGED_BLOCK_ROWS = 4  # of rows so wide that most of their values are never read
LEAF_VALUE_BYTES = 128 << 20  # bounds the leaf values that wait to be added up
SECTOR_BYTES = 32  # what a GPU fetches for one value


class Predictor:
    """A `Forest` uploaded to one GPU, for rows of one dtype. Several threads may use it, each with its own stream."""

    def __init__(self, forest: Forest, dtype: np.dtype, gpu: Gpu) -> None:
        packed = pack(forest, dtype)
        self.gpu = gpu
        self.dtype = dtype
        self.n_trees = forest.n_trees
        self.variant = dtype.itemsize, bool(forest.sets), forest.adds_in_float32
        self.depth = int(packed.depths.max())
        self.mean_nodes = len(packed.steps) / forest.n_trees
        self.arrays = {"steps": upload(packed.steps), "leaf_values": upload(packed.values)}
        self.arrays |= {name: upload(getattr(packed, name)) for name in ("roots", "set_starts", "set_bits")}
        self.all_trees = make_struct("PackedTrees", self.arrays | {"stop": forest.n_trees})

        self.top_bytes = min(TOP_BYTES, gpu.shared_per_block // 4)
        deepest_top = math.log2(self.top_bytes // (constant("LOCKSTEP_TREES") * 2 * dtype.itemsize))
        self.top_depth = int(min(self.depth, deepest_top, math.log2(MAX_PADDING * self.mean_nodes)))
        self.holds_whole_trees = self.top_depth == self.depth and not forest.sets
        self.top_arrays: dict[str, Array] = {}
        self._lock = threading.Lock()
        self.is_ready = cupy.cuda.get_current_stream().record()

    def predict(self, block: Array, trees: range, margins: Array, trace: Array | None) -> None:
        """Add trees to the margins, as `Backend.predict` describes.

        Many narrow rows get a thread each (predict/by_row.cu). Rows that are few or wide get a thread for each tree as
        well (predict/by_tree.cu).
        """
        cupy.cuda.get_current_stream().wait_event(self.is_ready)
        wanted = self.all_trees.copy()
        wanted["first"], wanted["stop"] = trees.start, trees.stop
        if margins.size < MIN_BLOCK_ROWS * self.gpu.n_multiprocessors:
            self._predict_by_tree(block, wanted, len(trees), margins, trace)
        elif isinstance(block, SparseMatrix):
            threads = constant("TOP_THREADS")
            arguments = _sparse_rows(block, 0), np.int64(len(block)), wanted, margins, trace
            grid = ceil_div(len(block), threads), margins.shape[1]
            launch(self._kernel("predict/by_row.cu", "predict_sparse_by_row"), grid, threads, arguments)
        elif (block_rows := self._count_staged_rows(block)) >= MIN_BLOCK_ROWS:
            self._predict_by_row(block, block_rows, wanted, margins, trace)
        else:
            self._predict_by_tree(block, wanted, len(trees), margins, trace)

    def _kernel(self, file: str, name: str) -> Any:
        return self.gpu.kernel(for_prediction(file, *self.variant), name)

    def _count_staged_rows(self, block: Array) -> int:
        """Return how many rows fit into a block's shared memory beside the trees, in whole warps."""
        n_rows = (self.gpu.max_dynamic_bytes - self.top_bytes) // (block.shape[1] * block.itemsize)
        return min(n_rows // 32 * 32, constant("ROW_THREADS"))

    def _predict_by_row(self, block: Array, block_rows: int, trees: np.ndarray, margins: Array, trace: Array) -> None:
        """Predict a block with a thread for each row, and the trees' top levels in shared memory."""
        n_rows, n_features = block.shape
        tree_bytes = (2 * block.itemsize) << self.top_depth
        lockstep = constant("LOCKSTEP_TREES")
        group = self.top_bytes // (lockstep * tree_bytes) * lockstep
        shared = self.top_bytes + block_rows * n_features * block.itemsize
        kernel = self.gpu.with_shared_memory(self._kernel("predict/by_row.cu", "predict_by_row"))
        arguments = block, np.int64(n_rows), n_features, trees, self._top_levels(), group, margins, trace
        launch(kernel, (ceil_div(n_rows, block_rows), margins.shape[1]), block_rows, arguments, shared)

    def _top_levels(self) -> np.ndarray:
        """Return the `TopLevels` struct, filling its arrays on first use."""
        with self._lock:
            if not self.top_arrays:
                self._copy_top_levels()
        cupy.cuda.get_current_stream().wait_event(self.is_ready)
        return self.top_struct

    def _copy_top_levels(self) -> None:
        """Lay out each tree's top levels as a full binary tree, which `predict_by_row` reads."""
        n_paths = self.n_trees << self.top_depth
        threads = constant("TOP_THREADS")
        arrays = {
            "steps": cupy.empty(2 * n_paths, self.dtype),
            "exits": cupy.empty(n_paths, np.uint32),
            "exit_values": cupy.empty(n_paths, np.float64),
        }
        sizes = {"depth": self.top_depth, "holds_whole_trees": self.holds_whole_trees}
        self.top_struct = make_struct("TopLevels", arrays | sizes)
        kernel = self._kernel("predict/by_row.cu", "copy_top_levels")
        launch(kernel, ceil_div(n_paths, threads), threads, (self.all_trees, self.top_struct))
        self.top_arrays = arrays
        self.is_ready = cupy.cuda.get_current_stream().record()

    def _predict_by_tree(self, block: Array, trees: np.ndarray, n_trees: int, margins: Array, trace: Array) -> None:
        """Find all leaf values and then add them up, for as many rows at a time as their memory allows."""
        n_rows, n_outputs = margins.shape
        found = trace
        if found is None:
            wanted_bytes = min(8 * n_trees * n_rows, LEAF_VALUE_BYTES)
            available = self.gpu.available_bytes(wanted_bytes)
            chunk_rows = max((available if available == wanted_bytes else available // 2) // (8 * n_trees), 1)
            found = cupy.empty((n_trees, chunk_rows), np.float64)
        stride = found.shape[1]
        threads = constant("SUM_THREADS")
        for first_row in range(0, n_rows, stride):
            count = min(stride, n_rows - first_row)
            self._find_leaf_values(block, first_row, count, trees, found)
            arguments = found, np.int64(stride), np.int64(count), n_trees, trace is not None, margins[first_row:]
            grid = ceil_div(count, threads), n_outputs
            launch(self._kernel("predict/by_tree.cu", "add_leaf_values"), grid, threads, arguments)

    def _find_leaf_values(self, block: Array, first_row: int, n_rows: int, trees: np.ndarray, found: Array) -> None:
        """Write the leaf values of `n_rows` rows into `found`, float64 of shape (n_trees, at least n_rows)."""
        n_trees, stride = found.shape
        threads = constant("TREE_THREADS")
        block_rows = min(WIDE_BLOCK_ROWS, _power_of_two_below(n_rows))
        shared = 0
        if isinstance(block, SparseMatrix):
            kernel = self._kernel("predict/by_tree.cu", "find_sparse_leaf_values")
            rows: tuple[Any, ...] = (_sparse_rows(block, first_row),)
        else:
            # Three blocks run on each multiprocessor, so that some walk while others wait for their rows.
            max_bytes = self.gpu.shared_per_multiprocessor // 3 - RESERVED_SHARED_BYTES
            row_bytes = block.shape[1] * block.itemsize
            if row_bytes <= min(max_bytes, n_trees * self.depth * SECTOR_BYTES):
                block_rows = min(block_rows, _power_of_two_below(max_bytes // row_bytes))
                shared = block_rows * row_bytes
            else:
                block_rows = min(block_rows, max(UNSTAGED_BLOCK_ROWS, _power_of_two_below(threads // n_trees)))
            kernel = self.gpu.with_shared_memory(self._kernel("predict/by_tree.cu", "find_leaf_values"))
            rows = block[first_row:], block.shape[1], shared > 0
        n_row_blocks = ceil_div(n_rows, block_rows)
        spans_to_fill = ceil_div(self.gpu.resident_blocks(threads), n_row_blocks)
        n_spans = min(ceil_div(n_trees * block_rows, threads), spans_to_fill)
        arguments = *rows, np.int64(n_rows), block_rows, trees, found, np.int64(stride)
        launch(kernel, (n_row_blocks, n_spans), threads, arguments, shared)


def _sparse_rows(block: SparseMatrix, first_row: int) -> np.ndarray:
    """Return the `SparseRows` struct for the rows from `first_row` on."""
    fields = {"starts": block.starts[first_row:], "features": block.indices, "values": block.values}
    return make_struct("SparseRows", fields | {"fills": block.fills})


def _power_of_two_below(count: int) -> int:
    """Return the largest power of two that does not exceed the count, or 1 for a count of 0."""
    return 1 << max(count.bit_length() - 1, 0)
