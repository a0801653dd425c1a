"""Old trees on new data, whose categories may have other codes."""

import dataclasses

import numpy as np

from gpuboost.data.categories import Categories, check_same_kind, match_labels
from gpuboost.data.dataset import Dataset
from gpuboost.model.file import Model
from gpuboost.model.forest import CategorySet, Forest, join_forests, pool_sets


def extend_model(model: Model, data: Dataset, forest: Forest) -> tuple[Forest, Categories]:
    """The model's trees and then those fitted on `data`, with the categories of both. Each predicts as before."""
    check_continues(model, data)
    united = [
        old if new is None or len(new) == 0 else new if old is None or len(old) == 0 else np.union1d(old, new)
        for old, new in zip(model.labels, data.categories, strict=True)
    ]
    parts = [recode_forest(model.forest, model.labels, united), recode_forest(forest, data.categories, united)]
    return join_forests(parts), united


def check_continues(model: Model, data: Dataset) -> None:
    """Refuse data whose features are not the model's."""
    if data.n_features != model.n_features:
        raise ValueError(f"X has {data.n_features} features, but the model to continue has {model.n_features}.")
    names = model.feature_names or data.feature_names
    if data.feature_names not in (None, names):
        raise ValueError(f"X has the columns {data.feature_names}, but the model to continue has {names}.")
    for feature, (old, new) in enumerate(zip(model.labels, data.categories, strict=True)):
        name = f"column {names[feature] if names else feature!r}"
        if (old is None) != (new is None):
            kinds = ("numeric", "categorical") if new is None else ("categorical", "numeric")
            raise ValueError(
                f"In X, {name} is {kinds[0]}, but in the model to continue it is {kinds[1]}. "
                "Give the same categorical_features."
            )
        if old is not None and new is not None and len(old) and len(new):
            check_same_kind(new, old, name)


def recode_forest(forest: Forest, known: Categories, wanted: Categories) -> Forest:
    """The same trees for the codes of `wanted`. Labels that they do not know follow the missing values."""
    places = {
        feature: (match_labels(new, old), len(old))
        for feature, (old, new) in enumerate(zip(known, wanted, strict=True))
        if old is not None and new is not None and not np.array_equal(old, new)
    }
    if not places:
        return forest
    nodes = forest.nodes.copy()
    users = np.flatnonzero(nodes["set"] >= 0)
    fields = np.stack([nodes[name][users] for name in ("set", "feature", "default_left")], axis=1)
    splits, nodes["set"][users] = np.unique(fields, axis=0, return_inverse=True)

    def make_set(split: int) -> CategorySet:
        index, feature, default_left = splits[split].tolist()
        if feature not in places:
            return forest.sets[index]
        old_codes, n_old = places[feature]
        is_right = np.append(forest.sets[index].members(n_old), not default_left)
        return CategorySet.of(is_right[old_codes], forest.sets[index].is_out_of_fold)

    sets = pool_sets(nodes, make_set)
    return dataclasses.replace(forest, nodes=nodes, sets=sets)
