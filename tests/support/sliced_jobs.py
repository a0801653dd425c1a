"""Fits whose `Job` is sliced among workers."""

import dataclasses

import numpy as np

from gpuboost import Dataset
from gpuboost.backends import select_backend
from gpuboost.backends.sparse_columns import SparseBins
from gpuboost.backends.sparse_sort import sort_entries
from gpuboost.comm.communicator import WorkerRows
from gpuboost.params import check_params
from gpuboost.training.fitting import prepare
from gpuboost.training.growing.jobs import make_batch
from gpuboost.training.run import BoostingRun
from gpuboost.utils.arrays import to_host
from tests.support.thread_workers import run_workers

N_ROUNDS = 3


class Fit:
    """A fit on the CPU by one process, and the same by workers that get slices of its `Job`."""

    def __init__(self, X, y, weight=None, qid=None, **params):
        binning = {name: params.pop(name) for name in ["max_bin"] if name in params}
        data = Dataset(X, y, weight, qid=qid, device="cpu", **binning)
        params = {"n_estimators": N_ROUNDS, "max_depth": 4, "learning_rate": 0.5} | params
        plan = prepare(data, check_params(params))[0]
        self.run = BoostingRun(data, plan, {}, select_backend("cpu", 1))
        # The stage that sets leaf values is bound to all rows. test_distributed_fits.py has it among workers.
        self.job = dataclasses.replace(
            self.run.job, margins=self.run.job.margins.copy(), batch_rounds=2, set_leaves=None
        )
        self.grad_hess, self.margins = [], []

    def grow_alone(self):
        def write_gradients(margins, grad_hess, round_index):
            self.job.write_gradients(margins, grad_hess, round_index)
            self.grad_hess.append(grad_hess.copy())

        job = dataclasses.replace(
            self.job, margins=self.job.margins.copy(), write_gradients=self.job.write_gradients and write_gradients
        )
        return self.grow(job, select_backend("cpu", 1)), job.margins

    def grow_share(self, comm, rows, device, n_jobs=1):
        backend, whole = select_backend(device, n_jobs), self.job
        bins = np.zeros((len(whole.bins), -(-len(rows) // 32) * 32), np.uint8)
        bins[:, : len(rows)] = whole.bins[:, rows]

        def put(array):
            return None if array is None else backend.put(np.ascontiguousarray(array[..., rows]))

        def write_gradients(margins, grad_hess, round_index):
            grad_hess[...] = backend.put(self.grad_hess[round_index][:, rows])

        with backend.active():
            job = dataclasses.replace(
                whole,
                **{name: put(getattr(whole, name)) for name in ("labels", "weights", "margins")},
                bins=backend.put(bins),
                sparse=slice_sparse(whole.sparse, rows, backend),
                worker_rows=WorkerRows(comm, backend.put(rows), whole.n_rows),
                write_gradients=whole.write_gradients and write_gradients,
            )
            return self.grow(job, backend), to_host(job.margins)

    def grow(self, job, backend):
        """The forest, or None if the fit diverges."""
        grower, batches = backend.grower(job), []
        batch = make_batch(job, self.run.columns, 0, np.full(N_ROUNDS, self.run.plan.params.learning_rate))
        while batch.n_rounds:
            grown = grower.start(batch.rounds(0, job.batch_rounds))()
            if grown.diverged:
                return None
            batches.append((grown.nodes, grown.roots))
            batch = batch.rounds(len(grown.roots))
        return self.run.columns.assemble(batches, self.run.intercept)

    def check(self, owners, device, n_jobs=1):
        """Returns the forest, and the sizes of a worker's sums."""
        expected, margins = self.grow_alone()

        def work(comm):
            rows = np.flatnonzero(owners == comm.rank)
            own_device = f"cuda:{comm.rank % count_gpus()}" if device == "cuda" else device
            forest, own_margins = self.grow_share(comm, rows, own_device, n_jobs)
            np.testing.assert_array_equal(forest.nodes, expected.nodes)
            assert forest.nodes.tobytes() == expected.nodes.tobytes()
            if device == "cpu" or self.job.write_gradients:  # a GPU otherwise adds a round's trees during the next
                np.testing.assert_array_equal(own_margins, margins[:, rows])
            return comm.sizes

        return expected, run_workers(owners.max() + 1, work)[0]


def slice_sparse(sparse, rows, backend):
    is_own = np.isin(sparse.rows, rows)
    starts, own_rows = np.append(0, is_own.cumsum())[sparse.starts], np.searchsorted(rows, sparse.rows[is_own])
    arrays = starts, own_rows.astype(np.int32), sparse.bins[is_own], sparse.common_bins
    return sort_entries(SparseBins(*map(backend.put, arrays)), sparse.columns, backend)


def count_gpus():
    import cupy

    return cupy.cuda.runtime.getDeviceCount()


def scattered(n_rows, n_workers=2):
    return np.random.default_rng(1).integers(n_workers, size=n_rows)
