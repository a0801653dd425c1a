"""Whether a model has learnt anything about missing values. Every split has a side for them, met or not."""

import numpy as np

from gpuboost.trees.forest import Forest


def learnt_missing_features(forest: Forest) -> np.ndarray:
    """The features for which the splits show that training met missing values, in ascending order.

    A split on missingness alone shows it. So does a split that sends them to its lighter child, in a tree that was
    grown: the chain of a single rule has the covers of other splits than those that chose the sides. Missing values
    that follow one category at every split show nothing, since that is how they get an average effect.
    """
    nodes, trees = forest.nodes, forest.tree_of_node
    splits = np.flatnonzero(nodes["left"] >= 0)
    lefts, goes_right = forest.offsets[trees[splits]] + nodes["left"][splits], 1 - nodes["default_left"][splits]
    is_grown = np.bincount(trees[(nodes["left"] < 0) & (nodes["value"] != 0)], minlength=forest.n_trees) > 1
    goes_lighter = nodes["cover"][lefts + goes_right] < nodes["cover"][lefts + 1 - goes_right]
    shows = (goes_lighter & is_grown[trees[splits]]) | (nodes["threshold"][splits] == -np.inf)
    features = np.unique(nodes["feature"][splits[shows]])
    return features[np.array([not _follows_a_category(forest, feature) for feature in features], bool)]


def _follows_a_category(forest: Forest, feature: int) -> bool:
    splits = forest.nodes[(forest.nodes["feature"] == feature) & (forest.nodes["set"] >= 0)]
    sides = np.unique(np.column_stack([splits["set"], splits["default_left"]]), axis=0).tolist()
    size = 8 * max((len(forest.sets[index].bits) for index, _ in sides), default=0)
    follows, is_listed = np.ones(size, bool), np.zeros(size, bool)
    for index, default_left in sides:
        members = forest.sets[index].members(size)
        follows &= members != default_left
        is_listed |= members
    return bool(follows[: np.flatnonzero(is_listed).max(initial=-1) + 1].any())  # the later bits may be padding


def missing_acts_as_a_number(forest: Forest) -> bool:
    """Whether each feature has a value that takes the side of a missing one at every split."""
    splits = forest.nodes[forest.nodes["left"] >= 0]
    features, goes_left = splits["feature"], splits["default_left"] == 1
    least = np.full(features.max(initial=0) + 1, -np.inf)
    np.maximum.at(least, features[~goes_left], splits["threshold"][~goes_left])
    return bool((splits["set"] < 0).all() and (least[features] < splits["threshold"])[goes_left].all())
