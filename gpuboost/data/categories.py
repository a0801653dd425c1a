"""Category labels, and the codes that stand for them.

A feature's labels are sorted, and are either all text (an object array) or all numbers (float64). A code is an index
into them.
"""

import itertools
from typing import Any, TypeAlias
from uuid import UUID

import numpy as np

from gpuboost.arrays import Array, namespace, to_host
from gpuboost.data.distinct import find_labels, sorted_labels
from gpuboost.data.quantities import QUANTITIES, read_quantities

Categories: TypeAlias = list[np.ndarray | None]  # each feature's labels, or None if it is numeric


def code_type(categories: Categories) -> np.dtype:
    """The narrowest float type that holds every code."""
    return np.dtype(np.float32 if all(labels is None or len(labels) <= 2**24 for labels in categories) else np.float64)


def read_labels(indices: Array, found: list[Any], is_declared: bool, name: str) -> tuple[Array, np.ndarray | None]:
    """A column as float codes and their labels, or as numbers if it holds only those and is not a category type.

    `indices` has each row's place in `found`, or -1 for a null.
    """
    is_label = np.array([not is_missing(label) for label in found], bool)
    found = list(itertools.compress(found, is_label))
    if all(isinstance(label, QUANTITIES) for label in found):
        given = read_quantities(found, name)
    elif is_declared or any(isinstance(label, str | UUID) for label in found):
        given = np.array([str(label) for label in found], object)
    else:
        raise unreadable_objects(name)
    labels = None
    if is_declared or is_text(given) or not found:
        labels, given = _sort_labels(given)
    meanings = np.full(len(is_label) + 1, np.nan, np.float64 if labels is None else code_type([labels]))
    meanings[:-1][is_label] = given
    return namespace(indices).asarray(meanings)[indices], labels


def _sort_labels(given: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct labels in order, and the place of each given one. Python sorts text faster than NumPy does."""
    listed = given.tolist()
    places = {label: place for place, label in enumerate(sorted(set(listed)))}
    return np.array(list(places), given.dtype), np.array([places[label] for label in listed], int)


def read_objects(objects: list[Any], name: str) -> tuple[np.ndarray, np.ndarray | None]:
    """Like `read_labels`, for each row's Python object."""
    if set(map(type, objects)) == {float}:
        return np.array(objects), None
    try:
        places = {label: place for place, label in enumerate(dict.fromkeys(objects))}
    except TypeError as error:  # they cannot be hashed
        raise unreadable_objects(name) from error
    return read_labels(np.fromiter(map(places.__getitem__, objects), int, len(objects)), list(places), False, name)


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
        labels = sorted_labels(column)
        return find_labels(column, labels), labels
    xp = namespace(column)
    codes = _whole_codes(column, len(labels))
    is_seen = xp.zeros(len(labels) + 1, bool)
    is_seen[codes] = True
    occurs = to_host(is_seen)[:-1]
    if not occurs.all():
        codes = xp.asarray(np.append(0, np.cumsum(occurs)).astype(np.int32))[codes]
    return codes, labels[occurs]


def recode(column: Array, known: np.ndarray | None, wanted: np.ndarray | None, name: str) -> Array:
    """A column of numbers or of codes for `known`, as numbers or as codes for `wanted`. Other labels become NaN."""
    xp = namespace(column)
    if wanted is None or len(wanted):
        is_blank = len(known) == 0 if known is not None else bool(xp.isnan(column).all())
        if not is_blank:
            check_same_kind(known, wanted, name)
        elif known is None:
            return column
    if known is not None:
        meanings = known if wanted is None else match_labels(known, wanted)
        if wanted is not None:
            meanings = np.where(meanings < 0, np.nan, meanings)
        return xp.asarray(np.append(meanings.astype(float), np.nan))[_whole_codes(column, len(known))]
    assert wanted is not None
    codes = find_labels(column, wanted.astype(np.float64))
    return xp.where(codes == len(wanted), np.nan, codes)


def check_same_kind(given: np.ndarray | None, fitted: np.ndarray | None, name: str) -> None:
    given_kind, fitted_kind = ("text" if is_text(labels) else "numbers" for labels in (given, fitted))
    if given_kind != fitted_kind:
        raise ValueError(f"In X, {name} holds {given_kind}, but the model was fitted on {fitted_kind} there.")


def is_text(labels: np.ndarray | None) -> bool:
    return labels is not None and labels.dtype == object


def match_labels(labels: np.ndarray, among: np.ndarray) -> np.ndarray:
    """The index of each label in `among`, or -1."""
    if len(labels) == 0 or len(among) == 0:
        return np.full(len(labels), -1)
    places = np.minimum(np.searchsorted(among, labels), len(among) - 1)
    return np.where(among[places] == labels, places, -1)


def plain_labels(labels: np.ndarray) -> list[Any]:
    """The labels as Python's text, integers and floats."""
    return [int(label) if isinstance(label, float) and label.is_integer() else label for label in labels.tolist()]


def _whole_codes(column: Array, n_labels: int) -> Array:
    xp = namespace(column)
    return xp.where(xp.isnan(column), n_labels, column).astype(np.int32)
