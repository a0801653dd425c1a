"""Sparse tables, and comparisons of Datasets however they store their bins."""

import numpy as np
import scipy.sparse

from gpuboost.data.binning.sparse_bins import MixedBins
from gpuboost.data.input.tables import Table, read_table
from gpuboost.utils.arrays import to_host


def make_sparse_table(n_rows, seed=0):
    """Twelve features from empty to full, with both signs, few or many values, NaN and infinities."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 12)).astype(np.float32)
    X[:, [2, 7]], X[:, 4], X[:, 5] = rng.integers(-2, 5, (n_rows, 2)), abs(X[:, 4]), -abs(X[:, 5])
    X[rng.random(X.shape) >= [0.03, 0.05, 0.05, 0, 0.04, 0.3, 1, 0.5, 0.002, 0.02, 0.6, 0.01]] = 0
    y = X @ [6, 5, 2, 0, 6, 1, 0.5, 0.3, 9, 4, 1, 5] + rng.normal(size=n_rows) / 4
    for feature, value in [(1, np.nan), (2, np.nan), (10, np.nan), (9, np.inf), (9, -np.inf)]:
        X[rng.random(n_rows) < 0.005, feature] = value
    return X, y


def densify(lines, background):
    lines = lines.moved(to_host)
    assert (np.diff(lines.owners() * np.int64(lines.width) + lines.indices) > 0).all()
    dense = np.broadcast_to(background, lines.shape).astype(lines.dtype)
    dense[lines.owners(), lines.indices] = lines.values
    return dense


def dense_values(table):
    return densify(table.values, 0 if table.values.fills is None else to_host(table.values.fills))


def dense_bins(data):
    bins, columns = data.bins, to_host(data.bins.columns)[:, : data.n_rows]
    if not isinstance(bins, MixedBins):
        return columns
    dense = np.empty((len(bins.features), data.n_rows), np.uint8)
    dense[bins.is_dense], dense[~bins.is_dense] = (
        columns,
        densify(bins.listed, bins.common_bins[~bins.is_dense, None]),
    )
    return dense


def assert_same_data(data, expected):
    def contents(data):
        targets = data.targets
        arrays = targets.labels, targets.weights, targets.rows, targets.query_starts, targets.base_margin
        return {
            "names": data.feature_names,
            "features": data.bins.features,
            "thresholds": data.bins.thresholds,
            "bins": dense_bins(data),
            "categories": data.categories,
            "codes": {feature: to_host(codes) for feature, codes in data.codes.items()},
            "targets": list(map(to_host, arrays)),
        }

    np.testing.assert_equal(contents(data), contents(expected))


def make_sparse_rows(n_rows):
    """Columns of both signs, few values, only negative ones and stored NaN, beside a dense one; a few heavy rows."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 8))
    X[:, 2], X[:, 4] = X[:, 2].round(), -abs(X[:, 4])
    X[:, :4][rng.random((n_rows, 4)) < 0.2] = np.nan
    X[rng.random(X.shape) > [0.055, 0.055, 0.055, 0.055, 0.055, 1, 0.01, 0]] = 0
    signal = np.nan_to_num(X, nan=1.5) @ [3, -2, 2, -3, 2, 0.3, 3, 0] + rng.normal(size=n_rows) / 2
    return X, signal, np.where(np.arange(n_rows) % 700, rng.lognormal(size=n_rows), 1e5)


def missing_where_absent(X):
    """The table that stores only the entries other than 0, and the dense array that it stands for."""
    return Table(read_table(scipy.sparse.csr_array(X)).values.missing_where_absent(), None), np.where(X == 0, np.nan, X)
