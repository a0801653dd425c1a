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

from gpuboost.arrays import Array, on_gpu, to_host
from gpuboost.backends.cpu import binning, predict
from gpuboost.backends.cpu.each import run_kernel
from gpuboost.backends.cpu.grower import CpuGrower
from gpuboost.backends.cpu.team import run_spans
from gpuboost.backends.job import Job
from gpuboost.backends.protocol import Summary
from gpuboost.model.forest import Forest, pack

count_cores = functools.cache(joblib.cpu_count)  # it heeds affinity and container quotas, and is slow


class CpuBackend:
    name = "cpu"
    xp: ModuleType = np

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

    def room(self) -> int:
        return sys.maxsize if sys.platform == "win32" else os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

    def summarise(self, block: np.ndarray, summary: Summary, max_bin: int) -> None:
        def span(start: int, stop: int) -> None:
            binning.summarise(_read_only(block[start:stop]), summary, max_bin)

        run_spans(span, len(block), block.shape[1], self.n_threads)

    def choose_cuts(self, values: np.ndarray, n_bins: np.ndarray, width: int) -> np.ndarray:
        cuts = np.full((len(values), width), np.nan)

        def span(start: int, stop: int) -> None:
            values[start:stop].sort(axis=1)
            binning.choose_cuts(values[start:stop], n_bins[start:stop], cuts[start:stop])

        run_spans(span, len(values), values.shape[1], self.n_threads)
        return cuts

    def assign_bins(
        self, block: np.ndarray, features: np.ndarray, thresholds: np.ndarray, columns: np.ndarray, first_row: int
    ) -> None:
        def span(start: int, stop: int) -> None:
            values, scratch = _read_only(block[start:stop]), np.empty(binning.BLOCK_ROWS, block.dtype)
            binning.assign_bins(values, features, thresholds, columns, first_row + start, scratch)

        run_spans(span, len(block), len(features), self.n_threads)

    def grower(self, job: Job) -> CpuGrower:
        return CpuGrower(job, self.n_threads)

    def predict(self, block: np.ndarray, forest: Forest, margins: np.ndarray, trace: np.ndarray | None = None) -> None:
        packed = forest.derived((self.name, block.dtype), lambda: pack(forest, block.dtype))
        traced = np.empty((0, 0)) if trace is None else trace

        def span(start: int, stop: int) -> None:
            scratch = np.empty(predict.BLOCK_ROWS, np.uint32)
            codes = np.full((predict.BLOCK_ROWS, block.shape[1] if forest.sets else 0), -1, np.int32)
            predict.predict(_read_only(block[start:stop]), packed, margins[start:stop], traced, start, scratch, codes)

        run_spans(span, len(block), block.shape[1] + 2 * forest.n_trees, self.n_threads)

    def each(self, kernel: Callable[..., None], count: int, *arguments: Any) -> None:
        run_kernel(kernel, count, arguments, self.n_threads)


def _read_only(array: np.ndarray) -> np.ndarray:
    """Numba compiles for writable and for read-only arrays apart, so kernels get only the second kind."""
    view = np.require(array, requirements="A").view()
    view.flags.writeable = False
    return view
