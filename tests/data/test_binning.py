"""Where thresholds fall, and which bin a value gets."""

import numpy as np
import pytest

from gpuboost import Dataset
from gpuboost.data.input import tables
from gpuboost.utils.arrays import to_host
from tests.support.helpers import assert_same_model, fit


def bin_column(values, device, weight=None, max_bin=256):
    """The thresholds of one column, and its bins."""
    data = Dataset(np.asarray(values)[:, None], np.zeros(len(values)), weight, device=device, max_bin=max_bin)
    thresholds = data.bins.thresholds[0]
    return thresholds[~np.isnan(thresholds)], to_host(data.bins.columns)[0, : data.n_rows]


@pytest.mark.parametrize("seed", range(8))
def test_a_bin_counts_the_thresholds_at_or_below_a_value(device, seed):
    rng = np.random.default_rng(seed)
    values = rng.standard_cauchy(rng.integers(1, 3000)).round(rng.integers(0, 4)).astype(["f4", "f8"][seed % 2])
    values[rng.random(len(values)) < seed // 4 * 0.2] = np.nan
    max_bin = int(rng.integers(2, 257))

    thresholds, bins = bin_column(values, device, max_bin=max_bin)

    assert (np.diff(thresholds) > 0).all()
    np.testing.assert_array_equal(bins, (thresholds <= values[:, None]).sum(axis=1))
    assert len(np.unique(bins)) == len(thresholds) + 1 <= max_bin


def test_few_values_are_cut_at_their_midpoints(device):
    assert bin_column([4, 1, 1, 2, -0.0, 0.0], device)[0].tolist() == [0.5 - 2**-26, 1.5 - 2**-24, 3 - 2**-23]


@pytest.mark.parametrize(
    "values",
    [
        np.arange(-100, 100) / 5,
        [-1.0, 1.0, 1 + 2**-24 + 2**-50, 1 + 2**-22],
        np.arange(-9, 9) * 1.5e-45,
        np.float32([-np.inf, -3e38, 0.1, 0.7, 3e38]),
        1.7e9 + np.random.default_rng(0).integers(0, 10**6, 5000),
    ],
)
def test_a_value_and_its_float32_rounding_take_the_same_side(device, values):
    thresholds = bin_column(values, device)[0]
    before = np.nextafter(thresholds, -np.inf)

    assert len(thresholds) == min(len(set(values)), 256) - 1
    assert (thresholds.astype("f4") >= thresholds).all()
    assert (before.astype("f4") < thresholds).all()


def test_quantiles_that_float32_cannot_resolve_stay_where_they_are():
    assert len(np.unique(bin_column(1.7e9 + np.arange(3000), "cpu")[1])) == 256


def test_a_value_that_the_sample_misses_still_gets_a_bin(device):
    values = np.zeros(1_000_000, "f4")
    values[1000:1255] = np.arange(1, 256)

    np.testing.assert_array_equal(bin_column(values, device)[1], values)


@pytest.mark.parametrize(
    ("n_values", "has_missing", "n_bins"), [(256, False, 256), (255, True, 256), (256, True, 256), (9, True, 10)]
)
def test_max_bin_counts_the_missing_bin(device, n_values, has_missing, n_bins):
    bins = bin_column([np.nan] * has_missing + list(range(n_values)), device)[1]

    assert len(np.unique(bins)) == n_bins
    assert bins[0] not in bins[1:]


@pytest.mark.parametrize(
    "values",
    [
        2**53 - np.arange(5)[::-1],
        np.array([1_700_000_000, 1_700_000_001], "i4"),
        [1, np.nextafter(1, 2), np.nextafter(np.nextafter(1, 2), 2)],
        np.array([0, 1e-45, 3e-45, 1, np.nextafter(np.float32(1), 2)], "f4"),
        [-np.inf, -1.7e308, -5e-324, 0, 5e-324, 1.6e308, 1.7e308, np.inf],
        [-np.inf, np.inf],
    ],
)
def test_values_that_differ_stay_apart(device, values):
    np.testing.assert_array_equal(bin_column(values, device)[1], np.arange(len(values)))


@pytest.mark.parametrize("n_rows", [300, 5000, 200_000])
def test_many_values_fill_all_bins_evenly(device, n_rows):
    sizes = np.bincount(bin_column(np.random.default_rng(0).lognormal(0, 3, n_rows), device)[1])

    assert len(sizes) == 256
    assert np.abs(sizes - n_rows / 256).max() <= max(2, 0.25 * n_rows / 256)


@pytest.mark.parametrize("frequent", [-9, 0, 9])
def test_a_frequent_value_takes_one_bin_and_leaves_the_rest(device, frequent):
    values = np.concatenate([np.full(45_000, frequent), np.random.default_rng(0).normal(size=5000)])

    bins = bin_column(values, device)[1]

    assert bins[0] not in bins[45_000:]
    assert len(np.unique(bins)) >= 250


@pytest.mark.parametrize("filler", [np.nan, 0])
def test_a_column_that_the_sample_barely_meets_still_fills_its_bins(device, filler):
    values = np.full(1_000_000, filler, "f4")
    values[::1000] = np.random.default_rng(0).normal(size=1000)

    thresholds, bins = bin_column(values, device)

    assert np.bincount(bins[::1000]).max() < 30
    np.testing.assert_array_equal(thresholds, bin_column(values, "cpu")[0])


def test_quantiles_follow_the_weights(device):
    values = np.random.default_rng(0).random(20_000)

    thresholds = bin_column(values, device, weight=values / 7, max_bin=16)[0]

    np.testing.assert_allclose(thresholds, np.sqrt(np.arange(1, 16) / 16), atol=0.02)


def test_blocks_and_layouts_change_no_bin(device, monkeypatch):
    X = np.random.default_rng(0).normal(size=(1000, 70))
    X[:, ::3] = X[:, ::3].round()
    X[990, 5] = np.nan
    expected = Dataset(X, X[:, 0]).bins
    monkeypatch.setattr(tables, "BLOCK_BYTES", 40_000)
    monkeypatch.setattr("gpuboost.data.binning.cuts.chunk_values", lambda backend, n_values: 9000)

    bins = Dataset(np.asfortranarray(X), X[:, 0], device=device).bins

    np.testing.assert_array_equal(bins.thresholds, expected.thresholds)
    np.testing.assert_array_equal(to_host(bins.columns)[:, :1000], expected.columns[:, :1000])


@pytest.mark.parametrize(
    "arrange",
    [
        np.asfortranarray,
        lambda X: np.asfortranarray(np.vstack([X, X]))[: len(X)],
        lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
        lambda X: X.repeat(2, axis=0).repeat(3, axis=1)[::2, ::3],
        lambda X: np.frombuffer(b"." + X.tobytes(), X.dtype, offset=1).reshape(X.shape),
    ],
)
def test_every_layout_gives_the_same_model_and_predictions(arrange):
    X = np.random.default_rng(0).normal(size=(1001, 5)).astype(np.float32)
    y = X @ np.arange(5)
    expected = fit(X, y, n_estimators=3)

    assert_same_model(fit(arrange(X), y, n_estimators=3), expected)
    np.testing.assert_array_equal(expected.predict(arrange(X)), expected.predict(X))


@pytest.mark.parametrize("order", "CF")
def test_a_dummy_keeps_a_third_value_or_a_missing_one_that_comes_late(order):
    X = np.array(np.random.default_rng(0).random((3000, 11)) < 0.3, np.float32, order=order)
    X[2900, 2], X[2950, 10] = 5, np.nan
    y = np.zeros(3000)
    y[2900], y[2950] = 10, -20

    model = fit(X, y, n_estimators=1, max_depth=2, learning_rate=1, reg_lambda=0, min_child_weight=0)

    np.testing.assert_allclose(model.predict(X), y, atol=1e-4)
