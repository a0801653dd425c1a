"""Complexity against known values, and against a linear program with one equation for each cell."""

import dataclasses
import itertools
import math

import numpy as np
import pytest
from scipy.optimize import linprog

from gpuboost import Booster, GPUBoostClassifier, GPUBoostRegressor
from gpuboost.analysis.complexity import bounds, corners, measure
from gpuboost.analysis.complexity import linear_programs as programs
from tests.support.boxes import NOT_A, NOT_B, A, B, all_boxes, sum_of_boxes

INF, NAN = math.inf, math.nan


def fit(X, y, **settings):
    return GPUBoostRegressor(**{"n_estimators": 8, "learning_rate": 0.5, "n_jobs": 1} | settings).fit(X, y).booster_


def small_grid(seed, levels=(3, 4, 3)):
    """Every cell, some several times, so that the covers differ."""
    rng, cells = np.random.default_rng(seed), np.array(list(itertools.product(*map(range, levels))), float)
    X = cells.repeat(rng.integers(1, 4, len(cells)), axis=0)
    return cells, X, rng.normal(size=len(X)) + X[:, 0] * X[:, 1]


def least_weight(booster, cells, *kinds):
    matrix = np.column_stack([np.ones(len(cells)), all_boxes(cells, *kinds).T])
    prices = np.tile(np.arange(matrix.shape[1]) > 0, 2)
    result = linprog(prices, A_eq=np.hstack([matrix, -matrix]), b_eq=booster.predict(cells))
    return result.fun if result.success else INF


GOLDEN = {
    "step": ([(1, A)], [1, 1, 1, 1], 1, 1),
    "step in ten trees": ([(0.1, A)] * 10, [1, 1, 1, 1], 1, 1),
    "sign": ([(1, A), (-1, NOT_A)], [2, 2, 2, 2], 2, 2),
    "constant": ([(1, A), (1, NOT_A)], [0, 0, 0, 0], 0, 0),
    "interval": ([(1, A, (0, "<", 1))], [2, 1, 1, 1], 2, 2),
    "upper quadrant": ([(1, A, B)], [INF, 1, 1, 1], 1, 3),
    "lower quadrant": ([(1, NOT_A, NOT_B)], [INF, 1, 1, 1], 3, 1),
    "xor": ([(1, A, NOT_B), (1, NOT_A, B)], [INF, 2, 2, 2], 4, 4),
    "additive": ([(2, A), (-3, B)], [5, 5, 5, 5], 5, 5),
    "stairs": ([(2, A), (-1, (0, ">=", 1)), (2, (0, ">=", 2))], [5, 4, 4, 4], 5, 5),
    "square": ([(1, A, (0, "<", 1), B, (1, "<", 1))], [INF, 4, 2, 1], 4, 4),
    "octant": ([(1, NOT_A, NOT_B, (2, "<", 0))], [INF, INF, 1, 1], 7, 1),
}


@pytest.mark.parametrize(("terms", "values", "from_below", "from_above"), GOLDEN.values(), ids=GOLDEN)
def test_known_values(terms, values, from_below, from_above):
    for depth, value in enumerate(values, start=1):
        for anchor, variation in ((-INF, from_below), (INF, from_above)):
            found = sum_of_boxes(terms).complexity(depth, anchor)
            assert found.is_exact is True
            assert (found.upper, found.hardy_krause) == pytest.approx((value, variation), rel=1e-12, abs=0)


@pytest.mark.parametrize("seed", range(12))
def test_small_fitted_models_are_exact(seed):
    cells, X, y = small_grid(seed)
    booster = fit(X, y, max_depth=seed % 4 + 1)
    for depth in range(1, 5):
        found = booster.complexity(max_depth=depth)
        assert found.lower == found.upper == pytest.approx(least_weight(booster, cells, depth), rel=1e-7)


