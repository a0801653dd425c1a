"""The regressor, the classifier and the ranker, as scikit-learn estimators."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.model_selection import GridSearchCV
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuboost import Dataset, GPUBoostClassifier, GPUBoostRegressor, train
from tests.support.helpers import assert_same_model, fit, make_table

X, SIGNAL = make_table(300, 3)
FRAME = pd.DataFrame(X, columns=["age", "größe <年>", 'a "b"'])


@parametrize_with_checks(
    [GPUBoostRegressor(n_estimators=30, device="cpu"), GPUBoostClassifier(n_estimators=30, device="cpu")]
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "classes",
    [
        np.array([False, True]),
        np.array([-1, 1]),
        np.array([2**62, 2**62 + 1, 2**62 + 2]),
        np.array([1.0, 5.0, 9.0], "f4"),
        np.array(["größe", "ham", "spam"]),
        np.array(["ham", "spam"], object),
        np.array([b"a", b"\xff"]),
        np.array(["2020-01-01", "2021-01-01"], "M8[D]"),
    ],
    ids=str,
)
def test_any_labels_come_back_as_they_went_in(classes, tmp_path):
    y = classes[np.digitize(X[:, 0], [0, 0.8][: len(classes) - 1])]

    GPUBoostClassifier(n_estimators=20).fit(X, y).save_model(tmp_path / "m.json")
    model = GPUBoostClassifier().load_model(tmp_path / "m.json")

    np.testing.assert_array_equal(model.classes_, classes, strict=True)
    assert np.mean(model.predict(X) == y) > 0.98
    np.testing.assert_array_equal(classes[model.predict_proba(X).argmax(axis=1)], model.predict(X), strict=True)
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1)


@pytest.mark.parametrize(
    "y",
    [
        np.array(["ham", "spam"], "T")[(X[:, 0] > 0) * 1],
        pd.cut(pd.Series(X[:, 0]), [-9, 0, 9]),
        pd.Series(pd.to_datetime((X[:, 0] > 0) * 1, unit="D", utc=True)).dt.tz_convert("Europe/Paris"),
    ],
    ids=["variable-width text", "intervals", "zoned times"],
)
def test_labels_that_are_python_objects(y):
    model = GPUBoostClassifier(n_estimators=20).fit(X, y)

    assert model.score(X, y) == np.mean(model.predict(X) == np.asarray(y, object)) > 0.98


def test_a_column_of_nothing_but_nulls_is_missing():
    model = GPUBoostRegressor(n_estimators=3).fit(FRAME, SIGNAL)

    assert model.predict(FRAME[:1].assign(age=None)) == model.predict(FRAME[:1].assign(age=np.nan))


def test_a_class_with_no_weight_is_absent():
    y = np.digitize(SIGNAL, [-1, 1])

    model = GPUBoostClassifier(n_estimators=3).fit(X, y, sample_weight=y != 2)

    assert model.classes_.tolist() == [0, 1]
    assert_same_model(model.booster_, GPUBoostClassifier(n_estimators=3).fit(X[y != 2], y[y != 2]).booster_)


def test_softmax_takes_two_classes_and_can_predict_the_class():
    model = GPUBoostClassifier(n_estimators=5, objective="multi:softmax").fit(X, SIGNAL > 0)

    assert model.predict_proba(X).shape == (300, 2)
    np.testing.assert_array_equal(model.booster_.predict(X), model.predict(X))


def test_the_estimator_and_train_give_the_same_model():
    params = {"n_estimators": 4, "max_bin": 20, "colsample_bytree": 0.7, "random_state": 3}

    assert_same_model(GPUBoostRegressor(**params).fit(X, SIGNAL).booster_, fit(X, SIGNAL, **params))


def test_the_model_records_what_was_chosen_and_that_reproduces_it():
    booster = GPUBoostClassifier(n_estimators=3).fit(X, SIGNAL > 0).booster_

    assert booster.params["objective"] == "binary:logistic"
    assert booster.params["base_score"] == pytest.approx(np.mean(SIGNAL > 0))
    assert_same_model(train(Dataset(X, SIGNAL > 0), **booster.params), booster)


def test_pickle_and_clone():
    model = GPUBoostClassifier(n_estimators=3, max_depth=2).fit(FRAME, SIGNAL > 0)
    expected = model.predict_proba(FRAME)

    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(FRAME), expected)
    np.testing.assert_array_equal(clone(model).fit(FRAME, SIGNAL > 0).predict_proba(FRAME), expected)


@pytest.mark.slow
def test_a_grid_search_over_processes_on_real_data():
    search = GridSearchCV(GPUBoostClassifier(device="cpu"), {"max_depth": [1, 3]}, n_jobs=2, cv=3)

    assert search.fit(*load_wine(return_X_y=True)).best_score_ > 0.9


def test_columns_match_by_name():
    model = GPUBoostRegressor(n_estimators=3).fit(FRAME, SIGNAL)

    assert model.feature_names_in_.tolist() == list(FRAME)
    assert set(model.trees_to_dataframe()["Feature"]) == {*FRAME, "Leaf"}
    np.testing.assert_array_equal(model.predict(FRAME.iloc[:, ::-1].assign(note="x")), model.predict(X))
    with pytest.raises(ValueError, match="age"):
        model.predict(FRAME.rename(columns={"age": "zip"}))
    assert not hasattr(model.fit(X, SIGNAL), "feature_names_in_")


WHOLE = np.where(np.arange(900).reshape(300, 3) % 7, (X * 9).round(), np.nan)


@pytest.mark.parametrize(
    "table",
    [
        WHOLE.tolist(),
        WHOLE.astype("f2"),
        WHOLE.astype(">f8"),
        WHOLE.astype(np.longdouble),
        np.where(np.isnan(WHOLE), None, WHOLE),
        np.asfortranarray(WHOLE),
        WHOLE[::-1].copy()[::-1],
        np.ma.masked_equal(np.nan_to_num(WHOLE, nan=99).astype(int), 99),
        pd.DataFrame(WHOLE),
        pd.DataFrame(WHOLE).astype("Float32"),
        pd.DataFrame(WHOLE).astype({0: "Int8", 1: "Float64"}),
    ],
    ids=range(11),
)
def test_the_same_values_give_the_same_model_in_any_container(device, table):
    booster = fit(table, SIGNAL, device=device, n_estimators=2)

    assert_same_model(booster, fit(WHOLE, SIGNAL, n_estimators=2))
    np.testing.assert_array_equal(booster.predict(table), booster.predict(WHOLE))


def test_a_dataset_does_not_see_later_changes_to_its_inputs():
    inputs = X.copy(), SIGNAL.copy(), np.linspace(1, 2, 300)
    expected, data = fit(*inputs, n_estimators=2), Dataset(*inputs)

    for array in inputs:
        array[:] = 0

    assert_same_model(train(data, n_estimators=2), expected)


def test_predicting_no_rows_gives_the_right_shape():
    model = GPUBoostClassifier(n_estimators=1).fit(X, SIGNAL > 0)

    assert (model.predict(X[:0]).shape, model.predict_proba(X[:0]).shape) == ((0,), (0, 2))


@pytest.mark.parametrize("class_weight", ["balanced", {"rare": 7.5}])
def test_class_weight_equals_the_same_sample_weights(class_weight):
    y = np.where(SIGNAL > 1.5, "rare", "common")

    model = GPUBoostClassifier(n_estimators=5, class_weight=class_weight).fit(X, y)

    expected = GPUBoostClassifier(n_estimators=5).fit(X, y, compute_sample_weight(class_weight, y))
    np.testing.assert_allclose(model.predict_proba(X), expected.predict_proba(X), rtol=1e-6)
    with pytest.raises(ValueError, match="raer"):
        GPUBoostClassifier(class_weight={"raer": 2}).fit(X, y)


def test_each_target_is_fitted_as_if_alone_on_its_known_rows(device):
    # The targets' sizes are too far apart to share a fixed-point scale.
    rows, signal = make_table(300, 3, levels=5)
    y = np.column_stack([signal * 1e9, np.where(np.arange(300) % 3, rows[:, 1] * 1e-6, np.nan)])
    model = GPUBoostRegressor(n_estimators=3, max_depth=3, device=device)

    together = clone(model).fit(rows, y)

    for column, predicted in zip(y.T, together.predict(rows).T, strict=True):
        known = ~np.isnan(column)
        np.testing.assert_array_equal(predicted, model.fit(rows[known], column[known]).predict(rows))
    assert 0.3 < together.score(rows, y) < 1


def test_several_labels_a_row(device, tmp_path):
    truth = np.column_stack([X[:, 0] > 0, X[:, 1] > 1]).astype(int)
    y = np.where(np.random.default_rng(0).random(truth.shape) < 0.3, np.nan, truth)

    GPUBoostClassifier(n_estimators=4, learning_rate=1, device=device).fit(X, y).save_model(tmp_path / "m.json")
    model = GPUBoostClassifier().load_model(tmp_path / "m.json")

    assert (model.predict(X) == truth).mean() > 0.98
    np.testing.assert_array_equal(model.predict_proba(X) > 0.5, model.decision_function(X) > 0)
    assert model.score(X, y) > 0.98
    with pytest.raises(ValueError, match="0, 1 or NaN"):
        model.fit(X, truth * 2)


@pytest.mark.parametrize(
    ("params", "y"),
    [
        ({"objective": "survival:cox"}, np.exp(-SIGNAL)),
        ({"objective": "survival:aft"}, np.c_[np.exp(SIGNAL), np.where(SIGNAL > 1, np.inf, np.exp(SIGNAL))]),
        ({"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]}, SIGNAL),
        ({}, pd.DataFrame({"a": SIGNAL, "b": np.where(SIGNAL > 1, np.nan, X[:, 0])}).astype("Float64")),
    ],
    ids=["cox", "aft", "quantiles", "nullable targets"],
)
def test_a_search_by_score_prefers_the_better_model(params, y):
    search = GridSearchCV(
        GPUBoostRegressor(max_depth=2, **params), {"n_estimators": [1, 20]}, cv=2, error_score="raise"
    )

    assert search.fit(X, y).best_params_ == {"n_estimators": 20}


def test_balanced_class_weights_stay_balanced_in_a_file(tmp_path):
    GPUBoostClassifier(n_estimators=1, class_weight="balanced").fit(X, SIGNAL > 1).save_model(tmp_path / "m.json")

    assert GPUBoostClassifier().load_model(tmp_path / "m.json").class_weight == "balanced"
