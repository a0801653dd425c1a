"""SHAP values and interactions, against their definition and on both devices."""

import copy
import dataclasses
import importlib
import itertools
import math
import sys

import numpy as np
import pytest
import scipy.sparse

from gpuboost import Booster, Dataset, GPUBoostClassifier, GPUBoostRegressor, train
from gpuboost.trees.forest import NODE, Forest
from tests.support.helpers import COMMON_OBJECTIVES, fit, labels_for, make_table, sanitizing


def expectation(forest, output, row, known):
    """The margin when the features outside `known` are averaged out by cover."""

    def visit(nodes, node):
        if node["left"] < 0:
            return node["value"]
        children, value = nodes[node["left"] : node["left"] + 2], row[node["feature"]]
        if node["feature"] not in known:
            covers = children["cover"] if children["cover"].any() else None
            return np.average([visit(nodes, child) for child in children], weights=covers)
        if np.isnan(value):
            return visit(nodes, children[1 - node["default_left"]])
        is_right = value >= node["threshold"] if node["set"] < 0 else forest.sets[node["set"]].members(64)[int(value)]
        return visit(nodes, children[int(is_right)])

    trees = np.split(forest.nodes, forest.offsets[1:-1])[output :: forest.n_outputs]
    return forest.intercept[output] + sum(visit(nodes, nodes[0]) for nodes in trees)


def by_definition(forest, output, row):
    """Shapley values and interaction values, from all subsets of the features."""
    n = len(row)
    subsets = [frozenset(chosen) for size in range(n + 1) for chosen in itertools.combinations(range(n), size)]
    worth = {known: expectation(forest, output, row, known) for known in subsets}
    values, pairs = np.zeros(n + 1), np.zeros((n + 1, n + 1))
    values[n] = worth[frozenset()]
    for known in subsets:
        others = set(range(n)) - known
        for i in others:
            values[i] += (worth[known | {i}] - worth[known]) / (n * math.comb(n - 1, len(known)))
        for i, j in itertools.permutations(others, 2):
            change = worth[known | {i, j}] - worth[known | {i}] - worth[known | {j}] + worth[known]
            pairs[i, j] += change / (2 * (n - 1) * math.comb(n - 2, len(known)))
    return values, pairs + np.diag(values - pairs.sum(axis=1))


def assert_by_definition(booster, X):
    forest = booster.model.forest
    shape = len(X), forest.n_outputs, X.shape[1] + 1
    values, pairs = booster.shap_values(X).reshape(shape), booster.shap_interaction_values(X).reshape(*shape, -1)
    for row, output in np.ndindex(shape[:2]):
        expected = by_definition(forest, output, X[row].astype(float))
        np.testing.assert_allclose(values[row, output], expected[0], atol=1e-11)
        np.testing.assert_allclose(pairs[row, output], expected[1], atol=1e-11)


def mixed_table(n_rows, n_features=5):
    X, signal = make_table(n_rows, n_features, missing=0.15)
    X[:, 1] = np.where(np.isnan(X[:, 1]), np.nan, np.arange(n_rows) % 11)
    return X, signal + np.nan_to_num(X[:, 1]) % 3


def fit_mixed(X, signal, objective, **params):
    data = Dataset(X, labels_for(objective, signal - 1), categorical_features=[1])
    return train(data, objective=objective, min_child_weight=0.1, **params)


def with_forest(booster, forest):
    return Booster(dataclasses.replace(booster.model, forest=forest), "cpu")


def chain(features, seed=0):
    """One tree whose splits each have a leaf on the left."""
    rng, nodes = np.random.default_rng(seed), np.zeros(2 * len(features) + 1, NODE)
    nodes["feature"] = nodes["left"] = nodes["set"] = -1
    nodes["value"], nodes["cover"] = rng.normal(size=len(nodes)), 1 + rng.random(len(nodes))
    nodes["feature"][:-1:2], nodes["left"][:-1:2] = features, np.arange(1, len(nodes), 2)
    nodes["threshold"][:-1:2], nodes["cover"][2::2] = rng.normal(-2.5, 0.3, len(features)), 20
    return Forest(nodes, np.array([0, len(nodes)]), np.zeros(1))


@pytest.mark.parametrize("objective", COMMON_OBJECTIVES)
@pytest.mark.parametrize("max_depth", [1, 4, 9])
def test_values_and_pairs_are_those_of_the_definition(objective, max_depth):
    X, signal = mixed_table(400)
    booster = fit_mixed(X, signal, objective, n_estimators=3, max_depth=max_depth)
    rows = X[:3].copy()
    rows[0, ::2] = np.inf, -np.inf, np.nan

    assert max_depth == 1 or booster.model.forest.sets
    assert_by_definition(booster, rows)


