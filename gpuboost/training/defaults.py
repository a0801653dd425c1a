"""Chooses the values of unset parameters. docs/reference/defaults.md states the rules for users."""

import math
from typing import Any

from gpuboost.callbacks import Callback, LearningRateSchedule
from gpuboost.data.dataset import Dataset
from gpuboost.objectives import Objective
from gpuboost.params import TREE_PER_OUTPUT, VECTOR_LEAVES
from gpuboost.training.constraints import is_monotone
from gpuboost.training.recipes import BALANCED
from gpuboost.utils.arrays import device_of

SMALL_TABLE_ROWS = 1000
MAX_HELD_ROWS = 100_000
MAX_ROUNDS = 5000
PATIENCE = 3  # of early stopping, as the learning rate times the rounds
LEAF_WISE_LEAVES = 31
# Softmax's classes all step at once, so a step by the Hessian's diagonal goes up to twice as far as it should.
HIGHEST_DIAGONAL_RATE = 0.5
QUANTILE_LEAF_ROWS = 20
MIN_QUANTILE_LEAVES = 16  # lowers QUANTILE_LEAF_ROWS for a very small table
VECTOR_ROUNDS = 2  # times the rounds of a small table, since a shared tree takes less of a step for each output
MIN_VECTOR_OUTPUTS = 5  # with fewer, vector leaves save too little to be tried
MANY_CLASSES = 64  # with more, a tree for each class takes too long to be tried


def is_untuned(given: dict[str, Any]) -> bool:
    """Return whether held-out rows may decide how long the fit is.

    That takes a loss to watch, which a custom objective has only with `eval_metric`.
    """
    return "n_estimators" not in given and ("eval_metric" in given or not callable(given.get("objective")))


def runs_until_stopped(given: dict[str, Any], data: Dataset) -> bool:
    """Return whether an untuned fit has rows enough for one hold-out to say when it should stop."""
    return is_untuned(given) and data.n_total >= SMALL_TABLE_ROWS


def may_choose_vector_leaves(given: dict[str, Any], objective: Objective, n_outputs: int) -> bool:
    """Return whether an untuned fit is free to use vector leaves, and has enough outputs to gain by them."""
    is_open = not given.keys() & {"n_estimators", "multi_strategy"}
    is_served = objective.is_builtin and not is_monotone(given.get("monotone_constraints"))
    return is_open and is_served and n_outputs >= MIN_VECTOR_OUTPUTS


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
    # A small table has too few rows of each class for their own trees.
    needs_no_trial = n_outputs > MANY_CLASSES or data.n_total < SMALL_TABLE_ROWS
    if objective.is_softmax and needs_no_trial and may_choose_vector_leaves(given, objective, n_outputs):
        chosen["multi_strategy"] = VECTOR_LEAVES
    has_vector_leaves = n_outputs > 1 and (chosen | given).get("multi_strategy", TREE_PER_OUTPUT) == VECTOR_LEAVES
    # A row's Hessian is shared among the classes.
    if objective.is_softmax and (runs_until_stopped(given, data) or has_vector_leaves):
        chosen["min_child_weight"] = weight_unit / n_outputs
    if runs_until_stopped(given, data):
        recipe = BALANCED.params(given, data, objective, n_outputs if has_vector_leaves else 1)
        chosen |= {"learning_rate": 0.05, "n_estimators": MAX_ROUNDS} | recipe
    elif "n_estimators" not in given and data.n_total < SMALL_TABLE_ROWS:
        n_rounds = objective.small_table_rounds // pace * (VECTOR_ROUNDS if has_vector_leaves else 1)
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


def patience(learning_rate: float) -> int:
    """Return the rounds without a new best after which a fit stops, if the user has not said."""
    return max(math.ceil(PATIENCE / learning_rate), 10)
