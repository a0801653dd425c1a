"""Chooses the values of unset parameters. docs/reference/defaults.md states the rules for users."""

import bisect
import math
from typing import Any

from gpuboost.callbacks import Callback, LearningRateSchedule
from gpuboost.data.dataset import Dataset
from gpuboost.objectives import Objective
from gpuboost.utils.arrays import device_of

MIN_ROWS_TO_HOLD_OUT = 1000
MAX_HELD_ROWS = 100_000
MAX_ROUNDS = 5000
PATIENCE = 3  # of early stopping, as the learning rate times the rounds
LEAF_WISE_LEAVES = 31
# Softmax's classes all step at once, so a step by the Hessian's diagonal goes up to twice as far as it should.
HIGHEST_DIAGONAL_RATE = 0.5
QUANTILE_LEAF_ROWS, MIN_QUANTILE_LEAVES = 20, 16  # the second lowers the first for a very small table
# Recipes for a table with a sharp signal, and for a noisy one.
DEEP = {"max_depth": 6, "colsample_bynode": 0.6, "subsample": 0.7, "sampling_method": "gradient_based"}
SHALLOW = {"max_depth": 3, "colsample_bynode": 0.35, "subsample": 0.7, "sampling_method": "uniform"}
DEEPER_FROM_ROWS = (50_000, 200_000, 1_000_000, 5_000_000)  # each adds a level to a recipe's depth


def is_tuned(given: dict[str, Any], data: Dataset) -> bool:
    """Return whether held-out rows will decide how long the fit is.

    That takes enough rows, and a loss to watch, which a custom objective has only with `eval_metric`.
    """
    has_metric = "eval_metric" in given or not callable(given.get("objective"))
    return "n_estimators" not in given and has_metric and data.n_total >= MIN_ROWS_TO_HOLD_OUT


def choose_defaults(given: dict[str, Any], data: Dataset, objective: Objective, n_outputs: int) -> dict[str, Any]:
    """Return the defaults that depend on the data or on other parameters. What is `given` overrides them. Collective.

    With `n_estimators` set there is no sampling and no hold-out, and `Params` has most of the values.
    """
    weight_unit = 1.0 if {"reg_lambda", "min_child_weight"} <= given.keys() else penalty(data, objective)
    chosen: dict[str, Any] = {"reg_lambda": weight_unit, "min_child_weight": weight_unit}
    chosen["validation_fraction"] = held_fraction(data)
    if objective.is_softmax:
        chosen["softmax_hessian"] = "diagonal" if highest_rate(given) <= HIGHEST_DIAGONAL_RATE else "residual"
    # The diagonal is half of softmax's other Hessians at the start, so half the penalty and half the rounds do as much.
    pace = 2 if objective.is_softmax and (chosen | given)["softmax_hessian"] == "diagonal" else 1
    if "n_estimators" not in given:
        weight_unit /= pace
        chosen |= {"reg_lambda": weight_unit, "min_child_weight": weight_unit}
    if objective.has_quantile_leaves:
        chosen |= quantile_leaves(given, data)
    if is_tuned(given, data):
        chosen |= {"learning_rate": 0.05, "n_estimators": MAX_ROUNDS} | adapt(DEEP, given, data)
        if objective.is_softmax:  # a row's Hessian is shared among the classes
            chosen |= {"min_child_weight": weight_unit / n_outputs, "colsample_bynode": SHALLOW["colsample_bynode"]}
    elif "n_estimators" not in given and data.n_total < MIN_ROWS_TO_HOLD_OUT:
        n_rounds = objective.small_table_rounds // pace
        n_rounds = MAX_ROUNDS if "early_stopping_rounds" in given else n_rounds
        chosen |= {"learning_rate": 0.05, "n_estimators": n_rounds, "max_depth": 3}
    if given.get("grow_policy") == "lossguide" and "max_depth" not in given:
        chosen |= {"max_depth": 0, "max_leaves": LEAF_WISE_LEAVES}
    elif given.get("max_leaves") and "grow_policy" not in given:
        chosen |= {"max_depth": 0, "grow_policy": "lossguide"}
    return chosen | dict(objective.default_params)


def penalty(data: Dataset, objective: Objective) -> float:
    """Return the default of `reg_lambda` and `min_child_weight`. Collective.

    It shrinks with the mean weight, since weights that sum to 1 would leave every leaf too light to exist.
    """
    with device_of(data.location):
        return min(data.targets.global_mean_weight(), 1.0) * objective.penalty_unit(data.targets)


def quantile_leaves(given: dict[str, Any], data: Dataset) -> dict[str, Any]:
    """Return the minimum leaf size for quantiles, which ignore outliers only among enough other rows. Collective."""
    if given.keys() & {"min_child_weight", "min_samples_leaf"}:
        return {}
    targets = data.targets
    n_rows = data.n_total * targets.global_mean_weight() if targets.weights_are_counts else data.n_total
    min_rows = min(max(round(n_rows) // MIN_QUANTILE_LEAVES, 1), QUANTILE_LEAF_ROWS)
    if targets.weights_are_counts:
        return {"min_child_weight": min_rows}
    # Such weights may span many orders of size, so that no penalty in their units suits every leaf.
    return {"min_samples_leaf": min_rows, "reg_lambda": 0.0}


def highest_rate(given: dict[str, Any]) -> float:
    """Return a bound on the learning rates that the user asks for: infinity if a function will compute them."""
    rates = [given.get("learning_rate", 0.0)]
    for callback in given.get("callbacks", []):
        if isinstance(callback, LearningRateSchedule) and not callable(callback.rates):
            rates.extend(callback.rates)
        elif type(callback).learning_rate is not Callback.learning_rate:
            return math.inf
    return max(rates)


def held_fraction(data: Dataset) -> float:
    """Return the default of `validation_fraction`."""
    return min(0.2, MAX_HELD_ROWS / data.n_total)


def adapt(recipe: dict[str, Any], given: dict[str, Any], data: Dataset) -> dict[str, Any]:
    """Return the part of a recipe that the user has left open, with a depth that suits the number of rows."""
    is_leaf_wise = given.get("grow_policy") == "lossguide" or given.get("max_leaves")
    closed = set(given)
    if is_leaf_wise:
        closed.add("max_depth")
    if "subsample" in given:
        closed.add("sampling_method")
    deeper = recipe | {"max_depth": recipe["max_depth"] + bisect.bisect(DEEPER_FROM_ROWS, data.n_total)}
    return {name: value for name, value in deeper.items() if name not in closed}


def patience(learning_rate: float) -> int:
    """Return the rounds without a new best after which a fit stops, if the user has not said."""
    return max(math.ceil(PATIENCE / learning_rate), 10)
