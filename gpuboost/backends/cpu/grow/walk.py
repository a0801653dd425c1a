"""Walks rows down a round's finished trees, to update the margins that `partition` could not.

Those are the rows that a tree left out, or all rows if the round may undo splits. Where the objective finds its own
leaf values, this and `partition` only note each row's leaf.
"""

import numpy as np

from gpuboost.backends.cpu.grow.workspace import Workspace, shard_span, tree_node
from gpuboost.backends.cpu.runtime.memory import offset, pointer
from gpuboost.formulas.growth import add_leaf, first_left_bin
from gpuboost.formulas.sparse import sparse_bin
from gpuboost.utils.jit import inner

WALK_ROWS = 64


@inner
def plan_walks(ws: Workspace) -> int:
    """Write the round's trees as `WALK_NODE`s, and return the number of items: one for each tree and shard, or 0."""
    if not (ws.draws_rows or ws.undoes_splits):
        return 0
    state = ws.state[0]
    for index in range(state.n_nodes):
        node, step = tree_node(ws, index), ws.walk_nodes[index]
        if node.left < 0:
            step.bins, step.left = 0, index
            step.lowest, step.span = 0, 255  # every bin goes left
        else:
            place = ws.columns[node.feature].place
            step.bins, step.left = place * ws.bins.shape[1], node.left - state.round_start
            if place >= len(ws.bins):
                step.bins = ~(place - len(ws.bins))
            step.lowest = first_left_bin(node, ws.columns[node.feature])
            step.span = node.last_left_bin - step.lowest
    return ws.n_trees * ws.n_shards


@inner
def walk(ws: Workspace, item: int, thread: int) -> None:
    """Take one shard's rows through one tree, a block of them in lockstep."""
    tree, shard = divmod(item, ws.n_shards)
    start, stop = shard_span(ws, shard)
    start += 0 if ws.undoes_splits else np.int64(ws.root_sums[tree, shard, 2])
    reached = pointer(ws.block_rows[thread])  # the node that each row of the block has reached
    bins, margins = pointer(ws.bins), pointer(ws.margins[tree])
    steps, nodes, round_start = ws.walk_nodes, ws.nodes, ws.state[0].round_start
    in_float32 = ws.tree_params[0].adds_in_float32 != 0
    for first in range(start, stop, WALK_ROWS):
        rows, size = offset(pointer(ws.rows[tree]), first), min(WALK_ROWS, stop - first)
        for row in range(size):
            reached[row] = tree
        for _ in range(ws.state[0].level):
            moved = np.uint32(0)
            for row in range(size):
                step = steps[reached[row]]
                moved = np.uint32(moved | (step.left ^ reached[row]))
                bin = bins[step.bins + rows[row]] if step.bins >= 0 else sparse_bin(ws.sparse, ~step.bins, rows[row])
                reached[row] = step.left + (np.uint8(bin - step.lowest) > step.span)
            if not moved:
                break
        if len(ws.leaves):
            for row in range(size):
                ws.leaves[tree, rows[row]] = reached[row]
            continue
        for row in range(size):
            margins[rows[row]] = add_leaf(
                margins[rows[row]], nodes[np.uint64(round_start + reached[row])].value, in_float32
            )
