"""A categorical feature's codes, gathered from parts that each have their own labels."""

import numpy as np

from gpuboost.arrays import Array, namespace
from gpuboost.data.categories import is_text, match_labels
from gpuboost.data.spread import Spread


def unite_codes(pieces: list[tuple[Array, np.ndarray]], name: str, spread: Spread) -> tuple[Array, np.ndarray]:
    """Join results of `take_codes` into what it would give for all their rows at once."""
    given = [labels for of_worker in spread.gather([labels for _, labels in pieces]) for labels in of_worker]
    if len(given) == 1:
        return pieces[0]
    found = [labels for labels in given if len(labels)] or given[:1]
    if len({is_text(labels) for labels in found}) > 1:
        raise ValueError(f"In X, {name} holds text in some batches and numbers in others.")
    united, xp = np.unique(np.concatenate(found)), namespace(pieces[0][0])
    recoded = [
        xp.asarray(np.append(match_labels(labels, united), len(united)).astype(np.int32))[codes]
        for codes, labels in pieces
    ]
    return xp.concatenate(recoded), united
