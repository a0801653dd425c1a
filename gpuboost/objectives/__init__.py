"""The objectives: the losses that a fit can minimise, under XGBoost's names.

Start with `base.Objective`, the interface, and the table `OBJECTIVES` below, which is the only place that lists them. A
pointwise loss needs a formula in `gpuboost.formulas.losses` and a line in that table. `formulas` has the kernels of the
other objectives, and `user` the support for a user's own loss.
"""

from collections.abc import Mapping
from typing import Any

from gpuboost import peer_names
from gpuboost.formulas import losses
from gpuboost.objectives.base import Objective
from gpuboost.objectives.classification import Logistic, RawLogistic, Softmax
from gpuboost.objectives.quantiles import Quantiles
from gpuboost.objectives.ranking import AveragePrecision, Ndcg, Pairwise
from gpuboost.objectives.regression import Gamma, Poisson, PseudoHuber, SquaredLog, Tweedie
from gpuboost.objectives.survival import AcceleratedFailureTime, Cox
from gpuboost.objectives.user.custom import Custom
from gpuboost.objectives.user.scalars import compile_derivatives, is_scalar, scalar
from gpuboost.utils.errors import ParameterError
from gpuboost.utils.suggestions import suggest

__all__ = ["OBJECTIVES", "OBJECTIVE_PARAMS", "Objective", "make_objective", "scalar"]

# This Hessian shrinks as y grows, so no fixed penalty suits it. Its steps are bounded without one.
_UNPENALISED = {"reg_lambda": 0.0, "min_child_weight": 0.0}
_LOGISTIC = losses.logistic, "logloss", (1.0,), "scale_pos_weight"
# Rounds for a table too small to hold rows out. Likelihoods punish a confident mistake, so they must stop sooner.
_DISTANCE_ROUNDS = 550
_SOFTMAX_ROUNDS = 300

OBJECTIVES: dict[str, Objective] = {
    objective.name: objective
    for objective in [
        Objective("reg:squarederror", losses.squared_error, has_unit_hessian=True, small_table_rounds=_DISTANCE_ROUNDS),
        Quantiles("reg:absoluteerror", None, "mae", (0.5,), small_table_rounds=_DISTANCE_ROUNDS),
        PseudoHuber(
            "reg:pseudohubererror",
            losses.pseudo_huber,
            "mphe",
            (1.0,),
            "huber_slope",
            small_table_rounds=_DISTANCE_ROUNDS,
        ),
        SquaredLog("reg:squaredlogerror", losses.squared_log_error, "rmsle", default_params=_UNPENALISED),
        Quantiles("reg:quantileerror", None, "quantile", (0.5,), "quantile_alpha", predicts_labels=False),
        Poisson(
            "count:poisson",
            losses.poisson,
            "poisson-nloglik",
            default_params={"max_delta_step": 0.7},
            deviance_metric="poisson-deviance",
        ),
        Gamma("reg:gamma", losses.gamma, "gamma-deviance", default_params={"max_delta_step": 3.0}),
        Tweedie(
            "reg:tweedie",
            losses.tweedie,
            "tweedie-nloglik@1.5",
            (1.5,),
            "tweedie_variance_power",
            deviance_metric="tweedie-deviance",
        ),
        Logistic("reg:logistic", *_LOGISTIC),
        Logistic("binary:logistic", *_LOGISTIC, is_classifier=True),
        RawLogistic("binary:logitraw", *_LOGISTIC),
        Softmax("multi:softprob", losses.softmax, "mlogloss", small_table_rounds=_SOFTMAX_ROUNDS, is_classifier=True),
        Softmax(
            "multi:softmax",
            losses.softmax,
            "mlogloss",
            small_table_rounds=_SOFTMAX_ROUNDS,
            is_classifier=True,
            predicts_class=True,
        ),
        Cox("survival:cox", None, "cox-nloglik", default_params={"max_delta_step": 1.0}, predicts_labels=False),
        AcceleratedFailureTime(
            "survival:aft", None, "aft-nloglik", (1.0,), "aft_loss_distribution_scale", predicts_labels=False
        ),
        Pairwise("rank:pairwise", None, "ndcg@32"),
        Ndcg("rank:ndcg", None, "ndcg@32"),
        AveragePrecision("rank:map", None, "map@32"),
    ]
}

# For each parameter that only some objectives read, the names of those objectives.
OBJECTIVE_PARAMS: dict[str, list[str]] = {
    parameter: [name for name, user in OBJECTIVES.items() if parameter in user.param_names]
    for objective in OBJECTIVES.values()
    for parameter in objective.param_names
}


def make_objective(params: Mapping[str, Any]) -> Objective:
    """Return the objective that checked parameters describe. Absent parameters have their defaults."""
    chosen = params.get("objective", "reg:squarederror")
    if isinstance(chosen, str) and chosen != "custom":
        if chosen not in OBJECTIVES:
            advice = suggest(chosen, OBJECTIVES, peer_names.OBJECTIVES)
            known = ", ".join(map(repr, OBJECTIVES))
            raise ParameterError(f"objective must be one of {known}, or a function, not {chosen!r}.{advice}")
        return OBJECTIVES[chosen].configure(params)
    derivatives = compile_derivatives(chosen) if is_scalar(chosen) else None
    metric = "mlogloss" if params.get("num_class") else "rmse"
    return Custom("custom", derivatives, metric, function=chosen if callable(chosen) else None)
