"""`train` and `cv`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from gpuboost.xgboost._booster.booster import Booster, CustomMetric, CustomObjective, Evals
from gpuboost.xgboost._booster.inspection import pandas_frame_or
from gpuboost.xgboost._data.matrix import DMatrix
from gpuboost.xgboost._folds import CVPack, Folds, split_rows
from gpuboost.xgboost._settings.parameters import Parameters
from gpuboost.xgboost.callback import EarlyStopping, EvalsLog, EvaluationMonitor, TrainingCallback, TrainingCheckPoint

WATCH_ONLY = (EarlyStopping, EvaluationMonitor, TrainingCheckPoint)  # rounds may be grown ahead of these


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
    """Fit `num_boost_round` rounds, after those of `xgb_model` if one is given.

    `obj(margins, dtrain)` returns the gradient and the Hessian. `custom_metric(predictions, matrix)` returns a name
    and a score; with `obj` it gets margins. Early stopping watches the last metric of the last of `evals`, sets
    `best_iteration` and keeps all rounds. `evals_result` is filled with every round's scores.
    """
    evals = list(evals or ())
    callbacks = _complete(callbacks, verbose_eval, False, early_stopping_rounds, maximize)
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
    """Each round's mean and standard deviation over the folds, in columns such as `test-rmse-mean`.

    `folds` is a scikit-learn splitter or a list of (training rows, test rows). `fpreproc(dtrain, dtest, params)`
    returns those three for a fold. A fit that stops early is cut after its best round.
    """
    pairs = list(params.items() if isinstance(params, Mapping) else params)
    listed = [value for name, value in pairs if name == "eval_metric"]
    listed = ([metrics] if isinstance(metrics, str) else list(metrics)) or listed
    packs, plain = [], {name: value for name, value in pairs if name != "eval_metric"}
    for kept, held in split_rows(dtrain, nfold, stratified, folds, seed, shuffle):
        kept, held, own = (kept, held, plain) if fpreproc is None else fpreproc(kept, held, dict(plain))
        packs.append(CVPack(kept, held, [*own.items(), *(("eval_metric", metric) for metric in listed)]))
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

    callbacks = _complete(callbacks, verbose_eval, show_stdv, early_stopping_rounds, maximize)
    model, _ = _run(Folds(packs), num_boost_round, add_round, callbacks)
    best = model.attr("best_iteration")
    if best is not None and any(isinstance(it, EarlyStopping) and it.current_rounds >= it.rounds for it in callbacks):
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
    if obj is None:
        booster._add_round(dtrain, n_expected=n_expected if metric is None else 1)
    else:
        booster.update(dtrain, epoch, obj)
    return booster._evaluate(evals) + booster._evaluate_custom(evals, metric, output_margin=obj is not None)


def _complete(
    given: Iterable[TrainingCallback] | None, verbose: Any, show_stdv: bool, patience: int | None, maximize: bool | None
) -> list[TrainingCallback]:
    callbacks = list({id(callback): callback for callback in given or ()}.values())
    if not all(isinstance(callback, TrainingCallback) for callback in callbacks):
        raise TypeError("callback must be an instance of `gpuboost.xgboost.callback.TrainingCallback`.")
    if verbose:
        callbacks.append(EvaluationMonitor(period=int(verbose), show_stdv=show_stdv))
    if patience:
        callbacks.append(EarlyStopping(patience, maximize=maximize))
    return callbacks


def _run(model: Any, n_rounds: int, add_round: Any, callbacks: list[TrainingCallback]) -> tuple[Any, EvalsLog]:
    history: EvalsLog = {}
    model = _pass_through(model, callbacks, "before_training")
    may_batch = all(type(callback) in WATCH_ONLY for callback in callbacks)
    stoppers = [callback for callback in callbacks if isinstance(callback, EarlyStopping)]
    for epoch in range(n_rounds):
        if any(callback.before_iteration(model, epoch, history) for callback in callbacks):
            break
        n_expected = min([n_rounds - epoch, *(stopper.rounds - stopper.current_rounds for stopper in stoppers)])
        for name, metric, score in add_round(model, epoch, max(n_expected, 1) if may_batch else 1):
            history.setdefault(name, {}).setdefault(metric, []).append(score)
        if any(callback.after_iteration(model, epoch, history) for callback in callbacks):
            break
    return _pass_through(model, callbacks, "after_training"), history


def _pass_through(model: Any, callbacks: list[TrainingCallback], method: str) -> Any:
    kind = Folds if isinstance(model, Folds) else Booster
    for callback in callbacks:
        if not isinstance(model := getattr(callback, method)(model), kind):
            raise TypeError(f"{type(callback).__name__}.{method} should return the model.")
    return model
