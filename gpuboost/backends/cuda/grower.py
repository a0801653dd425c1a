"""Captures a round as CUDA graphs, and replays them."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import cupy
import numpy as np

from gpuboost.backends.cuda.compiler import Unit, for_objective
from gpuboost.backends.cuda.gpu import Gpu, ceil_div, launch
from gpuboost.backends.cuda.layout import constant, struct
from gpuboost.backends.cuda.workspace import Workspace
from gpuboost.backends.job import Batch, Job, Stage
from gpuboost.formulas.records import TREE_NODE

# A round with more levels than the first of these is in parts, and the host asks after each whether nodes are left.
WHOLE_LEVELS, FIRST_LEVELS, MORE_LEVELS = 16, 12, 4
MARK_LINES = 64  # nodes whose rows are marked at once
COUNTING = Unit("histogram.cu", (("IS_COUNTING", "true"),))
# All that any parameters need, so that changing those compiles nothing.
UNITS = [COUNTING, *(Unit(f"{name}.cu") for name in ("histogram", "roots", "select", "partition", "pruning", "tiles"))]

Launch = Callable[[], None]


class CudaGrower:
    def __init__(self, job: Job, gpu: Gpu) -> None:
        self.job, self.gpu = job, gpu
        gpu.compile_together([*UNITS, for_objective("gradients.cu", job.objective)])
        self.workspace = Workspace(job, gpu)
        self.pairs = self.workspace.arrays["gradients"]
        self.samples_tiles = job.n_tiled < len(job.bins)
        if not self.samples_tiles:
            self._gather_tiles()()

        opening, closing = (self._stages(stages, 0) for stages in (job.round.opening, job.round.closing))
        self.more: Launch | None = None
        if job.max_depth <= WHOLE_LEVELS:
            self.first = _record([*opening, *self._levels(range(job.max_depth)), *closing])
        else:
            self.first = _record([*opening, *self._levels(range(FIRST_LEVELS))])
            self.more = _record(self._levels(range(FIRST_LEVELS, FIRST_LEVELS + MORE_LEVELS)))
            self.closing = closing

    def run(self, batch: Batch) -> tuple[np.ndarray, np.ndarray, bool]:
        arrays, n_rounds = self.workspace.arrays, len(batch.tiled)
        for name in Batch._fields[1:]:
            if arrays[name].size:
                arrays[name][:n_rounds].set(getattr(batch, name))
        progress = np.zeros(1, struct("Progress"))
        progress["round"], progress["first_round"] = -1, batch.first_round
        arrays["progress"].set(progress.view(np.uint8))
        for _ in range(n_rounds):
            self.first()
            if self.more:
                while arrays["levels"].get().view(struct("Level"))[0]["tasks_and_cost"]:
                    self.more()
                _run_all(self.closing)
        progress = arrays["progress"].get().view(struct("Progress"))[0]
        nodes = arrays["nodes"][: int(progress["n_nodes"]) * TREE_NODE.itemsize].get().view(TREE_NODE)
        return nodes, arrays["roots"][:n_rounds].get(), bool(progress["diverged"])

    def _levels(self, levels: range) -> list[Launch]:
        return [step for level in levels for step in self._stages(self.job.round.each_level, level)]

    def _stages(self, stages: Iterable[Stage], level: int) -> list[Launch]:
        return [step for stage in stages for step in self._stage(stage, level)]

    def _stage(self, stage: Stage, level: int) -> list[Launch]:
        job, workspace, prepare = self.job, self.workspace, self._prepare
        n_nodes = job.nodes_at(level) if level < FIRST_LEVELS else job.widest_level
        match stage:
            case Stage.TILES if self.samples_tiles:
                return [self._gather_tiles()]
            case Stage.GRADIENTS:
                return [self._over_rows("advance", job.n_scales)]
            case Stage.ROOTS:
                draw_grid = ceil_div(job.n_rows, constant("DRAW_THREADS")), job.n_trees
                return [
                    prepare("roots.cu", "choose_scales", job.n_scales, "BEGIN"),
                    *[prepare("roots.cu", "draw_rows", draw_grid, "DRAW")] * job.draws_rows,
                    prepare("roots.cu", "open_roots", 1, "BEGIN"),
                ]
            case Stage.COUNT | Stage.SEARCH:
                unit = COUNTING if stage == Stage.COUNT else Unit("histogram.cu")
                kernel = self.gpu.kernel(unit, f"build_and_search_{workspace.tile_width}")
                kernel.max_dynamic_shared_size_bytes = shared = workspace.histogram_bytes
                shape = workspace.n_builders, 32 * workspace.tile_width
                return [functools.partial(launch, kernel, *shape, (workspace.arguments, level), shared)]
            case Stage.SPARSE:
                n_lines = min(2 * n_nodes, MARK_LINES)
                mark_grid = self._grid(job.n_rows, "SPARSE", n_lines), n_lines
                return [
                    prepare("sparse.cu", "mark_rows", mark_grid, "SPARSE", level),
                    prepare(
                        "sparse.cu", "search_sparse", self._grid(workspace.most_scanners, "SPARSE"), "SPARSE", level
                    ),
                ]
            case Stage.SELECT:
                return [prepare("select.cu", "select_splits", self._grid(64 * n_nodes, "SELECT"), "SELECT", level)]
            case Stage.RANK:
                grid = self._grid(32 * workspace.most_contenders, "RANK", job.n_trees), job.n_trees
                return [prepare("pruning.cu", "rank_splits", grid, "RANK", level)]
            case Stage.PARTITION if level + 1 < job.max_depth:  # rows find their leaves by walking the trees
                most_chunks = job.n_trees * job.n_rows // constant("PARTITION_CHUNK") + n_nodes
                n_blocks = min(most_chunks, 4 * self.gpu.resident_blocks(constant("PARTITION_THREADS")))
                return [prepare("partition.cu", "partition", n_blocks, "PARTITION", level)]
            case Stage.PRUNE:
                return [prepare("pruning.cu", "prune_trees", 1, "PRUNE")]
            case Stage.APPLY if job.objective.derivatives is None:  # else the next round's first kernel does it
                return [self._over_rows("apply_trees", job.n_trees)]
        return []

    def _prepare(self, unit: Unit | str, name: str, grid: int | tuple[int, int], block: str, *level: int) -> Launch:
        """Kernels are loaded here, since nothing but launches may happen during a capture."""
        kernel = self.gpu.kernel(Unit(unit) if isinstance(unit, str) else unit, name)
        return functools.partial(launch, kernel, grid, constant(f"{block}_THREADS"), (self.workspace.arguments, *level))

    def _grid(self, n_threads: int, block: str, n_grids: int = 1) -> int:
        """Enough blocks for the threads, but no more than fill the GPU once."""
        size = constant(f"{block}_THREADS")
        return min(ceil_div(n_threads, size), ceil_div(self.gpu.resident_blocks(size), n_grids))

    def _over_rows(self, name: str, n_grids: int) -> Launch:
        grid = self._grid(self.job.n_rows, "ADVANCE", n_grids), n_grids
        return self._prepare(for_objective("gradients.cu", self.job.objective), name, grid, "ADVANCE")

    def _gather_tiles(self) -> Launch:
        n_threads = self.job.bins.shape[1] // 4 * self.workspace.tile_width // 16
        grid = ceil_div(n_threads, constant("TILE_THREADS")), self.workspace.n_tiles
        return self._prepare("tiles.cu", "gather_tiles", grid, "TILE")


def _run_all(launches: list[Launch]) -> None:
    for step in launches:
        step()


def _record(launches: list[Launch]) -> Any:
    """A function that repeats the launches, as one graph if they can be captured."""
    try:
        with cupy.cuda.Stream(non_blocking=True) as stream:  # the default stream cannot capture
            stream.begin_capture()
            try:
                _run_all(launches)
            finally:
                graph = stream.end_capture()
    except RuntimeError:  # another thread's device-wide wait voids a capture; any other fault will come again
        return functools.partial(_run_all, launches)
    return graph.launch
