"""The tables, fits and comparisons of models that most tests use."""

import numpy as np
import pytest

from gpuboost import Dataset, train
from gpuboost.callbacks import Callback

COMMON_OBJECTIVES = ["reg:squarederror", "binary:logistic", "multi:softprob"]


class Recorder(Callback):
    def __init__(self, stop_at=None):
        self.seen, self.stop_at = [], stop_at

    def after_round(self, progress):
        self.seen.append((progress.iteration, progress.scores, progress.booster().n_rounds))
        return progress.iteration == self.stop_at


def sanitizing(values, chosen):
    """A test's parameters, of which only the chosen one also runs under compute-sanitizer."""
    assert chosen in values
    return [pytest.param(value, marks=pytest.mark.sanitized) if value == chosen else value for value in values]


def make_table(n_rows, n_features, seed=0, missing=0.0, levels=None):
    """Features, and a noisy signal with an interaction that reads the first and the last of them."""
    rng = np.random.default_rng(seed)
    shape = n_rows, n_features
    X = (rng.normal(size=shape) if levels is None else rng.integers(0, levels, shape) * 4 / levels - 2).astype("f4")
    signal = X[:, 0] + np.sin(2 * X[:, -1]) + X[:, n_features // 2] * (X[:, 0] > 0) + rng.normal(size=n_rows) / 2
    X[rng.random(shape) < missing] = np.nan
    return X, signal


def labels_for(objective, signal):
    if objective == "reg:squarederror":
        return signal
    return np.digitize(signal, [0] if objective == "binary:logistic" else [-0.7, 0.7])


def fit(X, y, weight=None, device="cpu", **params):
    return train(Dataset(X, y, weight, device=device, max_bin=params.get("max_bin", 256)), device=device, **params)


def assert_same_model(left, right):
    assert_same_trees(left, right)
    assert left.params == right.params


def assert_same_trees(left, right):
    """Bit for bit."""
    a, b = left.model.forest, right.model.forest
    np.testing.assert_array_equal(a.offsets, b.offsets)
    for name in a.nodes.dtype.names:
        np.testing.assert_array_equal(a.nodes[name], b.nodes[name], err_msg=name)
    assert a.nodes.tobytes() == b.nodes.tobytes()
    assert a.intercept.tobytes() == b.intercept.tobytes()
    np.testing.assert_array_equal(a.leaf_vectors, b.leaf_vectors)


def assert_thread_work_stays(machine, action, sizes):
    """Four times the rows may add a step to a search or a sort, but must not double what the busiest thread does."""
    work = []
    for n_rows in sizes:
        machine.reset_counts()
        action(n_rows)
        work.append(machine.most_thread_work())
    small, large = work
    assert len(small) > 3
    assert {name: (small[name], large[name]) for name in small.keys() & large if large[name] > 2 * small[name]} == {}
