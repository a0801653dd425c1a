"""`train` and `cv`, and the loop over rounds and callbacks that they share."""

import copy
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from gpuboost.xgboost._booster.booster import Booster, CustomMetric, CustomObjective, Evals
from gpuboost.xgboost._booster.inspection import pandas_frame_or
from gpuboost.xgboost._data.matrix import DMatrix
from gpuboost.xgboost._folds import CVPack, Folds, split_rows
from gpuboost.xgboost._settings.parameters import Parameters
from gpuboost.xgboost.callback import EarlyStopping, EvalsLog, EvaluationMonitor, TrainingCallback, TrainingCheckPoint

PASSIVE_CALLBACKS = (EarlyStopping, EvaluationMonitor, TrainingCheckPoint)  # rounds may be grown ahead of these


def train(
    params: Parameters,
    dtrain: DMatrix,
    num_boost_round: int = 10,
    evals: Evals | None = None,
    obj: CustomObjective | None = None,
    *,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    evals_result: EvalsLog | None = None,
    verbose_eval: bool | int | None = True,
    xgb_model: Any = None,
    callbacks: Sequence[TrainingCallback] | None = None,
    custom_metric: CustomMetric | None = None,
) -> Booster:
    """Fit a model, or add rounds to one.

    Parameters
    ----------
    params : dict, or list of (name, value)
        XGBoost's parameters.
    dtrain : DMatrix
        The training data.
    num_boost_round : int, default 10
        How many rounds to add.
    evals : sequence of (DMatrix, str), optional
        Sets to score after each round, with their names.
    obj : callable or Objective, optional
        A custom objective: `obj(margins, dtrain)` returns the gradient and the Hessian.
    maximize : bool, optional
        Whether a higher score is better in early stopping. By default the metric's name decides.
    early_stopping_rounds : int, optional
        Stop after this many rounds in which the last metric of the last set has not improved. All rounds are kept, and
        `best_iteration` is set.
    evals_result : dict, optional
        It is filled with every round's scores, by set and then by metric.
    verbose_eval : bool or int, default True
        Print the scores of each round, or of every so many rounds.
    xgb_model : Booster, path or bytes, optional
        A model to continue. It is not changed.
    callbacks : sequence of TrainingCallback, optional
        They are called before and after each round. The real XGBoost's are accepted too.
    custom_metric : callable, optional
        `custom_metric(predictions, matrix)` returns a name and a score. With `obj`, it gets margins.

    Returns
    -------
    Booster

    Examples
    --------
    >>> import numpy as np
    >>> import gpuboost.xgboost as xgb
    >>> X = np.arange(40.0).reshape(20, 2)
    >>> y = np.repeat([0, 1], 10)
    >>> dtrain = xgb.DMatrix(X, y)
    >>> booster = xgb.train({"objective": "binary:logistic"}, dtrain, num_boost_round=3)
    >>> (booster.predict(dtrain) > 0.5).astype(int).tolist() == y.tolist()
    True
    """
    evals = list(evals or ())
    callbacks = _gather_callbacks(callbacks, verbose_eval, False, early_stopping_rounds, maximize)
    booster = Booster(params, [dtrain, *(matrix for matrix, _ in evals)], xgb_model)
    for matrix, name in evals:
        if matrix is not dtrain and matrix._values is None:  # its own bins would blur the scores
            raise ValueError(f"The training data should be used as a reference: pass it to {name!r} as `ref`.")

    def add_round(booster: Booster, epoch: int, n_expected: int) -> list[tuple[str, str, Any]]:
        return _add_round(booster, dtrain, evals, obj, custom_metric, epoch, n_expected)

    booster, history = _run(booster, num_boost_round, add_round, callbacks)
    if evals_result is not None:
        evals_result.update(history)
    return booster.reset()


