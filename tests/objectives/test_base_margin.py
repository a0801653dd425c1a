"""A fit with `base_margin` starts from the best constant on top of it."""

import numpy as np
import pytest
from sklearn.metrics import r2_score

from gpuboost import Booster, Dataset, EvalSet, GPUBoostClassifier, GPUBoostRegressor, train
from tests.support.helpers import assert_same_model
from tests.support.partitioned_fits import assert_shared_fit_is_the_same

RNG = np.random.default_rng(0)
X, PEOPLE, WEIGHTS = RNG.normal(size=(400, 2)), RNG.uniform(1e4, 1e6, 400), RNG.integers(1, 4, 400)
OFFSETS, COUNTS = np.log(PEOPLE), RNG.poisson(PEOPLE * 2e-5 * np.exp(X[:, 0] / 2))
POISSON = {"objective": "count:poisson", "n_jobs": 1}


def start(y, offsets, **params):
    return train(Dataset(X, y, WEIGHTS, base_margin=offsets), n_estimators=0, **params).predict(X, base_margin=offsets)


@pytest.mark.parametrize(
    ("objective", "y"),
    [
        ("count:poisson", COUNTS),
        ("reg:squarederror", COUNTS + 1e4),
        ("binary:logistic", COUNTS > 20),
        (lambda y, margin: (margin - y, 1), COUNTS),
    ],
)
def test_the_start_predicts_the_right_total(objective, y):
    assert start(y, OFFSETS, objective=objective) @ WEIGHTS == pytest.approx(y @ WEIGHTS, rel=1e-5)


def test_the_start_predicts_each_class_as_often_as_it_comes():
    labels = np.digitize(COUNTS, [4, 30])

    shares = start(labels, np.c_[OFFSETS, 3 * X], objective="multi:softprob")

    np.testing.assert_allclose(WEIGHTS @ shares, np.bincount(labels, WEIGHTS), rtol=1e-4)


def test_quantiles_start_from_those_of_the_residuals():
    predicted = start(COUNTS, np.c_[OFFSETS, OFFSETS], objective="reg:quantileerror", quantile_alpha=[0.2, 0.9])

    np.testing.assert_allclose(np.average(COUNTS[:, None] < predicted, 0, WEIGHTS), [0.2, 0.9], atol=0.005)


def test_every_path_adds_the_constant(tmp_path):
    model = GPUBoostRegressor(n_estimators=6, eval_metric="rmse", **POISSON)
    model.fit(X, COUNTS, base_margin=OFFSETS, eval_set=[EvalSet(X, COUNTS, base_margin=OFFSETS)])
    model.save_model(tmp_path / "m.json")
    predicted, early = model.predict(X, base_margin=OFFSETS), model.predict(X, True, iteration_range=(0, 2)) + OFFSETS

    assert predicted.sum() == pytest.approx(COUNTS.sum(), rel=0.02)
    assert model.score(X, COUNTS, base_margin=OFFSETS) == pytest.approx(r2_score(COUNTS, predicted))
    assert model.evals_result()["validation_0"]["rmse"][-1] == pytest.approx(np.mean((predicted - COUNTS) ** 2) ** 0.5)
    np.testing.assert_allclose(model.predict(X) * PEOPLE, predicted)
    np.testing.assert_allclose(model.predict(X, base_margin=early, iteration_range=(2, 0)), predicted)
    np.testing.assert_allclose(model.shap_values(X, base_margin=OFFSETS).sum(axis=1), np.log(predicted), atol=1e-9)
    np.testing.assert_array_equal(Booster.load(tmp_path / "m.json").predict(X, base_margin=OFFSETS), predicted)


def test_a_classifier_scores_with_its_offsets():
    model = GPUBoostClassifier(n_estimators=0).fit(X[:, :1], X[:, 1] > 0, base_margin=9 * X[:, 1] + 5)

    assert model.score(X[:, :1], X[:, 1] > 0, base_margin=9 * X[:, 1] + 5) > 0.95


def test_the_constant_is_the_same_on_every_device_and_in_a_continued_fit(device):
    data = Dataset(X, COUNTS, base_margin=OFFSETS, device=device)

    continued = train(
        data, n_estimators=1, device=device, init_model=train(data, n_estimators=1, device=device, **POISSON)
    )

    assert_same_model(
        continued, train(Dataset(X, COUNTS, base_margin=OFFSETS), n_estimators=2, device="cpu", **POISSON)
    )


@pytest.mark.parametrize("objective", ["count:poisson", "reg:absoluteerror"])
def test_workers_find_the_same_constant(objective):
    estimator = GPUBoostRegressor(n_estimators=2, objective=objective, n_jobs=1)

    assert_shared_fit_is_the_same(estimator, (X, COUNTS, WEIGHTS, None, OFFSETS))
