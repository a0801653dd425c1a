"""Small effects of categories beside large ones, and the effect of a category that training never saw."""

import numpy as np
import pytest

from gpuboost import Dataset, train


@pytest.mark.parametrize("beside", ["a number", "another category"])
def test_small_effects_are_found_beside_large_ones(beside):
    rng = np.random.default_rng(0)
    shop, other = rng.integers(0, 1200, 24_000), rng.integers(0, 100, 24_000)
    large = other - 50 if beside == "a number" else 30 * rng.normal(size=100)[other]
    X, y = np.c_[shop, other], large + rng.normal(size=1200)[shop] + rng.normal(size=24_000) / 4
    data = Dataset(X[:20_000], y[:20_000], categorical_features=[0] if beside == "a number" else [0, 1])

    booster = train(data, n_estimators=150, n_jobs=1)

    assert np.std(booster.predict(X[20_000:]) - y[20_000:]) < 0.4  # 1.03 without the shops


@pytest.mark.parametrize(("n_levels", "n_rows"), [(9, 900), (101, 3000), (601, 3000)])
def test_an_unseen_category_gets_an_average_effect(n_levels, n_rows):
    """The largest category is far from average, and so is one that has a single row."""
    rng = np.random.default_rng(0)
    codes = np.r_[np.arange(n_rows) % n_levels, np.zeros(n_rows // 2, int), n_levels]
    y = np.r_[np.linspace(-4, 4, n_levels), 9][codes] + rng.normal(size=len(codes))

    booster = train(Dataset(codes[:, None], y, categorical_features=[0]), n_estimators=60, n_jobs=1)

    assert booster.predict(np.array([[-1.0]]))[0] == pytest.approx(y.mean(), abs=0.8)