def cv(
    params: Parameters,
    dtrain: DMatrix,
    num_boost_round: int = 10,
    nfold: int = 3,
    stratified: bool = False,
    folds: Any = None,
    metrics: str | Iterable[str] = (),
    obj: CustomObjective | None = None,
    *,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    fpreproc: Callable[..., Any] | None = None,
    as_pandas: bool = True,
    verbose_eval: bool | int | None = None,
    show_stdv: bool = True,
    seed: int = 0,
    callbacks: Sequence[TrainingCallback] | None = None,
    shuffle: bool = True,
    custom_metric: CustomMetric | None = None,
) -> Any:
    """Cross-validate: fit a booster on each fold, a round at a time, and score them all after each round.

    Parameters
    ----------
    params : dict, or list of (name, value)
        XGBoost's parameters.
    dtrain : DMatrix
        The training data.
    num_boost_round : int, default 10
        How many rounds to add.
    nfold : int, default 3
        The number of folds. A query group stays within one.
    stratified : bool, default False
        Give each fold the same proportions of the classes.
    folds : scikit-learn splitter, or list of (training rows, test rows), optional
        The folds, in place of `nfold` and `stratified`.
    metrics : str or sequence of str, optional
        Metrics in place of the parameter `eval_metric`.
    obj : callable or Objective, optional
        A custom objective: `obj(margins, dtrain)` returns the gradient and the Hessian.
    maximize : bool, optional
        Whether a higher score is better in early stopping. By default the metric's name decides.
    early_stopping_rounds : int, optional
        Stop after this many rounds in which the last mean test score has not improved. The result is then cut after the
        best round.
    fpreproc : callable, optional
        `fpreproc(dtrain, dtest, params)` returns those three as a fold should use them.
    as_pandas : bool, default True
        Return a data frame if pandas is installed.
    verbose_eval : bool or int, optional
        Print the scores of each round, or of every so many rounds.
    show_stdv : bool, default True
        Print the standard deviations too.
    seed : int, default 0
        The seed of the shuffle.
    shuffle : bool, default True
        Shuffle the rows before making folds.
    callbacks : sequence of TrainingCallback, optional
        They are called before and after each round. The real XGBoost's are accepted too.
    custom_metric : callable, optional
        `custom_metric(predictions, matrix)` returns a name and a score. With `obj`, it gets margins.

    Returns
    -------
    pandas.DataFrame or dict of lists
        Each round's mean and standard deviation over the folds, in columns such as `test-rmse-mean`.

    Examples
    --------
    >>> import numpy as np
    >>> import gpuboost.xgboost as xgb
    >>> X = np.arange(40.0).reshape(20, 2)
    >>> y = np.repeat([0, 1], 10)
    >>> dtrain = xgb.DMatrix(X, y)
    >>> scores = xgb.cv({}, dtrain, num_boost_round=3, nfold=2, as_pandas=False)
    >>> list(scores)
    ['train-rmse-mean', 'train-rmse-std', 'test-rmse-mean', 'test-rmse-std']
    """
    pairs = list(params.items() if isinstance(params, Mapping) else params)
    metric_list = [value for name, value in pairs if name == "eval_metric"]
    metric_list = ([metrics] if isinstance(metrics, str) else list(metrics)) or metric_list
    packs = []
    other_params = {name: value for name, value in pairs if name != "eval_metric"}
    for fold_train, fold_test in split_rows(dtrain, nfold, stratified, folds, seed, shuffle):
        fold_train, fold_test, fold_params = (
            (fold_train, fold_test, other_params)
            if fpreproc is None
            else fpreproc(fold_train, fold_test, dict(other_params))
        )
        packs.append(
            CVPack(fold_train, fold_test, [*fold_params.items(), *(("eval_metric", metric) for metric in metric_list)])
        )
    columns: dict[str, list[float]] = {}

    def add_round(model: Folds, epoch: int, n_expected: int) -> list[tuple[str, str, Any]]:
        arguments = obj, custom_metric, epoch, n_expected
        by_fold = [_add_round(pack.bst, pack.dtrain, pack.watchlist, *arguments) for pack in model.cvfolds]
        values = np.array([[value for *_, value in scores] for scores in by_fold])
        spreads = zip(values.mean(axis=0).tolist(), values.std(axis=0).tolist(), strict=True)
        scores = [(name, metric, spread) for (name, metric, _), spread in zip(by_fold[0], spreads, strict=True)]
        for name, metric, spread in scores:
            for statistic, value in zip(("mean", "std"), spread, strict=True):
                columns.setdefault(f"{name}-{metric}-{statistic}", [])[epoch:] = [value]
        return scores

    callbacks = _gather_callbacks(callbacks, verbose_eval, show_stdv, early_stopping_rounds, maximize)
    model, _ = _run(Folds(packs), num_boost_round, add_round, callbacks)
    best = model.attr("best_iteration")
    if best is not None and any(stopper.current_rounds >= stopper.rounds for stopper in _stoppers(callbacks)):
        columns = {name: column[: int(best) + 1] for name, column in columns.items()}
    return pandas_frame_or(columns, columns) if as_pandas else columns


