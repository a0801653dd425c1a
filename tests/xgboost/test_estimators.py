"""The emulation's scikit-learn estimators."""

import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss, mean_absolute_error
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.utils.estimator_checks import check_estimator

import gpuboost.xgboost as xgb
from tests.support.xgboost_emulation import GRADE, IS_HIGH, QID, SIGNAL, WEIGHT, X, make_frame

FEW = {"n_estimators": 4, "max_depth": 3, "n_jobs": 1}


def weighted_squares(y_true, y_pred, sample_weight=None):
    return sample_weight * (y_pred - y_true), sample_weight


CASES = {
    "regressor": ("XGBRegressor", SIGNAL, {"eval_metric": mean_absolute_error}),
    "custom": ("XGBRegressor", SIGNAL, {"objective": weighted_squares}),
    "binary": ("XGBClassifier", IS_HIGH, {"eval_metric": ["auc", log_loss], "min_split_loss": 2}),
    "classes": ("XGBClassifier", GRADE, {}),
    "softmax": ("XGBClassifier", GRADE, {"objective": "multi:softmax"}),
    "labels": ("XGBClassifier", np.column_stack([IS_HIGH, GRADE == 1]), {"importance_type": "weight"}),
    "forest": ("XGBRFClassifier", IS_HIGH, {"subsample": 1, "colsample_bynode": 1}),
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", CASES)
def test_an_estimator_answers_as_xgboosts_does(name, tmp_path):
    real, (kind, y, params) = pytest.importorskip("xgboost"), CASES[name]
    options = {"sample_weight": WEIGHT, "eval_set": [(X, y)], "verbose": False}

    ours, theirs = (getattr(it, kind)(**FEW, **params).fit(X, y, **options) for it in (xgb, real))
    ours.save_model(tmp_path / "model.json")
    (loaded := getattr(xgb, kind)()).load_model(tmp_path / "model.json")

    for method in {"predict", "predict_proba"} & set(dir(theirs)):
        np.testing.assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-5, strict=True)
        for other in loaded, pickle.loads(pickle.dumps(ours)):
            np.testing.assert_array_equal(getattr(other, method)(X), getattr(ours, method)(X))
    for attribute in "feature_importances_", "intercept_", "n_features_in_":
        np.testing.assert_allclose(getattr(ours, attribute), getattr(theirs, attribute), atol=1e-5)
    assert (ours.objective, ours.apply(X).shape) == (theirs.objective, theirs.apply(X).shape)
    expected = theirs.evals_result()["validation_0"]
    assert ours.evals_result()["validation_0"] == {key: pytest.approx(it, abs=1e-4) for key, it in expected.items()}


def test_the_parameters_and_their_defaults_are_xgboosts():
    real = pytest.importorskip("xgboost")
    for kind in "XGBRegressor", "XGBClassifier", "XGBRanker":
        ours, theirs = (getattr(it, kind)(enable_categorical=True, missing=0).get_params() for it in (xgb, real))
        assert ours == theirs
        assert set(inspect.signature(getattr(xgb, kind)).parameters) == {*ours, "kwargs"}


def test_after_early_stopping_an_estimator_uses_the_best_round_and_its_booster_all():
    model = xgb.XGBRegressor(learning_rate=1, early_stopping_rounds=3, n_jobs=1)
    booster = model.fit(X[:300], SIGNAL[:300], eval_set=[(X[300:], SIGNAL[300:])], verbose=False).get_booster()

    assert booster.num_boosted_rounds() == model.best_iteration + 4
    assert model.apply(X).size == len(X) * (model.best_iteration + 1)
    np.testing.assert_array_equal(model.predict(X), booster.inplace_predict(X, (0, model.best_iteration + 1)))
    assert np.sqrt(np.mean((model.predict(X[300:]) - SIGNAL[300:]) ** 2)) == pytest.approx(model.best_score)
    assert not np.allclose(model.predict(X), booster.inplace_predict(X))


def test_a_ranker_takes_its_queries_in_three_ways():
    frame = pd.DataFrame(X, columns=list("abcde")).assign(qid=QID)
    by_column = xgb.XGBRanker(**FEW).fit(frame, GRADE, eval_set=[(frame, GRADE)], verbose=False)

    for queries in {"qid": QID}, {"group": [40] * 15}:
        np.testing.assert_array_equal(
            xgb.XGBRanker(**FEW).fit(X, GRADE, **queries).predict(X), by_column.predict(frame)
        )
    assert by_column.score(frame, GRADE) == by_column.evals_result()["validation_0"]["ndcg@32"][-1]
    assert cross_val_score(by_column, frame, GRADE, groups=QID, cv=GroupKFold(2)).min() > 0.85


def test_lazy_frames_are_collected():
    polars = pytest.importorskip("polars")
    rows, y = polars.DataFrame(X).lazy(), polars.LazyFrame({"y": GRADE})

    found = xgb.XGBClassifier(**FEW).fit(rows, y).predict_proba(rows)

    np.testing.assert_array_equal(found, xgb.XGBClassifier(**FEW).fit(X, GRADE).predict_proba(X))


def test_searches_subclasses_and_extra_keywords_work():
    class Mine(xgb.XGBRegressor):
        def __init__(self, note="plain", **kwargs):
            self.note = note
            super().__init__(**kwargs)

    frame, y = make_frame()
    search = GridSearchCV(xgb.XGBRegressor(**FEW), {"eta": [0.01, 0.5]}, cv=2).fit(frame, y)
    params = clone(Mine("odd", max_depth=2, eta=0.1)).get_params()

    assert (search.best_params_, list(search.best_estimator_.feature_names_in_)) == ({"eta": 0.5}, list(frame))
    assert (params["note"], params["max_depth"], params["eta"]) == ("odd", 2, 0.1)
    assert repr(xgb.XGBClassifier(max_depth=2)) == "XGBClassifier(max_depth=2)"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["XGBRegressor", "XGBClassifier"])
def test_scikit_learns_checks_pass_wherever_xgboost_passes_them(kind):
    def failures(library):
        results = check_estimator(getattr(library, kind)(n_estimators=8, n_jobs=1), on_fail=None, on_skip=None)
        assert len(results) > 40
        return {result["check_name"] for result in results if result["status"] == "failed"}

    assert failures(xgb) <= failures(pytest.importorskip("xgboost"))


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: xgb.XGBClassifier().fit(X, GRADE + 1), ValueError, "Invalid classes"),
        (lambda: xgb.XGBClassifier().predict(X), NotFittedError, "not fitted"),
        (lambda: xgb.XGBRanker().fit(X, GRADE), ValueError, "`group` or `qid` is required"),
        (lambda: xgb.XGBRegressor(early_stopping_rounds=2).fit(X, GRADE), ValueError, "validation dataset"),
        (lambda: xgb.XGBRegressor().fit(X, GRADE, sample_weight_eval_set=[WEIGHT]), ValueError, "has 0 sets"),
        (lambda: xgb.XGBRegressor(objective=lambda y, z: (z, z)).fit(X, GRADE, WEIGHT), ValueError, "sample_weight"),
        (lambda: xgb.XGBRegressor(booster="gblinear").fit(X, GRADE), ValueError, "not supported"),
    ],
)
def test_a_wrong_call_is_refused_with_its_cause(call, error, cause):
    with pytest.raises(error, match=cause):
        call()
