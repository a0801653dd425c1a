"""More than 256 bins a feature."""

import itertools

import numpy as np
import pytest

from gpuboost import Dataset, train
from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.utils.arrays import to_host
from tests.support.growth_cases import SETTINGS
from tests.support.helpers import COMMON_OBJECTIVES, assert_same_model, fit, labels_for, make_table
from tests.support.reference import Reference


def cut(values, max_bin, device="cpu", weight=None):
    """All finite thresholds of one feature."""
    bins = Dataset(values[:, None], np.zeros(len(values)), weight, device=device, max_bin=max_bin).bins
    columns = to_host(bins.columns)[:, : len(values)]
    for thresholds, column in zip(bins.thresholds, columns, strict=True):
        np.testing.assert_array_equal(column, (thresholds <= values[:, None]).sum(axis=1))
    return bins.thresholds[np.isfinite(bins.thresholds)]


@pytest.mark.parametrize("has_missing", [False, True])
@pytest.mark.parametrize("n_values", [255, 256, 257, 509, 510, 511, 512, 1000])
def test_every_midpoint_is_a_threshold_once(device, n_values, has_missing):
    values = np.random.default_rng(0).permutation([*range(n_values), -0.0, 5, *[np.nan] * has_missing])

    for max_bin in (None, max(n_values + has_missing, 257)):
        np.testing.assert_array_equal(cut(values, max_bin, device).astype("f4"), np.arange(n_values - 1) + 0.5)


def test_features_of_many_columns_and_of_few_are_binned_side_by_side(device, monkeypatch):
    monkeypatch.setattr("gpuboost.data.binning.bins.MANY_COLUMNS", 3)
    X = np.random.default_rng(0).integers(0, [9, 2000, 300, 2000, 2], (1000, 5)).astype("f4")

    bins = Dataset(X, X[:, 0], device=device, max_bin=None).bins

    expected = (bins.thresholds[:, None] <= X.T[bins.features, :, None]).sum(axis=2)
    np.testing.assert_array_equal(to_host(bins.columns)[:, :1000], expected)


def test_max_bin_counts_the_missing_bin():
    assert len(cut(np.append(np.arange(300), np.nan), 300)) == 298


def test_a_value_seen_once_gets_a_bin():
    values = np.zeros(300_000, "f4")
    values[1000:1999] = np.arange(1, 1000)

    thresholds = Dataset(values[:, None], values, max_bin=1000).bins.thresholds

    np.testing.assert_array_equal(thresholds[np.isfinite(thresholds)].astype("f4"), np.arange(999) + 0.5)


def test_many_values_fill_the_bins_evenly_and_alike_on_both_devices(cuda):
    values = np.random.default_rng(0).lognormal(0, 3, 100_000).astype("f4")

    thresholds = cut(values, 600)

    sizes = np.bincount(np.searchsorted(thresholds, values))
    assert (len(sizes), sizes.max() < 1.3 * sizes.mean()) == (600, True)
    np.testing.assert_array_equal(cut(values, 600, "cuda"), thresholds)
    np.testing.assert_array_equal(cut(values.astype("f8"), 600), thresholds)


def test_whole_weights_repeat_rows():
    rng = np.random.default_rng(0)
    values, weights = rng.normal(size=40_000), rng.integers(1, 5, 40_000)

    np.testing.assert_array_equal(cut(values, 400, weight=weights), cut(values.repeat(weights), 400))


@pytest.mark.parametrize("objective", COMMON_OBJECTIVES)
def test_every_midpoint_equals_a_search_of_the_raw_rows(objective):
    X, signal = make_table(700, 2, missing=0.1)
    y = labels_for(objective, signal)
    params = {"objective": objective, "n_estimators": 2, "max_depth": 3, "learning_rate": 0.5, "reg_lambda": 1}
    params |= {"reg_alpha": 0, "gamma": 0, "min_child_weight": 1}

    margins = fit(X, y, max_bin=None, **params).predict(X, output_margin=True)

    np.testing.assert_allclose(margins, Reference(**params).training_margins(X, y, np.ones(700)), atol=1e-4)


