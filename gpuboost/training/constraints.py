"""Monotone and interaction constraints, from names and indices to arrays."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuboost.data.dataset import Dataset
from gpuboost.data.input.schema import find_feature
from gpuboost.data.input.traits import PLAIN


class SplitOptions(NamedTuple):
    """Limits on the splits that a fit may choose from."""

    one_hot_features: Sequence[int] = ()  # categorical features whose splits part one category from the others
    max_set_apart: int | None = None  # how many categories a split on any other feature may part from the others
    feature_weights: np.ndarray | None = None  # float64 (n_features,): the odds of each in column sampling


def monotone_directions(constraints: Any, data: Dataset) -> np.ndarray:
    """-1, 0 or 1 for each feature."""
    directions, schema = np.zeros(data.n_features, np.int32), data.schema
    if isinstance(constraints, dict):
        for feature, direction in constraints.items():
            directions[find_feature(feature, schema.names, data.n_features, "monotone_constraints")] = direction
    elif constraints is not None:
        if len(constraints) != data.n_features:
            raise ValueError(f"monotone_constraints has {len(constraints)} values for {data.n_features} features.")
        directions[:] = constraints
    for feature in data.codes:
        if directions[feature] and not (schema.traits or {}).get(feature, PLAIN).order:
            name = schema.names[feature] if schema.names else feature
            raise ValueError(
                f"monotone_constraints cannot apply to the categorical feature {name!r}: it has no order. "
                "Give it an ordered category type."
            )
    return directions


def order_categories(constraints: Any, data: Dataset) -> Dataset:
    """The Dataset in which categories under a monotone constraint are split along their own order."""
    if constraints is None or not data.codes:
        return data
    directions = monotone_directions(constraints, data)
    features = [feature for feature in data.codes if directions[feature] and feature not in data.category_orders]
    return data.in_order(features) if features else data


def interaction_groups(constraints: list[list[Any]] | None, data: Dataset) -> np.ndarray:
    """Int64 (n_features, n_words), with a bit for each group that holds the feature. No words means no constraint."""
    is_member = np.zeros((data.n_features, -(-len(constraints or ()) // 64) * 64), bool)
    for index, group in enumerate(constraints or ()):
        for feature in group:
            is_member[find_feature(feature, data.schema.names, data.n_features, "interaction_constraints"), index] = 1
    return np.packbits(is_member).view(np.int64).reshape(data.n_features, is_member.shape[1] // 64)
