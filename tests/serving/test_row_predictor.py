"""A few rows get the bits that they would get in a batch, from NumPy and from the compiled kernel."""

import dataclasses
import functools
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gpuboost import Booster, Dataset, GPUBoostClassifier, ParameterError, train
from gpuboost.objectives import OBJECTIVES, make_objective
from gpuboost.serving.layout import lay_out
from gpuboost.serving.links import find_link
from gpuboost.trees.forest import pack
from tests.support.helpers import labels_for, make_table
from tests.support.reference import make_mixed

X, SIGNAL = make_mixed(600)
ROWS = np.vstack([X[:30], np.full(5, np.nan), [np.inf, 99, -1, 0.5, -np.inf], [-0.0, -0.0, np.inf, 1e30, 5e-324]])
LINKS = {
    "reg:squarederror": {},
    "binary:logistic": {},
    "count:poisson": {},
    "multi:softprob": {"num_class": 3},
    "multi:softmax": {"num_class": 3},
    "reg:quantileerror": {"quantile_alpha": [0.9, 0.1, 0.5]},
}


@functools.cache
def fit(objective="multi:softprob", has_sets=True):
    """Trees enough for several groups. A link is put on trees that others fitted, whose quantiles then cross."""
    fitted = "multi:softprob" if LINKS[objective] else "reg:squarederror"
    data = Dataset(X, labels_for(fitted, SIGNAL), categorical_features=[1, 2, 3] if has_sets else None)
    model = train(data, objective=fitted, n_estimators=70, max_depth=4, n_jobs=1).model
    return Booster(dataclasses.replace(model, params=model.params | {"objective": objective} | LINKS[objective]))


def with_forest(booster, **changes):
    forest = dataclasses.replace(booster.model.forest, **changes)
    return Booster(dataclasses.replace(booster.model, forest=forest))


@pytest.fixture
def assert_as_batch(walk, in_batches):
    def check(booster, rows=ROWS, **options):
        expected = in_batches(booster.predict, rows, **options)
        found = booster.predict(rows, **options)
        assert (found.shape, found.dtype, found.tobytes()) == (expected.shape, expected.dtype, expected.tobytes())
        if "base_margin" not in options:
            singles = [booster.predict(row[None], **options) for row in rows]
            assert np.concatenate(singles).tobytes() == expected.tobytes()

    return check


@pytest.mark.parametrize("objective", LINKS)
@pytest.mark.parametrize("has_sets", [False, True])
def test_every_link_gives_the_bits_of_a_batch(objective, has_sets, assert_as_batch):
    booster = fit(objective, has_sets)

    assert bool(booster.model.forest.sets) == has_sets
    assert_as_batch(booster)
    assert_as_batch(booster, output_margin=True)


@pytest.mark.parametrize("name", OBJECTIVES)
def test_the_kernel_has_every_objectives_link(name):
    assert find_link(make_objective({"objective": name}), 1) is not None


@pytest.mark.parametrize("objective", ["binary:logistic", "multi:softprob"])
def test_every_option_gives_the_bits_of_a_batch(objective, assert_as_batch):
    booster = fit(objective)
    margins = np.random.default_rng(0).normal(size=(len(ROWS), booster.model.forest.n_outputs))

    for bounds in (0, 1), (3, 69), (5, 5):
        assert_as_batch(booster, iteration_range=bounds)
    assert_as_batch(booster, base_margin=margins)
    assert_as_batch(booster, base_margin=np.asfortranarray(margins, np.float32), iteration_range=(2, 9))
    assert_as_batch(with_forest(booster, adds_in_float32=True))


@pytest.mark.parametrize("adds_in_float32", [False, True])
def test_vector_leaves_give_the_bits_of_a_tree_for_each_output(adds_in_float32, walk, in_batches):
    scalar, booster = fit("reg:squarederror").model.forest, fit()
    vectors = np.random.default_rng(0).normal(size=((scalar.nodes["left"] < 0).sum(), 3))
    forest = dataclasses.replace(
        scalar, intercept=np.arange(3.0), leaf_vectors=vectors, adds_in_float32=adds_in_float32
    )
    compact, expanded = (Booster(dataclasses.replace(booster.model, forest=it)) for it in (forest, forest.expanded()))

    for bounds in None, (2, 67):
        expected = in_batches(expanded.predict, ROWS, iteration_range=bounds)
        np.testing.assert_array_equal(compact.predict(ROWS, iteration_range=bounds), expected)


