"""The kinds of derived feature. Each knows its sources, its name, its formula and how to compute its column.

A column is float64, with NaN for missing. A categorical one holds codes. All arithmetic is single IEEE operations in a
fixed order, so every device gives the same bits.
"""

import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np

from gpuboost.data.input.categories import Categories, whole_codes
from gpuboost.utils.arrays import Array, beside, namespace, to_host

OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
}
SPACED_SIGN = re.compile(r" [-+*/&] ")  # a column's name with one would read as a formula, and so is quoted
NAMED_SOURCES = 3  # of a projection
LONGEST_OPERAND = 80  # characters of one derived feature's name within another's

# For each feature whose categories change: the old code of each new category, or -1 if it had none.
type OldCodes = Mapping[int, np.ndarray]
type Labeller = Callable[[int], Sequence[str]]  # returns a feature's categories as text


class Columns(Protocol):
    """The columns of some rows, by feature."""

    def __getitem__(self, feature: int, /) -> Array: ...


@dataclass(frozen=True)
class Arithmetic:
    """`left operator (factor * right)`, of two numeric features. A result that is not finite is missing."""

    operator: str
    left: int
    right: int
    factor: float = 1.0

    def __post_init__(self) -> None:
        vars(self).update(left=int(self.left), right=int(self.right), factor=float(self.factor))

    @property
    def sources(self) -> tuple[int, ...]:
        return self.left, self.right

    def name(self, names: Sequence[str]) -> str:
        return self._spell(names, "{:.3g}".format)

    def formula(self, names: Sequence[str], labels: Labeller) -> str:
        return self._spell(names, "{!r} *".format)

    def _spell(self, names: Sequence[str], spell_factor: Callable[[float], str]) -> str:
        sign, factor, right = self.operator, self.factor, names[self.right]
        if sign in "+-" and factor < 0:
            sign, factor = "+" if sign == "-" else "-", -factor
        if factor != 1:
            right = f"{spell_factor(factor)} {right}" if sign in "+-" else f"({spell_factor(factor)} {right})"
        return f"{names[self.left]} {sign} {right}"

    def compute(self, columns: Columns, categories: Categories) -> Array:
        with np.errstate(all="ignore"):
            right = columns[self.right] if self.factor == 1 else self.factor * columns[self.right]
            return _finite_or_missing(OPERATORS[self.operator](columns[self.left], right))

    def check(self, categories: Categories) -> None:
        _require(self.operator in OPERATORS, "its operator is not one of + - * /")
        _require(math.isfinite(self.factor), "its factor is not finite")
        _check_numeric(self.sources, categories)

    def recoded(self, old_codes: OldCodes, categories: Categories) -> Self:
        return self


@dataclass(frozen=True)
class NumericTerm:
    """`weight * (clip(x, low, high) - center)`, or 0 if x is missing."""

    feature: int
    center: float
    weight: float
    low: float = -math.inf
    high: float = math.inf

    def __post_init__(self) -> None:
        vars(self).update({name: (int if name == "feature" else float)(value) for name, value in vars(self).items()})

    @property
    def spread(self) -> float:
        """The difference between the term's greatest and least values."""
        return abs(self.weight) * (self.high - self.low) if self.weight else 0.0

    def formula(self, names: Sequence[str], labels: Labeller) -> str:
        shift = f"+ {-self.center!r}" if self.center < 0 else f"- {self.center!r}"
        return f"{self.weight!r} * (clip({names[self.feature]}, {self.low!r}, {self.high!r}) {shift})"

    def compute(self, columns: Columns) -> Array:
        column = columns[self.feature]
        xp = namespace(column)
        clipped = xp.minimum(xp.maximum(column, self.low), self.high)
        return xp.where(xp.isnan(column), 0.0, self.weight * (clipped - self.center))

    def check(self, categories: Categories) -> None:
        _check_numeric([self.feature], categories)
        _require(math.isfinite(self.center) and math.isfinite(self.weight), "a center or weight is not finite")
        _require(self.low <= self.high and self.low < math.inf and self.high > -math.inf, "a term's range is empty")

    def recoded(self, old_codes: OldCodes) -> Self:
        return self


