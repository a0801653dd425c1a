"""How complex a model's function is, whatever trees it was written with. docs/complexity.md has the definitions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuboost.analysis.complexity.measure import measure
from gpuboost.analysis.complexity.missing import learnt_missing_features, missing_acts_as_a_number
from gpuboost.analysis.display import Displayed, Listing
from gpuboost.analysis.rules.boxes import trees_of_output
from gpuboost.analysis.rules.table import output_keys
from gpuboost.backends import select_backend
from gpuboost.model.model import Model
from gpuboost.params import check_params
from gpuboost.trees.forest import split_levels
from gpuboost.utils import param_domains as of


@dataclass(frozen=True, repr=False, eq=False)
class Complexity(Displayed):
    """The least total |weight| that writes the margin as a constant plus boxes of at most `max_depth` conditions.

    The first three are floats for a model with one output, and otherwise arrays with an entry for each.

    Attributes
    ----------
    lower, upper
        Bounds, equal where the value is known exactly. Both are infinite if the function needs more conditions.
    hardy_krause
        The Hardy-Krause variation, on inputs without missing values. NaN if the model splits on a feature of more than
        two categories, which have no order, or if it has too many corners to add up.
    missing : bool
        Whether the bounds are for the function on all inputs, or only on those without missing values.
    outputs : tuple
        The class, or else the index, of each output.
    """

    lower: Any
    upper: Any
    hardy_krause: Any
    max_depth: int
    missing: bool
    outputs: tuple[Any, ...]

    @property
    def is_exact(self) -> Any:
        return self.lower == self.upper

    def _parts(self) -> Sequence[str | Listing]:
        depth = f"depth {self.max_depth}" if self.max_depth else "any depth"
        columns = [np.atleast_1d(values).tolist() for values in (self.lower, self.upper, self.hardy_krause)]
        rows = [
            [str(output), lower, upper, "yes" if lower == upper else "no", None if math.isnan(variation) else variation]
            for output, lower, upper, variation in zip(self.outputs, *columns, strict=True)
        ]
        first, inputs = int(len(rows) == 1), "all inputs" if self.missing else "inputs without missing values"
        parts: list[str | Listing] = [
            f"Complexity as a sum of trees of {depth}, on {inputs}.",
            Listing(["output", "lower", "upper", "exact", "Hardy-Krause"][first:], [row[first:] for row in rows]),
        ]
        if np.isinf(self.lower).any():
            parts.append(f"Infinite: no sum of trees of {depth} gives the function.")
        if np.isnan(self.hardy_krause).any():
            parts.append("There is no Hardy-Krause variation with categories, or with this many corners.")
        return parts


def complexity(model: Model, max_depth: Any, anchor: Any, missing: Any, n_jobs: int) -> Complexity:
    forest = model.forest
    is_anchored_high = _read_anchor(anchor, model.n_features)
    if max_depth is None:
        max_depth = max(model.params.get("max_depth") or 0, sum(1 for _ in split_levels(forest)))
    max_depth = check_params({"max_depth": max_depth})["max_depth"]
    if missing is not None and not of.FLAG.holds(missing):
        raise ValueError(f"missing must be {of.FLAG.text}, or None, not {missing!r}.")
    missing = len(learnt_missing_features(forest)) > 0 if missing is None else bool(missing)
    depth, backend = min(max_depth or 2 * model.n_features, 2 * model.n_features), select_backend("cpu", n_jobs)
    found = np.zeros((3, forest.n_outputs))
    with backend.active():
        for output in range(forest.n_outputs):
            own = trees_of_output(forest, output)
            if len(own.nodes) > own.n_trees:
                matters = missing and not missing_acts_as_a_number(own)
                found[:, output] = measure(own, model.categories, depth, is_anchored_high, matters, backend)
    lower, upper, variation = found[:, 0].tolist() if found.shape[1] == 1 else found
    return Complexity(lower, upper, variation, max_depth, missing, tuple(output_keys(model)))


def _read_anchor(anchor: Any, n_features: int) -> np.ndarray:
    ends = np.asarray(anchor, object)
    if ends.shape not in ((), (n_features,)) or not all(end in (-math.inf, math.inf) for end in ends.flat):
        raise ValueError(
            f"anchor must be -inf, inf, or one of those for each of {n_features} features, not {anchor!r}."
        )
    return np.broadcast_to(ends.astype(float) > 0, n_features)
