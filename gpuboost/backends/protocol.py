"""What the rest of the package asks of a device."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple, Protocol, Self

import numpy as np

from gpuboost.arrays import Array
from gpuboost.formulas.cuts import DISTINCT_SLOTS
from gpuboost.model.forest import Forest
from gpuboost.objectives import Objective

SMALLEST_POOL_BYTES = 128 << 20


class Summary(NamedTuple):
    """What binning must know of every row, not only of a sample. Blocks of rows add to it in any order."""

    distinct: Array  # float64 (n_features, 512): a hash set of the values, whose empty slots are NaN
    n_distinct: Array  # int32 (n_features,): exact up to max_bin, and above that only known to be above
    has_missing: Array  # int32 (n_features,)
    # float64 (n_features, 512): in each slot, the value with the lowest hash. That is a sample of the distinct values,
    # rare or frequent, which no order of rows changes.
    specimens: Array

    @classmethod
    def empty(cls, n_features: int, xp: ModuleType) -> Self:
        slots = xp.full((2, n_features, DISTINCT_SLOTS), -1, np.int64).view(np.float64)
        return cls(slots[0], xp.zeros(n_features, np.int32), xp.zeros(n_features, np.int32), slots[1])


@dataclass(frozen=True)
class Job:
    """One fit, as a grower sees it. The first three arrays are on the backend's device."""

    columns: Array  # uint8 (n_features, n_rows rounded up to 32)
    labels: Array  # float32 or float64 (n_rows,)
    weights: Array | None  # float32 (n_rows,)
    bin_counts: np.ndarray  # (n_features,)
    has_missing: np.ndarray  # bool (n_features,)
    objective: Objective
    intercept: np.ndarray  # float64 (n_trees,)
    penalties: np.ndarray  # PENALTIES (1,)
    max_depth: int
    n_tiled: int  # how many features a round builds histograms for
    batch_rounds: int  # the most rounds in one call of `Grower.run`

    @property
    def n_rows(self) -> int:
        return len(self.labels)

    @property
    def n_features(self) -> int:
        return len(self.bin_counts)

    @property
    def n_trees(self) -> int:
        """Trees a round."""
        return len(self.intercept)

    def nodes_at(self, depth: int) -> int:
        """The most nodes that a round can have at one depth."""
        return self.n_trees * min(2**depth, self.n_rows)

    @property
    def round_nodes(self) -> int:
        """The most nodes that a round can have."""
        return 2 * self.nodes_at(self.max_depth)

    def count_slots(self, slot_rows: int, slot_bytes: int) -> int:
        """How many histograms to make room for, if only nodes of `slot_rows` rows keep theirs for subtraction.

        A node that finds no slot has both children built from their rows, which costs time and changes nothing.
        """
        useful = min(self.nodes_at(max(self.max_depth - 2, 0)), self.n_trees * (self.n_rows // slot_rows))
        budget = max(SMALLEST_POOL_BYTES, self.n_rows * self.n_tiled)
        return min(useful, budget // slot_bytes)


class Grower(Protocol):
    """Grows all trees of a round together, a level at a time, and keeps the margins.

    The stage methods only say what a round consists of. They are called once, inside `record`.
    """

    def gradients(self) -> None:
        """Take gradients at the current margins, choose their scales, and make the roots the frontier."""

    def search(self, level: int) -> None:
        """Build the frontier's histograms and find each node's best candidate."""

    def select(self, level: int) -> None:
        """Split the nodes whose best candidate pays."""

    def partition(self, level: int) -> None:
        """Hand the rows to the new children, which become the frontier."""

    def record(self, one_round: Callable[[], None]) -> None:
        """Capture the stages that `one_round` calls, for `run` to repeat without Python."""

    def run(self, tiled: np.ndarray, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
        """Grow a batch of rounds.

        Parameters
        ----------
        tiled : int32 array of shape (n_rounds, n_tiled)
            The ascending features that each round builds histograms for.
        allowed : bool array of shape (n_rounds, n_trees, n_tiled)
            Which of those each tree may split on.

        Returns
        -------
        nodes : TREE_NODE array, in any order, with each right child after its left sibling
        roots : int32 array of shape (n_rounds,)
            Where in `nodes` each round's roots begin.
        diverged : bool
            Whether a gradient was not finite, which voids the other two.
        """


class Backend(Protocol):
    """Blocks of values are C-ordered float32 or float64 arrays of shape (n_rows, n_features) on the device."""

    name: str
    xp: ModuleType
    batch_cells: int  # histogram cells that it visits in about a tenth of a second

    def active(self) -> AbstractContextManager[None]:
        """All other calls go inside this context. Its end waits for their work."""

    def holds(self, array: Array) -> bool:
        """Whether the array is on this device."""

    def put(self, array: Array) -> Array:
        """The array on this device, copied only if it is elsewhere."""

    def put_if_room(self, array: Array) -> Array:
        """Like `put`, but leave the array where it is if it would crowd the device."""

    def summarise(self, block: Array, summary: Summary, max_bin: int) -> None: ...

    def choose_cuts(self, values: Array, n_bins: Array) -> Array:
        """Float64 thresholds of shape (n_features, 256), padded with NaN, for each row of `values`, which it sorts."""

    def assign_bins(self, block: Array, thresholds: Array, columns: Array, first_row: int) -> None:
        """Write a block's bins into `columns`. `thresholds` has the block's type; 32 divides `first_row`."""

    def grower(self, job: Job) -> Grower: ...

    def predict(self, block: Array, forest: Forest, margins: Array) -> None:
        """Write float64 margins of shape (n_rows, n_outputs), adding the trees in order."""

    def transform(self, margins: Array, objective: Objective) -> None:
        """Turn margins into predictions, in place."""
