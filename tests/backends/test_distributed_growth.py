"""Workers that each hold some of a table's rows grow the trees of one process that holds them all."""

import threading
import time

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from tests.support.binned import make_sparse_rows
from tests.support.growth_cases import CONTROLS, SAMPLINGS
from tests.support.helpers import COMMON_OBJECTIVES, labels_for, make_table, sanitizing
from tests.support.sliced_jobs import N_ROUNDS, Fit, scattered
from tests.support.thread_workers import run_workers

SETTINGS = CONTROLS | SAMPLINGS | {"plain": {}, "by tree": {"colsample_bytree": 0.4, "min_samples_leaf": 5}}
WEIGHTED = list(SETTINGS)[1::2]


def lopsided(signal):
    """One worker has only low labels, and so lacks classes and whole nodes. Another has one row."""
    owners = (signal < -0.8).astype(int)
    owners[len(owners) // 2] = 2
    return owners


@pytest.mark.parametrize("objective", COMMON_OBJECTIVES[::2])
@pytest.mark.parametrize("name", sanitizing(SETTINGS, "all at once"))
@pytest.mark.slow
def test_every_control_gives_the_trees_of_one_process(device, name, objective):
    X, signal = make_table(6000 if device == "cpu" else 1500, 6, missing=0.1)
    weight = np.random.default_rng(0).lognormal(size=len(X)) if name in WEIGHTED else None
    fit = Fit(X, labels_for(objective, signal), weight, objective=objective, **SETTINGS[name])

    forest, _ = fit.check(lopsided(signal) if objective == COMMON_OBJECTIVES[0] else scattered(len(X)), device)

    assert len(forest.nodes) > 2 * forest.n_trees


@pytest.mark.parametrize("min_samples_leaf", [1, 40])
@pytest.mark.sanitized
def test_large_nodes_are_cut_between_threads_and_blocks(device, min_samples_leaf):
    X, signal = make_table(40_000 if device == "cpu" else 20_000, 37 if device == "cpu" else 17, missing=0.05)
    weight = np.where(np.arange(len(X)) % 700, 1, 1e6)  # these rows do not fit 32 bits
    fit = Fit(X, signal > 0, weight, objective="binary:logistic", min_samples_leaf=min_samples_leaf, max_depth=3)

    fit.check((X[:, 0] > 0.3).astype(int), device, n_jobs=3)


def test_a_round_takes_one_sum_and_one_for_each_level_with_only_left_children(device):
    X, signal = make_table(3000, 5, levels=10)

    forest, sizes = Fit(X, signal, max_depth=3).check(scattered(len(X), 3), device)

    message = 5 * 10 * 2
    assert len(forest.nodes) == 15 * N_ROUNDS
    assert sizes == [512, message, message, 2 * message] * N_ROUNDS


@pytest.mark.parametrize(
    ("pool_bytes", "window_bytes", "min_samples_leaf"), [(1 << 27, 1 << 26, 2), (0, 1, 1), (1 << 19, 4000, 2)]
)
@pytest.mark.slow
def test_very_deep_trees_grow_in_any_room(device, monkeypatch, pool_bytes, window_bytes, min_samples_leaf):
    X, signal = make_table(600 if device == "cpu" else 60, 3, levels=30)
    X[:, 1] = np.arange(len(X))
    X[:44, ::2], signal[:44] = 0, 100 * (-1) ** (np.arange(44) // 2)  # splits peel these off two at a time
    weight = np.full(len(X), 2)
    fit = Fit(X, signal, weight, max_depth=0, reg_lambda=0, base_score=0, min_samples_leaf=min_samples_leaf)
    monkeypatch.setattr("gpuboost.backends.job.SMALLEST_POOL_BYTES", pool_bytes)
    monkeypatch.setattr("gpuboost.backends.allreduce_buffer.WINDOW_BYTES", window_bytes)

    _, sizes = fit.check(scattered(len(X)), device)

    assert len(sizes) > 18 * N_ROUNDS
    assert max(size for size in sizes if size != 512) <= max(window_bytes // 8, 3 * fit.job.columns["n_bins"].sum())


@pytest.mark.sanitized
def test_more_roots_than_a_window_holds_get_their_sums(device, monkeypatch):
    X, signal = make_table(500, 3)
    monkeypatch.setattr("gpuboost.backends.allreduce_buffer.WINDOW_BYTES", 25_000)

    Fit(X, labels_for("multi:softprob", signal), objective="multi:softprob").check(scattered(len(X)), device)


def test_wide_bins_and_each_outputs_categories_are_shared(device):
    X, signal = make_table(2000, 2, missing=0.05)
    town = np.random.default_rng(0).integers(40, size=len(X))
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(town=pd.Categorical(town))
    labels = labels_for("multi:softprob", signal + 2 * np.sin(town))
    fit = Fit(frame, labels, objective="multi:softprob", max_bin=600, colsample_bytree=0.7, max_depth=3)

    forest, _ = fit.check(scattered(len(X)), device)

    assert set(forest.nodes["feature"]) == {-1, 0, 1, 2}


@pytest.mark.parametrize("window_bytes", [1 << 26, 30_000])
@pytest.mark.parametrize("name", ["plain", "by tree", "rows by gradient", "leaf-wise", "all at once"])
@pytest.mark.slow
def test_sparse_columns_are_shared(device, monkeypatch, name, window_bytes):
    X, signal, weight = make_sparse_rows(1500)
    objective = COMMON_OBJECTIVES[0 if window_bytes > 1 << 20 else 2]
    fit = Fit(scipy.sparse.csr_array(X), labels_for(objective, signal), weight, objective=objective, **SETTINGS[name])
    monkeypatch.setattr("gpuboost.backends.allreduce_buffer.WINDOW_BYTES", window_bytes)

    forest, _ = fit.check(lopsided(signal), device)

    assert fit.job.n_sparse
    assert set(forest.nodes["feature"]) - {-1, 5}


def test_a_worker_may_know_no_label_of_an_output(device):
    X, signal = make_table(900, 4)
    owners = scattered(len(X))

    Fit(X, np.stack([signal, np.where(owners, 1000 * signal**2, np.nan)], axis=1)).check(owners, device)


def test_a_round_may_draw_no_row_at_all(device):
    X, signal = make_table(6, 2)

    forest, _ = Fit(X, signal, subsample=0.01).check(np.arange(6) % 3, device)

    assert 0 in forest.nodes["cover"]


@pytest.mark.parametrize("objective", ["rank:ndcg", "reg:absoluteerror"])
def test_gradients_may_come_from_the_caller(device, objective):
    X, signal = make_table(1000, 4)
    qid = np.arange(len(X)) // 20
    fit = Fit(X, labels_for("multi:softprob", signal), qid=qid, objective=objective, subsample=0.8)
    assert fit.job.write_gradients

    fit.check(qid % 2, device)


def test_all_workers_diverge_if_one_does(device):
    X, signal = make_table(300, 3)
    fit = Fit(X, signal)
    fit.job.margins[0, 7] = np.inf

    results = run_workers(2, lambda comm: fit.grow_share(comm, np.arange(comm.rank, 300, 2), device)[0])

    assert results == [None, None]


@pytest.mark.parametrize("n_calls", [0, 1, 3])
def test_threads_sleep_during_a_sum_and_end_if_it_fails(device, n_calls):
    X, signal = make_table(40_000 if device == "cpu" else 300, 8)
    fit, calls, threads = Fit(X, signal), iter(range(n_calls)), set(threading.enumerate())

    def busy_seconds():
        helpers = [thread for thread in threading.enumerate() if thread.name == "gpuboost"]
        assert len(helpers) == (2 if device == "cpu" else 0)
        return sum(time.clock_gettime(time.pthread_getcpuclockid(helper.ident)) for helper in helpers)

    class Failing:
        rank, size = 0, 1

        def allreduce(self, array):
            if next(calls, None) is None:
                before = busy_seconds()
                time.sleep(0.1)
                assert busy_seconds() - before < 0.02
                raise ConnectionError("a worker has gone")

    with pytest.raises(ConnectionError, match="has gone"):
        fit.grow_share(Failing(), np.arange(len(X)), device, n_jobs=3)

    assert set(threading.enumerate()) <= threads
