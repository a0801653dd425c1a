"""The folds of `cv`, and the model that its callbacks see."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.model_selection import KFold, StratifiedKFold

from gpuboost.xgboost._booster.booster import Booster
from gpuboost.xgboost._data.matrix import DMatrix
from gpuboost.xgboost._settings.parameters import Parameters
from gpuboost.xgboost.config import XGBoostError


class CVPack:
    """One fold: its two matrices, and its booster `bst`, whose attributes it also has."""

    def __init__(self, dtrain: DMatrix, dtest: DMatrix, param: Parameters) -> None:
        self.dtrain = dtrain
        self.dtest = dtest
        self.watchlist = [(dtrain, "train"), (dtest, "test")]
        self.bst = Booster(param, [dtrain, dtest])

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "bst"), name)


class Folds:
    """The model that callbacks see in `cv`. It sets parameters and attributes on all folds, and reads the first's."""

    def __init__(self, cvfolds: list[CVPack]) -> None:
        self.cvfolds = cvfolds

    def set_param(self, params: Parameters | str, value: Any = None) -> None:
        for fold in self.cvfolds:
            fold.bst.set_param(params, value)

    def set_attr(self, **kwargs: Any) -> None:
        for fold in self.cvfolds:
            fold.bst.set_attr(**kwargs)

    def __getattr__(self, name: str) -> Any:
        if name not in ("attr", "num_boosted_rounds", "best_iteration", "best_score"):
            raise AttributeError(f"In cv, a callback's model has no {name}. Its `cvfolds` hold the boosters.")
        return getattr(self.cvfolds[0].bst, name)


def split_rows(
    matrix: DMatrix, nfold: int, stratified: bool, folds: Any, seed: int, shuffle: bool
) -> Iterator[tuple[DMatrix, DMatrix]]:
    """Yield the training and the test matrix of each fold. A seed holds out the same rows as in XGBoost."""
    if not isinstance(matrix, DMatrix):
        raise TypeError(f"Expecting a DMatrix, got {type(matrix).__name__}.")
    labels = matrix.get_label()
    queries = matrix._queries()
    if folds is None and stratified:
        folds = StratifiedKFold(nfold, shuffle=shuffle, random_state=seed if shuffle else None)
    elif folds is None:
        units = np.arange(matrix.num_row()) if queries is None else queries
        splitter = KFold(nfold, shuffle=shuffle, random_state=seed if shuffle else None)
        held = [np.isin(units, chosen) for _, chosen in splitter.split(np.arange(units[-1] + 1))]
        folds = [(np.flatnonzero(~is_held), np.flatnonzero(is_held)) for is_held in held]
    if hasattr(folds, "split"):
        folds = folds.split(np.empty((matrix.num_row(), 0)), labels, queries)
    for kept, tested in folds:
        yield _take(matrix, kept, queries), _take(matrix, tested, queries)


def _take(matrix: DMatrix, rows: Any, queries: np.ndarray | None) -> DMatrix:
    """Return some rows as a matrix, with their query groups, which must be whole."""
    if queries is None:
        return matrix.slice(rows)
    rows = np.sort(rows)
    part = matrix.slice(rows, allow_groups=True)
    part.set_info(qid=queries[rows])
    if not np.array_equal(part.get_group(), matrix.get_group()[np.unique(queries[rows])]):
        raise XGBoostError("A fold holds only part of a query group. Keep each group within one fold.")
    return part