@dataclass(frozen=True, eq=False)
class CategoryTerm:
    """A value for each category of a feature, or 0 if the category is missing or unseen."""

    feature: int
    values: np.ndarray  # float64 (n_categories,)

    def __post_init__(self) -> None:
        vars(self).update(feature=int(self.feature), values=np.array(to_host(self.values), np.float64))

    @property
    def spread(self) -> float:
        """The difference between the term's greatest and least values."""
        return float(self.values.max(initial=0)) - float(self.values.min(initial=0))

    def formula(self, names: Sequence[str], labels: Labeller) -> str:
        pairs = zip(labels(self.feature), self.values.tolist(), strict=True)
        return f"{{{', '.join(f'{label!r}: {value!r}' for label, value in pairs if value)}}}[{names[self.feature]}]"

    def compute(self, columns: Columns) -> Array:
        column = columns[self.feature]
        return beside(np.append(self.values, 0.0), column)[whole_codes(column, len(self.values))]

    def check(self, categories: Categories) -> None:
        n_categories = _count_categories(self.feature, categories)
        _require(self.values.shape == (n_categories,), "it does not have one number for each category")
        _require(np.isfinite(self.values).all(), "a category's number is not finite")

    def recoded(self, old_codes: OldCodes) -> Self:
        if self.feature not in old_codes:
            return self
        return replace(self, values=np.append(self.values, 0.0)[old_codes[self.feature]])


type Term = NumericTerm | CategoryTerm


@dataclass(frozen=True, eq=False)
class Projection:
    """The sum of some terms, added in order to 0. A sum that is not finite is missing."""

    label: str  # how the weights were chosen, such as "linear fit"
    terms: Sequence[Term]

    def __post_init__(self) -> None:
        vars(self).update(terms=tuple(self.terms))

    @property
    def sources(self) -> tuple[int, ...]:
        return tuple(term.feature for term in self.terms)

    def name(self, names: Sequence[str]) -> str:
        """Return the label, with the sources whose terms have the widest spread."""
        sources = list(dict.fromkeys(term.feature for term in sorted(self.terms, key=lambda term: -term.spread)))
        rest = f" and {len(sources) - NAMED_SOURCES} more" if len(sources) > NAMED_SOURCES else ""
        return f"{self.label} of {', '.join(names[source] for source in sources[:NAMED_SOURCES])}{rest}"

    def formula(self, names: Sequence[str], labels: Labeller) -> str:
        first, *others = (term.formula(names, labels) for term in self.terms)
        return first + "".join(f" - {term[1:]}" if term.startswith("-") else f" + {term}" for term in others)

    def compute(self, columns: Columns, categories: Categories) -> Array:
        total: Array = 0.0
        with np.errstate(all="ignore"):
            for term in self.terms:
                total = total + term.compute(columns)
        return _finite_or_missing(total)

    def check(self, categories: Categories) -> None:
        _require(isinstance(self.label, str), "its label is not text")
        _require(self.terms, "it has no terms")
        for term in self.terms:
            term.check(categories)

    def recoded(self, old_codes: OldCodes, categories: Categories) -> Self:
        return replace(self, terms=[term.recoded(old_codes) for term in self.terms])


@dataclass(frozen=True, eq=False)
class CategoryCount:
    """The number of training rows in a row's category (frequency encoding), or 0 if that is missing or unseen."""

    feature: int
    counts: np.ndarray  # float64 (n_categories,)

    def __post_init__(self) -> None:
        vars(self).update(feature=int(self.feature), counts=np.array(to_host(self.counts), np.float64))

    @property
    def sources(self) -> tuple[int, ...]:
        return (self.feature,)

    @property
    def terms(self) -> tuple[CategoryTerm]:
        """The feature as the terms of a projection."""
        return (CategoryTerm(self.feature, self.counts),)

    def leaving_one_out(self) -> Self:
        """Return the feature as the counted rows see it. Like a new row, none of them counts itself."""
        return replace(self, counts=np.maximum(self.counts - 1, 0))

    def name(self, names: Sequence[str]) -> str:
        return f"count of {names[self.feature]}"

    def formula(self, names: Sequence[str], labels: Labeller) -> str:
        return self.terms[0].formula(names, labels)

    def compute(self, columns: Columns, categories: Categories) -> Array:
        return self.terms[0].compute(columns)

    def check(self, categories: Categories) -> None:
        self.terms[0].check(categories)

    def recoded(self, old_codes: OldCodes, categories: Categories) -> Self:
        return replace(self, counts=self.terms[0].recoded(old_codes).values)


