"""The softmax step: how fast it learns, where it stays stable, and which Hessian a fit takes."""

import pickle

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import log_loss

from gpuboost import Booster, Dataset, GPUBoostClassifier, train
from gpuboost.callbacks import Callback, LearningRateSchedule
from tests.support.helpers import assert_same_model, assert_same_trees, fit, labels_for, make_table
from tests.support.paths import CHECKOUT

SOFTMAX = {"objective": "multi:softprob", "n_jobs": 1}
X, SIGNAL = make_table(300, 3)
Y = labels_for("multi:softprob", SIGNAL)
# Version 0.1.0 saved this after GPUBoostClassifier(n_estimators=4, max_depth=2).fit(X, Y). Never regenerate it.
SAVED_BY_0_1_0 = CHECKOUT / "tests/version_1" / "model_softmax_0_1_0.json"


def confused_in_pairs(n_classes):
    """Large leaves in which two classes compete. Both step at once, so the diagonal overshoots the most."""
    rng = np.random.default_rng(0)
    pair, tilt = rng.integers(0, n_classes // 2, 5000), rng.integers(0, 5, 5000)
    return np.column_stack([pair, tilt]), 2 * pair + (rng.random(5000) < 0.5 + 0.11 * tilt)


def with_rare_classes():
    X, signal = make_table(5000, 3)
    return X, np.concatenate([[2, 3, 3], [4] * 10, signal[13:] > 0])


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.7, 1])
@pytest.mark.parametrize("table", [*map(confused_in_pairs, (2, 10, 20, 100)), with_rare_classes()])
def test_training_loss_falls_in_every_round_with_no_penalty(table, rate):
    data, bare = Dataset(*table), {"reg_lambda": 0, "min_child_weight": 0}

    booster = train(data, eval_set={"own": data}, n_estimators=12, learning_rate=rate, **SOFTMAX, **bare)

    losses = booster.evals_result()["own"]["mlogloss"]
    assert np.diff(losses).max() < 2e-3
    assert losses[-1] < losses[0] + 1e-6


def test_a_round_learns_at_least_as_much_as_lightgbms():
    lightgbm = pytest.importorskip("lightgbm")
    X, signal = make_table(6000, 4)
    y = np.digitize(signal, [-1.5, -0.5, 0, 0.5, 1.5])
    shared = {"n_estimators": 12, "learning_rate": 0.1, "max_depth": 4, "reg_lambda": 1, "min_child_weight": 1}

    ours = GPUBoostClassifier(**shared, n_jobs=1).fit(X[:4000], y[:4000])

    theirs = lightgbm.LGBMClassifier(**shared, min_child_samples=1, n_jobs=1, verbose=-1).fit(X[:4000], y[:4000])
    assert log_loss(y[4000:], ours.predict_proba(X[4000:])) <= log_loss(y[4000:], theirs.predict_proba(X[4000:]))


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({}, "diagonal"),
        ({"learning_rate": 0.5}, "diagonal"),
        ({"learning_rate": 0.51}, "residual"),
        ({"learning_rate": 1, "softmax_hessian": "diagonal"}, "diagonal"),
        ({"callbacks": [Callback(), LearningRateSchedule([0.5, 0.1])]}, "diagonal"),
        ({"callbacks": [LearningRateSchedule([0.1, 0.9])]}, "residual"),
        ({"callbacks": [LearningRateSchedule(lambda _: 0.1)]}, "residual"),
    ],
)
def test_the_highest_rate_chooses_the_hessian_and_the_model_records_it(params, expected):
    booster = fit(X, Y, n_estimators=2, **SOFTMAX | params)

    assert booster.params["softmax_hessian"] == expected
    assert_same_trees(booster, fit(X, Y, n_estimators=2, **SOFTMAX | params | {"softmax_hessian": expected}))


@pytest.mark.parametrize(("first", "expected"), [(None, "residual"), ("diagonal", "diagonal")])
def test_continuing_at_a_high_rate_changes_only_a_hessian_that_was_unset(first, expected):
    start = fit(X, Y, n_estimators=2, softmax_hessian=first, **SOFTMAX)

    assert train(Dataset(X, Y), init_model=start, learning_rate=1).params["softmax_hessian"] == expected


def test_a_custom_objective_continues_a_softmax_model():
    def objective(y, margins):
        return softmax(margins, axis=1) - np.eye(3)[y.astype(int)], 1.0

    start = fit(X, Y, n_estimators=2, learning_rate=1, **SOFTMAX)

    assert train(Dataset(X, Y), init_model=start, objective=objective).n_rounds == 4


def test_other_objectives_refuse_the_parameter():
    with pytest.raises(ValueError, match="softmax_hessian goes only with multi:softprob"):
        fit(X, SIGNAL, softmax_hessian="residual")


@pytest.mark.parametrize("hessian", ["diagonal", "residual", "doubled"])
def test_both_devices_grow_and_replay_the_same_trees(hessian, cuda):
    params = SOFTMAX | {"n_estimators": 2, "max_depth": 2, "softmax_hessian": hessian, "base_score": [-4, 0, 0]}

    booster = fit(X, Y, **params)

    assert_same_model(booster, fit(X, Y, device="cuda", **params))
    assert booster.diagnose(X, Y, refit=False).n_foreign_trees == 0


def test_a_model_of_version_0_1_0_keeps_its_hessian():
    old, params = Booster.load(SAVED_BY_0_1_0), SOFTMAX | {"max_depth": 2, "softmax_hessian": "doubled"}
    twin = fit(X, Y, n_estimators=4, **params)

    np.testing.assert_array_equal(old.predict(X), twin.predict(X))
    continued = train(Dataset(X, Y), init_model=old, n_estimators=4)
    np.testing.assert_array_equal(continued.predict(X), fit(X, Y, n_estimators=8, **params).predict(X))
    assert old.diagnose(X, Y, refit=False).n_foreign_trees == 0
    np.testing.assert_array_equal(*(model.compress(X, Y).predict(X) for model in (old, twin)))


def test_an_estimator_pickled_before_the_parameter_existed_leaves_it_unset():
    model = GPUBoostClassifier(n_estimators=2)
    del model.softmax_hessian

    assert pickle.loads(pickle.dumps(model)).get_params()["softmax_hessian"] is None
