"""Joins a categorical feature's codes from parts that each have their own categories."""

from typing import Any

import numpy as np

from gpuboost.comm.row_layout import RowLayout
from gpuboost.data.input.categories import category_text, is_text, numeric_categories, spells_numbers
from gpuboost.utils.arrays import Array, namespace


def unite_codes(pieces: list[tuple[Array, np.ndarray]], name: str, row_layout: RowLayout) -> tuple[Array, np.ndarray]:
    """Join results of `take_codes` into what it would give for all their rows at once. Collective."""
    if len(pieces) == 1 and not row_layout.is_distributed:
        return pieces[0]
    united = unite_categories(
        row_layout.allgather(unite_categories([categories for _, categories in pieces], name)), name
    )
    places = {category: place for place, category in enumerate(united.tolist())}
    xp = namespace(pieces[0][0])
    recoded = []
    for codes, categories in pieces:
        new_codes = [places[category] for category in _listed(categories, is_text(united))]
        new_codes.append(len(united))  # for missing values
        recoded.append(xp.asarray(np.array(new_codes, np.int32))[codes])
    return xp.concatenate(recoded), united


def unite_categories(given: list[np.ndarray], name: str = "a column") -> np.ndarray:
    """Return the sorted union of arrays of categories.

    A part of a column that mixes numbers and text may hold only numbers, so those become text if any part has text.
    """
    found = [categories for categories in given if len(categories)] or given[:1]
    texts = list(filter(is_text, found))
    if 0 < len(texts) < len(found) and not any(map(spells_numbers, texts)):
        raise ValueError(f"In X, {name} holds text in some batches and numbers in others.")
    has_text = bool(texts)
    # Python merges sorted runs of text faster than NumPy sorts them.
    joined = sorted(dict.fromkeys(category for categories in found for category in _listed(categories, has_text)))
    return np.array(joined, object) if has_text else numeric_categories(joined)


def _listed(categories: np.ndarray, as_text: bool) -> list[Any]:
    return list(map(category_text, categories.tolist())) if as_text and not is_text(categories) else categories.tolist()


def float_codes(codes: Array, categories: np.ndarray | None, dtype: np.dtype) -> Array:
    """Return a Dataset's codes of a categorical feature as a table holds them, with NaN for missing."""
    assert categories is not None
    return namespace(codes).where(codes == len(categories), np.nan, codes).astype(dtype)
