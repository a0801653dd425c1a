"""The lasso on rules, against scikit-learn's on the full matrix."""

import numpy as np
import pytest
from sklearn import linear_model

import gpuboost
from gpuboost.analysis.lasso.cholesky import Cholesky
from gpuboost.analysis.lasso.node_rows import NodeRows, fill_covers
from gpuboost.analysis.lasso.solver import Lasso, Offer
from gpuboost.backends import select_backend
from gpuboost.data.input.tables import read_table
from gpuboost.utils.arrays import to_host


def problem(n_rows=300, seed=0):
    """Corners on two features, with copies, complements and constants among them."""
    random = np.random.default_rng(seed)
    X = random.random((n_rows, 2))
    sides = [[side for cut in np.linspace(0, 1, 7) for side in (x < cut, x >= cut)] for x in X.T]
    columns = np.array([first & second for first in sides[0] for second in sides[1]])
    return columns, 3 * X[:, 0] * X[:, 1] + random.normal(size=n_rows) / 4


def solve(columns, y, weights, alphas, device="cpu", n_jobs=1, max_rounds=100, sign=0):
    backend = select_backend(device, n_jobs)

    def price(residuals, limit, count):
        pulls = np.where(columns, to_host(residuals), 0).sum(axis=1)
        pulls = pulls * sign if sign else abs(pulls)
        rules = np.argsort(-pulls, kind="stable")[: min(count, (pulls > limit).sum())]
        return Offer(rules.tolist(), pulls.max(), np.full(len(rules), sign))

    with backend.active():
        weights = None if weights is None else backend.put(weights)
        lasso = Lasso(backend.put(y), weights, lambda rules: backend.put(columns[rules]), backend)
        gaps = [lasso.solve(alpha, price, 1e-9, max_rounds) for alpha in alphas]
        return lasso, gaps[-1]


def optimum(columns, y, weights, alpha, **options):
    weights = np.ones(len(y)) if weights is None else weights
    peer = linear_model.Lasso(alpha / 2 / weights.sum(), tol=1e-10, max_iter=10**6, **options)
    peer.fit(columns.T.astype(float), y, weights)
    return weights @ (y - peer.predict(columns.T)) ** 2 + alpha * abs(peer.coef_).sum()


WEIGHTS = {
    "none": None,
    "counts": 1.0 + np.arange(300) % 3,
    "spread": np.random.default_rng(1).lognormal(0, 2, 300),
    "some next to nothing": np.where(np.arange(300) % 2, 1e-12, 1.0),
}


def test_the_penalty_has_no_half_and_no_mean():
    y = np.repeat([-1.0, 1.0], 10)
    lasso, _ = solve(np.array([y > 0]), y, None, [4])
    np.testing.assert_allclose(y - lasso.residuals, 0.8 * y)


@pytest.mark.parametrize("weights", WEIGHTS.values(), ids=WEIGHTS)
@pytest.mark.parametrize("alphas", [[1], [30, 0.1, 3]])
def test_it_reaches_the_optimum_from_any_start(weights, alphas):
    columns, y = problem()
    lasso, gap = solve(columns, y, weights, alphas)
    assert lasso.objective(alphas[-1]) == pytest.approx(optimum(columns, y, weights, alphas[-1]), rel=1e-7)
    assert gap < 1e-5 * lasso.objective(alphas[-1])
    assert lasso.values.all()
    np.testing.assert_allclose(lasso.intercept + lasso.values @ columns[lasso.rules], y - lasso.residuals, atol=1e-9)


@pytest.mark.parametrize("max_rounds", [0, 1, 2])
def test_the_gap_bounds_an_unfinished_solve(max_rounds):
    columns, y = problem()
    lasso, gap = solve(columns, y, WEIGHTS["spread"], [1], max_rounds=max_rounds)
    assert 0 < lasso.objective(1) - optimum(columns, y, WEIGHTS["spread"], 1) <= gap


def test_values_keep_the_sign_that_they_are_allowed():
    columns, y = problem()
    lasso, _ = solve(columns, y, None, [1], sign=1)
    assert lasso.values.min() > 0
    assert lasso.objective(1) == pytest.approx(optimum(columns, y, None, 1, positive=True), rel=1e-7)


def test_more_rules_than_rows_fit_exactly_as_alpha_vanishes():
    columns, y = problem(n_rows=6, seed=3)
    lasso, _ = solve(columns, y, None, [1e-5])
    assert len(lasso.rules) < 6
    assert lasso.squared_error < 1e-8


def test_relaxing_all_of_alpha_is_least_squares_on_the_same_rules():
    columns, y = problem()
    lasso, _ = solve(columns, y, None, [5])
    intercept, values = lasso.relaxed(5)
    peer = linear_model.LinearRegression().fit(columns[lasso.rules].T, y)
    np.testing.assert_allclose([intercept, *values], [peer.intercept_, *peer.coef_], atol=1e-6)


def test_every_device_and_thread_count_gives_the_same_bits(cuda):
    columns, y = problem(n_rows=3000)
    weights = np.resize(WEIGHTS["spread"], len(y))
    first, *others = (
        solve(columns, y, weights, [20], *place, max_rounds=2)[0] for place in [("cpu", 1), ("cpu", 3), ("cuda", 1)]
    )
    for other in others:
        assert (other.rules, other.intercept) == (first.rules, first.intercept)
        np.testing.assert_array_equal(other.values, first.values)


def test_a_factor_solves_after_it_gains_and_loses_columns():
    root = np.random.default_rng(0).normal(size=(40, 23))
    matrix, factor = root.T @ root, Cholesky()
    for start, stop in (0, 5), (5, 23):
        factor.append(matrix[start:stop, :stop].copy(), np.zeros(stop - start))
    for place in 22, 9, 0:
        factor.remove(place)
        matrix = np.delete(np.delete(matrix, place, 0), place, 1)
    np.testing.assert_allclose(matrix @ factor.solve(np.arange(20.0)), np.arange(20), atol=1e-9)


@pytest.mark.parametrize("max_depth", [2, 14])
def test_nodes_hold_the_rows_that_training_sent_there(device, max_depth):
    random = np.random.default_rng(0)
    X = np.where(random.random((700, 3)) < 0.1, np.nan, random.random((700, 3)))
    data = gpuboost.Dataset(X, random.normal(size=700))
    params = {"max_depth": max_depth, "min_child_weight": 0, "reg_lambda": 0, "gamma": 0, "subsample": 1}
    booster = gpuboost.train(data, n_estimators=70, device="cpu", **params)
    forest = booster.model.forest
    backend, blank = select_backend(device, 1), forest.trees(0, forest.n_trees, forest.intercept)
    blank.nodes["cover"] = 0
    with backend.active():
        fill_covers(blank, read_table(X), backend.xp.ones((1, len(X))), backend)
        inside = to_host(NodeRows(forest, read_table(X), backend).mark(list(range(len(forest.nodes)))))
    np.testing.assert_array_equal(blank.nodes["cover"], forest.nodes["cover"])
    np.testing.assert_allclose(blank.nodes["value"], forest.nodes["value"], atol=1e-6)
    scaled = blank.nodes["gain"].sum() / booster.params["learning_rate"] ** 2
    assert scaled == pytest.approx(forest.nodes["gain"].sum(), rel=1e-4)
    values = np.where(forest.nodes["left"] < 0, forest.nodes["value"], 0)
    np.testing.assert_allclose(forest.intercept + values @ inside, booster.predict(X), atol=1e-12)
