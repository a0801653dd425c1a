"""The `Backend` protocol on a GPU. All work goes to CuPy's current stream."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import cupy
import numpy as np

from gpuboost.arrays import Array, on_gpu
from gpuboost.backends.cuda.compiler import Unit, for_values
from gpuboost.backends.cuda.each import run_kernel
from gpuboost.backends.cuda.gpu import MOST_GRID_LINES, ceil_div, get_gpu, launch, upload
from gpuboost.backends.cuda.grower import CudaGrower
from gpuboost.backends.cuda.layout import constant
from gpuboost.backends.job import Job
from gpuboost.backends.protocol import Summary
from gpuboost.compressed import Compressed
from gpuboost.model.forest import Forest, pack
from gpuboost.model.tours import Tour

STAGED_BYTES = 48 << 10  # the most shared memory that a block gets without asking


def for_prediction(itemsize: int, with_sets: bool, in_float32: bool = False) -> Unit:
    """A model without categories gets a kernel that spends no registers on them."""
    unit = for_values("predict.cu", itemsize)
    flags = {"WITH_SETS": with_sets, "IN_FLOAT32": in_float32}
    return Unit(unit.file, (*unit.macros, *((name, "1") for name, is_set in flags.items() if is_set)))


class CudaBackend:
    xp = cupy
    reads_any_layout = False

    def __init__(self, number: int) -> None:
        self.number = number
        self.name = f"cuda:{number}"
        self.gpu = get_gpu(number)
        self.batch_cells = self.gpu.n_multiprocessors << 30

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        with cupy.cuda.Device(self.number):
            try:
                yield
            finally:
                # The caller may now free its input, or read the result on any stream.
                cupy.cuda.get_current_stream().synchronize()

    def holds(self, array: Array) -> bool:
        return on_gpu(array) and array.device.id == self.number

    def put(self, array: Array) -> Array:
        return upload(array)

    def put_if_room(self, array: Array) -> Array:
        return upload(array) if not self.holds(array) and array.nbytes < self.room() // 4 else array

    def room(self) -> int:
        return self.gpu.room()

    def summarise(self, block: Array, summary: Summary, max_bin: int) -> None:
        (n_rows, n_features), threads = block.shape, constant("SUMMARY_THREADS")
        grid = min(ceil_div(block.size, 16 * threads), self.gpu.resident_blocks(threads))
        kernel = self.gpu.kernel(for_values("binning.cu", block.itemsize), "summarise")
        arguments = block, np.int64(n_rows), n_features, max_bin, *summary
        launch(kernel, max(grid, ceil_div(n_features, threads)), threads, arguments)

    def summarise_sparse(self, columns: Compressed, summary: Summary, max_bin: int) -> None:
        kernel = self.gpu.kernel(for_values("binning.cu", columns.dtype.itemsize), "summarise_sparse")
        arguments = columns.starts, columns.values, np.int64(columns.width), len(columns), max_bin, *summary
        threads = constant("SUMMARY_THREADS")
        grid = min(ceil_div(len(columns.values) + len(columns), threads), self.gpu.resident_blocks(threads))
        launch(kernel, grid, threads, arguments)

    def choose_cuts(self, values: Array, n_bins: Array, width: int) -> Array:
        values.sort(axis=1)  # unlike CuPy's 1-D sort, this puts a NaN last whatever its sign bit
        cuts = cupy.full((len(values), width), np.nan, np.float64)
        kernel = self.gpu.kernel(for_values("binning.cu", values.itemsize), "choose_cuts")
        arguments = values, np.int64(values.shape[1]), n_bins, cuts, np.int64(width)
        launch(kernel, len(values), constant("CUT_THREADS"), arguments)
        return cuts

    def assign_bins(self, block: Array, features: Array, thresholds: Array, columns: Array, first_row: int) -> None:
        if len(features) > (most := MOST_GRID_LINES * constant("BIN_COLUMNS")):
            for own in slice(most), slice(most, None):
                self.assign_bins(block, features[own], thresholds[own], columns[own], first_row)
            return
        (n_rows, n_features), threads = block.shape, constant("BIN_THREADS")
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

    def predict(self, block: Array, forest: Forest, margins: Array, trace: Array | None = None) -> None:
        def upload_trees() -> list[Array]:
            packed = pack(forest, block.dtype)
            trees = list(map(upload, (packed.steps, packed.values, packed.roots, packed.set_starts, packed.set_bits)))
            cupy.cuda.get_current_stream().synchronize()  # other threads will read them on other streams
            return trees

        trees = forest.derived((self.name, block.dtype), upload_trees)
        (n_rows, n_features), threads = block.shape, constant("PREDICT_THREADS")
        unit, shared = for_prediction(block.dtype.itemsize, bool(forest.sets), forest.adds_in_float32), 0
        if isinstance(block, Compressed):
            kernel, fills = (
                self.gpu.kernel(unit, "predict_sparse"),
                block.values if block.fills is None else block.fills,
            )
            rows: tuple[Any, ...] = block.starts, block.indices, block.values, block.fills is not None, fills
        else:
            row_bytes = threads * n_features * block.itemsize
            shared = row_bytes if row_bytes <= STAGED_BYTES else 0
            kernel, rows = self.gpu.kernel(unit, "predict"), (block, n_features, shared > 0)
        results = margins, trace is not None, margins if trace is None else trace
        arguments = *rows, np.int64(n_rows), *trees, forest.n_trees, *results
        launch(kernel, (ceil_div(n_rows, threads), margins.shape[1]), threads, arguments, shared)

    def add_shap(self, tiles: Array, tour: Tour, sums: Array, with_pairs: bool) -> None:
        (n_tiles, n_features, lanes), threads = tiles.shape, constant("SHAP_THREADS")
        n_blocks, resident = ceil_div(n_tiles * lanes, threads), self.gpu.resident_blocks(threads)
        n_trees, stack_bytes = len(tour.tree_starts) - 1, 8 * threads * tour.depth * (len(tour.weights) + 1)
        n_spans = min(ceil_div(4 * resident, n_blocks), n_trees)
        grid, shared, spilled = n_blocks * n_spans, stack_bytes, sums
        if stack_bytes > STAGED_BYTES:
            grid, shared = max(min(grid, resident, self.room() // 4 // stack_bytes), 1), 0
            spilled = cupy.empty(grid * stack_bytes, np.uint8)
        rows = tiles, n_tiles * lanes, n_features, lanes
        trees = tour.steps, tour.tree_starts, n_trees, n_spans, tour.above, tour.set_bits
        points = tour.table, tour.weights, len(tour.weights), np.float64(tour.rounder)
        arguments = *rows, *trees, *points, tour.depth, shared == 0, spilled, sums, sums.shape[1], with_pairs
        launch(self.gpu.kernel(Unit("shap.cu"), "add_shap"), grid, threads, arguments, shared)

    def each(self, kernel: Callable[..., None], count: int, *arguments: Any) -> None:
        run_kernel(kernel, count, arguments, self.gpu)
