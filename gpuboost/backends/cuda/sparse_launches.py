"""The kernel launches that search a level's sparse columns. They leave one candidate for each node."""

import functools
from typing import Any

import cupy
import numpy as np

from gpuboost.backends.allreduce_buffer import sparse_windows
from gpuboost.backends.cuda.compiler import Unit
from gpuboost.backends.cuda.gpu import Gpu, Launch, launch
from gpuboost.backends.cuda.sparse_memory import SparseMemory
from gpuboost.backends.cuda.structs import constant
from gpuboost.backends.cuda.workspace import Workspace
from gpuboost.backends.job import Job
from gpuboost.comm.communicator import Communicator
from gpuboost.utils.arrays import ceil_div

UNITS = NODES, HISTOGRAMS, SCAN = [Unit(f"sparse/{name}.cu") for name in ("nodes", "histograms", "scan")]


def list_sparse_units(job: Job) -> list[Unit]:
    return UNITS if job.n_sparse else []


class SparseLaunches:
    """Prepares the launches of the kernels in cuda_kernels/sparse/, and owns their memory."""

    def __init__(self, job: Job, gpu: Gpu, workspace: Workspace) -> None:
        self.job = job
        self.gpu = gpu
        self.grower = workspace.arguments
        self.memory = SparseMemory(job, gpu)
        # Graphs point to these arrays, so they must live as long as the workspace.
        workspace.arrays |= {f"sparse.{name}": array for name, array in self.memory.arrays.items()}

    def search(self, level: int, n_nodes: int) -> list[Launch]:
        """Return the launches for a level of at most `n_nodes` nodes, in one process."""
        memory = self.memory
        steps = self._open_level(level, n_nodes)
        cells = memory.arrays["cells"]
        if cells.size:
            steps += self._fill_and_search(n_nodes, cells, 0, 0, 0)
        if n_nodes > memory.scans_beyond:
            steps.append(self._prepare(SCAN, "scan_columns", memory.n_scanners))
        return [*steps, self._pick(n_nodes)]

    def search_distributed(self, level: int, n_nodes: int, starts: np.ndarray, comm: Communicator) -> None:
        """Search a level together with the other workers, with an all-reduce for each window of columns. Collective.

        `starts` is the round's row of `BufferLayout.sparse_starts`.
        """
        for step in self._open_level(level, n_nodes):
            step()
        for first, stop, size in sparse_windows(starts, n_nodes):
            cells = cupy.zeros(size, np.int64)
            fill, search = self._fill_and_search(n_nodes, cells, n_nodes, first, stop)
            fill()
            comm.allreduce(cells)
            search()
        self._pick(n_nodes)()

    def _open_level(self, level: int, n_nodes: int) -> list[Launch]:
        n_chunks = self.job.n_trees * self.job.n_rows // constant("MARK_CHUNK") + n_nodes
        return [
            self._prepare(NODES, "list_nodes", 1, level, block="NODE_LIST_THREADS"),
            self._prepare(NODES, "mark_rows", self._blocks_for(n_chunks), level),
        ]

    def _fill_and_search(self, n_nodes: int, *window: Any) -> list[Launch]:
        """Return the two launches that build and search histograms. `window` is their last four arguments."""
        memory = self.memory
        n_searchers = min(n_nodes * memory.n_columns, memory.n_searchers)
        return [
            self._prepare(HISTOGRAMS, "fill_cells", self._blocks_for(memory.n_chunks * self.job.n_trees), *window),
            self._prepare(HISTOGRAMS, "search_cells", self._blocks_for(n_searchers), *window),
        ]

    def _pick(self, n_nodes: int) -> Launch:
        return self._prepare(NODES, "pick_sparse", min(n_nodes, self.gpu.resident_blocks(constant("SPARSE_THREADS"))))

    def _blocks_for(self, n_warps: int) -> int:
        """Return enough blocks for the warps, but no more than fill the GPU once."""
        threads = constant("SPARSE_THREADS")
        return min(ceil_div(32 * max(n_warps, 1), threads), self.gpu.resident_blocks(threads))

    def _prepare(self, unit: Unit, name: str, grid: int, *others: Any, block: str = "SPARSE_THREADS") -> Launch:
        arguments = self.grower, self.memory.arguments, *others
        return functools.partial(launch, self.gpu.kernel(unit, name), grid, constant(block), arguments)
