"""The `Backend` protocol on the CPU."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import joblib
import numpy as np

from gpuboost.backends.cpu import binning, predict, shap
from gpuboost.backends.cpu.grow.grower import CpuGrower
from gpuboost.backends.cpu.predict_layout import lay_out
from gpuboost.backends.cpu.runtime.each import run_kernel
from gpuboost.backends.cpu.runtime.memory import Strided, aligned, read_only
from gpuboost.backends.cpu.runtime.threads import run_spans
from gpuboost.backends.cpu.sparse.column_choice import list_skewed_columns, note_widened_features, presort_wide_features
from gpuboost.backends.cpu.vector_leaves import LeafSums, cut_into_strips
from gpuboost.backends.job import Job
from gpuboost.backends.protocol import Summary
from gpuboost.backends.sparse_matrix import SparseMatrix
from gpuboost.trees.forest import Forest
from gpuboost.trees.shap_program import ShapProgram
from gpuboost.utils.arrays import Array, on_gpu, to_host

OUTPUTS_PER_WALK = 64  # adding this many values of a vector leaf takes about as long as finding a deep leaf

SETTLED_ROWS = 1 << 18  # fewer still change a feature's summary so often that threads should not share it

count_cores = functools.cache(joblib.cpu_count)  # it heeds affinity and container quotas, and is slow


class CpuBackend:
    """The CPU as a `Backend`, which describes the methods. Each divides its work among threads and calls a kernel."""

    name = "cpu"
    xp: ModuleType = np
    chunk_values = 1 << 21
    reads_any_layout = True

    def __init__(self, n_jobs: int) -> None:
        self.n_threads = n_jobs if n_jobs > 0 else max(count_cores() + 1 + n_jobs, 1)
        self.batch_cells = min(self.n_threads, count_cores()) << 29

    def active(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def holds(self, array: Array) -> bool:
        return not on_gpu(array)

    def put(self, array: Array) -> np.ndarray:
        return to_host(array)

    def put_if_room(self, array: Array) -> np.ndarray:
        return to_host(array)

    def fetch(self, array: np.ndarray) -> Callable[[], np.ndarray]:
        return lambda: array

    def wait(self) -> None:
        pass

    def available_bytes(self, wanted: int) -> int:
        return min(wanted, self.free_bytes())

    def free_bytes(self) -> int:
        return sys.maxsize if sys.platform == "win32" else os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

    def sort_rows(self, values: np.ndarray) -> None:
        run_spans(lambda start, stop: values[start:stop].sort(axis=1), len(values), values.shape[1], self.n_threads)

    def argsort_rows(self, values: np.ndarray) -> np.ndarray:
        return np.argsort(values, axis=1)

    def summarise(self, block: np.ndarray, summary: Summary, max_bin: int) -> None:
        def add(values: np.ndarray, part: Summary) -> None:
            seen = np.full((2, values.shape[1]), np.nan, values.dtype)
            binning.summarise(Strided.of(values), seen, np.zeros(values.shape[1], np.int32), part, max_bin)

        def some_rows(start: int, stop: int) -> None:
            add(block[start:stop], summary)

        def some_features(start: int, stop: int) -> None:
            add(block[:, start:stop], Summary(*(array[start:] for array in summary)))

        if len(block) < SETTLED_ROWS:
            run_spans(some_features, block.shape[1], len(block), self.n_threads)
        else:
            run_spans(some_rows, len(block), block.shape[1], self.n_threads)

    def summarise_sparse(self, columns: SparseMatrix, summary: Summary, max_bin: int) -> None:
        values, zero = read_only(columns.values), np.zeros(1)

        def span(start: int, stop: int) -> None:
            starts = columns.starts[start : stop + 1]
            binning.summarise_sparse(starts, values, columns.width, zero, summary, start, max_bin)

        run_spans(span, len(columns), len(values) // len(columns) + 1, self.n_threads)

    def choose_cuts(self, values: np.ndarray, n_bins: np.ndarray, width: int) -> np.ndarray:
        cuts = np.full((len(values), width), np.nan)

        def span(start: int, stop: int) -> None:
            binning.choose_cuts(values[start:stop], n_bins[start:stop], cuts[start:stop])

        run_spans(span, len(values), min(values.shape[1], 32 * width), self.n_threads)
        return cuts

    def assign_bins(
        self, block: np.ndarray, features: np.ndarray, thresholds: np.ndarray, columns: np.ndarray, first_row: int
    ) -> None:
        def span(start: int, stop: int) -> None:
            values = Strided.of(block[start:stop])
            scratch = np.empty(binning.BLOCK_ROWS, block.dtype)
            binning.assign_bins(values, features, thresholds, columns, first_row + start, scratch)

        run_spans(span, len(block), len(features), self.n_threads)

    def adapt(self, job: Job, is_numeric: np.ndarray, n_rounds: int) -> Job:
        job = presort_wide_features(note_widened_features(job, is_numeric), is_numeric)
        return list_skewed_columns(job, n_rounds, self, self.n_threads)

    def grower(self, job: Job) -> CpuGrower:
        return CpuGrower(job, self.n_threads)

    def predict(
        self, block: Array, forest: Forest, margins: Array, trace: Array | None = None, trees: range | None = None
    ) -> None:
        n_rows, width = block.shape
        dtype = block.dtype
        layout, cuts = forest.derived((self.name, dtype, width), lambda: lay_out(forest, width, dtype))
        if trees is not None:
            layout = layout._replace(trees=layout.trees[trees.start : trees.stop])
        n_columns = len(cuts.columns)
        if isinstance(block, SparseMatrix):
            fills = np.zeros(n_columns, dtype)
            if block.fills is not None:
                fills[:] = block.fills[cuts.columns["feature"]]
            arrays = tuple(map(read_only, (block.starts, block.indices, block.values)))
            kernel = functools.partial(predict.predict_sparse, arrays, fills, cuts)
            n_cells = len(block.values)
        else:
            kernel, n_cells = functools.partial(predict.predict, Strided.of(block), cuts), n_rows * n_columns

        leaf_size = forest.leaf_size
        cut = forest.derived("strips", lambda: cut_into_strips(forest)) if forest.has_vector_leaves else None

        def span(start: int, stop: int) -> None:
            walk = predict.Walk.of(layout, margins, trace, (stop - start, n_columns), leaf_size)
            panel_rows = min(len(walk.panel) * predict.BLOCK_ROWS, stop - start)
            vectors = None if cut is None else LeafSums.of(cut[0], cut[1], panel_rows)
            kernel(start, stop, layout, walk, vectors)

        n_walks = len(layout.trees) * (1 + leaf_size // OUTPUTS_PER_WALK)
        run_spans(span, n_rows, n_cells // max(n_rows, 1) + n_walks + 1, self.n_threads)

    def add_shap(self, tiles: np.ndarray, program: ShapProgram, sums: np.ndarray, with_interactions: bool) -> None:
        lanes = tiles.shape[2]

        def span(start: int, stop: int) -> None:
            stack = aligned((program.depth + 2, len(program.weights) + 1, lanes), np.float64)
            stack[:] = 0
            shap.add_shap(
                tiles[start:stop], program, stack, sums[start:stop].reshape(stop - start, -1), with_interactions
            )

        run_spans(span, len(tiles), lanes * len(program.steps), self.n_threads)

    def each(self, kernel: Callable[..., None], count: int, *arguments: Any) -> None:
        run_kernel(kernel, count, arguments, self.n_threads)
