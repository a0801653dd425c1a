"""Callbacks, for the `callbacks` parameter. These keep no state, so one object serves any number of fits."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Progress:
    """What `Callback.after_round` is told."""

    iteration: int  # of the round that has just ended; a model's first is 0
    scores: dict[str, dict[str, float]]  # by evaluation set and then by metric
    _snapshot: Callable[[], Any] | None

    def booster(self) -> Any:
        """The `Booster` up to this round. Call it before `after_round` returns."""
        if self._snapshot is None:
            raise ValueError("cv grows several models at once, so a callback cannot ask it for the booster.")
        return self._snapshot()


class Callback:
    """Override either method. Rounds are grown in batches, so the calls come a little before and after their round."""

    def learning_rate(self, iteration: int) -> float | None:
        """The rate of a round, or None to leave it as it is."""
        return None

    def after_round(self, progress: Progress) -> bool | None:
        """Return True to end the fit at this round."""
        return None


@dataclass(frozen=True)
class LearningRateSchedule(Callback):
    """`rates` is a function of the round, or a list whose last rate holds for all later rounds."""

    rates: Callable[[int], float] | Sequence[float]

    def __post_init__(self) -> None:
        if not callable(self.rates) and len(self.rates) == 0:
            raise ValueError("LearningRateSchedule needs at least one rate.")

    def learning_rate(self, iteration: int) -> float:
        return self.rates(iteration) if callable(self.rates) else self.rates[min(iteration, len(self.rates) - 1)]


@dataclass(frozen=True)
class Checkpoint(Callback):
    """Saves the model to `path` after every `interval` rounds. Pass that file as `init_model` to finish the fit."""

    path: str | os.PathLike[str]
    interval: int = 100

    def __post_init__(self) -> None:
        if self.interval < 1:
            raise ValueError(f"Checkpoint's interval must be at least 1 round, not {self.interval}.")

    def after_round(self, progress: Progress) -> None:
        if (progress.iteration + 1) % self.interval == 0:
            progress.booster().save_model(self.path)


@dataclass(frozen=True)
class OptunaPruning(Callback):
    """Reports a metric of the last evaluation set to an Optuna trial, and raises `optuna.TrialPruned` when told to.

    `metric` is by default the last one.
    """

    trial: Any
    metric: str | None = None

    def __deepcopy__(self, _: Any) -> "OptunaPruning":
        return self  # scikit-learn's clone would otherwise report to a copy of the study

    def after_round(self, progress: Progress) -> None:
        import optuna

        if not progress.scores:
            raise ValueError("OptunaPruning needs a metric to report. Pass eval_set or early_stopping_rounds.")
        scores = list(progress.scores.values())[-1]
        metric = self.metric or list(scores)[-1]
        if metric not in scores:
            raise ValueError(f"OptunaPruning reports {metric!r}, but eval_metric has only {list(scores)}.")
        self.trial.report(scores[metric], progress.iteration)
        if self.trial.should_prune():
            raise optuna.TrialPruned(f"Pruned after round {progress.iteration}.")
