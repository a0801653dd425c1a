"""The `Backend` protocol on a GPU. All work goes to CuPy's current stream."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import cupy
import numpy as np

from gpuboost.backends.cuda import sorting, transfers
from gpuboost.backends.cuda.compiler import Unit, for_values
from gpuboost.backends.cuda.each import run_kernel
from gpuboost.backends.cuda.gpu import MAX_GRID_LINES, get_gpu, launch
from gpuboost.backends.cuda.grower import CudaGrower
from gpuboost.backends.cuda.prediction import Predictor
from gpuboost.backends.cuda.structs import constant
from gpuboost.backends.cuda.vector_leaves import add_leaf_vectors
from gpuboost.backends.job import Job
from gpuboost.backends.protocol import Summary
from gpuboost.backends.sparse_matrix import SparseMatrix
from gpuboost.trees.forest import Forest
from gpuboost.trees.shap_program import ShapProgram
from gpuboost.utils.arrays import Array, ceil_div

STAGED_BYTES = 48 << 10  # the most shared memory that a block gets without asking


class CudaBackend:
    """The backend for the GPU of a given number. `Backend` describes its methods."""

    xp = cupy
    chunk_values = 1 << 25
    reads_any_layout = False

    def __init__(self, number: int) -> None:
        self.number = number
        self.name = f"cuda:{number}"
        self.gpu = get_gpu(number)
        self.batch_cells = self.gpu.n_multiprocessors << 30
        self._uploader: transfers.Uploader | None = None

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        with cupy.cuda.Device(self.number):
            try:
                yield
            finally:
                self.wait()  # the caller may now free its input, or read the result on any stream
                if self._uploader is not None:
                    self._uploader.close()
                    self._uploader = None

    def holds(self, array: Array) -> bool:
        return isinstance(array, cupy.ndarray) and array.device.id == self.number

    def put(self, array: Array) -> Array:
        if not isinstance(array, np.ndarray) or array.nbytes < transfers.PIPELINED_BYTES:
            return transfers.upload(array)
        self._uploader = self._uploader or transfers.Uploader()
        return self._uploader.upload(array)

    def put_if_room(self, array: Array) -> Array:
        wanted = 4 * array.nbytes
        return self.put(array) if not self.holds(array) and self.available_bytes(wanted) == wanted else array

    def fetch(self, array: Array) -> Callable[[], np.ndarray]:
        return transfers.download(array)

    def wait(self) -> None:
        cupy.cuda.get_current_stream().synchronize()

    def available_bytes(self, wanted: int) -> int:
        return self.gpu.available_bytes(wanted)

    def free_bytes(self) -> int:
        return self.gpu.free_bytes()

    def sort_rows(self, values: Array) -> None:
        sorting.sort_rows(values, self.gpu)

    def argsort_rows(self, values: Array) -> Array:
        return sorting.argsort_rows(values)

    def summarise(self, block: Array, summary: Summary, max_bin: int) -> None:
        n_rows, n_features = block.shape
        threads = constant("SUMMARY_THREADS")
        grid = min(ceil_div(block.size, 16 * threads), self.gpu.resident_blocks(threads))
        kernel = self.gpu.kernel(for_values("binning.cu", block.itemsize), "summarise")
        arguments = block, np.int64(n_rows), n_features, max_bin, *summary
        launch(kernel, max(grid, ceil_div(n_features, threads)), threads, arguments)

    def summarise_sparse(self, columns: SparseMatrix, summary: Summary, max_bin: int) -> None:
        kernel = self.gpu.kernel(for_values("binning.cu", columns.dtype.itemsize), "summarise_sparse")
        arguments = columns.starts, columns.values, np.int64(columns.width), len(columns), max_bin, *summary
        threads = constant("SUMMARY_THREADS")
        grid = min(ceil_div(len(columns.values) + len(columns), threads), self.gpu.resident_blocks(threads))
        launch(kernel, grid, threads, arguments)

    def choose_cuts(self, values: Array, n_bins: Array, width: int) -> Array:
        cuts = cupy.full((len(values), width), np.nan, np.float64)
        kernel = self.gpu.kernel(for_values("binning.cu", values.itemsize), "choose_cuts")
        arguments = values, np.int64(values.shape[1]), n_bins, cuts, np.int64(width)
        launch(kernel, len(values), constant("CUT_THREADS"), arguments)
        return cuts

    def assign_bins(self, block: Array, features: Array, thresholds: Array, columns: Array, first_row: int) -> None:
        max_columns = MAX_GRID_LINES * constant("BIN_COLUMNS")
        if len(features) > max_columns:  # too many for one grid
            for part in slice(max_columns), slice(max_columns, None):
                self.assign_bins(block, features[part], thresholds[part], columns[part], first_row)
            return
        n_rows, n_features = block.shape
        threads = constant("BIN_THREADS")
        n_strips = ceil_div(len(features), constant("BIN_COLUMNS"))
        block_rows = threads // constant("BIN_COLUMNS") * constant("BIN_ROWS")
        grid = min(ceil_div(n_rows, block_rows), ceil_div(4 * self.gpu.resident_blocks(threads), n_strips)), n_strips
        kernel = self.gpu.kernel(for_values("binning.cu", block.itemsize), "assign_bins")
        target = columns, np.int64(columns.shape[1]), np.int64(first_row)
        arguments = block, np.int64(n_rows), n_features, len(features), features, thresholds, *target
        launch(kernel, grid, threads, arguments)

    def adapt(self, job: Job, is_numeric: np.ndarray, n_rounds: int) -> Job:
        return job

    def grower(self, job: Job) -> CudaGrower:
        return CudaGrower(job, self.gpu)

    def predict(
        self, block: Array, forest: Forest, margins: Array, trace: Array | None = None, trees: range | None = None
    ) -> None:
        trees = range(forest.n_trees) if trees is None else trees
        if not trees or not len(margins):
            return
        if forest.has_vector_leaves:
            add_leaf_vectors(self, block, forest, margins, trace, trees)
        else:
            predictor = forest.derived((self.name, block.dtype), lambda: Predictor(forest, block.dtype, self.gpu))
            predictor.predict(block, trees, margins, trace)

    def add_shap(self, tiles: Array, program: ShapProgram, sums: Array, with_interactions: bool) -> None:
        n_tiles, n_features, lanes = tiles.shape
        threads = constant("SHAP_THREADS")
        n_blocks = ceil_div(n_tiles * lanes, threads)
        resident = self.gpu.resident_blocks(threads)
        n_trees = len(program.tree_starts) - 1
        stack_bytes = 8 * threads * program.depth * (len(program.weights) + 1)
        n_spans = min(ceil_div(4 * resident, n_blocks), n_trees)
        grid = n_blocks * n_spans
        shared = stack_bytes
        spilled = sums  # unused while the stacks fit shared memory, but the kernel needs some pointer
        if stack_bytes > STAGED_BYTES:  # they go to global memory, and take at most a quarter of what is free
            grid = max(self.available_bytes(4 * stack_bytes * min(grid, resident)) // (4 * stack_bytes), 1)
            shared = 0
            spilled = cupy.empty(grid * stack_bytes, np.uint8)
        rows = tiles, n_tiles * lanes, n_features, lanes
        trees = program.steps, program.tree_starts, n_trees, n_spans, program.above, program.set_bits
        points = program.table, program.weights, len(program.weights), np.float64(program.rounder)
        arguments = *rows, *trees, *points, program.depth, shared == 0, spilled, sums, sums.shape[1], with_interactions
        launch(self.gpu.kernel(Unit("predict/shap.cu"), "add_shap"), grid, threads, arguments, shared)

    def each(self, kernel: Callable[..., None], count: int, *arguments: Any) -> None:
        run_kernel(kernel, count, arguments, self.gpu)
