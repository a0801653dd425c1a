"""The memory of one fit on the CPU, which is allocated once.

Rows are divided into *shards* small enough for a core's cache. Each shard keeps its rows grouped by node, in ascending
order, so a node's rows are one range in each shard and partitioning needs no atomics. `partition` draws this.

Columns are stored in *tiles* of 64, and their histograms in *groups* of 8, one column to each SIMD lane.
`histogram.narrow` draws both layouts of a group, the *narrow* and the *wide*.

A node is known by its index in the round. The roots come first, so tree t has root t.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.allreduce_buffer import count_channels, measure_window
from gpuboost.backends.cpu.grow.histogram.joined_layout import Joined, join_columns
from gpuboost.backends.cpu.runtime.memory import CACHE_LINE, Pointer, aligned, pointer
from gpuboost.backends.cpu.runtime.simd import LANES
from gpuboost.backends.cpu.sparse.histogram_layout import plan_cells
from gpuboost.backends.cpu.sparse.presorted import presort_rows
from gpuboost.backends.cpu.sparse.row_lists import RowLists, list_by_row
from gpuboost.backends.job import Job
from gpuboost.backends.sparse_columns import SparseColumns
from gpuboost.formulas.cuts import MAX_BINS
from gpuboost.formulas.fixed_point import N_EXPONENTS
from gpuboost.formulas.records import MARK, SCALED_PARAMS, SEARCHED, TALLY, TREE_NODE
from gpuboost.utils.arrays import ceil_div
from gpuboost.utils.jit import inlined

PASS_WIDTH = 16  # columns that one pass over the rows adds; their narrow histogram fills a 32 KB cache
TILE_WIDTH = 64  # columns; a row of a tile is one cache line
TILE_GROUPS = TILE_WIDTH // LANES
NARROW_COLUMN = MAX_BINS + 8  # int64s in a column's narrow histogram, with a gap so that columns share no cache set
NARROW_GROUP = LANES * NARROW_COLUMN
WIDE_GROUP = 2 * MAX_BINS * LANES  # float64s in the wide histogram of a group
BLOCK_ROWS = 2048  # rows that are gathered and added to a histogram at a time
CACHED_BYTES = 3 << 20  # a larger tile gets the next two sizes, which `histogram.gather` explains
SHORT_BLOCK_ROWS, BURST_ROWS = 512, 12
PASS_BYTES = (BLOCK_ROWS + 8) * PASS_WIDTH  # a block's bins for one pass, and a gap so that passes share no cache set
RANKED_ROWS = 96  # the most rows whose bins are replaced by ranks
SHARD_ROWS = 1 << 15
SLOT_ROWS = 1536  # below this, building both children costs less than keeping the parent and subtracting
ITEMS_PER_THREAD = 8  # work is cut this finely, so that threads end a step at about the same time
CHUNK_BINS = 16  # the search bounds the scores of this many bins at once
N_CHUNKS = MAX_BINS // CHUNK_BINS
COUNT_COPIES = 4  # neighbouring rows count their exponents apart, so that they do not wait for each other
LARGE = 1 << 31  # the bit of `grad_hess` that marks a row too large for the narrow sums, which stays float32

# A node of the current round.
OPEN_NODE = np.dtype(
    [
        ("tree", "i8"),
        ("n_rows", "i8"),  # on this worker
        ("slot", "i8"),  # where its histogram is kept for subtraction, or -1
        ("is_final", "i8"),  # its rows go no further: it is a leaf, or both of its children must be
        ("key", "i8"),  # the `split_key` of its best candidate so far, or -1
        ("kept_at", "i8"),  # the last level at which `limit_leaves` kept its split
        ("g", "f8"),  # its fixed-point sums
        ("h", "f8"),
        ("score", "f8"),  # this and the next two describe the best candidate
        ("left_g", "f8"),
        ("left_h", "f8"),
    ]
)
# One histogram to build from rows.
TASK = np.dtype(
    [
        ("built", "i8"),  # the node
        ("derived", "i8"),  # its sibling if that comes by subtraction, or else -1
        ("pieces", "i8"),  # into how many the rows are cut
        ("first_partial", "i8"),  # where in `partials` the pieces go, if there are several
    ]
)
# Where the grower is. Only the thread that plans a step writes it.
STATE = np.dtype(
    [
        ("step", "i8"),  # an index into the program
        ("round", "i8"),  # counted from the batch's first
        ("n_rounds", "i8"),  # of the batch
        ("first_round", "i8"),  # of the batch, counted from the fit's first
        ("level", "i8"),
        ("diverged", "i8"),  # a gradient was not finite
        ("tiles_are_current", "i8"),  # no round samples columns, so the tiles are made only once
        ("is_counting", "i8"),  # histograms hold row counts, not gradients
        ("is_receiving", "i8"),  # histograms hold the sums of all workers
        ("round_start", "i8"),  # the round's first index in `nodes`, from which the next three count
        ("n_nodes", "i8"),
        ("parents_start", "i8"),  # the level above the frontier is `parents_start:frontier_start`
        ("frontier_start", "i8"),  # the frontier is `frontier_start:n_nodes`
        ("n_tasks", "i8"),  # of the level
        ("first_task", "i8"),  # the current window is `first_task:stop_task`
        ("stop_task", "i8"),
        ("n_pieces", "i8"),  # of the window's tasks
        ("n_cut_tasks", "i8"),  # those with several pieces
        ("n_free_slots", "i8"),
        ("n_slices", "i8"),  # into how many the partition cuts a level's nodes
        ("first_mark", "i8"),  # the mark of the frontier's first node; it only rises, so marks need no clearing
        ("n_sparse_tasks", "i8"),  # sparse histograms to build; 0 if the level scans all sparse columns
        ("n_sparse_items", "i8"),  # of the sparse step that was planned last
    ]
)


class Workspace(NamedTuple):
    """All the inputs, results and scratch arrays of a `CpuGrower`.

    Compiled code gets it by reference, as `ws`. An array for a feature that the job does not use is empty. In the
    shapes, `ring` is `ring_mask + 1` and `padded_rows` is `n_rows` rounded up to 32.
    """

    # Sizes and switches.
    n_threads: int
    n_trees: int  # in a round
    n_shards: int
    shard_rows: int  # in each shard but the last
    block_size: int  # rows that are gathered at a time
    burst_size: int  # of those, how many a pass adds between prefetches
    n_tileable: int  # columns that a round may put in tiles
    ring_mask: int  # what only two levels need is kept at `node & ring_mask`
    draws_rows: bool  # a tree may leave rows out
    undoes_splits: bool  # a split is not certain until the round ends

    # The table and the parameters, as in `Job`.
    bins: np.ndarray  # uint8 (n_dense, padded_rows)
    labels: np.ndarray  # float64 (1 or n_trees, n_rows)
    weights: np.ndarray  # float32 (n_rows,), or empty
    columns: np.ndarray  # COLUMN (n_columns,)
    groups: np.ndarray  # int64 (n_features * n_group_words,): interaction groups, as bits
    tree_params: np.ndarray  # TREE_PARAMS (1,)
    derivatives: int  # the address of the C function from `compile_derivatives`
    settings: np.ndarray  # float64: the objective's, for that function

    # The current `Batch`.
    learning_rates: np.ndarray  # float64 (batch_rounds,)
    tiled: np.ndarray  # int32 (batch_rounds, n_tiled)
    draw_orders: np.ndarray  # int32 (batch_rounds, n_trees, n_tiled)
    sparse_draw_orders: np.ndarray  # int32 (batch_rounds, n_trees, n_scanned_columns)

    # Results.
    nodes: np.ndarray  # TREE_NODE (batch_nodes,)
    roots: np.ndarray  # int32 (batch_rounds,): where in `nodes` each round begins
    margins: np.ndarray  # float64 (n_trees, n_rows)
    leaves: np.ndarray  # int32 (n_trees, n_rows), as in `FinishedTrees`; empty unless the objective sets leaf values

    # The current round: its gradients and tiles.
    state: np.ndarray  # STATE (1,)
    scaled_params: np.ndarray  # SCALED_PARAMS (n_scales,)
    grad_hess: np.ndarray  # int64 (n_trees, n_rows): gradient above Hessian, first as float32 and then as int32
    ones: np.ndarray  # int64 (n_rows,): stands in for `grad_hess` when histograms count rows
    root_sums: np.ndarray  # float64 (n_trees, n_shards, 3): g, h and the number of drawn rows
    tiles: np.ndarray  # uint8 (n_tiles, padded_rows, 16, 32 or 64); see `tile_row_bytes`
    tile_sources: np.ndarray  # int64 (n_tiles * 64,): where in `bins` each tiled column starts
    group_bins: np.ndarray  # int64 (n_groups,): the most bins of a column in each group
    joined: Joined  # the tiles again, where their columns are those of widened features

    # The current round: its nodes and their rows.
    open_nodes: np.ndarray  # OPEN_NODE (round_nodes,)
    locks: np.ndarray  # int32 (round_nodes,): a spin lock for each node's best candidate
    rows: np.ndarray  # uint32 (n_trees, n_rows), by shard and then by node; rows that a tree left out end each shard
    ranges: np.ndarray  # int32 (n_shards, ring, 2): where each node's rows start and stop in `rows`
    limits: np.ndarray  # uint8 (ring, n_tiled, missing_on_left, 2): the thresholds that `min_samples_leaf` allows
    heap: np.ndarray  # int64 (max_leaves,): the priority queue of `limit_leaves`

    # The current level's histograms of tiled columns.
    tasks: np.ndarray  # TASK (widest_level + 1,)
    slots: np.ndarray  # float64 (is_receiving, is_counting, n_slots, n_groups, WIDE_GROUP): kept for subtraction
    free_slots: np.ndarray  # int64 (n_slots,): a stack
    partials: np.ndarray  # float64 (n_partials, TILE_GROUPS, WIDE_GROUP): the pieces of large nodes
    cut_tasks: np.ndarray  # int64 (n_partials,): the window's tasks that have several pieces
    pieces: np.ndarray  # int32 (widest_level + n_partials, 2): each one's task, and its number among that task's

    # Sparse columns and pre-sorted features.
    sparse: SparseColumns
    lists: RowLists  # the sparse columns that get histograms, by row, and those histograms
    presorted: np.ndarray  # SORTED_ROW (n_presorted, n_rows)
    sparse_steps: int  # the address of the C function from `compile_steps`, or 0
    marks: np.ndarray  # MARK (n_trees, n_rows): each row's node and gradients
    searched: np.ndarray  # SEARCHED (n_searched,): the frontier, as scans read it

    # A distributed fit. See `gpuboost.backends.allreduce_buffer`.
    is_distributed: bool  # other workers hold the rest of the rows
    receive: int  # the address of the C function from `compile_receive`, or 0
    row_ids: np.ndarray  # int64 (n_rows,): each row's index in the whole table, which sampling hashes
    window: int  # the most tasks in one all-reduce; in one process, a whole level
    n_channels: int  # numbers for each bin in the buffer
    buffer: np.ndarray  # int64: the all-reduce buffer, with one histogram for each task of the window
    buffer_starts: np.ndarray  # int64 (batch_rounds, n_trees, n_tiled + 1): `BufferLayout.starts`
    buffer_sizes: np.ndarray  # int64 (batch_rounds,): `BufferLayout.sizes`

    # Scratch. The first axis of each is the thread.
    counts: np.ndarray  # int64 (., n_scales, 2 * N_EXPONENTS, COUNT_COPIES): rows by exponent of g, then of h
    narrow: np.ndarray  # int64: a tile's narrow histogram, all zero between uses
    wide: np.ndarray  # float64: a tile's wide histogram, for a node with no slot; small nodes and softmax borrow it
    cell_sums: np.ndarray  # float64: g and h for each cell of a joined tile
    block_rows: np.ndarray  # uint32: the rows being added to a histogram, and the next block's
    block_grad_hess: np.ndarray  # int64: their `grad_hess`; the gradient steps borrow it
    block_bins: np.ndarray  # uint8 (., pass, PASS_BYTES): their bins
    block_ranks: np.ndarray  # uint8: for a small node, the ranks of one pass's bins
    chunk_sums: np.ndarray  # float64: in a search, the left sums at the start of each chunk of bins
    chunk_bounds: np.ndarray  # float32: each chunk's upper bound on the score
    right_rows: np.ndarray  # uint32: in a partition, the rows that go right
    pending: np.ndarray  # int64 (., depth, 3): a walk's stack of nodes, each with its range of rows
    shard_bins: np.ndarray  # uint8: a sparse column made dense for one shard
    tallies: np.ndarray  # TALLY (., n_searched): a scan's running sums and best candidate for each node


@inlined
def tree_node(ws: Workspace, index: int) -> Any:
    """Return the `TREE_NODE` record of a node of the current round."""
    return ws.nodes[ws.state[0].round_start + index]


@inlined
def scaled_params_of(ws: Workspace, tree: int) -> Any:
    """Return a tree's `SCALED_PARAMS` record, which the classes of a softmax share."""
    return ws.scaled_params[min(tree, len(ws.scaled_params) - 1)]


