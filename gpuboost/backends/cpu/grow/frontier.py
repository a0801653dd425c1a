"""The serial steps between levels: they split nodes, and decide which histograms to build and which to subtract.

Of two siblings, the one with fewer rows is built, and the other's histogram is the parent's minus that. This needs the
parent's to have been kept in a *slot*.

In a distributed fit all workers must list the same tasks and give slots to the same nodes. None knows how many rows a
node has elsewhere, so a worker's own rows decide only which of two siblings it builds.
"""

import numpy as np

from gpuboost.backends.cpu.grow.workspace import (
    ITEMS_PER_THREAD,
    SLOT_ROWS,
    Workspace,
    range_of,
    scaled_params_of,
    tree_node,
)
from gpuboost.backends.cpu.runtime.memory import pointer
from gpuboost.formulas import growth
from gpuboost.formulas.elementary import ceil_div
from gpuboost.formulas.tree_rules import may_split, no_score, node_score
from gpuboost.utils.jit import inlined, inner

SEARCH_COST = 400  # of one tile, counted in rows
LONG_ROWS = 1 << 22  # even one thread cuts a longer node, since Ctrl-C is seen only between items
PIECE_ROWS = 4096  # a smaller piece would not repay its merging


@inner
def start_search(ws: Workspace, index: int, g: float, h: float) -> None:
    """Give a node its sums, and the score that a candidate must beat."""
    node = ws.open_nodes[index]
    unsplit = node_score(g, h, tree_node(ws, index), scaled_params_of(ws, node.tree))
    node.g, node.h = g, h
    node.score = no_score() if ws.tree_params[0].prunes_after else unsplit


@inner
def open_leaf(ws: Workspace, tree: int, g: float, h: float) -> None:
    """Append a node with no candidate yet to the round. Its `TREE_NODE` record must have been written."""
    state = ws.state[0]
    node = ws.open_nodes[state.n_nodes]
    node.tree = tree
    node.n_rows = 0
    node.is_final = True
    node.slot = node.key = node.kept_at = -1
    start_search(ws, state.n_nodes, g, h)
    state.n_nodes += 1


@inner
def open_roots(ws: Workspace) -> None:
    """Begin a round: free all slots, and make the roots from the sums of the shards."""
    state = ws.state[0]
    state.round_start += state.n_nodes
    ws.roots[state.round] = state.round_start
    state.n_nodes = state.parents_start = state.frontier_start = 0
    state.n_free_slots = len(ws.free_slots)
    for slot in range(len(ws.free_slots)):
        ws.free_slots[slot] = len(ws.free_slots) - 1 - slot
    for tree in range(ws.n_trees):
        g = h = n_rows = 0.0
        for shard in range(ws.n_shards):
            sums = pointer(ws.root_sums[tree, shard])
            g, h, n_rows = g + sums[0], h + sums[1], n_rows + sums[2]
        growth.place_root(tree_node(ws, tree), tree, scaled_params_of(ws, tree))
        growth.start_leaf(tree_node(ws, tree), g, h, scaled_params_of(ws, tree))
        open_leaf(ws, tree, g, h)
        ws.open_nodes[tree].n_rows = np.int64(n_rows)


@inner
def select_splits(ws: Workspace) -> None:
    """Split each node of the frontier whose best candidate pays. Their children become the frontier."""
    state, tree_params = ws.state[0], ws.tree_params[0]
    state.parents_start, state.frontier_start = state.frontier_start, state.n_nodes
    for index in range(state.parents_start, state.frontier_start):
        node, record = ws.open_nodes[index], tree_node(ws, index)
        scaled_params = scaled_params_of(ws, node.tree)
        if growth.try_split(record, node.score, node.key, node.g, node.h, scaled_params, tree_params):
            parent, left = state.round_start + index, state.round_start + state.n_nodes
            growth.add_children(ws.nodes, parent, left, node, ws.columns[record.feature], scaled_params)
            open_leaf(ws, node.tree, node.left_g, node.left_h)
            open_leaf(ws, node.tree, node.g - node.left_g, node.h - node.left_h)
            node.is_final = not growth.children_may_split(record, node, scaled_params, tree_params)


