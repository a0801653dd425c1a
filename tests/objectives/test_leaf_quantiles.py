"""Absolute error and quantiles move each leaf to a weighted quantile of its residuals."""

import numpy as np
import pytest
import scipy.sparse
from sklearn.metrics import mean_absolute_percentage_error, mean_pinball_loss

from gpuboost import GPUBoostRegressor
from gpuboost.backends import select_backend
from gpuboost.formulas.records import TREE_NODE
from gpuboost.training.growing.leaf_formulas import number_leaves
from gpuboost.utils.grid import Grid
from tests.support.helpers import assert_same_model, assert_same_trees, fit, make_table
from tests.support.partitioned_fits import assert_shared_fit_is_the_same, fit_shared
from tests.support.thread_workers import ThreadCommunicator

X, Y = make_table(600, 3, missing=0.1)
WEIGHTS = np.random.default_rng(0).integers(1, 5, len(Y)).astype(float)
MEDIAN = {"objective": "reg:absoluteerror"}
CONTROLS = {
    "plain": {"max_depth": 3},
    "sampled": {"max_depth": 3, "subsample": 0.6, "sampling_method": "gradient_based"},
    "leaf-wise": {"max_leaves": 6},
    "pruned": {"max_depth": 4, "pruning": "post", "gamma": 3},
    "deep": {"max_depth": 20, "min_child_weight": 0},
}


def best_step(residuals, weights, alpha):
    """By trying every candidate: the shortest of the steps with the least pinball loss."""
    steps = np.append(residuals, 0.0)
    errors = residuals - steps[:, None]
    losses = np.maximum(alpha * errors, (alpha - 1) * errors) @ weights
    return min(steps[losses <= losses.min() + 1e-11], key=abs)


def assert_leaves_are_quantiles(moves, residuals, leaves, weights, alpha):
    assert len(np.unique(leaves)) > 1
    for leaf in np.unique(leaves):
        own = (leaves == leaf) & ~np.isnan(residuals)
        np.testing.assert_allclose(moves[own], best_step(residuals[own], weights[own], alpha), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", CONTROLS)
@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_each_leaf_takes_the_best_step_for_its_rows(name, weights):
    alphas = [0.9, 0.5, 0.25]
    params = {"objective": "reg:quantileerror", "quantile_alpha": alphas, "learning_rate": 0.5} | CONTROLS[name]

    booster = fit(X, Y, weights, n_estimators=2, **params)

    before, after = (booster.predict(X, output_margin=True, iteration_range=(0, stop)) for stop in (1, 2))
    for output, alpha in enumerate(alphas):
        moves, leaves = (after - before)[:, output] / 0.5, booster.apply(X)[:, 3 + output]
        given = np.ones(len(Y)) if weights is None else weights
        assert_leaves_are_quantiles(moves, Y - before[:, output], leaves, given, alpha)


def test_rows_of_unknown_label_do_not_count():
    y = np.column_stack([Y, np.where(np.arange(len(Y)) % 3, -Y, np.nan)])

    booster = fit(X, y, n_estimators=1, learning_rate=1, max_depth=2, base_score=0, **MEDIAN)

    assert_leaves_are_quantiles(booster.predict(X)[:, 1], y[:, 1], booster.apply(X)[:, 1], np.ones(len(Y)), 0.5)


def test_many_rows_are_weighed_in_shards():
    X, y = make_table(100_001, 2)

    booster = fit(X, y, n_estimators=1, learning_rate=1, max_depth=2, base_score=0, **MEDIAN)

    for leaf in np.unique(leaves := booster.apply(X)[:, 0]):
        errors = y[leaves == leaf].astype("f4") - booster.predict(X[leaves == leaf])
        assert max((errors > 0).mean(), (errors < 0).mean()) <= 0.5


@pytest.mark.sanitized
@pytest.mark.parametrize("name", [*CONTROLS, "monotone"])
def test_both_devices_set_the_same_values(cuda, name):
    params = CONTROLS.get(name, {"max_depth": 3, "monotone_constraints": [-1, 1, 0], "max_delta_step": 0.4})
    params = params | {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.5], "n_estimators": 2}
    rows = X[:120], Y[:120], WEIGHTS[:120]

    assert_same_model(fit(*rows, "cuda", **params), fit(*rows, **params))


@pytest.mark.parametrize("blind_leaves", [0, 1024])
def test_gpu_workers_set_the_values_of_one_process(cuda, monkeypatch, blind_leaves):
    pytest.importorskip("distributed")
    monkeypatch.setattr("gpuboost.training.growing.leaf_stage.BLIND_LEAVES", blind_leaves)
    params = {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.5], "n_estimators": 2, "max_depth": 4}

    assert_shared_fit_is_the_same(GPUBoostRegressor(**params, device="cuda"), (X, Y, WEIGHTS), n_workers=2)


