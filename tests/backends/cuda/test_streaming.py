"""Host tables that a GPU cannot hold, and tables of more than 2 ** 31 cells."""

import mmap

import numpy as np
import pytest
import scipy.sparse as sp

from gpuboost import Dataset, train
from gpuboost.model import predictor
from tests.support.binned import assert_same_data
from tests.support.helpers import assert_same_model, fit, labels_for, make_table

FREE_BYTES = 1 << 20


@pytest.fixture
def crowded(emulated, monkeypatch):
    """Gives the most bytes that the test has had on the GPU at once."""
    monkeypatch.setattr(emulated, "free_bytes", FREE_BYTES)
    monkeypatch.setattr(predictor, "GPU_WORTHY_WALKS", 0)
    before = emulated.bytes_in_use
    return lambda: emulated.peak_bytes - before


def test_a_table_larger_than_the_gpu_is_binned_in_blocks(crowded):
    X, y = make_table(8000, 20, missing=0.1)
    X = X.astype(float)

    data = Dataset(X, y, device="cuda")

    assert crowded() < FREE_BYTES < X.nbytes
    assert_same_data(data, Dataset(X, y))


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_rows_and_results_larger_than_the_gpu_are_predicted_in_blocks(crowded, emulated, form):
    X, y = make_table(50_000, 6)
    booster = fit(X[:500], labels_for("multi:softprob", y[:500]), objective="multi:softprob", n_estimators=2)
    margin = np.random.default_rng(0).normal(size=(len(X), 3))
    expected = booster.predict(X, base_margin=margin), booster.apply(X)

    booster.device = "cuda"
    found = booster.predict(form(X), base_margin=margin), booster.apply(form(X))

    assert 0 < crowded() < FREE_BYTES < min(X.nbytes, *(array.nbytes for array in found))
    np.testing.assert_equal(found, expected)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_an_evaluation_set_that_would_crowd_the_gpu_stays_on_the_host(emulated, monkeypatch, form):
    X, y = make_table(4000, 200)
    sets = [(form(X.astype(float)), y, np.arange(len(y)) % 7)]
    given = {"n_estimators": 3, "max_depth": 2, "eval_set": sets}
    expected = train(Dataset(X[:200], y[:200]), device="cpu", **given)
    data, before = Dataset(X[:200], y[:200], device="cuda"), emulated.bytes_in_use
    monkeypatch.setattr(emulated, "free_bytes", 4 * FREE_BYTES)
    emulated.peak_bytes = before

    booster = train(data, device="cuda", **given)

    assert emulated.peak_bytes - before < 4 * FREE_BYTES
    assert_same_model(booster, expected)
    assert booster.evals_result() == expected.evals_result()


@pytest.mark.skipif(not hasattr(mmap, "MAP_PRIVATE"), reason="needs untouched pages to take no memory")
def test_rows_past_two_to_the_31_cells_are_predicted_from_their_own_values():
    n_rows, n_features = 70_000, 1 << 15
    first, y = sp.random_array((200, n_features), density=1e-4, format="lil", rng=0), np.arange(200) % 2
    first[:, -1] = y[:, None]
    booster = fit(first, y, n_estimators=1, max_depth=1, learning_rate=1, reg_lambda=0)
    try:
        pages = mmap.mmap(-1, 4 * n_rows * n_features, mmap.MAP_PRIVATE)
    except OSError:
        pytest.skip("the system refuses 9 GB of address space")
    X = np.frombuffer(pages, np.float32).reshape(n_rows, n_features)
    X[-3, -1] = 1

    assert np.flatnonzero(booster.predict(X) > 0.5).tolist() == [n_rows - 3]
