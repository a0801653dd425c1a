"""The memory of one fit on the GPU, as `Grower` in cuda_kernels/grow/grower.cuh lays it out."""

import math
from typing import Any

import cupy
import numpy as np

from gpuboost.backends.allreduce_buffer import count_channels, measure_window
from gpuboost.backends.cuda.each import DeviceRecords
from gpuboost.backends.cuda.gpu import MAX_GRID_LINES, Gpu
from gpuboost.backends.cuda.structs import constant, make_struct, struct
from gpuboost.backends.cuda.transfers import upload
from gpuboost.backends.job import FinishedTrees, Job
from gpuboost.formulas.cuts import MAX_BINS
from gpuboost.formulas.fixed_point import N_EXPONENTS
from gpuboost.formulas.records import SCALED_PARAMS, TREE_NODE
from gpuboost.utils.arrays import ceil_div

CELLS_PER_COLUMN = 2 * MAX_BINS
SEARCH_BYTES_PER_COLUMN = 640  # an upper bound on the static shared memory of build_and_search
BUILDER_THREADS = 1024  # on one multiprocessor; its registers allow no more
NARROW_CELLS = 2_000_000  # for each multiprocessor; in a larger table the search takes too little time to launch apart
FIRST_LEVELS = 12  # launches for a deeper level must suit any depth

Layout = tuple[tuple[int, ...], Any]  # a shape and a dtype


