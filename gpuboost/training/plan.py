"""Checks a fit's parameters against its data, and completes them."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.data.dataset import Dataset
from gpuboost.data.input.tables import MAX_ROWS
from gpuboost.metrics import Metric, make_metric
from gpuboost.model.model import Model
from gpuboost.objectives import OBJECTIVE_PARAMS, Objective, make_objective
from gpuboost.objectives.offsets import best_shift
from gpuboost.params import BINNING_PARAMS, MACHINE_PARAMS, MAX_CLASSES, TREE_PER_OUTPUT, VECTOR_LEAVES, Params
from gpuboost.training.constraints import SplitOptions, is_monotone, monotone_directions
from gpuboost.training.defaults import choose_defaults

STOPPING_PARAMS = ("early_stopping_rounds", "eval_metric")


@dataclass(frozen=True)
class Plan:
    """What a fit will do: a value for every parameter, with the objective and metrics that those describe."""

    params: Params
    objective: Objective
    n_outputs: int
    metrics: list[Metric]
    options: SplitOptions = SplitOptions()

    @property
    def has_vector_leaves(self) -> bool:
        """Whether a round grows one tree for several outputs."""
        return self.params.multi_strategy == VECTOR_LEAVES and self.n_outputs > 1

    def changed(self, **params: Any) -> "Plan":
        """Return a copy with other values for some parameters."""
        changed = dataclasses.replace(self.params, **params)
        objective = self.objective.with_margin_scale(changed.margin_scale)
        return dataclasses.replace(self, params=changed, objective=objective)

    def base_score(self, data: Dataset, backend: Backend) -> float | list[float] | None:
        """Return the given `base_score`, or else the best constant. Collective.

        It is None if it is unset and the rows bring their own margins. The intercept then adds to those.
        """
        if self.params.base_score is not None or data.targets.base_margin is not None:
            return self.params.base_score
        self.objective.count_outputs(data.targets, self.params.num_class)  # a fold may lack what the whole has
        return self.objective.best_constant(data.targets, self.n_outputs, backend)

    def intercept(self, base_score: float | list[float] | None, data: Dataset, backend: Backend) -> np.ndarray:
        """Return `base_score` as a margin for each output, or for None the base margins' best shift. Collective."""
        if base_score is not None:
            return self.objective.intercept(base_score, self.n_outputs)
        self.objective.count_outputs(data.targets, self.params.num_class)
        return best_shift(self.objective, data.targets, self.n_outputs, backend)

    def recorded(self, data: Dataset) -> dict[str, Any]:
        """Return the parameters as a model file can hold them: without functions or settings of the machine."""
        params = {name: value for name, value in vars(self.params).items() if name not in MACHINE_PARAMS}
        if callable(params["objective"]):
            params["objective"] = "custom"
        if any(map(callable, _as_list(params["eval_metric"]))):
            params["eval_metric"] = None
        if params["monotone_constraints"] is not None:
            directions = monotone_directions(params["monotone_constraints"], data)
            params["monotone_constraints"] = directions[: data.schema.n_inputs].tolist()
        return params


