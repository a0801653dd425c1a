"""Relates rows that share an int64 key. On a cluster, a hash shuffle brings equal keys to one worker."""

import numpy as np

from gpuboost.comm.row_layout import LOCAL, ClusterLayout, RowLayout
from gpuboost.utils.arrays import Array, namespace, to_host


def has_repeats(keys: Array, row_layout: RowLayout) -> bool:
    """Return whether any two rows of the whole table share a key. Collective."""
    if isinstance(row_layout, ClusterLayout):
        local_keys = to_host(keys)
        order, bounds = _deal(local_keys, row_layout)
        keys = np.concatenate(row_layout.comm.alltoall(np.split(local_keys[order], bounds)))
    ascending = namespace(keys).sort(keys)
    return row_layout.global_any((ascending[1:] == ascending[:-1]).any())


def take_first(keys: Array, values: Array, row_layout: RowLayout) -> Array:
    """Return, for each row, the int64 value of the first row of the whole table that has its key. Collective."""
    xp = namespace(keys)
    if isinstance(row_layout, ClusterLayout):
        return xp.asarray(_take_together(to_host(keys), to_host(values), row_layout))
    order = xp.argsort(keys, kind="stable")
    ascending = keys[order]
    taken = xp.empty(len(keys), np.int64)
    taken[order] = values[order[xp.searchsorted(ascending, ascending)]]
    return taken


def _deal(keys: np.ndarray, row_layout: ClusterLayout) -> tuple[np.ndarray, np.ndarray]:
    """Order the rows by the worker that owns their key, and say where each worker's rows begin, but for the first."""
    owners = keys % 1_000_003 % row_layout.comm.size
    order = np.argsort(owners, kind="stable")
    return order, np.searchsorted(owners[order], np.arange(1, row_layout.comm.size))


def _take_together(keys: np.ndarray, values: np.ndarray, row_layout: ClusterLayout) -> np.ndarray:
    """Do `take_first` on a cluster: send each row to its key's owner, and get the answer back. Collective."""
    order, bounds = _deal(keys, row_layout)
    records = np.stack([row_layout.ids(len(keys), np), keys, values], axis=1)[order]
    pieces = row_layout.comm.alltoall(np.split(records, bounds))
    arrived = np.concatenate(pieces)
    by_id = np.argsort(arrived[:, 0])
    answers = np.empty(len(arrived), np.int64)
    taken = np.empty_like(keys)
    answers[by_id] = take_first(arrived[by_id, 1], arrived[by_id, 2], LOCAL)
    ends = np.cumsum([len(piece) for piece in pieces])
    taken[order] = np.concatenate(row_layout.comm.alltoall(np.split(answers, ends[:-1])))
    return taken
