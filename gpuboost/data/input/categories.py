"""A categorical feature's categories, and the codes that stand for them.

A feature's categories are a sorted array. They are either all text (an object array) or all numbers: float64, or
Python's integers if some are too wide for that. A code is an index into them.
"""

import contextlib
import itertools
import math
import numbers
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np

from gpuboost.data.input.distinct import find_categories, sorted_categories
from gpuboost.data.input.quantities import EXACT_INTEGERS, QUANTITIES, any_wide, find_kind, read_quantities
from gpuboost.data.input.times import NUMBER
from gpuboost.data.input.traits import Column, Trait
from gpuboost.utils.arrays import Array, namespace, to_host

type Categories = list[np.ndarray | None]  # each feature's categories, or None if it is numeric

INTEGER = re.compile(r"[-+]?[0-9]{1,40}")
DECIMAL = re.compile(r"[-+]?[0-9]*\.?[0-9]+(e[-+][0-9]+)?")
TRUTHS = {"False": 0, "True": 1}
JSON_NUMBERS = {float, int, type(None)}  # JSON writes a whole float as an integer, and a missing one as null


def code_type(categories: Categories) -> np.dtype:
    """Return the narrowest float type that holds every code of every feature."""
    is_narrow = all(known is None or len(known) <= 2**24 for known in categories)
    return np.dtype(np.float32 if is_narrow else np.float64)


def read_categories(indices: Array, found: list[Any], is_declared: bool, name: str) -> Column:
    """Read a dictionary-encoded column as float codes and their categories.

    A column that holds only numbers or times, and is not declared categorical, is read as numbers.

    Parameters
    ----------
    indices : integer array of shape (n_rows,)
        Each row's index into `found`, or -1 for a null.
    found : list
        The column's distinct values, as Python objects in any order.
    is_declared : bool
        Whether the column is categorical whatever it holds.
    name : str
        The column, as error messages call it.
    """
    is_all_text = set(map(type, found)) == {str}
    is_present = np.ones(len(found), bool)
    if not is_all_text:
        is_present = ~np.array(list(map(is_missing, found)), bool)
        found = list(itertools.compress(found, is_present))
    kind = NUMBER
    if is_all_text:
        given = np.array(found, object)
    elif all(isinstance(category, QUANTITIES) for category in found):
        kind = find_kind(found, name)
        is_exact = is_declared and kind == NUMBER and _are_wide_integers(found)
        given = numeric_categories(found) if is_exact else read_quantities(found, name)
    elif is_declared or any(isinstance(category, str | UUID) for category in found):
        given = np.array([category if type(category) is str else category_text(category) for category in found], object)
    else:
        raise unreadable_objects(name)
    categories = None
    if is_declared or is_text(given) or not found:
        categories, given = _sort_categories(given)
    # One more entry, which stays NaN, is for the index -1.
    meanings = np.full(len(is_present) + 1, np.nan, np.float64 if categories is None else code_type([categories]))
    meanings[:-1][is_present] = given
    trait = Trait(kind, is_guessed=is_text(categories) and not is_declared)
    return Column(namespace(indices).asarray(meanings)[indices], categories, trait)


def category_text(category: Any) -> str:
    """Return a category's text, in a column that mixes text and other values. Equal numbers get the same text."""
    is_whole = (
        isinstance(category, float | np.floating | Decimal)
        and abs(float(category)) < EXACT_INTEGERS
        and category % 1 == 0
    )
    return str(int(category) if is_whole else category)


def numeric_categories(found: list[Any]) -> np.ndarray:
    """Return numbers as an array of categories: float64, or Python's integers if float64 would round some."""
    return np.array(list(map(int, found)), object) if _are_wide_integers(found) else np.array(found, np.float64)


def _are_wide_integers(found: list[Any]) -> bool:
    """Return whether all are whole numbers, and float64 may round some. A value given as a float loses nothing."""
    is_wide = any(abs(int(category)) >= EXACT_INTEGERS for category in found if _is_exact_integer(category))
    return is_wide and all(_is_exact_integer(category) or float(category).is_integer() for category in found)


