"""What a fit asks of the workers that share its rows."""

from typing import NamedTuple, Protocol

from gpuboost.arrays import Array


class Reducer(Protocol):
    """Every worker makes the same calls in the same order. A call raises if a worker has failed or gone."""

    rank: int
    size: int

    def sum(self, array: Array) -> None:
        """Replace a contiguous int64 array, on the host or the worker's GPU, with the sum of all workers' arrays."""

    def gather[T](self, value: T) -> list[T]:
        """Every worker's value, by rank. Values must pickle."""


class Share(NamedTuple):
    """One worker's part of a table. It has at least one row."""

    reducer: Reducer
    row_ids: Array  # int64 (n_rows,), ascending: the number of each row in the whole table
    n_total: int  # rows of the whole table
