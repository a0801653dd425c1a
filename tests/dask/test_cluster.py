"""Fits on a real cluster of three processes."""

import os
import pickle
import signal

import numpy as np
import pytest
from sklearn.base import clone

import gpuboost
from gpuboost import GPUBoostClassifier, GPUBoostRanker, GPUBoostRegressor
from gpuboost.callbacks import Callback, Checkpoint, LearningRateSchedule
from tests.support.derived import fit_derived, make_shops
from tests.support.helpers import Recorder, make_table
from tests.support.partitioned_fits import (
    LOOPBACK,
    assert_same_file,
    assert_shared_fit_is_the_same,
    make_frame,
    place,
    run_on_workers,
    wait_until_idle,
)

distributed = pytest.importorskip("distributed")
dd = pytest.importorskip("dask.dataframe")

import dask.array as da  # noqa: E402
import dask.config  # noqa: E402
import pandas as pd  # noqa: E402

from gpuboost.dask import (  # noqa: E402
    DaskGPUBoostClassifier,
    DaskGPUBoostRanker,
    DaskGPUBoostRegressor,
    WorkerLostError,
    predict,
    train,
)
from gpuboost.dask.packing import add_packed, max_words, pack  # noqa: E402

N_WORKERS = 3
X, SIGNAL = make_table(1500, 5, missing=0.1)
SHORT = {"n_estimators": 6, "max_depth": 4, "subsample": 0.8, "device": "cpu"}


@pytest.fixture(scope="module")
def cluster():
    assert_shared_fit_is_the_same(GPUBoostRegressor(**SHORT), (X, SIGNAL), [(X, SIGNAL)])  # compiles for workers
    with distributed.LocalCluster(n_workers=N_WORKERS, **LOOPBACK) as cluster, distributed.Client(cluster):
        yield cluster


@pytest.fixture
def client(cluster):
    """After each test, no task of a fit may be left running."""
    client = distributed.get_client()
    client.wait_for_workers(N_WORKERS, timeout=60)
    yield client
    wait_until_idle(client)


def count_fetches(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.transfer_incoming_count_total).values())


@pytest.mark.parametrize("size", [3, 2, 1])
@pytest.mark.slow
def test_the_communicator_sums_gathers_and_exchanges(client, size):
    def work(comm):
        arrays = [np.arange(count).reshape(-1, 1) << 40 + comm.rank for count in (0, 5, 100_001)]
        for array in arrays:
            comm.allreduce(array)
        return (
            arrays,
            comm.allgather(comm.rank),
            comm.alltoall([np.full(99_999, 10 * comm.rank + to) for to in range(size)]),
        )

    for rank, (arrays, ranks, pieces) in enumerate(run_on_workers(client, size, work)):
        for array in arrays:
            np.testing.assert_array_equal(array[:, 0], (np.arange(len(array)) << 40) * (2**size - 1))
        assert ranks == list(range(size))
        assert [set(piece) for piece in pieces] == [{10 * sender + rank} for sender in range(size)]


@pytest.mark.parametrize("share", [0, 0.1, 1])
@pytest.mark.parametrize("extreme", [1, 2**31 - 1, 2**31, -(2**31), -(2**31) - 1, 2**62])
def test_packed_cells_add_up_exactly_and_small_or_empty_ones_take_less_room(share, extreme):
    rng, buffer, total = np.random.default_rng(0), np.empty(max_words(6407), np.int64), np.arange(6407)
    cells = rng.integers(-(2**31), 2**31, 6407) * (rng.random(6407) < share)
    cells[[0, 3333, -1]] = extreme

    n_words = pack(cells, buffer)
    add_packed(buffer[:n_words], total)

    np.testing.assert_array_equal(total, cells + np.arange(6407))
    assert n_words < {0: 120, 0.1: 800, 1: 3400}[share]


