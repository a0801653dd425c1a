"""Reads XGBoost's parameters. Each is passed on to gpuboost, accepted as harmless, or refused."""

import ast
import contextlib
import copy
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from gpuboost.backends import select_backend
from gpuboost.backends.protocol import Backend
from gpuboost.objectives import OBJECTIVE_PARAMS, OBJECTIVES, Objective, make_objective
from gpuboost.params import FIELDS, TREE_PER_OUTPUT, VECTOR_LEAVES, check_params
from gpuboost.training.constraints import is_monotone
from gpuboost.utils.arrays import Array, to_host
from gpuboost.xgboost._settings.losses import EXPECTILES, FOREIGN
from gpuboost.xgboost.config import XGBoostError, as_xgboost_error, count_jobs, unsupported, warn
from gpuboost.xgboost_format.conventions import GAIN_FACTOR, TRAINING_DEFAULTS, TREE_DEFAULTS

Parameters = Mapping[str, Any] | Iterable[tuple[str, Any]]

ALIASES = {
    "eta": "learning_rate",
    "lambda": "reg_lambda",
    "alpha": "reg_alpha",
    "min_split_loss": "gamma",
    "seed": "random_state",
    "nthread": "n_jobs",
}
DEFAULTS: dict[str, Any] = TRAINING_DEFAULTS | {
    **{name: FIELDS[name].default for name in OBJECTIVE_PARAMS},
    "softmax_hessian": "residual",  # XGBoost lacks the parameter, and has this Hessian since 3.5
    **{"objective": "reg:squarederror", "base_score": None, "num_class": 0, "num_target": 1, "boost_from_average": 1},
    **{"num_parallel_tree": 1, "tree_method": "auto", "max_cat_to_onehot": 4},
    **{"lambdarank_num_pair_per_sample": 32, "lambdarank_unbiased": 0, "expectile_alpha": 0.5, "max_cat_threshold": 64},
    **dict.fromkeys(["ndcg_exp_gain", "lambdarank_normalization", "lambdarank_score_normalization"], 1),
    **{"eval_metric": (), "disable_default_eval_metric": 0, "refresh_leaf": 1},
    **{"device": "auto", "n_jobs": 0, "verbosity": None, "validate_parameters": 1},
}
MIN_VALUES = {"learning_rate": 0.0, "num_parallel_tree": 1, "num_target": 1, "num_class": 0, "max_cat_to_onehot": 1}
MIN_VALUES |= {
    "lambdarank_num_pair_per_sample": 1,
    "max_cat_threshold": 1,
    "n_jobs": -math.inf,
    "random_state": -math.inf,
}
# The tree_method that an updater stands for.
METHODS = {"grow_quantile_histmaker": "hist", "grow_gpu_hist": "hist", "grow_colmaker,prune": "exact"}
METHODS |= {"grow_colmaker": "exact", "grow_histmaker": "approx", "grow_gpu_approx": "approx"}
REFRESHING_GROWER = "grow_colmaker,prune,refresh"
METHODS[REFRESHING_GROWER] = "exact"
UPDATE_UPDATERS = ("refresh", "prune", "refresh,prune", "prune,refresh")  # the updaters of process_type=update
# Only these values are supported. The first is the default.
CHOICES: dict[str, tuple[Any, ...]] = {
    "booster": ("gbtree",),
    "tree_method": ("auto", "hist", "exact", "approx", "gpu_hist"),
    "updater": (*METHODS, *UPDATE_UPDATERS),
    "process_type": ("default", "update"),
    "multi_strategy": (TREE_PER_OUTPUT, VECTOR_LEAVES),
    "rate_drop": (0,),
    "one_drop": (0,),
    "lambdarank_pair_method": ("topk", "mean"),
}
# These tune XGBoost's speed, or matter only beside a value that is refused.
HARMLESS = {
    *("max_cached_hist_node", "sparse_threshold", "opt_dense_col", "extmem_single_page", "debug_synchronize"),
    *("use_rmm", "use_cuda_async_pool", "fail_on_invalid_gpu_id", "seed_per_iteration", "num_feature"),
    *("sample_type", "normalize_type", "skip_drop", "lambdarank_bias_norm", "multi_projection_ratio"),
}
KNOWN = {*DEFAULTS, *CHOICES, *ALIASES}
METRIC_PARAMS = {"mphe": "huber_slope", "quantile": "quantile_alpha", "expectile": "expectile_alpha"}
OBJECTIVES_BY_PARAM = OBJECTIVE_PARAMS | {"expectile_alpha": [EXPECTILES.name]}
TEXT_PARAMS = {"objective", "eval_metric", "device"}
MIN_GAIN = 1e-6


