"""Follows trees that split on categories, one row at a time, as docs/reference/model-format.md describes them."""

import numpy as np


def find_leaf(forest, tree, row):
    """The leaf's index within its tree. A categorical feature holds codes."""
    nodes, index = forest.nodes[forest.offsets[tree] :], 0
    while (node := nodes[index])["left"] >= 0:
        value = row[node["feature"]]
        if np.isnan(value):
            is_right = not node["default_left"]
        elif node["set"] >= 0:
            is_right = int.from_bytes(forest.sets[node["set"]].bits, "little") >> int(value) & 1
        else:
            is_right = value >= node["threshold"]
        index = node["left"] + is_right
    return index


def walk_codes(booster, rows):
    forest = booster.model.forest
    margins = np.tile(forest.intercept, (len(rows), 1))
    for row, sums in zip(np.asarray(rows, float), margins, strict=True):
        for tree, root in enumerate(forest.offsets[:-1]):
            sums[tree % len(sums)] += forest.nodes["value"][root + find_leaf(forest, tree, row)]
    return margins


def make_mixed(n_rows, seed=0):
    """Columns 1 to 3 are meant as categories, of 6, 40 and 300 levels. The others are numbers. Each has gaps."""
    rng, effects = np.random.default_rng(seed), np.random.default_rng(9).normal(size=(3, 300))
    codes = rng.integers(0, [6, 40, 300], (n_rows, 3))
    X = np.column_stack([rng.normal(size=n_rows), codes, rng.normal(size=n_rows)])
    signal = X[:, 0] / 2 + effects[[0, 1, 2], codes].sum(axis=1) + rng.normal(size=n_rows)
    X[rng.random(X.shape) < 0.05] = np.nan
    return X, signal
