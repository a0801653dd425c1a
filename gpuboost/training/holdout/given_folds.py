"""Reads the `folds` of `cv`, in any of their forms, as masks of rows."""

import copy
import numbers
from typing import Any

import numpy as np

from gpuboost.data.dataset import Dataset
from gpuboost.data.input.row_values import read_column
from gpuboost.training.holdout.folds import deal_folds, query_of_row
from gpuboost.training.holdout.units import Units, find_units
from gpuboost.training.plan import Plan
from gpuboost.utils.arrays import Array, beside, to_host


def read_folds(
    folds: Any, groups: Any, stratified: bool, data: Dataset, plan: Plan, user_rows: np.ndarray, n_given: int
) -> list[tuple[Array, Array]]:
    """Return masks of the training rows and the held-out rows of each fold.

    `folds`, `groups` and `stratified` are the arguments of `cv`. `user_rows` says where each of the Dataset's rows
    stood among the `n_given` rows of X, since the user's indices count those.
    """
    targets = data.targets
    queries = query_of_row(data.targets)

    def number(column: Any, name: str) -> Array:
        codes = np.unique(to_host(read_column(column, name, n_given))[user_rows], return_inverse=True)[1]
        return beside(codes, data.location)

    if groups is not None:
        data = copy.copy(data)
        data.targets = copy.copy(targets)
        data.targets.group_keys = number(groups, "groups").astype(np.int64)
    units = Units.declared(data.targets).numbers if groups is None else data.targets.group_keys
    if isinstance(folds, numbers.Integral):
        if folds < 2:
            raise ValueError(f"folds must be at least 2, not {folds}.")
        strata = plan.objective.strata(targets) if stratified and units is None else None
        numbered = deal_folds(targets, int(folds), strata, find_units(data), plan.params.random_state)
    elif hasattr(folds, "split"):
        numbered = None
    else:
        folds = _listed(folds)
        has_fold_numbers = np.isscalar(next(iter(folds), None))
        numbered = number(folds, "folds") if has_fold_numbers else None

    if numbered is not None:
        masks = [(numbered != fold, numbered == fold) for fold in range(int(numbered.max()) + 1)]
    elif hasattr(folds, "split"):  # it sees the rows that count, in X's order
        order = np.argsort(user_rows)
        labels = to_host(targets.labels).T[order]
        units = None if units is None else to_host(units)[order]
        splits = folds.split(np.empty((len(order), 0)), labels, units)
        masks = [_masks([user_rows[order][rows] for rows in split], user_rows, n_given, data) for split in splits]
    else:
        masks = [_masks(split, user_rows, n_given, data) for split in folds]
    for kept, held in masks:
        if bool((kept & held).any()):
            raise ValueError("A fold holds out rows that it also trains on.")
        if queries is not None and bool(((held[1:] != held[:-1]) & (queries[1:] == queries[:-1])).any()):
            raise ValueError("A fold holds out only part of a query group. Keep each qid within one fold.")
    return masks


def _listed(folds: Any) -> Any:
    """Return the folds as a list or a host array, since a generator can be read only once."""
    return to_host(folds) if hasattr(folds, "shape") else list(folds)


def _masks(split: Any, user_rows: np.ndarray, n_given: int, data: Dataset) -> tuple[Array, Array]:
    """Turn a fold's two arrays of indices into X into masks of the Dataset's rows."""
    masks = np.zeros((2, n_given), bool)
    try:
        for mask, rows in zip(masks, split, strict=True):
            mask[to_host(rows)] = True
    except (IndexError, ValueError) as error:
        raise ValueError(f"A fold must be a pair of arrays of row indices below {n_given}: {error}") from error
    return beside(masks[0, user_rows], data.location), beside(masks[1, user_rows], data.location)
