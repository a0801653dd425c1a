"""The memory for the histograms of sparse columns, as `SparseCells` in cuda_kernels/sparse_cells.cuh lays it out."""

import cupy
import numpy as np

from gpuboost.backends.cuda.gpu import Gpu, upload
from gpuboost.backends.cuda.layout import constant, struct
from gpuboost.backends.job import Job
from gpuboost.backends.sparse_cells import plan_cells
from gpuboost.formulas.records import MARK, SEARCHED, TALLY

TALLY_BYTES = 256 << 20


class SparseCells:
    """`arguments` is the struct that points to the arrays."""

    def __init__(self, job: Job, gpu: Gpu) -> None:
        plan = plan_cells(job)
        n_entries = np.diff(job.sparse.starts.get())[plan.order[: plan.n_chosen]]
        first_chunks = np.append(0, np.cumsum(-(-n_entries // constant("SPARSE_CHUNK"))))
        self.n_chosen, self.n_chunks = plan.n_chosen * bool(plan.n_slots), int(first_chunks[-1])
        tables = {"order": plan.order, "first_cells": plan.first_cells, "first_chunks": first_chunks}
        self.arrays = {name: upload(table) for name, table in tables.items()}
        self.arrays["cells"] = cupy.zeros(plan.n_slots * plan.size, np.int64)
        sizes = {"capacity": len(self.arrays["cells"]), "n_chosen": self.n_chosen, "n_channels": plan.n_channels}
        resident = gpu.resident_blocks(constant("SPARSE_THREADS")) * constant("SPARSE_THREADS")
        self.most_scanners, n_nodes = min(job.n_trees * job.n_sparse, resident // 16), 2 * job.widest_level
        n_tallies = max(min(self.most_scanners * n_nodes, TALLY_BYTES // TALLY.itemsize), n_nodes)
        self.arrays["marks"] = cupy.zeros(job.n_trees * job.n_rows * MARK.itemsize, np.uint8)
        self.arrays["marks_used"] = cupy.zeros(1, np.int64)
        self.arrays["searched"] = cupy.empty(n_nodes * SEARCHED.itemsize, np.uint8)
        self.arrays["tallies"] = cupy.empty(n_tallies * TALLY.itemsize, np.uint8)
        sizes |= {"n_tallies": n_tallies, "most_scanners": self.most_scanners}
        self.arguments = np.zeros(1, struct("SparseCells"))
        for name, value in ({name: array.data.ptr for name, array in self.arrays.items()} | sizes).items():
            self.arguments[name] = value