def test_nodes_that_no_row_reached_are_no_trouble():
    X, y = make_table(300, 4)
    booster = fit(X, y, n_estimators=2, max_depth=5)
    booster.model.forest.nodes["cover"][np.random.default_rng(0).random(len(booster.model.forest.nodes)) < 0.5] = 0

    assert_by_definition(booster, X[:4])


def test_a_row_on_a_threshold_goes_right():
    edge = 3 - 2**-23
    booster = fit(np.array([[1.0], [1], [5], [5]]), [-2, -2, 2, 2], n_estimators=1, learning_rate=1, reg_lambda=0)

    np.testing.assert_allclose(booster.shap_values([[edge], [np.nextafter(edge, 0)]]), [[2, 0], [-2, 0]], atol=1e-14)


@pytest.mark.parametrize("objective", COMMON_OBJECTIVES)
@pytest.mark.parametrize("max_depth", [6, 10])
def test_they_agree_with_xgboost(objective, max_depth):
    xgb = pytest.importorskip("xgboost")
    X, signal = make_table(3000, 12, missing=0.1, levels=40)
    classes = {"num_class": 3} if "multi" in objective else {}
    X[:, 1] = np.where(np.isnan(X[:, 1]), np.nan, np.arange(3000) % 11)
    kinds = {"feature_types": ["q", "c", *"q" * 10], "enable_categorical": True}
    data = xgb.DMatrix(X, labels_for(objective, signal + np.nan_to_num(X[:, 1]) % 3 - 1), **kinds)
    peer = xgb.train({"objective": objective, "max_depth": max_depth, **classes}, data, 8)
    booster, rows = Booster.from_xgboost(peer), xgb.DMatrix(X[:70], **kinds)

    assert booster.model.forest.sets
    np.testing.assert_allclose(booster.shap_values(X[:70]), peer.predict(rows, pred_contribs=True), atol=1e-4)
    pairs = peer.predict(rows, pred_interactions=True)
    np.testing.assert_allclose(booster.shap_interaction_values(X[:70]), pairs, atol=1e-4)
    path = peer.predict(rows, pred_contribs=True, approx_contribs=True)
    np.testing.assert_allclose(booster.shap_values(X[:70], approximate=True), path, atol=1e-4)


@pytest.mark.parametrize("scale", [1e-12, 1, 1e20])
@pytest.mark.parametrize("approximate", [False, True])
def test_rows_sum_to_the_margin(scale, approximate):
    X, y = make_table(2000, 30, missing=0.1)
    booster = fit(X, scale * y, n_estimators=30, max_depth=0, max_leaves=200, grow_policy="lossguide")

    sums = booster.shap_values(X[:150], approximate=approximate).sum(axis=1)

    np.testing.assert_allclose(sums, booster.predict(X[:150]), rtol=0, atol=1e-10 * scale)


@pytest.mark.parametrize("n_features", sanitizing([3, 17, 90], 17))
def test_a_path_of_any_length_is_exact(n_features, device):
    X, y = make_table(9, n_features)
    booster = with_forest(fit(X, y, n_estimators=0), chain(np.arange(120) % n_features))
    rows = sys.modules["cupy"].asarray(X) if device == "cuda" else X

    values, pairs = booster.shap_values(rows), booster.shap_interaction_values(rows)

    values, pairs = (values.get(), pairs.get()) if device == "cuda" else (values, pairs)
    np.testing.assert_allclose(values.sum(axis=1), booster.predict(X), atol=1e-11)
    np.testing.assert_allclose(pairs.sum(axis=2), values, atol=1e-9)
    np.testing.assert_array_equal(pairs, booster.shap_interaction_values(X))
    np.testing.assert_array_equal(pairs[:1], booster.shap_interaction_values(X[:1]))


@pytest.mark.parametrize("objective", sanitizing(COMMON_OBJECTIVES, "multi:softprob"))
@pytest.mark.parametrize("n_rows", [1, 65])
def test_a_gpu_gives_the_same_bits(objective, n_rows, cuda):
    X, signal = mixed_table(500, 9)
    booster, rows = fit_mixed(X, signal, objective, n_estimators=4, max_depth=7, device="cpu"), X[:n_rows]

    for explain in (booster.shap_values, booster.shap_interaction_values):
        assert explain(cuda.asarray(rows)).get().tobytes() == explain(rows).tobytes()


