"""Hands each split node's rows to its children by a stable partition, and adds finished leaves to the margins.

In each shard a node owns one range of `ws.rows`. Here a node has the range 4:10, and its split sends bins 0 to 3 left::

    position      4  5  6  7  8  9
    rows          0  2  3  5  6  8      the node's rows, ascending
    their bins    1  7  2  9  3  8

One pass, eight rows at a time, moves the left rows to the front and collects the others in `right_rows`::

    rows          0  3  6  .  .  .      right_rows  2  5  8

Those are copied back, and each child gets a part of its parent's range::

    rows        | 0  3  6| 2  5  8|
                 left 4:7 right 7:10

Both parts still ascend, so histograms read the table forwards. If both children are leaves, the rows then get their
values at once.
"""

import numpy as np

from gpuboost.backends.cpu.grow.workspace import ITEMS_PER_THREAD, Workspace, range_of, shard_span, tree_node
from gpuboost.backends.cpu.runtime.memory import Pointer, copy_bytes, offset, pointer
from gpuboost.backends.cpu.runtime.simd import LANES, load, mark_outside, store_marked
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
def reach_leaf(ws: Workspace, index: int, start: int, stop: int) -> None:
    """Add a leaf's value to the margins of `rows[start:stop]`, or note the leaf if the objective finds the values."""
    tree = ws.open_nodes[index].tree
    rows, margins = pointer(ws.rows[tree]), pointer(ws.margins[tree])
    if len(ws.leaves):
        leaves = pointer(ws.leaves[tree])
        for position in range(start, stop):
            leaves[rows[position]] = index
        return
    value, in_float32 = tree_node(ws, index).value, ws.tree_params[0].adds_in_float32 != 0
    for position in range(start, stop):
        margins[rows[position]] = add_leaf(margins[rows[position]], value, in_float32)


@inner
def split_rows(ws: Workspace, thread: int, index: int, shard: int, start: int, stop: int) -> int:
    """Partition `rows[start:stop]` of a shard by the split of node `index`. Return where the right ones begin."""
    split = tree_node(ws, index)
    rows, right_rows = pointer(ws.rows[ws.open_nodes[index].tree]), pointer(ws.right_rows[thread])
    # One unsigned comparison tests both ends of the left bins: a missing bin below `lowest` wraps around to 255.
    lowest = np.uint8(first_left_bin(split, ws.columns[split.feature]))
    span = np.uint8(split.last_left_bin - lowest)
    column = bins_of(ws, thread, ws.columns[split.feature].place, shard, rows, start, stop)
    n_right, rest = 0, stop - (stop - start) % LANES
    for position in range(start, rest, LANES):
        eight, goes_right = load(rows, position), mark_outside(column, offset(rows, position), lowest, span)
        store_marked(offset(rows, position - n_right), eight, goes_right ^ 255)
        n_right += store_marked(offset(right_rows, n_right), eight, goes_right)
    # Each row is written to both sides and only one side moves on, so there is no branch to mispredict.
    for position in range(rest, stop):
        row = rows[position]
        rows[position - n_right] = right_rows[n_right] = row
        n_right += int(np.uint8(column[row] - lowest) > span)
    copy_bytes(offset(rows, stop - n_right), right_rows, 4 * n_right)
    return stop - n_right


@inner
def partition(ws: Workspace, item: int, thread: int) -> None:
    """Move the rows of one item's nodes to their children, or add their leaves' values if they go no further."""
    state = ws.state[0]
    part, shard = divmod(item, ws.n_shards)
    first, n_parents = state.parents_start, state.frontier_start - state.parents_start
    for parent in range(first + n_parents * part // state.n_slices, first + n_parents * (part + 1) // state.n_slices):
        node, left = ws.open_nodes[parent], tree_node(ws, parent).left - state.round_start
        # A node with no rows is the child of a final split. While splits may be undone, no margin can be known.
        if node.n_rows == 0 or (node.is_final and ws.undoes_splits):
            continue
        start, stop = np.int64(range_of(ws, shard, parent)[0]), np.int64(range_of(ws, shard, parent)[1])
        if left < 0:
            reach_leaf(ws, parent, start, stop)
            continue
        middle = split_rows(ws, thread, parent, shard, start, stop)
        if node.is_final:
            reach_leaf(ws, left, start, middle)
            reach_leaf(ws, left + 1, middle, stop)
        else:
            left_range, right_range = range_of(ws, shard, left), range_of(ws, shard, left + 1)
            left_range[0], left_range[1] = start, middle
            right_range[0], right_range[1] = middle, stop
