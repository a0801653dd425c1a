"""The schema, which records what each column meant at the fit. Every later table is read by it."""

import functools
import numbers
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gpuboost.data.derived.features import Arithmetic, CategoryPair, Derived, categories_of, name_all
from gpuboost.data.input.categories import Categories, match_categories, plain_categories
from gpuboost.data.input.names import Names, given_names, spell
from gpuboost.data.input.times import DURATION, NUMBER, as_time, time_text
from gpuboost.data.input.traits import PLAIN, Trait, Traits

ZERO = "zero"
MISSING = "missing"


@dataclass(frozen=True, eq=False)
class Schema:
    """The names, categories and types of a table's columns, as a model keeps them.

    The features are the *inputs*, which are the user's columns, and then any that are derived from them.
    """

    names: Names | None  # of the inputs
    categories: Categories  # with an entry for each feature
    traits: Traits | None = field(default_factory=dict)  # None in a model of version 0.1.0, which recorded none
    absent: str | None = None  # what an entry absent from sparse rows was: ZERO or MISSING. None after dense rows
    gaps: tuple[int, ...] = ()  # the features that held NaN at the fit, unless absent entries were MISSING
    derived: tuple[Derived, ...] = ()  # the last features; each is computed from earlier ones

    def __reduce__(self) -> tuple[Any, ...]:
        fields = self.names, self.categories, self.traits, self.absent, self.gaps
        return Schema, (*fields, self.derived) if self.derived else fields

    @property
    def n_inputs(self) -> int:
        return len(self.categories) - len(self.derived)

    @property
    def inputs(self) -> "Schema":
        """The schema without its derived features, by which a user's table is read."""
        return self._without_derived if self.derived else self

    @functools.cached_property
    def _without_derived(self) -> "Schema":
        return replace(self, categories=self.categories[: self.n_inputs], derived=())

    def with_derived(self, features: Sequence[Derived]) -> "Schema":
        """Return the schema with more derived features. One that does not suit its sources raises `ValueError`."""
        categories = list(self.categories)
        for feature in features:
            try:
                if not all(0 <= source < len(categories) for source in feature.sources):
                    raise ValueError("a source is not among the features before it")
                feature.check(categories)
            except ValueError as error:
                raise ValueError(f"derived feature {len(categories) - self.n_inputs} is invalid: {error}") from None
            categories.append(categories_of(feature))
        return replace(self, categories=categories, derived=(*self.derived, *features))

    def derivation(self, feature: int) -> Derived | None:
        """Return how a feature is derived, or None if it is an input."""
        return self.derived[feature - self.n_inputs] if feature >= self.n_inputs else None

    def with_sources(self, features: Iterable[int]) -> list[int]:
        """Return these features and all from which they are derived, ascending."""
        needed = set(features)
        for feature, derived in reversed(list(enumerate(self.derived, self.n_inputs))):
            if feature in needed:
                needed.update(derived.sources)
        return sorted(needed)

    @property
    def formulas(self) -> dict[str, str]:
        """Each derived feature's formula, by its name."""
        names, operands = name_all(self.inputs.shown_names, self.derived)
        return {name: feature.formula(operands, self.labels) for name, feature in zip(names, self.derived, strict=True)}

    def derived_for(self, categories: Categories) -> tuple[Derived, ...]:
        """Return the derived features, rewritten to read the codes of other categories of the inputs.

        A category that this schema lacks still counts as unseen, so every row keeps its derived values.
        """
        if not self.derived:
            return ()
        old_codes = {
            feature: match_categories(new, old)
            for feature, (old, new) in enumerate(zip(self.inputs.categories, categories, strict=False))
            if old is not None and new is not None and not np.array_equal(old, new)
        }
        return tuple(feature.recoded(old_codes, self.categories) for feature in self.derived)

    @functools.cached_property
    def text_names(self) -> list[str] | None:
        """The inputs' names, if all are text."""
        names: Any = self.names
        return names if names and all(isinstance(name, str) for name in names) else None

    @functools.cached_property
    def exact_features(self) -> frozenset[int]:
        """The features whose categories float64 cannot hold: text, and wide integers."""
        return frozenset(
            feature for feature, known in enumerate(self.categories) if known is not None and known.dtype == object
        )

    @property
    def shown_names(self) -> list[str]:
        """The inputs' names as text, or else f0, f1, ..., and then the derived features' names."""
        if self.derived:
            return list(self._all_names)
        names = given_names(self.names)
        return list(map(spell, names)) if names else [f"f{feature}" for feature in range(len(self.categories))]

    @functools.cached_property
    def _all_names(self) -> list[str]:
        names = self.inputs.shown_names
        return names + name_all(names, self.derived)[0]

    @functools.cached_property
    def record_keys(self) -> list[Hashable]:
        """The key of each input in a record from JSON. It is the shown name, unless two inputs would share one."""
        shown = self.inputs.shown_names
        return list(shown if len(set(shown)) == len(shown) else self.names or ())

    def kind(self, feature: int) -> str:
        """Return what a feature's numbers count: one of `gpuboost.data.input.times.KINDS`."""
        match self.derivation(feature):
            case Arithmetic("-", left, right, 1) if (self.traits or {}).get(left, PLAIN).kind != NUMBER:
                return DURATION if self.kind(left) == self.kind(right) else NUMBER
        return (self.traits or {}).get(feature, PLAIN).kind

    def codes_in_order(self, feature: int) -> np.ndarray:
        """Return the codes of an ordered category's levels, from the lowest."""
        categories = self.categories[feature]
        order = (self.traits or {}).get(feature, PLAIN).order
        assert categories is not None
        codes = match_categories(np.array(order, categories.dtype), categories)
        return codes[codes >= 0]

    def show(self, feature: int, categories: np.ndarray) -> list[Any]:
        """Return some of a feature's categories as Python's text, numbers and times."""
        if isinstance(pair := self.derivation(feature), CategoryPair):
            if feature not in self._pair_labels:
                sides = map(self.labels, pair.sources, pair.source_codes(self.categories))
                self._pair_labels[feature] = np.array(list(map("{} & {}".format, *sides)), object)
            return self._pair_labels[feature][np.searchsorted(pair.keys, categories.astype(np.int64))].tolist()
        kind = self.kind(feature)
        return (
            plain_categories(categories)
            if kind == NUMBER
            else [as_time(category, kind) for category in categories.tolist()]
        )

    @functools.cached_property
    def _pair_labels(self) -> dict[int, np.ndarray]:
        """The categories, as text, of each pair that has been shown."""
        return {}

    def labels(self, feature: int, codes: np.ndarray | None = None) -> list[str]:
        """Return as text a feature's categories with these codes, or all. The code -1 is a missing value."""
        categories = self.categories[feature]
        assert categories is not None
        codes = np.arange(len(categories)) if codes is None else codes
        shown = self.show(feature, categories[codes[codes >= 0]])
        texts = map(str if self.kind(feature) == NUMBER else time_text, shown)
        return [next(texts) if code >= 0 else "missing" for code in codes.tolist()]

    def only(self, features: Iterable[int]) -> "Schema":
        """Return the schema of a table that has just these features, in this order, all as inputs."""
        features = list(features)
        known = (self.traits or {}) | {old: Trait(self.kind(old)) for old in features if old >= self.n_inputs}
        traits = self.traits and {new: known[old] for new, old in enumerate(features) if old in known}
        all_names = self.names and [*self.names, *self.shown_names[self.n_inputs :]]
        names = all_names and [all_names[feature] for feature in features]
        return Schema(names, [self.categories[feature] for feature in features], traits, self.absent)


def find_feature(feature: Hashable, names: Any, n_features: int, parameter: str) -> int:
    """Return the index of a feature that a user gave by name or by index.

    An integer that can be an index counts as one. `parameter` is the argument that an error blames.
    """
    if isinstance(feature, numbers.Integral) and 0 <= int(feature) < n_features:
        return int(feature)
    if names is not None and feature in names:
        return names.index(feature)
    spelt = list(map(spell, names or ()))
    if spell(feature) in spelt:
        return spelt.index(spell(feature))
    raise ValueError(f"{parameter} names {feature!r}, which is not among the {n_features} features of X.")


def find_marked(marked: Any, names: Names | None, n_features: int) -> set[int]:
    """Return the indices of the features in a checked `categorical_features`, which is a list or a `Mask`."""
    if (width := getattr(marked, "width", n_features)) != n_features:
        raise ValueError(f"categorical_features is a mask of {width} values, but X has {n_features} features.")
    return {find_feature(feature, names, n_features, "categorical_features") for feature in marked or ()}