@pytest.mark.parametrize("method", ["shap_values", "shap_interaction_values"])
def test_a_lone_row_gets_the_bits_that_it_gets_among_many(method):
    X, signal = mixed_table(400)
    explain = getattr(fit_mixed(X, signal, "multi:softprob", n_estimators=4, max_depth=8), method)

    together = explain(X[:30])

    for start, stop in itertools.pairwise([*range(20), *range(20, 31, 2)]):
        assert explain(X[start:stop]).tobytes() == together[start:stop].tobytes()


def test_a_large_host_table_goes_to_the_models_gpu(emulated):
    X, y = make_table(4096, 4)
    booster = fit(X, y, n_estimators=8, max_depth=2)
    expected, booster.device = booster.shap_values(X), "cuda"

    np.testing.assert_array_equal(booster.shap_values(X), expected)
    assert "add_shap" in emulated.most_thread_work()


def test_blocks_threads_and_groups_of_trees_change_nothing(monkeypatch):
    X, signal = mixed_table(3000)
    booster = fit_mixed(X, signal, "multi:softprob", n_estimators=7, n_jobs=1)
    expected, booster.n_jobs = booster.shap_values(X), 3
    monkeypatch.setattr("gpuboost.data.input.tables.BLOCK_BYTES", 100_000)
    np.testing.assert_array_equal(booster.shap_values(X), expected)

    monkeypatch.setattr("gpuboost.analysis.explain.shap.GROUP_NODES", 150)
    monkeypatch.setattr("gpuboost.analysis.explain.shap.KEPT_NODES", 0)
    np.testing.assert_allclose(copy.deepcopy(booster).shap_values(X), expected, atol=1e-12)


def test_sparse_rows_are_explained_like_dense_ones(device):
    X, signal = mixed_table(300, 40)
    X[np.abs(X) < 1] = 0
    booster, sparse = (
        fit_mixed(X, signal, COMMON_OBJECTIVES[0], n_estimators=3, max_depth=3),
        scipy.sparse.csr_matrix(X),
    )

    if device == "cuda":
        values = booster.shap_values(importlib.import_module("cupyx.scipy.sparse").csr_matrix(sparse)).get()
    else:
        values = booster.shap_values(sparse)

    np.testing.assert_array_equal(values, booster.shap_values(X))


@pytest.mark.parametrize("params", [{"n_estimators": 0}, {"n_estimators": 2, "gamma": 1e9, "base_score": 3}])
def test_a_model_without_splits_has_only_a_bias(params):
    X, y = make_table(50, 3)
    booster = fit(X, y, **params)

    expected = np.column_stack([np.zeros_like(X), booster.predict(X)])
    np.testing.assert_allclose(booster.shap_values(X), expected)
    np.testing.assert_allclose(booster.shap_interaction_values(X).sum(axis=2), expected)
    assert booster.shap_values(X[:0]).shape == (0, 4)


def test_the_bias_takes_in_a_base_margin_and_only_the_chosen_rounds_count():
    X, signal = make_table(200, 4)
    booster = fit(X, labels_for("multi:softprob", signal), objective="multi:softprob", n_estimators=5)
    options = {"base_margin": X[:, :3], "iteration_range": (1, 3)}

    margins = booster.predict(X, output_margin=True, **options)

    np.testing.assert_allclose(booster.shap_values(X, **options).sum(axis=2), margins, atol=1e-12)
    np.testing.assert_allclose(booster.shap_interaction_values(X, **options).sum(axis=(2, 3)), margins, atol=1e-11)


def test_an_estimator_explains_a_frame_in_its_own_order_of_columns_and_at_its_best_round():
    pd = pytest.importorskip("pandas")
    X, signal = make_table(600, 2)
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "kind": np.array(["x", "y", "z"])[np.arange(600) % 3]})
    y = np.where(signal + (frame["kind"] == "y") > 0, "yes", "no")
    model = GPUBoostClassifier(n_estimators=200, learning_rate=0.5, early_stopping_rounds=3).fit(frame, y)
    frame.loc[0, "kind"] = "unseen"

    values = model.shap_values(frame[["kind", "b", "a"]])

    np.testing.assert_array_equal(values, model.shap_values(frame))
    np.testing.assert_allclose(values.sum(axis=1), model.decision_function(frame), atol=1e-12)


def test_a_wrong_width_is_named():
    X, y = make_table(50, 3)

    with pytest.raises(ValueError, match="X has 2 features"):
        GPUBoostRegressor(n_estimators=1).fit(X, y).shap_values(X[:, :2])
