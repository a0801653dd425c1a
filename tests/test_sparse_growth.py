"""Sparse columns are searched without histograms, and must still find the very same splits."""

import numpy as np
import pytest
import scipy.sparse

from gpuboost import Dataset, train
from tests.helpers import OBJECTIVES, assert_same_model, fit, labels_for
from tests.test_growth import CONTROLS
from tests.test_sampling import SAMPLINGS

SETTINGS = CONTROLS | SAMPLINGS | {"no depth limit": {"max_depth": 0}, "by tree": {"colsample_bytree": 0.5}}


def make_rows(n_rows):
    """Columns of both signs, few values, only negative ones and stored NaN, beside a dense one; a few heavy rows."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 8))
    X[:, 2], X[:, 4] = X[:, 2].round(), -abs(X[:, 4])
    X[:, :4][rng.random((n_rows, 4)) < 0.2] = np.nan
    X[rng.random(X.shape) > [0.055, 0.055, 0.055, 0.055, 0.055, 1, 0.01, 0]] = 0
    signal = np.nan_to_num(X, nan=1.5) @ [3, -2, 2, -3, 2, 0.3, 3, 0] + rng.normal(size=n_rows) / 2
    return X, signal, np.where(np.arange(n_rows) % 700, rng.lognormal(size=n_rows), 1e5)


@pytest.mark.parametrize("objective", OBJECTIVES[::2])
@pytest.mark.parametrize("name", SETTINGS)
def test_every_control_gives_the_dense_model(device, name, objective):
    X, signal, weight = make_rows(40_000 if device == "cpu" and name != "no depth limit" else 1500)
    params = {"objective": objective, "n_estimators": 2, "max_depth": 5, "learning_rate": 0.5} | SETTINGS[name]
    params["min_samples_leaf"] = min(params.get("min_samples_leaf", 1), 20)
    data = Dataset(scipy.sparse.csr_array(X), labels_for(objective, signal), weight, device=device)

    booster = train(data, device=device, n_jobs=3, **params)

    assert_same_model(booster, fit(X, labels_for(objective, signal), weight, **params))
    assert set(booster.model.forest.nodes["feature"]) - {-1, 5}


def test_too_little_room_for_every_scanners_tallies_changes_nothing(cuda, monkeypatch):
    X, y, _ = make_rows(1500)
    monkeypatch.setattr("gpuboost.backends.cuda.workspace.TALLY_BYTES", 0)

    assert_same_model(fit(scipy.sparse.csr_array(X), y, device="cuda", n_estimators=2), fit(X, y, n_estimators=2))
