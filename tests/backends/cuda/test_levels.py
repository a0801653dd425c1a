"""However a GPU divides a round into launches, it grows the CPU's trees."""

import numpy as np
import pytest

from gpuboost import Dataset, train
from tests.support.helpers import assert_same_model, fit, labels_for, make_table

CONTROLS = {
    "plain": {},
    "classes": {"objective": "multi:softprob", "colsample_bytree": 0.1},
    "constrained": {"min_samples_leaf": 40, "reg_alpha": 0.5, "monotone_constraints": {0: 1}, "subsample": 0.8},
    "leaf-wise": {"max_leaves": 6, "grow_policy": "lossguide", "colsample_bytree": 0.6},
}
# Each split of these rows sets one apart, so a tree is as deep as it may be.
STEPS, ALTERNATING = np.arange(60.0)[:, None], np.arange(60) % 2


@pytest.mark.parametrize("n_narrow_levels", [0, 1, pytest.param(2, marks=pytest.mark.sanitized), 4])
@pytest.mark.parametrize("name", CONTROLS)
@pytest.mark.slow
def test_any_number_of_narrow_levels(cuda, monkeypatch, name, n_narrow_levels):
    monkeypatch.setattr("gpuboost.backends.cuda.workspace.count_narrow_levels", lambda *_: n_narrow_levels)
    params = {"objective": "reg:squarederror", "n_estimators": 2, "max_depth": 4} | CONTROLS[name]
    X, signal = make_table(20_000 if name in ("plain", "constrained") else 2000, 35, missing=0.05)
    X[:, 1:30] = X[:, 1:30].round()
    y = labels_for(params["objective"], signal)

    assert_same_model(fit(X, y, device="cuda", **params), fit(X, y, **params))


@pytest.mark.parametrize(
    "params",
    [
        pytest.param({}, marks=pytest.mark.sanitized),
        {"objective": "reg:absoluteerror", "min_child_weight": 0},
        {"max_leaves": 40, "pruning": "post"},
        {"subsample": 0.99, "sampling_method": "gradient_based"},
    ],
    ids=["plain", "absolute", "leaf-wise", "sampled"],
)
@pytest.mark.slow
def test_a_batch_goes_on_from_a_tree_that_needed_more_levels(cuda, params):
    # A step in y gives the first round a shallow tree, and the second a deep one.
    y = ALTERNATING + 1000.0 * (STEPS[:, 0] >= 55)
    params = {"max_depth": 0, "reg_lambda": 0, "learning_rate": 0.9, "n_estimators": 4} | params

    expected = fit(STEPS, y, **params)

    assert_same_model(fit(STEPS, y, device="cuda", **params), expected)
    assert expected.model.forest.nodes.size > 2 * 17


def test_a_users_objective_is_called_once_a_round_however_deep_the_trees(cuda):
    calls = []

    def objective(y, margin):
        calls.append(len(y))
        return margin - y, 1.0

    params = {"objective": objective, "base_score": 0.5, "max_depth": 40, "reg_lambda": 0, "n_estimators": 3}
    booster = train(Dataset(STEPS, ALTERNATING), device="cuda", **params)

    assert len(calls) == 3
    assert_same_model(booster, fit(STEPS, ALTERNATING, **params))


def test_a_batch_with_more_nodes_than_were_fetched_on_trust(cuda, monkeypatch):
    monkeypatch.setattr("gpuboost.backends.cuda.grower.BATCH_NODES", 5)
    X, y = make_table(200, 3)

    assert_same_model(fit(X, y, device="cuda", n_estimators=2), fit(X, y, n_estimators=2))


@pytest.mark.parametrize("objective", ["rank:pairwise", "reg:absoluteerror"])
def test_a_leaf_that_overflows_in_the_middle_of_a_batch_is_an_error(device, objective):
    X, y = make_table(200, 3)
    data = Dataset(X, 1e6 * y, qid=np.arange(200) // 50)

    with pytest.raises(FloatingPointError, match="diverged"):
        train(data, objective=objective, learning_rate=1e308, reg_lambda=0, n_estimators=4, device=device)
