"""The estimators inside scikit-learn's tools, with default parameters and with text columns."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuboost import GPUBoostClassifier, GPUBoostRanker, GPUBoostRegressor

RNG = np.random.default_rng(0)
EFFECTS = {"Lima": 0.0, "Oslo": 4.0, "Pune": 1.0}
FRAME = pd.DataFrame({"town": RNG.choice(list(EFFECTS), 600), "x": RNG.random(600), "noise": RNG.random(600)})
Y = FRAME["town"].map(EFFECTS).to_numpy(float) + 2 * FRAME["x"].to_numpy()
LABELS = np.where(Y > 2, "high", "low")
QUICK = {"n_estimators": 40, "learning_rate": 0.3, "max_depth": 2, "n_jobs": 1}


@parametrize_with_checks([GPUBoostRegressor(), GPUBoostClassifier()])
def test_conventions_hold_with_default_parameters(estimator, check):
    check(estimator)


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_a_pipeline_may_pass_text_through(output):
    scale = make_column_transformer((StandardScaler(), ["x"]), remainder="passthrough").set_output(transform=output)

    assert make_pipeline(scale, GPUBoostRegressor(**QUICK)).fit(FRAME, Y).score(FRAME, Y) > 0.99


def test_a_search_over_processes_scores_as_one_in_turn():
    pipeline, grid = make_pipeline(GPUBoostClassifier(**QUICK)), {"gpuboostclassifier__n_estimators": [1, 20]}

    searches = [GridSearchCV(pipeline, grid, cv=2, scoring="neg_log_loss", n_jobs=n).fit(FRAME, LABELS) for n in (1, 2)]

    np.testing.assert_array_equal(*(search.cv_results_["mean_test_score"] for search in searches))
    assert searches[1].best_index_ == 1


@pytest.mark.parametrize("method", ["sigmoid", "isotonic"])
@pytest.mark.parametrize("y", [LABELS, np.digitize(Y, [2, 4])], ids=["two classes", "three"])
def test_calibration(method, y):
    model = CalibratedClassifierCV(GPUBoostClassifier(**QUICK), method=method, cv=3).fit(FRAME, y)

    assert model.predict_proba(FRAME)[np.arange(600), np.searchsorted(model.classes_, y)].mean() > 0.9


@pytest.mark.parametrize("dtype", ["str", "category", object])
def test_partial_dependence_recovers_the_effects(dtype):
    frame = FRAME.astype({"town": dtype})
    model = GPUBoostRegressor(**QUICK).fit(frame, Y)

    by_town = partial_dependence(model, frame, ["town"], categorical_features=["town"])["average"][0]
    by_x = partial_dependence(model, frame, ["x"], grid_resolution=5)

    np.testing.assert_allclose(by_town - by_town[0], list(EFFECTS.values()), atol=0.05)
    np.testing.assert_allclose(np.diff(by_x["average"][0]), 2 * np.diff(by_x["grid_values"][0]), atol=0.1)


def test_permutation_importance_ranks_the_columns():
    model = GPUBoostClassifier(**QUICK).fit(FRAME, LABELS)

    town, x, noise = permutation_importance(model, FRAME, LABELS, n_repeats=2, random_state=0).importances_mean

    assert town > x > 0.05 > noise


def test_a_search_routes_queries_to_the_ranker():
    with sklearn.config_context(enable_metadata_routing=True):
        ranker = GPUBoostRanker(**QUICK).set_fit_request(qid=True).set_score_request(qid=True)
        search = GridSearchCV(ranker, {"n_estimators": [0, 20]}, cv=2).fit(FRAME, Y.round(), qid=np.arange(600) // 10)

    assert search.best_params_ == {"n_estimators": 20}
    assert search.best_score_ > 0.98
