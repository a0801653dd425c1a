"""Hands each split node's rows to its children, and adds finished leaves to the margins."""

import numpy as np

from gpuboost.backends.cpu.grow.workspace import ITEMS_PER_THREAD, Workspace, range_of, shard_span, tree_node
from gpuboost.backends.cpu.runtime.memory import Pointer, copy_bytes, offset, pointer
from gpuboost.formulas.growth import add_leaf, first_left_bin
from gpuboost.formulas.sparse import find_entry
from gpuboost.utils.jit import inlined, inner


@inner
def plan_partition(ws: Workspace) -> int:
    """An item is one shard's part of one slice of the nodes that were just searched."""
    state, n_shards, n_threads = ws.state[0], len(ws.ranges), len(ws.narrow)
    # Nodes of one tree share cache lines of the margins, so they are better left to one thread.
    n_wanted = min(-(-ITEMS_PER_THREAD * n_threads // n_shards), len(ws.margins))
    state.n_slices = min(n_wanted, state.frontier_start - state.parents_start)
    return n_shards * state.n_slices


@inlined
def bins_of(ws: Workspace, thread: int, place: int, shard: int, rows: Pointer, start: int, stop: int) -> Pointer:
    """A column's bins by row, valid at least for `rows[start:stop]` of one shard."""
    if place < len(ws.bins):
        return pointer(ws.bins[place])
    sparse, index, (first, last) = ws.sparse, place - len(ws.bins), shard_span(ws, shard)
    bins = offset(pointer(ws.shard_bins[thread]), -first)
    for at in range(start, stop):
        bins[rows[at]] = sparse.common_bins[index]
    entry = find_entry(sparse, index, first)
    while entry < sparse.starts[index + 1] and sparse.rows[entry] < last:
        bins[sparse.rows[entry]] = sparse.bins[entry]
        entry += 1
    return bins


@inner
def partition(ws: Workspace, item: int, thread: int) -> None:
    state = ws.state[0]
    part, shard = divmod(item, len(ws.ranges))
    first, n_parents = state.parents_start, state.frontier_start - state.parents_start
    right_rows, in_float32 = pointer(ws.right_rows[thread]), ws.tree_params[0].adds_in_float32 != 0
    for parent in range(first + n_parents * part // state.n_slices, first + n_parents * (part + 1) // state.n_slices):
        node, split = ws.open_nodes[parent], tree_node(ws, parent)
        # A node with no rows is the child of a final split. While splits may be undone, no margin can be known.
        if node.n_rows == 0 or (node.is_final and ws.undoes_splits):
            continue
        rows, margins = pointer(ws.rows[node.tree]), pointer(ws.margins[node.tree])
        start, stop = np.int64(range_of(ws, shard, parent)[0]), np.int64(range_of(ws, shard, parent)[1])
        if split.left < 0 and len(ws.leaves):
            leaves = pointer(ws.leaves[node.tree])
            for at in range(start, stop):
                leaves[rows[at]] = parent
            continue
        if split.left < 0:
            value = split.value
            for at in range(start, stop):
                margins[rows[at]] = add_leaf(margins[rows[at]], value, in_float32)
            continue

        place, lowest = ws.columns[split.feature].place, first_left_bin(split, ws.columns[split.feature])
        span, column = np.uint8(split.last_left_bin - lowest), bins_of(ws, thread, place, shard, rows, start, stop)
        if node.is_final and len(ws.leaves):
            leaves, left = pointer(ws.leaves[node.tree]), split.left - state.round_start
            for at in range(start, stop):
                leaves[rows[at]] = left + np.int64(np.uint8(column[rows[at]] - lowest) > span)
            continue
        if node.is_final:
            values = ws.nodes[split.left].value, ws.nodes[split.left + 1].value
            for at in range(start, stop):
                value = values[np.int64(np.uint8(column[rows[at]] - lowest) > span)]
                margins[rows[at]] = add_leaf(margins[rows[at]], value, in_float32)
            continue

        # Each row is written to both sides and only one side moves on, so there is no branch to mispredict.
        n_right = 0
        for at in range(start, stop):
            row = rows[at]
            rows[at - n_right] = right_rows[n_right] = row
            n_right += int(np.uint8(column[row] - lowest) > span)
        middle, left = stop - n_right, split.left - state.round_start
        copy_bytes(offset(rows, middle), right_rows, 4 * n_right)
        left_range, right_range = range_of(ws, shard, left), range_of(ws, shard, left + 1)
        left_range[0], left_range[1], right_range[0], right_range[1] = start, middle, middle, stop
