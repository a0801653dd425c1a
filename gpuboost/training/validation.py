"""Cross-validation on one set of bins."""

import copy
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuboost.arrays import Array, device_of, namespace, to_host
from gpuboost.backends import select_backend
from gpuboost.backends.room import explaining_memory
from gpuboost.data.dataset import Dataset
from gpuboost.data.tables import beside, read_column
from gpuboost.data.units import Units, find_units
from gpuboost.model.booster import Booster
from gpuboost.params import check_params, describe_params
from gpuboost.training import defaults
from gpuboost.training.evaluation import held_rows
from gpuboost.training.fitting import MEMORY_ADVICE, check_dataset, make_model, mark_unset, prepare
from gpuboost.training.folds import HELD_OUT, class_strata, deal_folds, query_groups
from gpuboost.training.history import History
from gpuboost.training.loop import boost
from gpuboost.training.plan import Plan
from gpuboost.training.run import Run


@dataclass(frozen=True)
class CVResult:
    """What `cv` found. After early stopping, all of it ends at the best round.

    Attributes
    ----------
    curves : dict of float64 arrays of shape (n_folds, n_rounds)
        By metric, each fold's held-out score after each round.
    boosters : list of Booster
    predictions : float64 array with a row for each of X's, where the Dataset lives
        From the model that held the row out, or their mean if several did. NaN if none did, as for a weight of 0.
    best_iteration : int or None
        The round with the best mean of the last metric.
    """

    curves: dict[str, np.ndarray]
    boosters: list[Booster]
    predictions: Array
    best_iteration: int | None

    @property
    def mean(self) -> dict[str, np.ndarray]:
        return {metric: curves.mean(axis=0) for metric, curves in self.curves.items()}

    @property
    def std(self) -> dict[str, np.ndarray]:
        return {metric: curves.std(axis=0) for metric, curves in self.curves.items()}

    def __repr__(self) -> str:
        last = "".join(f", {metric} {mean[-1]:.6g}" for metric, mean in self.mean.items() if len(mean))
        return f"<CVResult: {len(self.boosters)} folds, {self.boosters[0].n_rounds} rounds{last}>"


def cv(data: Dataset, folds: Any = 5, *, groups: Any = None, stratified: bool = True, **params: Any) -> CVResult:
    """Cross-validate, with all folds growing side by side and stopping early on their mean score.

    `folds` is their number, a scikit-learn splitter, a list of (training rows, held-out rows), or each row's fold.
    Numbered folds keep together the rows that share a value of `groups`, or a query. Without either, they keep
    copies of a row together, and with `stratified` a classifier's folds have the same share of each class.
    """
    check_dataset(data)
    given = check_params(params)
    plan, weighted, weighted_rows = prepare(data, given)
    if defaults.is_tuned(given, data) and not plan.params.early_stopping_rounds:
        plan = plan.changed(early_stopping_rounds=defaults.patience(plan.params.learning_rate))
    with device_of(data.location):
        user_rows = np.arange(data.n_rows) if data.targets.rows is None else to_host(data.targets.rows)
        user_rows = user_rows if weighted_rows is None else user_rows[to_host(weighted_rows)]
        masks = _read_folds(folds, groups, stratified, weighted, plan, user_rows, data.n_given_rows)
        splits = [[weighted.targets.xp.flatnonzero(mask) for mask in pair] for pair in masks]
        if not splits or not all(len(rows) for pair in splits for rows in pair):
            raise ValueError("There must be folds, each with rows to train on and rows to hold out.")
        parts = [
            (weighted.select(kept), held_rows(weighted, held, plan.params.scale_pos_weight)) for kept, held in splits
        ]

    backend = select_backend(plan.params.device, plan.params.n_jobs, near=data.location)
    with backend.active(), explaining_memory(backend, f"All folds grow at once, so use fewer. {MEMORY_ADVICE}"):
        runs = [Run(kept, plan, {HELD_OUT: held}, backend) for kept, held in parts]
        history = History(0, plan.metrics[-1].higher_is_better, plan.params.early_stopping_rounds)
        boost(runs, plan.params, history, None, "Cross-validating")
    n_rounds = history.kept_rounds
    models = [mark_unset(make_model(run, n_rounds, None), given) for run in runs]
    boosters = [Booster(model, backend.name, plan.params.n_jobs) for model in models]
    curves = {
        metric.name: np.array([run.watches[HELD_OUT].curves[metric.name][:n_rounds] for run in runs])
        for metric in plan.metrics
    }
    del runs
    with device_of(data.location):
        xp = namespace(data.location)
        sums, counts = xp.zeros((data.n_given_rows, plan.n_outputs)), xp.zeros((data.n_given_rows, 1))
        for booster, (_, held), (_, rows) in zip(boosters, parts, splits, strict=True):
            base_margin = None if held.targets.base_margin is None else held.targets.base_margin.T
            places = beside(user_rows, rows)[rows]
            sums[places] = sums[places] + booster.predict_outputs(held.table, base_margin=base_margin)
            counts[places] = counts[places] + 1
        predictions = sums / xp.where(counts > 0, counts, np.nan)
    return CVResult(curves, boosters, predictions[:, 0] if plan.n_outputs == 1 else predictions, history.best_iteration)


cv.__doc__ = f"{cv.__doc__}\n{describe_params()}"


def _read_folds(
    folds: Any, groups: Any, stratified: bool, data: Dataset, plan: Plan, user_rows: np.ndarray, n_given: int
) -> list[tuple[Array, Array]]:
    """Masks of the training and the held-out rows of each fold. `user_rows` says where in X each row stood."""
    targets, queries = data.targets, query_groups(data.targets)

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
        strata = class_strata(targets, plan.objective) if stratified and units is None else None
        numbered = deal_folds(targets, int(folds), strata, find_units(data), plan.params.random_state)
    elif not hasattr(folds, "split") and np.isscalar(next(iter(folds := _listed(folds)), None)):
        numbered = number(folds, "folds")
    else:
        numbered = None

    if numbered is not None:
        masks = [(numbered != fold, numbered == fold) for fold in range(int(numbered.max()) + 1)]
    elif hasattr(folds, "split"):  # it sees the rows that count, in X's order
        order = np.argsort(user_rows)
        labels, units = to_host(targets.labels).T[order], None if units is None else to_host(units)[order]
        pairs = folds.split(np.empty((len(order), 0)), labels, units)
        masks = [_masks([user_rows[order][rows] for rows in pair], user_rows, n_given, data) for pair in pairs]
    else:
        masks = [_masks(pair, user_rows, n_given, data) for pair in folds]
    for kept, held in masks:
        if bool((kept & held).any()):
            raise ValueError("A fold holds out rows that it also trains on.")
        if queries is not None and bool(((held[1:] != held[:-1]) & (queries[1:] == queries[:-1])).any()):
            raise ValueError("A fold holds out only part of a query group. Keep each qid within one fold.")
    return masks


def _listed(folds: Any) -> Any:
    """A generator can be read only once."""
    return to_host(folds) if hasattr(folds, "shape") else list(folds)


def _masks(pair: Any, user_rows: np.ndarray, n_given: int, data: Dataset) -> tuple[Array, Array]:
    masks = np.zeros((2, n_given), bool)
    try:
        for mask, rows in zip(masks, pair, strict=True):
            mask[to_host(rows)] = True
    except (IndexError, ValueError) as error:
        raise ValueError(f"A fold must be a pair of arrays of row indices below {n_given}: {error}") from error
    return beside(masks[0, user_rows], data.location), beside(masks[1, user_rows], data.location)
