"""Builds a large node's histogram from joined columns, which `joined_layout` describes."""

import numpy as np

from gpuboost.backends.cpu.grow.gradients import grad_hess_of, large_row
from gpuboost.backends.cpu.grow.histogram.gather import gather_rows, list_block
from gpuboost.backends.cpu.grow.histogram.joined_layout import WORD_CELLS
from gpuboost.backends.cpu.grow.histogram.narrow import FULL_ROOM, is_light
from gpuboost.backends.cpu.grow.workspace import (
    BLOCK_ROWS,
    LARGE,
    PASS_WIDTH,
    TILE_WIDTH,
    WIDE_GROUP,
    Workspace,
    width_of,
)
from gpuboost.backends.cpu.runtime.memory import Pointer, offset, pointer, pointer_as
from gpuboost.backends.cpu.runtime.simd import LANES, add_two
from gpuboost.utils.jit import inner

JOINED_ROWS = 768  # fewer do not repay dividing the cells among the columns


@inner
def flush_cells(narrow: Pointer, sums: Pointer, n_cells: int) -> None:
    """Move the cells' packed sums to their pairs of floats."""
    for cell in range(n_cells):
        sums[2 * cell] += np.int32(narrow[cell] >> 32)
        sums[2 * cell + 1] += np.uint32(narrow[cell])
        narrow[cell] = 0


@inner
def add_cells(narrow: Pointer, cells: Pointer, grad_hess: Pointer, n_rows: int) -> None:
    """Make one pass: add gathered rows to their cells in four features, whose sums then stay in the fastest cache."""
    for row in range(n_rows):
        word, packed = pointer_as(offset(cells, row * PASS_WIDTH), np.int64)[0], grad_hess[row]
        for part in range(WORD_CELLS):
            narrow[(word >> 16 * part) & 0xFFFF] += packed


@inner
def sum_cells(ws: Workspace, thread: int, node: int, tile: int, span: tuple[int, int], n_cells: int) -> None:
    """Write the sums of a span of a node's rows to the thread's `cell_sums`."""
    tree, narrow, sums = ws.open_nodes[node].tree, pointer(ws.narrow[thread]), pointer(ws.cell_sums[thread])
    cells, width = ws.joined.cells[tile], ws.joined.widths[tile]
    row_cells, cell_bytes = cells.shape[1], pointer_as(pointer(cells), np.uint8)
    for cell in range(2 * n_cells):
        sums[cell] = 0.0
    shard, skip, room = np.int64(0), span[0], FULL_ROOM
    for first in range(span[0], span[1], BLOCK_ROWS):
        rows, n_left = pointer(ws.block_rows[thread]), min(BLOCK_ROWS, span[1] - first)
        shard, skip = list_block(ws, thread, node, shard, skip, n_left, np.int64(BLOCK_ROWS))
        while n_left:
            count, room = gather_rows(ws, thread, tree, cell_bytes, 2 * row_cells, rows, n_left, room, np.bool_(False))
            for byte in range(0, 2 * width, 2 * WORD_CELLS):
                gathered = offset(pointer(ws.block_bins[thread, byte // PASS_WIDTH]), byte % PASS_WIDTH)
                add_cells(narrow, gathered, pointer(ws.block_grad_hess[thread]), count)
            rows, n_left = offset(rows, count), n_left - count
            if n_left == 0:
                break
            row = np.int64(rows[0])
            packed = grad_hess_of(ws, tree)[row]
            if packed & LARGE:
                g, h = large_row(ws, tree, packed, row)
                for lane in range(width):
                    add_two(offset(sums, 2 * np.int64(cells[row, lane])), g, h)
                rows, n_left = offset(rows, 1), n_left - 1
            else:
                room = FULL_ROOM
                flush_cells(narrow, sums, 0 if is_light(narrow, n_cells) else n_cells)
    flush_cells(narrow, sums, n_cells)


@inner
def build_joined(ws: Workspace, thread: int, node: int, tile: int, span: tuple[int, int], wide: Pointer) -> None:
    """Write the wide histogram of a span of a node's rows."""
    columns = ws.joined.columns[tile * TILE_WIDTH : tile * TILE_WIDTH + width_of(ws, tile)]
    sums = pointer(ws.cell_sums[thread])
    sum_cells(ws, thread, node, tile, span, np.int64(columns[-1].stop + WORD_CELLS))

    # A column's outer bins hold many cells. With running totals, every bin is the difference of two.
    for lane in range(len(columns)):
        joined, column = columns[lane], ws.columns[ws.tiled[0, tile * TILE_WIDTH + lane]]
        if lane == 0 or joined.first != columns[lane - 1].first:
            g = h = 0.0
            for cell in range(np.int64(joined.first), np.int64(joined.stop)):
                g, h = g + sums[2 * cell], h + sums[2 * cell + 1]
                sums[2 * cell], sums[2 * cell + 1] = g, h
        target = offset(wide, lane // LANES * WIDE_GROUP + lane % LANES)
        g = h = 0.0
        for bin in range(ws.group_bins[(tile * TILE_WIDTH + lane) // LANES]):
            cell = joined.stop - 1 if bin >= column.n_bins - 1 else joined.shift + bin
            cell = joined.first if bin < column.has_missing else cell
            target[2 * bin * LANES], target[(2 * bin + 1) * LANES] = sums[2 * cell] - g, sums[2 * cell + 1] - h
            g, h = sums[2 * cell], sums[2 * cell + 1]
