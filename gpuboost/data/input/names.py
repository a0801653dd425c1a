"""Column names of any hashable kind, and how a frame's columns are matched to those of a fit."""

import math
from collections.abc import Hashable

import numpy as np

type Names = list[Hashable]  # results of `plain_name`


def plain_name(name: Hashable) -> Hashable:
    """A name as a file can hold it: text, a number, or a tuple of those. Any other goes by its text."""
    if isinstance(name, str):
        return str(name)
    if isinstance(name, tuple):
        return tuple(map(plain_name, name))
    name = name.item() if isinstance(name, np.generic) and name.dtype.kind in "biuf" else name
    return name if type(name) in (int, bool) or (type(name) is float and math.isfinite(name)) else str(name)


def spell(name: Hashable) -> str:
    """A name as text, in the way of XGBoost."""
    return " ".join(map(str, name)) if isinstance(name, tuple) else str(name)


def given_names(names: Names | None) -> Names | None:
    """None for 0, 1, 2, ..., which pandas gives to columns that nobody named."""
    return None if not names or (names[0] == 0 and names == list(range(len(names)))) else names


def find_columns(names: Names, wanted: Names) -> list[int] | None:
    """The place among `names` of each wanted column, or None if they go by position. 2019 also matches "2019"."""
    is_numbered = given_names(wanted) is None
    if names == wanted or (is_numbered and len(names) != len(wanted)):
        return None
    places = {name: place for place, name in enumerate(names)}
    if not all(name in places for name in wanted):
        spelt = {spell(name): place for place, name in enumerate(names)}
        places = {name: spelt[spell(name)] for name in wanted if spell(name) in spelt} | places
    if not (absent := [name for name in wanted if name not in places]):
        return [places[name] for name in wanted]
    if given_names(names) is None or (is_numbered and all(isinstance(name, str) for name in names)):
        return None
    raise ValueError(f"X lacks columns that the model was fitted on: {sorted(absent, key=spell)}.")
