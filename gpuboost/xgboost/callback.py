"""Callbacks for `train`, `cv` and the estimators."""

import os
import pickle
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from gpuboost.utils.files import write_atomically
from gpuboost.xgboost.collective import communicator_print

type _Log = dict[str, dict[str, list[Any]]]  # by set and by metric, a score, or in cv (mean, std), a round
type EvalsLog = _Log
HIGHER_IS_BETTER = ("auc", "pre", "map", "ndcg", "ams@", "interval-regression-accuracy")


class TrainingCallback:
    """The base class of callbacks. Override any of its four methods.

    Examples
    --------
    >>> import numpy as np
    >>> import gpuboost.xgboost as xgb
    >>> X = np.arange(40.0).reshape(20, 2)
    >>> y = np.repeat([0, 1], 10)
    >>> dtrain = xgb.DMatrix(X, y)
    >>> class StopAfterTwo(xgb.callback.TrainingCallback):
    ...     def after_iteration(self, model, epoch, evals_log):
    ...         return epoch == 1
    >>> xgb.train({}, dtrain, 10, callbacks=[StopAfterTwo()]).num_boosted_rounds()
    2
    """

    type EvalsLog = _Log

    def before_training(self, model: Any) -> Any:
        """Run once, before the first round.

        Parameters
        ----------
        model : Booster
            The model so far, or in `cv` an object whose `cvfolds` hold the boosters.

        Returns
        -------
        Booster
            The model to go on with.
        """
        return model

    def after_training(self, model: Any) -> Any:
        """Run once, after the last round.

        Parameters
        ----------
        model : Booster
            The model so far, or in `cv` an object whose `cvfolds` hold the boosters.

        Returns
        -------
        Booster
            The model to go on with.
        """
        return model

    def before_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        """Run before each round.

        Parameters
        ----------
        model : Booster
            The model so far, or in `cv` an object whose `cvfolds` hold the boosters.
        epoch : int
            The round's number in this call of `train` or `cv`, from 0.
        evals_log : dict
            The scores so far, by set and then by metric. In `cv` each is a mean and a standard deviation.

        Returns
        -------
        bool
            True stops the training.
        """
        return False

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        """Run after each round, when its scores are in `evals_log`.

        Parameters
        ----------
        model : Booster
            The model so far, or in `cv` an object whose `cvfolds` hold the boosters.
        epoch : int
            The round's number in this call of `train` or `cv`, from 0.
        evals_log : dict
            The scores so far, by set and then by metric. In `cv` each is a mean and a standard deviation.

        Returns
        -------
        bool
            True stops the training.
        """
        return False


class LearningRateScheduler(TrainingCallback):
    """Set the learning rate before each round.

    Parameters
    ----------
    learning_rates : callable or sequence of float
        A function from the round's number to its rate, or a rate for each round.

    Examples
    --------
    >>> import numpy as np
    >>> import gpuboost.xgboost as xgb
    >>> X = np.arange(40.0).reshape(20, 2)
    >>> y = np.repeat([0, 1], 10)
    >>> dtrain = xgb.DMatrix(X, y)
    >>> decay = xgb.callback.LearningRateScheduler(lambda epoch: 0.5 * 0.9**epoch)
    >>> xgb.train({}, dtrain, 3, callbacks=[decay]).num_boosted_rounds()
    3
    """

    def __init__(self, learning_rates: Callable[[int], float] | Sequence[float]) -> None:
        if not callable(learning_rates) and not hasattr(learning_rates, "__getitem__"):
            raise TypeError(f"learning_rates must be a function or a sequence, not {type(learning_rates)}.")
        self.learning_rates = learning_rates if callable(learning_rates) else learning_rates.__getitem__

    def before_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        """Set this round's rate."""
        model.set_param("learning_rate", self.learning_rates(epoch))
        return False


class EarlyStopping(TrainingCallback):
    """Stop when a score no longer improves, and set the model's `best_iteration` and `best_score`.

    Parameters
    ----------
    rounds : int
        How many rounds in a row may pass with no improvement.
    metric_name, data_name : str, optional
        The metric and the set to watch. Each defaults to the last.
    maximize : bool, optional
        Whether a higher score is better. By default the metric's name decides.
    save_best : bool, default False
        Cut the model after its best round.
    min_delta : float, default 0.0
        An improvement must be larger than this.

    Examples
    --------
    >>> import numpy as np
    >>> import gpuboost.xgboost as xgb
    >>> X = np.arange(40.0).reshape(20, 2)
    >>> y = np.repeat([0, 1], 10)
    >>> dtrain = xgb.DMatrix(X, y)
    >>> opposite = [(xgb.DMatrix(X, 1 - y), "valid")]
    >>> stop = xgb.callback.EarlyStopping(rounds=2)
    >>> booster = xgb.train({}, dtrain, 50, opposite, callbacks=[stop], verbose_eval=False)
    >>> booster.best_iteration, booster.num_boosted_rounds()
    (0, 3)
    """

    def __init__(
        self,
        rounds: int,
        metric_name: str | None = None,
        data_name: str | None = None,
        maximize: bool | None = None,
        save_best: bool | None = False,
        min_delta: float = 0.0,
    ) -> None:
        if min_delta < 0:
            raise ValueError(f"min_delta must be greater or equal to 0, not {min_delta}.")
        self.rounds = rounds
        self.metric_name = metric_name
        self.data = data_name
        self.maximize = maximize
        self.save_best = save_best
        self.min_delta = min_delta
        self._begin(0)

    def _begin(self, starting_round: int) -> None:
        self.starting_round = starting_round
        self.current_rounds = 0
        self.stopping_history: EvalsLog = {}
        self._best: float | None = None

    def before_training(self, model: Any) -> Any:
        """Forget any earlier fit, and note the round that this one starts from."""
        if self.save_best and hasattr(model, "cvfolds"):
            raise ValueError("`save_best` is not applicable to `cv`, which returns no model.")
        self._begin(model.num_boosted_rounds())
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        """Compare the new score with the best, and return whether to stop."""
        if not evals_log:
            raise ValueError("Must have at least 1 validation dataset for early stopping.")
        if (name := self.data or list(evals_log)[-1]) not in evals_log:
            raise ValueError(f"No dataset named: {name}")
        if (metric := self.metric_name or list(evals_log[name])[-1]) not in evals_log[name]:
            raise ValueError(f"No metric named: {metric}")
        entry = evals_log[name][metric][-1]
        self.stopping_history.setdefault(name, {}).setdefault(metric, []).append(entry)
        score = entry[0] if isinstance(entry, tuple) else entry
        rises = metric != "mape" and metric.startswith(HIGHER_IS_BETTER) if self.maximize is None else self.maximize
        self.current_rounds += 1
        if self._best is None or (score - self._best if rises else self._best - score) > self.min_delta:
            self._best = score
            self.current_rounds = 0
            model.set_attr(best_score=score, best_iteration=self.starting_round + epoch)
        return self.current_rounds >= self.rounds

    def after_training(self, model: Any) -> Any:
        """Return the model, cut after its best round if `save_best` is set."""
        if not self.save_best or self._best is None:
            return model
        best = model[: model.best_iteration + 1]
        best.set_attr(best_iteration=model.best_iteration, best_score=model.best_score)
        return best


