"""Copies a *block* of a node's rows from where they lie in the table to a thread's scratch, for passes to read.

The passes read only the cache. So if a tile is too large for that, they go in *bursts* of a few rows, and prefetch
some of the next block after each. Memory and arithmetic then take their time side by side.
"""

import numpy as np

from gpuboost.backends.cpu.grow.gradients import grad_hess_of
from gpuboost.backends.cpu.grow.histogram.narrow import Room, add_row
from gpuboost.backends.cpu.grow.workspace import (
    PASS_BYTES,
    PASS_WIDTH,
    TILE_WIDTH,
    Workspace,
    range_of,
    tile_row_bytes,
)
from gpuboost.backends.cpu.runtime.memory import Pointer, copy_bytes, offset, pointer, prefetch
from gpuboost.utils.jit import inlined, inner

AHEAD = 24  # rows between a prefetch and its use


@inlined
def fetch_rows(ws: Workspace, tree: int, bins: Pointer, width: int, rows: Pointer, start: int, stop: int) -> None:
    """Prefetch the bins and gradients of `rows[start:stop]`."""
    grad_hess, row_bytes = grad_hess_of(ws, tree), tile_row_bytes(width)
    for position in range(start, stop):
        prefetch(offset(bins, rows[position] * row_bytes))
        prefetch(offset(grad_hess, rows[position]))


@inlined
def read_rows(
    ws: Workspace,
    thread: int,
    tree: int,
    bins: Pointer,
    rows: Pointer,
    n_rows: int,
    room: Room,
    n_added: int,
    width: int,
) -> tuple[int, Room]:
    """Do the work of `gather_rows`: add the first `n_added` columns, and copy the others to the block."""
    grad_hess, narrow = grad_hess_of(ws, tree), pointer(ws.narrow[thread])
    block_grad_hess, block_bins = pointer(ws.block_grad_hess[thread]), pointer(ws.block_bins[thread])
    row_bytes = tile_row_bytes(width)
    room_g, room_h = room
    for position in range(n_rows):
        coming, row = np.int64(rows[position + AHEAD]), np.int64(rows[position])
        prefetch(offset(bins, coming * row_bytes))
        prefetch(offset(grad_hess, coming))
        packed, row_bins = grad_hess[row], offset(bins, row * row_bytes)
        # The mark of a large row is its Hessian's sign bit, which makes `h` larger than any room.
        g, h = np.uint64(abs(packed >> 32)), np.uint64(np.int64(np.int32(packed)))
        if h > room_h or g > room_g:
            return position, (room_g, room_h)
        room_g, room_h = room_g - g, room_h - h
        if n_added < width:
            block_grad_hess[position] = packed
        for part in range(TILE_WIDTH // PASS_WIDTH):
            if n_added <= part * PASS_WIDTH < width:
                target = offset(block_bins, part * PASS_BYTES + position * PASS_WIDTH)
                copy_bytes(target, offset(row_bins, part * PASS_WIDTH), PASS_WIDTH)
        add_row(narrow, row_bins, packed, n_added)
    return n_rows, (room_g, room_h)


@inner
def gather_rows(
    ws: Workspace, thread: int, tree: int, bins: Pointer, width: int, rows: Pointer, n_rows: int, room: Room, adds: bool
) -> tuple[int, Room]:
    """Copy rows' gradients and bins to the thread's block, up to a row that is large or might overflow a narrow sum.

    `bins` is a tile whose rows have `width` bytes. If `adds`, it makes the first pass too, which fills the time that it
    waits for memory. Returns how many rows it took, and the room that is left.
    """
    fetch_rows(ws, tree, bins, width, rows, np.int64(0), min(AHEAD, n_rows))
    # Each case gets a loop of its own, which tests less and fits the processor's registers.
    if not adds:
        return read_rows(ws, thread, tree, bins, rows, n_rows, room, np.int64(0), width)
    if 0 < width <= PASS_WIDTH:
        return read_rows(ws, thread, tree, bins, rows, n_rows, room, width, width)
    if width <= 2 * PASS_WIDTH:
        return read_rows(ws, thread, tree, bins, rows, n_rows, room, np.int64(PASS_WIDTH), np.int64(2 * PASS_WIDTH))
    return read_rows(ws, thread, tree, bins, rows, n_rows, room, np.int64(PASS_WIDTH), np.int64(TILE_WIDTH))


@inner
def list_block(ws: Workspace, thread: int, node: int, shard: int, skip: int, n_left: int, size: int) -> tuple[int, int]:
    """Copy the rows of a node's next two blocks of `size` to the thread's `block_rows`, but at most `n_left`.

    It begins `skip` rows after the node's first in `shard`, and returns the `shard` and `skip` of the second block. The
    last row is repeated after the end, for prefetches to read.
    """
    rows, block = pointer(ws.rows[ws.open_nodes[node].tree]), pointer(ws.block_rows[thread])
    n_wanted, n_copied, second = min(n_left, 2 * size), 0, (shard, skip)
    while n_copied < n_wanted:
        start, stop = range_of(ws, shard, node)[0] + skip, range_of(ws, shard, node)[1]
        if n_copied <= size:
            second = shard, skip + size - n_copied
        count = max(min(stop - start, n_wanted - n_copied), 0)
        copy_bytes(offset(block, n_copied), offset(rows, start), 4 * count)
        n_copied += count
        shard, skip = shard + 1, max(start - stop, 0)
    for position in range(n_copied, n_copied + AHEAD):
        block[position] = block[n_copied - 1]
    return second
