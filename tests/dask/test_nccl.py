"""Clusters of GPU workers: one for each real GPU, and under the emulator two threads with a stand-in for NCCL."""

import importlib
import os
import sys
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

from gpuboost import GPUBoostClassifier
from tests.support.helpers import make_table
from tests.support.nccl import FakeNccl
from tests.support.partitioned_fits import LOOPBACK, assert_same_file, place, run_on_workers, wait_until_idle

distributed = pytest.importorskip("distributed")

from gpuboost.dask import DaskGPUBoostClassifier, WorkerLostError  # noqa: E402
from gpuboost.dask.communicator import POLL_SECONDS  # noqa: E402
from gpuboost.dask.nccl import NcclCommunicator  # noqa: E402

X, SIGNAL = make_table(1500, 5, missing=0.1)
PARAMS = {"n_estimators": 3, "max_depth": 3, "subsample": 0.8, "eval_metric": "auc"}


def check_fit(client, n_workers):
    lazy = place(client, X, np.linspace(0, len(X), 2 * n_workers + 1, dtype=int), [*range(n_workers)] * 2)
    held = X[:300], SIGNAL[:300] > 0

    model = DaskGPUBoostClassifier(**PARAMS, device="cuda").fit(lazy, SIGNAL > 0, eval_set=[held])

    alone = GPUBoostClassifier(**PARAMS, device="cpu").fit(X, SIGNAL > 0, eval_set=[held])
    assert_same_file(model.booster_, alone.booster_)


def test_nccl_on_every_gpu(real_gpu):
    if not importlib.import_module("cupy.cuda.nccl").available:
        pytest.skip("needs NCCL")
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

    def add(comm):
        import cupy

        comm.allreduce(array := cupy.arange(1000, dtype=np.int64) << 40)
        return array.get(), comm.nccl is not None

    with distributed.SpecCluster(workers, scheduler) as cluster, distributed.Client(cluster) as client:
        client.wait_for_workers(n_gpus)
        for total, used_nccl in run_on_workers(client, n_gpus, add, NcclCommunicator):
            np.testing.assert_array_equal(total, n_gpus * np.arange(1000) << 40)
            assert used_nccl
        check_fit(client, n_gpus)


@pytest.fixture
def threads(emulated):
    with (
        distributed.LocalCluster(n_workers=2, processes=False, protocol="tcp://", **LOOPBACK) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def nccl(threads, cuda, monkeypatch):
    fake = FakeNccl()
    monkeypatch.setitem(sys.modules, "cupy.cuda.nccl", fake)
    monkeypatch.setattr(cuda.cuda.Device, "pci_bus_id", property(lambda _: threading.get_ident()), raising=False)

    def after_queued_sum(method):
        def run(stream):
            fake.finish_queued()
            return method(stream)

        return run

    for name in ("enqueue", "synchronize"):
        monkeypatch.setattr(cuda.cuda.Stream, name, after_queued_sum(getattr(cuda.cuda.Stream, name)))
    yield fake
    fake.is_shut_down = True
    assert not fake.misuses


def fail():
    raise ZeroDivisionError("on one GPU")


def check_failed_fit(client):
    with pytest.raises(ZeroDivisionError, match="on one GPU"):
        check_fit(client, 2)
    wait_until_idle(client)


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_two_ranks_add_their_histograms_by_nccl(threads, nccl):
    check_fit(threads, 2)

    assert len(nccl.offers[0]) == len(nccl.offers[1]) >= 4 * PARAMS["n_estimators"]
    assert sorted(nccl.aborted) == [0, 1]


def test_workers_that_share_a_gpu_add_on_the_host(threads, nccl, cuda, monkeypatch):
    monkeypatch.setattr(cuda.cuda.Device, "pci_bus_id", "the only one")

    check_fit(threads, 2)

    assert nccl.offers == ([], [])


def test_a_failure_aborts_the_sum_that_a_peer_waits_in(threads, nccl):
    nccl.hooks[1, 4] = fail

    check_failed_fit(threads)

    assert sorted(nccl.aborted) == [0, 1]


@pytest.mark.parametrize("call", ["create", 0], ids=["creation", "first sum"])
def test_a_peer_that_dies_while_nccl_connects_blocks_no_worker(threads, nccl, call):
    nccl.hooks[1, call] = fail

    check_failed_fit(threads)

    assert 0 not in nccl.aborted  # its call has not returned


def test_a_communicator_that_is_made_after_its_fit_has_ended_is_aborted_unused(threads, nccl):
    nccl.hooks[1, "create"] = fail
    check_failed_fit(threads)

    nccl.created.append(1)

    wait_until(lambda: nccl.aborted == [0])
    assert nccl.offers == ([], [])


def test_an_abort_waits_for_a_call_in_progress(threads, nccl):
    def linger():
        wait_until(lambda: 1 in nccl.aborted)
        time.sleep(5 * POLL_SECONDS)  # the cancellation arrives meanwhile

    nccl.hooks = {(0, 4): linger, (1, 4): fail}

    check_failed_fit(threads)

    assert (sorted(nccl.aborted), nccl.misuses) == ([0, 1], [])


def test_a_call_that_never_returns_is_aborted_as_a_last_resort(threads, nccl, monkeypatch):
    monkeypatch.setattr("gpuboost.dask.nccl.STUCK_SECONDS", 0.1)
    nccl.hooks = {(0, 4): lambda: nccl.wait_until(lambda: 0 in nccl.aborted), (1, 4): fail}

    check_failed_fit(threads)

    assert nccl.misuses.pop() == "rank 0 aborted its communicator during a call"


def test_a_cancellation_just_before_a_sum_does_not_use_the_aborted_communicator(threads, nccl):
    def add_twice(comm):
        comm.allreduce(array := sys.modules["cupy"].zeros(4, np.int64))
        array.get()
        comm.allgather(None)
        # The task is cancelled just after it has checked that it is not.
        task, comm.task = comm.task, SimpleNamespace(is_abandoned=True, check_wanted=lambda: None)
        wait_until(lambda: comm.rank in sys.modules["cupy.cuda.nccl"].aborted)
        with pytest.raises(WorkerLostError, match="cancelled"):
            comm.allreduce(array)
        comm.task = task

    run_on_workers(threads, 2, add_twice, NcclCommunicator)
