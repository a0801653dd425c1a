"""One fit, as a grower sees it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from gpuboost.arrays import Array
from gpuboost.objectives import Objective

SMALLEST_POOL_BYTES = 128 << 20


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
