"""Builds histograms a tile at a time, and has each searched while it is still in the cache.

A *block* of a node's rows is first gathered from the table, and then added in *passes* of 16 columns, whose narrow
histogram fits the fastest cache; `narrow` draws it. A node of few rows would leave most bins empty, so its bins are
replaced by their ranks among those rows, which gives the same splits from a short histogram.

In a distributed fit a worker sends each histogram instead, and searches the totals that it receives. It keeps both in
slots, so it can build whichever sibling has fewer of its own rows.
"""

from typing import Any

import numpy as np

from gpuboost.backends.cpu.grow.allreduce import pack_group
from gpuboost.backends.cpu.grow.gradients import grad_hess_of, large_row
from gpuboost.backends.cpu.grow.histogram.gather import fetch_rows, gather_rows, list_block
from gpuboost.backends.cpu.grow.histogram.joined import JOINED_ROWS, build_joined
from gpuboost.backends.cpu.grow.histogram.narrow import FULL_ROOM, add_rows, flush_group, is_light, transpose_group
from gpuboost.backends.cpu.grow.split import search_group
from gpuboost.backends.cpu.grow.workspace import (
    LARGE,
    NARROW_COLUMN,
    NARROW_GROUP,
    PASS_WIDTH,
    RANKED_ROWS,
    TILE_GROUPS,
    TILE_WIDTH,
    WIDE_GROUP,
    Workspace,
    tile_row_bytes,
    width_of,
)
from gpuboost.backends.cpu.runtime.memory import Pointer, offset, pointer, pointer_as
from gpuboost.backends.cpu.runtime.simd import LANES, load, rank_bytes, store
from gpuboost.formulas.elementary import ceil_div
from gpuboost.utils.jit import inlined, inner

BINS_PER_RANK = 3  # ranking pays if it makes a histogram this many times shorter


