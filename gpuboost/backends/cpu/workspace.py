"""The memory of one fit on the CPU.

Rows are divided into shards small enough for a core's cache. Each shard keeps its rows grouped by node, in ascending
order, so partitioning needs no atomics and a node's rows are one range in each shard.

A histogram is made of groups of 8 features. Rows are added to a *narrow* one, `int64[bin][lane]`, whose high and low
halves are 32-bit sums of gradients and Hessians. Before those can overflow they are flushed to a *wide* one,
`float64[bin][g|h][lane]`.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.cpu.simd import LANES
from gpuboost.backends.job import Job
from gpuboost.formulas.cuts import MAX_BINS
from gpuboost.formulas.fixed_point import N_EXPONENTS
from gpuboost.formulas.tree_rules import RULES, TREE_NODE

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
LARGE = 1 << 31  # marks a row whose values do not fit 32 bits, and whose pair therefore stays float32
CACHE_LINE = 64


def _record(integers: str, floats: str = "") -> np.dtype:
    return np.dtype([(name, "i8") for name in integers.split()] + [(name, "f8") for name in floats.split()])


# A node of the current round, with its best candidate so far.
OPEN_NODE = _record("tree n_rows slot is_final key", "g h score left_g left_h")
# A histogram to build from rows, in `pieces` for each tile, and its sibling if that comes by subtraction.
TASK = _record("built derived pieces first_item first_partial")
STATE = _record(
    "step round n_rounds diverged tiles_are_current "
    "round_start n_nodes parents_start frontier_start n_tasks n_free_slots n_slices",
    "gradient_scale hessian_scale",
)


class Workspace(NamedTuple):
    columns: np.ndarray  # uint8 (n_features, padded rows)
    labels: np.ndarray  # float64 (n_rows,)
    weights: np.ndarray  # float32 (n_rows,), or empty
    bin_counts: np.ndarray  # (n_features,)
    has_missing: np.ndarray  # (n_features,)
    penalties: np.ndarray
    max_depth: int
    spare_bits: int
    derivatives: int  # the address of the objective's block function
    shard_rows: int

    tiled: np.ndarray  # int32 (batch_rounds, n_tiled)
    allowed: np.ndarray  # bool (batch_rounds, n_trees, n_tiled)
    nodes: np.ndarray  # TREE_NODE, for a whole batch
    roots: np.ndarray  # int32 (batch_rounds,)

    state: np.ndarray
    rules: np.ndarray
    tiles: np.ndarray  # uint8 (n_tiles, padded rows, 16 or 32)
    tile_sources: np.ndarray  # (n_tiles * 32,): where in `columns` each lane's feature starts
    group_bins: np.ndarray  # (n_groups,): the most bins of a feature in each group
    margins: np.ndarray  # float64 (n_trees, n_rows)
    pairs: np.ndarray  # int64 (n_trees, n_rows): gradient above Hessian, first as float32 and then as int32
    rows: np.ndarray  # uint32 (n_trees, n_rows)
    root_sums: np.ndarray  # float64 (n_trees, n_shards, 2)
    open_nodes: np.ndarray
    locks: np.ndarray  # one for each open node's best candidate
    ranges: np.ndarray  # int32 (n_shards, round_nodes, 2): each node's part of `rows`
    tasks: np.ndarray
    slots: np.ndarray  # wide (n_slots, n_groups, ...): histograms kept for subtraction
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


def aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Uninitialised, and starting on a cache line."""
    n_bytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.empty(n_bytes + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + n_bytes].view(dtype).reshape(shape)


def allocate(job: Job, derivatives: int, n_threads: int) -> Workspace:
    """Arrays sized for the deepest trees are left untouched, so only the pages that real nodes use take memory."""
    n_rows, n_trees = job.n_rows, job.n_trees
    n_tiles, n_groups = -(-job.n_tiled // TILE_WIDTH), -(-job.n_tiled // LANES)
    tiles = aligned((n_tiles, job.columns.shape[1], PASS_WIDTH if job.n_tiled <= PASS_WIDTH else TILE_WIDTH), np.uint8)
    n_shards = min(-(-n_rows // SHARD_ROWS), max(n_trees * n_rows // (8 * job.round_nodes), 1))
    n_shards = -(-n_shards // n_threads) * n_threads
    shard_rows = -(-n_rows // n_shards)
    n_shards = -(-n_rows // shard_rows)
    n_slots = job.count_slots(SLOT_ROWS, slot_bytes=n_groups * WIDE_GROUP * 8)
    n_partials = 2 * ITEMS_PER_THREAD * n_threads
    narrow = aligned((n_threads, TILE_GROUPS * NARROW_GROUP), np.int64)
    narrow[:] = 0
    return Workspace(
        columns=np.require(job.columns, requirements="W"),
        labels=job.labels.astype(np.float64),
        weights=np.empty(0, np.float32) if job.weights is None else job.weights.copy(),
        bin_counts=job.bin_counts,
        has_missing=job.has_missing,
        penalties=job.penalties,
        max_depth=job.max_depth,
        spare_bits=job.objective.spare_bits,
        derivatives=derivatives,
        shard_rows=shard_rows,
        tiled=np.empty((job.batch_rounds, job.n_tiled), np.int32),
        allowed=np.empty((job.batch_rounds, n_trees, job.n_tiled), bool),
        nodes=np.empty(job.batch_rounds * job.round_nodes, TREE_NODE),
        roots=np.empty(job.batch_rounds, np.int32),
        state=np.zeros(1, STATE),
        rules=np.empty(1, RULES),
        tiles=tiles,
        tile_sources=np.empty(n_tiles * TILE_WIDTH, np.int64),
        group_bins=np.empty(n_groups, np.int64),
        margins=np.repeat(job.intercept[:, None], n_rows, axis=1),
        pairs=aligned((n_trees, n_rows), np.int64),
        rows=aligned((n_trees, n_rows), np.uint32),
        root_sums=np.empty((n_trees, n_shards, 2)),
        open_nodes=np.empty(job.round_nodes, OPEN_NODE),
        locks=np.zeros(job.round_nodes, np.int32),
        ranges=np.empty((n_shards, job.round_nodes, 2), np.int32),
        tasks=np.empty(job.nodes_at(job.max_depth - 1), TASK),
        slots=aligned((n_slots, n_groups, WIDE_GROUP), np.float64),
        free_slots=np.empty(n_slots, np.int64),
        partials=aligned((n_partials, TILE_GROUPS, WIDE_GROUP), np.float64),
        partial_tasks=np.empty(n_partials, np.int64),
        counts=aligned((n_threads, 2 * N_EXPONENTS, COUNT_COPIES), np.int64),
        narrow=narrow,
        wide=aligned((n_threads, TILE_GROUPS * WIDE_GROUP), np.float64),
        block_rows=aligned((n_threads, 2 * BLOCK_ROWS), np.uint32),
        block_pairs=aligned((n_threads, BLOCK_ROWS), np.int64),
        block_bins=aligned((n_threads, BLOCK_ROWS * PASS_WIDTH), np.uint8),
        chunk_sums=aligned((n_threads, (N_CHUNKS + 1) * 2 * LANES), np.float64),
        chunk_bounds=aligned((n_threads, (N_CHUNKS + 2) * LANES), np.float32),
        right_rows=aligned((n_threads, shard_rows + CACHE_LINE), np.uint32),
    )
