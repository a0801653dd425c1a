"""Clusters of GPU workers: one for each real GPU, and under the emulator two threads with a stand-in for NCCL."""

import ctypes
import os
import sys
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

from gpuboost import GPUBoostClassifier
from tests.helpers import make_table
from tests.sharing import LOOPBACK, assert_same_file, place, run_on_mesh, wait_until_idle

distributed = pytest.importorskip("distributed")

from gpuboost.dask import DaskGPUBoostClassifier  # noqa: E402
from gpuboost.dask.nccl import NcclMesh  # noqa: E402

X, SIGNAL = make_table(1500, 5, missing=0.1)
PARAMS = {"n_estimators": 3, "max_depth": 3, "subsample": 0.8, "eval_metric": "auc"}


def check_fit(client, n_workers):
    lazy = place(client, X, np.linspace(0, len(X), 2 * n_workers + 1, dtype=int), [*range(n_workers)] * 2)
    held = X[:300], SIGNAL[:300] > 0

    model = DaskGPUBoostClassifier(**PARAMS, device="cuda").fit(lazy, SIGNAL > 0, eval_set=[held])

    alone = GPUBoostClassifier(**PARAMS, device="cpu").fit(X, SIGNAL > 0, eval_set=[held])
    assert_same_file(model.booster_, alone.booster_)


def test_nccl_on_every_gpu(real_gpu):
    n_gpus = real_gpu.cuda.runtime.getDeviceCount()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(n_gpus)))).split(",")[:n_gpus]
    options = {"nthreads": 1, "host": LOOPBACK["host"]}
    workers = {
        gpu: {"cls": distributed.Nanny, "options": options | {"env": {"CUDA_VISIBLE_DEVICES": gpu}}} for gpu in visible
    }
    scheduler = {
        "cls": distributed.Scheduler,
        "options": {name: LOOPBACK[name] for name in ("host", "dashboard_address")},
    }

    def add(mesh):
        import cupy

        mesh.sum(array := cupy.arange(1000, dtype=np.int64) << 40)
        return array.get(), mesh.communicator is not None

    with distributed.SpecCluster(workers, scheduler) as cluster, distributed.Client(cluster) as client:
        client.wait_for_workers(n_gpus)
        for total, used_nccl in run_on_mesh(client, n_gpus, add, NcclMesh):
            np.testing.assert_array_equal(total, n_gpus * np.arange(1000) << 40)
            assert used_nccl
        check_fit(client, n_gpus)


class FakeNccl:
    """Like NCCL, a sum waits for ever for a peer, unless its own communicator is aborted."""

    NCCL_INT64, NCCL_SUM, available = "int64", "sum", True

    def __init__(self):
        self.offers, self.aborted, self.fails_at = ([], []), [], None

    def get_unique_id(self):
        return b"name"

    def NcclCommunicator(self, size, name, rank):
        assert (size, name) == (2, b"name")
        own, other = self.offers[rank], self.offers[1 - rank]

        def all_reduce(source, target, count, dtype, operation, stream):
            assert (source, dtype, operation) == (target, self.NCCL_INT64, self.NCCL_SUM)
            if (rank, len(own)) == self.fails_at:
                raise ZeroDivisionError("on one GPU")
            cells = np.ctypeslib.as_array((ctypes.c_int64 * count).from_address(source))
            own.append(cells.copy())
            while len(other) < len(own):
                if rank in self.aborted:
                    return
                time.sleep(0.001)
            cells += other[len(own) - 1]

        return SimpleNamespace(allReduce=all_reduce, abort=lambda: self.aborted.append(rank))


@pytest.fixture
def threads(emulated):
    with (
        distributed.LocalCluster(n_workers=2, processes=False, protocol="tcp://", **LOOPBACK) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def nccl(cuda, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy.cuda.nccl", fake := FakeNccl())
    monkeypatch.setattr(cuda.cuda.Device, "pci_bus_id", property(lambda _: threading.get_ident()), raising=False)
    return fake


def test_two_ranks_add_their_histograms_by_nccl(threads, nccl):
    check_fit(threads, 2)

    assert len(nccl.offers[0]) == len(nccl.offers[1]) >= 4 * PARAMS["n_estimators"]
    assert sorted(nccl.aborted) == [0, 1]


def test_workers_that_share_a_gpu_add_on_the_host(threads, nccl, cuda, monkeypatch):
    monkeypatch.setattr(cuda.cuda.Device, "pci_bus_id", "the only one")

    check_fit(threads, 2)

    assert nccl.offers == ([], [])


def test_a_failure_aborts_the_sum_that_a_peer_waits_in(threads, nccl):
    nccl.fails_at = 1, 4

    with pytest.raises(ZeroDivisionError, match="on one GPU"):
        check_fit(threads, 2)

    wait_until_idle(threads)
    assert sorted(nccl.aborted) == [0, 1]