def test_a_tie_goes_to_the_lowest_threshold_across_columns():
    x = np.arange(900.0)
    X, y = np.column_stack([(x >= 200) & (x < 700), x]), np.select([x < 200, x < 700], [0, 100], 1)

    nodes = fit(X, y, max_bin=None, n_estimators=1, max_depth=2, reg_lambda=0).trees_to_dataframe()

    assert nodes["Split"].dropna().astype("f4").tolist() == [0.5, 199.5]


@pytest.mark.parametrize("direction", [-1, 1])
@pytest.mark.parametrize("max_bin", [256, None])
def test_missing_values_are_parted_from_all_others_under_a_constraint(device, max_bin, direction):
    x = np.array([*range(600), np.inf, *[np.nan] * 99])
    params = {"n_estimators": 1, "max_depth": 1, "learning_rate": 1, "reg_lambda": 0, "max_bin": max_bin}

    booster = fit(x[:, None], np.isnan(x), device=device, monotone_constraints=[direction], **params)

    np.testing.assert_allclose(booster.predict(x[:, None]), np.isnan(x), atol=1e-4)


@pytest.mark.sanitized
def test_both_devices_fit_alike(cuda):
    X, y = make_table(1500, 3, missing=0.1)

    assert_same_model(fit(X, y, device="cuda", max_bin=None, n_estimators=3), fit(X, y, max_bin=None, n_estimators=3))


def test_the_limit_on_distinct_values_names_the_feature():
    X = np.column_stack([np.arange(65_537).clip(1), np.arange(65_537)])

    with pytest.raises(ValueError, match=r"65536 distinct values.*column 1 has 65537"):
        Dataset(X, X[:, 0], max_bin=None)
    stump = train(Dataset(X[:, :1], X[:, 0] > 65_500, max_bin=None), n_estimators=1, max_depth=1)
    assert stump.trees_to_dataframe()["Split"][0].astype("f4") == 65_500.5


def test_bins_that_cannot_fit_in_memory_are_refused(monkeypatch):
    monkeypatch.setattr(CpuBackend, "free_bytes", lambda _: 8000)

    with pytest.raises(MemoryError, match=r"need 10,240 bytes.*8,000.*Lower max_bin"):
        Dataset(np.arange(1024)[:, None], np.zeros(1024), max_bin=None)


@pytest.mark.parametrize(("name", "objective"), list(zip(SETTINGS, itertools.cycle(COMMON_OBJECTIVES))))
def test_scanning_a_wide_feature_gives_the_splits_of_its_histograms(name, objective, monkeypatch):
    X, signal = make_table(3000, 6, missing=0.1)
    X[:, 1], X[:, 2], X[:, 3] = np.nan_to_num(X[:, 1]), X[:, 2].round(2), X[:, 3].round()
    params = {"objective": objective, "n_estimators": 2, "max_depth": 5, "max_bin": None} | SETTINGS[name]
    params["min_samples_leaf"] = min(params.get("min_samples_leaf", 1), 20)
    expected = fit(X, labels_for(objective, signal), **params)

    monkeypatch.setattr("gpuboost.backends.cpu.sparse.column_choice.WIDEST_TILED", 1)

    assert_same_model(fit(X, labels_for(objective, signal), **params), expected)


@pytest.mark.parametrize(("name", "objective"), list(zip(SETTINGS, itertools.cycle(COMMON_OBJECTIVES))))
def test_joined_columns_give_the_same_trees(name, objective, monkeypatch):
    X, signal = make_table(9000, 16, missing=0.1)  # more than a tile, so that a feature is cut in two
    X[:, 1], X[:, 2], X[:, 3] = np.nan_to_num(X[:, 1]), X[:, 2].round(2), X[:, 3].round()
    params = {"objective": objective, "n_estimators": 2, "max_depth": 4, "max_bin": 1400} | SETTINGS[name]
    joined = fit(X, labels_for(objective, signal), **params)

    monkeypatch.setattr("gpuboost.backends.cpu.grow.histogram.joined_layout.COLUMNS_PER_CELL", 100)

    assert_same_model(joined, fit(X, labels_for(objective, signal), **params))


@pytest.mark.parametrize("has_missing", [False, True])
def test_every_column_of_a_very_wide_feature_has_the_right_bins(has_missing):
    values = np.random.default_rng(0).permutation([*range(6000), *[np.nan] * 50 * has_missing])

    assert len(cut(values, None)) == 5999
