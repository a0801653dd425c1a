"""TreeLassoRegressor against a lasso that lists every box."""

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning, DataConversionWarning
from sklearn.linear_model import Lasso
from sklearn.utils.estimator_checks import parametrize_with_checks

from examples.convergence_rate import CASES, measure_errors, slope_of
from gpuboost import GPUBoostClassifier, GPUBoostRegressor, TreeLassoRegressor
from gpuboost.analysis.lasso import pricing
from gpuboost.plot.arguments import read_booster
from tests.support.boxes import all_boxes


def small_problem(seed, missing=False):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, (5, 4, 3), (150, 3)).astype(float)
    y = X[:, 0] % 2 * (X[:, 1] % 3) + (X[:, 0] > 1) * (X[:, 1] > 1) * X[:, 2] + rng.normal(size=150)
    X[rng.random(X.shape) < 0.15 * missing] = np.nan
    return X, y + 2 * np.isnan(X[:, 0]), rng.uniform(0.2, 3, 150)


def optimum(X, y, weights, alpha, depth, categorical=()):
    columns = np.unique(all_boxes(X, depth, categorical, missing=True), axis=0).T.astype(float)
    lasso = Lasso(alpha / 2 / weights.sum(), tol=1e-9, max_iter=100_000).fit(columns, y, weights)
    return weights @ (y - lasso.predict(columns)) ** 2 + alpha * np.abs(lasso.coef_).sum()


def total_weight(model):
    return sum(abs(rule.weight) for rule in model.rules())


def test_twenty_points_shrink_to_four_fifths(device):
    X, y = np.arange(20.0)[:, None], np.repeat([-1.0, 1.0], 10)
    model = TreeLassoRegressor(4, 1, device=device).fit(X, y)

    np.testing.assert_allclose(model.predict(X), 0.8 * y)
    assert model.objective_ == pytest.approx(20 * 0.2**2 + 4 * 1.6)
    assert len(model.rules()) == 1


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("categorical", [[], [1], [0, 2]])
@pytest.mark.parametrize("missing", [False, True])
def test_it_reaches_the_optimum_over_all_boxes(depth, categorical, missing):
    X, y, weights = small_problem(depth, missing)
    model = TreeLassoRegressor(8, depth, tol=1e-8, categorical_features=categorical, n_jobs=1).fit(X, y, weights)

    assert model.gap_is_certified_
    assert model.objective_ == pytest.approx(optimum(X, y, weights, 8, depth, categorical), rel=1e-7)
    assert model.objective_ == pytest.approx(weights @ (y - model.predict(X)) ** 2 + 8 * total_weight(model))


@pytest.mark.parametrize("rounds", [1, 2, 3])
def test_the_gap_of_an_unfinished_fit_covers_its_distance(rounds, monkeypatch):
    monkeypatch.setattr(pricing, "BATCH_CELLS", 30)  # so that some pairs are passed over
    X, y, weights = small_problem(0, missing=True)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = TreeLassoRegressor(4, max_iter=rounds, n_jobs=1).fit(X, y, weights)
    assert model.objective_ - model.duality_gap_ <= optimum(X, y, weights, 4, 2) < model.objective_


def test_the_penalty_is_the_complexity_and_boosting_does_worse():
    X = np.random.default_rng(0).random((400, 4))
    y = np.sin(4 * X[:, 0]) * X[:, 1] + X[:, 2]
    ours = TreeLassoRegressor(1, max_bin=32, n_jobs=1).fit(X, y)
    boosted = GPUBoostRegressor(max_depth=2, max_bin=32, reg_alpha=0.5, reg_lambda=0, n_jobs=1).fit(X, y)
    mine, other = (((y - model.predict(X)) ** 2).sum() + model.complexity().lower for model in (ours, boosted))

    assert ours.complexity().is_exact
    assert ours.duality_gap_ <= 1e-6 * ours.objective_
    assert ours.objective_ == pytest.approx(mine, rel=1e-6)
    assert mine < other


