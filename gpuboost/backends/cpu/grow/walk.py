"""Walks rows down a round's finished trees, to update the margins that `partition` could not.

Those are the rows that a tree left out, or all rows if the round may undo splits. Where the objective finds its own
leaf values, this and `partition` only note each row's leaf.
"""

import numpy as np

from gpuboost.backends.cpu.grow.partition import reach_leaf, split_rows
from gpuboost.backends.cpu.grow.workspace import Workspace, shard_span, tree_node
from gpuboost.backends.cpu.runtime.memory import pointer
from gpuboost.utils.jit import inner


@inner
def plan_walks(ws: Workspace) -> int:
    """Return the number of items: one for each tree and shard, or 0."""
    return ws.n_trees * ws.n_shards if ws.draws_rows or ws.undoes_splits else 0


@inner
def walk(ws: Workspace, item: int, thread: int) -> None:
    """Take one shard's rows through one tree, by partitioning them depth first."""
    index, shard = divmod(item, ws.n_shards)
    start, stop = shard_span(ws, shard)
    start += 0 if ws.undoes_splits else np.int64(ws.root_sums[index, shard, 2])
    n_pending = 0
    while True:
        left = tree_node(ws, index).left - ws.state[0].round_start
        if left >= 0 and start < stop:
            middle = split_rows(ws, thread, index, shard, start, stop)
            if start < middle < stop:
                waiting = pointer(ws.pending[thread, n_pending])
                waiting[0], waiting[1], waiting[2] = left + 1, middle, stop
                n_pending += 1
            index, stop = (left, middle) if start < middle else (left + 1, stop)
            continue
        reach_leaf(ws, index, start, stop)
        if n_pending == 0:
            return
        n_pending -= 1
        waiting = pointer(ws.pending[thread, n_pending])
        index, start, stop = waiting[0], waiting[1], waiting[2]
