"""Compute feature importances from the gain, cover and count of the splits."""

import numpy as np

from gpuboost.data.derived.features import source_shares
from gpuboost.model.model import Model
from gpuboost.params import check_params
from gpuboost.trees.forest import Forest


def feature_totals(forest: Forest, n_features: int) -> dict[str, np.ndarray]:
    """Add up the "gain", "cover" and "count" of each feature's splits, as float64 of shape (n_features,)."""
    splits = forest.nodes[forest.nodes["left"] >= 0]
    terms = {"gain": splits["gain"], "cover": splits["cover"], "count": np.ones(len(splits))}
    return {kind: np.bincount(splits["feature"], weights, n_features).astype(float) for kind, weights in terms.items()}


def importances(model: Model, kind: str) -> np.ndarray:
    """Return each feature's fraction of the total of one kind. They are all 0 if nothing was split."""
    kind = check_params({"importance_type": kind}).get("importance_type", "gain")
    totals = feature_totals(model.forest, model.n_features)[kind].clip(0)  # post-pruning may keep a split that loses
    return totals / (totals.sum() or 1)


def input_importances(model: Model, kind: str) -> np.ndarray:
    """Return the importances of the user's own columns, after each derived feature hands its own to its sources."""
    fractions = importances(model, kind)
    schema = model.schema
    for feature, derived in reversed(list(enumerate(schema.derived, schema.n_inputs))):
        np.add.at(fractions, list(derived.sources), fractions[feature] * source_shares(derived))
    return fractions[: schema.n_inputs]
