"""The GPU's two ways to predict: a thread for each row, and a thread for each row and tree."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from gpuboost.backends import select_backend
from gpuboost.data.input.tables import read_table
from gpuboost.trees.forest import join_forests
from gpuboost.utils.arrays import to_host
from tests.support.helpers import fit, labels_for, make_table


@pytest.fixture(params=["by row", "by tree", "by tree in chunks", "by row on a T4"])
def way(request, cuda, monkeypatch):
    from gpuboost.backends.cuda import prediction
    from gpuboost.backends.cuda.gpu import get_gpu

    monkeypatch.setattr(prediction, "MIN_BLOCK_ROWS", 0 if "by row" in request.param else 10**6)
    if "chunks" in request.param:
        monkeypatch.setattr(prediction, "LEAF_VALUE_BYTES", 20_000)
    if "T4" in request.param:
        monkeypatch.setattr(get_gpu(0), "shared_per_block", 64 << 10)


def assert_same_margins(booster, X, trees=None, forest=None):
    """With and without a trace."""
    forest, results = forest or booster.model.forest, []
    table = read_table(X, categories=booster.model.categories)
    for backend in select_backend("cpu", 1), select_backend("cuda", 1):
        with backend.active():
            ((_, block),) = table.blocks(backend)
            plain, traced = (backend.put(np.tile(forest.intercept, (len(block), 1))) for _ in range(2))
            trace = backend.xp.empty((len(trees or range(forest.n_trees)), len(block)), np.float64)
            backend.predict(block, forest, plain, None, trees)
            backend.predict(block, forest, traced, trace, trees)
            results.append([to_host(array).tobytes() for array in (plain, traced, trace)])
    assert results[0] == results[1]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("depth", "n_rounds"), [(1, 1), (3, 7), (13, 9)])
def test_trees_of_any_depth_and_number(way, depth, n_rounds, dtype):
    X, y = make_table(3000, 5, missing=0.002)
    booster = fit(X, y, max_depth=depth, n_estimators=n_rounds, min_child_weight=0, reg_lambda=0)

    assert_same_margins(booster, X[:601].astype(dtype))


@pytest.mark.parametrize("n_features", [1, 31, 32, 33, 70])
def test_rows_of_any_width(way, n_features):
    X, y = make_table(130, n_features, missing=0.1)

    assert_same_margins(fit(X, y, max_depth=4, n_estimators=5), X)


@pytest.mark.sanitized
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_some_rounds_of_several_outputs(way, form):
    X, signal = make_table(300, 6)
    X[X < 0] = 0
    booster = fit(X, labels_for("multi:softprob", signal), objective="multi:softprob", n_estimators=8)

    assert_same_margins(booster, form(X), range(6, 21))


def test_sets_of_categories_and_float32_margins(way):
    X, y = make_table(300, 3, missing=0.1)
    frame = pd.DataFrame({"x": X[:, 0], "town": pd.Categorical((X[:, 2] * 4).round().astype(float))})
    booster = fit(frame, y, n_estimators=6)

    assert booster.model.forest.sets
    assert_same_margins(booster, frame, forest=dataclasses.replace(booster.model.forest, adds_in_float32=True))


def test_trees_that_are_only_a_leaf(way):
    X, y = make_table(40, 2)

    assert_same_margins(fit(X, y, gamma=1e9, base_score=5, n_estimators=2), X)


@pytest.mark.parametrize("n_rounds", [1, 40], ids=["read in place", "staged"])
def test_wide_rows(cuda, n_rounds):
    X, y = make_table(1300, 600)

    assert_same_margins(fit(X[:200], y[:200], max_depth=3, n_estimators=n_rounds), X)


def busiest_share(machine, kernel):
    """The busiest thread's part of a kernel's work."""
    (launch,) = (launch for launch in machine.launches if launch.kernel == kernel)
    return launch.most_work / launch.total_work


def test_a_few_rows_share_many_trees_among_threads(large_gpu, cuda):
    X, y = make_table(200, 4)
    booster = fit(X, y, n_estimators=10)
    booster.model = dataclasses.replace(booster.model, forest=join_forests([booster.model.forest] * 200))

    assert booster.predict(cuda.asarray(X[:8])).get().tobytes() == booster.predict(X[:8]).tobytes()
    assert busiest_share(large_gpu, "find_leaf_values") < 3 / (8 * 2000)


def test_wide_rows_share_their_trees_among_threads(emulated, cuda):
    X, y = make_table(1300, 2000)

    fit(X[:100], y[:100], n_estimators=64, max_depth=2).predict(cuda.asarray(X))

    assert busiest_share(emulated, "find_leaf_values") < 3 / (1300 * 64)


def test_a_range_of_rounds_uploads_no_trees_again(emulated, cuda):
    X, y = make_table(200, 4)
    booster, rows = fit(X, y, n_estimators=10), cuda.asarray(X)
    booster.predict(rows)
    emulated.reset_counts()

    booster.predict(rows, iteration_range=(2, 7))

    assert (emulated.bytes_sent, emulated.waits) == (8, 1)  # the intercept, and the end of the call