@inlined
def is_searched(ws: Workspace, index: int) -> bool:
    """Return whether a node is large enough that it might be split."""
    node = ws.open_nodes[index]
    if ws.is_distributed:  # a root's sums come with its histogram
        return ws.state[0].level == 0 or may_split(node.h, scaled_params_of(ws, node.tree))
    return growth.is_worth_searching(node.n_rows, node.h, scaled_params_of(ws, node.tree), ws.tree_params[0])


@inlined
def is_last_level(ws: Workspace) -> bool:
    return ws.state[0].level + 1 >= ws.tree_params[0].max_depth


@inner
def add_task(ws: Workspace, built: int, derived: int) -> None:
    """List a node whose histogram is built from rows, and give it a slot if that is worth while.

    `derived` is the sibling that comes by subtraction, or -1.
    """
    state, node = ws.state[0], ws.open_nodes[built]
    if derived < 0 and not is_searched(ws, built):
        return
    if not is_last_level(ws) and (ws.is_distributed or node.n_rows >= SLOT_ROWS) and state.n_free_slots:
        state.n_free_slots -= 1
        node.slot = ws.free_slots[state.n_free_slots]
    ws.tasks[state.n_tasks].built, ws.tasks[state.n_tasks].derived = built, derived
    state.n_tasks += 1


@inner
def plan_children(ws: Workspace) -> None:
    """Count the rows of the new children, list their tasks, and pass on or free their parents' slots."""
    state = ws.state[0]
    for shard in range(ws.n_shards):
        for parent in range(state.parents_start, state.frontier_start):
            if not ws.open_nodes[parent].is_final and ws.open_nodes[parent].n_rows:
                left = tree_node(ws, parent).left - state.round_start
                ws.open_nodes[left].n_rows += range_of(ws, shard, left)[1] - range_of(ws, shard, left)[0]
    for parent in range(state.parents_start, state.frontier_start):
        node = ws.open_nodes[parent]
        subtracts = False
        if not node.is_final:
            left = tree_node(ws, parent).left - state.round_start
            ws.open_nodes[left + 1].n_rows = node.n_rows - ws.open_nodes[left].n_rows
            left_is_smaller = 2 * ws.open_nodes[left].n_rows < node.n_rows
            if ws.is_distributed and (node.slot < 0 or not (state.n_free_slots or is_last_level(ws))):
                left_is_smaller = 2 * node.left_h < node.h  # the choice sets the tasks' order, or who has a slot
            smaller, larger = (left, left + 1) if left_is_smaller else (left + 1, left)
            subtracts = node.slot >= 0 and (ws.is_distributed or (node.n_rows >= SLOT_ROWS and is_searched(ws, larger)))
            add_task(ws, smaller, larger if subtracts else -1)
            if subtracts:
                ws.open_nodes[larger].slot = node.slot
            else:
                add_task(ws, larger, -1)
        if node.slot >= 0 and not subtracts:
            ws.free_slots[state.n_free_slots] = node.slot
            state.n_free_slots += 1


@inner
def plan_histograms(ws: Workspace) -> None:
    """List the level's tasks, and cut into pieces those that one thread would be left to finish alone."""
    state, n_tiles, n_threads = ws.state[0], len(ws.tiles), ws.n_threads
    state.n_tasks = state.stop_task = 0
    if state.level:
        plan_children(ws)
    else:
        open_roots(ws)
        for root in range(state.n_nodes):
            add_task(ws, root, -1)

    cost = 0
    for index in range(state.n_tasks):
        cost += (ws.open_nodes[ws.tasks[index].built].n_rows + SEARCH_COST) * n_tiles
    n_items = n_partials = 0
    for index in range(state.n_tasks):
        task = ws.tasks[index]
        n_rows = ws.open_nodes[task.built].n_rows
        pieces = min(ceil_div(n_rows * ITEMS_PER_THREAD * n_threads, cost), n_rows // PIECE_ROWS)
        pieces = pieces if n_threads > 1 or n_rows > LONG_ROWS else 1
        task.pieces = pieces - pieces % n_threads if pieces > n_threads else max(pieces, 1)
        task.first_item, task.first_partial = n_items, n_partials
        n_items += task.pieces * n_tiles
        n_partials += task.pieces * n_tiles if task.pieces > 1 else 0
    ws.tasks[state.n_tasks].first_item = n_items
