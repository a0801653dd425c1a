"""Columns and metric functions that are easily taken for something else."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.metrics import f1_score, mean_absolute_error, r2_score

from gpuboost import Dataset, GPUBoostClassifier, GPUBoostRegressor

DAYS = pd.date_range("2024-01-01", periods=60)


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%Y-%m-%dT%H:%M:%SZ", "%d.%m.%Y", "%m/%d/%y %H:%M", "%b %d, %Y"])
def test_dates_as_text_are_refused_unless_declared(form):
    X = pd.DataFrame({"sold": [*DAYS.strftime(form), "unknown"]})

    with pytest.raises(ValueError, match=r"'sold' holds dates as text.*to_datetime.*categorical_features"):
        Dataset(X, np.arange(61))
    assert len(Dataset(X, np.arange(61), categorical_features=["sold"]).categories[0]) == 61


@pytest.mark.parametrize("form", ["1.2.{}", "10.0.0.{}", "12-34-{:02}", "2024-{:04}-7"])
def test_codes_with_separators_stay_categories(form):
    X = pd.DataFrame({"code": list(map(form.format, range(60)))})

    assert len(Dataset(X, np.arange(60)).categories[0]) == 60


def test_sparse_ids_that_float64_would_round_are_refused():
    X = scipy.sparse.csr_array(np.array([[1, 2**60], [2, 2**60 + 1]]))

    with pytest.raises(ValueError, match="column 1 holds IDs beyond"):
        GPUBoostRegressor(categorical_features=[1]).fit(X, [0, 1])
    assert Dataset(X, [0, 1], categorical_features=[0]).categories[0].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("metric", "best"),
    [
        (lambda y, p: mean_absolute_error(y, p), min),
        (lambda y_true, y_pred: r2_score(y_true, y_pred), max),
        (lambda y, p: 1 - r2_score(y, p), min),
    ],
)
def test_a_wrapped_metric_gets_predictions_and_its_direction(metric, best):
    X = np.random.default_rng(0).normal(size=(300, 2))
    y = np.exp(6 + X[:, 0] / 2)
    model = GPUBoostRegressor(objective="reg:gamma", n_estimators=20, eval_metric=metric, early_stopping_rounds=3)

    model.fit(X, y, eval_set=[(X, y)])

    assert model.best_iteration == 19
    assert model.best_score == best(model.evals_result()["validation_0"]["<lambda>"])
    assert model.best_score == pytest.approx(metric(y, model.predict(X)))


def test_a_wrapped_score_of_several_classes_is_maximised():
    X = np.random.default_rng(0).normal(size=(300, 2))
    y = np.digitize(X.sum(axis=1), [-0.5, 0.5])
    model = GPUBoostClassifier(n_estimators=20, max_depth=2, early_stopping_rounds=5)

    model.set_params(eval_metric=lambda y, p: f1_score(y, p.argmax(axis=1), average="macro"))
    scores = model.fit(X, y, eval_set=[(X, y)]).evals_result()["validation_0"]["<lambda>"]

    assert model.best_score == max(scores) > scores[0]
