"""Category labels, and the codes that stand for them.

A feature's labels are sorted, and are either all text (an object array) or all numbers (float64). A code is an index
into them.
"""

import numbers
from decimal import Decimal
from typing import Any, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np

from gpuboost.arrays import Array, namespace, to_host
from gpuboost.data.distinct import find_labels, sorted_labels

Categories: TypeAlias = list[np.ndarray | None]  # each feature's labels, or None if it is numeric


def code_type(categories: Categories) -> np.dtype:
    """The narrowest float type that holds every code."""
    return np.dtype(np.float32 if all(labels is None or len(labels) <= 2**24 for labels in categories) else np.float64)


def read_labels(column: nw.Series[Any]) -> tuple[np.ndarray, np.ndarray | None]:
    """A frame's column as float codes and their labels, or as it is if its Python objects are all numbers."""
    is_declared = column.dtype in (nw.Categorical, nw.Enum)
    complaint = f"Column {column.name!r} holds objects that are neither numbers nor text."
    try:
        indices, found = _factorize(column)
    except TypeError as error:  # they cannot be hashed
        raise TypeError(complaint) from error
    if all(isinstance(label, numbers.Real | np.bool_ | Decimal | None) for label in found):
        given = np.array(found, np.float64) + 0.0
        if found and not is_declared:
            return np.append(given, np.nan)[indices], None
    elif is_declared or any(isinstance(label, str) for label in found):
        given = np.array([None if label is None else str(label) for label in found], object)
    else:
        raise TypeError(complaint)
    is_label = (given == given) & np.not_equal(given, None)  # type: ignore[call-overload]
    labels, places = np.unique(given[is_label], return_inverse=True)
    codes = np.full(len(found) + 1, np.nan, code_type([labels]))
    codes[:-1][is_label] = places
    return codes[indices], labels


def _factorize(column: nw.Series[Any]) -> tuple[np.ndarray, list[Any]]:
    """Each row's index, or -1 for a null, into a list of labels. The column's own library does the hashing."""
    native = column.to_native()
    if len(column) == 0:
        return np.empty(0, int), []
    if column.implementation.is_polars():
        if column.dtype == nw.Object:
            raise TypeError("polars cannot hash Python objects")
        polars = nw.get_native_namespace(column)
        text = native.cast(polars.String)
        found = text.unique().drop_nulls()
        return text.cast(polars.Enum(found)).to_physical().cast(int).fill_null(-1).to_numpy(), found.to_list()
    if column.implementation.is_pyarrow():
        encoded = native.dictionary_encode().combine_chunks()
        return encoded.indices.cast("int64").fill_null(-1).to_numpy(), encoded.dictionary.to_pylist()
    indices, found = native.factorize()
    return to_host(indices), (found.to_pandas() if column.implementation.is_cudf() else found).tolist()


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
