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
PIECE_ROWS = 3072  # a smaller piece would not repay its merging
CHEAP_PIECE_ROWS = 1 << 15  # beside this many, merging costs next to nothing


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


@inlined
def count_pieces(n_rows: int, level_cost: int, n_threads: int) -> int:
    """Return into how many pieces a node's rows are cut: a multiple of `n_threads`, or fewer than that.

    Each piece must be merged, so there are only enough to keep all threads busy, unless they are long.
    """
    if n_threads == 1 and n_rows <= LONG_ROWS:
        return 1
    needed = min(ceil_div(2 * n_rows * n_threads, level_cost), n_threads, n_rows // PIECE_ROWS)
    cheap = min(ceil_div(ITEMS_PER_THREAD * n_rows * n_threads, level_cost), n_rows // CHEAP_PIECE_ROWS)
    pieces = max(needed, cheap, 1)
    return pieces - pieces % n_threads if pieces > n_threads else pieces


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
    n_partials = 0
    for index in range(state.n_tasks):
        task = ws.tasks[index]
        task.pieces = count_pieces(ws.open_nodes[task.built].n_rows, cost, n_threads)
        task.first_partial = n_partials
        n_partials += task.pieces * n_tiles if task.pieces > 1 else 0


@inlined
def add_pieces(ws: Workspace, index: int, first: int, stop: int) -> None:
    state = ws.state[0]
    for piece in range(first, stop):
        ws.pieces[state.n_pieces, 0], ws.pieces[state.n_pieces, 1] = index, piece
        state.n_pieces += 1


@inner
def list_pieces(ws: Workspace) -> None:
    """List the window's pieces thread by thread, and its tasks that have several.

    A task with pieces for all threads gives each the part of the table that it partitions. The others go in runs.
    """
    state, n_threads = ws.state[0], ws.n_threads
    first, n_tasks = state.first_task, state.stop_task - state.first_task
    state.n_pieces = state.n_cut_tasks = 0
    for index in range(first, first + n_tasks):
        if ws.tasks[index].pieces > 1:
            ws.cut_tasks[state.n_cut_tasks] = index
            state.n_cut_tasks += 1
    for thread in range(n_threads):
        for cut in range(state.n_cut_tasks):
            index = ws.cut_tasks[cut]
            if ws.tasks[index].pieces >= n_threads:
                share = ws.tasks[index].pieces // n_threads
                add_pieces(ws, index, share * thread, share * (thread + 1))
        for index in range(first + n_tasks * thread // n_threads, first + n_tasks * (thread + 1) // n_threads):
            if ws.tasks[index].pieces < max(n_threads, 2):
                add_pieces(ws, index, np.int64(0), ws.tasks[index].pieces)