@pytest.mark.slow
def test_a_default_fit_is_that_of_one_process_and_moves_no_partition(client):
    y = SIGNAL + np.random.default_rng(1).normal(0, 5, len(X))  # noise keeps the fit short
    rows = place(client, X), place(client, y)
    before = count_fetches(client)

    model = DaskGPUBoostRegressor(device="cpu").fit(*rows)

    assert count_fetches(client) == before
    alone = GPUBoostRegressor(device="cpu").fit(X, y)
    assert_same_file(model.booster_, alone.booster_)
    np.testing.assert_array_equal(model.predict(rows[0]).compute(), alone.predict(X))
    assert model.score(*rows) == alone.score(X, y)
    assert_same_file(pickle.loads(pickle.dumps(model)).booster_, alone.booster_)
    assert clone(model).get_params() == alone.get_params()


def test_train_takes_unknown_sizes_and_any_chunks(client):
    weight, is_kept = np.arange(1500) % 3, ~(X[:, 0] > 1)
    lazy, mask = da.from_array(X, (400, 2)), da.from_array(is_kept, 400)
    params = SHORT | {"objective": "binary:logistic", "n_estimators": 40, "learning_rate": 1, "max_bin": 64}
    params |= {"early_stopping_rounds": 2, "eval_metric": "auc"}
    y, held = (SIGNAL > 0)[is_kept], (X[~is_kept], SIGNAL[~is_kept] > 2)

    booster = train(lazy[mask], da.from_array(y, 77), weight[is_kept], eval_set=[(lazy[~mask], held[1])], **params)

    alone = gpuboost.train(gpuboost.Dataset(X[is_kept], y, weight[is_kept], max_bin=64), eval_set=[held], **params)
    assert_same_file(booster, alone)
    assert booster.n_rounds < 38
    margins = da.from_array(SIGNAL[is_kept], 500)
    np.testing.assert_array_equal(
        predict(booster, lazy[mask], True, base_margin=margins).compute(),
        alone.predict(X[is_kept], True, base_margin=SIGNAL[is_kept]),
    )


