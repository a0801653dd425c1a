"""The binary form of the model file holds what the JSON form does, and is checked as strictly."""

import dataclasses

import numpy as np
import pytest

from gpuboost import Booster, Dataset, GPUBoostClassifier, train
from gpuboost.trees.forest import NODE
from tests.support.helpers import assert_same_model, labels_for
from tests.support.reference import make_mixed

X, SIGNAL = make_mixed(300)
Y = labels_for("multi:softprob", SIGNAL)


@pytest.fixture(scope="module")
def booster():
    return train(Dataset(X, Y, categorical_features=[1, 2]), objective="multi:softprob", n_estimators=3, n_jobs=1)


@pytest.fixture
def path(booster, tmp_path):
    booster.save_model(tmp_path / "model.gpuboost")
    return tmp_path / "model.gpuboost"


def test_a_binary_file_loads_as_the_same_model_under_any_name(booster, path):
    loaded = Booster.load(path.rename(path.with_name("renamed.json")))

    assert_same_model(loaded, booster)
    np.testing.assert_array_equal(loaded.shap_values(X), booster.shap_values(X))


def test_an_estimator_keeps_its_classes(path):
    model = GPUBoostClassifier(n_estimators=2, n_jobs=1).fit(X, np.array(["a\n", "b", "é"])[Y])
    model.save_model(path)

    np.testing.assert_array_equal(GPUBoostClassifier().load_model(path).predict(X), model.predict(X))


def test_vector_leaves_are_kept(booster, path):
    forest = booster.model.forest.for_output(0)
    vectors = np.random.default_rng(0).normal(size=((forest.nodes["left"] < 0).sum(), 3))
    forest = dataclasses.replace(forest, intercept=np.zeros(3), leaf_vectors=vectors)
    Booster(dataclasses.replace(booster.model, forest=forest)).save_model(path)

    np.testing.assert_array_equal(Booster.load(path).model.forest.leaf_vectors, vectors)


def test_a_file_of_another_length_is_refused(path):
    content = path.read_bytes()

    for damaged in content[:-1], content + b"\0", content[:200], content[:16]:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="Cannot read the model file"):
            Booster.load(path)


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [("left", 9, "children"), ("feature", 5, "feature"), ("set", 10**6, "set"), ("value", np.nan, "not finite")],
)
def test_a_damaged_node_is_refused(booster, path, field, value, cause):
    nodes = booster.model.forest.nodes.copy()
    nodes[field][0] = value
    path.write_bytes(path.read_bytes()[: -len(nodes) * NODE.itemsize] + nodes.tobytes())

    with pytest.raises(ValueError, match=cause):
        Booster.load(path)
