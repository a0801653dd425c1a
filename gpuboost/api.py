"""`train` and `cv`, the functions that fit boosters to a `Dataset`."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuboost.backends import select_backend
from gpuboost.booster import Booster
from gpuboost.data.dataset import Dataset
from gpuboost.model.extension import derive_as
from gpuboost.model.model import Model
from gpuboost.params import check_params
from gpuboost.training import defaults
from gpuboost.training.evaluation import HeldRows, held_rows
from gpuboost.training.fitting import MEMORY_ADVICE, fit, make_model, mark_unset, prepare
from gpuboost.training.history import History
from gpuboost.training.holdout.folds import HELD_OUT
from gpuboost.training.holdout.given_folds import read_folds
from gpuboost.training.loop import boost
from gpuboost.training.param_docs import document_params
from gpuboost.training.plan import inherit
from gpuboost.training.run import BoostingRun, Start
from gpuboost.utils.arrays import Array, beside, device_of, namespace, to_host
from gpuboost.utils.errors import explaining_memory


@document_params()
def train(data: Dataset, *, eval_set: Any = None, init_model: Any = None, **params: Any) -> Booster:
    """Fit gradient-boosted trees to a `Dataset`.

    {untuned}

    Parameters
    ----------
    data : Dataset
        The training rows.
    eval_set : list, or dict by name, of (X, y) pairs or EvalSet, optional
        Rows to score after each round. It may hold `data` itself. Early stopping watches the last set.
    init_model : Booster, fitted estimator or path, optional
        A model to add rounds to. Unset parameters then keep its values.
    **params
        Any of the training parameters, which are listed under Other Parameters.

    Returns
    -------
    Booster

    Other Parameters
    ----------------
    {parameters}

    Raises
    ------
    KeyboardInterrupt
        After Ctrl-C. If any rounds were finished, its attribute ``booster`` holds them.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from gpuboost import Dataset, train
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = train(Dataset(X[:400], y[:400]), objective="binary:logistic", n_estimators=20)
    >>> accuracy = ((model.predict(X[400:]) > 0.5) == y[400:]).mean()
    >>> print(accuracy > 0.9)
    True
    """
    check_dataset(data)
    given = check_params(params)
    model = read_init_model(init_model)
    params, start = (given, None) if model is None else (inherit(given, model), Start(model))
    data = data if model is None else derive_as(model, data)

    def finish(grown: Model, device: str, n_jobs: int) -> Booster:
        return Booster(mark_unset(grown, given, model), device, n_jobs)

    return fit(data, params, eval_set, start, finish)


def check_dataset(data: Any) -> None:
    if not isinstance(data, Dataset):
        raise TypeError(f"A Dataset is needed, not {type(data).__name__}. Pass Dataset(X, y).")


def needs_values(params: dict[str, Any], earlier: Model | None) -> bool:
    """Return whether a fit will compute derived features, so that its Dataset should keep its values."""
    return params.get("effort") == "high" if earlier is None else bool(earlier.schema.derived)


def read_init_model(init_model: Any) -> Model | None:
    """Return the `Model` that an `init_model` argument stands for, loading it if it is a path."""
    booster = Booster.load(init_model) if isinstance(init_model, str | os.PathLike) else init_model
    booster = getattr(booster, "booster_", booster)
    if not isinstance(booster, Booster | None):
        raise TypeError(f"init_model must be a Booster, a fitted estimator or a path, not {init_model!r}.")
    return None if booster is None else booster.model


@dataclass(frozen=True)
class CVResult:
    """The result of `cv`. After early stopping, the curves and the models end at the best round.

    Attributes
    ----------
    curves : dict of float64 arrays of shape (n_folds, n_rounds)
        By metric, each fold's held-out score after each round.
    boosters : list of Booster
        Each fold's model.
    predictions : float64 array of shape (n_rows,) or (n_rows, n_outputs)
        Out-of-fold predictions, where the Dataset lives: from the model that held the row out, or their mean if
        several did. NaN if none did, as for a weight of 0.
    best_iteration : int or None
        The round, counted from 0, with the best mean of the last metric.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from gpuboost import Dataset, cv
    >>> X, y = load_diabetes(return_X_y=True)
    >>> result = cv(Dataset(X, y), folds=3, n_estimators=10)
    >>> result.curves["rmse"].shape, result.mean["rmse"].shape, result.predictions.shape
    ((3, 10), (10,), (442,))
    """

    curves: dict[str, np.ndarray]
    boosters: list[Booster]
    predictions: Array
    best_iteration: int | None

    @property
    def mean(self) -> dict[str, np.ndarray]:
        """By metric, the mean of the folds' scores after each round, of shape (n_rounds,)."""
        return {metric: curves.mean(axis=0) for metric, curves in self.curves.items()}

    @property
    def std(self) -> dict[str, np.ndarray]:
        """By metric, the standard deviation of the folds' scores after each round, of shape (n_rounds,)."""
        return {metric: curves.std(axis=0) for metric, curves in self.curves.items()}

    def __repr__(self) -> str:
        last = "".join(f", {metric} {mean[-1]:.6g}" for metric, mean in self.mean.items() if len(mean))
        return f"<CVResult: {len(self.boosters)} folds, {self.boosters[0].n_rounds} rounds{last}>"


