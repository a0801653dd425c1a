"""The search of an untuned fit: quick trial fits on held-out rows choose the rounds, rate, depth and strategy."""

import dataclasses
import math
from typing import Any, NamedTuple

from gpuboost.backends.protocol import Backend
from gpuboost.callbacks import Callback
from gpuboost.data.dataset import Dataset
from gpuboost.metrics import Metric, make_metric
from gpuboost.model.model import Model
from gpuboost.params import VECTOR_LEAVES, Params
from gpuboost.training import defaults
from gpuboost.training.evaluation import HeldRows
from gpuboost.training.history import History
from gpuboost.training.holdout.folds import HELD_OUT, split_off, thin_out
from gpuboost.training.holdout.units import find_units
from gpuboost.training.loop import MakeBooster, boost
from gpuboost.training.plan import Plan
from gpuboost.training.run import BoostingRun, Start

ENOUGH_HELD_ROWS = 4000  # a table that holds out fewer is split in more ways, up to full cross-validation
MAX_SEARCHED_ROWS = 10_000_000  # a split copies its rows
LARGE_ROWS = 10_000
SMALL_TABLE_RATE, LARGE_TABLE_RATE = 0.15, 0.2
SEARCH_ROUNDS = 500
VECTOR_RATE = 0.1  # vector leaves lose more by coarse steps, and their rounds are cheap
# Classes whose loss falls to this fraction are well apart. Vector leaves suit those, so no other trees are tried.
SEPARABLE_LOSS = 0.25
# A fit's path is its rate times its rounds. The final fit takes a longer path than the best trial, by a factor that is
# small if noise ended the trial early, and larger if it went on until its steps were too coarse.
SHORT_PATH = 15
SHORT_STRETCH, LONG_STRETCH = 1.15, 1.5
MIN_RATE = 0.02
CHEAP_ROWS = 100_000
CHEAP_ROUNDS, COSTLY_ROUNDS = 1400, 700  # the most for a small table with one output, and for any other


class Trial(NamedTuple):
    """The result of a trial fit: its best mean held-out loss, its parameters, and the rounds that it took."""

    loss: float
    params: Params
    n_rounds: int
    first_loss: float  # after the first round

    @property
    def path(self) -> float:
        return self.n_rounds * self.params.learning_rate


@dataclasses.dataclass(frozen=True)
class _RateOnly(Callback):
    """Passes on only a callback's learning rates. A trial follows the schedule, but its rounds are not the model's."""

    callback: Callback

    def learning_rate(self, iteration: int) -> float | None:
        return self.callback.learning_rate(iteration)


def search(data: Dataset, plan: Plan, given: dict[str, Any], backend: Backend, make_booster: MakeBooster) -> Plan:
    """Try recipes on held-out rows, and return the plan for a fit on all rows. Collective.

    Trials stop early at a high learning rate. The final fit covers a somewhat longer path in smaller steps.
    """
    quick, splits = _prepare_trials(data, plan, backend)
    if not splits:
        return plan.changed(n_estimators=Params.n_estimators)
    has_rate = "learning_rate" in given or bool(quick.params.callbacks)
    quick = quick.changed(base_score=plan.base_score(data, backend))

    def try_recipes(deep: Plan, recipe: dict[str, Any]) -> Trial:
        """Run the deep plan and perhaps the shallow `recipe`, and return the better trial."""
        is_large = data.n_total >= LARGE_ROWS
        if not has_rate:
            rate = VECTOR_RATE if deep.has_vector_leaves else LARGE_TABLE_RATE if is_large else SMALL_TABLE_RATE
            deep = deep.changed(learning_rate=rate, n_estimators=SEARCH_ROUNDS)
        trials = [_run_trial(deep, splits, backend, make_booster)]
        shallow = deep.changed(**defaults.adapt(recipe, given, data, plan.n_outputs if deep.has_vector_leaves else 1))
        if shallow.params != deep.params and (not is_large or trials[0].path < SHORT_PATH):
            trials.append(_run_trial(shallow, splits, backend, make_booster))
        return min(trials, key=lambda trial: trial.loss)

    if plan.has_vector_leaves:
        best = try_recipes(quick, defaults.VECTOR_SHALLOW)
    elif defaults.may_choose_vector_leaves(given, plan.objective, plan.n_outputs):
        deep = defaults.adapt(defaults.VECTOR_DEEP, given, data, plan.n_outputs)
        best = try_recipes(quick.changed(multi_strategy=VECTOR_LEAVES, **deep), defaults.VECTOR_SHALLOW)
        if not (plan.objective.is_softmax and best.loss < SEPARABLE_LOSS * best.first_loss):
            best = min(best, try_recipes(quick, defaults.SHALLOW), key=lambda trial: trial.loss)
    else:
        best = try_recipes(quick, defaults.SHALLOW)
    plan = plan.changed(**{name: getattr(best.params, name) for name in ("multi_strategy", *defaults.DEEP)})
    return _lengthen(plan, best, data, has_rate)


