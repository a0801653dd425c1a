"""Copies wide histograms into the all-reduce buffer and back. `gpuboost.backends.allreduce_buffer` has its layout."""

import numpy as np

from gpuboost.backends.cpu.grow.workspace import Workspace
from gpuboost.backends.cpu.runtime.memory import Pointer, offset, pointer
from gpuboost.backends.cpu.runtime.simd import LANES
from gpuboost.utils.jit import inner


@inner
def column_cells(ws: Workspace, task: int, position: int) -> tuple[Pointer, int]:
    """Return where one tiled column of a task's histogram begins in the buffer, and its number of bins."""
    state = ws.state[0]
    starts = pointer(ws.buffer_starts[state.round, ws.open_nodes[ws.tasks[task].built].tree])
    start = (task - state.first_task) * ws.buffer_sizes[state.round] + starts[position]
    return offset(pointer(ws.buffer), start), (starts[position + 1] - starts[position]) // ws.n_channels


@inner
def pack_group(ws: Workspace, task: int, group: int, wide: Pointer) -> None:
    """Write a wide group into the buffer: its g and h, or its row counts while rows are counted."""
    step, is_counting = ws.n_channels, ws.state[0].is_counting
    for position in range(group * LANES, min((group + 1) * LANES, ws.tiled.shape[1])):
        cells, n_bins = column_cells(ws, task, position)
        lane = offset(wide, position % LANES)
        for bin in range(n_bins):
            if not is_counting:
                cells[bin * step] = np.int64(lane[bin * 2 * LANES])
            cells[bin * step + 1 + is_counting] = np.int64(lane[(bin * 2 + 1) * LANES])


@inner
def unpack_group(ws: Workspace, task: int, group: int, wide: Pointer) -> None:
    """Read a wide group from the buffer. While rows are counted, their counts take the place of h."""
    step, is_counting = ws.n_channels, ws.state[0].is_counting
    for position in range(group * LANES, (group + 1) * LANES):
        cells, n_bins = column_cells(ws, task, min(position, ws.tiled.shape[1] - 1))
        n_bins = n_bins if position < ws.tiled.shape[1] else 0  # spare lanes are cleared
        lane = offset(wide, position % LANES)
        for bin in range(n_bins):
            lane[bin * 2 * LANES], lane[(bin * 2 + 1) * LANES] = cells[bin * step], cells[bin * step + 1 + is_counting]
        for bin in range(n_bins, ws.group_bins[group]):
            lane[bin * 2 * LANES] = lane[(bin * 2 + 1) * LANES] = 0
