"""Builds and searches the histograms of sparse columns, from lists of each row's entries.

A split on a sparse column parts few rows from many. So only the smaller child is built, which is little work, and the
larger one comes from the parent by subtraction.
"""

from typing import Any

import numpy as np

from gpuboost.backends.cpu.grow.frontier import is_searched
from gpuboost.backends.cpu.grow.gradients import row_terms
from gpuboost.backends.cpu.grow.workspace import (
    ITEMS_PER_THREAD,
    Workspace,
    range_of,
    scaled_params_of,
    tree_node,
)
from gpuboost.backends.cpu.runtime.memory import Pointer, offset, pointer, pointer_as, prefetch
from gpuboost.backends.cpu.runtime.simd import add_two
from gpuboost.backends.cpu.sparse.histogram_scan import search_cells
from gpuboost.backends.cpu.sparse.row_lists import OVERRUN, PIECES_PER_THREAD
from gpuboost.formulas.elementary import ceil_div
from gpuboost.utils.jit import inlined, inner

AHEAD = 8  # rows between the prefetch of a row's start, that of its entries, and their use
PIECE_CELLS = 4  # entries for each cell, below which a piece would not repay its merging


@inlined
def cells_of(ws: Workspace, node: int) -> Pointer:
    """Return the histogram in a node's slot."""
    return pointer(ws.lists.slots[ws.lists.slot_of[node & ws.ring_mask]])


@inlined
def owner_of(tasks: np.ndarray, low: int, high: int, item: int) -> int:
    """Find by bisection which of `tasks[low:high]`, whose `first_item`s ascend, an item belongs to."""
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if tasks[middle].first_item <= item else (low, middle)
    return low


@inner
def add_sparse_task(ws: Workspace, built: int, derived: int) -> None:
    """List a node to build, with the sibling that comes by subtraction or -1. Past the room, only count it."""
    state, tasks = ws.state[0], ws.lists.tasks
    if derived >= 0 or is_searched(ws, built):
        if state.n_sparse_tasks < len(tasks):
            tasks[state.n_sparse_tasks].built, tasks[state.n_sparse_tasks].derived = built, derived
        state.n_sparse_tasks += 1


@inner
def list_sparse_tasks(ws: Workspace) -> int:
    """List the level's tasks, and return how many larger children inherited their parent's slot."""
    state, slot_of, is_taken = ws.state[0], ws.lists.slot_of, ws.lists.is_taken
    n_heirs = 0
    for slot in range(len(is_taken)):
        is_taken[slot] = False
    for node in range(state.frontier_start, state.n_nodes):
        slot_of[node & ws.ring_mask] = -1
        if state.level == 0:
            add_sparse_task(ws, node, -1)
    for parent in range(state.parents_start, state.frontier_start):
        if not ws.open_nodes[parent].is_final:
            left, slot = tree_node(ws, parent).left - state.round_start, slot_of[parent & ws.ring_mask]
            left_is_larger = ws.open_nodes[left].n_rows > ws.open_nodes[left + 1].n_rows
            smaller, larger = (left + 1, left) if left_is_larger else (left, left + 1)
            if slot >= 0 and is_searched(ws, larger):
                slot_of[larger & ws.ring_mask] = slot
                is_taken[slot] = True
                n_heirs += 1
                add_sparse_task(ws, smaller, larger)
            else:
                add_sparse_task(ws, smaller, -1)
                add_sparse_task(ws, larger, -1)
    return n_heirs