class Settings:
    """A booster's parameters, under scikit-learn's spellings. Indexing gives the value that was set, or the default."""

    def __init__(self) -> None:
        self.given: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        if name == "lambdarank_num_pair_per_sample" and self.draws_pairs:
            return self.given.get(name, 1)
        return self.given.get(name, DEFAULTS[name] if name in DEFAULTS else CHOICES[name][0])

    def update(self, params: Parameters) -> set[str]:
        """Check and set parameters, and return the names whose values have changed.

        New metrics join the earlier ones, and None leaves a value as it is.
        """
        given = dict(self.given)
        unknown = []
        pairs = params.items() if isinstance(params, Mapping) else params
        for spelling, value in sorted(pairs, key=lambda pair: pair[0]):  # of two spellings, XGBoost obeys the later one
            name = ALIASES.get(spelling, spelling)
            if value is None or name in HARMLESS:
                continue
            if name == "eval_metric":
                given[name] = tuple(dict.fromkeys([*given.get(name, ()), *_read_metrics(value)]))
            elif name in KNOWN:
                given[name] = _check(name, _parse(name, value))
            elif name in ("default_direction", "gpu_id"):
                raise unsupported(f"The parameter {name}", "Use device to choose a GPU." if name == "gpu_id" else "")
            else:
                unknown.append(name)
        changed = {name for name, value in given.items() if value != self.given.get(name)}
        self.given = given
        self._warn_unused(unknown)
        return changed

    def unset(self, name: str) -> None:
        """Return a parameter to its default."""
        self.given = {key: value for key, value in self.given.items() if key != name}

    def for_saving(self) -> "Settings":
        """Return a copy for a saved booster, which grows trees again after an update of its old ones."""
        settings = copy.copy(self)
        if self["process_type"] == "update":
            settings.unset("process_type")
            settings.unset("updater")
        return settings

    def warn(self, message: str) -> None:
        warn(message, self["verbosity"])

    def _warn_unused(self, names: list[str]) -> None:
        if names and self["validate_parameters"]:
            listed = ", ".join(f'"{name}"' for name in sorted(names))
            self.warn(f"Parameters: {{ {listed} }} are not used.")

    @property
    def objective(self) -> str:
        is_multiclass = "objective" not in self.given and self["num_class"] > 1
        return "multi:softmax" if is_multiclass else self["objective"]

    @property
    def tree_method(self) -> str:
        return METHODS.get(self.given.get("updater", ""), self["tree_method"])

    @property
    def n_parallel(self) -> int:
        """How many of the native model's rounds make one of XGBoost's."""
        return self["num_parallel_tree"]

    @property
    def draws_pairs(self) -> bool:
        return self["lambdarank_pair_method"] == "mean"

    @property
    def n_jobs(self) -> int:
        return count_jobs(self["n_jobs"])

    def backend(self, near: Array = None) -> Backend:
        return select_backend(self["device"], self.n_jobs, near, or_cpu=True)

    def objective_params(self) -> dict[str, Any]:
        """Return the objective and its parameters in gpuboost's terms."""
        name = self.objective
        has_classes = name.startswith("multi:") and self["num_class"] > 1
        return {
            "objective": "custom" if name in FOREIGN else name,
            "num_class": self["num_class"] if has_classes else None,
            **{key: self[key] for key, users in OBJECTIVE_PARAMS.items() if name in users},
        }

    def native_objective(self) -> Objective:
        """Return the objective's object, before `emulate_objective` gives it XGBoost's Hessian."""
        name = self.objective
        return FOREIGN[name].configure(self.given) if name in FOREIGN else make_objective(self.objective_params())

    @property
    def max_delta_step(self) -> float:
        is_bounded = self.objective == "survival:aft"  # XGBoost limits its steps unasked too
        default = self.native_objective().default_params.get("max_delta_step", 0.0) if is_bounded else 0.0
        return self.given.get("max_delta_step", default)

    def tree_params(self, names: list[str] | None, n_features: int) -> dict[str, Any]:
        """Return the parameters of tree growth in gpuboost's terms, with features by index."""
        params = {name: self[name] for name in TREE_DEFAULTS} | {"random_state": self["random_state"] % 2**63}
        params |= {"gamma": max(params["gamma"], MIN_GAIN) / GAIN_FACTOR, "max_delta_step": self.max_delta_step}
        params["multi_strategy"] = self["multi_strategy"]
        if params["max_leaves"] == 1:  # then no split may pay
            params |= {"max_leaves": 0, "gamma": 1e300}
        directions = self["monotone_constraints"]
        groups = self["interaction_constraints"]
        if not isinstance(directions, dict):
            if len(directions) > n_features:
                raise XGBoostError(f"monotone_constraints has {len(directions)} values for {n_features} features.")
            directions = dict(enumerate(directions))
        directions = {_index(feature, names): direction for feature, direction in directions.items()}
        groups = [[_index(feature, names) for feature in group] for group in groups]
        return params | {"monotone_constraints": directions or None, "interaction_constraints": groups or None}

    def check_for_training(self, backend: Backend, is_custom: bool) -> None:
        """Refuse parameters that contradict each other, and warn of whatever will not be done as asked."""
        name = self.objective
        if (self["process_type"] == "update") != (self["updater"] in UPDATE_UPDATERS):
            raise XGBoostError("process_type=update and the updaters refresh and prune go only with each other.")
        if self["updater"] == REFRESHING_GROWER and (self["subsample"] < 1 or self["monotone_constraints"]):
            # Without these, a new tree already has the values that a refresh gives.
            raise unsupported("Refreshing new trees under subsample or monotone_constraints", "Update them afterwards.")
        if self["multi_strategy"] == VECTOR_LEAVES and is_monotone(self["monotone_constraints"]):
            raise unsupported(f"monotone_constraints with {VECTOR_LEAVES}", f"Use multi_strategy={TREE_PER_OUTPUT}.")
        if self["lambdarank_unbiased"] and name.startswith("rank:") and not is_custom:
            raise unsupported("lambdarank_unbiased", "Set it to False.")
        if self["num_class"] > 1 and not (is_custom or name.startswith("multi:")):
            raise XGBoostError(f"num_class goes with multi:softprob or multi:softmax, not with {name}.")
        if self["num_class"] < 2 and name.startswith("multi:"):
            raise XGBoostError(f"{name} needs num_class, the number of classes.")
        for key in ("quantile_alpha", "expectile_alpha"):
            if name in OBJECTIVES_BY_PARAM[key] and key not in self.given:
                raise XGBoostError(f"{name} needs {key}.")
        unused = [key for key, users in OBJECTIVES_BY_PARAM.items() if name not in users and self[key] != DEFAULTS[key]]
        self._warn_unused([key for key in unused if key not in map(METRIC_PARAMS.get, self["eval_metric"])])
        if self.tree_method == "approx":
            self.warn("gpuboost runs tree_method=approx as hist: it cuts the bins once, and not anew for each tree.")
        if self["device"].startswith("cuda") and backend.name == "cpu":
            self.warn("Device is changed from GPU to CPU, since no usable GPU was found. The model is the same.")