@pytest.mark.parametrize("anchor", list(itertools.product([-INF, INF], repeat=3)))
def test_hardy_krause_is_the_sum_of_mixed_differences(anchor, monkeypatch):
    monkeypatch.setattr(corners, "BATCH_TERMS", 4)
    cells, X, y = small_grid(0)
    booster = fit(X, y, max_depth=5)
    values = np.flip(booster.predict(cells).reshape(3, 4, 3), np.flatnonzero(np.array(anchor) > 0))
    for axis in range(3):
        values = np.diff(values, axis=axis, prepend=0)

    assert booster.complexity(anchor=anchor).hardy_krause == pytest.approx(np.abs(values).ravel()[1:].sum())


@pytest.mark.parametrize("most_terms", [measure.MAX_TERMS, 100])
@pytest.mark.parametrize("seed", range(4))
def test_without_the_linear_program_the_bounds_enclose_the_value(seed, most_terms, monkeypatch):
    monkeypatch.setattr(programs, ["MAX_BOXES", "MAX_WORK"][seed // 2], 1)
    monkeypatch.setattr(measure, "MAX_TERMS", most_terms)
    cells, X, y = small_grid(seed)
    booster = fit(X, y, max_depth=3 + seed % 2, n_estimators=30)
    nodes, found = booster.model.forest.nodes, booster.complexity()

    assert np.ptp(booster.predict(cells)) - 1e-9 <= found.lower <= least_weight(booster, cells, found.max_depth) + 1e-7
    assert least_weight(booster, cells, found.max_depth) - 1e-7 <= found.upper
    assert found.lower < found.upper < np.abs(nodes["value"][nodes["left"] < 0]).sum()
    assert math.isnan(found.hardy_krause) == (most_terms == 100)


def test_trees_share_weight_through_equal_boxes(monkeypatch):
    monkeypatch.setattr(programs, "MAX_BOXES", 0)
    booster = fit(*small_grid(0)[1:], max_depth=3, n_estimators=30)
    shared = booster.complexity().upper
    monkeypatch.setattr(bounds, "MAX_SHARED_SPLITS", 0)
    assert shared < 0.99 * booster.complexity().upper


@pytest.mark.parametrize("depth", [1, 2, 3])
@pytest.mark.parametrize(("categorical", "missing"), [([1], False), ([], True), ([1], True)])
def test_bounds_hold_with_categories_and_missing_values(categorical, missing, depth):
    cells, X, y = small_grid(depth, (3, 4, 2))
    if missing:
        y += 3 * (X[:, 0] == 1)
        for table in (cells, X):
            table[table[:, 0] == 1, 0] = NAN
    booster = fit(X, y, max_depth=depth, categorical_features=categorical, n_estimators=20)
    found = booster.complexity()
    cells = np.array(list(itertools.product(*(np.unique(np.append(c, [NAN] * missing)) for c in cells.T))))

    assert found.missing == missing
    assert np.ptp(booster.predict(cells)) - 1e-9 <= found.lower
    assert found.lower - 1e-7 <= least_weight(booster, cells, depth, categorical, missing) <= found.upper + 1e-7
    assert math.isnan(found.hardy_krause) == bool(categorical)


def test_an_effect_of_missingness_alone_counts_unless_asked():
    X = np.array([[0], [1], [2], [NAN]] * 10)
    booster = fit(X, 5.0 * np.isnan(X[:, 0]), n_estimators=1, learning_rate=1, reg_lambda=0, max_depth=1)

    assert booster.complexity().lower == booster.complexity().upper == pytest.approx(5)
    assert booster.complexity(missing=False).upper == 0


def test_two_categories_are_as_good_as_a_number():
    _, X, y = small_grid(0, (3, 2, 3))
    plain, labelled = (fit(X, y, max_depth=3, categorical_features=marked).complexity() for marked in ([], [1]))
    assert (labelled.lower, labelled.upper) == pytest.approx((plain.upper, plain.upper))


def test_depth_two_is_exact_with_many_thresholds_and_infinite_values():
    X = np.random.default_rng(0).normal(size=(1000, 8))
    y = np.sin(3 * X[:, 0]) * X[:, 1] + X[:, 2] ** 2
    X[X[:, 2] > 1.5, 2], X[X[:, 2] < -1.5, 2] = INF, -INF
    booster = fit(X, y, max_depth=2, n_estimators=200)

    assert booster.complexity().is_exact
    assert booster.complexity(anchor=INF).upper == pytest.approx(booster.complexity().upper, rel=1e-9)
    assert booster.complexity(3).upper <= booster.complexity().upper


def test_corners_that_cancel_up_to_rounding_are_not_interactions():
    found = sum_of_boxes([(0.1, A, B), (0.2, A, B), (0.3, A, NOT_B)]).complexity(max_depth=1)
    assert found.lower == found.upper == pytest.approx(0.3)
    assert sum_of_boxes([(1e-20, A, B), (1, (2, "<", 0))]).complexity(max_depth=1).lower == INF


@pytest.mark.parametrize("depth", [2, 3, 8])
@pytest.mark.parametrize("factor", [1e-12, 1e30])
def test_the_result_scales_with_the_values(factor, depth):
    model = fit(*small_grid(0, (3, 4, 3) if depth < 8 else (6, 6, 6, 6))[1:], max_depth=depth).model
    scaled = model.forest.trees(0, 8, np.zeros(1))
    scaled.nodes["value"] *= factor

    one, other = Booster(model).complexity(), Booster(dataclasses.replace(model, forest=scaled)).complexity()

    for name in ("lower", "upper", "hardy_krause"):
        assert getattr(other, name) / factor == pytest.approx(getattr(one, name), rel=1e-8)


def test_a_box_with_too_many_corners_still_has_bounds():
    booster = sum_of_boxes([(2, *((feature, "<", 0) for feature in range(70)))], 70)
    assert booster.complexity().lower == booster.complexity().upper == 2
    assert math.isnan(booster.complexity().hardy_krause)
    assert booster.complexity(anchor=INF).hardy_krause == 2
    assert booster.complexity(max_depth=3).lower == INF


def test_each_class_has_its_own():
    _, X, y = small_grid(0)
    labels = np.array(["<b>", "low", "mid"])[np.digitize(y, [0, 2])]
    estimator = GPUBoostClassifier(n_estimators=4, max_depth=2, n_jobs=1).fit(X, labels)
    found = estimator.complexity()

    for output in range(3):
        one = type("Margin", (), {"predict": lambda X, k=output: estimator.predict(X, output_margin=True)[:, k]})
        assert found.upper[output] == pytest.approx(least_weight(one, small_grid(0)[0], 2))
    assert found.is_exact.all()
    assert "<b>" in repr(found)
    assert "<b>" not in found._repr_html_()


@pytest.mark.parametrize("settings", [{"n_estimators": 0}, {"gamma": 1e9}])
def test_a_model_without_splits_has_none(settings):
    found = fit(*small_grid(0)[1:], **settings).complexity()
    assert found.lower == found.upper == found.hardy_krause == 0


def test_the_depth_is_the_models():
    _, X, y = small_grid(0)
    assert fit(X, y, max_depth=5, max_leaves=2).complexity().max_depth == 5
    assert fit(X, y, max_depth=0, max_leaves=3).complexity().max_depth == 2
    assert GPUBoostRegressor(max_depth=1).fit(X, y, init_model=fit(X, y, max_depth=3)).complexity().max_depth == 3
    assert sum_of_boxes(GOLDEN["square"][0]).complexity(max_depth=0).upper == 1


@pytest.mark.parametrize(
    "option", [{"anchor": 0}, {"anchor": [INF]}, {"anchor": "x"}, {"max_depth": -1}, {"max_depth": 1.5}, {"missing": 3}]
)
def test_bad_arguments_are_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        sum_of_boxes([(1, A)]).complexity(**option)