class Workspace:
    """Chooses the sizes of a fit's histograms and grids, and allocates its memory on the GPU.

    Attributes
    ----------
    arrays : dict of device arrays
        The memory, by the name of its field in `Grower`. Arrays of structs are held as bytes.
    arguments : record array of shape (1,)
        The `Grower` struct that points to it.
    for_totals : record array of shape (1,)
        On a cluster, the same struct with other slots, which hold the sums of all workers.
    """

    def __init__(self, job: Job, gpu: Gpu) -> None:
        if 2 * job.widest_level >= 1 << (64 - constant("COST_BITS")):
            raise ValueError("These trees may have more nodes than a GPU can hold. Lower max_depth or max_leaves.")
        self._plan_histograms(job, gpu)
        self.window, self.histogram_cells = measure_window(job)
        max_leaves = job.tree_param("max_leaves")
        self.max_contenders = max_leaves + job.widest_level // job.n_trees if max_leaves else 0
        self._allocate(job)
        self.arguments = self._point_to_arrays(job)
        self.for_totals = self.arguments.copy()
        if job.worker_rows is not None:
            self.for_totals["slots"] += self.arrays["slots"].nbytes // 2

    def _plan_histograms(self, job: Job, gpu: Gpu) -> None:
        """Choose the tile width, the grid of the histogram kernels, the narrow levels and the number of slots."""
        column_bytes = 4 * CELLS_PER_COLUMN + SEARCH_BYTES_PER_COLUMN
        self.tile_width = 32 if job.n_tiled > 16 and gpu.shared_per_block >= 32 * column_bytes else 16
        self.n_tiles = ceil_div(job.n_tiled, self.tile_width)
        if self.n_tiles > MAX_GRID_LINES:
            raise ValueError(f"{job.n_tiled} dense columns are too many for this GPU. Lower colsample_bytree.")
        self.histogram_bytes = 4 * CELLS_PER_COLUMN * self.tile_width

        # Blocks of the histogram kernels: as many as fit each multiprocessor, but no more than the work can occupy.
        builders = min(BUILDER_THREADS // 32, gpu.shared_per_multiprocessor // column_bytes) // self.tile_width
        max_units = job.n_trees * job.n_rows // constant("UNIT_ROWS") + job.widest_level * constant("SEARCH_UNITS")
        useful = ceil_div(max_units * self.n_tiles, constant("MIN_NARROW_BLOCK_UNITS"))
        self.n_builders = min(gpu.n_multiprocessors * builders, useful)

        n_cells = job.n_trees * job.n_rows * self.n_tiles * self.tile_width
        max_tasks = 0
        if n_cells <= NARROW_CELLS * gpu.n_multiprocessors:
            max_tasks = gpu.n_multiprocessors * builders // (2 * self.n_tiles)
        self.n_narrow_levels = count_narrow_levels(job, max_tasks)
        self.max_narrow_tasks = max_narrow_tasks(job, self.n_narrow_levels - 1) if self.n_narrow_levels else 0
        self.n_narrow_parts = ceil_div(job.n_tiled, constant("NARROW_COLUMNS"))

        width = self.tile_width if job.worker_rows is None else 32  # workers need as many slots, whatever their GPUs
        slot_columns = ceil_div(job.n_tiled, width) * width
        self.n_slots = job.count_slots(constant("SLOT_ROWS"), slot_bytes=16 * CELLS_PER_COLUMN * slot_columns)
        self.n_slots = max(self.n_slots, 2 * self.max_narrow_tasks)

    def _allocate(self, job: Job) -> None:
        """Fill `arrays` with new memory and with the job's inputs."""
        unset, zeroed = self._list_arrays(job)
        try:
            self.arrays = {name: cupy.empty(*layout) for name, layout in unset.items()}
            self.arrays |= {name: cupy.zeros(*layout) for name, layout in zeroed.items()}
        except MemoryError as error:  # it names only the array that did not fit
            self.arrays = {}
            total = sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in (unset | zeroed).values())
            raise MemoryError(f"{total:,} more bytes are needed") from error
        if job.weights is not None:
            self.arrays["weights"] = job.weights
        if job.worker_rows is not None:
            self.arrays["row_ids"] = job.worker_rows.row_ids
        self.arrays |= {
            "bins": job.bins,
            f"labels{8 * job.labels.itemsize}": job.labels,
            "margins": job.margins,
            "columns": upload(job.columns),
            "groups": upload(job.groups),
            "settings": upload(np.array(job.objective.kernel_settings, np.float64)),
            "tiled": upload(np.tile(job.dense_columns[: job.n_tiled], (job.batch_rounds, 1))),
        }

    @property
    def finished_trees(self) -> FinishedTrees:
        arrays = self.arrays
        nodes = DeviceRecords(arrays["nodes"], TREE_NODE)
        scaled_params = DeviceRecords(arrays["scaled_params"], SCALED_PARAMS)
        return FinishedTrees(nodes, arrays["round_span"], arrays["round_rate"], arrays["leaves"], scaled_params)

    def count_tasks(self, level: int) -> int:
        """Wait for the GPU, and return the number of tasks that a level has."""
        levels = self.arrays["levels"].get().view(struct("Level"))
        return int(levels[level % 2]["tasks_and_cost"]) >> constant("COST_BITS")

    def _list_arrays(self, job: Job) -> tuple[dict[str, Layout], dict[str, Layout]]:
        """Return the layouts of the arrays that may start as anything, and of those that must start as zeros."""
        tile_cells = CELLS_PER_COLUMN * self.tile_width
        n_tasks = job.widest_level
        n_nodes = job.batch_nodes
        n_passes = 2 if job.counts_rows else 1
        n_narrow_parts = self.max_narrow_tasks * self.n_narrow_parts

        def records(name: str, count: int) -> Layout:
            return (count * struct(name).itemsize,), np.uint8

        for_cluster: dict[str, Layout] = {
            "buffer_starts": ((job.batch_rounds, job.n_trees, job.n_tiled + 1), np.int64),
            "buffer_strides": ((job.batch_rounds,), np.int64),
            "sparse_starts": ((job.batch_rounds, job.n_sparse + 1), np.int64),
            "allreduce_buffer": ((self.window * self.histogram_cells,), np.int64),
            "split_places": ((n_tasks, 2), np.int32),
        }
        n_pools = n_passes * (2 if job.worker_rows else 1)
        unset: dict[str, Layout] = {
            "learning_rates": ((job.batch_rounds,), np.float64),
            "draw_orders": ((job.batch_rounds, job.n_trees, job.n_tiled), np.int32),
            "sparse_draw_orders": ((job.batch_rounds, job.n_trees, job.n_sparse), np.int32),
            "tiles": ((self.n_tiles, job.bins.shape[1], self.tile_width), np.uint8),
            "gradients": ((job.n_trees, job.n_rows, 2), np.float32),
            "rows": ((2, job.n_trees, job.n_rows), np.int32),
            "scaled_params": records("ScaledParams", job.n_scales),
            "levels": records("Level", 2),
            "tasks": records("Task", n_tasks),
            "candidates": records("Candidate", 2 * max(n_tasks + self.n_builders, n_narrow_parts)),
            "limits": ((n_tasks if job.counts_rows else 0, 2, job.n_tiled, 4), np.uint8),
            "sparse_candidates": records("Candidate", 2 * n_tasks if job.n_sparse else 0),
            "splits": records("Split", job.nodes_at(max(job.max_depth - 2, 0))),
            "contenders": ((2, job.n_trees, self.max_contenders), np.int32),
            "n_contenders": ((2, job.n_trees), np.int32),
            "slots": ((n_pools, 2, self.n_slots, self.n_tiles, tile_cells), np.int64),
            "nodes": records("TreeNode", n_nodes),
            "steps": records("Step", n_nodes),
            "roots": ((job.batch_rounds,), np.int32),
            "leaves": ((job.n_trees if job.set_leaves else 0, job.n_rows), np.int32),
            "round_span": ((2,), np.int64),
            "round_rate": ((1,), np.float64),
        }
        zeroed: dict[str, Layout] = {
            "n_drawn": ((job.n_trees,), np.int32),
            "exponent_counts": ((job.n_scales, 2, N_EXPONENTS), np.uint64),
            "state": records("State", 1),
            "progress": records("Progress", 1),
            "spills": ((self.n_builders, 2, tile_cells), np.int64),
            "narrow_sums": ((n_passes, 3, self.max_narrow_tasks, self.n_tiles, tile_cells), np.int64),
            "rows_done": ((self.n_builders,), np.int32),
            **(for_cluster if job.worker_rows else {}),
        }
        return unset, zeroed

    def _point_to_arrays(self, job: Job) -> np.ndarray:
        """Build the `Grower` struct."""
        stride = job.bins.shape[1]
        walks_tiles = self.n_tiles == 1 and job.n_tiled == len(job.columns)
        fields = self.arrays | {
            "tree_params": job.tree_params,
            "sparse": tuple(array.data.ptr for array in job.sparse),
            "walked_bins": self.arrays["tiles" if walks_tiles else "bins"],
            "stride": stride,
            "label_stride": job.n_rows if len(job.labels) > 1 else 0,
            "walk_feature_stride": 1 if walks_tiles else stride,
            "walk_row_stride": self.tile_width if walks_tiles else 1,
            "n_rows": job.n_rows,
            "n_trees": job.n_trees,
            "n_scales": job.n_scales,
            "n_dense": len(job.bins),
            "n_sparse": job.n_sparse,
            "n_tiled": job.n_tiled,
            "n_tiles": self.n_tiles,
            "tile_width": self.tile_width,
            "draws_rows": job.draws_rows,
            "skips_tiles": job.n_trees > 1 and self.n_tiles > 1,
            "n_slots": self.n_slots,
            "max_contenders": self.max_contenders,
            "n_narrow_levels": self.n_narrow_levels,
            "max_narrow_tasks": self.max_narrow_tasks,
            "n_builders": self.n_builders,
            "window": self.window,
            "n_channels": count_channels(job),
        }
        return make_struct("Grower", fields)


def max_narrow_tasks(job: Job, level: int) -> int:
    """Return the most tasks that a narrow level can have: one for each root, or for each split of the level above."""
    if level == 0:
        return job.n_trees
    n_parents = job.nodes_at(level - 1) if level < FIRST_LEVELS else job.widest_level
    return min(n_parents, job.n_trees * job.tree_param("max_leaves") or n_parents)


def count_narrow_levels(job: Job, max_tasks: int) -> int:
    """Return how many levels, from the roots down, cannot have more than `max_tasks` tasks. A cluster has none."""
    if job.worker_rows is not None:
        return 0
    levels = range(min(job.max_depth, FIRST_LEVELS + 1))
    return next((level for level in levels if max_narrow_tasks(job, level) > max_tasks), job.max_depth)