def test_a_gpu_worker_does_not_wait_in_each_round(emulated, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(ThreadCommunicator, "allreduce", lambda *_: None)  # right for one worker; NCCL only queues

    def count_waits(n_rounds):
        emulated.reset_counts()
        fit_shared(GPUBoostRegressor(**MEDIAN, n_estimators=n_rounds, max_depth=2, device="cuda"), (X, Y), n_workers=1)
        return emulated.waits

    assert count_waits(1) == count_waits(3)


def test_each_level_of_a_deep_tree_visits_only_its_own_nodes(emulated):
    def most_work(n_levels, n_nodes=1 << 16):
        nodes, backend = np.zeros(n_nodes, TREE_NODE), select_backend("cuda", 1)
        nodes["left"], nodes["depth"] = -1, np.arange(n_nodes) * n_levels // n_nodes
        span, scratch = backend.put(np.array([0, n_nodes])), [backend.xp.zeros(n_nodes, np.int64) for _ in range(3)]
        emulated.reset_counts()
        backend.each(number_leaves, Grid(1, team_steps=1024), nodes, span, 1, *scratch)
        return emulated.launches[-1].most_work

    assert most_work(16) < 2 * most_work(2)


def test_a_gpu_merges_its_shards_to_the_same_values(cuda):
    rows, params = make_table(40_000, 1), MEDIAN | {"n_estimators": 2, "max_depth": 1}

    assert_same_model(fit(*rows, device="cuda", **params), fit(*rows, **params))


def test_a_weight_counts_as_repeated_rows():
    repeated = np.repeat(np.arange(len(Y)), WEIGHTS.astype(int))

    assert_same_trees(
        fit(X, Y, WEIGHTS, n_estimators=5, **MEDIAN), fit(X[repeated], Y[repeated], n_estimators=5, **MEDIAN)
    )


def test_a_sparse_table_gives_the_dense_ones_trees():
    dense = np.nan_to_num(X) * (X > 1.2)

    assert_same_trees(*(fit(rows, Y, n_estimators=3, **MEDIAN) for rows in (dense, scipy.sparse.csr_array(dense))))


def test_how_far_off_an_outlier_is_changes_nothing():
    params = MEDIAN | {"n_estimators": 30}

    near, far = (fit(X, np.where(np.arange(len(Y)) < 6, size, Y), **params) for size in (1e3, 1e12))

    assert_same_trees(near, far)


def test_a_model_at_the_median_stays_there():
    booster = fit(np.ones((4, 1)), [2, 3, 4, 5], [4, 3, 2, 1], n_estimators=50, **MEDIAN)

    assert booster.predict(np.ones((1, 1))).tolist() == [3]


@pytest.mark.parametrize("direction", [1, -1])
def test_constraints_hold_where_the_quantiles_would_break_them(direction):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (2000, 2))
    y = direction * X[:, 0] + np.sin(9 * X[:, 0]) + rng.standard_cauchy(2000) * (1 + X[:, 1])
    params = {"objective": "reg:quantileerror", "quantile_alpha": 0.7, "monotone_constraints": [direction, 0]}

    booster = fit(X, y, n_estimators=20, learning_rate=0.5, **params)

    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 200)] * 2), axis=2).reshape(-1, 2)
    rises = direction * np.diff(booster.predict(grid).reshape(200, 200), axis=1)
    assert rises.min() >= 0
    assert rises.sum(axis=1).mean() > 1


def test_max_delta_step_bounds_the_step():
    booster = fit(X, 100 * Y, n_estimators=1, learning_rate=0.5, max_delta_step=3, base_score=0, **MEDIAN)

    assert abs(booster.predict(X)).max() == 1.5


def test_weights_can_turn_absolute_error_into_relative_error():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 3))
    y = np.exp(3 + 2 * X[:, 0] + X[:, 1] + 0.2 * rng.normal(size=5000))

    booster = fit(X[:3000], y[:3000], 1 / y[:3000], n_estimators=100, learning_rate=0.1, **MEDIAN)

    assert mean_absolute_percentage_error(y[3000:], booster.predict(X[3000:])) < 0.45


@pytest.mark.parametrize("alpha", [0.05, 0.5, 0.9])
def test_the_loss_keeps_up_with_lightgbms(alpha):
    lightgbm = pytest.importorskip("lightgbm")
    X, y = make_table(20_000, 4)
    shared = {"n_estimators": 30, "learning_rate": 0.1, "max_depth": 4, "reg_lambda": 1, "min_child_weight": 20}

    ours = fit(X[:10_000], y[:10_000], objective="reg:quantileerror", quantile_alpha=alpha, **shared)

    theirs = lightgbm.LGBMRegressor(objective="quantile", alpha=alpha, n_jobs=1, verbose=-1, **shared)
    theirs.fit(X[:10_000], y[:10_000])
    our_loss, their_loss = (mean_pinball_loss(y[10_000:], it.predict(X[10_000:]), alpha=alpha) for it in (ours, theirs))
    assert our_loss < 1.02 * their_loss
