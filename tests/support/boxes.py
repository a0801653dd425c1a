"""Models with known boxes, and messy tables, for the tests of rules, complexity and the tree lasso."""

import itertools

import numpy as np

from gpuboost import Booster, GPUBoostRegressor
from gpuboost.analysis.rules.boxes import CONDITION, Boxes
from gpuboost.data.input.schema import Schema
from gpuboost.model.model import Model


def messy_table(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.normal(size=(n_rows, 2)), rng.integers(0, 11, n_rows), rng.integers(0, 5, n_rows)])
    y = np.sin(3 * X[:, 0]) * X[:, 1] + X[:, 2] % 3 * X[:, 0]
    X[rng.random(n_rows) < 0.05, 1] = np.inf
    X[:, 1:3][rng.random((n_rows, 2)) < 0.15] = np.nan
    return X, y + 2 * np.isnan(X[:, 1])


def fit_messy(n_outputs=1, max_depth=6):
    X, y = messy_table(600, 0)
    y = y if n_outputs == 1 else np.column_stack([y, X[:, 0] > 0])
    settings = {"n_estimators": 6, "max_depth": max_depth, "categorical_features": [2], "n_jobs": 1}
    return GPUBoostRegressor(**settings).fit(X, y).booster_


def unseen_rows():
    X, _ = messy_table(2000, 1)
    X[np.random.default_rng(2).random(X.shape) < 0.2] = np.nan
    X[:50, 2], X[50:100, 0] = 99, -np.inf
    return X


def sum_of_boxes(terms, n_features=3):
    """Each term is a weight and conditions (feature, ">=" or "<", threshold)."""
    listed = [(feature, -1, at, side == ">=", True) for _, *box in terms for feature, side, at in box]
    members, counter = np.full((len(terms), max(map(len, terms)) - 1), -1, np.int32), itertools.count()
    for row, (_, *box) in zip(members, terms, strict=True):
        row[: len(box)] = [next(counter) for _ in box]
    forest = Boxes(members, np.array(listed, CONDITION)).to_forest(np.array([term[0] for term in terms]), np.ones(1))
    return Booster(
        Model(forest, {"objective": "reg:squarederror", "max_depth": 0}, [], Schema(None, [None] * n_features)),
        "cpu",
        1,
    )


def all_boxes(cells, depth, categorical=(), missing=False):
    halves = []
    for feature, column in enumerate(cells.T):
        levels = np.unique(column[~np.isnan(column)])
        if feature in categorical:
            sets = [chosen for size in range(len(levels) + 1) for chosen in itertools.combinations(levels, size)]
            sides = [np.isin(column, chosen) for chosen in sets]
        else:
            sides = [side for level in levels for side in (column >= level, column < level)]
        halves += sides + [side | np.isnan(column) for side in sides] * missing
    boxes = halves = np.unique(halves, axis=0)
    for _ in range(depth - 1):
        boxes = np.unique((boxes[:, None] & halves).reshape(-1, len(cells)), axis=0)
    return boxes


A, NOT_A, B, NOT_B = (0, ">=", 0), (0, "<", 0), (1, ">=", 0), (1, "<", 0)
