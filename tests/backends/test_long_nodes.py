"""The CPU grower on nodes with more rows than its 32-bit sums, or one thread, can take."""

import numpy as np
import pytest

from tests.support.helpers import assert_same_trees, fit, make_table


@pytest.mark.parametrize("levels", [2, 12, 40, 250])
@pytest.mark.parametrize("n_features", [3, 20, 35])
def test_each_leaf_is_the_mean_of_its_rows_however_fast_the_bins_fill(levels, n_features):
    X, y = make_table(150_000, n_features, levels=levels)
    y[::5000] *= 2.0 ** np.arange(1, 16, 0.5)  # on both sides of the size at which a row is added apart

    model = fit(X, y, n_estimators=1, max_depth=3, learning_rate=1, reg_lambda=0, min_child_weight=1000, n_jobs=1)

    values, leaves = np.unique(model.predict(X), return_inverse=True)
    assert len(values) >= 4
    np.testing.assert_allclose(values, np.bincount(leaves, y) / np.bincount(leaves), atol=1e-4)


@pytest.mark.parametrize(("n_rows", "n_features"), [(300_000, 5), (30_000, 70)])
def test_any_number_of_threads_grows_the_same_trees(n_rows, n_features):
    X, y = make_table(n_rows, n_features, missing=0.05)
    params = {"n_estimators": 2, "max_depth": 7, "min_samples_leaf": 5}

    alone = fit(X, y, n_jobs=1, **params)

    for n_jobs in (2, 3, 13):
        assert_same_trees(fit(X, y, n_jobs=n_jobs, **params), alone)