def test_deeper_rules_are_found_but_not_certified():
    X, y, weights = small_problem(0)
    deep, shallow = (TreeLassoRegressor(4, depth, n_jobs=1).fit(X, y, weights) for depth in (3, 2))
    best = optimum(X, y, weights, 4, 3)

    assert not deep.gap_is_certified_
    assert best * (1 - 1e-7) <= deep.objective_ < best * 1.02 < shallow.objective_
    assert deep.complexity().upper <= total_weight(deep) * (1 + 1e-9)


def test_two_features_of_fourteen_categories_are_certified():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 14, (2000, 2))
    y = rng.normal(size=(14, 14))[X[:, 0], X[:, 1]]
    model = TreeLassoRegressor(200, categorical_features=[0, 1]).fit(X, y)

    cells = np.bincount(X @ [14, 1], y - model.predict(X), 196).reshape(14, 14)
    lines = (np.arange(2**14)[:, None] >> np.arange(14) & 1) @ cells
    assert model.gap_is_certified_
    assert max(lines.clip(0).sum(axis=1).max(), (-lines).clip(0).sum(axis=1).max()) == pytest.approx(100, rel=1e-4)


def test_two_features_with_many_categories_interact_but_are_not_certified():
    X = np.random.default_rng(0).integers(0, 40, (3000, 2))
    model = TreeLassoRegressor(5, categorical_features=[0, 1]).fit(X, 1.0 * (X[:, 0] % 3 == 0) * (X[:, 1] % 4 == 1))

    assert not model.gap_is_certified_
    assert [condition.categories for condition in model.rules()[0].conditions] == [
        tuple(range(0, 40, 3)),
        tuple(range(1, 40, 4)),
    ]


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("alpha", [2, 10, 60])
def test_the_constrained_form_gives_the_penalised_fit_of_that_complexity(alpha, depth):
    X, y, weights = small_problem(0)
    penalised = TreeLassoRegressor(alpha, depth, tol=1e-8, n_jobs=1).fit(X, y, weights)
    limit = penalised.complexity().upper
    model = TreeLassoRegressor(max_depth=depth, max_complexity=limit, n_jobs=1).fit(X, y, weights)
    best = weights @ (y - penalised.predict(X)) ** 2

    assert model.complexity().upper <= limit * (1 + 1e-12)
    assert model.objective_ == pytest.approx(weights @ (y - model.predict(X)) ** 2)
    assert model.objective_ - model.duality_gap_ <= best * (1 + 1e-9)
    assert model.objective_ == pytest.approx(best, rel=2e-6)
    assert model.alpha_ == pytest.approx(alpha, rel=0.05)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("limit", "reach"), [(0, 0), (1, 0.5), (100, 1)])
