"""What a fit asks of the workers that share its rows."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from gpuboost.utils.arrays import Array


class Communicator(Protocol):
    """Every worker makes the same calls in the same order. A call raises if a worker has failed or gone."""

    rank: int
    size: int

    def allreduce(self, array: Array) -> None:
        """Replace a contiguous int64 array, on the host or the worker's GPU, with the sum of all workers' arrays."""

    def allgather[T](self, value: T) -> list[T]:
        """Every worker's value, by rank. Values must pickle."""

    def alltoall(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Send each worker its array, and return what each has sent to this one. None of them may change later."""


class WorkerRows(NamedTuple):
    """One worker's part of a table. It has at least one row."""

    comm: Communicator
    row_ids: Array  # int64 (n_rows,), ascending: the number of each row in the whole table
    n_total: int  # rows of the whole table