@dataclass(frozen=True, eq=False)
class CategoryPair:
    """The combination of two categorical features (a feature cross), which is categorical too.

    A pair's key is `left_code * (n_right + 1) + right_code`, where a missing or unseen category has the code after the
    last. Its code is the index of its key in `keys`, and it is missing if that is not there.
    """

    left: int
    right: int
    keys: np.ndarray  # int64, ascending
    # Set once a source has other categories than the keys were made for, as after continued training. For each
    # source, the code in the keys of each of its categories, and then that of a missing value.
    key_codes: tuple[np.ndarray, np.ndarray] | None = None

    def __post_init__(self) -> None:
        vars(self).update(left=int(self.left), right=int(self.right), keys=np.array(to_host(self.keys), np.int64))

    @property
    def sources(self) -> tuple[int, ...]:
        return self.left, self.right

    def codes_in_keys(self, categories: Categories) -> tuple[np.ndarray, np.ndarray]:
        """Return `key_codes`, which by default are the sources' own codes."""
        if self.key_codes is not None:
            return self.key_codes
        left, right = (np.arange(_count_categories(source, categories) + 1) for source in self.sources)
        return left, right

    def name(self, names: Sequence[str]) -> str:
        return f"{names[self.left]} & {names[self.right]}"

    def formula(self, names: Sequence[str], labels: Labeller) -> str:
        return f"({names[self.left]}, {names[self.right]})"

    def source_codes(self, categories: Categories) -> list[np.ndarray]:
        """Return each source's code for each of the keys, with -1 for a missing value."""
        in_keys = self.codes_in_keys(categories)
        found = []
        for codes, wanted in zip(in_keys, np.divmod(self.keys, in_keys[1][-1] + 1), strict=True):
            places = {code: place for place, code in enumerate(codes.tolist())} | {int(codes[-1]): -1}
            found.append(np.array([places.get(code, -1) for code in wanted.tolist()], np.int64))
        return found

    def compute(self, columns: Columns, categories: Categories) -> Array:
        in_keys = self.codes_in_keys(categories)
        left, right = (
            beside(codes, columns[source])[whole_codes(columns[source], len(codes) - 1)]
            for source, codes in zip(self.sources, in_keys, strict=True)
        )
        xp = namespace(left)
        keys = left * int(in_keys[1][-1] + 1) + right
        known = xp.asarray(self.keys)
        places = xp.minimum(xp.searchsorted(known, keys), len(known) - 1)
        return xp.where(known[places] == keys, places.astype(np.float64), np.nan)

    def check(self, categories: Categories) -> None:
        keys = self.keys
        sizes = [_count_categories(source, categories) + 1 for source in self.sources]
        in_keys = self.codes_in_keys(categories)
        for codes, size in zip(in_keys, sizes, strict=True):
            _require(codes.shape == (size,), "it does not have one code for each category")
            _require(codes.min() >= 0 and codes.max() == codes[-1], "a code is out of range")
        n_keys = math.prod(int(codes[-1]) + 1 for codes in in_keys)
        _require(keys.ndim == 1 and len(keys) and (keys[:-1] < keys[1:]).all(), "its keys are absent or do not ascend")
        _require(keys[0] >= 0 and int(keys[-1]) < n_keys <= 2**53, "a key is out of range")

    def recoded(self, old_codes: OldCodes, categories: Categories) -> Self:
        if old_codes.keys().isdisjoint(self.sources):
            return self
        left, right = (
            codes[np.append(old_codes[source], -1)] if source in old_codes else codes
            for source, codes in zip(self.sources, self.codes_in_keys(categories), strict=True)
        )
        return replace(self, key_codes=(left, right))


type Derived = Arithmetic | Projection | CategoryCount | CategoryPair


def categories_of(feature: Derived) -> np.ndarray | None:
    """Return a derived feature's categories, or None if it is numeric. A pair's are its keys."""
    return feature.keys.astype(np.float64) if isinstance(feature, CategoryPair) else None


def source_shares(feature: Derived) -> np.ndarray:
    """Return each source's fraction of a feature: by its term's spread in a projection, and otherwise equal."""
    spreads = [term.spread for term in feature.terms] if isinstance(feature, Projection) else []
    weights = np.array(spreads) if 0 < sum(spreads) < math.inf else np.ones(len(feature.sources))
    return weights / weights.sum()


def name_all(input_names: Sequence[str], derived: Sequence[Derived]) -> tuple[list[str], list[str]]:
    """Return the names of the derived features, and all features' names as they stand within a formula.

    A name that is taken gets a number after it.
    """
    names = []
    operands = [f"`{name}`" if SPACED_SIGN.search(name) else name for name in input_names]
    taken = set(input_names)
    for feature in derived:
        name = wanted = feature.name(operands)
        number = 1
        while name in taken:
            number += 1
            name = f"{wanted} ({number})"
        taken.add(name)
        names.append(name)
        operands.append(f"({name})" if len(name) <= LONGEST_OPERAND else f"({name[:LONGEST_OPERAND]}...)")
    return names, operands


def _finite_or_missing(column: Array) -> Array:
    xp = namespace(column)
    return xp.where(xp.isfinite(column), column, np.nan)


def _require(condition: Any, complaint: str) -> None:
    if not condition:
        raise ValueError(complaint)


def _check_numeric(sources: Sequence[int], categories: Categories) -> None:
    _require(all(categories[source] is None for source in sources), "it computes with a categorical feature")


def _count_categories(source: int, categories: Categories) -> int:
    known = categories[source]
    if known is None:
        raise ValueError("it takes a numeric feature for a categorical one")
    return len(known)
