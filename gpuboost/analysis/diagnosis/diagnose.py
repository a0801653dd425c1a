"""Why a model's trees stopped, and whether it would gain from a looser control."""

import dataclasses
from typing import Any

import numpy as np

from gpuboost.analysis.diagnosis import result
from gpuboost.analysis.diagnosis.causes import CAUSES, UNEXPLAINED, find_stops
from gpuboost.analysis.diagnosis.examination import Examination
from gpuboost.analysis.diagnosis.replay import Replay
from gpuboost.analysis.diagnosis.result import Diagnosis
from gpuboost.analysis.rows import encode_eval_sets, encode_rows
from gpuboost.backends.protocol import Backend
from gpuboost.data.dataset import Dataset
from gpuboost.data.eval_set import EvalSet
from gpuboost.data.input.tables import Table
from gpuboost.model.model import Model
from gpuboost.model.prediction import choose_backend
from gpuboost.params import BINNING_PARAMS, check_params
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
    if not isinstance(refit, bool | np.bool_):
        raise TypeError(f"refit must be True or False, not {refit!r}.")
    rows = encode_rows(model, given)
    backend = choose_backend(rows.X, device, n_jobs)
    data, table, plan = _rebuild_fit(model, rows, objective, backend, n_jobs)
    with backend.active(), explaining_memory(backend, MEMORY_ADVICE):
        sets = read_eval_sets(encode_eval_sets(model, eval_set), data, plan.objective, backend)
        if _stopped_on_its_own_rows(model) and HELD_OUT not in sets and (split := split_off(data, plan)):
            data, table, sets = split[0], None, {HELD_OUT: split[1]} | sets
        plan = plan.changed(validation_fraction=held_fraction(data))
        stops = find_stops(Replay(model, data, table, plan, backend))
        examination = Examination(model, data, table, plan, sets, backend)
        counts = np.bincount(stops.causes, minlength=len(CAUSES))
        causes = {CAUSES[code]: int(counts[code]) for code in np.argsort(-counts, kind="stable") if counts[code]}
        finding, opening, refits = examination.judge(causes, bool(refit))
    nodes, n_foreign = model.forest.nodes, int((~stops.is_replayed).sum())
    sentences = [opening, result.describe_stops(causes, stops.depths)]
    control = finding.control if finding and finding.is_clear else None
    if n_foreign:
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
    """Early stopping with no eval_set holds some rows out, and never grows trees on them."""
    return bool(model.params["early_stopping_rounds"]) and list((model.history or {}).get("evals", {})) == [HELD_OUT]


def _rebuild_fit(
    model: Model, rows: EvalSet, objective: Any, backend: Backend, n_jobs: int
) -> tuple[Dataset, Table | None, Plan]:
    """The Dataset and the plan that the fit had, and X if its rows still line up with the Dataset's."""
    given = {name: value for name, value in model.training_params.items() if name not in BINNING_PARAMS}
    if (given["objective"] == "custom") != callable(objective):
        raise ValueError(
            f"The model's objective is {given['objective']}. Pass objective=, the function that it was fitted with, "
            "for a custom one and for no other."
        )
    if given["base_score"] is None and rows.base_margin is None:
        raise ValueError("The model was fitted with a base_margin, so diagnose needs it too.")
    given |= {"objective": objective or given["objective"], "n_estimators": model.forest.n_rounds}
    given |= {"early_stopping_rounds": None, "verbose": False}
    if model.classes is not None and (class_weight := given.pop("class_weight")) is not None:
        rows = weigh_rows(rows, class_weight, model.classes)[0]  # an estimator weighs before it bins
    data = Dataset(**rows._asdict(), max_bin=model.params["max_bin"], device=backend.name, n_jobs=n_jobs)
    data.schema = dataclasses.replace(model.schema, categories=data.categories)
    plan, weighted, _ = prepare(data, check_params(given))
    if plan.n_outputs != model.forest.n_outputs:
        raise ValueError(f"The model has {model.forest.n_outputs} outputs, but y makes {plan.n_outputs}.")
    return weighted, rows.X if weighted.targets is data.targets else None, plan
