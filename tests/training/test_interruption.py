"""Ctrl-C, and running out of memory."""

import signal
import threading
import tracemalloc

import numpy as np
import pytest

from gpuboost import Dataset, GPUBoostClassifier, GPUBoostRegressor, cv, train
from gpuboost.backends.cpu.grow import grower
from gpuboost.training.run import BoostingRun
from tests.support.helpers import assert_same_model, assert_same_trees, fit, make_table

X, Y = make_table(1500, 4)


@pytest.fixture
def interrupt_third_batch(monkeypatch):
    """A real SIGINT, with batches of two rounds."""
    grow, calls = BoostingRun.start_growing, []

    def interrupted(run, rates):
        calls.append(rates)
        if len(calls) == 3:
            signal.raise_signal(signal.SIGINT)
        return grow(run, rates)

    monkeypatch.setattr("gpuboost.training.growing.jobs.BATCH_ROUNDS", 2)
    monkeypatch.setattr(BoostingRun, "start_growing", interrupted)


def test_an_interrupted_estimator_keeps_its_rounds_and_can_finish_them(device, interrupt_third_batch):
    labels = np.where(Y > 0, "yes", "no")
    model = GPUBoostClassifier(n_estimators=7, max_depth=2, device=device)

    with pytest.raises(KeyboardInterrupt):
        model.fit(X, labels)

    assert model.booster_.n_rounds == 4
    assert model.score(X, labels) > 0.7
    finished = GPUBoostClassifier().fit(X, labels, init_model=model)
    assert_same_model(finished.booster_, model.fit(X, labels).booster_)


def test_train_hands_the_rounds_over_with_the_interrupt(interrupt_third_batch):
    with pytest.raises(KeyboardInterrupt) as caught:
        train(Dataset(X, Y), n_estimators=50)

    assert_same_trees(caught.value.booster, fit(X, Y, n_estimators=4))


def test_an_interrupted_search_leaves_its_own_model(interrupt_third_batch, monkeypatch):
    monkeypatch.setattr("gpuboost.training.search.splits.ENOUGH_HELD_ROWS", 1)
    model = GPUBoostRegressor()

    with pytest.raises(KeyboardInterrupt):
        model.fit(X, Y)

    assert model.score(X, Y) > 0.3


def test_an_interrupted_search_is_not_continued_to_the_bound_on_its_trials(interrupt_third_batch, monkeypatch):
    monkeypatch.setattr("gpuboost.training.search.splits.ENOUGH_HELD_ROWS", 1)
    data = Dataset(X, Y + np.random.default_rng(0).normal(size=len(Y)))
    with pytest.raises(KeyboardInterrupt) as caught:
        train(data, learning_rate=0.5)

    finished = train(data, init_model=caught.value.booster)

    assert caught.value.booster.n_rounds <= finished.n_rounds < 100


def test_an_interrupt_reaches_into_a_long_round_and_ends_its_threads(monkeypatch):
    work, workspaces, has_ended = grower.work, [], threading.Event()

    def interrupt_then_work(workspace, program, counters, thread):
        workspaces.append(workspace.target)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        for _ in range(1000):
            if not counters[grower.IS_OVER]:
                threading.Event().wait(0.01)
        work(workspace, program, counters, thread)
        has_ended.set()

    model = GPUBoostRegressor(n_estimators=3, n_jobs=1, device="cpu").fit(X, Y)
    earlier = model.booster_
    monkeypatch.setattr(grower, "SLOW_CELLS", 0)
    assert_same_model(fit(X, Y, n_estimators=3), earlier)
    monkeypatch.setattr(grower, "work", interrupt_then_work)

    with pytest.raises(KeyboardInterrupt):
        model.fit(X, -Y)

    assert has_ended.wait(30)
    assert workspaces[0].state["n_nodes"] == 0
    assert model.booster_ is earlier


def test_a_gpu_with_no_room_says_how_much_is_needed_and_stays_usable(emulated, monkeypatch):
    data, before = Dataset(X, Y), emulated.bytes_in_use

    with monkeypatch.context() as patch:
        patch.setattr(emulated, "free_bytes", 100_000)
        with pytest.raises(
            MemoryError, match=r"[\d,]+ more bytes are needed, and \d\d,\d{3} bytes are free. Lower"
        ) as kept:
            train(data, n_estimators=2, device="cuda")

    assert (emulated.bytes_in_use, kept.tb is not None) == (before, True)
    assert_same_model(train(data, n_estimators=2, device="cuda"), train(data, n_estimators=2, device="cpu"))


def test_a_depth_of_30_reserves_memory_by_the_rows_and_not_by_the_depth(emulated):
    rows, y = make_table(10_000, 4)
    data = Dataset(rows, y)
    params = {"n_estimators": 1, "max_depth": 30, "reg_lambda": 0}
    train(data, device="cpu", **params)
    before = emulated.bytes_in_use

    tracemalloc.start()
    n_nodes = len(train(data, device="cpu", n_jobs=1, **params).model.forest.nodes)
    host_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    train(data, device="cuda", **params | {"gamma": 1e9})

    assert n_nodes > 19_000
    assert max(host_bytes, emulated.peak_bytes - before) < 800 * n_nodes


@pytest.mark.parametrize("name", ["fit", "batches", "cv", "predict"])
@pytest.mark.slow
def test_a_failed_allocation_is_explained_wherever_it_happens(emulated, cuda, name):
    rows, y = cuda.asarray(X[:60].round()), cuda.asarray(Y[:60] > np.median(Y[:60]))
    few = {"n_estimators": 1, "max_depth": 1, "n_jobs": 1, "class_weight": "balanced"}
    model, data = GPUBoostClassifier(categorical_features=[0], **few).fit(rows, y), Dataset(rows, y)
    action = {
        "fit": lambda: GPUBoostClassifier(**few).fit(rows, y),
        "batches": lambda: Dataset.from_batches([(rows, y)]),
        "cv": lambda: cv(data, folds=2, objective="binary:logistic", **few),
        "predict": lambda: model.predict_proba(rows),
    }[name]
    allocate, n_left = cuda.cuda.get_allocator(), [0]

    def fail_once(n_bytes):
        n_left[0] -= 1
        if n_left[0] == 0:
            raise MemoryError("Out of memory allocating 512 bytes")
        return allocate(n_bytes)

    action()  # some arrays are made only once
    cuda.cuda.set_allocator(fail_once)
    action()
    for fatal in range(1, -n_left[0], 3):
        n_left[0] = fatal
        with pytest.raises(MemoryError, match=r"(512 bytes|\d more bytes are needed).*bytes are free. \w"):
            action()
