"""The steps that search a level's sparse columns and pre-sorted features, after its dense columns.

Each thread keeps its own best candidate for each node in a `TALLY`, and the last step offers those to the nodes. These
steps are a C function of their own, so that a dense fit never compiles them.
"""

import functools
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from gpuboost.backends.cpu.grow.frontier import is_searched
from gpuboost.backends.cpu.grow.gradients import row_terms
from gpuboost.backends.cpu.grow.program import PLANNING, Step
from gpuboost.backends.cpu.grow.split import offer
from gpuboost.backends.cpu.grow.workspace import ITEMS_PER_THREAD, Workspace, range_of, scaled_params_of
from gpuboost.backends.cpu.runtime.memory import offset, pointer, prefetch
from gpuboost.backends.cpu.sparse import histograms as sparse_histograms
from gpuboost.backends.cpu.sparse.presorted import scan_presorted
from gpuboost.formulas.sparse import begin_tally, prefetch_element, search_column
from gpuboost.utils.jit import OPTIONS, c_function, inner

ITEM_ENTRIES = 1 << 20  # about the most entries that one item scans


@overload(prefetch_element, jit_options=OPTIONS | {"forceinline": True})
def _prefetch_element(array: Any, index: int) -> Any:
    def hint(array: Any, index: int) -> None:
        prefetch(offset(pointer(array), index))

    def pointer_hint(array: Any, index: int) -> None:
        prefetch(offset(array, index))

    return hint if isinstance(array, types.Array) else pointer_hint


@inner
def count_scanned(ws: Workspace) -> int:
    """Return how many sparse columns the level scans. They are the last ones in `lists.order`."""
    return len(ws.lists.order) - (len(ws.lists.first_cells) - 1 if ws.state[0].n_sparse_tasks else 0)


@inner
def open_tallies(ws: Workspace) -> None:
    """Copy the frontier to `ws.searched`, and start every thread's tallies from each node's best candidate."""
    state = ws.state[0]
    state.first_mark += len(ws.searched)
    for position in range(state.n_nodes - state.frontier_start):
        node, searched = ws.open_nodes[state.frontier_start + position], ws.searched[position]
        searched.index, searched.tree = state.round_start + state.frontier_start + position, node.tree
        searched.g, searched.h, searched.n_rows = node.g, node.h, node.n_rows
        searched.score, searched.key = node.score, node.key
        for thread in range(ws.n_threads):
            begin_tally(ws.tallies[thread, position], searched)


@inner
def mark_rows(ws: Workspace, shard: int) -> None:
    """Write a `MARK` for each of a shard's rows that is in a node to search."""
    state = ws.state[0]
    for index in range(state.frontier_start, state.n_nodes):
        if ws.open_nodes[index].n_rows and is_searched(ws, index):
            tree, span = ws.open_nodes[index].tree, range_of(ws, shard, index)
            rows = pointer(ws.rows[tree])
            grad_hess = pointer(ws.grad_hess[tree])
            marks = ws.marks[tree]
            for position in range(span[0], span[1]):
                mark = marks[rows[position]]
                mark.node = state.first_mark + index - state.frontier_start
                mark.g, mark.h = row_terms(ws, tree, grad_hess[rows[position]], np.int64(rows[position]))


@inner
def count_scan_parts(ws: Workspace) -> int:
    """Return the number of scanning items for a tree: runs of sparse columns, and each pre-sorted feature."""
    n_parts = min(max(ITEMS_PER_THREAD * ws.n_threads, len(ws.sparse.rows) // ITEM_ENTRIES), count_scanned(ws))
    return n_parts + len(ws.presorted)


@inner
def scan_columns(ws: Workspace, item: int, thread: int) -> None:
    """Scan one run of sparse columns, or one pre-sorted feature, for all nodes of one tree."""
    state, sparse, tree_params = ws.state[0], ws.sparse, ws.tree_params[0]
    n_parts = count_scan_parts(ws) - len(ws.presorted)
    n_columns = count_scanned(ws)
    n_sparse = len(sparse.columns)
    tree, part = divmod(item, count_scan_parts(ws))
    draw_orders, marks, tallies = ws.sparse_draw_orders[state.round, tree], ws.marks[tree], ws.tallies[thread]
    scaled_params = scaled_params_of(ws, tree)
    scan = part - n_parts  # which pre-sorted feature, if it is not negative
    if scan >= 0:
        if draw_orders[n_sparse + scan] >= 0:
            scan_presorted(
                ws.presorted[scan],
                draw_orders[n_sparse + scan],
                marks,
                state.first_mark,
                tallies,
                ws,
                scaled_params,
                tree_params,
            )
        return
    for position in range(n_columns * part // n_parts, n_columns * (part + 1) // n_parts):
        index = ws.lists.order[n_sparse - n_columns + position]
        if draw_orders[index] >= 0:
            search_column(
                sparse, index, draw_orders[index], marks, state.first_mark, tallies, ws, scaled_params, tree_params
            )


@inner
def offer_tallies(ws: Workspace) -> None:
    """Offer every thread's best candidates to the nodes."""
    state = ws.state[0]
    for position in range(state.n_nodes - state.frontier_start):
        for thread in range(ws.n_threads):
            tally = ws.tallies[thread, position]
            offer(ws, state.frontier_start + position, tally.score, tally.key, tally.left_g, tally.left_h)


@inner
def plan(ws: Workspace, step: int) -> int:
    """Do the serial part of a sparse step, and return its number of items."""
    n_items = 0
    if step == Step.SPARSE_BUILD:
        open_tallies(ws)
        n_items = sparse_histograms.plan_filling(ws)
    elif step == Step.SPARSE_MARK:
        n_items = ws.n_shards if count_scan_parts(ws) else 0
    elif step == Step.SPARSE_SEARCH:
        n_items = ws.n_trees * count_scan_parts(ws) + ws.state[0].n_sparse_tasks * sparse_histograms.count_parts(ws)
    elif step == Step.SPARSE_OFFER:
        offer_tallies(ws)
    return n_items


@functools.cache
def compile_steps(workspace_type: Any) -> Any:
    """Compile the C function that runs one item of a sparse step.

    Given the item `PLANNING`, it plans the step instead, and leaves the number of items in `n_sparse_items`.
    """

    def run_step(ws: Workspace, step: int, item: int, thread: int) -> None:
        if item == PLANNING:
            ws.state[0].n_sparse_items = plan(ws, step)
        elif step == Step.SPARSE_BUILD:
            sparse_histograms.fill(ws, item)
        elif step == Step.SPARSE_MARK:
            mark_rows(ws, item)
        elif step == Step.SPARSE_SEARCH:
            n_scans = ws.n_trees * count_scan_parts(ws)  # these items come first
            if item < n_scans:
                scan_columns(ws, item, thread)
            else:
                sparse_histograms.search_siblings(ws, item - n_scans, thread)

    return c_function(run_step, types.void(workspace_type, types.int64, types.int64, types.int64))
