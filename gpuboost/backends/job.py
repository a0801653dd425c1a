"""What a grower is given and what it returns.

Training describes a fit as a `Job`, gets a `Grower` for it from the backend, and starts that on one `Batch` of rounds
after another. Each batch comes back as `Grown` trees. Every grower takes a round through the same `Stage`s.

Trees grow level by level, all trees of a round together. The nodes of the level being searched are the *frontier*. A
grower sees *columns* of at most 256 bins; a feature with more bins has several columns.
"""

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
    """The part of an `Objective` that a grower reads. `Objective` describes each member."""

    @property
    def derivatives(self) -> Formula | None: ...
    @property
    def kernel_settings(self) -> tuple[float, ...]: ...
    @property
    def is_softmax(self) -> bool: ...
    @property
    def is_builtin(self) -> bool: ...
    @property
    def repeats_launches(self) -> bool: ...


class Stage(enum.IntEnum):
    """One part of a boosting round. `Job.round` says which ones a job needs, and in what order."""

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
    """The stages of one round: before the first level, at each level, and after the last."""

    opening: list[Stage]
    each_level: list[Stage]  # repeated until the frontier is empty
    closing: list[Stage]


class FinishedTrees(NamedTuple):
    """A round's trees, with their final shape but not yet added to the margins. All arrays are on the device."""

    nodes: Array  # TREE_NODE records, as `Backend.each` takes them
    span: Array  # int64 (2,): where the round's nodes start and stop. It is empty if the round was given up.
    learning_rate: Array  # float64 (1,)
    leaves: Array  # int32 (n_trees, n_rows): the node that each row reaches, counted from the round's first
    scaled_params: Array  # the round's SCALED_PARAMS records, from which a formula can repeat its draw of rows


