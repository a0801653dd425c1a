"""The values of unset parameters. docs/defaults.md has the measurements behind them."""

from typing import Any

from gpuboost.data.dataset import Dataset
from gpuboost.objectives import Objective

FEWEST_ROWS_TO_HOLD_OUT = 1000
MOST_HELD_ROWS = 100_000
MOST_ROUNDS = 5000


def searches_rounds(given: dict[str, Any], data: Dataset) -> bool:
    has_metric = "eval_metric" in given or not callable(given.get("objective"))
    return "n_estimators" not in given and has_metric and data.n_rows >= FEWEST_ROWS_TO_HOLD_OUT


def choose_defaults(given: dict[str, Any], data: Dataset, objective: Objective, n_outputs: int) -> dict[str, Any]:
    # Weights that sum to 1 would otherwise leave every leaf too light to exist.
    light = min(data.targets.mean_weight, 1.0)
    chosen: dict[str, Any] = {"reg_lambda": light, "min_child_weight": light}
    chosen["validation_fraction"] = min(0.2, MOST_HELD_ROWS / data.n_rows)
    if "n_estimators" not in given and (searches_rounds(given, data) or "early_stopping_rounds" in given):
        chosen["n_estimators"] = MOST_ROUNDS
    if given.get("grow_policy") == "lossguide" and "max_depth" not in given:
        chosen |= {"max_depth": 0, "max_leaves": 31}
    elif given.get("max_leaves") and "grow_policy" not in given:
        chosen |= {"max_depth": 0, "grow_policy": "lossguide"}
    return chosen


def patience(learning_rate: float) -> int:
    return max(int(3 / learning_rate), 10)


def refit_rounds(best_rounds: int, validation_fraction: float) -> int:
    return round(best_rounds / (1 - validation_fraction))


FIXED_ROUNDS = 200
