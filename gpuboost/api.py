"""`train` and `cv`, which take a `Dataset` and give boosters."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuboost.backends import select_backend
from gpuboost.booster import Booster
from gpuboost.data.dataset import Dataset
from gpuboost.model.model import Model
from gpuboost.params import check_params, describe_params
from gpuboost.training import defaults
from gpuboost.training.evaluation import held_rows
from gpuboost.training.fitting import MEMORY_ADVICE, fit, make_model, mark_unset, prepare
from gpuboost.training.history import History
from gpuboost.training.holdout.folds import HELD_OUT
from gpuboost.training.holdout.given_folds import read_folds
from gpuboost.training.loop import boost
from gpuboost.training.plan import inherit
from gpuboost.training.run import BoostingRun, Start
from gpuboost.utils.arrays import Array, beside, device_of, namespace, to_host
from gpuboost.utils.errors import explaining_memory


def train(data: Dataset, *, eval_set: Any = None, init_model: Any = None, **params: Any) -> Booster:
    """Fit a model to a `Dataset`. A parameter that is None or left out is unset.

    `eval_set` is a list, or a dict by name, of (X, y) pairs or `EvalSet`s, and may hold `data` itself.
    `init_model` is a model to add rounds to: a `Booster`, a fitted estimator or the path of a saved one.
    After Ctrl-C, the `KeyboardInterrupt` has the rounds so far as its attribute `booster`, if there are any.
    """
    check_dataset(data)
    given, model = check_params(params), read_init_model(init_model)
    params, start = (given, None) if model is None else (inherit(given, model), Start(model))

    def finish(grown: Model, device: str, n_jobs: int) -> Booster:
        return Booster(mark_unset(grown, given, model), device, n_jobs)

    return fit(data, params, eval_set, start, finish)


train.__doc__ = f"{train.__doc__}\n{describe_params()}"


def check_dataset(data: Any) -> None:
    if not isinstance(data, Dataset):
        raise TypeError(f"A Dataset is needed, not {type(data).__name__}. Pass Dataset(X, y).")


def read_init_model(init_model: Any) -> Model | None:
    booster = Booster.load(init_model) if isinstance(init_model, str | os.PathLike) else init_model
    booster = getattr(booster, "booster_", booster)
    if not isinstance(booster, Booster | None):
        raise TypeError(f"init_model must be a Booster, a fitted estimator or a path, not {init_model!r}.")
    return None if booster is None else booster.model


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
        masks = read_folds(folds, groups, stratified, weighted, plan, user_rows, data.n_given_rows)
        splits = [[weighted.targets.xp.flatnonzero(mask) for mask in pair] for pair in masks]
        if not splits or not all(len(rows) for pair in splits for rows in pair):
            raise ValueError("There must be folds, each with rows to train on and rows to hold out.")
        parts = [
            (weighted.select(kept), held_rows(weighted, held, plan.params.scale_pos_weight)) for kept, held in splits
        ]

    backend = select_backend(plan.params.device, plan.params.n_jobs, near=data.location)
    with backend.active(), explaining_memory(backend, f"All folds grow at once, so use fewer. {MEMORY_ADVICE}"):
        runs = [BoostingRun(kept, plan, {HELD_OUT: held}, backend) for kept, held in parts]
        history = History(0, plan.metrics[-1].higher_is_better, plan.params.early_stopping_rounds)
        boost(runs, plan.params, history, None, "Cross-validating")
    n_rounds = history.kept_rounds
    models = [mark_unset(make_model(run, n_rounds, None), given) for run in runs]
    boosters = [Booster(model, backend.name, plan.params.n_jobs) for model in models]
    curves = {
        metric.name: np.array([run.evaluators[HELD_OUT].curves[metric.name][:n_rounds] for run in runs])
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
