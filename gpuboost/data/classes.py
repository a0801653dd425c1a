"""Encodes class labels of any type as the codes 0, 1, ..."""

from typing import Any

import numpy as np

from gpuboost.comm.row_layout import LOCAL, RowLayout
from gpuboost.data.input.categories import is_missing
from gpuboost.data.input.row_values import read_weights
from gpuboost.data.targets import CHUNK_ROWS, check_finite, weighted_rows
from gpuboost.params import MAX_CLASSES
from gpuboost.utils.arrays import Array, beside, device_of, namespace, to_host


def encode_classes(labels: Array, weights: Any, row_layout: RowLayout = LOCAL) -> tuple[np.ndarray, Array]:
    """Find the classes of y, and encode each row's label. Collective.

    Parameters
    ----------
    labels : array of shape (n_rows,)
    weights : array-like of shape (n_rows,), or None
        A label that only rows of weight 0 have is no class.
    row_layout : RowLayout

    Returns
    -------
    classes : host array of shape (n_classes,)
        Sorted.
    codes : int16 array of shape (n_rows,)
        On the device where `labels` is.
    """
    xp = namespace(labels)
    with device_of(labels):
        _check_not_missing(labels)
        counted = labels
        if weights is not None:
            weights = read_weights(weights, len(labels))
            with device_of(weights):
                rows = weighted_rows(weights, row_layout)
            counted = labels if rows is None else labels[beside(rows, labels)]
        try:
            found = [
                to_host(xp.unique(counted[start : start + CHUNK_ROWS])) for start in range(0, len(counted), CHUNK_ROWS)
            ]
            classes = np.unique(np.concatenate([piece for pieces in row_layout.allgather(found) for piece in pieces]))
        except TypeError as error:
            raise TypeError(f"y mixes labels that cannot be ordered: {error}") from error
        _check_classes(classes)

        codes = xp.empty(len(labels), np.int16)
        known = beside(classes, labels)
        for start in range(0, len(labels), CHUNK_ROWS):
            codes[start : start + CHUNK_ROWS] = xp.searchsorted(known, labels[start : start + CHUNK_ROWS])
    return _narrowed(classes), codes


def encode_known(
    labels: Array, classes: np.ndarray, allows_strays: bool = False, row_layout: RowLayout = LOCAL
) -> Array:
    """Return each label's int16 index among a model's classes, on the device where `labels` is. Collective.

    An unknown label is an error. With `allows_strays` it becomes -1, unless all labels are unknown.
    """
    with device_of(labels):
        _check_not_missing(labels)
        found, inverse = namespace(labels).unique(labels, return_inverse=True)
        known = {label: code for code, label in enumerate(classes)}
        codes = np.array([known.get(label, -1) for label in to_host(found)], np.int16)
        knows_some = row_layout.global_any((codes >= 0).any())
        if (codes < 0).any() and not (allows_strays and knows_some):
            raise ValueError(
                f"y holds {to_host(found)[codes.argmin()]!s}, which is not among the classes {classes.tolist()}."
            )
        return beside(codes, labels)[inverse]


def _narrowed(classes: np.ndarray) -> np.ndarray:
    """Give numbers that came as Python objects a numeric dtype, or scikit-learn's metrics would refuse them."""
    is_plain = classes.dtype == object and all(
        isinstance(label, int | float | np.number | np.bool_) for label in classes
    )
    if not is_plain:
        return classes
    plain = np.array(classes.tolist())
    return plain if plain.tolist() == classes.tolist() else classes


def _check_not_missing(labels: Array) -> None:
    if labels.dtype.kind == "f":
        check_finite(labels, "y")
    elif labels.dtype.kind in "OmM" and any(map(is_missing, set(labels))):
        raise ValueError("y contains NaN or missing values.")


def _check_classes(classes: np.ndarray) -> None:
    """Refuse distinct labels that cannot be a classifier's classes."""
    if len(classes) == 1:
        raise ValueError(f"y has only one class, {classes.tolist()[0]!r}; a classifier needs at least two.")
    if classes.dtype.kind == "c":
        raise ValueError("Complex data not supported: y must hold class labels.")
    if any(isinstance(label, float) and not label.is_integer() for label in classes.tolist()):
        raise ValueError("Unknown label type: y is continuous. Use GPUBoostRegressor, or pass the labels as text.")
    if len(classes) > MAX_CLASSES:
        raise ValueError(f"y has {len(classes)} classes; the limit is {MAX_CLASSES}.")
