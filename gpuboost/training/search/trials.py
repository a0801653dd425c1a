"""Trial fits: a plan is boosted on every split side by side, until its mean held-out loss stops falling."""

import copy
import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

from gpuboost.backends.protocol import Backend
from gpuboost.callbacks import Callback
from gpuboost.data.dataset import Dataset
from gpuboost.metrics import make_metric
from gpuboost.model.model import Model
from gpuboost.training import defaults
from gpuboost.training.evaluation import Evaluator
from gpuboost.training.growing.columns import Columns
from gpuboost.training.history import History
from gpuboost.training.loop import MakeBooster, handing_over, learning_rates, progress_bar
from gpuboost.training.plan import Plan
from gpuboost.training.run import BoostingRun, Start
from gpuboost.training.search.splits import ScoredSplits, Split
from gpuboost.trees.forest import Forest
from gpuboost.utils.arrays import Array

# A trial is scored after each stretch of rounds: a fraction of the rounds so far, but no less than the shortest path.
STRETCH_FRACTION, SHORTEST_PATH = 0.25, 0.6
MARGIN_SCALES = (0.6, 0.7, 0.8, 0.9, 1.0, 1.1, 1.2, 1.35, 1.5)


class Trial(NamedTuple):
    """A trial fit at the round with the least held-out loss."""

    loss: float  # the mean over the splits; lower is better, whatever the metric
    plan: Plan
    n_rounds: int
    margin_scale: float  # the factor for its margins that gives this loss
    first_loss: float  # after the first round
    margins: list[Array]  # of each split's held rows, times `margin_scale`: float64 (n_rows, n_outputs)
    forests: list[list[Forest]]  # of each split, in parts

    @property
    def path(self) -> float:
        """The learning rate times the rounds."""
        return self.n_rounds * self.plan.params.learning_rate


@dataclasses.dataclass(frozen=True)
class _RateOnly(Callback):
    """Passes on only a callback's learning rates. A trial follows the schedule, but its rounds are not the model's."""

    callback: Callback

    def learning_rate(self, iteration: int) -> float | None:
        return self.callback.learning_rate(iteration)


def for_trials(plan: Plan) -> Plan:
    """Return the plan with the objective's own loss as its metric, and with no callback that acts on a model."""
    params = plan.params
    objective = plan.objective
    loss = plan.metrics[-1] if callable(params.objective) else make_metric(objective.default_metric, objective)
    schedules = [_RateOnly(callback) for callback in params.callbacks or [] if callback.learning_rate(0) is not None]
    verbose = params.verbose if isinstance(params.verbose, bool | None) else False  # a log is of the model's rounds
    return dataclasses.replace(plan, metrics=[loss]).changed(callbacks=schedules, verbose=verbose)


class Trials(ScoredSplits):
    """Runs trial fits on fixed splits, and scores them by the metric of `plan`. All its methods are collective.

    With `fits_scale`, a trial's margins are scored at their best scale (temperature scaling). It may then run past the
    round at which its probabilities become too sure, for as long as it still ranks the classes better.

    Each split's categories are encoded once, so the trials' plans must agree in what `plan_columns` reads.
    """

    def __init__(
        self, splits: list[Split], plan: Plan, backend: Backend, make_booster: MakeBooster, fits_scale: bool = False
    ) -> None:
        super().__init__(splits, plan.metrics[0], backend)
        self.make_booster = make_booster
        self.fits_scale = fits_scale
        self._columns: dict[int, Columns] = {}  # by split, from its first trial

    def on(self, datasets: Sequence[Dataset]) -> Self:
        """Return trials that train on other features of the same rows, with a Dataset for each split."""
        trials = copy.copy(self)
        trials.splits = [Split(kept, held) for kept, (_, held) in zip(datasets, self.splits, strict=True)]
        trials._columns = {}
        return trials

    def loss(self, margins: Sequence[Array], scale: float = 1.0) -> float:
        """Return the mean loss of each split's held-out margins, of shape (n_rows, n_outputs), times `scale`."""
        return self.mean_loss((part * scale).T for part in margins)

    def best_scale(self, margins: Sequence[Array], guess: float = 1.0) -> tuple[float, float]:
        """Return the least loss of the margins at any of `MARGIN_SCALES`, and that scale.

        The loss is convex in the scale, so it is enough to walk downhill from `guess`.
        """
        least = self.loss(margins, guess)
        best = start = MARGIN_SCALES.index(guess)
        for step in (-1, 1) if self.fits_scale else ():
            for index in range(start + step, len(MARGIN_SCALES) if step > 0 else -1, step):
                if not (loss := self.loss(margins, MARGIN_SCALES[index])) < least:
                    break
                least, best = loss, index
        return least, MARGIN_SCALES[best]

    def run(self, plan: Plan, title: str, model: Model | None = None) -> Trial:
        """Boost all splits until their mean loss stops falling. `title` is shown on the progress bar.

        With a `model` to continue, the best number of new rounds may be 0.
        """
        params = plan.params
        start = None if model is None else Start(model)
        runs = [
            BoostingRun(kept, plan, {}, self.backend, start, self._columns.get(index))
            for index, (kept, _) in enumerate(self.splits)
        ]
        self._columns = {index: run.columns for index, run in enumerate(runs)}
        evaluators = [
            Evaluator(held, kept.schema, [], run.intercept, self.backend, run.adds_intercept)
            for run, (kept, held) in zip(runs, self.splits, strict=True)
        ]
        history = History(runs[0].first_round, False, None)
        margins = [evaluator.margins for evaluator in evaluators]
        best = None
        if model is not None:
            for evaluator in evaluators:
                evaluator.add_model(model)
            best = Trial(self.loss(margins), plan, 0, 1.0, math.nan, [], [])
        n_rounds, scale = 0, 1.0
        patience = defaults.patience(params.learning_rate)
        snapshot = functools.partial(self.make_booster, runs[0], history)
        with handing_over(snapshot, runs[0], history), progress_bar(params, title, None) as bar:
            while n_rounds < min(params.n_estimators, (best.n_rounds if best else 0) + patience):
                count = min(_stretch(n_rounds, params.learning_rate), params.n_estimators - n_rounds)
                rates = learning_rates(params, history.n_rounds, count)
                waits = [run.start_growing(rates) for run in runs]
                for evaluator, wait_for_trees in zip(evaluators, waits, strict=True):
                    evaluator.add_trees(wait_for_trees())
                n_rounds += count
                history.n_rounds += count
                loss, scale = self.best_scale(margins, scale)
                if best is None or loss < best.loss:
                    first_loss = loss if best is None else best.first_loss
                    forests = [list(run.parts) for run in runs]
                    best = Trial(loss, plan, n_rounds, scale, first_loss, [part * scale for part in margins], forests)
                bar.set_postfix({self.metric.name: self.sign * best.loss}, refresh=False)
                bar.update(count)
        assert best is not None
        return best


def _stretch(n_rounds: int, rate: float) -> int:
    """Return how many rounds to grow before the next score."""
    return max(int(STRETCH_FRACTION * n_rounds), math.ceil(SHORTEST_PATH / rate)) if n_rounds else 1