def test_a_limit_may_be_zero_or_slack(limit, reach):
    X, y = np.arange(20.0)[:, None], np.repeat([-1.0, 1.0], 10)
    np.testing.assert_allclose(TreeLassoRegressor(max_complexity=limit).fit(X, y).predict(X), reach * y, atol=1e-5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("settings", [{}, {"alpha": 1}, {"max_complexity": 1}, {"max_depth": 3}])
def test_constant_labels_or_features_give_the_mean(settings):
    X = np.random.default_rng(0).random((30, 2))
    for features, labels in ((X, np.full(30, 0.1)), (np.column_stack([np.ones(30), np.full(30, np.nan)]), X[:, 0])):
        model = TreeLassoRegressor(**settings).fit(features, labels)
        assert len(model.rules()) == 0
        np.testing.assert_allclose(model.predict(X), labels.mean())


@pytest.mark.parametrize("factor", [1e-12, 1e12])
def test_the_default_follows_the_scale_of_y(factor):
    X, y, _ = small_problem(0)
    one, other = (TreeLassoRegressor().fit(X, labels).predict(X) for labels in (y, factor * (y + 1000)))
    np.testing.assert_allclose(other / factor - 1000, one, atol=1e-4)


def test_more_than_256_bins_find_the_very_step():
    x = np.append(np.arange(1000.0), [np.nan] * 50)
    model = TreeLassoRegressor(1, 1, max_bin=None).fit(x[:, None], ~(x < 777))
    assert model.rules()[0].text in ("f0 >= 776.5 or missing", "f0 < 776.5")


@pytest.mark.parametrize("settings", [{"max_depth": 2}, {"max_depth": 3, "tol": 0.01}, {"max_complexity": 2}])
def test_every_device_and_order_of_rows_gives_the_same_rules(settings, cuda):
    X, y, _ = small_problem(0, missing=True)
    settings, y = settings | {"categorical_features": [1]}, y.round()
    on_cpu = TreeLassoRegressor(device="cpu", **settings).fit(X, y)
    on_gpu = TreeLassoRegressor(device="cuda", **settings).fit(
        cuda.asarray(X[::-1].copy()), cuda.asarray(y[::-1].copy())
    )
    assert list(on_cpu.rules()) == list(on_gpu.rules())


def test_a_frame_with_text_survives_a_save(tmp_path):
    frame = pd.DataFrame({"town": ["Lima", "Oslo", "Pune", None] * 25, "x": np.arange(100.0)})
    y = (frame["town"] == "Oslo") * (frame["x"] > 40) + 2.0 * frame["town"].isna()
    model = TreeLassoRegressor(0.5).fit(frame, y, np.arange(100) > 3)
    model.save_model(tmp_path / "model.json")
    loaded = TreeLassoRegressor(max_complexity=1).fit(frame, y).load_model(tmp_path / "model.json")

    assert model.score(frame, y) > 0.99
    assert model.booster_.model.forest.nodes["cover"][0] == 96
    assert model.feature_importances_.sum() == pytest.approx(1)
    assert list(loaded.rules()) == list(model.rules())
    assert loaded.get_params() == model.get_params()
    assert not hasattr(loaded, "objective_")
    np.testing.assert_array_equal(loaded.predict(frame[["x", "town"]]), model.predict(frame))


def test_it_has_none_of_the_members_that_only_boosting_can_fill():
    assert not issubclass(TreeLassoRegressor, GPUBoostRegressor)
    for name in ("from_xgboost", "evals_result", "best_iteration", "best_score", "objective", "importance_type"):
        assert not hasattr(TreeLassoRegressor, name)


def test_it_explains_and_exports_like_any_model(tmp_path):
    X, y, _ = small_problem(0)
    model = TreeLassoRegressor(20).fit(X, y)
    model.save_xgboost(tmp_path / "model.json")

    np.testing.assert_allclose(model.shap_values(X).sum(axis=1), model.predict(X), atol=1e-9)
    exported = GPUBoostRegressor.from_xgboost(tmp_path / "model.json")
    np.testing.assert_allclose(exported.predict(X), model.predict(X), atol=1e-5)
    assert model.apply(X).shape == (len(X), len(model.rules()))
    assert read_booster(model).model is model.booster_.model  # as every plot reads it


@pytest.mark.parametrize("model", [TreeLassoRegressor(20), GPUBoostRegressor(n_estimators=1)])
def test_the_warning_of_a_column_vector_points_at_the_caller(model):
    X, y, _ = small_problem(0)

    with pytest.warns(DataConversionWarning, match="column-vector") as caught:
        model.fit(X, y[:, None])

    assert [warning.filename for warning in caught] == [__file__]


def test_a_classifier_is_not_loaded(tmp_path):
    GPUBoostClassifier(n_estimators=1).fit([[0], [1]], [0, 1]).save_model(tmp_path / "model.json")
    with pytest.raises(ValueError, match="reg:squarederror"):
        TreeLassoRegressor().load_model(tmp_path / "model.json")


@pytest.mark.parametrize(
    "settings",
    [{"alpha": 0}, {"max_depth": 0}, {"max_complexity": -1}, {"alpha": 1, "max_complexity": 1}, {"max_bin": None}],
)
def test_bad_settings_are_named(settings):
    X = np.random.default_rng(0).random((6000, 2))
    with pytest.raises(ValueError, match=next(iter(settings))):
        TreeLassoRegressor(**settings).fit(X, X[:, 0])


@parametrize_with_checks([TreeLassoRegressor(max_bin=8, n_jobs=1)])
@pytest.mark.slow
def test_conventions_hold(estimator, check):
    check(estimator)


def test_the_error_falls_as_n_to_the_minus_two_thirds():
    assert -0.75 < slope_of(measure_errors(CASES[0], n_repeats=10)) < -0.58
