"""Synthetic tables with the shapes of public benchmarks. A numeric Parquet file may take the place of one."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

TEST_ROWS = 200_000
N_FOLDS = 5
N_EFFECTS = 12


@dataclass(frozen=True)
class Shape:
    """The size of a table, and the settings that it is fitted with."""

    rows: int
    features: int
    classes: int  # 0 for regression
    levels: tuple[int, ...] = (0,)  # each column's number of distinct values, repeating; 0 is continuous
    colsample: float = 1.0
    rounds: int = 100


SHAPES = {
    "tiny": Shape(20_000, 20, 2),
    "fraud": Shape(228_000, 30, 2),
    "year": Shape(464_000, 90, 0),
    "covtype": Shape(465_000, 54, 7, levels=(0,) * 10 + (2,) * 44),
    "higgs": Shape(10_500_000, 28, 2, levels=(0, 0, 0, 0, 0, 0, 3)),
    "epsilon": Shape(400_000, 2000, 2, rounds=50),
    "airline": Shape(92_000_000, 13, 2, levels=(22, 12, 31, 7, 0, 0, 29, 0, 0, 0, 0, 0, 2), rounds=50),
    "numerai": Shape(2_000_000, 2000, 0, levels=(5,), colsample=0.1),
    "tall": Shape(1_000_000, 28, 2),
    "wide": Shape(40_000, 600, 2),
    "100m": Shape(100_000_000, 13, 2, rounds=10),
}
DEFAULT_TABLES = {"cuda": list(SHAPES)[:8], "cpu": ["8000x17", "tiny", "400000x41", "1000000x12", "30000x400"]}


@dataclass(frozen=True)
class Split:
    """The training and test rows of a table for the speed benchmarks."""

    shape: Shape
    X: Any
    y: Any
    X_test: Any
    y_test: Any


def splits(name: str, xp: ModuleType, max_cells: float) -> Iterator[Split]:
    """Return one split of the named synthetic table, or the folds of a Parquet file, as arrays of `xp`.

    A name such as `8000x17` gives a regression table of that many rows and features.
    """
    if size := re.fullmatch(r"(\d+)x(\d+)", name):
        return iter([draw_split(Shape(int(size[1]), int(size[2]), 0), xp, max_cells)])
    return iter([draw_split(SHAPES[name], xp, max_cells)]) if name in SHAPES else _folds(Path(name), xp)


def draw_split(shape: Shape, xp: ModuleType, max_cells: float = math.inf) -> Split:
    """Draw normal columns, some coarsened. The signal is linear, plus products, waves and boxes in the first 60."""
    n_train = int(min(shape.rows, max_cells / shape.features))
    n_rows, n_features = n_train + TEST_ROWS, shape.features
    noise, recipe = xp.random.default_rng(0), np.random.default_rng(1)
    X = xp.empty((n_rows, n_features), np.float32)
    n_levels = np.resize(shape.levels, n_features)
    is_coarse, top = xp.asarray(n_levels > 0), xp.asarray(np.maximum(n_levels - 1, 1), np.float32)
    step = 2**25 // n_features
    for start in range(0, n_rows, step):
        block = noise.standard_normal((min(step, n_rows - start), n_features), dtype=np.float32)
        level = xp.minimum(xp.maximum(xp.floor((block + 2) / 4 * (top + 1)), 0), top)
        X[start : start + step] = xp.where(is_coarse, 3 * level / top - 1.5, block)

    def noisy_signal(spread: float) -> Any:
        signal = X @ xp.asarray(recipe.normal(0, 1 / math.sqrt(n_features), n_features), np.float32)
        for _ in range(N_EFFECTS):
            first, second, third = (X[:, int(column)] for column in recipe.integers(min(n_features, 60), size=3))
            signal += 0.3 * first * second
            signal += 0.4 * xp.sin(2 * third)
            signal -= 0.5 * ((first > 0.3) & (third < 0)).astype(np.float32)
        return signal - signal.mean() + spread * noise.standard_normal(n_rows, dtype=np.float32)

    if shape.classes > 2:
        y = xp.stack([noisy_signal(1) for _ in range(shape.classes)]).argmax(axis=0)
    else:
        y = noisy_signal(1.5) > 0 if shape.classes else noisy_signal(1.5)
    y = y.astype(np.float32)
    return Split(shape, X[:n_train], y[:n_train], X[n_train:], y[n_train:])


def _folds(path: Path, xp: ModuleType) -> Iterator[Split]:
    """Read numeric columns and `target`, which holds classes if it counts from 0 and each has 1% of the rows."""
    import pandas as pd

    frame = pd.read_parquet(path).select_dtypes("number")
    y = frame.pop("target").to_numpy(np.float32)
    X = frame.drop(columns="qid", errors="ignore").to_numpy(np.float32)
    values, counts = np.unique(y, return_counts=True)
    is_class = np.array_equal(values, np.arange(len(values))) and counts.min() >= len(y) / 100
    shape = Shape(len(y), X.shape[1], len(values) if is_class else 0)
    fold = np.random.default_rng(0).permutation(len(y)) % N_FOLDS
    for held in range(N_FOLDS):
        parts = (array[rows] for rows in (fold != held, fold == held) for array in (X, y))
        yield Split(shape, *(xp.asarray(np.ascontiguousarray(part)) for part in parts))
