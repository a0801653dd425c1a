"""Builds a large node's histogram from joined columns, which `joined_layout` describes."""

import numpy as np

from gpuboost.backends.cpu.grow.gradients import grad_hess_of, large_row
from gpuboost.backends.cpu.grow.joined_layout import WORD_CELLS
from gpuboost.backends.cpu.grow.workspace import LARGE, TILE_WIDTH, WIDE_GROUP, Workspace, range_of, width_of
from gpuboost.backends.cpu.runtime.memory import Pointer, offset, pointer, pointer_as, prefetch
from gpuboost.backends.cpu.runtime.simd import LANES, add_two
from gpuboost.utils.jit import inner

JOINED_ROWS = 768  # fewer do not repay dividing the cells among the columns
AHEAD = 24  # rows between a prefetch and its use


@inner
def flush_cells(narrow: Pointer, sums: Pointer, n_cells: int) -> None:
    """Move the cells' packed sums to their pairs of floats."""
    for cell in range(n_cells):
        sums[2 * cell] += np.int32(narrow[cell] >> 32)
        sums[2 * cell + 1] += np.int32(narrow[cell])
        narrow[cell] = 0


@inner
def build_joined(ws: Workspace, thread: int, node: int, tile: int, span: tuple[int, int], wide: Pointer) -> None:
    """Write the wide histogram of a span of a node's rows."""
    tree, sums = ws.open_nodes[node].tree, pointer(ws.cell_sums[thread])
    rows, grad_hess, cells = pointer(ws.rows[tree]), grad_hess_of(ws, tree), pointer(ws.joined.cells[tile])
    width, row_step = ws.joined.widths[tile], ws.joined.cells.shape[2]
    columns = ws.joined.columns[tile * TILE_WIDTH : tile * TILE_WIDTH + width_of(ws, tile)]
    narrow, n_cells, spent = pointer(ws.narrow[thread]), np.int64(columns[-1].stop + WORD_CELLS), 0
    for cell in range(2 * n_cells):
        sums[cell] = 0.0

    first, last = span  # counted from the node's first row in the shard
    for shard in range(ws.n_shards):
        start, stop = range_of(ws, shard, node)[0], range_of(ws, shard, node)[1]
        for position in range(start + max(first, 0), min(start + last, stop)):
            row, coming = np.int64(rows[position]), rows[min(position + AHEAD, stop - 1)]
            prefetch(offset(cells, coming * row_step))
            prefetch(offset(cells, coming * row_step + width - 1))
            prefetch(offset(grad_hess, coming))
            packed, row_cells = grad_hess[row], offset(cells, row * row_step)
            if packed & LARGE:
                g, h = large_row(ws, tree, packed, row)
                for lane in range(width):
                    add_two(offset(sums, 2 * np.int64(row_cells[lane])), g, h)
                continue
            size = max(abs(packed >> 32), packed & (LARGE - 1))
            spent += size  # bounds every packed sum
            if spent >= LARGE:
                flush_cells(narrow, sums, n_cells)
                spent = size
            for lane in range(0, width, WORD_CELLS):
                word = pointer_as(offset(row_cells, lane), np.int64)[0]
                for part in range(WORD_CELLS):
                    narrow[(word >> 16 * part) & 0xFFFF] += packed
        first, last = first - (stop - start), last - (stop - start)
    flush_cells(narrow, sums, n_cells)

    # A column's outer bins hold many cells. With running totals, every bin is the difference of two.
    for lane in range(len(columns)):
        joined, column = columns[lane], ws.columns[ws.tiled[0, tile * TILE_WIDTH + lane]]
        if lane == 0 or joined.first != columns[lane - 1].first:
            for cell in range(joined.first + 1, joined.stop):
                add_two(offset(sums, 2 * cell), sums[2 * cell - 2], sums[2 * cell - 1])
        target = offset(wide, lane // LANES * WIDE_GROUP + lane % LANES)
        g = h = 0.0
        for bin in range(ws.group_bins[(tile * TILE_WIDTH + lane) // LANES]):
            cell = joined.stop - 1 if bin >= column.n_bins - 1 else joined.shift + bin
            cell = joined.first if bin < column.has_missing else cell
            target[2 * bin * LANES], target[(2 * bin + 1) * LANES] = sums[2 * cell] - g, sums[2 * cell + 1] - h
            g, h = sums[2 * cell], sums[2 * cell + 1]
