"""Undoes splits: those beyond a tree's limit of leaves, and those that do not pay in the end."""

from gpuboost.backends.cpu.grow.workspace import Workspace, tree_node
from gpuboost.formulas.growth import outranks, prune
from gpuboost.utils.jit import inlined, inner


@inlined
def comes_first(ws: Workspace, index: int, other: int) -> bool:
    """Return whether one node's split would be made before another's."""
    return outranks(tree_node(ws, index), tree_node(ws, other), ws.tree_params[0])


@inner
def push_split(ws: Workspace, size: int, index: int) -> int:
    """Add a node to the binary heap of `size` splits unless it is a leaf, and return the heap's new size."""
    if tree_node(ws, index).left < 0:
        return size
    hole = size
    while hole and comes_first(ws, index, ws.heap[(hole - 1) >> 1]):
        ws.heap[hole] = ws.heap[(hole - 1) >> 1]
        hole = (hole - 1) >> 1
    ws.heap[hole] = index
    return size + 1


@inner
def pop_split(ws: Workspace, size: int) -> int:
    """Remove and return the heap's first split. `size` is how many remain afterwards."""
    best, last = ws.heap[0], ws.heap[size]
    hole = 0
    while 2 * hole + 1 < size:
        child = 2 * hole + 1
        if child + 1 < size and comes_first(ws, ws.heap[child + 1], ws.heap[child]):
            child += 1
        if comes_first(ws, last, ws.heap[child]):
            break
        ws.heap[hole] = ws.heap[child]
        hole = child
    ws.heap[hole] = last
    return best


@inner
def limit_leaves(ws: Workspace) -> None:
    """Undo the splits that a tree would not make before it has `max_leaves` leaves.

    It replays each tree's growth one split at a time, among the splits known so far. Deeper splits can only push these
    further back, so one that is not reached now never will be.
    """
    state = ws.state[0]
    for root in range(ws.n_trees):
        size = push_split(ws, 0, root)
        for _ in range(ws.tree_params[0].max_leaves - 1):
            if size:
                index = pop_split(ws, size - 1)
                ws.open_nodes[index].kept_at = state.level
                left = tree_node(ws, index).left - state.round_start
                size = push_split(ws, push_split(ws, size - 1, left), left + 1)
        for position in range(size):
            tree_node(ws, ws.heap[position]).left = -1
    for index in range(state.parents_start, state.frontier_start):
        if ws.open_nodes[index].kept_at != state.level:
            ws.open_nodes[index].is_final = True


@inner
def prune_trees(ws: Workspace) -> None:
    """Undo, from the bottom up, each split that does not pay together with those below it."""
    state = ws.state[0]
    for index in range(state.n_nodes - 1, -1, -1):
        prune(ws.nodes, state.round_start + index)