def _is_exact_integer(category: Any) -> bool:
    if isinstance(category, float):
        return False
    return isinstance(category, int | numbers.Integral) or (
        isinstance(category, Decimal) and category == category.to_integral() and math.isfinite(category)
    )


def _sort_categories(given: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct categories in order, and the code of each given one. Python sorts text faster than NumPy."""
    listed = given.tolist()
    order = np.array(sorted(range(len(listed)), key=listed.__getitem__), int)
    ascending = given[order]
    is_new = np.ones(len(order), bool)
    is_new[1:] = ascending[1:] != ascending[:-1]
    codes = np.empty_like(order)
    codes[order] = np.cumsum(is_new) - 1
    return ascending[is_new], codes


def sort_listed(listed: Sequence[Any], name: str) -> tuple[np.ndarray, np.ndarray]:
    """Sort a list of distinct categories as a model keeps them, and also return each one's index in the list."""
    places, categories, _ = read_categories(np.arange(len(listed)), list(listed), True, name)
    if categories is None or len(categories) != len(listed):
        raise ValueError(f"the categories of {name} are not distinct")
    return categories, np.argsort(places)


def read_objects(objects: list[Any], name: str, is_declared: bool = False) -> Column:
    """Read a column that has a Python object for each row. The result is that of `read_categories`."""
    kinds = set(map(type, objects))
    if kinds == {float}:
        return Column(np.fromiter(objects, np.float64, len(objects)))
    if float in kinds and kinds <= JSON_NUMBERS and not is_declared:
        with contextlib.suppress(OverflowError):
            values = np.fromiter(objects, np.float64, len(objects))
            if not any_wide(values) and not np.isnan(values).all():
                return Column(values)
    try:
        places = {category: place for place, category in enumerate(dict.fromkeys(objects))}
    except TypeError as error:  # they cannot be hashed
        raise unreadable_objects(name) from error
    indices = np.fromiter(map(places.__getitem__, objects), int, len(objects))
    return read_categories(indices, list(places), is_declared, name)


def unreadable_objects(name: str) -> TypeError:
    return TypeError(
        f"In X, {name} holds objects that are neither numbers nor text. "
        "Each value of that argument must be a string, a number or a time."
    )


def is_missing(category: Any) -> bool:
    """Return whether a Python object is None, NaN, NaT or pandas.NA."""
    if isinstance(category, str):
        return False
    is_itself = category == category
    return category is None or not isinstance(is_itself, bool | np.bool_) or not is_itself  # pandas.NA compares to NA


def take_codes(column: Array, categories: np.ndarray | None) -> tuple[Array, np.ndarray]:
    """Encode a table's column for training, keeping only the categories that occur in it.

    Parameters
    ----------
    column : float array of shape (n_rows,)
        Codes for `categories`, or numbers if that is None. NaN is missing.
    categories : array or None

    Returns
    -------
    codes : int32 array of shape (n_rows,)
        A missing value's code is the number of categories.
    categories : array
    """
    if categories is None:
        categories = sorted_categories(column)
        return find_categories(column, categories), categories
    xp = namespace(column)
    codes = whole_codes(column, len(categories))
    is_seen = xp.zeros(len(categories) + 1, bool)
    is_seen[codes] = True
    occurs = to_host(is_seen)[:-1]
    if not occurs.all():
        codes = xp.asarray(np.append(0, np.cumsum(occurs)).astype(np.int32))[codes]
    is_exact = categories.dtype == object and not is_text(categories)
    return codes, numeric_categories(categories[occurs].tolist()) if is_exact else categories[occurs]


def recode(column: Array, known: np.ndarray | None, wanted: np.ndarray | None, name: str) -> Array:
    """Translate a column from the codes of the categories `known` to those of `wanted`.

    None in place of either means plain numbers. A category that is not among `wanted` becomes NaN.
    """
    xp = namespace(column)
    if known is None:
        assert wanted is not None
        if wanted.dtype != object:
            codes = find_categories(column, wanted)
            return xp.where(codes == len(wanted), np.nan, codes)
        codes, known = take_codes(column, None)
    else:
        codes = whole_codes(column, len(known))
    if len(known) and (wanted is None or len(wanted)):
        _check_comparable(known, wanted, name)
    meanings = known
    if wanted is not None:
        places = match_categories(known, wanted)
        meanings = np.where(places < 0, np.nan, places)
    return xp.asarray(np.append(meanings.astype(float), np.nan))[codes]


def _check_comparable(given: np.ndarray, fitted: np.ndarray | None, name: str) -> None:
    """Raise `ValueError` if the given categories cannot be matched with those of the fit.

    Numbers match text only in a categorical feature, and only if some of the text spells a number.
    """
    if is_text(given) != is_text(fitted):
        text = given if fitted is None or is_text(given) else fitted
        if fitted is None or not spells_numbers(text):
            check_same_kind(given, fitted, name)
    if fitted is not None and fitted.dtype == object and given.dtype != object and any_wide(given[np.isfinite(given)]):
        raise ValueError(
            f"In X, {name} holds floats too large to tell the model's IDs apart. Pass them as integers or as text."
        )


def check_same_kind(given: np.ndarray | None, fitted: np.ndarray | None, name: str) -> None:
    """Raise `ValueError` if one array of categories is text and the other is not."""
    given_kind, fitted_kind = ("text" if is_text(categories) else "numbers" for categories in (given, fitted))
    if given_kind != fitted_kind:
        raise ValueError(f"In X, {name} holds {given_kind}, but the model was fitted on {fitted_kind} there.")


def is_text(categories: np.ndarray | None) -> bool:
    return (
        categories is not None
        and categories.dtype == object
        and (len(categories) == 0 or isinstance(categories[0], str))
    )


def match_categories(categories: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Return the index of each category in the sorted `among`, or -1. A number matches the text that spells it."""
    if len(categories) == 0 or len(among) == 0:
        return np.full(len(categories), -1)
    if is_text(categories) != is_text(among):
        return _match_by_value(categories, among)
    places = _search(categories.astype(among.dtype, copy=False), among)
    strays = np.flatnonzero(places < 0)
    if is_text(among) and len(strays):  # version 0.1.0 spelt a whole float as "1.0"
        wholes = strays[[bool(INTEGER.fullmatch(category)) for category in categories[strays]]]
        places[wholes] = _search(categories[wholes] + ".0", among)
    return places


def _search(categories: np.ndarray, among: np.ndarray) -> np.ndarray:
    places = np.minimum(np.searchsorted(among, categories), len(among) - 1)
    return np.where(among[places] == categories, places, -1)


def _match_by_value(categories: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Match numbers with text. Of several spellings, such as "7" and "007", a number means the shortest."""
    listed = among.tolist()
    order = sorted(range(len(listed)), key=lambda place: -len(str(listed[place])))
    places = {_as_number(listed[place]): place for place in order} | {None: -1}
    return np.array([places.get(_as_number(category), -1) for category in categories.tolist()])


def spells_numbers(text: np.ndarray) -> bool:
    """Return whether any of the text is a number, "True" or "False"."""
    return any(_as_number(category) is not None for category in text)


def _as_number(category: Any) -> float | None:
    if not isinstance(category, str):
        return category
    if INTEGER.fullmatch(category):
        return int(category)
    return float(category) if DECIMAL.fullmatch(category) else TRUTHS.get(category)


def plain_categories(categories: np.ndarray) -> list[Any]:
    """Return the categories as Python's text, integers and floats."""
    return [
        int(category) if isinstance(category, float) and category.is_integer() else category
        for category in categories.tolist()
    ]


def whole_codes(column: Array, n_categories: int) -> Array:
    """Convert float codes to int32, with `n_categories` in place of NaN."""
    xp = namespace(column)
    return xp.where(xp.isnan(column), n_categories, column).astype(np.int32)
