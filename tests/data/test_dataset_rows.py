"""Selections of a Dataset, and its rows rebuilt from bins."""

import numpy as np
import pytest
import scipy.sparse

from gpuboost import Dataset, train
from gpuboost.utils.arrays import beside, to_host
from tests.support.helpers import assert_same_model
from tests.support.reference import make_mixed

AWKWARD = [-np.inf, -1e30, -1e-45, 0, 1e-45, 1, np.nextafter(np.float32(1), 2), 3e38, np.inf, np.nan]


@pytest.mark.parametrize("max_bin", [7, 256, 700, None])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_rebuilt_rows_are_on_the_same_side_of_every_threshold(device, dtype, max_bin):
    X, y = make_mixed(1200)
    X = np.column_stack([X, np.resize(AWKWARD, 1200), np.ones(1200), np.full(1200, np.nan), np.arange(1200)])
    X = X.astype(dtype)
    data = Dataset(X, y, max_bin=max_bin, device=device)
    rows = np.arange(1, 1200, 2)

    rebuilt = to_host(data.table(beside(rows, data.location)).values)

    np.testing.assert_array_equal(np.isnan(rebuilt), np.isnan(X[rows]))
    for feature, thresholds in zip(data.bins.features, data.bins.thresholds, strict=True):
        np.testing.assert_array_equal(rebuilt[:, [feature]] >= thresholds, X[rows][:, [feature]] >= thresholds)


@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_matrix])
def test_features_with_few_values_are_rebuilt_exactly(device, store):
    """A model from elsewhere may have thresholds anywhere in a bin."""
    X = np.column_stack([np.resize(values, 600) for values in (AWKWARD, [0, 1], [7], [-0.0, 0, 3], range(256))])
    others = np.random.default_rng(0).uniform(-1, [2, 2, 9, 4, 256], (900, 5))
    booster = train(Dataset(others, (others / others.std(axis=0)).sum(axis=1)), n_estimators=30, device="cpu")

    rebuilt = Dataset(store(X), np.arange(600), device=device).table()

    np.testing.assert_array_equal(to_host(booster.predict(rebuilt)), booster.predict(X))


def test_a_model_from_a_selection_predicts_rebuilt_rows_as_the_originals(device):
    X, y = make_mixed(1500)
    is_counted = np.arange(1500) % 5 > 0
    data = Dataset(X, y, is_counted, categorical_features=[1, 2, 3], max_bin=400, device=device)

    booster = train(data.select(beside(np.arange(0, 1200, 2), data.location)), n_estimators=4, device=device)

    np.testing.assert_array_equal(to_host(booster.predict(data.table())), booster.predict(X[is_counted]))


def test_a_selection_trains_as_its_rows_would_in_the_same_bins(device):
    X, y = make_mixed(900)
    X, rows, factors = X[:, 1:3], np.arange(1, 900, 2), np.arange(450) % 3 * 1.0
    data = Dataset(X, y, categorical_features=[0], device=device)

    selection = data.select(beside(rows, data.location), beside(factors, data.location))

    expected = train(Dataset(X[rows], y[rows], factors, categorical_features=[0]), n_estimators=3, device="cpu")
    assert_same_model(train(selection, n_estimators=3, device=device), expected)
    assert (selection.n_rows, data.n_rows) == (300, 900)


def test_a_relabelled_dataset_keeps_its_bins_and_drops_rows_of_weight_0():
    X = np.random.default_rng(0).integers(0, 5, (300, 3))
    y, weight = X[:, 0] * X[:, 1], np.arange(300) % 3
    data, weighted = Dataset(X, X[:, 2], categorical_features=[1]), Dataset(X, y, weight, categorical_features=[1])

    assert data.relabel(y).bins is data.bins
    for relabelled in data.relabel(y, weight), weighted.relabel(y, weight):
        assert_same_model(train(relabelled, n_estimators=3), train(weighted, n_estimators=3))
    with pytest.raises(ValueError, match="other weights of 0"):
        weighted.relabel(y)
