"""Traits: what is known of a column's type beyond its values and categories."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuboost.data.input.times import NUMBER
from gpuboost.utils.arrays import Array


class Trait(NamedTuple):
    """What a column's type said, and a matrix of numbers cannot."""

    kind: str = NUMBER  # what its numbers or numeric categories count
    order: tuple[Any, ...] = ()  # the levels of an ordered category type, from the lowest
    is_guessed: bool = False  # it is categorical only because it holds text
    takes_codes: bool = False  # an imported model knows its categories, if it has any, only by their codes


PLAIN = Trait()
type Traits = dict[int, Trait]  # of the features that are not PLAIN


class Column(NamedTuple):
    """One column of X, once it is read."""

    values: Array  # of a real type, with NaN for null
    categories: np.ndarray | None = None  # what the values index, if the column is categorical
    trait: Trait = PLAIN


def merge_traits(earlier: Traits, later: Traits | None, describe: Callable[[int], str]) -> Traits:
    """Combine the traits of two parts of a table. Levels count as ordered only if the parts agree on them."""
    merged = dict(earlier)
    for feature, trait in (later or {}).items():
        first = merged.setdefault(feature, trait)
        if first.kind != trait.kind:
            raise ValueError(f"In X, {describe(feature)} has the kind {first.kind} in some parts, and {trait.kind}.")
        order = first.order if first.order == trait.order else ()
        merged[feature] = Trait(first.kind, order, first.is_guessed or trait.is_guessed)
    return merged