def make_plan(given: dict[str, Any], data: Dataset) -> Plan:
    """Check the `given` parameters against the data, and choose the others. Collective."""
    for name in BINNING_PARAMS:
        binned_with = data.params.get(name)
        if name in given and given[name] != binned_with:
            raise ValueError(f"The Dataset was binned with {name}={binned_with}. Pass {name} to Dataset instead.")
    objective = make_objective(given)
    objective.check_labels(data.targets)
    n_outputs = objective.count_outputs(data.targets, given.get("num_class"))
    if n_outputs > MAX_CLASSES or n_outputs * data.n_rows > MAX_ROWS:
        raise ValueError(
            f"There are {n_outputs} outputs and {data.n_rows} rows; the limits are {MAX_CLASSES} outputs, "
            f"and {MAX_ROWS} for their product."
        )
    for name, users in OBJECTIVE_PARAMS.items():
        default = getattr(Params, name)
        if given.get(name, default) != default and objective.name not in users:
            raise ValueError(f"{name} goes only with {' or '.join(users)}, but the objective is {objective.name}.")
    if given.get("max_leaves") == 1:
        raise ValueError("max_leaves must be at least 2, or 0 for no limit.")
    chosen = choose_defaults(given, data, objective, n_outputs)
    counted: dict[str, Any] = {"num_class": n_outputs} if objective.is_softmax else {}
    params = Params(**chosen | data.params | given | counted)
    if objective.is_softmax:  # its Hessian may only now have been chosen
        objective = objective.configure(vars(params))
    metrics = [make_metric(spec, objective) for spec in _as_list(params.eval_metric) or [objective.default_metric]]
    if callable(params.objective) and params.early_stopping_rounds and params.eval_metric is None:
        raise ValueError("Early stopping with a custom objective needs eval_metric, since its loss is not known.")
    if len({metric.name for metric in metrics}) < len(metrics):
        raise ValueError(f"eval_metric has two metrics of one name: {[metric.name for metric in metrics]}.")
    plan = Plan(params, objective.with_margin_scale(params.margin_scale), n_outputs, metrics)
    if plan.has_vector_leaves and is_monotone(params.monotone_constraints):
        raise ValueError(
            f'monotone_constraints cannot apply with multi_strategy="{VECTOR_LEAVES}", whose splits serve all outputs '
            f'at once. Use multi_strategy="{TREE_PER_OUTPUT}".'
        )
    return plan


def inherit(given: dict[str, Any], model: Model) -> dict[str, Any]:
    """Return the parameters for continuing a model: its own, unless others are given.

    `n_estimators` is the number of rounds to add. Unset, it finishes an interrupted fit, or else stays unset.
    A checkpoint is finished, and not lengthened, also by the `n_estimators` that its fit was started with.
    """
    for name in ("objective", "base_score", "num_class", "quantile_alpha"):
        earlier = model.params.get(name)
        if name in given and not callable(given[name]) and earlier not in (given[name], "custom"):
            raise ValueError(
                f"init_model has {name}={earlier!r}, so a fit that continues it cannot use {given[name]!r}."
            )
    if model.is_checkpoint and model.search is not None:
        raise ValueError(
            'init_model is an unfinished fit with effort="high", which cannot be resumed: it does not hold the fits '
            "that were being averaged. It can predict as it is, or you can fit again without init_model."
        )
    planned = model.params["n_estimators"]
    has_stopped = (model.history or {}).get("best_iteration") is not None
    n_left = 0 if has_stopped else planned - model.forest.n_rounds
    resumes = model.is_checkpoint and given.get("n_estimators", planned) == planned
    if resumes:
        given = given | {"n_estimators": n_left}
    dropped = BINNING_PARAMS if n_left or resumes else BINNING_PARAMS + STOPPING_PARAMS
    kept = {name: value for name, value in model.training_params.items() if value is not None and name not in dropped}
    is_default = kept.get("softmax_hessian") == "diagonal" and "softmax_hessian" in model.unset
    if is_default or callable(given.get("objective")):  # the new rounds' rates decide again, or it does not apply
        kept.pop("softmax_hessian", None)
    if callable(given.get("objective")):
        kept.pop("margin_scale", None)
    del kept["n_estimators"]
    gives_way = "multi_strategy" in model.unset and is_monotone(given.get("monotone_constraints"))
    if model.forest.n_outputs > 1:
        kept["multi_strategy"] = VECTOR_LEAVES if model.forest.has_vector_leaves and not gives_way else TREE_PER_OUTPUT
    if "validation_fraction" in model.unset and not (n_left or resumes):  # it was chosen for the earlier rows
        kept.pop("validation_fraction", None)
    return kept | ({"n_estimators": n_left} if n_left else {}) | given


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
