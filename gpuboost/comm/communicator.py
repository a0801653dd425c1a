"""The interface through which the workers of a fit exchange data."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from gpuboost.utils.arrays import Array


class Communicator(Protocol):
    """The collective operations of MPI that a fit needs. A call raises if any worker has failed or gone.

    Attributes
    ----------
    rank : int
        This worker's number, from 0.
    size : int
        The number of workers.
    """

    rank: int
    size: int

    def allreduce(self, array: Array) -> None:
        """Replace a contiguous int64 array, on the host or the worker's GPU, with the sum of all workers' arrays."""

    def allgather[T](self, value: T) -> list[T]:
        """Return every worker's value, in order of rank. Values must pickle."""

    def alltoall(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Send `arrays[r]` to the worker of rank r, and return the array that each worker has sent to this one.

        They need not be copies, so neither the arrays sent nor those received may be changed afterwards.
        """


class WorkerRows(NamedTuple):
    """What a grower must know about one worker's part of a table. The part has at least one row."""

    comm: Communicator
    row_ids: Array  # int64 (n_rows,), ascending: the number of each row in the whole table
    n_total: int  # rows of the whole table
