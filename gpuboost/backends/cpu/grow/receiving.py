"""Searches the histograms that an all-reduce has summed over all workers.

This is a C function of its own, so that a fit in one process never compiles it.
"""

import functools
from typing import Any

import numpy as np
from numba import types

from gpuboost.backends.cpu.grow.allreduce import column_cells, unpack_group
from gpuboost.backends.cpu.grow.frontier import start_search
from gpuboost.backends.cpu.grow.histogram.build import finish_siblings, home_of, is_used, subtract
from gpuboost.backends.cpu.grow.program import PLANNING
from gpuboost.backends.cpu.grow.workspace import TILE_GROUPS, Workspace, scaled_params_of, tree_node
from gpuboost.formulas.growth import start_leaf
from gpuboost.utils.jit import c_function, inner


@inner
def receive_roots(ws: Workspace) -> None:
    """Give the window's roots the sums of all workers' rows."""
    for tree in range(ws.state[0].first_task, ws.state[0].stop_task):
        cells, n_bins = column_cells(ws, tree, np.int64(0))
        g = h = 0.0
        for bin in range(n_bins):
            g, h = g + cells[bin * ws.n_channels], h + cells[bin * ws.n_channels + 1]
        start_leaf(tree_node(ws, tree), g, h, scaled_params_of(ws, tree))
        start_search(ws, tree, g, h)


@functools.cache
def compile_receive(workspace_type: Any) -> Any:
    """Compile the C function for `Step.RECEIVE` and `Step.RECEIVE_COUNTS`.

    An item unpacks and searches one group of one task. The item `PLANNING` runs `receive_roots`.
    """

    def receive(ws: Workspace, item: int, thread: int) -> None:
        if item == PLANNING:
            receive_roots(ws)
            return
        index, group = ws.state[0].first_task + item // len(ws.group_bins), item % len(ws.group_bins)
        task = ws.tasks[index]
        if not is_used(ws, ws.open_nodes[task.built].tree, group // TILE_GROUPS):
            return
        built = home_of(ws, thread, task.built, group)
        unpack_group(ws, index, group, built)
        if 0 <= task.derived < task.built:
            subtract(home_of(ws, thread, task.derived, group), built, built, ws.group_bins[group])
        finish_siblings(ws, thread, index, group, built)

    return c_function(receive, types.void(workspace_type, types.int64, types.int64))