def _add_round(
    booster: Booster,
    dtrain: DMatrix,
    evals: Evals,
    obj: CustomObjective | None,
    metric: CustomMetric | None,
    epoch: int,
    n_expected: int,
) -> list[tuple[str, str, Any]]:
    """Add a round to one booster, and return its scores."""
    if obj is None:
        booster._add_round(dtrain, n_expected=n_expected if metric is None else 1)
    else:
        booster.update(dtrain, epoch, obj)
    return booster._evaluate(evals) + booster._evaluate_custom(evals, metric, output_margin=obj is not None)


def _gather_callbacks(
    given: Iterable[TrainingCallback] | None, verbose: Any, show_stdv: bool, patience: int | None, maximize: bool | None
) -> list[TrainingCallback]:
    """Return the user's callbacks, each once, and those that print scores and stop early."""
    callbacks = list({id(callback): callback for callback in given or ()}.values())
    if not all(isinstance(callback, with_real(TrainingCallback)) for callback in callbacks):
        raise TypeError("callback must be an instance of `TrainingCallback`, from gpuboost.xgboost or XGBoost.")
    if verbose:
        callbacks.append(EvaluationMonitor(period=int(verbose), show_stdv=show_stdv))
    if patience:
        callbacks.append(EarlyStopping(patience, maximize=maximize))
    return callbacks


def _run(model: Any, n_rounds: int, add_round: Any, callbacks: list[TrainingCallback]) -> tuple[Any, EvalsLog]:
    """Run the rounds between the callbacks, and return the model and its scores."""
    history: EvalsLog = {}
    model = _pass_through(model, callbacks, "before_training")
    may_batch = all(type(callback) in with_real(*PASSIVE_CALLBACKS) for callback in callbacks)
    stoppers = _stoppers(callbacks)
    watchers = [(callback, _as_seen_by(callback, model)) for callback in callbacks]
    for epoch in range(n_rounds):
        if any(callback.before_iteration(seen, epoch, history) for callback, seen in watchers):
            break
        n_expected = min([n_rounds - epoch, *(stopper.rounds - stopper.current_rounds for stopper in stoppers)])
        for name, metric, score in add_round(model, epoch, max(n_expected, 1) if may_batch else 1):
            history.setdefault(name, {}).setdefault(metric, []).append(score)
        if any(callback.after_iteration(seen, epoch, history) for callback, seen in watchers):
            break
    return _pass_through(model, callbacks, "after_training"), history


def _pass_through(model: Any, callbacks: list[TrainingCallback], method: str) -> Any:
    """Hand the model to one method of each callback in turn, and return what the last gives back."""
    kind = Folds if isinstance(model, Folds) else Booster
    for callback in callbacks:
        returned = getattr(callback, method)(_as_seen_by(callback, model))
        model = returned.wrapped if isinstance(returned, BoosterProxy) else returned
        if not isinstance(model, kind):
            raise TypeError(f"{type(callback).__name__}.{method} should return the model.")
    return model


def _stoppers(callbacks: list[TrainingCallback]) -> list[Any]:
    return [callback for callback in callbacks if isinstance(callback, with_real(EarlyStopping))]


def _as_seen_by(callback: Any, model: Any) -> Any:
    """Return the model, behind a proxy if the callback comes from the real XGBoost and expects its `Booster`."""
    return BoosterProxy(model) if isinstance(model, Booster) and not isinstance(callback, TrainingCallback) else model


def with_real(*classes: type) -> tuple[type, ...]:
    """Return the given classes of `callback`, and their namesakes in the real XGBoost if that is imported.

    So `train` and `cv` also run callbacks that were made with the real one, such as Optuna's pruning callback.
    """
    real = sys.modules.get("xgboost.callback")
    return *classes, *(getattr(real, emulated.__name__, emulated) for emulated in classes)


class BoosterProxy:
    """A `Booster` of the emulation that passes `isinstance(model, xgboost.Booster)`.

    XGBoost's callbacks tell `train` from `cv` by that test.
    """

    wrapped: Booster

    def __init__(self, booster: Booster) -> None:
        vars(self)["wrapped"] = booster

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return sys.modules["xgboost"].Booster

    def __getattr__(self, name: str) -> Any:
        return getattr(self.wrapped, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.wrapped, name, value)

    def __getitem__(self, rounds: Any) -> Booster:
        return self.wrapped[rounds]

    def __iter__(self) -> Any:
        return iter(self.wrapped)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return copy.copy, (self.wrapped,)  # so a pickle or copy is a plain `Booster`
