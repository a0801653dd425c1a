"""Continued training: joins a model's trees with trees fitted on new data, whose categories may have other codes."""

import dataclasses

import numpy as np

from gpuboost.data.binning.codes import unite_categories
from gpuboost.data.dataset import Dataset
from gpuboost.data.derived.datasets import with_derived
from gpuboost.data.derived.features import CategoryCount
from gpuboost.data.input.categories import Categories, check_same_kind, match_categories
from gpuboost.data.input.names import given_names, spell
from gpuboost.data.input.schema import MISSING, ZERO, Schema
from gpuboost.data.input.times import PLURALS
from gpuboost.model.model import Model
from gpuboost.trees.forest import CategorySet, Forest, join_forests, pool_sets
from gpuboost.utils.arrays import to_host


def extend_model(model: Model, data: Dataset, forest: Forest) -> tuple[Forest, Schema]:
    """Return the model's trees followed by `forest`, which was fitted on `data`, and the schema of both.

    The schema has the union of their categories, and each tree predicts as before.
    """
    check_continues(model, data)
    old = model.schema
    new = data.schema
    united = [_unite(*both) for both in zip(old.categories, new.categories, strict=True)]
    parts = [recode_forest(model.forest, old.categories, united), recode_forest(forest, new.categories, united)]
    traits = None if old.traits is None else old.traits | (new.traits or {})
    gaps = tuple(sorted({*old.gaps, *new.gaps}))
    return join_forests(parts), Schema(
        old.names, united, traits, old.absent or new.absent, gaps, old.derived_for(united)
    )


def derive_as(model: Model, data: Dataset) -> Dataset:
    """Return the Dataset with the derived features of a model that is to be continued on it. Collective."""
    if data.derived or not model.schema.derived:
        return data
    check_continues(model, data)
    features = model.schema.derived_for(data.categories)
    counts = [feature for feature in features if isinstance(feature, CategoryCount) and feature.feature in data.codes]
    return with_derived(data, features, model.is_checkpoint or all(_has_counted(count, data) for count in counts))


def _has_counted(count: CategoryCount, data: Dataset) -> bool:
    """Return whether the counts are those of the Dataset's rows, which the model was then fitted on. Collective."""
    weights = None if data.targets.weights is None else to_host(data.targets.weights)
    codes, size = to_host(data.codes[count.feature]), len(count.counts)
    found = np.stack([np.bincount(codes, each, size + 1)[:size] for each in (None, weights)])
    return bool((data.targets.row_layout.global_sum(found) == count.counts).all(axis=1).any())


def _unite(old: np.ndarray | None, new: np.ndarray | None) -> np.ndarray | None:
    if new is None or len(new) == 0:
        return old
    if old is None or len(old) == 0:
        return new
    return unite_categories([old, new])


def check_continues(model: Model, data: Dataset) -> None:
    """Raise `ValueError` unless the data has the model's features: the same number, names and kinds."""
    schema = model.schema.inputs
    if data.schema.n_inputs != schema.n_inputs:
        raise ValueError(f"X has {data.schema.n_inputs} features, but the model to continue has {schema.n_inputs}.")
    given = given_names(data.schema.names)
    names = given_names(schema.names) or given
    if given and list(map(spell, given)) != list(map(spell, names or ())):
        raise ValueError(f"X has the columns {given}, but the model to continue has {names}.")
    if {schema.absent, data.schema.absent} == {ZERO, MISSING}:
        raise ValueError(
            f"An entry that sparse rows do not store is {schema.absent} to the model to continue, but "
            f"{data.schema.absent} in this Dataset. Use an estimator's fit, or dense rows."
        )
    with_traits = set() if schema.traits is None else {*schema.traits, *(data.schema.traits or ())}
    for feature in with_traits:
        is_blank = any(
            known is not None and not len(known) for known in (model.categories[feature], data.categories[feature])
        )
        if schema.kind(feature) != data.schema.kind(feature) and not is_blank:
            raise ValueError(
                f"In X, column {model.names[feature]!r} holds {PLURALS[data.schema.kind(feature)]}, but the model to "
                f"continue was fitted on {PLURALS[schema.kind(feature)]} there."
            )
    for feature, (old, new) in enumerate(zip(schema.categories, data.schema.inputs.categories, strict=True)):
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
    """Rewrite the trees' category sets from the codes of `known` to those of `wanted`.

    A category that the trees do not know goes where missing values do.
    """
    places = {
        feature: (match_categories(new, old), len(old))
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
