"""`cv`, against a separate fit for each fold."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit

from gpuboost import Dataset, cv, train
from tests.support.helpers import assert_same_model, fit, make_table

X, Y = make_table(300, 3, missing=0.05, levels=6)
SHORT = {"n_estimators": 3, "max_depth": 3, "learning_rate": 0.5}
PAIRS = list(KFold(3, shuffle=True, random_state=0).split(X))


def fold_of_each_row(result, X):
    """Found from whose prediction each row has."""
    return np.argmax([booster.predict(X) == result.predictions for booster in result.boosters], axis=0)


@pytest.mark.parametrize("form", ["pairs", "generator", "splitter", "numbers"])
def test_given_folds_equal_separate_fits(form):
    numbers = sum(fold * np.isin(np.arange(300), held) for fold, (_, held) in enumerate(PAIRS))
    folds = {"pairs": PAIRS, "generator": iter(PAIRS), "splitter": KFold(3, shuffle=True, random_state=0)}

    result = cv(Dataset(X, Y > 0), folds.get(form, numbers), objective="binary:logistic", **SHORT)

    for fold, (kept, held) in enumerate(PAIRS):
        expected = fit(X[kept], Y[kept] > 0, objective="binary:logistic", **SHORT)
        assert_same_model(result.boosters[fold], expected)
        np.testing.assert_array_equal(result.predictions[held], expected.predict(X[held]))
        assert result.curves["logloss"][fold, -1] == pytest.approx(log_loss(Y[held] > 0, expected.predict(X[held])))
    assert result.mean["logloss"].shape == result.std["logloss"].shape == (3,)


def test_it_bins_once(monkeypatch):
    data = Dataset(X, Y)
    monkeypatch.setattr("gpuboost.data.dataset.Cutter", None)

    assert len(cv(data, **SHORT).boosters) == 5


def test_both_devices_agree(cuda):
    labels, weight = np.digitize(Y, [-1, 1]), np.arange(300) % 4
    params = SHORT | {"objective": "multi:softprob", "class_weight": "balanced"}

    on_cpu = cv(Dataset(X, labels, weight), 2, device="cpu", **params)
    on_gpu = cv(Dataset(cuda.asarray(X), labels, weight), 2, device="cuda", **params)

    np.testing.assert_array_equal(on_gpu.predictions.get(), on_cpu.predictions)
    np.testing.assert_array_equal(on_gpu.curves["mlogloss"], on_cpu.curves["mlogloss"])
    np.testing.assert_array_equal(np.isnan(on_cpu.predictions).all(axis=1), weight == 0)


def test_folds_are_stratified_unless_asked_not_to_be():
    labels = np.arange(300) % 10 == 0

    def positives(**options):
        result = cv(Dataset(X, labels), objective="binary:logistic", **SHORT, **options)
        return [round(240 * booster.params["base_score"]) for booster in result.boosters]

    assert positives() == [24] * 5 != positives(stratified=False)


@pytest.mark.parametrize("way", ["groups", "qid", "splitter"])
def test_groups_stay_whole(way):
    groups = np.array(list("abcdefghijklmno"))[np.arange(300) % 15]
    data = Dataset(X, Y, qid=groups if way == "qid" else None)

    result = cv(data, GroupKFold(3) if way == "splitter" else 3, groups=None if way == "qid" else groups, **SHORT)

    folds = fold_of_each_row(result, X)
    assert (pd.Series(folds).groupby(groups).nunique() == 1).all()
    assert np.bincount(folds).tolist() == [100] * 3


def test_rows_that_no_fold_holds_out_have_no_prediction():
    result = cv(Dataset(X, Y), TimeSeriesSplit(2), **SHORT)

    np.testing.assert_array_equal(np.isnan(result.predictions), np.arange(300) < 100)


def test_all_folds_stop_at_the_best_mean():
    result = cv(Dataset(X, Y), n_estimators=500, learning_rate=0.3, early_stopping_rounds=5)

    longer = cv(Dataset(X, Y), n_estimators=result.best_iteration + 6, learning_rate=0.3)
    assert result.best_iteration == longer.mean["rmse"].argmin() > 0
    assert {booster.n_rounds for booster in result.boosters} == {result.curves["rmse"].shape[1]}
    np.testing.assert_array_equal(result.curves["rmse"], longer.curves["rmse"][:, :-5])


def test_category_statistics_do_not_leak_into_held_out_rows():
    rng = np.random.default_rng(0)
    frame, noise = pd.DataFrame({"id": rng.integers(0, 300, 900).astype(str)}), rng.normal(size=900)

    result = cv(Dataset(frame, noise), n_estimators=30)

    assert abs(np.corrcoef(result.predictions, noise)[0, 1]) < 0.15


def test_base_margins_reach_the_predictions():
    result = cv(Dataset(X, Y + np.arange(300), base_margin=np.arange(300)), **SHORT)

    assert np.abs(result.predictions - Y - np.arange(300)).mean() < 1


@pytest.mark.parametrize(
    ("folds", "qid", "cause"),
    [
        (1, None, "at least 2"),
        (301, None, "too few"),
        ([([0, 1], [1, 2])], None, "also trains on"),
        ([([0, 1], [300])], None, "below 300"),
        ([([0, 1], [])], None, "rows to hold out|row indices"),
        ([], None, "There must be folds"),
        (PAIRS, np.arange(300) // 10, "part of a query group"),
    ],
)
def test_bad_folds_are_named(folds, qid, cause):
    with pytest.raises(ValueError, match=cause):
        cv(Dataset(X, Y, qid=qid), folds, **SHORT)


def test_class_weights_in_train_multiply_the_rows_weights():
    labels, weight = np.digitize(Y, [-1, 1]), np.arange(300) % 3 + 1
    params = SHORT | {"objective": "multi:softprob"}

    booster = train(Dataset(X, labels, weight), class_weight={0: 5, 2: 0}, **params)

    expected = train(Dataset(X, labels, weight * np.array([5, 1, 0])[labels]), num_class=3, **params)
    np.testing.assert_array_equal(booster.predict(X), expected.predict(X))
    assert booster.params["class_weight"] == [5, 1, 0]


def test_folds_are_scored_with_scale_pos_weight():
    data, params = Dataset(X, Y > 1), SHORT | {"objective": "binary:logistic"}

    scaled, weighted = cv(data, scale_pos_weight=8, **params), cv(data, class_weight={1: 8}, **params)

    np.testing.assert_allclose(scaled.mean["logloss"], weighted.mean["logloss"], rtol=1e-4)
