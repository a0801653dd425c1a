"""Hands each split node's rows to its children by a stable partition, and adds finished leaves to the margins.

In each shard a node owns one range of `ws.rows`. Here a node has the range 4:10, and its split sends bins 0 to 3 left::

    position      4  5  6  7  8  9
    rows          0  2  3  5  6  8      the node's rows, ascending
    their bins    1  7  2  9  3  8

One pass moves the left rows to the front of the range, and collects the others in the thread's `right_rows`::

    rows          0  3  6  .  .  .      right_rows  2  5  8

Those are copied back, and each child gets a part of its parent's range::

    rows        | 0  3  6| 2  5  8|
                 left 4:7 right 7:10

Both parts still ascend, so histograms read the table forwards. If both children are leaves, no row is moved: each gets
its leaf's value at once.
"""

import numpy as np

from gpuboost.backends.cpu.grow.workspace import ITEMS_PER_THREAD, Workspace, range_of, shard_span, tree_node
from gpuboost.backends.cpu.runtime.memory import Pointer, copy_bytes, offset, pointer
from gpuboost.formulas.elementary import ceil_div
from gpuboost.formulas.growth import add_leaf, first_left_bin
from gpuboost.formulas.sparse import find_entry
from gpuboost.utils.jit import inlined, inner


@inner
def plan_partition(ws: Workspace) -> int:
    """Return the number of items. Each is one shard's part of one slice of the nodes that were just searched."""
    state = ws.state[0]
    # Nodes of one tree share cache lines of the margins, so they are better left to one thread.
    n_wanted = min(ceil_div(ITEMS_PER_THREAD * ws.n_threads, ws.n_shards), ws.n_trees)
    state.n_slices = min(n_wanted, state.frontier_start - state.parents_start)
    return ws.n_shards * state.n_slices


@inlined
def bins_of(ws: Workspace, thread: int, place: int, shard: int, rows: Pointer, start: int, stop: int) -> Pointer:
    """Return a column's bins, indexed by row and valid at least for `rows[start:stop]` of one shard.

    `place` is that of its `COLUMN` record. A sparse column is first made dense in the thread's scratch.
    """
    if place < len(ws.bins):
        return pointer(ws.bins[place])
    sparse, index = ws.sparse, place - len(ws.bins)
    first, last = shard_span(ws, shard)
    bins = offset(pointer(ws.shard_bins[thread]), -first)
    for position in range(start, stop):
        bins[rows[position]] = sparse.common_bins[index]
    entry = find_entry(sparse, index, first)
    while entry < sparse.starts[index + 1] and sparse.rows[entry] < last:
        bins[sparse.rows[entry]] = sparse.bins[entry]
        entry += 1
    return bins


@inner
def partition(ws: Workspace, item: int, thread: int) -> None:
    """Move the rows of one item's nodes to their children, or add their leaves' values if they go no further."""
    state = ws.state[0]
    part, shard = divmod(item, ws.n_shards)
    first, n_parents = state.parents_start, state.frontier_start - state.parents_start
    right_rows = pointer(ws.right_rows[thread])
    in_float32 = ws.tree_params[0].adds_in_float32 != 0
    for parent in range(first + n_parents * part // state.n_slices, first + n_parents * (part + 1) // state.n_slices):
        node, split = ws.open_nodes[parent], tree_node(ws, parent)
        # A node with no rows is the child of a final split. While splits may be undone, no margin can be known.
        if node.n_rows == 0 or (node.is_final and ws.undoes_splits):
            continue
        rows, margins = pointer(ws.rows[node.tree]), pointer(ws.margins[node.tree])
        start, stop = np.int64(range_of(ws, shard, parent)[0]), np.int64(range_of(ws, shard, parent)[1])
        if split.left < 0 and len(ws.leaves):
            leaves = pointer(ws.leaves[node.tree])
            for position in range(start, stop):
                leaves[rows[position]] = parent
            continue
        if split.left < 0:
            value = split.value
            for position in range(start, stop):
                margins[rows[position]] = add_leaf(margins[rows[position]], value, in_float32)
            continue

        # One unsigned comparison tests both ends of the left bins: a missing bin below `lowest` wraps around to 255.
        lowest = first_left_bin(split, ws.columns[split.feature])
        span = np.uint8(split.last_left_bin - lowest)
        column = bins_of(ws, thread, ws.columns[split.feature].place, shard, rows, start, stop)
        if node.is_final and len(ws.leaves):
            leaves = pointer(ws.leaves[node.tree])
            left = split.left - state.round_start
            for position in range(start, stop):
                leaves[rows[position]] = left + np.int64(np.uint8(column[rows[position]] - lowest) > span)
            continue
        if node.is_final:
            values = ws.nodes[split.left].value, ws.nodes[split.left + 1].value
            for position in range(start, stop):
                value = values[np.int64(np.uint8(column[rows[position]] - lowest) > span)]
                margins[rows[position]] = add_leaf(margins[rows[position]], value, in_float32)
            continue

        # Each row is written to both sides and only one side moves on, so there is no branch to mispredict.
        n_right = 0
        for position in range(start, stop):
            row = rows[position]
            rows[position - n_right] = right_rows[n_right] = row
            n_right += int(np.uint8(column[row] - lowest) > span)
        middle = stop - n_right
        left = split.left - state.round_start
        copy_bytes(offset(rows, middle), right_rows, 4 * n_right)
        left_range, right_range = range_of(ws, shard, left), range_of(ws, shard, left + 1)
        left_range[0], left_range[1] = start, middle
        right_range[0], right_range[1] = middle, stop
