"""Column names of any hashable kind, and how a frame's columns are matched to those of a fit."""

import math
from collections.abc import Hashable

import numpy as np

type Names = list[Hashable]  # results of `plain_name`


def plain_name(name: Hashable) -> Hashable:
    """Return a name as a model file can hold it: text, a number, or a tuple of those. Any other becomes its text."""
    if isinstance(name, str):
        return str(name)
    if isinstance(name, tuple):
        return tuple(map(plain_name, name))
    name = name.item() if isinstance(name, np.generic) and name.dtype.kind in "biuf" else name
    return name if type(name) in (int, bool) or (type(name) is float and math.isfinite(name)) else str(name)


def spell(name: Hashable) -> str:
    """Return a name as text. A tuple's parts are joined by spaces, as XGBoost does."""
    return " ".join(map(str, name)) if isinstance(name, tuple) else str(name)


def given_names(names: Names | None) -> Names | None:
    """Return the names, or None if they are 0, 1, 2, ..., which pandas gives to columns that nobody named."""
    return None if not names or (names[0] == 0 and names == list(range(len(names)))) else names


def find_columns(names: Names, wanted: Names) -> list[int] | None:
    """Return the index in `names` of each wanted column, or None if the columns are to be taken by position.

    Names also match by their text, so 2019 matches "2019". A column that is lacking raises `ValueError`.
    """
    is_numbered = given_names(wanted) is None
    if names == wanted or (is_numbered and len(names) != len(wanted)):
        return None
    places = {name: place for place, name in enumerate(names)}
    if not all(name in places for name in wanted):
        spelt = {spell(name).replace(" ", "_"): place for place, name in enumerate(names)}  # as LightGBM stores them
        spelt |= {spell(name): place for place, name in enumerate(names)}
        places = {name: spelt[spell(name)] for name in wanted if spell(name) in spelt} | places
    absent = [name for name in wanted if name not in places]
    if not absent:
        return [places[name] for name in wanted]
    if given_names(names) is None or (is_numbered and all(isinstance(name, str) for name in names)):
        return None
    raise ValueError(f"X lacks columns that the model was fitted on: {sorted(absent, key=spell)}.")
