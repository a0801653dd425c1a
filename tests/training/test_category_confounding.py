"""A category must neither stand in for other features, nor lose its own effect to them."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import root_mean_squared_error

from gpuboost import GPUBoostRegressor
from gpuboost.training.categorical import encoder


def customers(rng, n, first, times, noise, jitter):
    features, rows = rng.normal(size=(n, 4)), np.arange(n).repeat(times)
    y = features[:, 0] + np.sin(2 * features[:, 1]) + noise * rng.normal(size=n)
    X = pd.DataFrame(features[rows] + jitter * rng.normal(size=(len(rows), 4))).add_prefix("x")
    X = X.assign(visit=rng.normal(size=len(rows)), id=[f"c{first + row}" for row in rows])
    return X, y[rows] + 0.3 * X["visit"] + 0.3 * rng.normal(size=len(rows))


def districts(rng):
    """Prices by district, which coordinates tell only through many splits."""
    places, effects, rows = rng.normal(size=(70, 2)), rng.normal(size=70), rng.integers(0, 70, 3700)
    X = pd.DataFrame(places[rows] + 0.02 * rng.normal(size=(3700, 2)), columns=["north", "east"])
    X = X.assign(size=rng.normal(size=3700), district=pd.Categorical(rows))
    return X, 0.5 * X["size"] + effects[rows] + rng.normal(size=3700)


def error(X, y, later, truth):
    model = GPUBoostRegressor(n_estimators=100, max_depth=3, n_jobs=1, device="cpu").fit(X, y)
    return root_mean_squared_error(truth, model.predict(later))


@pytest.mark.parametrize(("n", "times", "noise", "jitter", "most"), [(30, 20, 0.2, 0, 1.2), (600, 3, 0.3, 0.05, 1.05)])
def test_an_id_costs_new_customers_little(n, times, noise, jitter, most):
    ratios = []
    for rng in map(np.random.default_rng, range(4)):
        (X, y), later = customers(rng, n, 0, times, noise, jitter), customers(rng, 1000, n, 1, noise, jitter)
        ratios.append(error(X, y, *later) / error(X.drop(columns="id"), y, *later))

    assert np.mean(ratios) < most


def test_a_faint_remainder_gives_way_to_the_plain_effect(monkeypatch):
    def mean_error():
        tables = (districts(np.random.default_rng(seed)) for seed in range(6))
        return np.mean([error(X[:700], y[:700], X[700:], y[700:]) for X, y in tables])

    chosen = mean_error()
    monkeypatch.setattr(encoder, "prefers_plain", lambda left, plain: False)

    assert chosen < mean_error()


@pytest.mark.parametrize("kind", ["customers", "districts"])
def test_a_gpu_finds_the_same_orders(cuda, kind):
    rng = np.random.default_rng(0)
    X, y = customers(rng, 12, 0, 10, 0.2, 0) if kind == "customers" else (part[:700] for part in districts(rng))

    fits = [GPUBoostRegressor(n_estimators=2, max_depth=2, device=device).fit(X, y) for device in ("cpu", "cuda")]

    pd.testing.assert_frame_equal(*(model.trees_to_dataframe() for model in fits), check_exact=True)
