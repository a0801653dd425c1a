"""A categorical feature's codes, gathered from parts that each have their own labels."""

import numpy as np

from gpuboost.arrays import Array, namespace
from gpuboost.data.categories import is_text
from gpuboost.data.spread import Spread


def unite_codes(pieces: list[tuple[Array, np.ndarray]], name: str, spread: Spread) -> tuple[Array, np.ndarray]:
    """Join results of `take_codes` into what it would give for all their rows at once."""
    if len(pieces) == 1 and not spread.is_shared:
        return pieces[0]
    united = _unite(spread.gather(_unite([labels for _, labels in pieces], name)), name)
    places, xp = {label: place for place, label in enumerate(united.tolist())}, namespace(pieces[0][0])
    recoded = [
        xp.asarray(np.array([*map(places.__getitem__, labels.tolist()), len(united)], np.int32))[codes]
        for codes, labels in pieces
    ]
    return xp.concatenate(recoded), united


def _unite(given: list[np.ndarray], name: str) -> np.ndarray:
    found = [labels for labels in given if len(labels)] or given[:1]
    if len({is_text(labels) for labels in found}) > 1:
        raise ValueError(f"In X, {name} holds text in some batches and numbers in others.")
    joined = np.concatenate(found)
    # Python merges sorted runs of text faster than NumPy sorts them.
    return np.array(sorted(dict.fromkeys(joined.tolist())), joined.dtype)
