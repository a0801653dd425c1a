"""Importances and partial dependence."""

import numpy as np
import pytest
import scipy.sparse
from sklearn.feature_selection import SelectFromModel
from sklearn.inspection import partial_dependence

from gpuboost import GPUBoostClassifier, GPUBoostRegressor
from tests.support.helpers import fit, labels_for, make_table

pd = pytest.importorskip("pandas")


@pytest.mark.parametrize(("kind", "column"), [(None, "Gain"), ("gain", "Gain"), ("cover", "Cover"), ("count", "One")])
def test_importances_are_shares_of_the_splits_totals(kind, column):
    X, y = make_table(500, 5)
    X[:, 3] = 0
    model = GPUBoostRegressor(n_estimators=10, importance_type=kind).fit(X, y)

    totals = model.trees_to_dataframe().assign(One=1).groupby("Feature")[column].sum()
    totals = totals.reindex([f"f{feature}" for feature in range(5)], fill_value=0)

    np.testing.assert_allclose(model.feature_importances_, totals / totals.sum())
    assert model.feature_importances_[3] == 0


def test_scikit_learn_selects_features_by_them():
    X, y = make_table(2000, 9)

    selector = SelectFromModel(GPUBoostRegressor(n_estimators=30, max_depth=3), threshold=0.02).fit(X, y)

    assert selector.get_support(indices=True).tolist() == [0, 4, 8]
    assert not hasattr(GPUBoostRegressor(), "feature_importances_")


def test_a_model_without_splits_has_no_importance_and_a_wrong_kind_is_named():
    booster = fit(*make_table(50, 3), n_estimators=0)

    assert booster.feature_importances_.tolist() == [0, 0, 0]
    with pytest.raises(ValueError, match=r"gain.*cover.*count.*'weight'"):
        booster.feature_importances("weight")


@pytest.mark.parametrize("features", [[0], [3, 1]])
@pytest.mark.parametrize("objective", ["binary:logistic", "multi:softprob"])
def test_partial_dependence_is_scikit_learns(features, objective):
    X, signal = make_table(300, 4, levels=7)
    model = GPUBoostClassifier(n_estimators=5).fit(X, labels_for(objective, signal))

    found, expected = model.partial_dependence(X, features), partial_dependence(model, X, features)

    np.testing.assert_array_equal(found.grid, expected["grid_values"])
    np.testing.assert_allclose(found.values, np.moveaxis(expected["average"], 0, -1).squeeze())


@pytest.mark.parametrize("features", [[0], [1], [2, 0]])
@pytest.mark.slow
def test_walking_only_the_rounds_that_change_gives_the_mean_prediction(features, cuda, monkeypatch):
    monkeypatch.setattr("gpuboost.analysis.explain.dependence.COPYING_WALKS", 0)
    X, signal = make_table(200, 6, missing=0.1)
    X[:, 1] = np.arange(200) % 5
    settings = {"n_estimators": 30, "max_depth": 2, "colsample_bytree": 0.5, "categorical_features": [1]}
    model = GPUBoostClassifier(**settings).fit(X, labels_for("multi:softprob", signal + X[:, 1] % 2))
    nodes = model.booster_.model.forest.nodes
    cuts = np.unique(nodes["threshold"][(nodes["feature"] == 0) & (nodes["left"] >= 0)])
    grids = [{0: [-9, *cuts[-6:], np.nan, 0.1, 0], 1: [3, 0, np.nan, 1], 2: [0, 0.2]}[feature] for feature in features]

    found = model.partial_dependence(X, features, grids).values

    for index in np.ndindex(found.shape[:-1]):
        rows = X.astype(float)
        rows[:, features] = [grid[at] for grid, at in zip(grids, index, strict=True)]
        np.testing.assert_allclose(found[index], model.predict_proba(rows).mean(axis=0), atol=1e-12)
    np.testing.assert_array_equal(model.partial_dependence(cuda.asarray(X), features, grids).values, found)


def test_the_grid_follows_the_quantiles_and_leaves_out_what_is_not_finite():
    X = np.append(np.arange(100.0), [np.nan, np.inf])[:, None]
    booster = fit(X, np.arange(102), n_estimators=3)

    assert booster.partial_dependence(X, 0, 4).grid[0].tolist() == [12, 37, 62, 87]
    given = booster.partial_dependence(X, "f0", [np.nan, 5.5])
    np.testing.assert_allclose(given.values, booster.predict([[np.nan], [5.5]]))


@pytest.fixture(scope="module")
def shop():
    X, signal = make_table(600, 1)
    frame = pd.DataFrame({"price": X[:, 0], "<b>": np.array(list("abbcccd"))[np.arange(600) % 7]})
    return frame, GPUBoostClassifier(n_estimators=10).fit(frame, signal + 2 * (frame["<b>"] == "c") > 1)


def test_categories_are_given_and_returned_by_label(shop):
    frame, model = shop

    found = model.partial_dependence(frame, ["<b>", "price"], [["c", None], [0.5]], output_margin=True)

    expected = [model.decision_function(pd.DataFrame({"price": [0.5], "<b>": [label]})) for label in ("c", None)]
    np.testing.assert_allclose(found.values, expected)
    assert found.grid[0].tolist() == ["c", None]
    assert model.partial_dependence(frame, "<b>", 2).grid[0].tolist() == ["b", "c"]
    assert "<b>" in repr(found)
    assert "<b>" not in found._repr_html_()


@pytest.mark.parametrize(
    ("features", "grid", "cause"),
    [
        ("cost", None, "'cost', which is not among"),
        ([0, 0], None, "two different"),
        ([], None, "one feature"),
        (0, 0, "at least 1"),
        (0, [], "list of values"),
        (0, ["a"], "'price' holds text"),
        (1, ["e"], "'e', which is not a category"),
        ([0, 1], [3], "an entry for each"),
    ],
)
def test_a_bad_request_is_named(shop, features, grid, cause):
    with pytest.raises(ValueError, match=cause):
        shop[1].partial_dependence(shop[0], features, grid)


def test_sparse_rows_and_a_gpu_give_the_same_dependence(cuda):
    X, y = make_table(200, 30)
    X[np.abs(X) < 1] = 0
    booster = fit(X, y > 0, objective="binary:logistic", n_estimators=3, max_depth=2)

    expected = booster.partial_dependence(X, [0, 7], 3).values

    for rows in (scipy.sparse.csr_matrix(X), cuda.asarray(X)):
        np.testing.assert_array_equal(booster.partial_dependence(rows, [0, 7], 3).values, expected)
