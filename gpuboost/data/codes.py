"""A categorical feature's codes, gathered from parts that each have their own labels."""

import numpy as np

from gpuboost.arrays import Array, namespace
from gpuboost.data.categories import is_text, match_labels


def unite_codes(pieces: list[tuple[Array, np.ndarray]], name: str) -> tuple[Array, np.ndarray]:
    """Join results of `take_codes` into what it would give for all their rows at once."""
    if len(pieces) == 1:
        return pieces[0]
    found = [labels for _, labels in pieces if len(labels)] or [pieces[0][1]]
    if len({is_text(labels) for labels in found}) > 1:
        raise ValueError(f"In X, {name} holds text in some batches and numbers in others.")
    united, xp = np.unique(np.concatenate(found)), namespace(pieces[0][0])
    recoded = [
        xp.asarray(np.append(match_labels(labels, united), len(united)).astype(np.int32))[codes]
        for codes, labels in pieces
    ]
    return xp.concatenate(recoded), united
