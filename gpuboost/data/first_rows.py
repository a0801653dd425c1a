"""Relates rows that share an int64 key, on whichever workers they are."""

import numpy as np

from gpuboost.arrays import Array, namespace, to_host
from gpuboost.data.spread import ALONE, Spread, WorkerSpread


def has_repeats(keys: Array, spread: Spread) -> bool:
    if isinstance(spread, WorkerSpread):
        order, bounds = _deal(own := to_host(keys), spread)
        keys = np.concatenate(spread.peers.exchange(np.split(own[order], bounds)))
    ascending = namespace(keys).sort(keys)
    return spread.any((ascending[1:] == ascending[:-1]).any())


def take_first(keys: Array, values: Array, spread: Spread) -> Array:
    """For each row, the int64 value of the first row of the whole table that has its key."""
    xp = namespace(keys)
    if isinstance(spread, WorkerSpread):
        return xp.asarray(_take_together(to_host(keys), to_host(values), spread))
    order = xp.argsort(keys, kind="stable")
    ascending, taken = keys[order], xp.empty(len(keys), np.int64)
    taken[order] = values[order[xp.searchsorted(ascending, ascending)]]
    return taken


def _deal(keys: np.ndarray, spread: WorkerSpread) -> tuple[np.ndarray, np.ndarray]:
    """An order of the rows by the worker that answers for their key, and where each later worker's rows begin."""
    takers = keys % 1_000_003 % spread.peers.size
    order = np.argsort(takers, kind="stable")
    return order, np.searchsorted(takers[order], np.arange(1, spread.peers.size))


def _take_together(keys: np.ndarray, values: np.ndarray, spread: WorkerSpread) -> np.ndarray:
    order, bounds = _deal(keys, spread)
    records = np.stack([spread.ids(len(keys), np), keys, values], axis=1)[order]
    pieces = spread.peers.exchange(np.split(records, bounds))
    arrived = np.concatenate(pieces)
    by_id, answers, taken = np.argsort(arrived[:, 0]), np.empty(len(arrived), np.int64), np.empty_like(keys)
    answers[by_id] = take_first(arrived[by_id, 1], arrived[by_id, 2], ALONE)
    ends = np.cumsum([len(piece) for piece in pieces])
    taken[order] = np.concatenate(spread.peers.exchange(np.split(answers, ends[:-1])))
    return taken
