"""One model: the same bits on the CPU and the GPU, on every run and with any number of threads."""

import numpy as np
import pytest

from gpuboost import Dataset, train
from gpuboost.backends import job
from tests.support.helpers import COMMON_OBJECTIVES, assert_same_model, fit, labels_for, make_table, sanitizing


@pytest.fixture(params=["this GPU", "a T4's shared memory"])
def check(request, cuda, monkeypatch):
    """Fit on both backends, compare models and predictions, and return the model."""
    if request.param != "this GPU":
        from gpuboost.backends.cuda.gpu import get_gpu

        monkeypatch.setattr(get_gpu(0), "shared_per_block", 64 << 10)
        monkeypatch.setattr(get_gpu(0), "shared_per_multiprocessor", 64 << 10)

    def fit_both(X, y, weight=None, **params):
        params = {"n_estimators": 2, "learning_rate": 0.5, "max_depth": 4} | params
        on_cpu, on_gpu = fit(X, y, weight, "cpu", **params), fit(cuda.asarray(X), y, weight, "cuda", **params)
        assert_same_model(on_cpu, on_gpu)
        assert on_gpu.predict(cuda.asarray(X[:3000])).get().tobytes() == on_cpu.predict(X[:3000]).tobytes()
        return on_cpu

    return fit_both


@pytest.mark.parametrize("n_rows", [1, 2, 31, 33, 511, 513, 2047, 2049, 4097, 8193])
def test_ragged_row_counts(check, n_rows):
    check(*make_table(n_rows, 5))


@pytest.mark.parametrize("n_features", [1, 15, 16, 17, 32, 33, 65, 300])
@pytest.mark.sanitized
def test_ragged_and_wide_feature_counts(check, n_features):
    booster = check(*make_table(700, n_features))

    assert n_features - 1 in booster.model.forest.nodes["feature"]


@pytest.mark.parametrize("objective", sanitizing(COMMON_OBJECTIVES, "multi:softprob"))
@pytest.mark.slow
def test_nodes_large_enough_to_cut_and_to_subtract(check, objective):
    X, signal = make_table(40_000, 35, missing=0.05)
    X[:, 1:20] = X[:, 1:20].round()

    check(X, labels_for(objective, signal), objective=objective)


def test_denormal_features(check):
    X, y = make_table(70_000, 2)

    check(X * np.float32(1e-40), y, n_estimators=1)


def test_deep_trees(check):
    booster = check(*make_table(700, 3, missing=0.1), max_depth=30, reg_lambda=0, n_estimators=1)

    assert len(booster.model.forest.nodes) > 1300


def test_a_chain_as_deep_as_the_limit(check):
    booster = check(np.arange(100.0)[:, None], np.arange(100) % 2, max_depth=64, reg_lambda=0, n_estimators=1)

    assert len(booster.model.forest.nodes) == 2 * 64 + 1


@pytest.mark.sanitized
def test_missing_values_of_every_density(check):
    X, y = make_table(3000, 6)
    is_missing = np.random.default_rng(1).random(X.shape) < [0.3, 0, 0.001, 0.99, 1, 0.6]
    X[is_missing] = np.nan

    nodes = check(X, y + is_missing[:, 3] * 9 + is_missing[:, 5], max_depth=6).model.forest.nodes

    assert -np.inf in nodes["threshold"]
    assert set(nodes["default_left"][nodes["feature"] == 0]) == {0, 1}


@pytest.mark.parametrize("n_features", [3, 20])
@pytest.mark.parametrize("weight", [None, 30])
@pytest.mark.sanitized
def test_sums_that_carry_out_of_32_bits(check, n_features, weight):
    # A cell gets 30,000 values of about 2 ** 20, rising in some cells and falling in others.
    X = np.random.default_rng(0).integers(0, 2, (60_000, n_features)).astype("f4")
    y = 3 * X[:, 0] - X[:, -1]
    weights = None if weight is None else np.full(len(y), weight)

    booster = check(X, y, weights, n_estimators=1, learning_rate=1, reg_lambda=0, base_score=1)

    np.testing.assert_array_equal(booster.predict(X), y)
    assert booster.model.forest.nodes["cover"][0] == len(y) * (weight or 1)


@pytest.mark.parametrize("n_features", [3, 20])
@pytest.mark.sanitized
def test_values_too_large_for_32_bits(check, n_features):
    X, y = make_table(20_000, n_features)
    weight = np.random.default_rng(1).random(len(y))
    y[::997] *= 1e7
    weight[::1009] = 1e6

    check(X, y)
    check(X, y, weight)