@pytest.mark.slow
def test_frames_with_text_and_unknown_categories(client):
    frame, y = make_frame()
    frame = frame.assign(y=np.array(["low", "mid", "high"])[np.digitize(y, [0, 2])], part=np.arange(1500) // 250)
    lazy = dd.from_pandas(frame.astype({"shop": str}), npartitions=6)
    lazy = lazy[lazy.part != 1].astype({"shop": "category"})  # one partition is empty
    kept, features = frame[frame.part != 1], list(frame.columns[:-2])

    model = DaskGPUBoostClassifier(**SHORT, class_weight="balanced")
    model.fit(lazy[features], lazy.y.repartition(npartitions=2), eval_set=[(lazy[features[::-1]], lazy.y)])

    alone = GPUBoostClassifier(**model.get_params()).fit(kept[features], kept.y, eval_set=[(kept[features], kept.y)])
    assert_same_file(model.booster_, alone.booster_)
    shares = pd.DataFrame(alone.predict_proba(kept[features]), kept.index)
    pd.testing.assert_frame_equal(model.predict_proba(lazy[features]).compute(), shares)
    assert model.predict(lazy[features]).compute().tolist() == alone.predict(kept[features]).tolist()
    assert model.predict(lazy[features]).partitions[0].compute().dtype == model.predict(lazy[features]).dtype
    assert model.score(lazy[features], lazy.y) == alone.score(kept[features], kept.y)
    np.testing.assert_array_equal(model.predict(kept[features]), alone.predict(kept[features]))


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_predictions_are_assigned_to_their_own_rows(client, kind, tmp_path):
    """The files' indices all start at 0, and Dask fuses Parquet files of which it reads few columns."""
    frame = pd.DataFrame(X, columns=list("abcde"), dtype=float).assign(margin=SIGNAL)
    for part in range(5):
        getattr(frame[part::5], f"to_{kind}")(tmp_path / f"{part}.{kind}", index=False)
    lazy, features = getattr(dd, f"read_{kind}")(f"{tmp_path}/*.{kind}"), ["a", "e"]
    booster = GPUBoostRegressor(**SHORT).fit(frame[features], SIGNAL).booster_

    shifted = predict(booster, lazy[features], base_margin=lazy.margin)
    found = lazy.assign(plain=predict(booster, lazy[features]), shifted=shifted).compute()

    np.testing.assert_array_equal(found.plain, booster.predict(found[features]))
    np.testing.assert_array_equal(found.shifted, booster.predict(found[features], base_margin=found.margin))
    np.testing.assert_array_equal(shifted.compute(), found.shifted)
    np.testing.assert_array_equal(
        predict(booster, lazy[features].values, base_margin=lazy.margin).compute(), found.shifted
    )
    with pytest.raises(ValueError, match="must have X's partitions"):
        predict(booster, lazy[features], base_margin=SIGNAL)
    with pytest.raises(ValueError, match="2D table"):
        predict(booster, lazy.a)


def test_a_ranker_needs_whole_queries(client):
    qid, y = np.arange(1500) // 50, np.digitize(SIGNAL, [0, 1])
    rows, lazy_qid = (place(client, X), da.from_array(y, 333)), da.from_array(qid, 123)

    model = DaskGPUBoostRanker(**SHORT).fit(*rows, qid=lazy_qid, eval_set=[rows], eval_qid=[lazy_qid])

    alone = GPUBoostRanker(**SHORT).fit(X, y, qid=qid, eval_set=[(X, y)], eval_qid=[qid])
    assert_same_file(model.booster_, alone.booster_)
    assert model.score(*rows, qid=lazy_qid) == alone.score(X, y, qid=qid)
    np.testing.assert_array_equal(model.shap_values(rows[0]).compute(), alone.shap_values(X))
    with pytest.raises(ValueError, match="qid 7 is in partitions 0 and 2"):
        model.fit(*rows, qid=np.arange(1500) // 40)


def test_workers_with_no_row_to_train_on_are_left_out(client):
    weight = np.arange(1500) < 1100
    rows = place(client, X, (0, 0, 1100, 1500), (0, 1, 2)), SIGNAL

    model = DaskGPUBoostRegressor(**SHORT).fit(*rows, weight, eval_set=[(place(client, X), SIGNAL)])

    assert_same_file(model.booster_, GPUBoostRegressor(**SHORT).fit(X, SIGNAL, weight, eval_set=[(X, SIGNAL)]).booster_)


def test_workers_may_be_threads_of_the_client(monkeypatch):
    monkeypatch.setattr("distributed.comm.inproc.get_ip", lambda: "127.0.0.1")
    wide, y = make_table(9000, 40)
    alone = GPUBoostRegressor(**SHORT).fit(wide, y, eval_set=[(wide, y)])

    with (
        distributed.LocalCluster(n_workers=3, processes=False, **LOOPBACK | {"host": None}) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        model, lazy = DaskGPUBoostRegressor(**SHORT), da.from_array(wide, (500, -1))
        model.client = client
        model.fit(lazy, y, eval_set=[(lazy, y)])

    assert_same_file(pickle.loads(pickle.dumps(model)).booster_, alone.booster_)


class Decay(Callback):
    def learning_rate(self, iteration):
        return 0.1 if iteration > 1 else None


def test_callbacks_run_in_the_client(client):
    recorders, rows = [Recorder(stop_at=3), Recorder(stop_at=3)], (place(client, X), place(client, SIGNAL))
    params = [SHORT | {"callbacks": [LearningRateSchedule([0.5, 0.4]), Decay(), recorder]} for recorder in recorders]

    model = DaskGPUBoostRegressor(**params[0]).fit(*rows, eval_set=[rows])

    assert_same_file(model.booster_, GPUBoostRegressor(**params[1]).fit(X, SIGNAL, eval_set=[(X, SIGNAL)]).booster_)
    assert recorders[0].seen == recorders[1].seen
    assert len(recorders[0].seen) == 4


class Interrupt(Callback):
    def after_round(self, progress):
        raise KeyboardInterrupt


def test_errors_arrive_as_themselves_and_leave_the_cluster_fit_for_use(client):
    def fail(block):
        raise ZeroDivisionError("no such partition")

    model, lazy = DaskGPUBoostRegressor(**SHORT), place(client, X)
    for error, message, rows, params in [
        (ValueError, "^y contains NaN", (lazy, np.append(SIGNAL[1:], np.nan)), {}),
        (ValueError, "^y has 1499 rows, but X has 1500", (lazy, SIGNAL[1:]), {}),
        (ValueError, "^survival:cox cannot be distributed", (lazy, SIGNAL), {"objective": "survival:cox"}),
        (TypeError, "^X must be a Dask array", (X, SIGNAL), {}),
        (ZeroDivisionError, "no such partition", (lazy.map_blocks(fail, meta=X[:0]), SIGNAL), {}),
        (KeyboardInterrupt, None, (lazy, SIGNAL), {"callbacks": [Interrupt()], "n_estimators": 10**6}),
    ]:
        with pytest.raises(error, match=message):
            clone(model).set_params(**params).fit(*rows)

    assert_same_file(model.fit(lazy, SIGNAL).booster_, GPUBoostRegressor(**SHORT).fit(X, SIGNAL).booster_)


def test_a_checkpoint_that_grew_by_appending_is_that_of_one_process(client, tmp_path):
    shared, alone = tmp_path / "shared.json", tmp_path / "alone.json"
    params = SHORT | {"n_estimators": 7}

    DaskGPUBoostRegressor(**params, callbacks=[Checkpoint(shared, 2)]).fit(place(client, X), SIGNAL)

    GPUBoostRegressor(**params, callbacks=[Checkpoint(alone, 2)]).fit(X, SIGNAL)
    assert shared.read_bytes() == alone.read_bytes()


class Strike(Callback):
    def __init__(self, process, sign):
        self.process, self.sign = process, sign

    def after_round(self, progress):
        if progress.iteration == 3:
            os.kill(self.process, self.sign)


@pytest.mark.parametrize(
    ("sign", "rank", "message"), [(signal.SIGKILL, 0, "died or left"), (signal.SIGSTOP, 1, "gave no sign of life")]
)
@pytest.mark.slow
def test_a_lost_worker_is_named_and_the_fit_resumes_to_the_same_bits(client, sign, rank, message, tmp_path):
    address, process = sorted(client.run(os.getpid).items())[rank]
    params, path = SHORT | {"n_estimators": 12, "early_stopping_rounds": 9}, tmp_path / "checkpoint.json"
    model = DaskGPUBoostRegressor(**params, callbacks=[Checkpoint(path, 3), Strike(process, sign)])

    with dask.config.set({"gpuboost.worker-timeout": 4}), pytest.raises(WorkerLostError, match=f"{address} {message}"):
        model.fit(place(client, X), SIGNAL)

    assert gpuboost.Booster.load(path).n_rounds == 3
    resumed = DaskGPUBoostRegressor(**params).fit(da.from_array(X, (200, -1)), SIGNAL, init_model=path)
    assert_same_file(resumed.booster_, GPUBoostRegressor(**params).fit(X, SIGNAL).booster_)


@pytest.mark.slow
def test_a_model_with_derived_features_predicts_and_continues(client):
    frame, y = make_shops()
    model = fit_derived(frame, y, n_estimators=3)
    rows = dd.from_pandas(frame.assign(y=y), npartitions=4)
    features = rows.drop(columns="y")

    longer = train(features, rows["y"], init_model=model, n_estimators=2, device="cpu")

    np.testing.assert_array_equal(predict(model, features).compute(), model.predict(frame))
    alone = gpuboost.train(gpuboost.Dataset(frame, y, keep_values=True), init_model=model, n_estimators=2, device="cpu")
    assert_same_file(longer, alone)
