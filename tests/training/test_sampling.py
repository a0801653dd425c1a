"""Drawing rows and features."""

import numpy as np
import pytest

from gpuboost.formulas.hashing import shuffle
from tests.support.growth_cases import SAMPLINGS
from tests.support.helpers import COMMON_OBJECTIVES, assert_same_model, fit, labels_for, make_table


@pytest.mark.parametrize("objective", COMMON_OBJECTIVES[::2])
@pytest.mark.parametrize("name", SAMPLINGS)
@pytest.mark.sanitized
def test_draws_depend_on_the_seed_alone(cuda, name, objective):
    X, signal = make_table(17_000, 18, missing=0.05)
    data = X, labels_for(objective, signal), np.random.default_rng(0).uniform(0.5, 2, len(X))
    params = {"objective": objective, "n_estimators": 3, "max_depth": 3, "learning_rate": 0.5} | SAMPLINGS[name]

    expected = fit(*data, n_jobs=1, **params)

    assert_same_model(fit(*data, device="cuda", **params), expected)
    assert_same_model(fit(*data, n_jobs=3, **params), expected)
    assert (fit(*data, random_state=1, **params).predict(X) != expected.predict(X)).any()


def test_a_node_draws_about_as_many_thresholds_as_asked_and_takes_the_best():
    X = np.arange(201.0)[:, None]
    params = {"n_estimators": 300, "max_depth": 1, "learning_rate": 1e-9, "n_thresholds": 10}

    splits = fit(X, X[:, 0] > 100, **params).trees_to_dataframe().query("Node == 0")["Split"].to_numpy(float)

    # Ten points that are spread evenly lie 20 apart, so the nearest is 5 away on average.
    assert np.abs(splits - 100.5).mean() == pytest.approx(5, abs=1.5)
    assert len(set(splits)) > 15


def test_each_round_draws_its_share_of_rows_and_moves_all_margins():
    X = np.arange(20_000.0)[:, None] % 2

    booster = fit(X, X[:, 0], n_estimators=30, learning_rate=0.5, reg_lambda=0, subsample=0.3)

    covers = booster.trees_to_dataframe().query("Node == 0")["Cover"]
    assert abs(covers.mean() - 6000) < 50 < covers.std() < 90
    # Had a row missed a tree, its stale residual would bend the later ones.
    np.testing.assert_allclose(booster.predict(X), X[:, 0], atol=1e-8)


def test_sampling_by_gradient_keeps_the_large_ones_and_is_unbiased():
    rng = np.random.default_rng(0)
    X = (rng.random((50_000, 1)) < 0.002) * 1.0
    y = np.where(X[:, 0], rng.normal(1000, 300, len(X)), rng.normal(1, 1, len(X)))
    params = {"n_estimators": 1, "learning_rate": 1, "reg_lambda": 0, "base_score": 0, "subsample": 0.1}

    boosters = [fit(X, y, sampling_method="gradient_based", random_state=seed, **params) for seed in range(20)]

    small, large = np.transpose([booster.predict([[0], [1]]) for booster in boosters])
    np.testing.assert_allclose(large, y[X[:, 0] == 1].mean(), rtol=1e-5)
    assert small.mean() == pytest.approx(y[X[:, 0] == 0].mean(), abs=0.01)
    assert small.std() > 0


def test_sampling_by_gradient_draws_its_share():
    X, y = make_table(4000, 1)
    X[:, 0] = np.arange(4000)
    params = {"n_estimators": 1, "max_depth": 0, "reg_lambda": 0, "max_bin": None}

    booster = fit(X, y, subsample=0.3, sampling_method="gradient_based", **params)

    assert (booster.model.forest.nodes["left"] < 0).sum() == pytest.approx(1200, rel=0.07)


def test_a_round_that_draws_no_rows_adds_nothing(device):
    booster = fit([[0], [1]], [0, 2], device=device, n_estimators=3, subsample=1e-9, reg_lambda=0)

    np.testing.assert_array_equal(booster.predict([[0], [1]]), 1)


@pytest.mark.parametrize(
    ("level", "sizes"),
    [("bytree", [1, 1, 1]), ("bylevel", [4, 1, 1]), ("bynode", [8, 8, 1])],
)
def test_features_are_drawn_anew_for_each_tree_level_or_node(level, sizes):
    X, _ = make_table(4000, 8)

    frame = fit(X, X.sum(axis=1), n_estimators=40, max_depth=5, **{f"colsample_{level}": 1 / 8}).trees_to_dataframe()

    splits = frame[frame["Feature"] != "Leaf"].assign(Level=lambda frame: np.log2(frame["Node"] + 1).astype(int))
    full = splits.groupby("Tree").filter(lambda tree: tree["Node"].max() == len(tree) - 1)
    most = [full.groupby(keys)["Feature"].nunique().max() for keys in (["Tree"], ["Tree", "Level"], ["Tree", "Node"])]
    assert [min(count, size + (size == 1)) for count, size in zip(most, sizes, strict=True)] == sizes
    assert splits["Feature"].nunique() == 8


@pytest.mark.parametrize("count", [1, 2, 3, 8, 13, 100])
def test_a_shuffle_is_a_permutation_that_favours_no_place_or_pair(count):
    keys = np.random.default_rng(0).integers(2**63, size=60_000 // count).tolist()

    places = np.array([[shuffle(index, count, key) for index in range(count)] for key in keys])

    np.testing.assert_array_equal(np.sort(places), np.broadcast_to(np.arange(count), places.shape))
    is_drawn, n_drawn = (places < count // 2) * 1.0, count // 2
    together = is_drawn.T @ is_drawn / len(keys)
    expected = np.where(np.eye(count), n_drawn / count, n_drawn * (n_drawn - 1) / max(count * (count - 1), 1))
    np.testing.assert_allclose(together, expected, atol=0.1)
