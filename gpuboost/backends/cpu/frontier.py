"""The serial steps between levels: which nodes split, and which histograms to build or to subtract."""

from typing import Any

from gpuboost.backends.cpu.workspace import ITEMS_PER_THREAD, SLOT_ROWS, Workspace
from gpuboost.formulas.tree_rules import may_split, node_score, start_leaf, try_split
from gpuboost.jit import inlined, inner

SEARCH_COST = 400  # of one tile, counted in rows
PIECE_ROWS = 4096  # a smaller piece would not repay its merging


@inlined
def tree_node(ws: Workspace, index: int) -> Any:
    return ws.nodes[ws.state[0].round_start + index]


@inner
def add_leaf(ws: Workspace, tree: int, g: float, h: float) -> None:
    state, rules = ws.state[0], ws.rules[0]
    node = ws.open_nodes[state.n_nodes]
    node.tree, node.g, node.h, node.n_rows, node.slot, node.is_final = tree, g, h, 0, -1, True
    node.score, node.key = node_score(g, h, rules), -1  # a candidate must do better than no split
    start_leaf(tree_node(ws, state.n_nodes), g, h, rules)
    state.n_nodes += 1


@inner
def open_roots(ws: Workspace) -> None:
    state = ws.state[0]
    state.round_start += state.n_nodes
    ws.roots[state.round] = state.round_start
    state.n_nodes = state.parents_start = state.frontier_start = 0
    state.n_free_slots = len(ws.free_slots)
    for slot in range(len(ws.free_slots)):
        ws.free_slots[slot] = len(ws.free_slots) - 1 - slot
    for tree in range(len(ws.root_sums)):
        g = h = 0.0
        for shard in range(len(ws.ranges)):
            g, h = g + ws.root_sums[tree, shard, 0], h + ws.root_sums[tree, shard, 1]
        add_leaf(ws, tree, g, h)
        ws.open_nodes[tree].n_rows = len(ws.labels)


@inner
def select_splits(ws: Workspace, level: int) -> None:
    """Split the frontier. A final node's rows go no further: it is a leaf, or both of its children must be."""
    state, rules = ws.state[0], ws.rules[0]
    state.parents_start, state.frontier_start = state.frontier_start, state.n_nodes
    for index in range(state.parents_start, state.frontier_start):
        node, record = ws.open_nodes[index], tree_node(ws, index)
        if node.key >= 0 and try_split(record, node.score, node.key, node.g, node.h, rules):
            record.left = state.round_start + state.n_nodes
            add_leaf(ws, node.tree, node.left_g, node.left_h)
            add_leaf(ws, node.tree, node.g - node.left_g, node.h - node.left_h)
            node.is_final = level + 1 == ws.max_depth or not may_split(max(node.left_h, node.h - node.left_h), rules)


@inlined
def is_searched(ws: Workspace, index: int) -> bool:
    return ws.open_nodes[index].n_rows > 1 and may_split(ws.open_nodes[index].h, ws.rules[0])


@inner
def add_task(ws: Workspace, level: int, built: int, derived: int) -> None:
    state, node = ws.state[0], ws.open_nodes[built]
    if derived < 0 and not is_searched(ws, built):
        return
    if level + 1 < ws.max_depth and node.n_rows >= SLOT_ROWS and state.n_free_slots:
        state.n_free_slots -= 1
        node.slot = ws.free_slots[state.n_free_slots]
    ws.tasks[state.n_tasks].built, ws.tasks[state.n_tasks].derived = built, derived
    state.n_tasks += 1


@inner
def plan_children(ws: Workspace, level: int) -> None:
    state = ws.state[0]
    for shard in range(len(ws.ranges)):
        for parent in range(state.parents_start, state.frontier_start):
            if not ws.open_nodes[parent].is_final:
                left = tree_node(ws, parent).left - state.round_start
                ws.open_nodes[left].n_rows += ws.ranges[shard, left, 1] - ws.ranges[shard, left, 0]
    for parent in range(state.parents_start, state.frontier_start):
        node, subtracts = ws.open_nodes[parent], False
        if not node.is_final:
            left = tree_node(ws, parent).left - state.round_start
            ws.open_nodes[left + 1].n_rows = node.n_rows - ws.open_nodes[left].n_rows
            smaller, larger = (left, left + 1) if 2 * ws.open_nodes[left].n_rows < node.n_rows else (left + 1, left)
            subtracts = node.slot >= 0 and node.n_rows >= SLOT_ROWS and is_searched(ws, larger)
            add_task(ws, level, smaller, larger if subtracts else -1)
            if subtracts:
                ws.open_nodes[larger].slot = node.slot
            else:
                add_task(ws, level, larger, -1)
        if node.slot >= 0 and not subtracts:
            ws.free_slots[state.n_free_slots] = node.slot
            state.n_free_slots += 1


@inner
def plan_histograms(ws: Workspace, level: int) -> int:
    """List the level's tasks, and cut those that one thread would be left finishing alone."""
    state, n_tiles, n_threads = ws.state[0], len(ws.tiles), len(ws.narrow)
    state.n_tasks = 0
    if level:
        plan_children(ws, level)
    else:
        open_roots(ws)
        for root in range(state.n_nodes):
            add_task(ws, level, root, -1)

    cost = 0
    for index in range(state.n_tasks):
        cost += (ws.open_nodes[ws.tasks[index].built].n_rows + SEARCH_COST) * n_tiles
    n_items = n_partials = 0
    for index in range(state.n_tasks):
        task = ws.tasks[index]
        n_rows = ws.open_nodes[task.built].n_rows
        pieces = min(-(-n_rows * ITEMS_PER_THREAD * n_threads // cost), n_rows // PIECE_ROWS) if n_threads > 1 else 1
        task.pieces = pieces - pieces % n_threads if pieces > n_threads else max(pieces, 1)
        task.first_item, task.first_partial = n_items, n_partials
        n_items += task.pieces * n_tiles
        n_partials += task.pieces * n_tiles if task.pieces > 1 else 0
    return n_items
