"""Callbacks, which set the learning rate or act after each round. Pass a list of them as `callbacks`.

The built-in ones keep no state, so one object serves any number of fits. Subclass `Callback` to write your own.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Progress:
    """The state of a fit after a round, as `Callback.after_round` receives it.

    Attributes
    ----------
    iteration : int
        The round that has just ended. A model's first is 0.
    scores : dict of dicts of float
        That round's scores, by evaluation set and then by metric.

    Examples
    --------
    >>> from gpuboost import Dataset, train
    >>> from gpuboost.callbacks import Callback
    >>> class Show(Callback):
    ...     def after_round(self, progress):
    ...         print(progress.iteration, list(progress.scores), progress.booster().n_trees)
    >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0]], [0, 0, 8, 8]
    >>> model = train(Dataset(X, y), n_estimators=2, eval_set={"test": (X, y)}, callbacks=[Show()])
    0 ['test'] 1
    1 ['test'] 2
    """

    iteration: int
    scores: dict[str, dict[str, float]]
    _snapshot: Callable[..., Any] | None
    _save: Callable[[str | os.PathLike[str]], None] | None = None  # appends to a checkpoint's log

    def booster(self) -> Any:
        """Return the model up to this round. Call it before `after_round` returns.

        Returns
        -------
        Booster

        Raises
        ------
        ValueError
            In `cv`, which grows several models at once.

        Examples
        --------
        >>> from gpuboost import Dataset, callbacks, train
        >>> class Show(callbacks.Callback):
        ...     def after_round(self, progress):
        ...         print(progress.booster().n_rounds)
        >>> model = train(Dataset([[0], [1]], [0, 8]), n_estimators=1, callbacks=[Show()])
        1
        """
        if self._snapshot is None:
            raise ValueError("cv grows several models at once, so a callback cannot ask it for the booster.")
        return self._snapshot()


class Callback:
    """The base class of callbacks. Override either method, or both.

    Rounds are grown in batches, so `learning_rate` may be called some rounds early, and `after_round` some rounds late.

    Examples
    --------
    >>> from gpuboost import Dataset, train
    >>> from gpuboost.callbacks import Callback
    >>> class StopAfterThree(Callback):
    ...     def after_round(self, progress):
    ...         return progress.iteration == 2
    >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0]], [0, 0, 8, 8]
    >>> train(Dataset(X, y), n_estimators=50, callbacks=[StopAfterThree()]).n_rounds
    3
    """

    def learning_rate(self, iteration: int) -> float | None:
        """Choose the learning rate of a round.

        Parameters
        ----------
        iteration : int
            The round, counted from 0.

        Returns
        -------
        float or None
            None leaves the rate as it is.
        """
        return None

    def after_round(self, progress: Progress) -> bool | None:
        """Act on a round that has ended.

        Parameters
        ----------
        progress : Progress
            The round's number and scores.

        Returns
        -------
        bool or None
            True ends the fit at this round.
        """
        return None


@dataclass(frozen=True)
class LearningRateSchedule(Callback):
    """Give each round its own learning rate.

    Parameters
    ----------
    rates : function or list of float
        A function from the round, counted from 0, to its rate; or a list whose last rate holds for all later rounds.

    Examples
    --------
    >>> from gpuboost import Dataset, train
    >>> from gpuboost.callbacks import LearningRateSchedule
    >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0]], [0, 0, 8, 8]
    >>> schedule = LearningRateSchedule([0.5, 1.0])
    >>> train(Dataset(X, y), n_estimators=2, reg_lambda=0, callbacks=[schedule]).predict(X)
    array([0., 0., 8., 8.])
    """

    rates: Callable[[int], float] | Sequence[float]

    def __post_init__(self) -> None:
        if not callable(self.rates) and len(self.rates) == 0:
            raise ValueError("LearningRateSchedule needs at least one rate.")

    def learning_rate(self, iteration: int) -> float:
        return self.rates(iteration) if callable(self.rates) else self.rates[min(iteration, len(self.rates) - 1)]


@dataclass(frozen=True)
class Checkpoint(Callback):
    """Save the model at regular intervals. Pass the file as `init_model` to finish an interrupted fit.

    The first save replaces the file, and each later one appends only its new rounds. `Booster.load` can read it at any
    moment, even after a crash. When the fit returns, the file is rewritten as `save_model` would have written it.

    Parameters
    ----------
    path : str or path-like
        The file.
    interval : int, default 100
        The number of rounds between saves.

    Examples
    --------
    >>> import tempfile
    >>> from gpuboost import Booster, Dataset, train
    >>> from gpuboost.callbacks import Checkpoint
    >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0]], [0, 0, 8, 8]
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = f"{folder}/model.json"
    ...     model = train(Dataset(X, y), n_estimators=25, callbacks=[Checkpoint(path, interval=10)])
    ...     Booster.load(path).n_rounds, train(Dataset(X, y), init_model=path).n_rounds
    (20, 25)
    """

    path: str | os.PathLike[str]
    interval: int = 100

    def __post_init__(self) -> None:
        if self.interval < 1:
            raise ValueError(f"Checkpoint's interval must be at least 1 round, not {self.interval}.")

    def after_round(self, progress: Progress) -> None:
        if (progress.iteration + 1) % self.interval:
            return
        if progress._save is None:
            progress.booster().save_model(self.path)
        else:
            progress._save(self.path)


@dataclass(frozen=True)
class OptunaPruning(Callback):
    """Report each round's score to an Optuna trial, and raise ``optuna.TrialPruned`` if its pruner says so.

    Parameters
    ----------
    trial : optuna.Trial
        The trial that this fit belongs to.
    metric : str, optional
        Which metric of the last evaluation set to report. By default the last one.

    Examples
    --------
    >>> import optuna
    >>> from gpuboost import Dataset, train
    >>> from gpuboost.callbacks import OptunaPruning
    >>> X, y = [[0, 1], [1, 0], [2, 1], [3, 0]], [0, 0, 8, 8]
    >>> study = optuna.create_study()
    >>> pruning = OptunaPruning(study.ask())
    >>> model = train(Dataset(X, y), n_estimators=3, eval_set=[(X, y)], callbacks=[pruning])
    >>> list(study.trials[0].intermediate_values)
    [0, 1, 2]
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
