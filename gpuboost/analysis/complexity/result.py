"""The entry point and the result of the complexity measure, and the choice whether missing values count."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuboost.analysis.complexity.measure import measure
from gpuboost.analysis.display import Displayed, Listing
from gpuboost.analysis.rules.table import output_keys
from gpuboost.backends import select_backend
from gpuboost.model.model import Model
from gpuboost.params import check_params
from gpuboost.trees.forest import Forest, split_levels
from gpuboost.utils import param_domains as domains


@dataclass(frozen=True, repr=False, eq=False)
class Complexity(Displayed):
    """How complex a model's function is, whatever trees it was written with. `Booster.complexity` returns it.

    The complexity is the least total absolute weight with which the margin can be written as a constant plus rules of
    at most `max_depth` conditions.

    Attributes
    ----------
    lower, upper : float, or array of shape (n_outputs,) for several outputs
        Bounds, equal where the value is known exactly. Both are infinite if the function needs more conditions.
    hardy_krause : float or array, like the bounds
        The Hardy-Krause variation, on inputs without missing values. NaN if the model splits on a feature of more than
        two categories, which have no order, or if it has too many corners to add up.
    max_depth : int
        The most conditions that a rule may have; 0 is no limit.
    missing : bool
        Whether the bounds are for the function on all inputs, or only on those without missing values.
    outputs : tuple
        The class, or else the index, of each output.

    Examples
    --------
    A function that rises once, by 2, has a complexity of 2.

    >>> import gpuboost
    >>> data = gpuboost.Dataset([[0], [0], [1], [1]], [0, 0, 2, 2])
    >>> booster = gpuboost.train(data, n_estimators=1, learning_rate=1, reg_lambda=0, device="cpu")
    >>> result = booster.complexity()
    >>> round(result.upper, 3), result.is_exact
    (2.0, True)
    """

    lower: Any
    upper: Any
    hardy_krause: Any
    max_depth: int
    missing: bool
    outputs: tuple[Any, ...]

    @property
    def is_exact(self) -> Any:
        """Whether the bounds meet: a bool, or an array with one for each output."""
        return self.lower == self.upper

    def _parts(self) -> Sequence[str | Listing]:
        """Return the text to show, around a table of each output's bounds."""
        depth = f"depth {self.max_depth}" if self.max_depth else "any depth"
        columns = [np.atleast_1d(values).tolist() for values in (self.lower, self.upper, self.hardy_krause)]
        rows = [
            [str(output), lower, upper, "yes" if lower == upper else "no", None if math.isnan(variation) else variation]
            for output, lower, upper, variation in zip(self.outputs, *columns, strict=True)
        ]
        first = 1 if len(rows) == 1 else 0  # a single output needs no column
        inputs = "all inputs" if self.missing else "inputs without missing values"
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
    """Measure each output of a model, on the CPU. `Booster.complexity` describes the arguments."""
    forest = model.forest
    is_anchored_high = _read_anchor(anchor, model.n_features)
    if max_depth is None:
        max_depth = max(model.params.get("max_depth") or 0, sum(1 for _ in split_levels(forest)))
    max_depth = check_params({"max_depth": max_depth})["max_depth"]
    if missing is not None and not domains.FLAG.holds(missing):
        raise ValueError(f"missing must be {domains.FLAG.text}, or None, not {missing!r}.")
    missing = len(_learnt_missing_features(forest)) > 0 if missing is None else bool(missing)
    max_conditions = 2 * model.n_features  # two bounds on each
    depth = min(max_depth or max_conditions, max_conditions)
    backend = select_backend("cpu", n_jobs)
    found = np.zeros((3, forest.n_outputs))
    with backend.active():
        for output in range(forest.n_outputs):
            trees = forest.for_output(output)
            if len(trees.nodes) > trees.n_trees:
                matters = missing and not _missing_acts_as_a_number(trees)
                found[:, output] = measure(trees, model.categories, depth, is_anchored_high, matters, backend)
    lower, upper, variation = found[:, 0].tolist() if found.shape[1] == 1 else found
    return Complexity(lower, upper, variation, max_depth, missing, tuple(output_keys(model)))


def _read_anchor(anchor: Any, n_features: int) -> np.ndarray:
    """Return for each feature whether the anchor is at +inf."""
    ends = np.asarray(anchor, object)
    if ends.shape not in ((), (n_features,)) or not all(end in (-math.inf, math.inf) for end in ends.flat):
        raise ValueError(
            f"anchor must be -inf, inf, or one of those for each of {n_features} features, not {anchor!r}."
        )
    return np.broadcast_to(ends.astype(float) > 0, n_features)


def _learnt_missing_features(forest: Forest) -> np.ndarray:
    """Return the features for which the splits show that training met missing values, in ascending order.

    Every split has a side for missing values, met or not, so the evidence is indirect.

    A split on missingness alone shows it. So does a split that sends them to its lighter child, in a tree that was
    grown: the chain of a single rule has the covers of other splits than those that chose the sides. Missing values
    that follow one category at every split show nothing, since that is how they get an average effect.
    """
    nodes = forest.nodes
    trees = forest.tree_of_node
    splits = np.flatnonzero(nodes["left"] >= 0)
    lefts = forest.offsets[trees[splits]] + nodes["left"][splits]
    goes_right = 1 - nodes["default_left"][splits]
    has_value = (nodes["left"] < 0) & ((nodes["value"] != 0) | forest.has_vector_leaves)
    is_grown = np.bincount(trees[has_value], minlength=forest.n_trees) > 1
    goes_lighter = nodes["cover"][lefts + goes_right] < nodes["cover"][lefts + 1 - goes_right]
    shows = (goes_lighter & is_grown[trees[splits]]) | (nodes["threshold"][splits] == -np.inf)
    features = np.unique(nodes["feature"][splits[shows]])
    return features[np.array([not _follows_a_category(forest, feature) for feature in features], bool)]


def _follows_a_category(forest: Forest, feature: int) -> bool:
    """Whether some category takes the side of the missing values at every split on the feature."""
    splits = forest.nodes[(forest.nodes["feature"] == feature) & (forest.nodes["set"] >= 0)]
    sides = np.unique(np.column_stack([splits["set"], splits["default_left"]]), axis=0).tolist()
    size = 8 * max((len(forest.sets[index].bits) for index, _ in sides), default=0)
    follows = np.ones(size, bool)
    is_listed = np.zeros(size, bool)
    for index, default_left in sides:
        members = forest.sets[index].members(size)
        follows &= members != default_left
        is_listed |= members
    return bool(follows[: np.flatnonzero(is_listed).max(initial=-1) + 1].any())  # the later bits may be padding


def _missing_acts_as_a_number(forest: Forest) -> bool:
    """Whether each feature has a value that takes the side of a missing one at every split."""
    splits = forest.nodes[forest.nodes["left"] >= 0]
    features = splits["feature"]
    goes_left = splits["default_left"] == 1
    floors = np.full(features.max(initial=0) + 1, -np.inf)
    np.maximum.at(floors, features[~goes_left], splits["threshold"][~goes_left])
    return bool((splits["set"] < 0).all() and (floors[features] < splits["threshold"])[goes_left].all())
