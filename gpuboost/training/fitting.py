"""The steps of a fit that `train`, `cv` and the estimators share."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuboost.backends import select_backend
from gpuboost.data.dataset import Dataset
from gpuboost.model.extension import check_continues, extend_model
from gpuboost.model.model import Model
from gpuboost.params import BINNING_PARAMS, VECTOR_LEAVES
from gpuboost.training.class_weights import recordable, resolve_class_weight, weigh_classes
from gpuboost.training.constraints import check_derived, order_categories
from gpuboost.training.defaults import MAX_ROUNDS, is_untuned
from gpuboost.training.evaluation import HeldRows, read_eval_sets
from gpuboost.training.history import History
from gpuboost.training.holdout.folds import HELD_OUT, split_off
from gpuboost.training.loop import boost
from gpuboost.training.plan import Plan, make_plan
from gpuboost.training.run import BoostingRun, Run, Start
from gpuboost.training.search.averaging import AveragedRun, Member
from gpuboost.training.search.high_effort import search_with_high_effort
from gpuboost.training.search.normal_effort import Search, search_length
from gpuboost.utils.arrays import Array, device_of
from gpuboost.utils.errors import explaining_memory

MEMORY_ADVICE = "Use fewer rows, features, outputs or evaluation sets, or another device."


def mark_unset(model: Model, given: dict[str, Any], earlier: Model | None = None, **changes: Any) -> Model:
    """Record which parameters the user has set neither now nor for the model that this one continues."""
    open_names = model.params if earlier is None else earlier.unset
    unset = [name for name in open_names if name not in given and name not in BINNING_PARAMS]
    return dataclasses.replace(model, unset=unset, **changes)


def fit[Result](
    data: Dataset,
    given: dict[str, Any],
    eval_set: Any,
    start: Start | None,
    finish: Callable[[Model, str, int], Result],
) -> Result:
    """Run a whole fit: plan it, choose what is unset, and boost. Collective.

    Parameters
    ----------
    data : Dataset
    given : dict
        The parameters that are set, already checked.
    eval_set
        As the user gave it.
    start : Start or None
        A model to continue.
    finish : function of (model, device, n_jobs)
        Wraps each model that leaves the fit, checkpoints included, since `Booster` lies in a higher layer.
    """
    is_open_ended = start is not None and "n_estimators" not in given
    plan, weighted, _ = prepare(data, given | {"n_estimators": MAX_ROUNDS} if is_open_ended else given)
    backend = select_backend(plan.params.device, plan.params.n_jobs, near=data.location)
    is_high_effort = plan.params.effort == "high" and start is None
    if start is not None:
        _check_start(start.model, data, plan)
    elif is_high_effort:
        _check_high_effort(given)
    record = None

    def make_booster(run: Run, history: History, is_final: bool = False, since: int = 0) -> Result:
        n_rounds = history.kept_rounds if is_final else history.n_rounds
        model = make_model(run, n_rounds, history.recorded(is_final, since), start, since)
        search = start.model.search if start is not None and is_final else record
        model = dataclasses.replace(model, is_checkpoint=not is_final, search=search)
        return finish(model, backend.name, plan.params.n_jobs)

    def end_trial(run: Run, history: History) -> Result:
        """Wrap an interrupted trial as a finished model. Its planned rounds are only a bound, so none are left."""
        run.plan = run.plan.changed(n_estimators=history.n_rounds - run.first_round)
        return make_booster(run, history, is_final=True)

    with backend.active(), explaining_memory(backend, MEMORY_ADVICE):
        sets = read_eval_sets(eval_set, data, plan.objective, backend)
        members: list[Member] = []
        if is_high_effort:
            members, record = search_with_high_effort(weighted, plan, given, backend, end_trial)
        elif plan.params.early_stopping_rounds and not sets:
            weighted, sets[HELD_OUT] = _hold_rows_out(weighted, plan)
        elif start is not None and is_open_ended and not plan.params.early_stopping_rounds:
            plan = search_length(weighted, plan, start.model, backend, end_trial)
        elif is_untuned(given) and not plan.params.early_stopping_rounds:
            plan = Search(weighted, plan, given, backend, end_trial).final_plan()
        if start is not None and weighted.targets is not data.targets:  # the raw rows no longer line up
            start = Start(start.model)
        run = AveragedRun(members, sets, backend) if members else BoostingRun(weighted, plan, sets, backend, start)
        history = History(run.first_round, plan.metrics[-1].higher_is_better, plan.params.early_stopping_rounds)
        if start is not None:
            history.take_over(start.model.history, run.earlier_scores)
        boost([run], run.plan.params, history, make_booster, "Boosting")
        return make_booster(run, history, is_final=True)


def _check_high_effort(given: dict[str, Any]) -> None:
    """Refuse the parameters that leave a high effort nothing to search with."""
    for name in ("n_estimators", "early_stopping_rounds"):
        if name in given:
            raise ValueError(f'effort="high" chooses the rounds on held-out rows, so leave {name} unset.')
    if not is_untuned(given):
        raise ValueError('effort="high" needs eval_metric with a custom objective, since its loss is not known.')


def _check_start(model: Model, data: Dataset, plan: Plan) -> None:
    """Refuse to continue a model whose columns, base margins, outputs or derived features do not suit this fit."""
    check_continues(model, data)
    check_derived(plan.params, data)
    if model.adds_intercept and data.targets.base_margin is None:
        raise ValueError("init_model was fitted with a base_margin, so a fit that continues it needs one too.")
    n_outputs = model.forest.n_outputs
    if n_outputs != plan.n_outputs:
        raise ValueError(f"init_model has {n_outputs} outputs, but these labels and parameters make {plan.n_outputs}.")
    if plan.has_vector_leaves and model.forest.n_trees and not model.forest.has_vector_leaves:
        raise ValueError(
            "init_model has a tree for each output, so a fit that continues it cannot use "
            f'multi_strategy="{VECTOR_LEAVES}".'
        )


def _hold_rows_out(data: Dataset, plan: Plan) -> tuple[Dataset, HeldRows]:
    """Split off rows for early stopping to watch, when there is no evaluation set. Collective."""
    if (split := split_off(data, plan)) is None:
        raise ValueError(
            f"validation_fraction={plan.params.validation_fraction:g} holds out none of these {data.n_total} rows, "
            "whose groups and copies must stay whole, so early stopping has nothing to watch. Raise it, or pass "
            "eval_set."
        )
    return split


def prepare(data: Dataset, given: dict[str, Any]) -> tuple[Plan, Dataset, Array | None]:
    """Plan a fit and apply its class weights. Collective.

    Returns
    -------
    plan : Plan
    weighted : Dataset
        The rows to train on. Those of a class that weighs 0 are left out.
    rows : integer array or None
        Where the rows of `weighted` stand in `data`. None if there are no class weights.
    """
    with device_of(data.location):
        data = order_categories(given.get("monotone_constraints"), data)
        plan = make_plan(given, data)
        if "class_weight" not in given:
            return plan, data, None
        if not (plan.objective.is_classifier and data.targets.global_labels_are_whole()):
            raise ValueError("class_weight goes only with a classification objective and labels 0, 1, ...")
        weights = resolve_class_weight(given["class_weight"], np.arange(max(plan.n_outputs, 2)), data.targets)
        weighted, rows = weigh_classes(data, weights)
        resolved = {"class_weight": recordable(given["class_weight"], weights), "num_class": plan.params.num_class}
        return make_plan(given | resolved, weighted), weighted, rows


def make_model(
    run: Run, n_rounds: int, history: dict[str, Any] | None, start: Start | None = None, since: int = 0
) -> Model:
    """Make a model of a run's first `n_rounds` rounds, which count those of the model that it continues.

    For a checkpoint's log, `since` is a round of this run, and the trees before it are left out.
    """
    data = run.data
    schema = data.schema
    forest = run.latest_rounds(since, n_rounds) if since else run.forest(max(n_rounds, run.first_round))
    if start is not None:
        earlier = dataclasses.replace(start.model, forest=start.model.forest.rounds(0, 0)) if since else start.model
        forest, schema = extend_model(earlier, data, forest)
        forest = forest.rounds(0, n_rounds)
    totals = {"n_estimators": run.first_round + run.plan.params.n_estimators, "base_score": run.base_score}
    params = run.plan.recorded(data) | totals
    classes = None if start is None else start.model.classes
    return Model(forest, params, [], schema, classes, history)
