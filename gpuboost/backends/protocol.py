"""What the rest of the package asks of a device."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from gpuboost.backends.job import Grower, Job
from gpuboost.backends.sparse_matrix import SparseMatrix
from gpuboost.formulas.cuts import DISTINCT_SLOTS
from gpuboost.trees.forest import Forest
from gpuboost.trees.shap_program import ShapProgram
from gpuboost.utils.arrays import Array


class Summary(NamedTuple):
    """What binning must know of every row, not only of a sample. Blocks of rows add to it in any order."""

    distinct: Array  # float64 (n_features, 512): a hash set of the values, whose empty slots are NaN
    n_distinct: Array  # int32 (n_features,): exact up to max_bin, and above that only known to be above
    has_missing: Array  # int32 (n_features,)
    # float64 (n_features, 512): in each slot, the value with the lowest hash. That is a sample of the distinct values,
    # rare or frequent, which no order of rows changes.
    min_hash_sample: Array

    @classmethod
    def empty(cls, n_features: int, xp: ModuleType) -> Self:
        slots = xp.full((2, n_features, DISTINCT_SLOTS), -1, np.int64).view(np.float64)
        return cls(slots[0], xp.zeros(n_features, np.int32), xp.zeros(n_features, np.int32), slots[1])


class Backend(Protocol):
    """Blocks of values are C-ordered float32 or float64 arrays of shape (n_rows, n_features) on the device."""

    name: str
    xp: ModuleType
    batch_cells: int  # histogram cells that it visits in about a tenth of a second
    chunk_values: int  # how many values to sort or score at once: a CPU's caches want few, and a GPU many
    reads_any_layout: bool  # then blocks for `summarise`, `assign_bins` and `predict` need not be C-ordered

    def active(self) -> AbstractContextManager[None]:
        """All other calls go inside this context. Its end waits for their work."""

    def holds(self, array: Array) -> bool:
        """Whether the array is on this device."""

    def put(self, array: Array) -> Array:
        """The array on this device, copied only if it is elsewhere."""

    def put_if_room(self, array: Array) -> Array:
        """Like `put`, but leave the array where it is if it would crowd the device."""

    def fetch(self, array: Array) -> Callable[[], np.ndarray]:
        """Start copying an array to the host, and return a function that waits for the copy and returns it."""

    def wait(self) -> None:
        """Return when all work so far has ended."""

    def available_bytes(self, wanted: int) -> int:
        """How many of the `wanted` bytes new arrays can take."""

    def free_bytes(self) -> int:
        """The free memory, as an error reports it."""

    def sort_rows(self, values: Array) -> None:
        """Sort each line of a C-ordered matrix in place, with NaN last."""

    def argsort_rows(self, values: Array) -> Array:
        """The order that would sort each line of a C-ordered matrix with no NaN. Ties come in any order."""

    def summarise(self, block: Array, summary: Summary, max_bin: int) -> None:
        """Add a block to the summary. `max_bin` is at most 256."""

    def summarise_sparse(self, columns: SparseMatrix, summary: Summary, max_bin: int) -> None:
        """Like `summarise`, for a line of entries for each of the summary's first features."""

    def choose_cuts(self, values: Array, n_bins: Array, width: int) -> Array:
        """Thresholds, float64 (n_features, width), padded with NaN, from the sorted rows of `values`."""

    def assign_bins(self, block: Array, features: Array, thresholds: Array, columns: Array, first_row: int) -> None:
        """Write a block's bins into `columns`, each from one of the int32 `features` and a row of `thresholds`.

        `thresholds` has the block's type; 32 divides `first_row`.
        """

    def adapt(self, job: Job, is_numeric: np.ndarray, n_rounds: int) -> Job:
        """A job that gives the same trees, perhaps sooner. It has no share; `is_numeric` is by column."""

    def grower(self, job: Job) -> Grower: ...

    def predict(
        self, block: Array, forest: Forest, margins: Array, trace: Array | None = None, trees: range | None = None
    ) -> None:
        """Add the trees, in order, to float64 margins of shape (n_rows, n_outputs).

        The block may be `SparseMatrix` rows. Its codes must be those of the forest's categories. `trace`, C-ordered
        float64 of shape (n_trees, n_rows), receives the margin of each tree's output after that tree. `trees` picks
        those of some rounds.
        """

    def add_shap(self, tiles: Array, program: ShapProgram, sums: Array, with_interactions: bool) -> None:
        """Add a tour's terms for float64 rows in tiles, of shape (n_tiles, n_features, lanes). 8 divides `lanes`.

        `sums` has shape (n_tiles, n_outputs, n_features, lanes). `with_interactions` gives it a second axis of features: the
        diagonal then gets those terms, and each pair's are divided in some way between its two cells.
        """

    def each(self, kernel: Callable[..., None], count: int, *arguments: Any) -> None:
        """Call a formula as `kernel(index, *arguments)` for every index below `count`, in any order or at once.

        Arrays are on the device. Arrays of records are on the host instead, and the formula may only read them; the
        exception is `FinishedTrees.nodes`. An argument may be a named tuple of such arrays, read by field.
        """
