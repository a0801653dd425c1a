"""The rules of the regularised objective, on tables small enough to work by hand."""

import numpy as np
import pytest

from tests.support.helpers import COMMON_OBJECTIVES, assert_same_model, fit, labels_for, make_table

STUMP = {"n_estimators": 1, "learning_rate": 1, "max_depth": 1, "base_score": 0, "min_child_weight": 0}
STEP_X, STEP_Y = [[1], [1], [5], [5]], [-2, -2, 2, 2]


def nodes_of(booster):
    return booster.model.forest.nodes


@pytest.mark.parametrize(
    ("hessian", "reg_lambda", "left", "right"),
    [(1, 0, -0.75, 3), (1, 1, -0.6, 1.5), (2, 0, -0.375, 1.5), (2, 1, -1 / 3, 1)],
)
def test_worked_leaves(device, hessian, reg_lambda, left, right):
    gradients = np.array([0.5, -0.5, 2, 1, -3])
    X = np.arange(1, 6)[:, None]

    booster = fit(X, -gradients / hessian, np.full(5, hessian), device, reg_lambda=reg_lambda, **STUMP)

    assert nodes_of(booster)["threshold"][0].astype("f4") == 4.5
    np.testing.assert_allclose(booster.predict(X), [left] * 4 + [right], rtol=1e-15)


def test_gamma_is_the_price_of_a_leaf(device):
    split = nodes_of(fit(STEP_X, STEP_Y, device=device, reg_lambda=0, gamma=7.9, **STUMP))

    assert (split["threshold"][0].astype("f4"), split["gain"][0], split["cover"].tolist()) == (3, 8, [4, 2, 2])
    for gamma in (8, 8.1):
        assert len(nodes_of(fit(STEP_X, STEP_Y, device=device, reg_lambda=0, gamma=gamma, **STUMP))) == 1


def test_alpha_shrinks_the_gradient_sum(device):
    booster = fit(STEP_X, STEP_Y, device=device, reg_lambda=1, reg_alpha=1, **STUMP)

    assert booster.predict(STEP_X).tolist() == [-1, -1, 1, 1]


@pytest.mark.parametrize(("reg_alpha", "threshold"), [(0, 0.5), (9, 19.5)])
def test_alpha_takes_part_in_choosing_the_split(device, reg_alpha, threshold):
    y = [-10] + [-1] * 19 + [1] * 20

    booster = fit(np.arange(40)[:, None], y, device=device, reg_lambda=0, reg_alpha=reg_alpha, **STUMP)

    assert nodes_of(booster)["threshold"][0].astype("f4") == threshold


@pytest.mark.parametrize(("min_child_weight", "threshold"), [(1, 0.5), (1.001, 1.5), (2, 1.5), (3, 2.5), (3.001, None)])
def test_both_children_must_reach_min_child_weight(device, min_child_weight, threshold):
    params = STUMP | {"min_child_weight": min_child_weight, "reg_lambda": 0}

    root = nodes_of(fit(np.arange(6)[:, None], [9, 0, 0, 0, 0, 0], device=device, **params))[0]

    assert (root["threshold"].astype("f4") if root["left"] > 0 else None) == threshold


@pytest.mark.parametrize("weight", [0.7, 0.9, 1 / 1234])
def test_a_child_that_weighs_just_the_minimum_passes(weight):
    params = STUMP | {"min_child_weight": weight, "reg_lambda": 0}

    np.testing.assert_allclose(fit([[0], [1]], [0, 1], [weight] * 2, **params).predict([[0], [1]]), [0, 1], atol=1e-6)


def test_a_gain_of_rounding_error_is_no_split(device):
    booster = fit(np.arange(300)[:, None], np.full(300, 0.1), device=device, reg_lambda=0, **STUMP)

    assert len(nodes_of(booster)) == 1


