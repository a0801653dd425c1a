"""Category labels, and the codes that stand for them.

A feature's labels are sorted, and are either all text (an object array) or all numbers: float64, or Python's integers
if some are too wide for that. A code is an index into them.
"""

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

type Categories = list[np.ndarray | None]  # each feature's labels, or None if it is numeric

INTEGER, DECIMAL = re.compile(r"[-+]?[0-9]{1,40}"), re.compile(r"[-+]?[0-9]*\.?[0-9]+(e[-+][0-9]+)?")
TRUTHS = {"False": 0, "True": 1}


def code_type(categories: Categories) -> np.dtype:
    """The narrowest float type that holds every code."""
    return np.dtype(np.float32 if all(labels is None or len(labels) <= 2**24 for labels in categories) else np.float64)


def read_categories(indices: Array, found: list[Any], is_declared: bool, name: str) -> Column:
    """A column as float codes and their labels, or as numbers if it holds only those and is not declared categorical.

    `indices` has each row's place in `found`, or -1 for a null.
    """
    is_label = np.array([not is_missing(label) for label in found], bool)
    found, kind = list(itertools.compress(found, is_label)), NUMBER
    if all(isinstance(label, QUANTITIES) for label in found):
        kind = find_kind(found, name)
        is_exact = is_declared and kind == NUMBER and _are_wide_integers(found)
        given = numeric_categories(found) if is_exact else read_quantities(found, name)
    elif is_declared or any(isinstance(label, str | UUID) for label in found):
        given = np.array([label if type(label) is str else category_text(label) for label in found], object)
    else:
        raise unreadable_objects(name)
    labels = None
    if is_declared or is_text(given) or not found:
        labels, given = _sort_categories(given)
    meanings = np.full(len(is_label) + 1, np.nan, np.float64 if labels is None else code_type([labels]))
    meanings[:-1][is_label] = given
    trait = Trait(kind, is_guessed=is_text(labels) and not is_declared)
    return Column(namespace(indices).asarray(meanings)[indices], labels, trait)


def category_text(label: Any) -> str:
    """A label among text. Equal numbers get the same text, whatever their types."""
    is_whole = (
        isinstance(label, float | np.floating | Decimal) and abs(float(label)) < EXACT_INTEGERS and label % 1 == 0
    )
    return str(int(label) if is_whole else label)


def numeric_categories(found: list[Any]) -> np.ndarray:
    return np.array(list(map(int, found)), object) if _are_wide_integers(found) else np.array(found, np.float64)


def _are_wide_integers(found: list[Any]) -> bool:
    """Whether all are whole, and float64 may round some. Floats are as rounded as they will ever be."""
    is_wide = any(abs(int(label)) >= EXACT_INTEGERS for label in found if _is_exact_integer(label))
    return is_wide and all(_is_exact_integer(label) or float(label).is_integer() for label in found)


def _is_exact_integer(label: Any) -> bool:
    if isinstance(label, float):
        return False
    return isinstance(label, int | numbers.Integral) or (
        isinstance(label, Decimal) and label == label.to_integral() and math.isfinite(label)
    )