@document_params()
def cv(data: Dataset, folds: Any = 5, *, groups: Any = None, stratified: bool = True, **params: Any) -> CVResult:
    """Cross-validate. All folds grow side by side, and early stopping watches their mean score.

    A parameter that is None or left out is unset. If `n_estimators` is unset, the fit is *untuned*, but unlike
    `train` it does not search. From 1,000 rows, each round draws a sample of rows and features, and the folds grow at
    a rate of 0.05 until they stop improving, for up to 5,000 rounds. A smaller table gets fixed values.

    Parameters
    ----------
    data : Dataset
        The rows to divide into folds.
    folds : int, scikit-learn splitter, list of (training rows, held-out rows) or array, default 5
        The number of folds, something that makes them, or each row's fold. Given a number, cv keeps together the rows
        of a group or a query, or without either, the copies of a row.
    groups : array of shape (n_rows,), optional
        Each row's group, in place of the Dataset's. A splitter is given them too.
    stratified : bool, default True
        Give the folds equal fractions of each class. It applies to a number of folds, with no groups or queries.
    **params
        Any of the training parameters, which are listed under Other Parameters.

    Returns
    -------
    CVResult

    Other Parameters
    ----------------
    {parameters}

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from gpuboost import Dataset, cv
    >>> X, y = load_diabetes(return_X_y=True)
    >>> result = cv(Dataset(X, y), folds=3, max_depth=2, learning_rate=0.3, early_stopping_rounds=5)
    >>> result.boosters[0].n_rounds == result.best_iteration + 1
    True
    """
    check_dataset(data)
    given = check_params(params)
    if given.get("effort") == "high":
        raise ValueError(
            'cv does not search, so it cannot use effort="high". Pass an estimator to scikit-learn\'s cross_validate.'
        )
    plan, weighted, weighted_rows = prepare(data, given)
    if defaults.runs_until_stopped(given, data) and not plan.params.early_stopping_rounds:
        plan = plan.changed(early_stopping_rounds=defaults.patience(plan.params.learning_rate))
    with device_of(data.location):
        # Rows of weight 0 have been dropped, and queries sorted, so this says where in X each row stood.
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
    held_out = [(held, rows) for (_, held), (_, rows) in zip(parts, splits, strict=True)]
    return CVResult(curves, boosters, _predict_out_of_fold(data, boosters, held_out, user_rows), history.best_iteration)


def _predict_out_of_fold(
    data: Dataset, boosters: list[Booster], held_out: list[tuple[HeldRows, Array]], user_rows: np.ndarray
) -> Array:
    """Return `CVResult.predictions`. `held_out` has each fold's held-out rows, and their indices into `user_rows`."""
    n_outputs = boosters[0].model.forest.n_outputs
    with device_of(data.location):
        xp = namespace(data.location)
        sums, counts = xp.zeros((data.n_given_rows, n_outputs)), xp.zeros((data.n_given_rows, 1))
        for booster, (held, rows) in zip(boosters, held_out, strict=True):
            base_margin = None if held.targets.base_margin is None else held.targets.base_margin.T
            places = beside(user_rows, rows)[rows]
            sums[places] = sums[places] + booster.predict_outputs(held.table, base_margin=base_margin)
            counts[places] = counts[places] + 1
        predictions = sums / xp.where(counts > 0, counts, np.nan)
        return predictions[:, 0] if n_outputs == 1 else predictions
