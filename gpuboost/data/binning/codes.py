"""A categorical feature's codes, gathered from parts that each have their own labels."""

from typing import Any

import numpy as np

from gpuboost.comm.row_layout import RowLayout
from gpuboost.data.input.categories import category_text, is_text, numeric_categories, spells_numbers
from gpuboost.utils.arrays import Array, namespace


def unite_codes(pieces: list[tuple[Array, np.ndarray]], name: str, row_layout: RowLayout) -> tuple[Array, np.ndarray]:
    """Join results of `take_codes` into what it would give for all their rows at once."""
    if len(pieces) == 1 and not row_layout.is_distributed:
        return pieces[0]
    united = unite_categories(row_layout.allgather(unite_categories([labels for _, labels in pieces], name)), name)
    places, xp = {label: place for place, label in enumerate(united.tolist())}, namespace(pieces[0][0])
    recoded = [
        xp.asarray(np.array([*map(places.__getitem__, _listed(labels, is_text(united))), len(united)], np.int32))[codes]
        for codes, labels in pieces
    ]
    return xp.concatenate(recoded), united


def unite_categories(given: list[np.ndarray], name: str = "a column") -> np.ndarray:
    """A part of a column that mixes numbers and text may hold only numbers."""
    found = [labels for labels in given if len(labels)] or given[:1]
    texts = list(filter(is_text, found))
    if 0 < len(texts) < len(found) and not any(map(spells_numbers, texts)):
        raise ValueError(f"In X, {name} holds text in some batches and numbers in others.")
    has_text = bool(texts)
    # Python merges sorted runs of text faster than NumPy sorts them.
    joined = sorted(dict.fromkeys(label for labels in found for label in _listed(labels, has_text)))
    return np.array(joined, object) if has_text else numeric_categories(joined)


def _listed(labels: np.ndarray, as_text: bool) -> list[Any]:
    return list(map(category_text, labels.tolist())) if as_text and not is_text(labels) else labels.tolist()
