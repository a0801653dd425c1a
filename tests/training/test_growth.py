"""The controls on a tree's shape and values."""

import numpy as np
import pandas as pd
import pytest

from gpuboost import GPUBoostRegressor
from tests.support.growth_cases import CONTROLS
from tests.support.helpers import COMMON_OBJECTIVES, assert_same_model, fit, labels_for, make_table, sanitizing
from tests.support.reference import Reference


def paths(booster):
    """The features on the way to each leaf."""
    forest = booster.model.forest
    waiting = [(root, root, ()) for root in forest.offsets[:-1]]
    while waiting:
        root, index, features = waiting.pop()
        node = forest.nodes[index]
        if node["left"] < 0:
            yield features
        else:
            waiting += [(root, root + node["left"] + side, (*features, node["feature"])) for side in (0, 1)]


@pytest.mark.parametrize("objective", COMMON_OBJECTIVES)
@pytest.mark.parametrize("name", CONTROLS)
def test_each_control_matches_brute_force_and_binds(device, name, objective):
    X, signal = make_table(160, 4, missing=0.1, levels=12)
    y, weight = labels_for(objective, signal), np.random.default_rng(0).uniform(0.5, 2, 160)
    plain = {"objective": objective, "n_estimators": 2, "learning_rate": 0.5, "max_depth": 4, "min_child_weight": 0.5}

    margins = fit(X, y, weight, device, **plain | CONTROLS[name]).predict(X, output_margin=True)

    np.testing.assert_allclose(margins, Reference(**plain | CONTROLS[name]).training_margins(X, y, weight), atol=1e-5)
    assert np.abs(margins - fit(X, y, weight, **plain).predict(X, output_margin=True)).max() > 0.01


@pytest.mark.parametrize("name", sanitizing(CONTROLS, "all at once"))
def test_each_control_gives_the_same_bits_on_both_devices(cuda, name):
    X, signal = make_table(20_000, 35, missing=0.05)
    params = {"objective": "binary:logistic", "n_estimators": 2, "max_depth": 4} | CONTROLS[name]
    params["min_samples_leaf"] = params.get("min_samples_leaf", 0) * 100 or 1

    expected = fit(X, signal > 0, n_jobs=1, **params)

    assert_same_model(fit(X, signal > 0, device="cuda", **params), expected)
    assert_same_model(fit(X, signal > 0, n_jobs=3, **params), expected)


@pytest.mark.parametrize("max_leaves", [2, 31, 100])
def test_leaf_wise_trees_have_exactly_their_leaves(cuda, max_leaves):
    X, y = make_table(1500, 3)

    booster = fit(X, y, n_estimators=2, max_leaves=max_leaves)

    assert np.diff(booster.model.forest.offsets).tolist() == [2 * max_leaves - 1] * 2
    assert (booster.params["grow_policy"], booster.params["max_depth"]) == ("lossguide", 0)
    assert_same_model(fit(X, y, device="cuda", n_estimators=2, max_leaves=max_leaves), booster)


def test_leaf_wise_ties_fall_alike_on_both_devices(cuda):
    X = (np.arange(64)[:, None] >> np.arange(6) & 1).astype("f4")
    params = {"n_estimators": 1, "max_leaves": 21, "reg_lambda": 0, "pruning": "post", "base_score": 0}
    y = X @ [8, 1, 4, 0, 0, 0] + 16 * (X[:, 3] != X[:, 4]) + X[:, 5] / 2

    assert_same_model(fit(X, y, device="cuda", **params), fit(X, y, **params))


@pytest.mark.parametrize("limit", [{"max_depth": 0}, {"max_leaves": 1000, "max_depth": 0}])
@pytest.mark.sanitized
@pytest.mark.slow
def test_depth_has_no_limit(device, limit):
    X, y = np.arange(150.0)[:, None], np.arange(150) % 2

    booster = fit(X, y, device=device, n_estimators=1, learning_rate=1, reg_lambda=0, **limit)

    assert max(map(len, paths(booster))) == 149
    np.testing.assert_array_equal(booster.predict(X), y)


@pytest.mark.parametrize(("gamma", "n_leaves"), [(0, 4), (16, 4), (17, 1)])
def test_post_pruning_finds_xor_behind_a_split_that_gains_nothing(device, gamma, n_leaves):
    # Three splits together gain 50, all of it in the lower two.
    X = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (100, 1))
    y = X[:, 0] ^ X[:, 1]
    params = {"n_estimators": 1, "learning_rate": 1, "reg_lambda": 0, "gamma": gamma, "max_depth": 3}

    booster = fit(X, y, device=device, pruning="post", **params)

    assert len(list(paths(booster))) == n_leaves
    np.testing.assert_array_equal(booster.predict(X), y if n_leaves > 1 else 0.5)
    assert len(list(paths(fit(X, y, device=device, **params)))) == 1


@pytest.mark.parametrize("objective", COMMON_OBJECTIVES)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_min_samples_leaf_counts_rows_whatever_they_weigh(objective, is_weighted):
    X, signal = make_table(30_000, 5, missing=0.1)
    weight = np.random.default_rng(0).lognormal(0, 2, len(X)) if is_weighted else None
    params = {"n_estimators": 8, "learning_rate": 0.5, "max_depth": 9, "min_child_weight": 0, "min_samples_leaf": 40}

    leaves = fit(X, labels_for(objective, signal), weight, objective=objective, **params).apply(X)

    assert min(np.unique(tree, return_counts=True)[1].min() for tree in leaves.T) == 40


def test_max_delta_step_clips_before_the_learning_rate():
    X, y = make_table(500, 3)

    values = fit(X, y, n_estimators=3, learning_rate=0.5, max_delta_step=0.25).model.forest.nodes["value"]

    assert (values.min(), values.max()) == (-0.125, 0.125)


def test_interaction_constraints_by_name_and_beyond_64_groups():
    X, y = make_table(3000, 80)
    frame = pd.DataFrame(X).add_prefix("x")
    groups = [[f"x{index}", f"x{index + 1}"] for index in range(1, 70)] + [["x0", "x40"]]

    used = {frozenset(path) for path in paths(fit(frame, y, n_estimators=20, interaction_constraints=groups))}

    assert {frozenset([0, 40]), frozenset([79])} <= used
    assert all(len(path) == 1 or any({f"x{f}" for f in path} == set(group) for group in groups) for path in used)


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"monotone_constraints": [1, 0]}, "2 values for 3 features"),
        ({"monotone_constraints": [2, 0, 0]}, "monotone_constraints must be"),
        ({"monotone_constraints": {"agge": 1}}, "'agge'"),
        ({"monotone_constraints": {"town": 1}}, "categorical feature 'town'"),
        ({"interaction_constraints": [[0, 3]]}, "names 3"),
        ({"max_leaves": 1}, "max_leaves"),
    ],
)
def test_bad_controls_are_named(params, cause):
    frame = pd.DataFrame({"age": [1, 2], "size": [1, 2], "town": ["Oslo", "Lima"]})

    with pytest.raises(ValueError, match=cause):
        GPUBoostRegressor(**params).fit(frame, [0, 1])
