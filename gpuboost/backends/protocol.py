"""What the rest of the package asks of a device."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from gpuboost.arrays import Array
from gpuboost.backends.job import Grower, Job
from gpuboost.formulas.cuts import DISTINCT_SLOTS
from gpuboost.model.forest import Forest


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

    def each(self, kernel: Callable[..., None], count: int, *arguments: Any) -> None:
        """Call a formula as `kernel(index, *arguments)` for every index below `count`, in any order or at once."""
