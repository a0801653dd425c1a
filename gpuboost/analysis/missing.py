"""Whether a model has learnt anything about missing values. Every split has a side for them, met or not."""

import numpy as np

from gpuboost.model.forest import Forest


def learnt_missing_features(forest: Forest) -> np.ndarray:
    """The features for which the splits show that training met missing values, in ascending order.

    A split on missingness alone shows it. So does a split that sends them to its lighter child, in a tree that was
    grown: the chain of a single rule has the covers of other splits than those that chose the sides.
    """
    nodes, trees = forest.nodes, forest.tree_of_node
    splits = np.flatnonzero(nodes["left"] >= 0)
    lefts, goes_right = forest.offsets[trees[splits]] + nodes["left"][splits], 1 - nodes["default_left"][splits]
    is_grown = np.bincount(trees[(nodes["left"] < 0) & (nodes["value"] != 0)], minlength=forest.n_trees) > 1
    goes_lighter = nodes["cover"][lefts + goes_right] < nodes["cover"][lefts + 1 - goes_right]
    shows = (goes_lighter & is_grown[trees[splits]]) | (nodes["threshold"][splits] == -np.inf)
    return np.unique(nodes["feature"][splits[shows]])


def missing_acts_as_a_number(forest: Forest) -> bool:
    """Whether each feature has a value that takes the side of a missing one at every split."""
    splits = forest.nodes[forest.nodes["left"] >= 0]
    features, goes_left = splits["feature"], splits["default_left"] == 1
    least = np.full(features.max(initial=0) + 1, -np.inf)
    np.maximum.at(least, features[~goes_left], splits["threshold"][~goes_left])
    return bool((splits["set"] < 0).all() and (least[features] < splits["threshold"])[goes_left].all())
