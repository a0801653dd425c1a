"""A model with vector leaves predicts the bits of its expansion into a tree for each output, and survives its file."""

import base64
import dataclasses
import json
import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse

from gpuboost import Booster
from gpuboost.backends import select_backend
from gpuboost.model.extension import recode_forest
from gpuboost.trees.forest import join_forests
from gpuboost.utils.arrays import to_host
from tests.support.helpers import assert_same_model, assert_same_trees, fit
from tests.support.vector_leaves import SIGNAL, X, expanded, vector_booster, with_forest

assert_equal = np.testing.assert_array_equal


def test_a_margin_is_the_intercept_plus_the_vectors_of_the_leaves():
    booster = vector_booster()
    forest, leaves = booster.model.forest, booster.apply(X)

    margins = np.tile(forest.intercept, (len(X), 1))
    for tree, root in enumerate(forest.offsets[:-1]):
        earlier_leaves = [(forest.nodes["left"][: root + leaf] < 0).sum() for leaf in leaves[:, tree]]
        margins += forest.leaf_vectors[earlier_leaves]

    assert forest.sets
    assert (booster.n_trees, booster.n_rounds) == (5, 5)
    assert_equal(leaves, expanded(booster).apply(X)[:, ::3])
    assert_equal(booster.predict(X), margins)


@pytest.mark.parametrize("n_outputs", [2, 8, 19])
@pytest.mark.parametrize("n_rows", [0, 1, 63, 4501])
def test_every_size_predicts_as_the_expansion(n_outputs, n_rows):
    booster, rows = vector_booster(n_outputs, n_trees=35), np.resize(X, (n_rows, 5))

    assert_equal(booster.predict(rows), expanded(booster).predict(rows))


@pytest.mark.parametrize("layout", [np.asarray, np.float64, scipy.sparse.csr_array])
def test_ranges_and_base_margins_predict_as_in_the_expansion(device, layout, monkeypatch):
    monkeypatch.setattr("gpuboost.model.predictor.GPU_WORTHY_WALKS", 0)
    booster, rows = vector_booster(device=device), layout(X[:40])
    options = {"iteration_range": (1, 4), "base_margin": np.arange(120.0).reshape(40, 3)}

    assert_equal(booster.predict(rows, **options), expanded(booster).predict(rows, **options))


@pytest.mark.parametrize("adds_in_float32", [False, True])
def test_the_trace_has_every_round(device, adds_in_float32, monkeypatch):
    if device == "cuda":  # so that there are several groups of trees and chunks of rows
        monkeypatch.setattr("gpuboost.backends.cuda.vector_leaves.GROUP_TREES", 16)
        monkeypatch.setattr("gpuboost.backends.cuda.backend.CudaBackend.chunk_values", 16 * 40)
    forest, rows = vector_booster(9, n_trees=35, adds_in_float32=adds_in_float32).model.forest, X[:67]

    def follow(forest, backend):
        with backend.active():
            margins, trace = backend.xp.ones((67, 9)), backend.xp.empty((20 * 9, 67))
            trees = range(3 * forest.trees_per_round, 23 * forest.trees_per_round)
            backend.predict(backend.put(rows), forest, margins, trace, trees)
            return np.vstack([to_host(margins).T, to_host(trace)])

    assert_equal(follow(forest, select_backend(device, 1)), follow(forest.expanded(), select_backend("cpu", 1)))


def test_many_outputs_need_little_memory_beyond_the_result():
    booster, rows = vector_booster(1000, n_trees=35), np.resize(X, (5000, 5))
    booster.predict(rows[:500])

    tracemalloc.start()
    result = booster.predict(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < result.nbytes + (20 << 20)


def test_cutting_joining_and_pickling_carry_the_vectors():
    booster = vector_booster()
    forest = booster.model.forest
    first, last = forest.rounds(0, 2), forest.rounds(2, 5)

    joined = join_forests([forest.expanded().rounds(0, 0), first, last])
    mixed = join_forests([first, last.expanded()])

    assert_same_trees(with_forest(booster, pickle.loads(pickle.dumps(joined))), booster)
    assert_same_trees(with_forest(booster, mixed), expanded(booster))


def test_recoding_carries_the_vectors():
    booster = vector_booster()
    known = booster.model.categories
    wanted = [None, np.append(-1, known[1]), None, None, None]

    model = dataclasses.replace(booster.model, forest=recode_forest(booster.model.forest, known, wanted))

    assert_equal(Booster(model.replace_schema(categories=wanted), "cpu", 1).predict(X), booster.predict(X))


def test_one_output_is_an_ordinary_forest_whose_splits_hold_means():
    forest = vector_booster().model.forest

    alone = forest.for_output(2)
    first_tree = alone.nodes[: alone.offsets[1]]
    leaves = first_tree[first_tree["left"] < 0]

    assert_equal(alone.nodes, forest.expanded().for_output(2).nodes)
    assert_equal(leaves["value"], forest.leaf_vectors[: len(leaves), 2])
    assert first_tree["value"][0] == pytest.approx(np.average(leaves["value"], weights=leaves["cover"]))


@pytest.mark.parametrize("n_rounds", [0, 5])
def test_the_file_holds_each_tree_once(tmp_path, n_rounds):
    booster, path = vector_booster(), tmp_path / "model.json"
    booster = with_forest(booster, booster.model.forest.rounds(0, n_rounds))

    expanded(booster).save_model(path)
    ordinary = json.loads(path.read_text())
    booster.save_model(path)
    document = json.loads(path.read_text())

    assert (ordinary["version"], document["version"], len(document["tree_sizes"])) == (2, 3, n_rounds)
    assert_equal(
        np.frombuffer(base64.b64decode(document["leaf_vectors"]), "<f8"), booster.model.forest.leaf_vectors.flat
    )
    assert_same_model(Booster.load(path), booster)
    assert_equal(Booster.load(path).predict(X), booster.predict(X))


def in_base64(values):
    return base64.b64encode(values.tobytes()).decode()


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda vectors: in_base64(vectors[1:]), r"leaf_vectors does not have \d+ by 3 numbers"),
        (lambda vectors: vectors.tolist(), "leaf_vectors is not text"),
        (lambda vectors: "?" + in_base64(vectors), "base64"),
        (lambda vectors: in_base64(vectors * np.nan), "not finite"),
        (lambda vectors: in_base64(np.full_like(vectors, -1e308)), "could add up to infinity"),
    ],
)
def test_damaged_vectors_are_refused(tmp_path, damage, complaint):
    booster, path = vector_booster(), tmp_path / "model.json"
    booster.save_model(path)
    changed = {"leaf_vectors": damage(booster.model.forest.leaf_vectors)}
    path.write_text(json.dumps(json.loads(path.read_text()) | changed))

    with pytest.raises(ValueError, match=complaint):
        Booster.load(path)


@pytest.mark.parametrize("given", [{}, {"multi_strategy": "one_output_per_tree"}])
def test_an_ordinary_file_names_the_strategy_only_if_it_was_set(tmp_path, given):
    booster, path = fit(X, SIGNAL, n_estimators=1, **given), tmp_path / "model.json"

    booster.save_model(path)
    loaded = Booster.load(path)

    assert ("multi_strategy" in path.read_text()) == bool(given)
    assert (loaded.params, loaded.model.unset) == (booster.params, booster.model.unset)
