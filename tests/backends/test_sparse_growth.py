"""Sparse columns are scanned or get histograms of their own, and must still give the very same splits."""

import itertools

import numpy as np
import pytest
import scipy.sparse

from gpuboost import Dataset, train
from gpuboost.backends.cpu.sparse import column_choice as untiling
from gpuboost.data.input.tables import Table
from tests.support.binned import (
    assert_same_data,
    dense_values,
    make_sparse_rows,
    make_sparse_table,
    missing_where_absent,
)
from tests.support.growth_cases import SETTINGS
from tests.support.helpers import COMMON_OBJECTIVES, assert_same_model, fit, labels_for, sanitizing

# Constants for the CPU, and for a GPU. A GPU with a small pool also scans a level's nodes in several windows.
METHODS = {
    "scans": ({"LEVEL_CELLS": 0}, {"ENTRY_CELLS": 0}),
    "histograms": ({"CELL_ENTRIES": 0, "LEVEL_CELLS": 10**6}, {"ENTRY_CELLS": 10**6}),
    "some of each": ({"CELL_ENTRIES": 30, "MARKED_ROWS": 10**9, "LEVEL_CELLS": 10**6}, {"ENTRY_CELLS": 1}),
    "histograms near the root": (
        {"CELL_ENTRIES": 0, "LEVEL_CELLS": 10**6, "SMALLEST_POOL_BYTES": 100_000},
        {"ENTRY_CELLS": 10**6, "SMALLEST_POOL_BYTES": 30_000},
    ),
}


def use_method(monkeypatch, name):
    for module, constants in zip(("cpu.sparse.histogram_layout", "cuda.sparse_memory"), METHODS[name], strict=True):
        for constant, value in constants.items():
            monkeypatch.setattr(f"gpuboost.backends.{module}.{constant}", value)


@pytest.fixture(params=METHODS)
def method(request, monkeypatch):
    use_method(monkeypatch, request.param)


@pytest.mark.parametrize("objective", COMMON_OBJECTIVES[::2])
@pytest.mark.parametrize("name", sanitizing(SETTINGS, "all at once"))
@pytest.mark.slow
def test_every_control_gives_the_dense_model(device, name, objective, monkeypatch):
    X, signal, weight = make_sparse_rows(40_000 if device == "cpu" and name != "no depth limit" else 1500)
    params = {"objective": objective, "n_estimators": 2, "max_depth": 5, "learning_rate": 0.5} | SETTINGS[name]
    params["min_samples_leaf"] = min(params.get("min_samples_leaf", 1), 20)
    data = Dataset(scipy.sparse.csr_array(X), labels_for(objective, signal), weight, device=device)

    expected = fit(X, labels_for(objective, signal), weight, **params)

    for method in (
        METHODS
        if device == "cpu"
        else ["some of each" if objective == COMMON_OBJECTIVES[0] else "histograms near the root"]
    ):
        with monkeypatch.context() as patch:
            use_method(patch, method)
            assert_same_model(train(data, device=device, n_jobs=3, **params), expected)
    assert set(expected.model.forest.nodes["feature"]) - {-1, 5}


@pytest.mark.parametrize("n_features", [120, 150])
def test_histograms_on_both_sides_of_65536_numbers_give_the_dense_model(n_features, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, n_features)) * (rng.random((3000, n_features)) < 0.15)
    y, params = X[:, ::7].sum(axis=1), {"n_estimators": 3, "max_depth": 5}
    expected = fit(X, y, **params)

    use_method(monkeypatch, "histograms")

    assert_same_model(fit(scipy.sparse.csr_array(X), y, **params), expected)


@pytest.mark.sanitized
@pytest.mark.parametrize("absent_is_missing", [False, True])
def test_columns_of_every_length_give_the_cpus_model(cuda, method, absent_is_missing):
    """A warp scans the short ones and a block the long ones, whose bins may span several warps' pieces."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 24))
    X[:, ::3], X[:, 1::6] = X[:, ::3].round(), 1
    X[:, ::2][rng.random((2000, 12)) < 0.2] = np.nan
    X[rng.random(X.shape) > np.append(np.full(8, 0.22), np.geomspace(0.2, 0.002, 16))] = 0
    y = np.nan_to_num(X, nan=1.5) @ rng.normal(size=24) + rng.normal(size=2000)
    table = missing_where_absent(X)[0] if absent_is_missing else scipy.sparse.csr_array(X)
    params = {"n_estimators": 1, "max_depth": 6, "min_samples_leaf": 1 + 4 * absent_is_missing}

    assert_same_model(fit(table, y, device="cuda", **params), fit(table, y, **params))


@pytest.mark.parametrize("max_bin", [3, 256, 700])
def test_absent_entries_can_be_binned_as_missing(device, max_bin):
    X, y = make_sparse_table(3001)
    (table, dense), given = missing_where_absent(X), {"max_bin": max_bin, "categorical_features": [7]}
    batches = [(Table(table.values[:2000], None), y[:2000]), (dense[2000:], y[2000:])]
    expected = Dataset(dense, y, **given)

    for data in Dataset(table, y, device=device, **given), Dataset.from_batches(batches, device=device, **given):
        assert_same_data(data, expected)
        np.testing.assert_array_equal(dense_values(data.table()), expected.table().values)


@pytest.mark.parametrize("settings", [{}, {"subsample": 0.7, "min_samples_leaf": 3}, {"monotone_constraints": {0: -1}}])
def test_absent_entries_that_are_missing_give_the_splits_of_nan(device, method, settings):
    X, y = make_sparse_table(2000)
    X[:, 11] = X[:, 11] != 0
    table, dense = missing_where_absent(X)
    settings = settings | {"n_estimators": 3, "max_depth": 5, "n_jobs": 1}

    assert_same_model(fit(table, y, device=device, **settings), fit(dense, y, **settings))


@pytest.mark.parametrize(("name", "objective"), list(zip(SETTINGS, itertools.cycle(COMMON_OBJECTIVES))))
def test_listing_the_skewed_columns_of_a_dense_table_changes_nothing(name, objective, monkeypatch):
    X, signal, weight = make_sparse_rows(5000)
    X[:, 1], X[:, 3] = np.where(X[:, 1] == 0, np.nan, X[:, 1]), X[:, 3] != 0
    params = {"objective": objective, "n_estimators": 2, "max_depth": 5} | SETTINGS[name]
    params["min_samples_leaf"] = min(params.get("min_samples_leaf", 1), 20)
    expected, listed, sort = fit(X, labels_for(objective, signal), weight, **params), [], untiling.sort_entries

    monkeypatch.setattr(untiling, "TILED_COSTS", (1e6, 0, 0))
    monkeypatch.setattr(untiling, "sort_entries", lambda *given: listed.extend(given[1]) or sort(*given))

    assert_same_model(fit(X, labels_for(objective, signal), weight, **params), expected)
    assert len(listed) >= 7
