"""The `Backend` protocol: all that the rest of the package asks of a device."""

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
    """What binning must know about each feature from all rows, and not only from a sample.

    Blocks of rows can be added to it in any order, with the same result.
    """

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
    """A device: its memory, and its kernels for binning, growing trees, prediction and SHAP values.

    Code written against this protocol, with `xp` for array operations and `each` for its own loops, runs on both
    devices. A *block* below is a C-ordered float32 or float64 array of shape (n_rows, n_features) on the device.

    CuPy allocates and computes on the current GPU, so there are two contexts that make the right one current:

    * Use `with backend.active():` around any call of a backend's methods or of its grower, and any use of `xp`. Its end
      also waits for the work and frees the upload buffers, so enter it once around a whole operation, such as a fit or
      a prediction. The functions that are handed the backend inside it need not enter it again.
    * Use `with device_of(array):`, from `gpuboost.utils.arrays`, where there is no backend and you only compute on an
      array that you were given. It does not wait. It also turns a GPU's `MemoryError` into `OutOfMemoryError`.

    Both do nothing on the CPU, so a missing one shows only on a GPU that is not the current one.

    Attributes
    ----------
    name : str
        "cpu" or "cuda:N". It is a valid `device` parameter.
    xp : module
        NumPy or CuPy.
    """

    name: str
    xp: ModuleType
    batch_cells: int  # histogram cells that it visits in about a tenth of a second
    chunk_values: int  # how many values to sort or score at once: a CPU's caches want few, and a GPU many
    reads_any_layout: bool  # then blocks for `summarise`, `assign_bins` and `predict` need not be C-ordered

    def active(self) -> AbstractContextManager[None]:
        """Return the context in which this device is current. Its end waits for the work that was started in it."""

    def holds(self, array: Array) -> bool:
        """Return whether the array is on this device."""

    def put(self, array: Array) -> Array:
        """Return the array on this device, copying it only if it is elsewhere."""

    def put_if_room(self, array: Array) -> Array:
        """Like `put`, but return the array where it is if it would take too much of the device's memory."""

    def fetch(self, array: Array) -> Callable[[], np.ndarray]:
        """Start copying an array to the host, and return a function that waits for the copy and returns it."""

    def wait(self) -> None:
        """Return when all work so far has ended."""

    def available_bytes(self, wanted: int) -> int:
        """Return how many of the `wanted` bytes new arrays can take."""

    def free_bytes(self) -> int:
        """Return the device's free memory, for error messages. The CPU reports all of its physical memory."""

    def sort_rows(self, values: Array) -> None:
        """Sort each row of a C-ordered matrix in place, with NaN last."""

    def argsort_rows(self, values: Array) -> Array:
        """Return the indices that sort each row of a C-ordered matrix with no NaN. Ties come in any order."""

    def summarise(self, block: Array, summary: Summary, max_bin: int) -> None:
        """Add the rows of a block to a summary. `max_bin` is at most 256."""

    def summarise_sparse(self, columns: SparseMatrix, summary: Summary, max_bin: int) -> None:
        """Like `summarise`, for a transposed sparse table: row k of `columns` has the entries of feature k."""

    def choose_cuts(self, values: Array, n_bins: Array, width: int) -> Array:
        """Choose thresholds that divide each feature's values into bins of about equal counts.

        Parameters
        ----------
        values : float array of shape (n_features, n_values)
            Each row is sorted, with NaN last.
        n_bins : integer array of shape (n_features,)
            The most bins for each feature.
        width : int
            Room for the thresholds of one feature.

        Returns
        -------
        float64 array of shape (n_features, width)
            Ascending thresholds, padded with NaN.
        """

    def assign_bins(self, block: Array, features: Array, thresholds: Array, columns: Array, first_row: int) -> None:
        """Write the bins of a block's rows into a table of bins.

        Parameters
        ----------
        block : float array of shape (n_rows, n_features)
        features : int32 array of shape (n_columns,)
            The feature that each column bins.
        thresholds : array of the block's type, with one row for each column
            Ascending, and padded with NaN. A value's bin is the number of thresholds at or below it.
        columns : uint8 array of shape (n_columns, padded rows of the whole table)
        first_row : int
            Where in the table the block begins. It must be a multiple of 32.
        """

    def adapt(self, job: Job, is_numeric: np.ndarray, n_rounds: int) -> Job:
        """Return a job that gives the same trees, arranged to be quicker on this device.

        The job must not be distributed. `is_numeric` says for each column whether it bins numbers, and `n_rounds` is
        how many rounds there are to repay any preparation.
        """

    def grower(self, job: Job) -> Grower:
        """Allocate a grower for a job."""

    def predict(
        self, block: Array, forest: Forest, margins: Array, trace: Array | None = None, trees: range | None = None
    ) -> None:
        """Add the leaf values of a forest's trees, in order, to the margins of a block's rows.

        Parameters
        ----------
        block : float array or SparseMatrix of shape (n_rows, n_features)
            Categorical features must have the codes of the forest's categories.
        forest : Forest
        margins : float64 array of shape (n_rows, n_outputs)
        trace : C-ordered float64 array of shape (n_rounds * n_outputs, n_rows), optional
            Receives the margin of each output after each round.
        trees : range, optional
            Use only these trees, which must be whole rounds.
        """

    def add_shap(self, tiles: Array, program: ShapProgram, sums: Array, with_interactions: bool) -> None:
        """Add the SHAP values of a program's trees to `sums`.

        Parameters
        ----------
        tiles : float64 array of shape (n_tiles, n_features, lanes)
            The rows to explain, `lanes` of them in each tile. `lanes` must be a multiple of 8.
        program : ShapProgram
        sums : float64 array of shape (n_tiles, n_outputs, n_features, lanes)
        with_interactions : bool
            If set, `sums` has a second axis of features. Its diagonal gets the SHAP values, and the interaction of two
            features is divided in some way between their two cells.
        """

    def each(self, kernel: Callable[..., None], count: int, *arguments: Any) -> None:
        """Call a formula as `kernel(index, *arguments)` for every index below `count`, in any order or at once.

        Arrays are on the device. Arrays of records are on the host instead, and the formula may only read them; the
        exceptions are those of `FinishedTrees`. An argument may be a named tuple of such arrays, read by field.
        """
