"""The memory for the histograms of sparse columns, as `SparseCells` in cuda_kernels/sparse_cells.cuh lays it out."""

import cupy
import numpy as np

from gpuboost.backends.cuda.gpu import upload
from gpuboost.backends.cuda.layout import constant, struct
from gpuboost.backends.job import Job
from gpuboost.backends.sparse_cells import plan_cells


class SparseCells:
    """`arguments` is the struct that points to the arrays."""

    def __init__(self, job: Job) -> None:
        plan = plan_cells(job)
        n_entries = np.diff(job.sparse.starts.get())[plan.order[: plan.n_chosen]]
        first_chunks = np.append(0, np.cumsum(-(-n_entries // constant("SPARSE_CHUNK"))))
        self.n_chosen, self.n_chunks = plan.n_chosen * bool(plan.n_slots), int(first_chunks[-1])
        tables = {"order": plan.order, "first_cells": plan.first_cells, "first_chunks": first_chunks}
        self.arrays = {name: upload(table) for name, table in tables.items()}
        self.arrays["cells"] = cupy.zeros(plan.n_slots * plan.size, np.int64)
        sizes = {"capacity": len(self.arrays["cells"]), "n_chosen": self.n_chosen, "n_channels": plan.n_channels}
        self.arguments = np.zeros(1, struct("SparseCells"))
        for name, value in ({name: array.data.ptr for name, array in self.arrays.items()} | sizes).items():
            self.arguments[name] = value