@pytest.mark.parametrize("objective", sanitizing(COMMON_OBJECTIVES, "binary:logistic"))
@pytest.mark.slow
def test_column_sampling(check, objective):
    X, signal = make_table(9000, 90, missing=0.02)

    check(X, labels_for(objective, signal), objective=objective, colsample_bytree=0.4, random_state=5, max_depth=3)


def test_confident_classes_with_no_penalty(check):
    X, _ = make_table(400, 2)
    params = {"n_estimators": 40, "learning_rate": 2, "reg_lambda": 0, "min_child_weight": 0, "max_depth": 2}

    check(X, X[:, 0] > 0, objective="binary:logistic", **params)
    check(X, np.digitize(X[:, 0], [-1, 1]), objective="multi:softprob", **params)


def test_more_classes_than_a_block_has_threads(check):
    X, _ = make_table(600, 2)

    check(X, np.arange(600) % 260, objective="multi:softprob", n_estimators=2, max_depth=1, min_child_weight=0)


@pytest.mark.parametrize("seed", range(20))
def test_random_tables_and_parameters(check, seed):
    rng = np.random.default_rng(seed)
    objective = COMMON_OBJECTIVES[seed % 3]
    n_rows, n_features = int(10 ** rng.uniform(1, 4.3)), int(10 ** rng.uniform(0, 1.7))
    X, signal = make_table(n_rows, n_features, seed, rng.choice([0, 0.3]), rng.choice([None, 3, 256]))
    weights = [None, rng.integers(0, 400, n_rows), rng.lognormal(0, 4, n_rows)]

    check(
        X.astype(rng.choice(["f4", "f8"])),
        labels_for(objective, signal),
        weights[rng.integers(3)],
        objective=objective,
        max_depth=int(rng.integers(1, 7)),
        max_bin=int(rng.choice([2, 17, 256])),
        reg_lambda=rng.choice([0, 1, 1e30]),
        reg_alpha=rng.choice([0, 2]),
        gamma=rng.choice([0, 0.5]),
        min_child_weight=rng.choice([0, 1, 20]),
        colsample_bytree=rng.choice([1, 0.6]),
    )


@pytest.mark.parametrize("pool_bytes", [0, 300_000])
def test_running_out_of_histogram_slots_changes_nothing(device, monkeypatch, pool_bytes):
    X, y = make_table(40_000, 3)
    expected = fit(X, y, n_estimators=1)
    monkeypatch.setattr(job, "SMALLEST_POOL_BYTES", pool_bytes)

    assert_same_model(fit(X, y, device=device, n_estimators=1), expected)


def test_the_size_of_a_batch_of_rounds_changes_nothing(device, monkeypatch):
    X, y = make_table(500, 8)
    expected = fit(X, y, n_estimators=7, colsample_bytree=0.5)
    monkeypatch.setattr("gpuboost.training.growing.jobs.BATCH_ROUNDS", 3)

    assert_same_model(fit(X, y, device=device, n_estimators=7, colsample_bytree=0.5), expected)


@pytest.mark.parametrize("objective", COMMON_OBJECTIVES)
def test_threads_and_runs_change_nothing(objective):
    X, signal = make_table(150_000, 37, missing=0.02)
    y, params = (
        labels_for(objective, signal),
        {"objective": objective, "n_estimators": 2, "max_depth": 9, "device": "cpu"},
    )

    first, *others = (train(Dataset(X, y, n_jobs=n), n_jobs=n, **params) for n in (1, 2, 2, 3, 16))

    for other in others:
        assert_same_model(first, other)
        assert other.predict(X).tobytes() == first.predict(X).tobytes()


def test_a_dataset_trains_on_either_device_and_more_than_once(cuda):
    X, y = make_table(500, 3)
    expected = fit(X, y, n_estimators=2)

    for data in (Dataset(X, y), Dataset(cuda.asarray(X), y)):
        for device in ("cuda", "cpu", "auto"):
            assert_same_model(train(data, n_estimators=2, device=device), expected)


def test_model_files_are_the_same_bytes(cuda, tmp_path):
    X, y = make_table(500, 3, missing=0.1)

    for device in ("cpu", "cuda"):
        fit(X, y, device=device, n_estimators=2).save_model(tmp_path / device)

    assert (tmp_path / "cpu").read_bytes() == (tmp_path / "cuda").read_bytes()
