"""Relates rows that share an int64 key, on whichever workers they are."""

import numpy as np

from gpuboost.comm.row_layout import LOCAL, ClusterLayout, RowLayout
from gpuboost.utils.arrays import Array, namespace, to_host


def has_repeats(keys: Array, row_layout: RowLayout) -> bool:
    if isinstance(row_layout, ClusterLayout):
        order, bounds = _deal(own := to_host(keys), row_layout)
        keys = np.concatenate(row_layout.comm.alltoall(np.split(own[order], bounds)))
    ascending = namespace(keys).sort(keys)
    return row_layout.global_any((ascending[1:] == ascending[:-1]).any())


def take_first(keys: Array, values: Array, row_layout: RowLayout) -> Array:
    """For each row, the int64 value of the first row of the whole table that has its key."""
    xp = namespace(keys)
    if isinstance(row_layout, ClusterLayout):
        return xp.asarray(_take_together(to_host(keys), to_host(values), row_layout))
    order = xp.argsort(keys, kind="stable")
    ascending, taken = keys[order], xp.empty(len(keys), np.int64)
    taken[order] = values[order[xp.searchsorted(ascending, ascending)]]
    return taken


def _deal(keys: np.ndarray, row_layout: ClusterLayout) -> tuple[np.ndarray, np.ndarray]:
    """An order of the rows by the worker that answers for their key, and where each later worker's rows begin."""
    takers = keys % 1_000_003 % row_layout.comm.size
    order = np.argsort(takers, kind="stable")
    return order, np.searchsorted(takers[order], np.arange(1, row_layout.comm.size))


def _take_together(keys: np.ndarray, values: np.ndarray, row_layout: ClusterLayout) -> np.ndarray:
    order, bounds = _deal(keys, row_layout)
    records = np.stack([row_layout.ids(len(keys), np), keys, values], axis=1)[order]
    pieces = row_layout.comm.alltoall(np.split(records, bounds))
    arrived = np.concatenate(pieces)
    by_id, answers, taken = np.argsort(arrived[:, 0]), np.empty(len(arrived), np.int64), np.empty_like(keys)
    answers[by_id] = take_first(arrived[by_id, 1], arrived[by_id, 2], LOCAL)
    ends = np.cumsum([len(piece) for piece in pieces])
    taken[order] = np.concatenate(row_layout.comm.alltoall(np.split(answers, ends[:-1])))
    return taken
