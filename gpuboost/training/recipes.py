"""Recipes: the shapes of tree, with their sampling and penalties, that an untuned fit chooses among.

docs/reference/defaults.md lists them for users, and docs/benchmarks.md has the measurements behind them.
"""

import bisect
import dataclasses
from collections.abc import Mapping
from typing import Any

from gpuboost.data.dataset import Dataset
from gpuboost.objectives import Objective
from gpuboost.params import MAX_FEATURE_BINS

LARGER_FROM_ROWS = (50_000, 200_000, 1_000_000, 5_000_000)  # each adds a level to a tree, and doubles its leaves
MAX_TREE_VALUES = 1 << 17  # in the leaves of one tree, which keeps a model of 700 rounds under a gigabyte
MAX_DRAWN_BINS = 4096  # who asks for more wants exact thresholds, not drawn ones
SIZE_PARAMS = ("max_depth", "max_leaves", "grow_policy")


@dataclasses.dataclass(frozen=True)
class Recipe:
    """Values for the parameters that shape a tree. With `max_leaves`, it grows leaf-wise."""

    name: str
    max_depth: int
    colsample_bynode: float
    n_thresholds: int
    max_leaves: int = 0
    subsample: float = 0.7  # drawn by gradient
    penalty_factor: float = 1.0  # times the objective's own `reg_lambda`
    weight_factor: float = 1.0  # times the objective's own `min_child_weight`

    def params(
        self, given: Mapping[str, Any], data: Dataset, objective: Objective, leaf_size: int = 1
    ) -> dict[str, Any]:
        """Return the parameters that are not `given`, for these rows and this many values in a leaf."""
        # A quantile's leaves need many rows, so a later tree could not mend a threshold that just misses a step.
        is_exact = objective.has_quantile_leaves or (data.max_bin or MAX_FEATURE_BINS) > MAX_DRAWN_BINS
        n_thresholds = 0 if is_exact else self.n_thresholds
        chosen: dict[str, Any] = {"colsample_bynode": self.colsample_bynode, "n_thresholds": n_thresholds}
        if "subsample" not in given:
            chosen |= {"subsample": self.subsample}
            chosen |= {"sampling_method": "gradient_based" if self.subsample < 1 else "uniform"}
        is_sized = given.get("grow_policy") == "lossguide" or given.get("max_leaves") or "max_depth" in given
        if not is_sized:
            chosen |= self._size(given, data.n_total, leaf_size)
        return {name: value for name, value in chosen.items() if name not in given}

    def _size(self, given: Mapping[str, Any], n_rows: int, leaf_size: int) -> dict[str, Any]:
        """Return the `SIZE_PARAMS`. If the user rules out leaf-wise growth, a depth stands in for the leaves."""
        steps = bisect.bisect(LARGER_FROM_ROWS, n_rows) + (leaf_size > 1)  # a shared tree must serve all outputs
        most_leaves = MAX_TREE_VALUES // leaf_size
        if self.max_leaves and given.keys().isdisjoint(SIZE_PARAMS):
            leaves = min(self.max_leaves << steps, most_leaves)
            return {"max_depth": self.max_depth + steps, "max_leaves": leaves, "grow_policy": "lossguide"}
        depth = (self.max_leaves.bit_length() or self.max_depth) + steps
        return {"max_depth": min(depth, most_leaves.bit_length() - 1), "max_leaves": 0, "grow_policy": "depthwise"}

    def penalties(self, given: Mapping[str, Any], objective: Objective, own: Mapping[str, Any]) -> dict[str, float]:
        """Return the penalties that are not `given`. `own` has those of the objective."""
        factors = {"reg_lambda": self.penalty_factor, "min_child_weight": self.weight_factor}
        if objective.has_quantile_leaves:  # its leaves need their rows
            del factors["min_child_weight"]
        return {name: own[name] * factor for name, factor in factors.items() if name not in given}


# A fit that does not search uses this one.
BALANCED = Recipe("balanced", max_depth=6, colsample_bynode=0.7, n_thresholds=6)
# For a sharp signal, for a smooth or nearly additive one, and for a noisy one.
DEEP = Recipe("deep", max_depth=12, max_leaves=48, colsample_bynode=0.6, n_thresholds=8, weight_factor=0.3)
MEDIUM = Recipe("medium", max_depth=4, colsample_bynode=0.6, n_thresholds=4, penalty_factor=2, weight_factor=0.3)
SHALLOW = Recipe("shallow", max_depth=3, colsample_bynode=0.5, n_thresholds=4, penalty_factor=3, weight_factor=0.3)
# A small table draws no rows, so that neither their order nor weights in place of copies change its model.
SMALL_DEEP = Recipe("deep", 4, 0.5, n_thresholds=6, subsample=1.0, penalty_factor=3, weight_factor=0.1)
SMALL_SHALLOW = Recipe("shallow", 2, 0.35, n_thresholds=2, subsample=1.0, weight_factor=0.1)
SMALL_BALANCED = Recipe("balanced", 6, 0.5, n_thresholds=3, subsample=1.0, penalty_factor=3, weight_factor=0.1)
RECIPES = DEEP, BALANCED, SHALLOW
SMALL_RECIPES = SMALL_DEEP, SMALL_SHALLOW, SMALL_BALANCED