def _lengthen(plan: Plan, best: Trial, data: Dataset, has_rate: bool) -> Plan:
    """Give the final fit its rate and rounds, for a longer path than the best trial's. More rows bear a longer one."""
    path = best.path * (SHORT_STRETCH if has_rate or best.path < SHORT_PATH else LONG_STRETCH)
    rate = best.params.learning_rate
    if not has_rate:
        max_rounds = CHEAP_ROUNDS if data.n_total <= CHEAP_ROWS and plan.n_outputs == 1 else COSTLY_ROUNDS
        rate = max(round(path / max_rounds, 3), MIN_RATE)
    return plan.changed(learning_rate=rate, n_estimators=round(path / rate))


def search_length(data: Dataset, plan: Plan, model: Model, backend: Backend, make_booster: MakeBooster) -> Plan:
    """Plan to continue a model by as many rounds as help on held-out rows, which may be none. Collective."""
    has_loss = not callable(plan.params.objective) or plan.params.eval_metric is not None
    quick, splits = _prepare_trials(data, plan, backend) if has_loss else (plan, [])
    if not splits:
        return plan.changed(n_estimators=min(model.forest.n_rounds, Params.n_estimators))
    return plan.changed(
        n_estimators=round(_run_trial(quick, splits, backend, make_booster, model).n_rounds * SHORT_STRETCH)
    )


def _prepare_trials(data: Dataset, plan: Plan, backend: Backend) -> tuple[Plan, list[tuple[Dataset, HeldRows]]]:
    """Return the plan of a trial, which watches the objective's own loss, and its splits. Collective."""
    params = plan.params
    objective = plan.objective
    if data.n_total > MAX_SEARCHED_ROWS:
        is_chosen = params.validation_fraction == defaults.held_fraction(data)
        data = thin_out(data, MAX_SEARCHED_ROWS / data.n_total)
        plan = plan.changed(validation_fraction=defaults.held_fraction(data)) if is_chosen else plan
    loss = plan.metrics[-1] if callable(params.objective) else make_metric(objective.default_metric, objective)
    schedules = [_RateOnly(callback) for callback in params.callbacks or [] if callback.learning_rate(0) is not None]
    verbose = params.verbose if isinstance(params.verbose, bool | None) else False  # a log is of the model's rounds
    quick = dataclasses.replace(plan, metrics=[loss]).changed(callbacks=schedules, verbose=verbose)
    return quick, usable_splits(data, quick, loss, backend)


def usable_splits(data: Dataset, plan: Plan, metric: Metric, backend: Backend) -> list[tuple[Dataset, HeldRows]]:
    """Return pairs of training and held-out rows, as many as it takes to hold out enough. Collective."""
    fraction = plan.params.validation_fraction
    units = find_units(data)
    # The rows of a query or a group each add some evidence, but copies add none.
    is_declared = data.targets.query_starts is not None or data.targets.group_keys is not None
    n_held = fraction * (data.n_total if is_declared else units.n_total)
    n_splits = (
        1 if plan.params.validation_rows == "last" else min(math.ceil(ENOUGH_HELD_ROWS / n_held), int(1 / fraction))
    )
    splits = [split for turn in range(n_splits) if (split := split_off(data, plan, turn, units))]
    return [(kept, held) for kept, held in splits if _is_usable(kept, held, plan, metric, backend)]


def _is_usable(kept: Dataset, held: HeldRows, plan: Plan, metric: Metric, backend: Backend) -> bool:
    """Return whether a split can be trained on and scored. Collective.

    A part may lack what the whole has, such as an event. The user did not ask for the split, so that is no error.
    """
    try:
        plan.objective.check_labels(kept.targets)
        plan.objective.count_outputs(kept.targets, plan.params.num_class)
        metric.bind(held.targets, backend)
    except ValueError:
        return False
    return True


def _run_trial(
    plan: Plan,
    splits: list[tuple[Dataset, HeldRows]],
    backend: Backend,
    make_booster: MakeBooster,
    model: Model | None = None,
) -> Trial:
    """Boost all splits side by side, from `model` if there is one, until their mean loss stops falling. Collective."""
    params = plan.params
    metric = plan.metrics[0]
    start = None if model is None else Start(model)
    runs = [BoostingRun(kept, plan, {HELD_OUT: held}, backend, start) for kept, held in splits]
    history = History(runs[0].first_round, metric.higher_is_better, defaults.patience(params.learning_rate))
    if model is not None:  # new rounds must beat the model as it is
        history.best_iteration = history.first_round - 1
        history.best_score = math.fsum(run.earlier_scores[HELD_OUT][metric.name] for run in runs) / len(runs)
    boost(runs, params, history, make_booster, f"Trying depth {params.max_depth}")
    first_loss = history.sign * history.curves[HELD_OUT][metric.name][0]
    return Trial(history.sign * history.best_score, params, history.kept_rounds - history.first_round, first_loss)