@inlined
def range_of(ws: Workspace, shard: int, node: int) -> Pointer:
    """Return a pointer to two numbers: where in `ws.rows` a node's rows start and stop, in one shard."""
    return pointer(ws.ranges[shard, node & ws.ring_mask])


@inlined
def shard_span(ws: Workspace, shard: int) -> tuple[int, int]:
    """Return a shard's first row and the row after its last."""
    return shard * ws.shard_rows, min((shard + 1) * ws.shard_rows, ws.margins.shape[1])


@inlined
def width_of(ws: Workspace, tile: int) -> int:
    """Return the number of columns in a tile."""
    return min(ws.tiled.shape[1] - tile * TILE_WIDTH, TILE_WIDTH)


@inlined
def tile_row_bytes(width: int) -> int:
    """Return the bytes in a row of a tile, given the number of columns from its first on. The last may be narrower."""
    return PASS_WIDTH if width <= PASS_WIDTH else TILE_WIDTH // 2 if width <= TILE_WIDTH // 2 else TILE_WIDTH


def allocate(job: Job, derivatives: int, n_threads: int) -> Workspace:
    """Allocate the workspace for a job. `derivatives` is the address of the function from `compile_derivatives`.

    Arrays sized for the deepest trees are left untouched, so only the pages that real nodes use take memory.
    """
    n_rows, n_trees = job.n_rows, job.n_trees
    n_tiles, n_groups = ceil_div(job.n_tiled, TILE_WIDTH), ceil_div(job.n_tiled, LANES)
    tiles = aligned((n_tiles, job.bins.shape[1], tile_row_bytes(job.n_tiled)), np.uint8)
    ring = 1 << (4 * job.widest_level - 1).bit_length()
    # Every node has a range in every shard, so trees of very many nodes get fewer shards.
    n_shards = min(ceil_div(n_rows, SHARD_ROWS), max(n_trees * n_rows // (32 * job.widest_level), 1))
    n_shards = ceil_div(n_shards, n_threads) * n_threads
    shard_rows = ceil_div(n_rows, n_shards)
    n_shards = ceil_div(n_rows, shard_rows)
    n_slots = job.count_slots(SLOT_ROWS, slot_bytes=n_groups * WIDE_GROUP * 8)
    n_partials = 2 * ITEMS_PER_THREAD * n_threads
    n_searched = 2 * job.widest_level + 1 if job.scans else 0  # the last keeps threads' tallies apart
    narrow = aligned((n_threads, TILE_GROUPS * NARROW_GROUP), np.int64)
    narrow[:] = 0
    is_cached = job.bins.shape[1] * tiles.shape[2] <= CACHED_BYTES
    is_distributed = job.worker_rows is not None
    window, histogram_cells = measure_window(job)
    n_layouts = job.batch_rounds if is_distributed else 0
    return Workspace(
        n_threads=n_threads,
        n_trees=n_trees,
        n_shards=n_shards,
        shard_rows=shard_rows,
        block_size=BLOCK_ROWS if is_cached else SHORT_BLOCK_ROWS,
        burst_size=BLOCK_ROWS if is_cached else BURST_ROWS,
        n_tileable=len(job.dense_columns),
        ring_mask=ring - 1,
        draws_rows=job.draws_rows,
        undoes_splits=job.undoes_splits,
        bins=np.require(job.bins, requirements="W"),
        labels=job.labels.astype(np.float64),
        weights=np.empty(0, np.float32) if job.weights is None else job.weights.copy(),
        columns=job.columns,
        groups=job.groups.reshape(-1),
        tree_params=job.tree_params,
        derivatives=derivatives,
        settings=np.array(job.objective.kernel_settings, np.float64),
        learning_rates=np.empty(job.batch_rounds),
        tiled=np.empty((job.batch_rounds, job.n_tiled), np.int32),
        draw_orders=np.empty((job.batch_rounds, n_trees, job.n_tiled), np.int32),
        sparse_draw_orders=np.empty((job.batch_rounds, n_trees, len(job.scanned_columns)), np.int32),
        nodes=np.empty(job.batch_nodes, TREE_NODE),
        roots=np.empty(job.batch_rounds, np.int32),
        margins=job.margins,
        leaves=np.empty((n_trees if job.set_leaves else 0, n_rows), np.int32),
        state=np.zeros(1, STATE),
        scaled_params=np.empty(job.n_scales, SCALED_PARAMS),
        grad_hess=aligned((n_trees, n_rows), np.int64),
        ones=np.ones(n_rows if job.counts_rows else 0, np.int64),
        root_sums=np.empty((n_trees, n_shards, 3)),
        tiles=tiles,
        tile_sources=np.empty(n_tiles * TILE_WIDTH, np.int64),
        group_bins=np.empty(n_groups, np.int64),
        joined=join_columns(job, TILE_WIDTH),
        open_nodes=np.empty(job.round_nodes, OPEN_NODE),
        locks=np.zeros(job.round_nodes, np.int32),
        rows=aligned((n_trees, n_rows), np.uint32),
        ranges=np.empty((n_shards, ring, 2), np.int32),
        limits=np.empty((ring if job.counts_rows else 0, job.n_tiled, 2, 2), np.uint8),
        heap=np.empty(job.tree_param("max_leaves"), np.int64),
        tasks=np.empty(job.widest_level + 1, TASK),
        slots=aligned(
            (2 if is_distributed else 1, 2 if job.counts_rows else 1, n_slots, n_groups, WIDE_GROUP), np.float64
        ),
        free_slots=np.empty(n_slots, np.int64),
        partials=aligned((n_partials, TILE_GROUPS, WIDE_GROUP), np.float64),
        cut_tasks=np.empty(n_partials, np.int64),
        pieces=np.empty((job.widest_level + n_partials, 2), np.int32),
        sparse=SparseColumns(*(np.require(array, requirements=["C", "W"]) for array in job.sparse)),
        lists=list_by_row(job, plan_cells(job), ring, n_threads),
        presorted=presort_rows(job, n_threads),
        sparse_steps=0,
        marks=np.zeros((n_trees, n_rows if job.scans else 0), MARK),
        searched=np.empty(n_searched, SEARCHED),
        is_distributed=is_distributed,
        receive=0,
        row_ids=np.array([] if job.worker_rows is None else job.worker_rows.row_ids, np.int64),
        window=window,
        n_channels=count_channels(job),
        buffer=np.zeros(window * histogram_cells, np.int64),
        buffer_starts=np.empty((n_layouts, n_trees, job.n_tiled + 1), np.int64),
        buffer_sizes=np.empty(n_layouts, np.int64),
        counts=aligned((n_threads, job.n_scales, 2 * N_EXPONENTS, COUNT_COPIES), np.int64),
        narrow=narrow,
        wide=aligned((n_threads, TILE_GROUPS * WIDE_GROUP), np.float64),
        cell_sums=aligned((n_threads, 0 if job.continues is None else TILE_GROUPS * WIDE_GROUP), np.float64),
        block_rows=aligned((n_threads, 3 * BLOCK_ROWS), np.uint32),
        block_grad_hess=aligned((n_threads, BLOCK_ROWS), np.int64),
        block_bins=aligned((n_threads, TILE_WIDTH // PASS_WIDTH, PASS_BYTES), np.uint8),
        block_ranks=aligned((n_threads, RANKED_ROWS * PASS_WIDTH), np.uint8),
        chunk_sums=aligned((n_threads, (N_CHUNKS + 1) * 2 * LANES), np.float64),
        chunk_bounds=aligned((n_threads, (N_CHUNKS + 3) * LANES), np.float32),
        right_rows=aligned((n_threads, shard_rows + CACHE_LINE), np.uint32),
        pending=aligned((n_threads, min(job.max_depth, shard_rows) + CACHE_LINE, 3), np.int64),
        shard_bins=aligned((n_threads, shard_rows + CACHE_LINE), np.uint8),
        tallies=np.empty((n_threads, n_searched), TALLY),
    )
