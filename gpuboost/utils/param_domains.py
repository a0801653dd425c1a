"""Domains, the sets of values that parameters take. `gpuboost.params` gives one to each parameter."""

import math
import numbers
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Domain:
    """The values that a parameter may take. `first | second` is the union of two domains.

    Attributes
    ----------
    text : str
        The values in words, for error messages and `help`.
    holds : function
        Returns whether a value is in the domain.
    convert : function
        Turns such a value into plain Python, which a model file can store.
    """

    text: str
    holds: Callable[[Any], bool]
    convert: Callable[[Any], Any] = lambda value: value

    def __or__(self, other: "Domain") -> "Domain":
        return Domain(
            f"{self.text}, or {other.text}",
            lambda value: self.holds(value) or other.holds(value),
            lambda value: (self if self.holds(value) else other).convert(value),
        )


class Mask(list[int]):
    """A boolean mask, kept as the indices at which it is true. `width` is the mask's length."""

    width: int

    @classmethod
    def of(cls, flags: Any) -> "Mask":
        mask = cls(index for index, flag in enumerate(flags) if flag)
        mask.width = len(flags)
        return mask


def _is_real(value: Any) -> bool:
    if isinstance(value, numbers.Integral):
        return _is_integer(value) and int(value).bit_length() < 1024  # a larger one overflows float64
    return isinstance(value, numbers.Real) and math.isfinite(value)


def _is_integer(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def integers(low: int, high: int) -> Domain:
    """Return the domain of the integers from `low` to `high`, both included. A bool is not one of them."""
    return Domain(f"an integer from {low} to {high}", lambda value: _is_integer(value) and low <= value <= high, int)


def reals(text: str, holds: Callable[[float], bool]) -> Domain:
    """Return the domain of the finite numbers for which `holds` is true."""
    return Domain(text, lambda value: _is_real(value) and holds(value), float)


def one_of(*names: str) -> Domain:
    return Domain("one of " + ", ".join(names), lambda value: isinstance(value, str) and value in names, str)


def lists_of(item: Domain, text: str, shortest: int = 0) -> Domain:
    """Return the domain of the sequences, sets and arrays with at least `shortest` members, all from `item`."""

    def holds(value: Any) -> bool:
        is_sequence = isinstance(value, list | tuple | range | set) or getattr(value, "ndim", 0) > 0
        return is_sequence and len(value) >= shortest and all(map(item.holds, value))

    return Domain(text, holds, lambda value: [item.convert(member) for member in value])


def dicts_of(key: Domain, item: Domain, text: str) -> Domain:
    """Return the domain of the mappings whose keys are from `key` and whose values are from `item`."""
    return Domain(
        text,
        lambda value: isinstance(value, Mapping) and all(key.holds(k) and item.holds(v) for k, v in value.items()),
        lambda value: {key.convert(k): item.convert(v) for k, v in value.items()},
    )


ANYTHING = Domain("anything", lambda _: True)
TEXT = Domain("a name", lambda value: isinstance(value, str), str)
FUNCTION = Domain("a function", callable)
FLAG = Domain("True or False", lambda value: isinstance(value, int | np.bool_) and value in (0, 1), bool)
_TRUTH = Domain("True or False", lambda value: isinstance(value, bool | np.bool_))
FINITE = reals("a finite number", lambda _: True)
NOT_NEGATIVE = reals("a finite number, 0 or more", lambda value: value >= 0)
POSITIVE = reals("a finite number above 0", lambda value: value > 0)
FRACTION = reals("a number above 0 and at most 1", lambda value: 0 < value <= 1)
PROPER_FRACTION = reals("a number above 0 and below 1", lambda value: 0 < value < 1)
FEATURE = TEXT | integers(0, 2**31 - 1)
FEATURES = lists_of(FEATURE, "a list of column names or indices")
MASK = Domain(
    "a mask of True or False for each feature",
    lambda value: isinstance(value, Mask) or lists_of(_TRUTH, "", 1).holds(value),
    lambda value: value if isinstance(value, Mask) else Mask.of(value),
)
DIRECTION = Domain("-1, 0 or 1", lambda value: _is_real(value) and value in (-1, 0, 1), int)
SEED = integers(0, 2**63 - 1) | Domain(
    "a NumPy Generator or RandomState",
    lambda value: isinstance(value, np.random.Generator | np.random.RandomState),
    lambda value: int((value.integers if isinstance(value, np.random.Generator) else value.randint)(2**31 - 1)),
)
DEVICE = Domain(
    '"auto", "cpu", "cuda" or "cuda:N"',
    lambda value: isinstance(value, str) and bool(re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", value)),
    str,
)
JOBS = Domain("an integer other than 0", lambda value: _is_integer(value) and value != 0, int)
