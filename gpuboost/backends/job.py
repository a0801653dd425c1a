"""One fit, as a grower sees it, and the stages of its rounds."""

import enum
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpuboost.backends.sparse_columns import SparseColumns
from gpuboost.comm.communicator import WorkerRows
from gpuboost.utils.arrays import Array, ceil_div, to_host
from gpuboost.utils.jit import Formula

SMALLEST_POOL_BYTES = 128 << 20  # histograms kept for subtraction may always take this much
BATCH_NODES = 1 << 18  # room for finished trees on the device
BUSY_LEVELS = 16  # estimates of cost count only this many levels, since deeper ones hold few rows
ENTRY_CELLS = 32  # an entry of a sparse column costs about this many additions to a histogram
WIDEST_DEPTH = 32  # from here on, only the rows limit the width of a level

# Reads float64 margins (n_outputs, n_rows), and writes a round's unweighted float32 gradients (n_outputs, n_rows, 2).
WriteGradients = Callable[[Array, Array, int], None]


class Loss(Protocol):
    """All that a grower reads of an `Objective`, which describes these."""

    @property
    def derivatives(self) -> Formula | None: ...
    @property
    def settings(self) -> tuple[float, ...]: ...
    @property
    def is_softmax(self) -> bool: ...
    @property
    def is_builtin(self) -> bool: ...
    @property
    def repeats_launches(self) -> bool: ...


class Stage(enum.IntEnum):
    TILES = enum.auto()  # lay out the round's columns for histograms
    GRADIENTS = enum.auto()  # compute the gradients at the current margins, and count their exponents
    ROOTS = enum.auto()  # choose the scales, draw the rows and make the roots the frontier
    COUNT = enum.auto()  # find the thresholds that leave enough rows on both sides
    SEARCH = enum.auto()  # build the frontier's histograms and find each node's best candidate
    SPARSE = enum.auto()  # improve on those candidates from the sparse columns and the pre-sorted features
    SELECT = enum.auto()  # split the nodes whose best candidate pays
    LIMIT_LEAVES = enum.auto()  # undo the splits that would not be among a tree's first max_leaves - 1
    PARTITION = enum.auto()  # hand the rows to the new children, which become the frontier
    PRUNE = enum.auto()  # undo, from the bottom up, the splits that do not pay
    APPLY = enum.auto()  # see that the trees reach every row's margin, or for `Job.set_leaves` find each row's leaf


class Round(NamedTuple):
    opening: list[Stage]
    each_level: list[Stage]  # repeated until the frontier is empty
    closing: list[Stage]


class FinishedTrees(NamedTuple):
    """A round whose trees have their final shape, and are not yet in the margins. All are on the device."""

    nodes: Array  # TREE_NODE records, as `Backend.each` takes them
    span: Array  # int64 (2,): where the round's nodes start and stop. It is empty if the round was given up.
    learning_rate: Array  # float64 (1,)
    leaves: Array  # int32 (n_trees, n_rows): the node that each row reaches, counted from the round's first