@dataclass(frozen=True)
class Job:
    """Everything that a grower needs and that stays the same for a whole fit: the binned table, loss and parameters.

    The properties derive upper bounds from these, by which both backends size their memory before the first round. The
    grower changes only the contents of `margins`. In a distributed fit each worker has a job for its own rows.
    """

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
    # The features that get a pre-sorted (exact) scan, each as a range of columns. Only the first of those is tiled.
    presorted: tuple[tuple[int, int], ...] = ()
    # bool (n_columns,), if the CPU has noted any: the columns that go on with the thresholds of the one before.
    continues: np.ndarray | None = None

    @property
    def n_rows(self) -> int:
        return self.margins.shape[1]

    @property
    def n_total(self) -> int:
        """The rows of all workers together. Whatever workers must agree on is sized by this, never by `n_rows`."""
        return self.n_rows if self.worker_rows is None else self.worker_rows.n_total

    @property
    def mean_rows(self) -> int:
        """The mean number of rows on a worker, rounded up."""
        return self.n_rows if self.worker_rows is None else ceil_div(self.n_total, self.worker_rows.comm.size)

    @property
    def n_trees(self) -> int:
        """The number of trees in a round."""
        return len(self.margins)

    @property
    def n_sparse(self) -> int:
        """The number of sparse columns."""
        return len(self.sparse.columns)

    @property
    def scans(self) -> bool:
        """Whether there are sparse columns or pre-sorted features, and so a `Stage.SPARSE`."""
        return bool(self.n_sparse or self.presorted)

    @functools.cached_property
    def dense_columns(self) -> np.ndarray:
        """The indices of the columns that can be put in tiles and get ordinary histograms."""
        is_tiled = np.ones(len(self.columns), bool)
        is_tiled[to_host(self.sparse.columns)] = False
        for first, stop in self.presorted:
            is_tiled[first + 1 : stop] = False
        return np.flatnonzero(is_tiled).astype(np.int32)

    @functools.cached_property
    def scanned_columns(self) -> np.ndarray:
        """The indices of the sparse columns, and then of the first column of each pre-sorted feature."""
        firsts = np.array([first for first, _ in self.presorted], int)
        return np.append(to_host(self.sparse.columns), firsts)

    @property
    def n_entries(self) -> int:
        """The number of entries in the sparse columns and the pre-sorted features."""
        return len(self.sparse.rows) + len(self.presorted) * self.n_rows

    @property
    def n_scales(self) -> int:
        """The number of `SCALED_PARAMS` records in a round.

        The classes of a softmax share their fixed-point scales. Other outputs may differ in size, so each has its own.
        """
        return 1 if self.objective.is_softmax else self.n_trees

    def tree_param(self, name: str) -> Any:
        """Return a field of `tree_params` as a Python number."""
        return self.tree_params[name].item()

    @property
    def max_depth(self) -> int:
        return self.tree_param("max_depth")

    @property
    def counts_rows(self) -> bool:
        """Whether histograms must count rows, to enforce `min_samples_leaf`."""
        return self.tree_param("min_rows") > 1

    @property
    def draws_rows(self) -> bool:
        """Whether a tree may leave rows out, by sampling or because their label is unknown."""
        return self.tree_param("subsample") < 1 or self.has_unknown_labels

    @property
    def undoes_splits(self) -> bool:
        """Whether a split may be taken back later in its round, by `max_leaves` or by pruning."""
        return bool(self.tree_param("max_leaves") or self.tree_param("prunes_after"))

    @property
    def round(self) -> Round:
        """The stages of each round."""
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
        """Return the most nodes that a round can search at one depth, in all its trees."""
        max_leaves = max(self.n_total // self.tree_param("min_rows"), 1)
        max_children = 2 * self.tree_param("max_leaves") or max_leaves
        return self.n_trees * min(2 ** min(depth, WIDEST_DEPTH), max_children, max_leaves)

    @property
    def widest_level(self) -> int:
        """The most nodes that a round can search at any depth."""
        return self.nodes_at(self.max_depth - 1)

    def nodes_within(self, n_levels: int) -> int:
        """Return the most nodes that a round can make in `n_levels` levels, including those of undone splits."""
        n_levels = min(n_levels, self.max_depth)
        n_searched = sum(map(self.nodes_at, range(min(n_levels, WIDEST_DEPTH))))
        n_searched += max(n_levels - WIDEST_DEPTH, 0) * self.widest_level
        return 2 * min(n_searched + self.n_trees, self.n_trees * self.n_total)

    @functools.cached_property
    def round_nodes(self) -> int:
        """The most nodes that a round can make."""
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
        """An estimate of a round's cost, in additions to a histogram."""
        n_levels = min(self.max_depth, BUSY_LEVELS)
        dense = self.mean_rows * self.n_trees * n_levels + 256 * sum(map(self.nodes_at, range(n_levels + 1)))
        # Workers have different entries, but all send each sparse column of each node.
        n_entries = self.n_sparse * self.nodes_at(n_levels) if self.worker_rows else self.n_entries * self.n_trees
        return dense * max(self.n_tiled, 16) + ENTRY_CELLS * n_entries * n_levels

    def count_slots(self, slot_rows: int, slot_bytes: int) -> int:
        """Return how many histograms to make room for, to get children's by subtraction from their parent's.

        Only nodes of at least `slot_rows` rows keep theirs, and each takes `slot_bytes`. A node that finds no free slot
        has both children built from their rows, which costs time and changes no result. In a distributed fit every node
        keeps its histogram, since that saves sending one.
        """
        n_large = self.n_rows // slot_rows if self.worker_rows is None else self.n_total
        useful = min(self.nodes_at(max(self.max_depth - 2, 0)), self.n_trees * n_large)
        budget = max(SMALLEST_POOL_BYTES, self.mean_rows * self.n_tiled)
        return min(useful, budget // slot_bytes)


class Batch(NamedTuple):
    """Consecutive rounds for one call of `Grower.start`, with the learning rate and the drawn columns of each."""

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
        """Return some of the rounds, counted from the batch's first."""
        return Batch(self.first_round + start, *(array[start:stop] for array in self[1:]))


class Grown(NamedTuple):
    """The trees of some rounds, as a grower wrote them."""

    # TREE_NODE records in any order, with each right child after its left sibling. An undone split keeps all but its
    # `left`, and its children stay in the array.
    nodes: np.ndarray
    roots: np.ndarray  # int32 (n_rounds,): where in `nodes` each round's roots begin
    diverged: bool  # a gradient was not finite, which voids the other fields
    # float64 (n_leaves, n_outputs), which training adds for vector leaves. A leaf's `value` is then its row in this.
    leaf_vectors: np.ndarray | None = None


class Grower(Protocol):
    """A backend's tree builder for one `Job`.

    It allocates its memory once, and grows all trees of a round together by the stages of `Job.round`. No Python runs
    for a single node. Call it inside `Backend.active()`, with the batches in order, since each round starts from the
    margins that the one before has left.
    """

    def start(self, batch: Batch) -> Callable[[], Grown]:
        """Begin to grow a batch of rounds, and return a function that waits for the trees.

        That function may return only the batch's first rounds, or none, if the grower had no room for more. The caller
        then starts the rest again. Collective, if the job has `worker_rows`.
        """
