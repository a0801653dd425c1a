"""Pseudo-Huber ignores how far off an outlier is, in any units."""

import numpy as np
import pytest

from gpuboost import GPUBoostRegressor


@pytest.mark.parametrize("unit", [1, 1e5])
@pytest.mark.parametrize("distance", [1e3, 1e9])
def test_pseudo_huber_does_not_chase_outliers(unit, distance):
    rng = np.random.default_rng(0)
    X, later = rng.normal(size=(2, 2000, 3))
    y = np.where(np.arange(2000) < 20, distance, X[:, 0] + rng.normal(size=2000) / 4)

    model = GPUBoostRegressor(objective="reg:pseudohubererror", n_estimators=80, n_jobs=1).fit(X, y * unit)

    assert abs(model.predict(later) / unit - later[:, 0]).mean() < 0.12
