"""The kernel launches that make up each stage of a round."""

import functools
import warnings
from collections.abc import Iterable
from typing import Any

import cupy

from gpuboost.backends.cuda.compiler import Unit, for_objective
from gpuboost.backends.cuda.gpu import Gpu, Launch, launch
from gpuboost.backends.cuda.sparse_launches import SparseLaunches, list_sparse_units
from gpuboost.backends.cuda.structs import constant
from gpuboost.backends.cuda.workspace import FIRST_LEVELS, Workspace, max_narrow_tasks
from gpuboost.backends.job import Job, Stage
from gpuboost.utils.arrays import ceil_div

# The variants of the histogram kernels that count rows, for min_samples_leaf.
COUNTING = {
    file: Unit(file, (("IS_COUNTING", "true"),))
    for file in ("histograms/wide_levels.cu", "histograms/narrow_levels.cu", "histograms/allreduce.cu")
}
# A fit compiles every unit that any parameters could need, so that changing those compiles nothing more.
UNITS = [
    Unit("grow/roots.cu"),
    Unit("grow/select.cu"),
    Unit("grow/partition.cu"),
    Unit("grow/pruning.cu"),
    Unit("histograms/tiles.cu"),
]
LOCAL_UNITS = [
    Unit("histograms/wide_levels.cu"),
    Unit("histograms/narrow_levels.cu"),
    COUNTING["histograms/wide_levels.cu"],
    COUNTING["histograms/narrow_levels.cu"],
    *UNITS,
]
DISTRIBUTED_UNITS = [
    COUNTING["histograms/allreduce.cu"],
    Unit("histograms/allreduce.cu"),
    Unit("grow/tasks.cu"),
    *UNITS,
]


