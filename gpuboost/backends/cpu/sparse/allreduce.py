"""Searches sparse columns in a distributed fit. `gpuboost.backends.allreduce_buffer` has the buffer's layout."""

import numpy as np

from gpuboost.backends.allreduce_buffer import sparse_windows
from gpuboost.backends.cpu.grow.workspace import Workspace, scaled_params_of
from gpuboost.backends.cpu.runtime.memory import pointer
from gpuboost.backends.cpu.runtime.reference import Reference
from gpuboost.backends.cpu.runtime.threads import run_each, run_spans
from gpuboost.backends.cpu.sparse.histogram_scan import search_cells
from gpuboost.comm.communicator import Communicator
from gpuboost.formulas.sparse import MARKS_AHEAD, prefetch_element
from gpuboost.utils.jit import entry


def allreduce_and_search(reference: Reference, starts: np.ndarray, comm: Communicator) -> None:
    """Build a level's sparse histograms, sum them over all workers and search them. Collective.

    The rows must have been marked, and the best candidates go to the tallies. `starts` is the round's row of
    `BufferLayout.sparse_starts`.
    """
    ws = reference.target
    n_nodes, n_threads = int(ws.state["n_nodes"][0] - ws.state["frontier_start"][0]), ws.n_threads
    local_rows = ws.searched["n_rows"][:n_nodes].copy()

    def search_window(first: int, stop: int, size: int) -> None:
        cells, places = np.zeros(size, np.int64), starts - starts[first] + 1
        cells[:n_nodes] = local_rows
        n_entries = ws.n_trees * len(ws.sparse.rows) // len(starts) + 1
        run_spans(
            lambda start, stop_column: fill(reference, cells, places, first + start, first + stop_column),
            stop - first,
            n_entries,
            n_threads,
        )
        comm.allreduce(cells)
        ws.searched["n_rows"][:n_nodes] = cells[:n_nodes]
        run_each(lambda thread: search(reference, cells, places, first, stop, thread), n_threads, n_threads)

    for window in sparse_windows(starts, n_nodes):
        search_window(*window)


@entry
def fill(ws: Workspace, cells: np.ndarray, places: np.ndarray, first: int, stop: int) -> None:
    """Add this worker's entries in sparse columns `first` to `stop` to the buffer `cells`.

    Column k begins at `places[k]` times the number of nodes.
    """
    state, sparse, step = ws.state[0], ws.sparse, ws.n_channels
    for index in range(first, stop):
        start, width = places[index] * (state.n_nodes - state.frontier_start), places[index + 1] - places[index]
        common, end = sparse.common_bins[index], sparse.starts[index + 1]
        for tree in range(ws.n_trees):
            marks = ws.marks[tree]
            for position in range(
                sparse.starts[index], end if ws.sparse_draw_orders[state.round, tree, index] >= 0 else 0
            ):
                prefetch_element(marks, sparse.rows[min(position + MARKS_AHEAD, end - 1)])
                mark, bin = marks[sparse.rows[position]], np.int64(sparse.bins[position])
                if mark.node >= state.first_mark:
                    cell = start + (mark.node - state.first_mark) * width + (bin - (bin > common)) * step
                    cells[cell] += np.int64(mark.g)
                    cells[cell + 1] += np.int64(mark.h)
                    cells[cell + step - 1] += step - 2  # counts the row if there is a third channel, else adds 0


@entry
def search(ws: Workspace, cells: np.ndarray, places: np.ndarray, first: int, stop: int, thread: int) -> None:
    """Search one thread's part of sparse columns `first` to `stop` in the summed buffer, for every node."""
    state, tree_params, n_threads, tallies = ws.state[0], ws.tree_params[0], ws.n_threads, ws.tallies[thread]
    n_nodes, totals = state.n_nodes - state.frontier_start, pointer(cells)
    for index in range(
        first + (stop - first) * thread // n_threads, first + (stop - first) * (thread + 1) // n_threads
    ):
        width = places[index + 1] - places[index]
        for position in range(n_nodes):
            node, start = ws.searched[position], places[index] * n_nodes + position * width
            draw_order, scaled_params = (
                ws.sparse_draw_orders[state.round, node.tree, index],
                scaled_params_of(ws, node.tree),
            )
            if draw_order >= 0:
                search_cells(
                    totals,
                    start,
                    start + width,
                    index,
                    draw_order,
                    tallies[position],
                    node,
                    ws,
                    scaled_params,
                    tree_params,
                )