@inlined
def make_passes(
    ws: Workspace, thread: int, tree: int, tile: int, first_column: int, n_rows: int, n_fetched: int, n_listed: int
) -> int:
    """Add gathered rows to a tile's narrow histogram from `first_column` on.

    Meanwhile it prefetches the thread's `block_rows[n_fetched:n_listed]`, and returns how far it came.
    """
    bins, width, listed = pointer(ws.tiles[tile]), width_of(ws, tile), pointer(ws.block_rows[thread])
    grad_hess, n_passes = pointer(ws.block_grad_hess[thread]), max((width - 1) // PASS_WIDTH, 1)
    burst_fetches = ceil_div(ws.burst_size, n_passes) if ws.burst_size < ws.block_size else 0
    for column in range(first_column, width, PASS_WIDTH):
        gathered = pointer(ws.block_bins[thread, column // PASS_WIDTH])
        narrow = offset(pointer(ws.narrow[thread]), column * NARROW_COLUMN)
        for start in range(0, n_rows, ws.burst_size):
            size = min(ws.burst_size, n_rows - start)
            add_rows(narrow, offset(gathered, start * PASS_WIDTH), offset(grad_hess, start), size, width - column)
            stop = min(n_fetched + burst_fetches, n_listed)
            fetch_rows(ws, tree, bins, width, listed, n_fetched, stop)
            n_fetched = stop
    return n_fetched


@inner
def accumulate(ws: Workspace, thread: int, node: int, tile: int, span: tuple[int, int], wide: Pointer) -> Any:
    """Add a span of a node's rows to the thread's narrow histogram, unless one block holds them all.

    Returns the number of rows that wait in the block, and whether any were flushed to `wide`.
    """
    tree, narrow, width = ws.open_nodes[node].tree, pointer(ws.narrow[thread]), width_of(ws, tile)
    bins = pointer(ws.tiles[tile])
    shard, skip, adds = np.int64(0), span[0], span[1] - span[0] > RANKED_ROWS
    room, wide_is_started = FULL_ROOM, False
    for first in range(span[0], span[1], ws.block_size):
        shard, skip = list_block(ws, thread, node, shard, skip, span[1] - first, ws.block_size)
        rows, n_listed = pointer(ws.block_rows[thread]), min(2 * ws.block_size, span[1] - first)
        n_left, n_fetched = min(ws.block_size, n_listed), ws.block_size
        while n_left:
            count, room = gather_rows(ws, thread, tree, bins, width, rows, n_left, room, adds)
            if count == span[1] - span[0]:
                return count, wide_is_started
            n_fetched = make_passes(ws, thread, tree, tile, PASS_WIDTH * adds, count, n_fetched, n_listed)
            rows, n_left = offset(rows, count), n_left - count
            if n_left == 0:
                break
            row = np.int64(rows[0])
            packed = grad_hess_of(ws, tree)[row]
            if not (packed & LARGE and wide_is_started):
                for index in range(ceil_div(width, LANES)):
                    source, target = offset(narrow, index * NARROW_GROUP), offset(wide, index * WIDE_GROUP)
                    n_bins = ws.group_bins[tile * TILE_GROUPS + index]
                    if not (wide_is_started and is_light(source, np.int64(NARROW_GROUP))):
                        flush_group(source, target, n_bins, wide_is_started)
                room, wide_is_started = FULL_ROOM, True
            if packed & LARGE:
                g, h = large_row(ws, tree, packed, row)
                row_bins = offset(bins, row * tile_row_bytes(width))
                for lane in range(width):
                    cell = lane // LANES * WIDE_GROUP + np.int64(row_bins[lane]) * 2 * LANES + lane % LANES
                    wide[cell] += g
                    wide[cell + LANES] += h
                rows, n_left = offset(rows, 1), n_left - 1
    return 0, wide_is_started


@inner
def add_waiting(ws: Workspace, thread: int, group: int, n_rows: int, may_rank: bool) -> int:
    """Add the block's rows to the thread's first two narrow groups, for the pass that begins with `group`.

    Returns `n_rows` if it added their ranks in place of their bins, and otherwise 0.
    """
    bins = pointer(ws.block_bins[thread, group % TILE_GROUPS * LANES // PASS_WIDTH])
    n_bins = max(ws.group_bins[group], ws.group_bins[min(group + 1, len(ws.group_bins) - 1)])
    n_ranked = n_rows if may_rank and n_rows <= RANKED_ROWS and n_rows * BINS_PER_RANK < n_bins else 0
    ranks = pointer(ws.block_ranks[thread])
    for first in range(0, n_ranked, LANES):
        rank_bytes(ranks, bins, n_rows, first)
    narrow, width = pointer(ws.narrow[thread]), ws.tiled.shape[1] - group * LANES
    add_rows(narrow, ranks if n_ranked else bins, pointer(ws.block_grad_hess[thread]), n_rows, width)
    return n_ranked


@inner
def home_of(ws: Workspace, thread: int, node: int, group: int) -> Pointer:
    """Return where a node's wide histogram goes from this group on: its slot, or else the thread's scratch."""
    state, slot = ws.state[0], ws.open_nodes[node].slot
    return pointer(ws.slots[state.is_receiving, state.is_counting, slot, group] if slot >= 0 else ws.wide[thread])


@inner
def subtract(whole: Pointer, part: Pointer, rest: Pointer, n_bins: int) -> None:
    """Set the wide group `rest` to `whole - part`. It may be either of them."""
    for cell in range(0, n_bins * 2 * LANES, LANES):
        store(rest, cell, load(whole, cell) - load(part, cell))


@inner
def finish_siblings(ws: Workspace, thread: int, index: int, group: int, built: Pointer) -> None:
    """Search the finished wide group of task `index`, or pack it for the all-reduce.

    If the task has a derived sibling, the parent's group is first turned into the sibling's by subtraction, in place.
    """
    task = ws.tasks[index]
    left = built  # the histogram of the left sibling, which is the one to send
    is_sending = ws.is_distributed and not ws.state[0].is_receiving
    if not is_sending:
        search_group(ws, thread, task.built, group, built, np.int64(0))
    if task.derived >= 0:
        derived = home_of(ws, thread, task.derived, group)
        subtract(derived, built, derived, ws.group_bins[group])
        left = derived if task.derived < task.built else built
        if not is_sending:
            search_group(ws, thread, task.derived, group, derived, np.int64(0))
    if is_sending:
        pack_group(ws, index, group, left)


@inner
def is_used(ws: Workspace, tree: int, tile: int) -> bool:
    """Return whether a tree drew any column of a tile."""
    draw_orders = ws.draw_orders[ws.state[0].round, tree]
    for position in range(tile * TILE_WIDTH, tile * TILE_WIDTH + width_of(ws, tile)):
        if draw_orders[position] >= 0:
            return True
    return ws.is_distributed and tile == 0  # the first column is always sent


@inner
def build(ws: Workspace, item: int, thread: int) -> None:
    """Build one tile's histogram from one piece of a task's rows. If it is the only piece, finish it too."""
    tile, listed = divmod(item, ws.state[0].n_pieces)  # by tile, so that a thread keeps the same ones
    owner, piece = np.int64(ws.pieces[listed, 0]), np.int64(ws.pieces[listed, 1])
    task = ws.tasks[owner]
    node = ws.open_nodes[task.built]
    if not is_used(ws, node.tree, tile):
        return
    is_whole = task.pieces == 1
    if is_whole:
        wide = home_of(ws, thread, task.built, tile * TILE_GROUPS)
    else:
        wide = pointer(ws.partials[task.first_partial + tile * task.pieces + piece])

    span = node.n_rows * piece // task.pieces, node.n_rows * (piece + 1) // task.pieces
    if ws.joined.widths[tile] and span[1] - span[0] >= JOINED_ROWS:
        build_joined(ws, thread, task.built, tile, span, wide)
        n_waiting, wide_is_started = 0, True
    else:
        n_waiting, wide_is_started = accumulate(ws, thread, task.built, tile, span, wide)
    stays_narrow = is_whole and not wide_is_started and node.h < LARGE and node.slot < 0 and task.derived < 0
    stays_narrow &= not ws.is_distributed
    n_ranked = np.int64(0)
    for index in range(ceil_div(width_of(ws, tile), LANES)):
        group, place = tile * TILE_GROUPS + index, index
        if n_waiting:  # each pass is finished before the next, so all use the same memory
            place = index % (PASS_WIDTH // LANES)
            if place == 0 and (index or n_waiting <= RANKED_ROWS):  # or else it was made while gathering
                n_ranked = add_waiting(ws, thread, group, n_waiting, stays_narrow and len(ws.limits) == 0)
        narrow = offset(pointer(ws.narrow[thread]), place * NARROW_GROUP)
        if stays_narrow:
            sums = pointer_as(wide, np.int32)
            transpose_group(narrow, sums, n_ranked + 1 if n_ranked else ws.group_bins[group])
            search_group(ws, thread, task.built, group, sums, n_ranked)
        else:
            flush_group(narrow, offset(wide, index * WIDE_GROUP), ws.group_bins[group], wide_is_started)
            if is_whole:
                finish_siblings(ws, thread, owner, group, offset(wide, index * WIDE_GROUP))


@inner
def merge(ws: Workspace, item: int, thread: int) -> None:
    """Add up the pieces of one group of a large node, and search it."""
    index, group = divmod(item, len(ws.group_bins))
    task = ws.tasks[ws.cut_tasks[index]]
    if not is_used(ws, ws.open_nodes[task.built].tree, group // TILE_GROUPS):
        return
    total = home_of(ws, thread, task.built, group)
    for piece in range(task.pieces):
        part = pointer(
            ws.partials[task.first_partial + group // TILE_GROUPS * task.pieces + piece, group % TILE_GROUPS]
        )
        for cell in range(0, ws.group_bins[group] * 2 * LANES, LANES):
            store(total, cell, load(total, cell) + load(part, cell) if piece else load(part, cell))
    finish_siblings(ws, thread, ws.cut_tasks[index], group, total)