@dataclass(frozen=True)
class Job:
    """The first five are on the backend's device."""

    # On the backend's device.
    bins: Array  # uint8 (n_dense, n_rows rounded up to 32)
    sparse: SparseColumns  # on the CPU, they may be in `bins` too
    labels: Array  # float32 or float64 (1 or n_trees, n_rows)
    weights: Array | None  # float32 (n_rows,)
    margins: Array  # float64 (n_trees, n_rows), which the grower changes

    # On the host.
    columns: np.ndarray  # COLUMN (n_columns,)
    groups: np.ndarray  # int64 (n_features, n_group_words): the interaction groups of each feature, as bits
    tree_params: np.ndarray  # TREE_PARAMS (1,)
    objective: Loss
    has_unknown_labels: bool  # a tree leaves out the rows whose label is NaN
    n_tiled: int  # how many dense columns a round builds histograms for
    batch_rounds: int  # the most rounds in a `Batch`
    # For an objective with no pointwise formula. A grower calls it before each round, and keeps `margins` current.
    write_gradients: WriteGradients | None = None
    # For an objective that finds its own leaf values. A grower calls it after each round, with the round's index.
    set_leaves: Callable[[FinishedTrees, int], None] | None = None
    worker_rows: WorkerRows | None = None  # set if other workers hold the rest of the rows; `row_ids` is on the device
    # The features that get a pre-sorted (exact) scan, each as a range of columns. Only its first column gets histograms.
    presorted: tuple[tuple[int, int], ...] = ()

    @property
    def n_rows(self) -> int:
        return self.margins.shape[1]

    @property
    def n_total(self) -> int:
        """Rows of the whole table. Whatever workers must agree on is sized by these, never by their own."""
        return self.n_rows if self.worker_rows is None else self.worker_rows.n_total

    @property
    def mean_rows(self) -> int:
        """A worker's rows, if all had as many."""
        return self.n_rows if self.worker_rows is None else ceil_div(self.n_total, self.worker_rows.comm.size)

    @property
    def n_trees(self) -> int:
        """Trees a round."""
        return len(self.margins)

    @property
    def n_sparse(self) -> int:
        return len(self.sparse.columns)

    @property
    def scans(self) -> bool:
        return bool(self.n_sparse or self.presorted)

    @functools.cached_property
    def dense_columns(self) -> np.ndarray:
        """Those that can be tiled."""
        is_tiled = np.ones(len(self.columns), bool)
        is_tiled[to_host(self.sparse.columns)] = False
        for first, stop in self.presorted:
            is_tiled[first + 1 : stop] = False
        return np.flatnonzero(is_tiled).astype(np.int32)

    @functools.cached_property
    def scanned_columns(self) -> np.ndarray:
        """The sparse ones, and then the first of each chain."""
        firsts = np.array([first for first, _ in self.presorted], int)
        return np.append(to_host(self.sparse.columns), firsts)

    @property
    def n_entries(self) -> int:
        return len(self.sparse.rows) + len(self.presorted) * self.n_rows

    @property
    def n_scales(self) -> int:
        """Classes share their scales and `SCALED_PARAMS`; other outputs may differ in size, and have their own."""
        return 1 if self.objective.is_softmax else self.n_trees

    def tree_param(self, name: str) -> Any:
        return self.tree_params[name].item()

    @property
    def max_depth(self) -> int:
        return self.tree_param("max_depth")

    @property
    def counts_rows(self) -> bool:
        return self.tree_param("min_rows") > 1

    @property
    def draws_rows(self) -> bool:
        return self.tree_param("subsample") < 1 or self.has_unknown_labels

    @property
    def undoes_splits(self) -> bool:
        return bool(self.tree_param("max_leaves") or self.tree_param("prunes_after"))

    @property
    def round(self) -> Round:
        each_level = [Stage.COUNT, Stage.SEARCH] if self.counts_rows else [Stage.SEARCH]
        if self.scans:
            each_level.append(Stage.SPARSE)
        each_level.append(Stage.SELECT)
        if self.tree_param("max_leaves"):
            each_level.append(Stage.LIMIT_LEAVES)
        each_level.append(Stage.PARTITION)
        closing = [Stage.PRUNE, Stage.APPLY] if self.tree_param("prunes_after") else [Stage.APPLY]
        return Round([Stage.GRADIENTS, Stage.ROOTS, Stage.TILES], each_level, closing)

    def nodes_at(self, depth: int) -> int:
        """The most nodes that a round can search at one depth."""
        max_leaves = max(self.n_total // self.tree_param("min_rows"), 1)
        max_children = 2 * self.tree_param("max_leaves") or max_leaves
        return self.n_trees * min(2 ** min(depth, WIDEST_DEPTH), max_children, max_leaves)

    @property
    def widest_level(self) -> int:
        return self.nodes_at(self.max_depth - 1)

    def nodes_within(self, n_levels: int) -> int:
        """The most nodes that a round can make in so many levels, with those of splits that it undoes."""
        n_levels = min(n_levels, self.max_depth)
        n_searched = sum(map(self.nodes_at, range(min(n_levels, WIDEST_DEPTH))))
        n_searched += max(n_levels - WIDEST_DEPTH, 0) * self.widest_level
        return 2 * min(n_searched + self.n_trees, self.n_trees * self.n_total)

    @functools.cached_property
    def round_nodes(self) -> int:
        return self.nodes_within(self.max_depth)

    @property
    def round_leaves(self) -> int:
        """The most leaves that a round's trees can keep."""
        return min(self.nodes_at(self.max_depth), self.n_trees * (self.tree_param("max_leaves") or self.n_total))

    @property
    def batch_nodes(self) -> int:
        """How many nodes a grower has room for. It grows no more rounds at once than are sure to fit."""
        return max(min(self.batch_rounds * self.round_nodes, BATCH_NODES), self.round_nodes)

    @property
    def round_cells(self) -> int:
        """About what a round costs, in additions to a histogram."""
        n_levels = min(self.max_depth, BUSY_LEVELS)
        dense = self.mean_rows * self.n_trees * n_levels + 256 * sum(map(self.nodes_at, range(n_levels + 1)))
        # Workers have different entries, but all send each sparse column of each node.
        n_entries = self.n_sparse * self.nodes_at(n_levels) if self.worker_rows else self.n_entries * self.n_trees
        return dense * max(self.n_tiled, 16) + ENTRY_CELLS * n_entries * n_levels

    def count_slots(self, slot_rows: int, slot_bytes: int) -> int:
        """How many histograms to make room for, if only nodes of `slot_rows` rows keep theirs for subtraction.

        A node that finds no slot has both children built from their rows, which costs time and changes nothing.
        Among workers every node keeps its histogram, since that saves sending one.
        """
        n_large = self.n_rows // slot_rows if self.worker_rows is None else self.n_total
        useful = min(self.nodes_at(max(self.max_depth - 2, 0)), self.n_trees * n_large)
        budget = max(SMALLEST_POOL_BYTES, self.mean_rows * self.n_tiled)
        return min(useful, budget // slot_bytes)


class Batch(NamedTuple):
    """What differs between the rounds of one call of `Grower.start`."""

    first_round: int
    learning_rates: np.ndarray  # float64 (n_rounds,)
    tiled: np.ndarray  # int32 (n_rounds, n_tiled): the ascending columns that a round builds histograms for
    # int32 (n_rounds, n_trees, n_tiled): the place of a column's feature in its tree's draw, or -1 if it was not drawn
    draw_orders: np.ndarray
    sparse_draw_orders: np.ndarray  # the same, of shape (n_rounds, n_trees, n_scanned_columns)

    @property
    def n_rounds(self) -> int:
        return len(self.learning_rates)

    def rounds(self, start: int, stop: int | None = None) -> "Batch":
        return Batch(self.first_round + start, *(array[start:stop] for array in self[1:]))


class Grown(NamedTuple):
    """The trees of some rounds, as a grower wrote them."""

    # TREE_NODE records in any order, with each right child after its left sibling. An undone split keeps all but its
    # `left`, and its children stay in the array.
    nodes: np.ndarray
    roots: np.ndarray  # int32 (n_rounds,): where in `nodes` each round's roots begin
    diverged: bool  # a gradient was not finite, which voids the other two


class Grower(Protocol):
    """Grows all trees of a round together, by the stages of `Job.round`, with no Python for a node."""

    def start(self, batch: Batch) -> Callable[[], Grown]:
        """Begin to grow a batch of rounds, and return a function that waits for the trees.

        They may be those of only the first rounds, or of none. The caller then starts the rest again.
        """