def _index(feature: Any, names: list[str] | None) -> Any:
    if isinstance(feature, str) and feature not in (names or ()):
        raise ValueError(f"Constrained features are not a subset of training data feature names: {feature!r} is not.")
    return (names or []).index(feature) if isinstance(feature, str) else feature


def _read_metrics(value: Any) -> list[str]:
    names = list(value) if isinstance(value, list | tuple | set) else [value]
    if not all(isinstance(name, str) for name in names):
        raise XGBoostError(f"eval_metric takes names, not {value!r}. Pass a function as custom_metric.")
    return names


def _parse(name: str, value: Any) -> Any:
    """Turn arrays and text into plain values. XGBoost passes every value on as text, so text may stand for any."""
    if hasattr(value, "tolist"):
        return to_host(value).tolist()
    if isinstance(value, str) and name not in TEXT_PARAMS:
        with contextlib.suppress(ValueError, SyntaxError):
            return ast.literal_eval({"true": "1", "false": "0", "": "()"}.get(value.lower(), value))
    return value


def _check(name: str, value: Any) -> Any:
    """Return a parameter's value in its usual form, or raise `XGBoostError`."""
    if name in CHOICES and value not in CHOICES[name]:
        advice = " or ".join(map(str, CHOICES[name]))
        raise unsupported(f"{name}={value}", f"It must be {advice}.")
    if name in MIN_VALUES:
        kind = int | float if name == "learning_rate" else int
        if not isinstance(value, kind) or not MIN_VALUES[name] <= value < math.inf:
            wanted = "a number" if name == "learning_rate" else "an integer"
            raise XGBoostError(f"{name} must be {wanted} of at least {MIN_VALUES[name]}, not {value!r}.")
        return value
    if name == "objective":
        if value not in (names := [*OBJECTIVES, *FOREIGN, "reg:linear"]):
            raise unsupported(f"The objective {value!r}", f"Use obj for a function, or one of {', '.join(names)}.")
        return "reg:squarederror" if value == "reg:linear" else value
    if name == "expectile_alpha":
        if not FIELDS["quantile_alpha"].metadata["domain"].holds(value) or (np.diff(np.ravel(value)) < 0).any():
            raise XGBoostError(f"expectile_alpha must lie between 0 and 1, and ascend if it is a list, not {value!r}.")
        return np.array(value, float).tolist()
    if name == "device" and isinstance(value, str):
        value = value.replace("gpu", "cuda")
    if name == "monotone_constraints" and isinstance(value, int):  # from "(1)"
        value = [value]
    with as_xgboost_error():
        return check_params({name: value})[name] if name in FIELDS else value