def test_a_value_on_the_threshold_goes_right(device):
    booster = fit(STEP_X, STEP_Y, device=device, reg_lambda=0, **STUMP)

    assert booster.predict([[np.nextafter(3 - 2**-23, 0)], [3 - 2**-23], [-np.inf], [np.inf]]).tolist() == [
        -2,
        2,
        -2,
        2,
    ]


def test_ties_go_to_the_lowest_feature_and_then_the_lowest_threshold(device):
    x = np.arange(4.0)
    X = np.column_stack([np.zeros(4)] * 35 + [-x, x] + [x] * 40)

    root = nodes_of(fit(X, [1, 0, 0, 1], device=device, reg_lambda=0, **STUMP))[0]

    assert (root["feature"], root["threshold"].astype("f4")) == (35, -2.5)


@pytest.mark.parametrize("value", [-2, 2])
def test_missing_values_go_to_the_side_that_gains(device, value):
    booster = fit([*STEP_X, [np.nan]], [*STEP_Y, value], device=device, reg_lambda=0, **STUMP)

    assert booster.predict([[1], [5], [np.nan]]).tolist() == [-2, 2, value]


@pytest.mark.parametrize(("weight", "expected"), [([3, 1, 1, 1], -2), ([1, 1, 1, 3], 2)])
def test_unseen_missing_values_follow_the_heavier_child(device, weight, expected):
    assert fit(STEP_X, STEP_Y, weight, device, reg_lambda=0, **STUMP).predict([[np.nan]]) == expected


def test_where_only_missingness_matters_every_number_is_present(device):
    booster = fit([[1], [2], [np.nan], [np.nan]], STEP_Y, device=device, reg_lambda=0, **STUMP)

    assert booster.predict([[-np.inf], [1e300], [np.inf], [np.nan]]).tolist() == [-2, -2, -2, 2]


@pytest.mark.parametrize("objective", COMMON_OBJECTIVES)
def test_the_start_is_the_best_constant(device, objective):
    X, signal = make_table(500, 2)
    y, weight = labels_for(objective, signal), np.random.default_rng(1).integers(1, 64, 500) / 16

    start = fit(X, y, weight, device, objective=objective, n_estimators=0).predict(X[:1])[0]

    targets = np.eye(3)[y] if objective == "multi:softprob" else y
    np.testing.assert_allclose(start, np.average(targets, 0, weight), rtol=1e-9)


@pytest.mark.parametrize(
    ("objective", "base_score", "expected"),
    [
        ("reg:squarederror", -3.5, -3.5),
        ("binary:logistic", 0.2, 0.2),
        ("multi:softprob", 0.5, [1 / 3] * 3),
        ("multi:softprob", np.log([1, 3, 4]), [1 / 8, 3 / 8, 4 / 8]),
    ],
)
def test_base_score_is_the_prediction_before_any_tree(objective, base_score, expected):
    X, signal = make_table(50, 2)

    booster = fit(X, labels_for(objective, signal), objective=objective, base_score=base_score, n_estimators=0)

    np.testing.assert_allclose(booster.predict(X)[0], expected, rtol=1e-14)


@pytest.mark.parametrize("objective", COMMON_OBJECTIVES)
@pytest.mark.parametrize("n_rows", [300, 50_000])
def test_a_whole_weight_equals_repeated_rows(objective, n_rows):
    X, signal = make_table(n_rows, 4, missing=0.1)
    y, weight = labels_for(objective, signal), np.random.default_rng(1).integers(0, 5, n_rows)
    params = {"objective": objective, "n_estimators": 5}

    assert_same_model(fit(X, y, weight, **params), fit(X.repeat(weight, 0), y.repeat(weight), **params))


def test_a_denormal_float32_weight_counts_as_zero(device):
    X, y = make_table(2000, 3)
    weight = np.exp(-np.arange(2000, dtype="f4") / 15)
    flushed = np.where(weight < np.finfo("f4").tiny, 0, weight)

    assert_same_model(fit(X, y, weight, device, n_estimators=2), fit(X, y, flushed, n_estimators=2))


