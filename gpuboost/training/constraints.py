"""Limits on the splits of a fit. Monotone and interaction constraints are turned from names and indices into arrays."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuboost.data.dataset import Dataset
from gpuboost.data.input.schema import find_feature
from gpuboost.data.input.traits import PLAIN
from gpuboost.params import Params
from gpuboost.utils.arrays import ceil_div


class SplitOptions(NamedTuple):
    """Limits on splits that no parameter of `train` exposes. The emulation of XGBoost sets them."""

    one_hot_features: Sequence[int] = ()  # categorical features whose splits part one category from the others
    max_set_apart: int | None = None  # how many categories a split on any other feature may part from the others
    feature_weights: np.ndarray | None = None  # float64 (n_features,): the odds of each in column sampling


def monotone_directions(constraints: Any, data: Dataset) -> np.ndarray:
    """Return each feature's direction, -1, 0 or 1, as an int32 array of shape (n_features,)."""
    schema = data.schema
    directions = np.zeros(data.n_features, np.int32)
    if isinstance(constraints, dict):
        for feature, direction in constraints.items():
            directions[find_feature(feature, schema.names, data.n_features, "monotone_constraints")] = direction
    elif constraints is not None:
        if len(constraints) != schema.n_inputs:
            raise ValueError(f"monotone_constraints has {len(constraints)} values for {schema.n_inputs} features.")
        directions[: schema.n_inputs] = constraints
    for feature in data.codes:
        if directions[feature] and not (schema.traits or {}).get(feature, PLAIN).order:
            name = schema.names[feature] if schema.names else feature
            raise ValueError(
                f"monotone_constraints cannot apply to the categorical feature {name!r}: it has no order. "
                "Give it an ordered category type."
            )
    return directions


def is_monotone(constraints: Any) -> bool:
    """Return whether a value of `monotone_constraints` gives any feature a direction."""
    return any(constraints.values() if isinstance(constraints, dict) else constraints or ())


def check_derived(params: Params, data: Dataset) -> None:
    """Refuse constraints that a split on one of a continued model's derived features could break."""
    schema = data.schema
    directions = monotone_directions(params.monotone_constraints, data)
    for index, feature in enumerate(schema.derived, schema.n_inputs):
        is_mixed = params.interaction_constraints is not None and len(feature.sources) > 1
        if is_mixed or directions[list(feature.sources)].any():
            name = "interaction_constraints" if is_mixed else "monotone_constraints"
            raise ValueError(
                f"init_model has the derived feature {schema.shown_names[index]!r}, whose splits could break {name}. "
                "Fit with the constraints from the start, without init_model."
            )


def order_categories(constraints: Any, data: Dataset) -> Dataset:
    """Return the Dataset in which categories under a monotone constraint are split along their own order."""
    if constraints is None or not data.codes:
        return data
    directions = monotone_directions(constraints, data)
    features = [feature for feature in data.codes if directions[feature] and feature not in data.category_orders]
    return data.in_order(features) if features else data


def interaction_groups(constraints: list[list[Any]] | None, data: Dataset) -> np.ndarray:
    """Return, for each feature, a bit mask of the interaction groups that hold it.

    The result is int64 of shape (n_features, n_words). With no constraint there are no words.
    """
    n_words = ceil_div(len(constraints or ()), 64)
    is_member = np.zeros((data.n_features, 64 * n_words), bool)
    for index, group in enumerate(constraints or ()):
        for feature in group:
            is_member[find_feature(feature, data.schema.names, data.n_features, "interaction_constraints"), index] = 1
    return np.packbits(is_member).view(np.int64).reshape(data.n_features, n_words)
