"""Searches a level's sparse columns, after its dense ones."""

from typing import Any

from numba import types
from numba.extending import overload

from gpuboost.backends.cpu.frontier import is_searched
from gpuboost.backends.cpu.gradients import large_row
from gpuboost.backends.cpu.memory import offset, pointer, prefetch
from gpuboost.backends.cpu.split import offer
from gpuboost.backends.cpu.workspace import ITEMS_PER_THREAD, LARGE, Workspace, range_of, rules_of
from gpuboost.formulas.sparse import begin_tally, prefetch_element, search_column
from gpuboost.jit import OPTIONS, inner

ITEM_ENTRIES = 1 << 20


@overload(prefetch_element, jit_options=OPTIONS | {"forceinline": True})
def _prefetch_element(array: Any, index: int) -> Any:
    def hint(array: Any, index: int) -> None:
        prefetch(offset(pointer(array), index))

    def pointer_hint(array: Any, index: int) -> None:
        prefetch(offset(array, index))

    return hint if isinstance(array, types.Array) else pointer_hint


@inner
def plan_marks(ws: Workspace) -> int:
    state = ws.state[0]
    state.first_mark += len(ws.searched)
    for own in range(state.n_nodes - state.frontier_start):
        node, searched = ws.open_nodes[state.frontier_start + own], ws.searched[own]
        searched.index, searched.tree = state.round_start + state.frontier_start + own, node.tree
        searched.g, searched.h, searched.n_rows = node.g, node.h, node.n_rows
        searched.score, searched.key = node.score, node.key
        for thread in range(len(ws.tallies)):
            begin_tally(ws.tallies[thread, own], searched)
    return len(ws.ranges)


@inner
def mark_rows(ws: Workspace, shard: int) -> None:
    state = ws.state[0]
    for index in range(state.frontier_start, state.n_nodes):
        if is_searched(ws, index):
            tree, span = ws.open_nodes[index].tree, range_of(ws, shard, index)
            rows, pairs, marks = pointer(ws.rows[tree]), pointer(ws.pairs[tree]), ws.marks[tree]
            for at in range(span[0], span[1]):
                pair, mark = pairs[rows[at]], marks[rows[at]]
                mark.node, mark.g, mark.h = (
                    state.first_mark + index - state.frontier_start,
                    pair >> 32,
                    pair & (LARGE - 1),
                )
                if pair & LARGE:
                    mark.g, mark.h = large_row(ws, tree, pair, int(rows[at]))


@inner
def count_column_items(ws: Workspace) -> int:
    wanted = max(ITEMS_PER_THREAD * len(ws.tallies), len(ws.sparse.rows) // ITEM_ENTRIES)
    return len(ws.margins) * min(wanted, len(ws.sparse.columns))


@inner
def search_columns(ws: Workspace, item: int, thread: int) -> None:
    state, sparse, controls = ws.state[0], ws.sparse, ws.controls[0]
    n_parts, n_columns = count_column_items(ws) // len(ws.margins), len(sparse.columns)
    tree, part = divmod(item, n_parts)
    ranks, marks, tallies = ws.sparse_ranks[state.round, tree], ws.marks[tree], ws.tallies[thread]
    for index in range(n_columns * part // n_parts, n_columns * (part + 1) // n_parts):
        if ranks[index] >= 0:
            search_column(
                sparse, index, ranks[index], marks, state.first_mark, tallies, ws, rules_of(ws, tree), controls
            )


@inner
def offer_tallies(ws: Workspace) -> None:
    state = ws.state[0]
    for own in range(state.n_nodes - state.frontier_start):
        for thread in range(len(ws.tallies)):
            tally = ws.tallies[thread, own]
            offer(ws, state.frontier_start + own, tally.score, tally.key, tally.left_g, tally.left_h)
