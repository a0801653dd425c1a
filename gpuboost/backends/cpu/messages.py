"""Moves wide histograms into messages and back. `gpuboost/backends/messages.py` has the layout."""

import numpy as np

from gpuboost.backends.cpu.memory import Pointer, offset, pointer
from gpuboost.backends.cpu.simd import LANES
from gpuboost.backends.cpu.workspace import Workspace
from gpuboost.jit import inner


@inner
def column_cells(ws: Workspace, task: int, position: int) -> tuple[Pointer, int]:
    """Where one column of a task's message begins, and how many bins it has."""
    state = ws.state[0]
    starts = pointer(ws.message_starts[state.round, ws.open_nodes[ws.tasks[task].built].tree])
    start = (task - state.first_task) * ws.message_sizes[state.round] + starts[position]
    return offset(pointer(ws.messages), start), (starts[position + 1] - starts[position]) // ws.n_channels


@inner
def move_group(ws: Workspace, task: int, group: int, wide: Pointer) -> None:
    """Write a group into a task's message, or when receiving, the message's bins into the group."""
    state, step = ws.state[0], ws.n_channels
    is_receiving, is_counting = state.is_receiving, state.is_counting
    for position in range(group * LANES, min((group + 1) * LANES, ws.tiled.shape[1])):
        cells, n_bins = column_cells(ws, task, position)
        for channel in range(is_counting, 2):  # rows are counted in the place of h, and sent after it
            sent, kept = offset(cells, channel + is_counting), offset(wide, channel * LANES + position % LANES)
            for bin in range(n_bins):
                if is_receiving:
                    kept[bin * 2 * LANES] = sent[bin * step]
                else:
                    sent[bin * step] = np.int64(kept[bin * 2 * LANES])