def test_a_row_of_weight_zero_is_absent(device):
    X, y = make_table(2000, 3)
    weight = np.random.default_rng(1).random(2000) * (np.arange(2000) % 3 > 0)
    X[::3], y[::3] = np.nan, 1e20
    kept = weight > 0

    assert_same_model(fit(X, y, weight, device, n_estimators=3), fit(X[kept], y[kept], weight[kept], n_estimators=3))


@pytest.mark.parametrize("factor", [2.0**-40, 2.0**60])
def test_scaling_the_target_scales_the_model(device, factor):
    X, y = make_table(400, 3)

    plain, scaled = (fit(X, y * k, device=device, n_estimators=4).predict(X) for k in (1, factor))

    np.testing.assert_array_equal(scaled, plain * factor)


@pytest.mark.parametrize("factor", [1e-20, 1 / 400, 1e20])
def test_scaling_weights_and_penalties_together_changes_nothing(factor):
    X, y = make_table(400, 3, levels=20)
    weight = np.random.default_rng(1).uniform(0.5, 2, 400)

    def predict(k):
        return fit(X, y, weight * k, reg_lambda=k, reg_alpha=k, gamma=k, min_child_weight=k, n_estimators=5).predict(X)

    np.testing.assert_allclose(predict(factor), predict(1), atol=1e-5)


def test_weights_that_sum_to_one_still_learn():
    X, signal = make_table(1000, 3)

    booster = fit(X, signal > 0, np.full(1000, 1e-3), objective="binary:logistic", n_estimators=30)

    assert np.mean((booster.predict(X) > 0.5) == (signal > 0)) > 0.9
    assert booster.params["min_child_weight"] == pytest.approx(1e-3)


def test_a_small_signal_on_a_large_level_is_learnt():
    X, y = make_table(1000, 3)

    np.testing.assert_allclose(
        fit(X, y + 1e9, n_estimators=5).predict(X) - 1e9, fit(X, y, n_estimators=5).predict(X), atol=1e-5
    )


@pytest.mark.parametrize("spoil", ["label", "weight"])
def test_one_outlier_does_not_blur_the_other_rows(spoil):
    X, y = make_table(2000, 3)
    X[:50], weight = 9, np.ones(2000)
    {"label": y, "weight": weight}[spoil][0] = 1e9

    error = fit(X, y, weight, n_estimators=150, learning_rate=0.3, max_depth=4).predict(X)[50:] - y[50:]

    assert error.var() < 0.1 * y[50:].var()


@pytest.mark.parametrize("share", [0.01, 0.29, 0.5])
@pytest.mark.parametrize("objective", ["reg:squarederror", "multi:softprob"])
def test_each_tree_draws_its_own_features(objective, share):
    rng = np.random.default_rng(0)
    X, y = rng.random((3000, 100)), rng.integers(0, 3, 3000)
    params = {
        "objective": objective,
        "colsample_bytree": share,
        "max_depth": 40,
        "min_child_weight": 0,
        "reg_lambda": 0,
    }

    def features_by_tree(seed):
        splits = fit(X, y, n_estimators=2, random_state=seed, **params).trees_to_dataframe().query("Feature != 'Leaf'")
        return [frozenset(names) for _, names in splits.groupby("Tree")["Feature"]]

    drawn = features_by_tree(1)
    assert {len(features) for features in drawn} == {round(share * 100)}
    assert len(set(drawn)) == len(drawn)
    assert drawn == features_by_tree(1) != features_by_tree(2)


def test_a_diverging_fit_is_an_error(device):
    X, y = make_table(100, 2)

    with pytest.raises(FloatingPointError, match="diverged"):
        fit(X, y, device=device, learning_rate=1e6, n_estimators=12, max_depth=2)
