"""Awkward but legitimate input, and the answer that it must get."""

import numpy as np
import pandas as pd
import pytest

from gpuboost import Dataset, GPUBoostClassifier, GPUBoostRanker, GPUBoostRegressor, cv, train
from gpuboost.callbacks import Checkpoint, LearningRateSchedule
from gpuboost.objectives import OBJECTIVES
from tests.support.helpers import assert_same_model, fit, make_table
from tests.support.losses import rows_for

QUICK = {"n_estimators": 40, "learning_rate": 0.3, "max_depth": 4}
# Below and above the size at which the defaults hold rows out.
SETTINGS = pytest.mark.parametrize(("n_rows", "params"), [(1000, QUICK), (300, {}), (2000, {})], ids=str)


def regress(X, y, weight=None, **params):
    return GPUBoostRegressor(n_jobs=1, **params).fit(X, y, weight)


def smooth_table(n_rows):
    X = np.random.default_rng(1).normal(size=(n_rows, 3))
    return X, X[:, 0] - 2 * (X[:, 2] < 0)


def unexplained(predicted, y):
    return np.mean((predicted - y) ** 2) / np.var(y)


@SETTINGS
@pytest.mark.parametrize(
    ("first", "dtype"),
    [(20180131, "i4"), (4_000_000_000, "u4"), (2**53 - 8, "u8"), (-(2**53), "i8")],
)
def test_neighbouring_integers_are_told_apart(first, dtype, n_rows, params):
    steps = np.arange(n_rows) % 6
    frame = pd.DataFrame({"id": (first + steps).astype(dtype), "narrow": np.float32(1)})

    for X in (frame, frame[["id"]].to_numpy()):
        np.testing.assert_allclose(regress(X, steps % 2, **params).predict(X), steps % 2, atol=0.05)


@SETTINGS
@pytest.mark.parametrize(("scale", "offset"), [(1e-25, 0), (1e25, 0), (1, -1.7e12)])
@pytest.mark.parametrize("objective", ["reg:squarederror", "reg:absoluteerror"])
@pytest.mark.slow
def test_the_scale_and_level_of_the_target_do_not_matter(objective, scale, offset, n_rows, params):
    X, y = smooth_table(n_rows)

    predicted = regress(X, y * scale + offset, objective=objective, **params).predict(X)

    assert unexplained((predicted - offset) / scale, y) < 0.03


@SETTINGS
@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_the_scale_of_a_feature_does_not_matter(scale, n_rows, params):
    X, y = smooth_table(n_rows)

    assert unexplained(regress(X * scale, y, **params).predict(X * scale), y) < 0.02


@pytest.mark.parametrize("outlier", [1e9, -1e12])
def test_one_huge_label_does_not_drown_the_others(outlier):
    X, y = smooth_table(1500)
    X[:, 1] = 0
    X[:30], y[0] = [0, 1, 0], outlier

    predicted = regress(X, y, **QUICK | {"n_estimators": 200}).predict(X)

    assert unexplained(predicted[30:], y[30:]) < 0.05


@SETTINGS
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("total", [1, 1e-20, 1e20])
@pytest.mark.slow
def test_weights_of_any_total_learn(total, n_classes, n_rows, params):
    X, signal = smooth_table(n_rows)
    y = np.digitize(signal, [-1, 0][: n_classes - 1])

    model = GPUBoostClassifier(n_jobs=1, **params).fit(X, y, np.full(n_rows, total / n_rows))

    assert model.score(X, y) > 0.97


@pytest.mark.parametrize("params", [{"n_estimators": 100}, {}], ids=str)
def test_a_rare_class_beats_its_base_rate_on_new_rows(params):
    rng = np.random.default_rng(2)
    X, new = rng.random((2, 100_000, 3))
    y = np.isin(np.arange(100_000), np.flatnonzero(X[:, 1] < 0.04)[:16])
    truth = np.where(new[:, 1] < 0.04, 16 / 4000, 0)

    shares = GPUBoostClassifier(n_jobs=1, **params).fit(X, y).predict_proba(new)[:, 1]

    loss, base_loss = (-np.mean(truth * np.log(p) + (1 - truth) * np.log1p(-p)) for p in (shares, y.mean()))
    assert loss < base_loss


@SETTINGS
def test_constant_columns_predict_the_mean(n_rows, params):
    X, y = np.tile([7, np.nan, np.inf], (n_rows, 1)), smooth_table(n_rows)[1]

    np.testing.assert_allclose(regress(X, y, **params).predict([[0, 0, 0]]), y.mean(), atol=0.02)


@SETTINGS
@pytest.mark.parametrize("n_values", [1, 5, 10**6])
def test_where_only_missingness_matters_any_new_value_is_present(n_values, n_rows, params):
    is_missing = np.arange(n_rows) % 3 == 0
    X = np.where(is_missing, np.nan, np.random.default_rng(0).integers(0, n_values, n_rows))[:, None]

    predicted = regress(X, 10 * is_missing, **params).predict([[1e300], [np.inf], [-1e300], [-np.inf], [np.nan]])

    np.testing.assert_allclose(predicted, [0, 0, 0, 0, 10], atol=0.05)


