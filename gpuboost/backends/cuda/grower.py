"""Allocates a fit's memory on the GPU, captures a round as a CUDA graph, and replays it."""

from collections.abc import Callable

import cupy
import numpy as np

from gpuboost.arrays import Array
from gpuboost.backends.cuda.compiler import Unit, for_objective
from gpuboost.backends.cuda.gpu import Gpu, ceil_div, launch, upload
from gpuboost.backends.cuda.layout import constant, struct
from gpuboost.backends.job import Job
from gpuboost.formulas.cuts import MAX_BINS
from gpuboost.formulas.fixed_point import N_EXPONENTS
from gpuboost.formulas.tree_rules import TREE_NODE

CELLS_PER_COLUMN = 2 * MAX_BINS
SEARCH_BYTES_PER_COLUMN = 640  # an upper bound on the static shared memory of build_and_search
BUILDER_THREADS = 1024  # on one multiprocessor; its registers allow no more


class CudaGrower:
    def __init__(self, job: Job, gpu: Gpu) -> None:
        if job.nodes_at(job.max_depth) >= 1 << (64 - constant("COST_BITS")):
            raise ValueError(
                f"max_depth={job.max_depth} allows more nodes on this table than a GPU can hold. Lower it."
            )
        self.job, self.gpu = job, gpu
        column_bytes = 4 * CELLS_PER_COLUMN + SEARCH_BYTES_PER_COLUMN
        self.tile_width = 32 if job.n_tiled > 16 and gpu.shared_per_block >= 32 * column_bytes else 16
        self.n_tiles = ceil_div(job.n_tiled, self.tile_width)
        builders = min(BUILDER_THREADS // 32, gpu.shared_per_multiprocessor // column_bytes) // self.tile_width
        most_units = job.n_trees * job.n_rows // constant("UNIT_ROWS")
        most_units += job.nodes_at(job.max_depth - 1) * constant("SEARCH_UNITS")
        useful = ceil_div(most_units * self.n_tiles, constant("LEAST_SHARE"))
        self.n_builders = min(gpu.n_multiprocessors * builders, useful)

        gradients = for_objective("gradients.cu", job.objective)
        self.kernels = {
            "advance": gpu.kernel(gradients, "advance"),
            "begin_round": gpu.kernel(gradients, "begin_round"),
            "gather_tiles": gpu.kernel(Unit("tiles.cu"), "gather_tiles"),
            "build_and_search": gpu.kernel(Unit("histogram.cu"), f"build_and_search_{self.tile_width}"),
            "select_splits": gpu.kernel(Unit("select.cu"), "select_splits"),
            "partition": gpu.kernel(Unit("partition.cu"), "partition"),
        }
        self.histogram_bytes = 4 * CELLS_PER_COLUMN * self.tile_width
        self.kernels["build_and_search"].max_dynamic_shared_size_bytes = self.histogram_bytes
        self.arrays, self.arguments = self._allocate()
        self.samples_tiles = job.n_tiled < job.n_features
        if not self.samples_tiles:
            self._gather_tiles()

    def _allocate(self) -> tuple[dict[str, Array], np.ndarray]:
        """The arrays, and the `Grower` struct that points to them."""
        job, stride = self.job, self.job.columns.shape[1]
        tile_cells = CELLS_PER_COLUMN * self.tile_width
        n_slots = job.count_slots(constant("SLOT_ROWS"), slot_bytes=2 * self.n_tiles * tile_cells * 8)
        n_tasks, n_nodes = job.nodes_at(job.max_depth - 1), job.batch_rounds * job.round_nodes

        def records(name: str, count: int) -> Array:
            return cupy.empty(count * struct(name).itemsize, np.uint8)

        arrays = {
            "columns": job.columns,
            f"labels{8 * job.labels.itemsize}": job.labels,
            "bin_counts": upload(job.bin_counts.astype(np.int32)),
            "has_missing": upload(job.has_missing),
            "penalties": upload(job.penalties),
            "tiled": upload(np.tile(np.arange(job.n_tiled, dtype=np.int32), (job.batch_rounds, 1))),
            "allowed": cupy.empty((job.batch_rounds, job.n_trees, job.n_tiled), bool),
            "tiles": cupy.empty((self.n_tiles, stride, self.tile_width), np.uint8),
            "margins": cupy.empty((job.n_trees, job.n_rows), np.float64),
            "gradients": cupy.empty((job.n_trees, job.n_rows, 2), np.float32),
            "rows": cupy.empty((2, job.n_trees, job.n_rows), np.int32),
            "exponent_counts": cupy.zeros((2, N_EXPONENTS), np.uint64),
            "state": cupy.zeros(struct("State").itemsize, np.uint8),
            "progress": cupy.zeros(struct("Progress").itemsize, np.uint8),
            "levels": records("Level", job.max_depth),
            "tasks": records("Task", n_tasks),
            "candidates": records("Candidate", 2 * (n_tasks + self.n_builders)),
            "splits": records("Split", job.nodes_at(max(job.max_depth - 2, 0))),
            "slots": cupy.empty((2, n_slots, self.n_tiles, tile_cells), np.int64),
            "spills": cupy.zeros((self.n_builders, 2, tile_cells), np.int64),
            "rows_done": cupy.zeros(self.n_builders, np.int32),
            "nodes": records("TreeNode", n_nodes),
            "steps": records("Step", n_nodes),
            "roots": cupy.empty(job.batch_rounds, np.int32),
        }
        if job.weights is not None:
            arrays["weights"] = job.weights
        arrays["margins"][...] = upload(job.intercept[:, None])
        walks_tiles = self.n_tiles == 1 and job.n_tiled == job.n_features
        arrays["walked_bins"] = arrays["tiles" if walks_tiles else "columns"]

        fields = {name: array.data.ptr for name, array in arrays.items()} | {
            "stride": stride,
            "walk_feature_stride": 1 if walks_tiles else stride,
            "walk_row_stride": self.tile_width if walks_tiles else 1,
            "n_rows": job.n_rows,
            "n_trees": job.n_trees,
            "n_tiled": job.n_tiled,
            "n_tiles": self.n_tiles,
            "tile_width": self.tile_width,
            "max_depth": job.max_depth,
            "n_slots": n_slots,
            "spare_bits": job.objective.spare_bits,
            "n_builders": self.n_builders,
        }
        arguments = np.zeros(1, struct("Grower"))
        for name, value in fields.items():
            arguments[name] = value
        return arrays, arguments

    def _launch(self, name: str, grid: int | tuple[int, int], block: int, *level: int, shared: int = 0) -> None:
        launch(self.kernels[name], grid, block, (self.arguments, *level), shared)

    def _gather_tiles(self) -> None:
        block = constant("TILE_THREADS")
        n_threads = self.job.columns.shape[1] // 4 * self.tile_width // 16
        self._launch("gather_tiles", (ceil_div(n_threads, block), self.n_tiles), block)

    def gradients(self) -> None:
        block = constant("ADVANCE_THREADS")
        self._launch("advance", min(ceil_div(self.job.n_rows, block), self.gpu.resident_blocks(block)), block)
        self._launch("begin_round", 1, constant("BEGIN_THREADS"))
        if self.samples_tiles:
            self._gather_tiles()

    def search(self, level: int) -> None:
        self._launch("build_and_search", self.n_builders, 32 * self.tile_width, level, shared=self.histogram_bytes)

    def select(self, level: int) -> None:
        block = constant("SELECT_THREADS")
        grid = min(ceil_div(2 * 32 * self.job.nodes_at(level), block), self.gpu.resident_blocks(block))
        self._launch("select_splits", grid, block, level)

    def partition(self, level: int) -> None:
        job, block = self.job, constant("PARTITION_THREADS")
        if level + 1 < job.max_depth:  # the next round's first kernel finds the leaves by walking the trees
            most_chunks = job.n_trees * job.n_rows // constant("PARTITION_CHUNK") + job.nodes_at(level)
            self._launch("partition", min(most_chunks, 4 * self.gpu.resident_blocks(block)), block, level)

    def record(self, one_round: Callable[[], None]) -> None:
        try:
            with cupy.cuda.Stream(non_blocking=True) as stream:  # the default stream cannot capture
                stream.begin_capture()
                try:
                    one_round()
                finally:
                    self.replay = stream.end_capture().launch
        except RuntimeError:  # another thread's device-wide wait voids a capture; any other fault will come again
            self.replay = one_round

    def run(self, tiled: np.ndarray, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
        arrays, n_rounds = self.arrays, len(tiled)
        arrays["tiled"][:n_rounds].set(tiled)
        arrays["allowed"][:n_rounds].set(allowed)
        progress = np.zeros(1, struct("Progress"))
        progress["round"] = -1
        arrays["progress"].set(progress.view(np.uint8))
        for _ in range(n_rounds):
            self.replay()
        progress = arrays["progress"].get().view(struct("Progress"))[0]
        nodes = arrays["nodes"][: int(progress["n_nodes"]) * TREE_NODE.itemsize].get().view(TREE_NODE)
        return nodes, arrays["roots"][:n_rounds].get(), bool(progress["diverged"])
