"""Ranges of rounds, starting margins, leaf indices and traces."""

import dataclasses

import numpy as np
import pytest

from gpuboost import Booster, Dataset, train
from gpuboost.backends import select_backend
from gpuboost.backends.cpu import predict_layout
from gpuboost.backends.sparse_matrix import SparseMatrix
from gpuboost.data.input.tables import read_table
from gpuboost.training.plan import make_plan
from gpuboost.training.run import BoostingRun, Start
from gpuboost.trees.forest import NODE, Forest, join_forests
from gpuboost.utils.arrays import to_host
from tests.support.helpers import labels_for, make_table
from tests.support.reference import find_leaf, make_mixed

X, SIGNAL = make_mixed(1000)


def fit(objective="multi:softprob", n_estimators=5):
    data = Dataset(X, labels_for(objective, SIGNAL), categorical_features=[1, 2, 3])
    return train(data, objective=objective, n_estimators=n_estimators, learning_rate=0.3, max_depth=4, device="cpu")


@pytest.fixture(scope="module")
def booster():
    return fit()


@pytest.fixture
def rows(device):
    return select_backend(device, 1).put(X[:150])


def test_the_first_rounds_predict_as_a_shorter_fit(booster, rows):
    np.testing.assert_array_equal(
        to_host(booster.predict(rows, iteration_range=(0, 2))), fit(n_estimators=2).predict(X[:150])
    )
    np.testing.assert_array_equal(to_host(booster.predict(rows, iteration_range=(0, 0))), booster.predict(X[:150]))


def test_later_rounds_go_on_from_a_base_margin(booster, rows):
    early = booster.predict(rows, output_margin=True, iteration_range=(0, 2))
    before = to_host(early).copy()

    predicted = booster.predict(rows, base_margin=early, iteration_range=(2, 0))

    np.testing.assert_array_equal(to_host(predicted), booster.predict(X[:150]))
    np.testing.assert_array_equal(to_host(early), before)


