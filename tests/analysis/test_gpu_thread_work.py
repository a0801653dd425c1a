"""In sparse fits and in the analysis of a model, no GPU thread does more for more rows."""

import numpy as np
import pytest
import scipy.sparse

from gpuboost import Dataset, TreeLassoRegressor, train
from gpuboost.analysis.diagnosis import search
from tests.support.helpers import assert_thread_work_stays, make_table

SIZES = (4000, 16_000)


def make_rows(n_rows, is_sparse):
    """Few distinct values, so that more rows bring no more bins. A sparse column has entries in a sixth of the rows."""
    X, signal = make_table(n_rows, 3)
    X = np.round(X.clip(-2, 2) * 4) / 4
    return scipy.sparse.csr_array(X * (X > 1)) if is_sparse else X, signal


def make_corner(n_rows):
    """One rule fits it exactly, so that more rows bring no more rules."""
    X, _ = make_rows(n_rows, False)
    return X, (X[:, 0] > 0) * (X[:, 1] > 0) * 1.0


def fit_for_the_gpu(X, y):
    booster = train(Dataset(X, y), n_estimators=2, max_depth=2, device="cpu", n_jobs=1)
    booster.device = "cuda"
    return booster


def test_a_sparse_fit(large_gpu):
    def action(n_rows):
        train(Dataset(*make_rows(n_rows, True), device="cuda"), n_estimators=1, max_depth=4)

    assert_thread_work_stays(large_gpu, action, SIZES)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_selecting_rows(large_gpu, cuda, is_sparse):
    def action(n_rows):
        data = Dataset(*make_rows(n_rows, is_sparse), device="cuda").select(cuda.arange(0, n_rows, 2))
        train(data, n_estimators=1, max_depth=1)

    assert_thread_work_stays(large_gpu, action, SIZES)


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.slow
def test_a_diagnosis(large_gpu, monkeypatch, is_sparse):
    # A block's work grows up to these two limits, which small tables must therefore reach.
    monkeypatch.setattr(search, "PIECE_ROWS", 128)
    monkeypatch.setattr(search, "MAX_PIECES", 2)
    # More rounds and more splits in the trial fits would only repeat the same launches.
    monkeypatch.setattr("gpuboost.analysis.diagnosis.verdict.MAX_PROBE_ROUNDS", 2)
    monkeypatch.setattr("gpuboost.training.search.splits.ENOUGH_HELD_ROWS", 1)

    def action(n_rows):
        X, y = make_rows(n_rows, is_sparse)
        fit_for_the_gpu(X, y).diagnose(X, y)

    assert_thread_work_stays(large_gpu, action, SIZES)
    assert ("search_filled_bins" if is_sparse else "add_piece") in large_gpu.most_thread_work()


def test_a_compression(large_gpu):
    def action(n_rows):
        X, y = make_corner(n_rows)
        fit_for_the_gpu(X, y).compress(X, y, [(X, y)], max_rules=3)

    assert_thread_work_stays(large_gpu, action, SIZES)
    assert "sum_by_leaf" in large_gpu.most_thread_work()


def test_a_tree_lasso(large_gpu):
    def action(n_rows):
        TreeLassoRegressor(n_rows / 10, 2, device="cuda").fit(*make_corner(n_rows))

    assert_thread_work_stays(large_gpu, action, SIZES)
    assert {"fill_table", "weigh_overlap", "sum_members"} <= large_gpu.most_thread_work().keys()
