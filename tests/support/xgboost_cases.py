"""Tables and labels for the tests of conversion."""

import numpy as np
import pytest

from gpuboost.objectives import OBJECTIVES
from tests.support.helpers import make_table

TOWNS = ["Pune", "Lima", "Oslo", "Baku", "Riga"]


def assert_close(found, expected):
    """A relative 1e-5, and float32's rounding of the terms where a sum cancels."""
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6 * np.abs(expected).mean())


def rows_for(objective):
    """X with missing values, labels that suit the objective, and query IDs or None."""
    X, signal = make_table(400, 4, missing=0.1)
    if objective.startswith(("multi", "rank")) and objective != "rank:map":
        y = np.digitize(signal, [-0.7, 0.7])
    else:
        y = (signal > 0.5) * 1 if objective.startswith(("binary", "rank", "reg:logistic")) else np.exp(signal / 2)
    is_ranking = objective in OBJECTIVES and OBJECTIVES[objective].is_ranking
    return X, y, np.arange(len(X)) // 20 if is_ranking else None


def make_frame(n_rows=600, towns=TOWNS):
    """Text and integer categories. Rows that lack one resemble a different category in each half of `a`."""
    pd, rng = pytest.importorskip("pandas"), np.random.default_rng(0)
    town, shop, a = rng.integers(-1, 5, n_rows), rng.integers(-1, 3, n_rows), rng.normal(size=n_rows).astype("f4")
    columns = {"a": a, "town": pd.Categorical.from_codes(town, towns)}
    columns["shop"] = pd.Categorical.from_codes(shop, [70, -1, 5])
    y = a + np.where(town < 0, 2 + 2 * np.sign(a), np.array([3, 0, 4, 1, 2])[town]) + np.array([2, 0, 1, 2])[shop]
    return pd.DataFrame(columns), y


def around(thresholds, dtype):
    """The values of a type that lie on and next to each threshold."""
    on = np.asarray(thresholds).astype(dtype)
    return np.concatenate([np.nextafter(on, dtype(-np.inf)), on, np.nextafter(on, dtype(np.inf))])
