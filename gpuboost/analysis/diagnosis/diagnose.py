"""The entry point of the diagnosis: rebuild the fit, blame the leaves, run the trials and word the result."""

import dataclasses
from typing import Any

import numpy as np

from gpuboost.analysis.diagnosis import result
from gpuboost.analysis.diagnosis.causes import CAUSES, UNEXPLAINED, find_stops
from gpuboost.analysis.diagnosis.examination import Examination
from gpuboost.analysis.diagnosis.replay import Replay
from gpuboost.analysis.diagnosis.result import Diagnosis
from gpuboost.analysis.rebuild import bin_rows, check_targets_match, encode_eval_sets, encode_rows, refit_params
from gpuboost.backends.protocol import Backend
from gpuboost.data.dataset import Dataset
from gpuboost.data.eval_set import EvalSet
from gpuboost.data.input.tables import Table
from gpuboost.model.model import Model
from gpuboost.model.prediction import choose_backend
from gpuboost.params import check_params
from gpuboost.training.class_weights import weigh_rows
from gpuboost.training.defaults import held_fraction
from gpuboost.training.evaluation import read_eval_sets
from gpuboost.training.fitting import MEMORY_ADVICE, prepare
from gpuboost.training.holdout.folds import HELD_OUT, split_off
from gpuboost.training.plan import Plan
from gpuboost.utils.errors import explaining_memory


def diagnose(
    model: Model, given: EvalSet, eval_set: Any, refit: Any, objective: Any, device: str, n_jobs: int
) -> Diagnosis:
    """Diagnose a model on its training rows, `given`. `Booster.diagnose` describes the other arguments."""
    if not isinstance(refit, bool | np.bool_):
        raise TypeError(f"refit must be True or False, not {refit!r}.")
    n_averaged = len((model.search or {}).get("averaged", ()))
    if refit and n_averaged > 1:
        raise ValueError(
            f'refit=True cannot repeat this model, which effort="high" averaged from {n_averaged} fits. Leave refit '
            'unset, or diagnose a fit with effort="normal".'
        )
    rows = encode_rows(model, given)
    backend = choose_backend(rows.X, device, n_jobs)
    data, table, plan = _rebuild_fit(model, rows, objective, backend, n_jobs)
    with backend.active(), explaining_memory(backend, MEMORY_ADVICE):
        sets = read_eval_sets(encode_eval_sets(model, eval_set), data, plan.objective, backend)
        if _stopped_on_its_own_rows(model) and HELD_OUT not in sets and (split := split_off(data, plan)):
            data, held = split
            table = None  # its rows no longer line up
            sets = {HELD_OUT: held} | sets
        plan = plan.changed(validation_fraction=held_fraction(data))
        stops = find_stops(Replay(model, data, table, plan, backend))
        examination = Examination(model, data, table, plan, sets, backend)
        counts = np.bincount(stops.causes, minlength=len(CAUSES))
        causes = {CAUSES[code]: int(counts[code]) for code in np.argsort(-counts, kind="stable") if counts[code]}
        finding, opening, refits = examination.judge(causes, bool(refit))
    nodes = model.forest.nodes
    n_foreign = int((~stops.is_replayed).sum())
    control = finding.control if finding and finding.is_clear else None
    sentences = [opening, result.describe_stops(causes, stops.depths)]
    if n_averaged > 1:
        sentences = [result.describe_average(n_averaged), opening]
    elif n_foreign:
        sentences.insert(0, result.describe_foreign(n_foreign, model.forest.n_trees, causes.get(UNEXPLAINED, 0)))
    return Diagnosis(
        stop_reasons=result.count_reasons(causes),
        leaves_per_tree=(np.diff(model.forest.offsets) + 1) // 2,
        depth_per_tree=stops.depths,
        accepted_gains=nodes["gain"][nodes["left"] >= 0],
        refused_gains=stops.gains,
        gamma=plan.params.gamma,
        curves=examination.curves,
        is_underfitting=control is not None,
        loosen_first=control,
        verdict=" ".join(sentences),
        refits=refits,
        loss_name=examination.metric.name,
        causes=causes,
        n_foreign_trees=n_foreign,
    )


def _stopped_on_its_own_rows(model: Model) -> bool:
    """Whether early stopping, for want of an eval_set, held out some of X and grew no tree on those rows."""
    return bool(model.params["early_stopping_rounds"]) and list((model.history or {}).get("evals", {})) == [HELD_OUT]


def _rebuild_fit(
    model: Model, rows: EvalSet, objective: Any, backend: Backend, n_jobs: int
) -> tuple[Dataset, Table | None, Plan]:
    """Return the Dataset and the plan that the fit had, and X if its rows still line up with the Dataset's."""
    given = refit_params(model)
    if (given["objective"] == "custom") != callable(objective):
        raise ValueError(
            f"The model's objective is {given['objective']}. Pass objective=, the function that it was fitted with, "
            "for a custom one and for no other."
        )
    given["objective"] = objective or given["objective"]
    if model.classes is not None and (class_weight := given.pop("class_weight")) is not None:
        rows = weigh_rows(rows, class_weight, model.classes)[0]  # an estimator weighs before it bins
    data = bin_rows(model, rows, backend.name, n_jobs)
    data.schema = dataclasses.replace(model.schema, categories=data.categories, derived=data.derived)
    plan, weighted, _ = prepare(data, check_params(given))
    check_targets_match(model, rows, plan.n_outputs)
    return weighted, rows.X if weighted.targets is data.targets else None, plan
