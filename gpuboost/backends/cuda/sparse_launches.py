"""The kernel launches that search a level's sparse columns. They leave one candidate for each node."""

import functools
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

from gpuboost.backends.cuda.compiler import Unit
from gpuboost.backends.cuda.gpu import Gpu, ceil_div, launch
from gpuboost.backends.cuda.layout import constant
from gpuboost.backends.cuda.sparse_cells import SparseCells
from gpuboost.backends.cuda.workspace import Workspace
from gpuboost.backends.job import Job
from gpuboost.backends.messages import sparse_windows
from gpuboost.backends.reducer import Reducer

MARK_LINES = 64  # nodes whose rows are marked at once


def list_sparse_units(job: Job) -> list[Unit]:
    files = ["sparse.cu", "sparse_messages.cu" if job.share else "sparse_histograms.cu"]
    return [Unit(file) for file in files] if job.n_sparse else []


class SparseLaunches:
    def __init__(self, job: Job, gpu: Gpu, workspace: Workspace) -> None:
        self.job, self.gpu, self.grower = job, gpu, workspace.arguments
        self.cells = SparseCells(job, gpu)
        # Graphs point to these arrays, so they must live as long as the workspace.
        workspace.arrays |= {f"sparse.{name}": array for name, array in self.cells.arrays.items()}

    def search(self, level: int, n_nodes: int) -> list[Callable[[], None]]:
        """The launches for a level of at most `n_nodes` nodes, where one process has all rows."""
        cells, n_scanners = self.cells, self.cells.most_scanners
        steps = [self._mark_rows(level, n_nodes), self._prepare("sparse.cu", "search_sparse", n_scanners, level)]
        if cells.n_chosen:
            n_fillers, n_searchers = 32 * cells.n_chunks * self.job.n_trees, n_nodes * min(n_scanners, cells.n_chosen)
            steps.append(self._prepare("sparse_histograms.cu", "fill_cells", n_fillers, level))
            steps.append(self._prepare("sparse_histograms.cu", "search_binned", n_searchers, level))
        return [*steps, self._prepare("sparse.cu", "pick_sparse", 32 * n_nodes, level)]

    def search_shared(self, level: int, n_nodes: int, starts: np.ndarray, reducer: Reducer) -> None:
        """Search a level together with the other workers. `starts` is the round's row of `Messages.sparse_starts`."""
        self._mark_rows(level, n_nodes)()
        for first, stop, size in sparse_windows(starts, n_nodes):
            cells = cupy.zeros(size, np.int64)
            window = level, cells, n_nodes, first, stop
            self._prepare("sparse_messages.cu", "send_sparse", 32 * self.job.n_trees * self.job.n_sparse, *window)()
            reducer.sum(cells)
            self._prepare("sparse_messages.cu", "receive_sparse", self.cells.most_scanners, *window)()
        self._prepare("sparse.cu", "pick_sparse", 32 * n_nodes, level)()

    def _mark_rows(self, level: int, n_nodes: int) -> Callable[[], None]:
        return self._prepare("sparse.cu", "mark_rows", self.job.n_rows, level, n_lines=min(n_nodes, MARK_LINES))

    def _prepare(self, file: str, name: str, n_threads: int, *others: Any, n_lines: int = 1) -> Callable[[], None]:
        """A launch with enough blocks in each line of its grid for the threads, but no more than fill the GPU once."""
        block = constant("SPARSE_THREADS")
        grid = min(ceil_div(n_threads, block), ceil_div(self.gpu.resident_blocks(block), n_lines)), n_lines
        arguments = self.grower, self.cells.arguments, *others
        return functools.partial(launch, self.gpu.kernel(Unit(file), name), grid, block, arguments)
