"""Adds a round's trees to the margins of the rows that it left out, or of all rows if it may undo splits.

Where the objective finds its own leaf values, this and `partition` only note each row's leaf.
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
    if not (ws.draws_rows or ws.undoes_splits):
        return 0
    state = ws.state[0]
    for index in range(state.n_nodes):
        node, step = tree_node(ws, index), ws.steps[index]
        if node.left < 0:
            step.bins, step.left, step.lowest, step.span = 0, index, 0, 255
        else:
            place = ws.columns[node.feature].place
            step.bins, step.left = place * ws.bins.shape[1], node.left - state.round_start
            if place >= len(ws.bins):
                step.bins = len(ws.bins) - 1 - place
            step.lowest = first_left_bin(node, ws.columns[node.feature])
            step.span = node.last_left_bin - step.lowest
    return len(ws.margins) * len(ws.ranges)


@inner
def walk(ws: Workspace, item: int, thread: int) -> None:
    """Take one shard's rows through one tree, a block of them in lockstep."""
    tree, shard = divmod(item, len(ws.ranges))
    start, stop = shard_span(ws, shard)
    start += 0 if ws.undoes_splits else np.int64(ws.root_sums[tree, shard, 2])
    at, bins, steps, margins = pointer(ws.block_rows[thread]), pointer(ws.bins), ws.steps, pointer(ws.margins[tree])
    nodes, round_start, in_float32 = ws.nodes, ws.state[0].round_start, ws.tree_params[0].adds_in_float32 != 0
    for first in range(start, stop, WALK_ROWS):
        rows, size = offset(pointer(ws.rows[tree]), first), min(WALK_ROWS, stop - first)
        for row in range(size):
            at[row] = tree
        for _ in range(ws.state[0].level):
            moved = np.uint32(0)
            for row in range(size):
                step = steps[at[row]]
                moved = np.uint32(moved | (step.left ^ at[row]))
                bin = bins[step.bins + rows[row]] if step.bins >= 0 else sparse_bin(ws.sparse, ~step.bins, rows[row])
                at[row] = step.left + (np.uint8(bin - step.lowest) > step.span)
            if not moved:
                break
        if len(ws.leaves):
            for row in range(size):
                ws.leaves[tree, rows[row]] = at[row]
            continue
        for row in range(size):
            margins[rows[row]] = add_leaf(margins[rows[row]], nodes[np.uint64(round_start + at[row])].value, in_float32)