def test_a_base_margin_replaces_the_intercept():
    booster = fit("reg:squarederror", n_estimators=0)

    assert booster.predict(X[:3], base_margin=[1, 2, 3]).tolist() == [1, 2, 3]
    assert booster.apply(X[:3]).shape == (3, 0)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        *[({"iteration_range": bounds}, "iteration_range.*5 rounds") for bounds in ((0, 6), (-1, 2), (3, 2), (6, 0))],
        *[({"iteration_range": bounds}, "iteration_range must be two integers") for bounds in (3, (0, 1.5), (1,))],
        ({"base_margin": np.zeros((4, 2))}, r"base_margin must have shape.*\(4, 3\)"),
        ({"base_margin": np.zeros(4)}, "a column for each output"),
        ({"base_margin": np.full((4, 3), np.nan)}, "base_margin contains NaN"),
        ({"base_margin": np.full((4, 3), "a")}, "base_margin must hold numbers"),
    ],
)
def test_a_bad_argument_is_named(booster, arguments, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        booster.predict(X[:4], **arguments)


def test_leaf_indices_are_the_nodes_that_rows_reach(booster, rows, monkeypatch):
    monkeypatch.setattr("gpuboost.model.prediction.GROUP_TREES", 4)
    monkeypatch.setattr("gpuboost.data.input.tables.BLOCK_BYTES", 2000)
    codes = read_table(X[:150], categories=booster.model.categories).values
    expected = np.array([[find_leaf(booster.model.forest, tree, row) for tree in range(15)] for row in codes])

    leaves = booster.apply(rows)

    assert (type(leaves), leaves.dtype) == (type(rows), np.int32)
    np.testing.assert_array_equal(to_host(leaves), expected)
    np.testing.assert_array_equal(to_host(booster.apply(rows, (1, 3))), expected[:, 3:9])
    nodes = booster.trees_to_dataframe().set_index(["Tree", "Node"])
    assert {nodes.loc[pair, "Feature"] for pair in enumerate(expected[0])} == {"Leaf"}


def test_a_trace_has_the_margin_after_each_tree(booster, device):
    backend, forest = select_backend(device, 1), booster.model.forest
    ((_, block),) = read_table(X[:150], categories=booster.model.categories).blocks(backend)
    margins, trace = backend.put(np.tile(forest.intercept, (150, 1))), backend.xp.empty((15, 150), float)

    backend.predict(block, forest, margins, trace)

    expected = [booster.predict(X[:150], True, iteration_range=(0, end)).T for end in range(1, 6)]
    np.testing.assert_array_equal(to_host(trace), np.concatenate(expected))
    np.testing.assert_array_equal(to_host(margins), expected[-1].T)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("n_thresholds", [3, 18, 19, 48, 253, 254, 600])
def test_rows_at_and_beside_any_number_of_thresholds_reach_their_leaves(n_thresholds, is_sparse, dtype):
    rng = np.random.default_rng(0)
    thresholds = np.append(rng.normal(size=n_thresholds - 1).astype(dtype), [-np.inf, np.inf])
    nodes = np.zeros((3, 1023), NODE)  # full trees of depth 9, so that some levels lie below the SIMD ones
    nodes["left"], nodes["set"] = np.append(np.arange(1, 1023, 2), np.full(512, -1)), -1
    nodes["feature"] = np.where(nodes["left"] < 0, -1, np.array([[1], [1], [3]]))
    nodes["threshold"][:, :511] = np.resize(rng.permutation(thresholds), (3, 511))
    nodes["default_left"], nodes["value"] = rng.integers(2, size=nodes.shape), np.arange(1023)
    forest = Forest(nodes.ravel(), np.arange(4) * 1023, np.zeros(3))
    at = thresholds.astype(dtype)
    X = rng.choice(np.concatenate([at, np.nextafter(at, dtype(-np.inf))]), (300, 4))
    X[rng.random(X.shape) < 0.2] = 0
    X[200:][rng.random((100, 4)) < 0.2] = np.nan

    for rows in X[:200], X, X[-5:]:
        leaves = np.zeros((len(rows), 3))
        block = SparseMatrix.from_dense(rows, rows != 0) if is_sparse else rows
        select_backend("cpu", 1).predict(block, forest, leaves)

        expected = [[find_leaf(forest, tree, row) for tree in range(3)] for row in rows]
        np.testing.assert_array_equal(leaves, expected)


def random_forest(rng, n_features):
    """A tree for each output, from a lone leaf to depth 13, full and lopsided. A leaf's value is its index."""
    trees = []
    for max_depth, chance in [(0, 1), (1, 1), (2, 1), (5, 1), (8, 1), (5, 0.7), (9, 0.8), (12, 0.6), (13, 0.7)]:
        depths, lefts = [0], []
        for depth in depths:
            is_split = depth < max_depth and (rng.random() < chance or depths[-1] == depth)
            lefts.append(len(depths) if is_split else -1)
            depths += [depth + 1] * 2 * is_split
        nodes = np.zeros(len(lefts), NODE)
        nodes["left"], nodes["set"], nodes["value"] = lefts, -1, np.arange(len(nodes))
        nodes["feature"] = np.where(nodes["left"] < 0, -1, rng.integers(n_features, size=len(nodes)))
        nodes["threshold"], nodes["default_left"] = rng.normal(size=len(nodes)), rng.integers(2, size=len(nodes))
        trees.append(nodes)
    return Forest(np.concatenate(trees), np.cumsum([0, *map(len, trees)]), np.zeros(len(trees)))


def assert_rows_reach_their_leaves(forest, X):
    expected = np.array([[find_leaf(forest, tree, row) for tree in range(forest.n_trees)] for row in X])
    for n_rows in 7, 8, 13, 128, len(X):
        for rows in X[:n_rows], np.asfortranarray(X[:n_rows]), X[:n_rows][::-1].copy()[::-1]:
            leaves = np.zeros((n_rows, forest.n_trees))
            select_backend("cpu", 1).predict(rows, forest, leaves)
            np.testing.assert_array_equal(leaves, expected[:n_rows])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_features", [3, 4, 7, 17, 250])
def test_rows_of_any_width_and_order_reach_their_leaves_in_trees_of_any_shape(n_features, dtype):
    rng = np.random.default_rng(n_features)
    X = rng.normal(size=(139, n_features)).astype(dtype)
    X[128:][rng.random((11, n_features)) < 0.2] = np.nan

    assert_rows_reach_their_leaves(random_forest(rng, n_features), X)


def test_the_wider_steps_of_huge_trees_lead_to_the_same_leaves(monkeypatch):
    monkeypatch.setattr(predict_layout, "MAX_SMALL_TREE", 100)
    rng = np.random.default_rng(0)
    forest = random_forest(rng, 5)

    assert predict_layout.lay_out(forest, 5, np.dtype(float))[0].steps.dtype == np.uint64
    assert_rows_reach_their_leaves(forest, rng.normal(size=(139, 5)))


def test_trees_that_are_cut_apart_and_joined_give_the_same_bytes(booster):
    forest = booster.model.forest

    joined = join_forests([forest.rounds(*bounds) for bounds in ((0, 1), (1, 1), (1, 4), (4, 5))])

    assert (joined.nodes.tobytes(), joined.sets) == (forest.nodes.tobytes(), forest.sets)
    np.testing.assert_array_equal(joined.offsets, forest.offsets)
    assert 0 < len(forest.rounds(4, 5).sets) < len(forest.sets)


@pytest.mark.parametrize("params", [{}, {"subsample": 0.5}, {"objective": "reg:absoluteerror"}])
def test_a_fit_that_continues_a_float32_forest_rounds_its_margins_too(device, params):
    X, y = make_table(200, 3)
    blank = train(Dataset(X, y), n_estimators=0, base_score=0.5).model
    start = Start(dataclasses.replace(blank, forest=dataclasses.replace(blank.forest, adds_in_float32=True)))
    data, backend = Dataset(X, y), select_backend(device, 1)

    with backend.active():
        run = BoostingRun(data, make_plan(params | {"n_estimators": 3}, data), {}, backend, start)
        run.grow(np.full(3, 0.3))
        margins = to_host(run.job.margins)

    assert (margins == margins.astype(np.float32)).all()
    assert len(np.unique(margins)) > 10


def test_a_forest_can_round_its_margins_to_float32_after_each_tree(device):
    X, y = make_table(200, 3)
    booster = train(Dataset(X, y), n_estimators=9, base_score=0.5)
    forest = dataclasses.replace(booster.model.forest, adds_in_float32=True)
    expected = np.full(200, 0.5, np.float32)
    for leaves, root in zip(booster.apply(X).T[2:], forest.offsets[2:], strict=False):
        expected = (expected + forest.nodes["value"][root + leaves]).astype(np.float32)

    rows = select_backend(device, 1).put(X)
    found = Booster(dataclasses.replace(booster.model, forest=forest)).predict(rows, iteration_range=(2, 9))

    np.testing.assert_array_equal(to_host(found), expected)
