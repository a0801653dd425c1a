"""Agreement with boosters that were written apart from this one."""

import numpy as np
import pytest

from tests.support.helpers import COMMON_OBJECTIVES, fit, labels_for, make_table
from tests.support.reference import Reference, walk


@pytest.mark.parametrize("seed", range(12))
def test_training_margins_match_a_brute_force_grower(device, seed):
    rng = np.random.default_rng(seed)
    objective = COMMON_OBJECTIVES[seed % 3]
    X, signal = make_table(rng.integers(60, 200), rng.integers(1, 5), seed, missing=seed % 2 * 0.2, levels=12)
    y, weight = labels_for(objective, signal), rng.uniform(0.2, 3, len(X))
    params = {
        "objective": objective,
        "n_estimators": 3,
        "max_depth": int(rng.integers(1, 6)),
        "learning_rate": rng.uniform(0.1, 1),
        "reg_lambda": rng.choice([0, 1, 5]),
        "reg_alpha": rng.choice([0, 0.7]),
        "gamma": rng.choice([0, 0.3]),
        "min_child_weight": rng.choice([0.5, 3]),
    }

    margins = fit(X, y, weight, device, **params).predict(X, output_margin=True)

    np.testing.assert_allclose(margins, Reference(**params).training_margins(X, y, weight), atol=1e-5)


@pytest.mark.parametrize("objective", COMMON_OBJECTIVES)
@pytest.mark.parametrize(
    ("missing", "is_weighted", "penalties"),
    [(0, False, {}), (0.1, True, {"reg_lambda": 3, "reg_alpha": 0.5, "gamma": 0.4, "min_child_weight": 5})],
)
@pytest.mark.slow
def test_training_predictions_match_xgboost(device, objective, missing, is_weighted, penalties):
    xgboost = pytest.importorskip("xgboost")
    X, signal = make_table(4000, 6, missing=missing, levels=40)
    y = labels_for(objective, signal)
    weight = np.random.default_rng(1).uniform(0.5, 2, len(X)).astype("f4") if is_weighted else None
    params = {"objective": objective, "max_depth": 5, "learning_rate": 0.3} | penalties
    if objective == "multi:softprob":  # its Hessians often add up to exactly 1, where rounding decides
        params.setdefault("min_child_weight", 0.9)
    theirs = params | {"gamma": 2 * penalties.get("gamma", 0), "num_class": 3 if objective == "multi:softprob" else 0}
    params["softmax_hessian"] = "residual" if objective == "multi:softprob" else None

    predictions = fit(X, y, weight, device, n_estimators=8, **params).predict(X)

    expected = xgboost.train(theirs, xgboost.DMatrix(X, y, weight=weight), 8).inplace_predict(X)
    np.testing.assert_allclose(predictions, expected, atol=1e-5, rtol=0)


def test_the_tree_table_matches_xgboosts():
    xgboost = pytest.importorskip("xgboost")
    X, y = make_table(500, 3, missing=0.2, levels=8)

    ours = fit(X, y, n_estimators=2, max_depth=2, learning_rate=0.3).trees_to_dataframe()

    theirs = xgboost.train({"max_depth": 2}, xgboost.DMatrix(X, y), 2).trees_to_dataframe()
    assert [name for name in ours if name in theirs or name != "Target"] == list(theirs)
    for name in ("Tree", "Node", "ID", "Feature", "Yes", "No", "Missing"):
        assert ours[name].dropna().tolist() == theirs[name].dropna().tolist()
    doubled_gains = ours["Gain"] * np.where(ours["Feature"] == "Leaf", 1, 2)
    np.testing.assert_allclose(doubled_gains, theirs["Gain"].astype(float), rtol=1e-4)
    np.testing.assert_allclose(ours["Cover"], theirs["Cover"].astype(float))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    ("objective", "n_features", "max_depth"), [("reg:squarederror", 3, 20), ("multi:softprob", 130, 4)]
)
def test_prediction_matches_a_plain_walk(device, objective, n_features, max_depth, dtype):
    X, signal = make_table(600, n_features, missing=0.05)
    booster = fit(X, labels_for(objective, signal), objective=objective, n_estimators=5, max_depth=max_depth)
    thresholds = booster.model.forest.nodes["threshold"].astype(dtype)
    awkward = [thresholds, np.nextafter(thresholds, -np.inf), np.array([np.nan, np.inf, -np.inf] * 9, dtype)]
    rows = np.random.default_rng(0).choice(np.concatenate(awkward), (259, n_features))
    rows[:70] = np.nan_to_num(rows[:70])

    if device == "cuda":
        margins = booster.predict_outputs(pytest.importorskip("cupy").asarray(rows), output_margin=True).get()
    else:
        margins = booster.predict_outputs(rows, output_margin=True)

    np.testing.assert_array_equal(margins, walk(booster, rows))