class EvaluationMonitor(TrainingCallback):
    """Log the scores of every `period`-th round, and of the last.

    Parameters
    ----------
    rank : int, default 0
        The worker that logs. There is only worker 0, so any other value silences it.
    period : int, default 1
        The number of rounds from one line to the next.
    show_stdv : bool, default False
        In `cv`, also show the standard deviations.
    logger : callable, optional
        It is called with each line. The default prints it.

    Examples
    --------
    >>> import numpy as np
    >>> import gpuboost.xgboost as xgb
    >>> X = np.arange(40.0).reshape(20, 2)
    >>> y = np.repeat([0, 1], 10)
    >>> dtrain = xgb.DMatrix(X, y)
    >>> lines = []
    >>> monitor = xgb.callback.EvaluationMonitor(period=2, logger=lines.append)
    >>> booster = xgb.train({}, dtrain, 4, [(dtrain, "train")], callbacks=[monitor], verbose_eval=False)
    >>> [line.split()[0] for line in lines]
    ['[0]', '[2]', '[3]']
    """

    def __init__(
        self, rank: int = 0, period: int = 1, show_stdv: bool = False, logger: Callable[[str], Any] = communicator_print
    ) -> None:
        if period < 1:
            raise ValueError(f"period must be at least 1, not {period}.")
        self.printer_rank = rank
        self.period = period
        self.show_stdv = show_stdv
        self.logger = logger
        self._unshown = ""

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        """Log this round's scores if they are due."""
        cells = [self._cell(name, metric, log[-1]) for name, logs in evals_log.items() for metric, log in logs.items()]
        self._unshown = f"[{epoch}]{''.join(cells)}\n" if cells and self.printer_rank == 0 else ""
        if epoch % self.period == 0:
            self._flush()
        return False

    def after_training(self, model: Any) -> Any:
        """Log the last round's scores, unless that is done already."""
        self._flush()
        return model

    def _cell(self, name: str, metric: str, entry: Any) -> str:
        numbers = entry if isinstance(entry, tuple) else (entry,)
        if not self.show_stdv:
            numbers = numbers[:1]
        return f"\t{name}-{metric}:{'+'.join(f'{number:.5f}' for number in numbers)}"

    def _flush(self) -> None:
        if self._unshown:
            self.logger(self._unshown)
        self._unshown = ""


class TrainingCheckPoint(TrainingCallback):
    """Save the model at regular intervals, as `name_N.ubj` after round N.

    Parameters
    ----------
    directory : str or path
        An existing folder.
    name : str, default "model"
        The start of each file's name.
    as_pickle : bool, default False
        Write `name_N.pkl`, a pickle that also holds the training parameters.
    interval : int, default 100
        The number of rounds from one file to the next.

    Examples
    --------
    >>> import numpy as np
    >>> import gpuboost.xgboost as xgb
    >>> X = np.arange(40.0).reshape(20, 2)
    >>> y = np.repeat([0, 1], 10)
    >>> dtrain = xgb.DMatrix(X, y)
    >>> import os, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     booster = xgb.train({}, dtrain, 3, callbacks=[xgb.callback.TrainingCheckPoint(folder, interval=2)])
    ...     print(os.listdir(folder))
    ['model_2.ubj']
    """

    default_format = "ubj"

    def __init__(
        self, directory: str | os.PathLike[str], name: str = "model", as_pickle: bool = False, interval: int = 100
    ) -> None:
        if interval < 1:
            raise ValueError(f"interval must be at least 1, not {interval}.")
        self.directory = directory
        self.name = name
        self.as_pickle = as_pickle
        self.interval = interval

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        """Save the model if it is due."""
        if epoch and epoch % self.interval == 0:
            stem = Path(self.directory, f"{self.name}_{model.num_boosted_rounds() - 1}")
            if self.as_pickle:
                write_atomically(f"{stem}.pkl", pickle.dumps(model))
            else:
                model.save_model(f"{stem}.{self.default_format}")
        return False
