"""The memory of one fit on the CPU.

Rows are divided into shards small enough for a core's cache. Each shard keeps its rows grouped by node, in ascending
order, so partitioning needs no atomics and a node's rows are one range in each shard.

A histogram is made of groups of 8 columns. Rows are added to a *narrow* one, `int64[bin][lane]`, whose high and low
halves are 32-bit sums of gradients and Hessians. Before those can overflow they are flushed to a *wide* one,
`float64[bin][g|h][lane]`.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.allreduce_buffer import count_channels, measure_window
from gpuboost.backends.cpu.runtime.memory import CACHE_LINE, Pointer, aligned, pointer
from gpuboost.backends.cpu.runtime.simd import LANES
from gpuboost.backends.cpu.sparse.histogram_layout import plan_cells
from gpuboost.backends.cpu.sparse.presorted import presort_rows
from gpuboost.backends.cpu.sparse.row_lists import RowLists, list_by_row
from gpuboost.backends.job import Job
from gpuboost.backends.sparse_columns import SparseColumns
from gpuboost.formulas.cuts import MAX_BINS
from gpuboost.formulas.fixed_point import N_EXPONENTS
from gpuboost.formulas.records import MARK, SCALED_PARAMS, SEARCHED, TALLY, TREE_NODE, record
from gpuboost.utils.jit import inlined

PASS_WIDTH = 16  # features that one pass over the rows adds; their narrow histogram fills a 32 KB cache
TILE_WIDTH = 32
TILE_GROUPS = TILE_WIDTH // LANES
NARROW_GROUP = MAX_BINS * LANES
WIDE_GROUP = 2 * NARROW_GROUP
BLOCK_ROWS = 2048
SHARD_ROWS = 1 << 15
SLOT_ROWS = 1536  # below this, building both children costs less than keeping the parent and subtracting
ITEMS_PER_THREAD = 8
CHUNK_BINS = 16  # the search bounds the scores of this many bins at once
N_CHUNKS = MAX_BINS // CHUNK_BINS
COUNT_COPIES = 4  # neighbouring rows count their exponents apart, so that they do not wait for each other
PLANNING = -1  # in place of an item, asks the C function of a step for its serial part
LARGE = 1 << 31  # marks a row whose values do not fit 32 bits, and whose pair therefore stays float32


# A node of the current round, with its best candidate so far.
OPEN_NODE = record("tree n_rows slot is_final key kept_at", "g h score left_g left_h")
# A histogram to build from rows, in `pieces` for each tile, and its sibling if that comes by subtraction.
TASK = record("built derived pieces first_item first_partial")
# A tree node as a walk needs it. A leaf steps to itself.
# `bins` is where a dense column starts, or the bitwise inverse of a sparse one's index.
STEP = np.dtype({"names": ["bins", "left", "lowest", "span"], "formats": ["i8", "u4", "u1", "u1"], "itemsize": 16})
STATE = record(
    "step round n_rounds first_round level diverged tiles_are_current is_counting is_receiving "
    "round_start n_nodes parents_start frontier_start n_tasks first_task stop_task n_free_slots n_slices "
    "first_mark n_families n_sparse_items"
)


class Workspace(NamedTuple):
    bins: np.ndarray  # uint8 (n_dense, padded rows)
    sparse: SparseColumns
    lists: RowLists
    presorted: np.ndarray  # SORTED_ROW (n_chains, n_rows)
    n_tileable: int
    sparse_steps: int  # the address of their function, if the job scans
    labels: np.ndarray  # float64 (1 or n_trees, n_rows)
    weights: np.ndarray  # float32 (n_rows,), or empty
    columns: np.ndarray
    groups: np.ndarray
    tree_params: np.ndarray
    derivatives: int  # the address of the objective's block function
    settings: np.ndarray
    shard_rows: int
    draws_rows: bool
    undoes_splits: bool
    ring_mask: int  # what only two levels need is kept at `node & ring_mask`
    is_shared: bool
    receive: int  # the address of the function that searches totals, if shared
    row_ids: np.ndarray  # int64 (n_rows,), or empty unless shared
    window: int  # the most tasks that are built at once
    n_channels: int

    learning_rates: np.ndarray
    tiled: np.ndarray
    draw_orders: np.ndarray
    sparse_draw_orders: np.ndarray
    message_starts: np.ndarray  # this and the next two are empty unless shared
    message_sizes: np.ndarray
    messages: np.ndarray  # int64: one for each task of the window
    nodes: np.ndarray  # TREE_NODE, for a whole batch
    roots: np.ndarray  # int32 (batch_rounds,)

    state: np.ndarray
    scaled_params: np.ndarray  # (n_scales,)
    tiles: np.ndarray  # uint8 (n_tiles, padded rows, 16 or 32)
    tile_sources: np.ndarray  # (n_tiles * 32,): where in `bins` each lane's column starts
    group_bins: np.ndarray  # (n_groups,): the most bins of a column in each group
    margins: np.ndarray  # float64 (n_trees, n_rows)
    leaves: np.ndarray  # int32 (n_trees, n_rows), or with no lines: as in `FinishedTrees`
    grad_hess: np.ndarray  # int64 (n_trees, n_rows): gradient above Hessian, first as float32 and then as int32
    ones: np.ndarray  # int64 (n_rows,), or empty: pairs whose sums count rows
    rows: np.ndarray  # uint32 (n_trees, n_rows); in each shard, those that a tree left out come last
    root_sums: np.ndarray  # float64 (n_trees, n_shards, 3): g, h and the number of rows
    open_nodes: np.ndarray
    locks: np.ndarray  # one for each open node's best candidate
    ranges: np.ndarray  # int32 (n_shards, ring, 2): each node's part of `rows`
    limits: np.ndarray  # uint8 (ring, n_tiled, missing_on_left, 2), or empty: the range of bins that a split may end at
    marks: np.ndarray  # (n_trees, n_rows); this and the next are empty unless the job scans
    searched: np.ndarray
    heap: np.ndarray
    steps: np.ndarray
    tasks: np.ndarray
    slots: np.ndarray  # wide (is_receiving, is_counting, n_slots, n_groups, ...): histograms kept for subtraction
    free_slots: np.ndarray
    partials: np.ndarray  # wide (n_partials, 4, ...): the pieces of large nodes
    partial_tasks: np.ndarray

    # One of each for every thread.
    counts: np.ndarray  # of exponents
    narrow: np.ndarray  # a tile's histogram, zero between uses
    wide: np.ndarray
    block_rows: np.ndarray
    block_pairs: np.ndarray
    block_bins: np.ndarray
    chunk_sums: np.ndarray
    chunk_bounds: np.ndarray
    right_rows: np.ndarray
    tallies: np.ndarray
    shard_bins: np.ndarray


@inlined
def tree_node(ws: Workspace, index: int) -> Any:
    return ws.nodes[ws.state[0].round_start + index]


@inlined
def scaled_params_of(ws: Workspace, tree: int) -> Any:
    return ws.scaled_params[min(tree, len(ws.scaled_params) - 1)]


@inlined
def range_of(ws: Workspace, shard: int, node: int) -> Pointer:
    return pointer(ws.ranges[shard, node & ws.ring_mask])


@inlined
def owner_of(tasks: np.ndarray, low: int, high: int, item: int) -> int:
    """Which of `tasks[low:high]`, whose `first_item`s ascend, an item belongs to."""
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if tasks[middle].first_item <= item else (low, middle)
    return low


@inlined
def shard_span(ws: Workspace, shard: int) -> tuple[int, int]:
    return shard * ws.shard_rows, min((shard + 1) * ws.shard_rows, ws.margins.shape[1])


def allocate(job: Job, derivatives: int, n_threads: int) -> Workspace:
    """Arrays sized for the deepest trees are left untouched, so only the pages that real nodes use take memory."""
    n_rows, n_trees = job.n_rows, job.n_trees
    n_tiles, n_groups = -(-job.n_tiled // TILE_WIDTH), -(-job.n_tiled // LANES)
    tiles = aligned((n_tiles, job.bins.shape[1], PASS_WIDTH if job.n_tiled <= PASS_WIDTH else TILE_WIDTH), np.uint8)
    ring = 1 << (4 * job.widest_level - 1).bit_length()
    n_shards = min(-(-n_rows // SHARD_ROWS), max(n_trees * n_rows // (32 * job.widest_level), 1))
    n_shards = -(-n_shards // n_threads) * n_threads
    shard_rows = -(-n_rows // n_shards)
    n_shards = -(-n_rows // shard_rows)
    n_slots = job.count_slots(SLOT_ROWS, slot_bytes=n_groups * WIDE_GROUP * 8)
    n_partials = 2 * ITEMS_PER_THREAD * n_threads
    n_searched = 2 * job.widest_level + 1 if job.scans else 0  # the last keeps threads' tallies apart
    narrow = aligned((n_threads, TILE_GROUPS * NARROW_GROUP), np.int64)
    narrow[:] = 0
    is_shared, (window, message_cells) = job.worker_rows is not None, measure_window(job)
    return Workspace(
        bins=np.require(job.bins, requirements="W"),
        sparse=SparseColumns(*(np.require(array, requirements=["C", "W"]) for array in job.sparse)),
        lists=list_by_row(job, plan_cells(job), ring, n_threads),
        presorted=presort_rows(job, n_threads),
        n_tileable=len(job.dense_columns),
        sparse_steps=0,
        labels=job.labels.astype(np.float64),
        weights=np.empty(0, np.float32) if job.weights is None else job.weights.copy(),
        columns=job.columns,
        groups=job.groups.reshape(-1),
        tree_params=job.tree_params,
        derivatives=derivatives,
        settings=np.array(job.objective.settings, np.float64),
        shard_rows=shard_rows,
        draws_rows=job.draws_rows,
        undoes_splits=job.undoes_splits,
        ring_mask=ring - 1,
        is_shared=is_shared,
        receive=0,
        row_ids=np.array([] if job.worker_rows is None else job.worker_rows.row_ids, np.int64),
        window=window,
        n_channels=count_channels(job),
        learning_rates=np.empty(job.batch_rounds),
        tiled=np.empty((job.batch_rounds, job.n_tiled), np.int32),
        draw_orders=np.empty((job.batch_rounds, n_trees, job.n_tiled), np.int32),
        sparse_draw_orders=np.empty((job.batch_rounds, n_trees, len(job.scanned_columns)), np.int32),
        message_starts=np.empty((job.batch_rounds * is_shared, n_trees, job.n_tiled + 1), np.int64),
        message_sizes=np.empty(job.batch_rounds * is_shared, np.int64),
        messages=np.zeros(window * message_cells, np.int64),
        nodes=np.empty(job.batch_nodes, TREE_NODE),
        roots=np.empty(job.batch_rounds, np.int32),
        state=np.zeros(1, STATE),
        scaled_params=np.empty(job.n_scales, SCALED_PARAMS),
        tiles=tiles,
        tile_sources=np.empty(n_tiles * TILE_WIDTH, np.int64),
        group_bins=np.empty(n_groups, np.int64),
        margins=job.margins,
        leaves=np.empty((n_trees * bool(job.set_leaves), n_rows), np.int32),
        grad_hess=aligned((n_trees, n_rows), np.int64),
        ones=np.ones(n_rows * job.counts_rows, np.int64),
        rows=aligned((n_trees, n_rows), np.uint32),
        root_sums=np.empty((n_trees, n_shards, 3)),
        open_nodes=np.empty(job.round_nodes, OPEN_NODE),
        locks=np.zeros(job.round_nodes, np.int32),
        ranges=np.empty((n_shards, ring, 2), np.int32),
        limits=np.empty((ring * job.counts_rows, job.n_tiled, 2, 2), np.uint8),
        marks=np.zeros((n_trees, n_rows if job.scans else 0), MARK),
        searched=np.empty(n_searched, SEARCHED),
        heap=np.empty(job.tree_param("max_leaves"), np.int64),
        steps=np.empty(job.round_nodes, STEP),
        tasks=np.empty(job.widest_level + 1, TASK),
        slots=aligned((1 + is_shared, 1 + job.counts_rows, n_slots, n_groups, WIDE_GROUP), np.float64),
        free_slots=np.empty(n_slots, np.int64),
        partials=aligned((n_partials, TILE_GROUPS, WIDE_GROUP), np.float64),
        partial_tasks=np.empty(n_partials, np.int64),
        counts=aligned((n_threads, job.n_scales, 2 * N_EXPONENTS, COUNT_COPIES), np.int64),
        narrow=narrow,
        wide=aligned((n_threads, TILE_GROUPS * WIDE_GROUP), np.float64),
        block_rows=aligned((n_threads, 2 * BLOCK_ROWS), np.uint32),
        block_pairs=aligned((n_threads, BLOCK_ROWS), np.int64),
        block_bins=aligned((n_threads, BLOCK_ROWS * PASS_WIDTH), np.uint8),
        chunk_sums=aligned((n_threads, (N_CHUNKS + 1) * 2 * LANES), np.float64),
        chunk_bounds=aligned((n_threads, (N_CHUNKS + 2) * LANES), np.float32),
        right_rows=aligned((n_threads, shard_rows + CACHE_LINE), np.uint32),
        tallies=np.empty((n_threads, n_searched), TALLY),
        shard_bins=aligned((n_threads, shard_rows + CACHE_LINE), np.uint8),
    )
