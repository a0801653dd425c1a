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
    """Override any method. `model` is the `Booster` so far, or in `cv` an object with `cvfolds`."""

    type EvalsLog = _Log

    def before_training(self, model: Any) -> Any:
        """Return the model to train."""
        return model

    def after_training(self, model: Any) -> Any:
        """Return the model that the fit gives."""
        return model

    def before_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        """Return True to stop."""
        return False

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        """Return True to stop."""
        return False


class LearningRateScheduler(TrainingCallback):
    """Before each round, sets its rate from a function of the round, or from a list."""

    def __init__(self, learning_rates: Callable[[int], float] | Sequence[float]) -> None:
        if not callable(learning_rates) and not hasattr(learning_rates, "__getitem__"):
            raise TypeError(f"learning_rates must be a function or a sequence, not {type(learning_rates)}.")
        self.learning_rates = learning_rates if callable(learning_rates) else learning_rates.__getitem__

    def before_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        model.set_param("learning_rate", self.learning_rates(epoch))
        return False


class EarlyStopping(TrainingCallback):
    """Stops after `rounds` rounds in which a metric has not improved by more than `min_delta`.

    By default it watches the last metric of the last set. With `save_best`, the model is cut after its best round.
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
        self.rounds, self.metric_name, self.data = rounds, metric_name, data_name
        self.maximize, self.save_best, self.min_delta = maximize, save_best, min_delta
        self._begin(0)

    def _begin(self, starting_round: int) -> None:
        self.starting_round, self.current_rounds = starting_round, 0
        self.stopping_history: EvalsLog = {}
        self._best: float | None = None

    def before_training(self, model: Any) -> Any:
        if self.save_best and hasattr(model, "cvfolds"):
            raise ValueError("`save_best` is not applicable to `cv`, which returns no model.")
        self._begin(model.num_boosted_rounds())
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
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
            self._best, self.current_rounds = score, 0
            model.set_attr(best_score=score, best_iteration=self.starting_round + epoch)
        return self.current_rounds >= self.rounds

    def after_training(self, model: Any) -> Any:
        if not self.save_best or self._best is None:
            return model
        best = model[: model.best_iteration + 1]
        best.set_attr(best_iteration=model.best_iteration, best_score=model.best_score)
        return best


class EvaluationMonitor(TrainingCallback):
    """Logs the scores of every `period`-th round, and of the last."""

    def __init__(
        self, rank: int = 0, period: int = 1, show_stdv: bool = False, logger: Callable[[str], Any] = communicator_print
    ) -> None:
        if period < 1:
            raise ValueError(f"period must be at least 1, not {period}.")
        self.printer_rank, self.period, self.show_stdv, self.logger = rank, period, show_stdv, logger
        self._unshown = ""

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        cells = [self._cell(name, metric, log[-1]) for name, logs in evals_log.items() for metric, log in logs.items()]
        self._unshown = f"[{epoch}]{''.join(cells)}\n" if cells and self.printer_rank == 0 else ""
        if epoch % self.period == 0:
            self._flush()
        return False

    def after_training(self, model: Any) -> Any:
        self._flush()
        return model

    def _cell(self, name: str, metric: str, entry: Any) -> str:
        numbers = entry[: 1 + self.show_stdv] if isinstance(entry, tuple) else [entry]
        return f"\t{name}-{metric}:{'+'.join(f'{number:.5f}' for number in numbers)}"

    def _flush(self) -> None:
        if self._unshown:
            self.logger(self._unshown)
        self._unshown = ""


class TrainingCheckPoint(TrainingCallback):
    """Saves `name_N.ubj`, or a pickle `name_N.pkl`, after round N, at every `interval` rounds from the first."""

    default_format = "ubj"

    def __init__(
        self, directory: str | os.PathLike[str], name: str = "model", as_pickle: bool = False, interval: int = 100
    ) -> None:
        if interval < 1:
            raise ValueError(f"interval must be at least 1, not {interval}.")
        self.directory, self.name, self.as_pickle, self.interval = directory, name, as_pickle, interval

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        if epoch and epoch % self.interval == 0:
            stem = Path(self.directory, f"{self.name}_{model.num_boosted_rounds() - 1}")
            if self.as_pickle:
                write_atomically(f"{stem}.pkl", pickle.dumps(model))
            else:
                model.save_model(f"{stem}.{self.default_format}")
        return False