class Launches:
    """Prepares the launches of a fit's kernels, each as a function of no arguments. It runs none of them.

    cuda_kernels/grow/grower.cuh shows how the kernels follow each other.
    """

    def __init__(self, job: Job, gpu: Gpu) -> None:
        self.job = job
        self.gpu = gpu
        units = [
            *(DISTRIBUTED_UNITS if job.worker_rows else LOCAL_UNITS),
            for_objective("grow/gradients.cu", job.objective),
        ]
        gpu.compile_together(units + list_sparse_units(job))
        self.workspace = Workspace(job, gpu)
        if job.n_sparse:
            self.sparse = SparseLaunches(job, gpu, self.workspace)
        self.samples_tiles = job.n_tiled < len(job.bins)

    def levels(self, levels: range) -> list[Launch]:
        return [step for level in levels for step in self.stages(self.job.round.each_level, level)]

    def stages(self, stages: Iterable[Stage], level: int) -> list[Launch]:
        return [step for stage in stages for step in self.stage(stage, level)]

    def stage(self, stage: Stage, level: int) -> list[Launch]:
        """Return the launches of one stage at a level. There are none if this job does not need the stage."""
        job, workspace, prepare = self.job, self.workspace, self._prepare
        n_nodes = job.nodes_at(level) if level < FIRST_LEVELS else job.widest_level
        match stage:
            case Stage.TILES if self.samples_tiles:
                return [self.gather_tiles()]
            case Stage.GRADIENTS:
                return [self._over_rows("advance", job.n_scales)]
            case Stage.ROOTS:
                draw_grid = ceil_div(job.n_rows, constant("DRAW_THREADS")), job.n_trees
                steps = [prepare("grow/roots.cu", "choose_scales", job.n_scales, "BEGIN")]
                if job.draws_rows:
                    name = "draw_distributed" if job.worker_rows else "draw_rows"
                    steps.append(prepare("grow/roots.cu", name, draw_grid, "DRAW"))
                return [*steps, prepare("grow/roots.cu", "open_roots", 1, "BEGIN")]
            case Stage.COUNT | Stage.SEARCH:
                return self._search(level, is_counting=stage == Stage.COUNT)
            case Stage.SPARSE:
                return self.sparse.search(level, n_nodes)
            case Stage.SELECT:
                name = "select_distributed" if job.worker_rows else "select_splits"
                return [prepare("grow/select.cu", name, self._grid(64 * n_nodes, "SELECT"), "SELECT", level)]
            case Stage.LIMIT_LEAVES:
                grid = self._grid(32 * workspace.max_contenders, "LIMIT_LEAVES", job.n_trees), job.n_trees
                return [prepare("grow/pruning.cu", "limit_leaves", grid, "LIMIT_LEAVES", level)]
            case Stage.PARTITION if level + 1 < job.max_depth:  # rows find their leaves by walking the trees
                max_chunks = job.n_trees * job.n_rows // constant("PARTITION_CHUNK") + n_nodes
                n_blocks = min(max_chunks, 4 * self.gpu.resident_blocks(constant("PARTITION_THREADS")))
                return [prepare("grow/partition.cu", "partition", n_blocks, "PARTITION", level)]
            case Stage.PRUNE:
                return [prepare("grow/pruning.cu", "prune_trees", 1, "PRUNE")]
            case Stage.APPLY if job.set_leaves:
                return [self._over_rows("find_leaves", job.n_trees)]
            case Stage.APPLY if job.objective.derivatives is None:  # else the next round's first kernel does it
                return [self._over_rows("apply_trees", job.n_trees)]
        return []

    def _search(self, level: int, is_counting: bool) -> list[Launch]:
        """Return the launches that build and search a level's histograms, in one process."""
        workspace = self.workspace
        arguments = workspace.arguments, level
        is_narrow = level < workspace.n_narrow_levels
        file = "histograms/narrow_levels.cu" if is_narrow else "histograms/wide_levels.cu"
        unit = COUNTING[file] if is_counting else Unit(file)
        if not is_narrow:
            return [self._over_tiles(unit, "build_and_search", arguments, workspace.histogram_bytes)]
        grid = workspace.n_narrow_parts, 2 * max_narrow_tasks(self.job, level)
        return [
            self._over_tiles(unit, "build_narrow", arguments, workspace.histogram_bytes),
            self._prepare(unit, "search_narrow", grid, "NARROW", level),
        ]

    def abandon_deep_round(self) -> Launch:
        return self._prepare("grow/roots.cu", "abandon_deep_round", 1, "BEGIN")

    def list_tasks(self, level: int) -> Launch:
        return self._prepare("grow/tasks.cu", "list_tasks", 1, "LIST", level)

    def send(self, level: int, first_task: int) -> list[Launch]:
        """Return the launches that build a window of tasks into the all-reduce buffer."""
        arguments = self.workspace.arguments, level, first_task
        shared = self.workspace.histogram_bytes
        return [self._over_tiles(unit, "build_and_send", arguments, shared) for unit in self._allreduce_units()]

    def receive(self, level: int, first_task: int) -> list[Launch]:
        """Return the launches that search a window of tasks in the all-reduce buffer."""
        arguments = self.workspace.for_totals, level, first_task
        return [self._over_tiles(unit, "receive_and_search", arguments, 0) for unit in self._allreduce_units()]

    def _allreduce_units(self) -> list[Unit]:
        file = "histograms/allreduce.cu"
        return [COUNTING[file], Unit(file)] if self.job.counts_rows else [Unit(file)]

    def _over_tiles(self, unit: Unit, name: str, arguments: tuple[Any, ...], shared: int) -> Launch:
        """Prepare a histogram kernel, in its version for the workspace's tile width."""
        width = self.workspace.tile_width
        kernel = self.gpu.kernel(unit, f"{name}_{width}")
        kernel.max_dynamic_shared_size_bytes = shared
        return functools.partial(launch, kernel, self.workspace.n_builders, 32 * width, arguments, shared)

    def _prepare(self, unit: Unit | str, name: str, grid: int | tuple[int, int], block: str, *others: Any) -> Launch:
        """Prepare a kernel that takes the `Grower` and `others`. Its block size is the constant `{block}_THREADS`.

        The kernel is loaded here, since nothing but launches may happen during a capture.
        """
        kernel = self.gpu.kernel(Unit(unit) if isinstance(unit, str) else unit, name)
        return functools.partial(
            launch, kernel, grid, constant(f"{block}_THREADS"), (self.workspace.arguments, *others)
        )

    def _grid(self, n_threads: int, block: str, n_grids: int = 1) -> int:
        """Return enough blocks for the threads, but no more than let `n_grids` such grids fill the GPU once."""
        size = constant(f"{block}_THREADS")
        return min(ceil_div(n_threads, size), ceil_div(self.gpu.resident_blocks(size), n_grids))

    def _over_rows(self, name: str, n_grids: int) -> Launch:
        """Prepare a kernel of grow/gradients.cu, which covers the rows once for each of `n_grids` trees or
        scales.
        """
        grid = self._grid(self.job.n_rows, "ADVANCE", n_grids), n_grids
        return self._prepare(for_objective("grow/gradients.cu", self.job.objective), name, grid, "ADVANCE")

    def gather_tiles(self) -> Launch:
        n_threads = self.job.bins.shape[1] // 4 * self.workspace.tile_width // 16
        grid = ceil_div(n_threads, constant("TILE_THREADS")), self.workspace.n_tiles
        return self._prepare("histograms/tiles.cu", "gather_tiles", grid, "TILE")


def run_all(launches: list[Launch]) -> None:
    for step in launches:
        step()


def record(launches: list[Launch]) -> Launch:
    """Return a function that repeats the launches, as one CUDA graph if they can be captured."""
    try:
        with cupy.cuda.Stream(non_blocking=True) as stream:  # the default stream cannot capture
            stream.begin_capture()
            try:
                run_all(launches)
            finally:
                graph = stream.end_capture()
    except RuntimeError as error:  # another thread's device-wide wait voids a capture; any other fault will come again
        message = f"A CUDA graph could not be captured ({error}), so this fit launches each kernel by itself."
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return functools.partial(run_all, launches)
    return Graph(graph, launches)


class Graph:
    """A captured CUDA graph. It holds only addresses, so this keeps the launches, and with them their arrays."""

    def __init__(self, graph: Any, launches: list[Launch]) -> None:
        self.graph, self.launches = graph, launches

    def __call__(self) -> None:
        self.graph.launch()
