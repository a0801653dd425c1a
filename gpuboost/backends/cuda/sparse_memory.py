"""The memory for the search of sparse columns, as `SparseSearch` in cuda_kernels/sparse/sparse.cuh lays it out."""

import cupy
import numpy as np

from gpuboost.backends.allreduce_buffer import count_channels
from gpuboost.backends.cuda.gpu import Gpu
from gpuboost.backends.cuda.structs import constant, make_struct, struct
from gpuboost.backends.cuda.transfers import upload
from gpuboost.backends.job import Job
from gpuboost.utils.arrays import Array, ceil_div, to_host

ENTRY_CELLS = 4  # scanning an entry costs about as much as searching this many cells of a histogram
SCAN_ENTRIES = 16  # what starting to scan a column costs
# The histograms and the scan's tallies may each take this much, or a word for each entry if that is more.
SMALLEST_POOL_BYTES = 256 << 20
SEARCH_BLOCKS = 2  # on one multiprocessor; the searches' registers allow no more


class SparseMemory:
    """Allocates the memory for the search of sparse columns, and decides which of them get histograms.

    Attributes
    ----------
    arrays : dict of device arrays
        The memory, by the name of its field in `SparseSearch`.
    arguments : record array of shape (1,)
        The `SparseSearch` struct that points to it.
    scans_beyond : int
        A level with more nodes than this scans some columns.
    """

    def __init__(self, job: Job, gpu: Gpu) -> None:
        pool_bytes = max(SMALLEST_POOL_BYTES, 8 * len(job.sparse.rows))
        columns, first_cells = _order_columns(job, pool_bytes // 8)
        max_nodes = columns["max_nodes"][:-1]
        n_nodes = job.widest_level
        self.n_columns = len(max_nodes)
        self.n_chunks = int(columns["first_chunk"][-1])
        self.scans_beyond = int(max_nodes.min(initial=n_nodes))

        n_blocks = SEARCH_BLOCKS * gpu.n_multiprocessors
        n_warps = constant("SPARSE_THREADS") // 32
        self.n_searchers = n_blocks * n_warps
        self.n_scanners = min(n_blocks, job.n_trees * self.n_columns) if self.scans_beyond < n_nodes else 0
        max_width = n_nodes // job.n_trees
        node_bytes = self.n_scanners * n_warps * struct("NodeTally").itemsize
        tally_nodes = min(max(pool_bytes // max(node_bytes, 1), 1), max_width)

        def records(name: str, count: int) -> Array:
            return cupy.empty(count * struct(name).itemsize, np.uint8)

        self.arrays = {
            "columns": upload(columns),
            "first_cells": upload(first_cells),
            "chunk_columns": upload(np.arange(self.n_columns, dtype=np.int32).repeat(np.diff(columns["first_chunk"]))),
            "level": cupy.zeros(struct("SparseLevel").itemsize, np.uint8),
            "widths": records("int", job.n_trees),
            "nodes": records("SparseNode", n_nodes),
            "listed": records("ListedNode", n_nodes),
            "marks": cupy.zeros(job.n_trees * job.n_rows * struct("RowMark").itemsize, np.uint8),
            "tallies": records("NodeTally", self.n_scanners * n_warps * tally_nodes),
            "cell_bests": records("Candidate", max(self.n_searchers, n_nodes)),
            "scan_bests": records("Candidate", self.n_scanners and max(self.n_scanners * tally_nodes, n_nodes)),
        }
        sizes = {"n_columns": self.n_columns, "n_searchers": self.n_searchers, "n_scanners": self.n_scanners}
        sizes |= {"max_width": max_width, "tally_nodes": tally_nodes}
        self.arguments = make_struct("SparseSearch", self.arrays | sizes)
        if job.worker_rows is None:  # workers allocate each window of cells as they come to it
            self.arrays["cells"] = cupy.zeros(int((max_nodes * first_cells[1:]).max(initial=0)), np.int64)


def _order_columns(job: Job, max_cells: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `SparseSearch::columns` and `first_cells`, with the columns that have the most entries for each cell
    first.

    On a cluster, all columns keep their order and get histograms at every level.
    """
    starts = to_host(job.sparse.starts)
    among_all = to_host(job.sparse.columns)
    n_entries = np.diff(starts)
    n_cells = job.columns["n_bins"][among_all].astype(np.int64) - 1
    # The number of nodes up to which a column's histograms cost less than its scan.
    repaid_nodes = ENTRY_CELLS * job.n_trees * (n_entries + SCAN_ENTRIES) // np.maximum(n_cells, 1)
    order = np.argsort(-repaid_nodes, kind="stable")
    order = np.arange(job.n_sparse) if job.worker_rows else order[n_entries[order] > 0]
    first_cells = count_channels(job) * np.append(0, n_cells[order].cumsum())

    columns = np.zeros(len(order) + 1, struct("SparseColumn"))
    columns["first_chunk"][1:] = np.cumsum(ceil_div(n_entries[order], constant("FILL_CHUNK")))
    real = columns[:-1]
    real["start"], real["stop"] = starts[order], starts[order + 1]
    real["index"], real["column"] = order, among_all[order]
    real["common_bin"] = to_host(job.sparse.common_bins)[order]
    real["has_missing"] = job.columns["has_missing"][among_all[order]]
    real["max_nodes"] = job.widest_level
    if job.worker_rows is None:
        real["max_nodes"] = np.minimum(repaid_nodes[order], max_cells // first_cells[1:]).clip(max=job.widest_level)
    return columns, first_cells