def test_every_type_and_layout_of_array_is_read(assert_as_batch):
    booster = fit("reg:squarederror", has_sets=False)
    frozen = ROWS.copy()
    frozen.flags.writeable = False
    unaligned = np.frombuffer(b"\0" + ROWS.tobytes(), offset=1).reshape(ROWS.shape)
    wholes = np.nan_to_num(X[:30]).astype(np.int16)

    for rows in ROWS.astype("f4"), np.asfortranarray(ROWS), ROWS[::-2, ::-1], ROWS.astype(">f8"), frozen, unaligned:
        assert_as_batch(booster, rows)
    assert_as_batch(booster, wholes)


def test_values_at_and_beside_a_threshold_go_the_same_way(assert_as_batch):
    booster = fit("reg:squarederror", has_sets=False)
    nodes = booster.model.forest.nodes
    thresholds = np.unique(nodes["threshold"][nodes["feature"] == 0])[:12]

    for dtype in np.float32, np.float64:
        values = thresholds.astype(dtype)
        rows = np.tile(X[0], (3 * len(values), 1)).astype(dtype)
        rows[:, 0] = np.concatenate([values, np.nextafter(values, dtype(9)), np.nextafter(values, dtype(-9))])
        assert_as_batch(booster, rows)


def test_trees_of_no_split_and_of_great_depth_are_walked(assert_as_batch):
    wide, _ = make_table(300, 300)
    stairs = np.arange(40.0)[:, None]
    loose = {"max_depth": 0, "max_leaves": 40, "grow_policy": "lossguide", "reg_lambda": 0, "n_jobs": 1}
    deep = train(Dataset(stairs, 3 ** stairs[:, 0]), n_estimators=3, learning_rate=1, base_score=0, **loose)
    depths = lay_out(deep.model.forest)[1]["depth"]

    assert depths.max() > 12
    np.testing.assert_array_equal(depths, pack(deep.model.forest, stairs.dtype).depths)
    assert_as_batch(deep, stairs)
    assert_as_batch(train(Dataset(wide, wide.sum(axis=1)), n_estimators=20, n_jobs=1), wide[:9])
    assert_as_batch(train(Dataset(X, SIGNAL), n_estimators=0))
    assert_as_batch(train(Dataset(X, SIGNAL), n_estimators=2, gamma=1e9))


@pytest.mark.parametrize("objective", ["binary:logistic", "multi:softmax"])
def test_a_classifier_answers_one_row_as_it_does_many(objective, walk, in_batches):
    y = np.array(["a", "b", "c"])[labels_for(objective, SIGNAL)]
    model = GPUBoostClassifier(objective=objective, n_estimators=5, n_jobs=1).fit(X, y)

    for method in model.predict, model.predict_proba, model.decision_function:
        np.testing.assert_array_equal(method(X[7:8]), in_batches(method, X)[7:8], strict=True)


def test_threads_share_a_model(walk, in_batches):
    booster = pickle.loads(pickle.dumps(fit()))  # a new one, which the threads race to prepare

    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda row: booster.predict(row[None]), X[:200]))

    np.testing.assert_array_equal(np.concatenate(found), in_batches(booster.predict, X[:200]))


def test_serving_changes_neither_the_pickle_nor_the_request():
    booster, row = pickle.loads(pickle.dumps(fit())), X[:1].copy()
    before = pickle.dumps(booster)

    booster.warm_up().predict(row)

    assert pickle.dumps(booster) == before
    np.testing.assert_array_equal(row, X[:1])


def test_one_row_is_checked_as_a_batch_is():
    booster = fit("reg:squarederror", has_sets=False)

    with pytest.raises(ValueError, match="X has 4 features"):
        booster.predict(X[:1, :4])
    with pytest.raises(ValueError, match="Reshape your data"):
        booster.predict(X[0])
    with pytest.raises(ParameterError, match="device"):
        Booster(booster.model, device="tpu").predict(X[:1])
    assert booster.predict(X[:0]).shape == (0,)
