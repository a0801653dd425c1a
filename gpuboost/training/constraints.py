"""Monotone and interaction constraints, from names and indices to arrays."""

from typing import Any

import numpy as np

from gpuboost.data.dataset import Dataset
from gpuboost.data.tables import find_feature


def monotone_directions(constraints: Any, data: Dataset) -> np.ndarray:
    """-1, 0 or 1 for each feature."""
    directions = np.zeros(data.n_features, np.int32)
    if isinstance(constraints, dict):
        for feature, direction in constraints.items():
            directions[find_feature(feature, data.feature_names, data.n_features, "monotone_constraints")] = direction
    elif constraints is not None:
        if len(constraints) != data.n_features:
            raise ValueError(f"monotone_constraints has {len(constraints)} values for {data.n_features} features.")
        directions[:] = constraints
    for feature in np.flatnonzero(directions).tolist():
        if data.categories and data.categories[feature] is not None:
            name = data.feature_names[feature] if data.feature_names else feature
            raise ValueError(f"monotone_constraints cannot apply to the categorical feature {name!r}: it has no order.")
    return directions


def interaction_groups(constraints: list[list[Any]] | None, data: Dataset) -> np.ndarray:
    """Int64 (n_features, n_words), with a bit for each group that holds the feature. No words means no constraint."""
    is_member = np.zeros((data.n_features, -(-len(constraints or ()) // 64) * 64), bool)
    for index, group in enumerate(constraints or ()):
        for feature in group:
            is_member[find_feature(feature, data.feature_names, data.n_features, "interaction_constraints"), index] = 1
    return np.packbits(is_member).view(np.int64).reshape(data.n_features, is_member.shape[1] // 64)