def _sort_categories(given: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct labels in order, and the place of each given one. Python sorts text faster than NumPy does."""
    listed = given.tolist()
    places = {label: place for place, label in enumerate(sorted(set(listed)))}
    return np.array(list(places), given.dtype), np.array([places[label] for label in listed], int)


def sort_listed(listed: Sequence[Any], name: str) -> tuple[np.ndarray, np.ndarray]:
    """Distinct labels as a model keeps them, and the place of each in the list."""
    places, labels, _ = read_categories(np.arange(len(listed)), list(listed), True, name)
    if labels is None or len(labels) != len(listed):
        raise ValueError(f"the categories of {name} are not distinct")
    return labels, np.argsort(places)


def read_objects(objects: list[Any], name: str, is_declared: bool = False) -> Column:
    """Like `read_categories`, for each row's Python object."""
    if set(map(type, objects)) == {float}:
        return Column(np.array(objects))
    try:
        places = {label: place for place, label in enumerate(dict.fromkeys(objects))}
    except TypeError as error:  # they cannot be hashed
        raise unreadable_objects(name) from error
    indices = np.fromiter(map(places.__getitem__, objects), int, len(objects))
    return read_categories(indices, list(places), is_declared, name)


def unreadable_objects(name: str) -> TypeError:
    return TypeError(
        f"In X, {name} holds objects that are neither numbers nor text. "
        "Each value of that argument must be a string, a number or a time."
    )


def is_missing(label: Any) -> bool:
    if isinstance(label, str):
        return False
    is_itself = label == label
    return label is None or not isinstance(is_itself, bool | np.bool_) or not is_itself  # pandas.NA compares to NA


def take_codes(column: Array, labels: np.ndarray | None) -> tuple[Array, np.ndarray]:
    """Int32 codes for a table's column of codes or numbers, and the labels that occur in it.

    A missing value's code is the number of labels.
    """
    if labels is None:
        labels = sorted_categories(column)
        return find_categories(column, labels), labels
    xp = namespace(column)
    codes = _whole_codes(column, len(labels))
    is_seen = xp.zeros(len(labels) + 1, bool)
    is_seen[codes] = True
    occurs = to_host(is_seen)[:-1]
    if not occurs.all():
        codes = xp.asarray(np.append(0, np.cumsum(occurs)).astype(np.int32))[codes]
    is_exact = labels.dtype == object and not is_text(labels)
    return codes, numeric_categories(labels[occurs].tolist()) if is_exact else labels[occurs]


def recode(column: Array, known: np.ndarray | None, wanted: np.ndarray | None, name: str) -> Array:
    """A column of numbers or of codes for `known`, as numbers or as codes for `wanted`. Other labels become NaN."""
    xp = namespace(column)
    if known is None:
        assert wanted is not None
        if wanted.dtype != object:
            codes = find_categories(column, wanted)
            return xp.where(codes == len(wanted), np.nan, codes)
        codes, known = take_codes(column, None)
    else:
        codes = _whole_codes(column, len(known))
    if len(known) and (wanted is None or len(wanted)):
        _check_comparable(known, wanted, name)
    meanings = known if wanted is None else np.where((places := match_categories(known, wanted)) < 0, np.nan, places)
    return xp.asarray(np.append(meanings.astype(float), np.nan))[codes]


def _check_comparable(given: np.ndarray, fitted: np.ndarray | None, name: str) -> None:
    """Numbers and text meet only as categories, and only if some of the text spells a number."""
    if is_text(given) != is_text(fitted):
        text = given if fitted is None or is_text(given) else fitted
        if fitted is None or not spells_numbers(text):
            check_same_kind(given, fitted, name)
    if fitted is not None and fitted.dtype == object and given.dtype != object and any_wide(given[np.isfinite(given)]):
        raise ValueError(
            f"In X, {name} holds floats too large to tell the model's IDs apart. Pass them as integers or as text."
        )


def check_same_kind(given: np.ndarray | None, fitted: np.ndarray | None, name: str) -> None:
    given_kind, fitted_kind = ("text" if is_text(labels) else "numbers" for labels in (given, fitted))
    if given_kind != fitted_kind:
        raise ValueError(f"In X, {name} holds {given_kind}, but the model was fitted on {fitted_kind} there.")


def is_text(labels: np.ndarray | None) -> bool:
    return labels is not None and labels.dtype == object and (len(labels) == 0 or isinstance(labels[0], str))


def match_categories(labels: np.ndarray, among: np.ndarray) -> np.ndarray:
    """The index of each label in `among`, or -1. A number matches the text that spells it."""
    if len(labels) == 0 or len(among) == 0:
        return np.full(len(labels), -1)
    if is_text(labels) != is_text(among):
        return _match_by_value(labels, among)
    places = _search(labels.astype(among.dtype, copy=False), among)
    if is_text(among) and len(strays := np.flatnonzero(places < 0)):  # version 0.1.0 spelt a whole float as "1.0"
        wholes = strays[[bool(INTEGER.fullmatch(label)) for label in labels[strays]]]
        places[wholes] = _search(labels[wholes] + ".0", among)
    return places


def _search(labels: np.ndarray, among: np.ndarray) -> np.ndarray:
    places = np.minimum(np.searchsorted(among, labels), len(among) - 1)
    return np.where(among[places] == labels, places, -1)


def _match_by_value(labels: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Of several spellings, such as "7" and "007", a number means the shortest."""
    listed = among.tolist()
    order = sorted(range(len(listed)), key=lambda place: -len(str(listed[place])))
    places = {_as_number(listed[place]): place for place in order} | {None: -1}
    return np.array([places.get(_as_number(label), -1) for label in labels.tolist()])


def spells_numbers(text: np.ndarray) -> bool:
    return any(_as_number(label) is not None for label in text)


def _as_number(label: Any) -> float | None:
    if not isinstance(label, str):
        return label
    return int(label) if INTEGER.fullmatch(label) else float(label) if DECIMAL.fullmatch(label) else TRUTHS.get(label)


def plain_categories(labels: np.ndarray) -> list[Any]:
    """The labels as Python's text, integers and floats."""
    return [int(label) if isinstance(label, float) and label.is_integer() else label for label in labels.tolist()]


def _whole_codes(column: Array, n_labels: int) -> Array:
    xp = namespace(column)
    return xp.where(xp.isnan(column), n_labels, column).astype(np.int32)
