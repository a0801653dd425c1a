"""Models with vector leaves of random values, on the splits of an ordinary fit."""

import dataclasses
import functools

import numpy as np

from gpuboost import Booster, Dataset, train
from tests.support.helpers import make_table

X, SIGNAL = make_table(300, 5, missing=0.1)
X[:, 1] = np.where(np.isnan(X[:, 1]), np.nan, np.digitize(SIGNAL + X[:, 1], [-2, -1, 0, 1, 2]) * 5 % 6)


@functools.cache
def _grow(n_trees, max_depth):
    data = Dataset(X, SIGNAL + np.isnan(X[:, 1]), categorical_features=[1], device="cpu")
    return train(data, n_estimators=n_trees, max_depth=max_depth, learning_rate=0.1, device="cpu").model


def vector_booster(n_outputs=3, n_trees=5, max_depth=4, device="cpu", **changes):
    """A regression model for `X`, whose feature 1 is categorical. `changes` are fields of the forest."""
    model, rng = _grow(n_trees, max_depth), np.random.default_rng(0)
    nodes = model.forest.nodes.copy()
    nodes["value"] = 0
    vectors, intercept = rng.normal(size=((nodes["left"] < 0).sum(), n_outputs)), rng.normal(size=n_outputs)
    forest = dataclasses.replace(model.forest, nodes=nodes, intercept=intercept, leaf_vectors=vectors, **changes)
    params = model.params | {"base_score": intercept.tolist(), "multi_strategy": "multi_output_tree"}
    return Booster(dataclasses.replace(model, forest=forest, params=params, unset=[]), device, 2)


def with_forest(booster, forest):
    return Booster(dataclasses.replace(booster.model, forest=forest), "cpu", 1)


def expanded(booster):
    """The same model with a tree for each output, on the CPU."""
    return with_forest(booster, booster.model.forest.expanded())