@inner
def plan_filling(ws: Workspace) -> int:
    """List the level's tasks, give them slots, cut them into pieces, and return the number of pieces.

    If there are too few slots, it leaves `n_sparse_tasks` at 0, and the level scans all sparse columns instead.
    """
    state, lists, n_threads = ws.state[0], ws.lists, ws.n_threads
    state.n_sparse_tasks = 0
    if lists.n_slots and list_sparse_tasks(ws) + state.n_sparse_tasks > lists.n_slots:
        state.n_sparse_tasks = 0
        for node in range(state.frontier_start, state.n_nodes):
            lists.slot_of[node & ws.ring_mask] = -1
    n_rows = n_items = slot = 0
    for index in range(state.n_sparse_tasks):
        n_rows += ws.open_nodes[lists.tasks[index].built].n_rows
    spare = lists.n_slots
    for index in range(state.n_sparse_tasks):
        task = lists.tasks[index]
        while lists.is_taken[slot]:
            slot += 1
        lists.slot_of[task.built & ws.ring_mask] = slot
        slot += 1
        node_rows = ws.open_nodes[task.built].n_rows
        n_entries = node_rows * (lists.starts[len(lists.starts) - 1] // len(lists.starts) + 1)
        worthwhile = n_entries * lists.n_channels // (PIECE_CELLS * lists.slots.shape[1])
        wanted = node_rows * PIECES_PER_THREAD * n_threads // max(n_rows, 1)
        pieces = min(wanted, worthwhile, len(lists.slots) - spare + 1)
        task.pieces = pieces - pieces % n_threads if pieces > n_threads else max(pieces, 1)
        task.first_item, task.first_spare = n_items, spare
        n_items, spare = n_items + task.pieces, spare + task.pieces - 1
    return n_items


@inner
def add_rows(ws: Workspace, tree: int, start: int, stop: int, cells: Pointer, histogram: Pointer) -> None:
    """Add the entries of the rows `ws.rows[tree, start:stop]` to a histogram. `cells` points to the lists."""
    rows = pointer(ws.rows[tree])
    grad_hess = pointer(ws.grad_hess[tree])
    counts_rows = ws.lists.n_channels > 2
    starts = pointer(ws.lists.starts)
    spare = ws.lists.first_cells[-1]
    for position in range(start, stop):
        far, near = rows[min(position + 2 * AHEAD, stop - 1)], rows[min(position + AHEAD, stop - 1)]
        prefetch(offset(starts, far))
        prefetch(offset(grad_hess, far))
        prefetch(offset(cells, starts[near]))
        prefetch(offset(cells, (starts[near] + starts[near + 1]) >> 1))
        prefetch(offset(cells, starts[near + 1]))
        row = np.int64(rows[position])
        g, h = row_terms(ws, tree, grad_hess[row], row)
        entry, end = starts[row], starts[row + 1]
        while entry + 4 <= end:
            for step in range(4):
                add_two(offset(histogram, cells[entry + step]), g, h)
            entry += 4
        for last in range(OVERRUN):  # a branch on the length would be mispredicted for every row
            unused, is_inside = spare + 2 * last, (entry + last - end) >> 63  # all ones or all zeros
            add_two(offset(histogram, unused + ((cells[entry + last] - unused) & is_inside)), g, h)
        for entry in range(starts[row], starts[row + 1] if counts_rows else 0):
            histogram[cells[entry] + 2] += 1.0


@inner
def fill(ws: Workspace, item: int) -> None:
    """Build the histogram of one piece of a task."""
    lists = ws.lists
    task = lists.tasks[owner_of(lists.tasks, np.int64(0), ws.state[0].n_sparse_tasks, item)]
    node, piece = ws.open_nodes[task.built], item - task.first_item
    histogram = pointer(lists.slots[task.first_spare + piece - 1]) if piece else cells_of(ws, task.built)
    for cell in range(lists.slots.shape[1]):
        histogram[cell] = 0.0
    first, stop = node.n_rows * piece // task.pieces, node.n_rows * (piece + 1) // task.pieces
    for shard in range(ws.n_shards):
        start, end = range_of(ws, shard, task.built)[0], range_of(ws, shard, task.built)[1]
        low, high = start + max(first, 0), min(start + stop, end)
        if lists.has_short_cells:
            add_rows(ws, node.tree, low, high, pointer(lists.cells), histogram)
        else:
            add_rows(ws, node.tree, low, high, pointer_as(pointer(lists.cells), np.uint32), histogram)
        first, stop = first - (end - start), stop - (end - start)


@inner
def count_parts(ws: Workspace) -> int:
    """Return into how many runs of columns the search of each task is cut."""
    n_sparse_tasks = ws.state[0].n_sparse_tasks
    return (
        min(ceil_div(ITEMS_PER_THREAD * ws.n_threads, n_sparse_tasks), len(ws.lists.first_cells) - 1)
        if n_sparse_tasks
        else 0
    )


@inner
def search_node(ws: Workspace, index: int, first: int, stop: int, tally: Any) -> None:
    """Search the chosen columns from `first` to `stop` in the histogram of node `index`."""
    state, lists, tree_params, histogram = ws.state[0], ws.lists, ws.tree_params[0], cells_of(ws, index)
    node = ws.searched[index - state.frontier_start]
    draw_orders = pointer(ws.sparse_draw_orders[state.round, node.tree])
    scaled_params = scaled_params_of(ws, node.tree)
    order, first_cells = pointer(lists.order), pointer(lists.first_cells)
    for chosen in range(first, stop):
        column, start, end = order[chosen], first_cells[chosen], first_cells[chosen + 1]
        if draw_orders[column] >= 0:
            search_cells(
                histogram, start, end, column, draw_orders[column], tally, node, ws, scaled_params, tree_params
            )


@inner
def search_siblings(ws: Workspace, item: int, thread: int) -> None:
    """For one run of a task's columns, add up the pieces, subtract for the sibling, and search both nodes."""
    lists, n_parts, n_chosen = ws.lists, count_parts(ws), len(ws.lists.first_cells) - 1
    task, part = lists.tasks[item // n_parts], item % n_parts
    first, stop = n_chosen * part // n_parts, n_chosen * (part + 1) // n_parts
    built, start, end = cells_of(ws, task.built), lists.first_cells[first], lists.first_cells[stop]
    for spare in range(task.first_spare, task.first_spare + task.pieces - 1):
        piece = pointer(lists.slots[spare])
        for cell in range(start, end):
            built[cell] += piece[cell]
    if task.derived >= 0:
        derived = cells_of(ws, task.derived)
        for cell in range(start, end):
            derived[cell] -= built[cell]
    for node in (task.built, task.derived):
        if node >= 0 and is_searched(ws, node):
            search_node(ws, node, first, stop, ws.tallies[thread, node - ws.state[0].frontier_start])