@pytest.mark.parametrize("params", [QUICK, QUICK | {"subsample": 0.5, "early_stopping_rounds": 3}, {}], ids=str)
def test_rows_of_weight_0_are_as_if_dropped_at_50000_rows(params):
    X, y = make_table(50_000, 3, missing=0.05)
    weights = np.random.default_rng(0).choice([0, 0.3, 2], len(y))
    kept = weights > 0
    X[~kept] *= 1e6
    y[~kept] = 1e35

    assert_same_model(fit(X, y, weights, n_jobs=1, **params), fit(X[kept], y[kept], weights[kept], n_jobs=1, **params))


@pytest.mark.parametrize("estimator", [GPUBoostRegressor, GPUBoostClassifier, GPUBoostRanker])
@pytest.mark.parametrize("wrap", [np.array, list, pd.Series, lambda y: pd.Series(y, dtype="Int8")])
def test_nan_labels_in_an_eval_set_are_an_error(estimator, wrap):
    X, signal = make_table(40, 2)
    y, qid = (signal > 0) * 1.0, np.arange(40) // 10
    queries = {"qid": qid, "eval_qid": [qid]} if estimator is GPUBoostRanker else {}

    with pytest.raises(ValueError, match=r"eval_set.*NaN"):
        estimator(n_estimators=1).fit(X, y, eval_set=[(X, wrap([*y[1:], np.nan]))], **queries)


@SETTINGS
@pytest.mark.parametrize("absent", [0, 1, 2])
def test_a_training_fold_may_lack_a_class(absent, n_rows, params):
    X, signal = smooth_table(n_rows)
    y = np.digitize(signal, [-1, 0])
    kept, held = np.flatnonzero(y != absent), np.flatnonzero(y == absent)

    model = GPUBoostClassifier(n_jobs=1, **params).fit(X[kept], y[kept])
    result = cv(Dataset(X, y), [(kept, held)], objective="multi:softprob", n_jobs=1, **params)

    assert model.classes_.tolist() == sorted({0, 1, 2} - {absent})
    assert model.score(X[kept], y[kept]) > 0.97
    assert np.isfinite(result.mean["mlogloss"]).all()
    assert result.predictions[held, absent].max() < 0.01


@pytest.mark.parametrize("params", [{}, {"early_stopping_rounds": 3}], ids=str)
def test_a_class_of_one_row_survives_a_hold_out(params):
    X, signal = smooth_table(1200)
    y = np.where(np.arange(1200) == 5, "rare", np.where(signal > -1, "high", "low"))

    model = GPUBoostClassifier(n_jobs=1, **params).fit(X, y)

    assert model.predict_proba(X).shape == (1200, 3)
    assert model.score(X, y) > 0.97


def test_callbacks_serve_a_second_fit_as_they_did_the_first(tmp_path):
    callbacks = [LearningRateSchedule([0.5, 0.2, 0.1]), Checkpoint(tmp_path / "m.json", 4)]
    X, y = make_table(200, 2)

    first, saved = fit(X, y, n_estimators=6, callbacks=callbacks), (tmp_path / "m.json").read_bytes()
    fit(X, -y, n_estimators=9, callbacks=callbacks)

    assert_same_model(fit(X, y, n_estimators=6, callbacks=callbacks), first)
    assert (tmp_path / "m.json").read_bytes() == saved


def test_no_rows_give_empty_results_from_every_method():
    frame = pd.DataFrame({"town": ["a", "b", "c"] * 9, "at": pd.Timestamp(0), "x": pd.array(range(27))})
    model = GPUBoostClassifier(n_estimators=2).fit(frame, frame["town"])

    for X in (frame[:0], pd.DataFrame(columns=frame.columns), np.empty((0, 3))):
        results = [method(X) for method in (model.predict, model.predict_proba, model.decision_function, model.apply)]
        assert [result.shape for result in results] == [(0,), (0, 3), (0, 3), (0, 6)]


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_every_objective_learns_from_missing_and_infinite_values_under_light_weights(objective):
    groups = np.random.default_rng(0).integers(0, 4, 300)
    X, signal = np.array([-np.inf, 1, np.nan, np.inf])[groups, None], np.array([-2.0, 2, -2, 2])[groups]
    data = Dataset(X, weight=np.full(300, 1 / 300), **rows_for(objective, signal))

    margins = train(data, objective=objective, n_jobs=1).predict_outputs(X, output_margin=True)[:, -1]

    margins *= -1 if objective == "survival:cox" else 1  # a high hazard is a short time
    assert margins[signal > 0].min() > margins[signal < 0].max()
