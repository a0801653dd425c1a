"""Transposes a round's columns into *tiles*, so that a row's bins in 64 columns are one read from memory.

::

    bins[column][row]            tiles[tile][row][lane]
    a0 a1 a2 a3 ...              a0 b0 c0 ...
    b0 b1 b2 b3 ...      ->      a1 b1 c1 ...
    c0 c1 c2 c3 ...              a2 b2 c2 ...
"""

import numpy as np

from gpuboost.backends.cpu.grow.workspace import PASS_WIDTH, TILE_WIDTH, Workspace, tile_row_bytes, width_of
from gpuboost.backends.cpu.runtime.memory import offset, pointer
from gpuboost.backends.cpu.runtime.simd import LANES, transpose_bytes
from gpuboost.formulas.elementary import ceil_div
from gpuboost.utils.jit import inner

ITEM_ROWS = np.int64(1 << 12)


@inner
def plan_tiles(ws: Workspace) -> int:
    """Note where the round's columns lie, and return the number of items: 0 if the tiles already hold them."""
    state = ws.state[0]
    if state.tiles_are_current:
        return 0
    tiled = ws.tiled[state.round]
    state.tiles_are_current = len(tiled) == ws.n_tileable
    for lane in range(len(ws.tile_sources)):  # spare lanes repeat the last column, and are never searched
        ws.tile_sources[lane] = ws.columns[tiled[min(lane, len(tiled) - 1)]].place * ws.bins.shape[1]
    for lane, column in enumerate(tiled):
        group = lane // LANES
        ws.group_bins[group] = max(ws.columns[column].n_bins, ws.group_bins[group] if lane % LANES else 0)
    return len(ws.tiles) * ceil_div(ws.bins.shape[1], ITEM_ROWS)


@inner
def gather_tiles(ws: Workspace, item: int) -> None:
    """Fill `ITEM_ROWS` rows of one tile."""
    n_tiles, n_rows, _ = ws.tiles.shape
    tile, first = item % n_tiles, item // n_tiles * ITEM_ROWS
    width = width_of(ws, tile)
    row_bytes = tile_row_bytes(width)
    for lane in range(0, width, PASS_WIDTH):
        sources = offset(pointer(ws.tile_sources), tile * TILE_WIDTH + lane)
        target = offset(pointer(ws.tiles[tile]), lane)
        for row in range(first, min(first + ITEM_ROWS, n_rows), 16):
            transpose_bytes(offset(target, row * row_bytes), row_bytes, offset(pointer(ws.bins), row), sources)
