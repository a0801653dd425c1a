"""Which worker holds which rows, and the collective calls that give facts about the whole table."""

import functools
import itertools
import operator
from collections.abc import Sequence
from types import ModuleType
from typing import Any, Literal

import numpy as np

from gpuboost.comm.communicator import Communicator, WorkerRows
from gpuboost.utils.arrays import Array, device_of, namespace, to_host

Side = Literal["left", "right"]
SAMPLES_PER_WORKER = 64  # keys that each worker offers as splitters for the sample sort


class IdleWorkersError(Exception):
    """Some workers have no row to train on, so the fit must begin again without them. `args[0]` lists their ranks."""


class RowLayout:
    """The layout of a table whose rows are all in this process.

    It is a null object: code that uses these methods works unchanged with a `ClusterLayout`. "Local" rows are those
    that this worker holds. On a cluster there may be none.
    """

    is_distributed = False

    def allgather[T](self, value: T) -> list[T]:
        """Return every worker's value, in order of rank."""
        return [value]

    def global_any(self, flag: Any) -> bool:
        """Return whether the flag is true on any worker."""
        return any(self.allgather(bool(flag)))

    def global_sum[T](self, value: T) -> T:
        """Return the sum of the workers' numbers or small host arrays. It is exact only for whole numbers."""
        return functools.reduce(operator.add, self.allgather(value))

    def allreduce(self, table: np.ndarray) -> np.ndarray:
        """Return the sum of the workers' host arrays of whole numbers. For large ones it beats `global_sum`."""
        return table

    def allreduce_in_place(self, array: Array) -> None:
        """Replace a contiguous int64 array, on the host or the GPU, with the sum of the workers' arrays."""

    def worker_rows(self, n_local: int, xp: ModuleType) -> WorkerRows | None:
        """Return what a grower needs to work with the other workers, or None in one process."""
        return None

    def global_bounds(self, values: Array) -> tuple[float, float]:
        """Return the minimum and maximum of all workers' values: NaN if any is NaN, and (inf, -inf) for none."""
        return (float(values.min()), float(values.max())) if values.size else (np.inf, -np.inf)

    def count(self, n_local: int) -> int:
        """Return the number of rows in the whole table."""
        return n_local

    def ids(self, n_local: int, xp: ModuleType) -> Array:
        """Return each local row's int64 number in the whole table, as an array of the module `xp`."""
        return xp.arange(n_local, dtype=np.int64)

    def find(self, ids: np.ndarray) -> np.ndarray:
        """Return the local indices of the rows with these numbers in the whole table, leaving out others' rows."""
        return ids

    def global_subset(self, rows: Array | None) -> "RowLayout":
        """Return the layout of the chosen rows.

        `rows` has local indices, grouped by partition in the partitions' order. None chooses all rows.
        """
        return self

    def global_regroup(self, running: Array) -> "RowLayout":
        """Return the layout of items that belong to rows, such as queries or ranking pairs.

        `running[i]` is the number of items that belong to the local rows up to and including row i.
        """
        return self

    def global_positions(self, keys: Array) -> Array:
        """Return the int64 position that each local key has when all workers' keys are sorted. Keys are distinct."""
        xp = namespace(keys)
        places = xp.empty(len(keys), np.int64)
        places[xp.argsort(keys)] = xp.arange(len(keys), dtype=np.int64)
        return places

    def global_quantile_search(self, ascending: Array, running: Array, goals: np.ndarray, side: Side) -> np.ndarray:
        """Return weighted quantiles: for each goal, the smallest value at which the cumulative weight reaches it.

        Parameters
        ----------
        ascending : array of shape (n_local,)
            This worker's values, sorted.
        running : array of shape (n_local,)
            The cumulative sums of their weights.
        goals : array of shape (n_goals,)
        side : {"left", "right"}
            With "right", the cumulative weight must exceed the goal, as in `numpy.searchsorted`.

        Returns
        -------
        float64 array of shape (n_goals,)
            A goal that is never reached gets the largest value.
        """
        xp = namespace(running)
        places = xp.minimum(xp.searchsorted(running, xp.asarray(goals), side=side), len(running) - 1)
        return to_host(ascending[places]).astype(np.float64)

    def allgather_rows(self, values: Array) -> Array:
        """Return the values of all rows, in the table's order, from those of the local rows. Rows are the last axis."""
        return values

    def require_rows(self) -> None:
        """Raise `IdleWorkersError` if any worker has no row, since it could not grow trees."""


LOCAL = RowLayout()


class ClusterLayout(RowLayout):
    """The layout of a table that is cut into partitions of consecutive rows, each held by one worker.

    A worker stores its partitions end to end, in the table's order.

    Attributes
    ----------
    owners : int array of shape (n_partitions,)
        The rank that holds each partition.
    sizes : int array of shape (n_partitions,)
        The rows in each.
    starts : int array of shape (n_partitions + 1,)
        Where each begins in the whole table.
    local_partitions : int array of shape (n_local_partitions,)
        The indices of those that this worker holds.
    local_starts : int array of shape (n_local_partitions + 1,)
        Where each of those begins among the local rows.
    """

    is_distributed = True

    def __init__(self, comm: Communicator, owners: np.ndarray, sizes: np.ndarray) -> None:
        self.comm = comm
        self.owners = owners
        self.sizes = sizes
        self.starts = np.append(0, np.cumsum(sizes))
        self.local_partitions = np.flatnonzero(owners == comm.rank)
        self.local_starts = np.append(0, np.cumsum(sizes[self.local_partitions]))

    @classmethod
    def allgather_sizes(
        cls, comm: Communicator, owners: np.ndarray, local_sizes: Sequence[int] | np.ndarray
    ) -> "ClusterLayout":
        """Build a layout from the sizes of each worker's local partitions."""
        sizes = np.zeros(len(owners), np.int64)
        sizes[owners == comm.rank] = local_sizes
        comm.allreduce(sizes)
        return cls(comm, owners, sizes)

    @property
    def rows_per_worker(self) -> np.ndarray:
        """The number of rows that each worker holds, by rank."""
        return np.bincount(self.owners, self.sizes, self.comm.size).astype(np.int64)

    def allgather[T](self, value: T) -> list[T]:
        return self.comm.allgather(value)

    def allreduce(self, table: np.ndarray) -> np.ndarray:
        total = table.astype(np.int64, order="C")
        self.comm.allreduce(total)
        return total.astype(table.dtype)

    def allreduce_in_place(self, array: Array) -> None:
        self.comm.allreduce(array)

    def worker_rows(self, n_local: int, xp: ModuleType) -> WorkerRows:
        return WorkerRows(self.comm, self.ids(n_local, xp), self.count())

    def global_bounds(self, values: Array) -> tuple[float, float]:
        lowest, highest = np.array(self.allgather(super().global_bounds(values))).T
        return float(lowest.min()), float(highest.max())

    def count(self, n_local: int = 0) -> int:
        return int(self.starts[-1])

    def ids(self, n_local: int, xp: ModuleType) -> Array:
        shifts = self.starts[self.local_partitions] - self.local_starts[:-1]
        return xp.asarray(np.arange(n_local, dtype=np.int64) + np.repeat(shifts, self.sizes[self.local_partitions]))

    def find(self, ids: np.ndarray) -> np.ndarray:
        partitions = self._partitions_of(ids)
        shifts = np.zeros(len(self.sizes), np.int64)
        shifts[self.local_partitions] = self.local_starts[:-1] - self.starts[self.local_partitions]
        return (ids + shifts[partitions])[self.owners[partitions] == self.comm.rank]

    def global_subset(self, rows: Array | None) -> "ClusterLayout":
        starts = self.local_starts if rows is None else np.searchsorted(to_host(rows), self.local_starts)
        return self.allgather_sizes(self.comm, self.owners, np.diff(starts))

    def global_regroup(self, running: Array) -> "ClusterLayout":
        return self.allgather_sizes(self.comm, self.owners, np.diff(np.append(0, to_host(running))[self.local_starts]))

    def global_positions(self, keys: Array) -> Array:
        """Find the positions by sample sort: each worker sorts one range of keys, and sends their positions back."""
        comm = self.comm
        order = to_host(namespace(keys).argsort(keys))
        ascending = to_host(keys)[order]

        step = self.count() // (SAMPLES_PER_WORKER * comm.size) + 1
        sample = np.sort(np.concatenate(comm.allgather(ascending[::step])))
        splitters = sample[np.arange(1, comm.size) * len(sample) // comm.size]
        received = comm.alltoall(np.split(ascending, np.searchsorted(ascending, splitters)))

        ends = np.cumsum([len(piece) for piece in received])
        n_smaller = sum(comm.allgather(ends[-1])[: comm.rank])  # keys in the ranges of the lower ranks
        found = LOCAL.global_positions(np.concatenate(received)) + n_smaller
        places = np.empty(len(order), np.int64)
        places[order] = np.concatenate(comm.alltoall(np.split(found, ends[:-1])))
        return namespace(keys).asarray(places)

    def global_quantile_search(self, ascending: Array, running: Array, goals: np.ndarray, side: Side) -> np.ndarray:
        """Find the quantiles by bisection over the bits of a float64, with one sum of weights for each step."""
        keys = _ordered_bits(to_host(ascending).astype(np.float64).view(np.int64))
        below = np.append(0, to_host(running))  # the weight here before each key
        ends = np.concatenate(self.allgather(np.append(keys[:1], keys[-1:])))
        low, high = np.full(len(goals), ends.min()), np.full(len(goals), ends.max())
        while (low < high).any():
            middle = (low >> 1) + (high >> 1) + (low & high & 1)  # (low + high) // 2, without overflow
            weights = self.global_sum(below[np.searchsorted(keys, middle, side="right")])
            suffices = (weights >= goals if side == "left" else weights > goals) | (low == high)
            low, high = np.where(suffices, low, middle + 1), np.where(suffices, middle, high)
        return _ordered_bits(low).view(np.float64)

    def allgather_rows(self, values: Array) -> Array:
        with device_of(values):
            return namespace(values).asarray(self.interleave(self.allgather(to_host(values))))

    def require_rows(self) -> None:
        if idle := np.flatnonzero(self.rows_per_worker == 0).tolist():
            raise IdleWorkersError(idle)

    def split(self, values: Array) -> list[Array]:
        """Return a view of each local partition of `values`, whose last axis is the local rows."""
        return [values[..., start:stop] for start, stop in itertools.pairwise(self.local_starts.tolist())]

    def allgather_partitions[T](self, local_values: Sequence[T]) -> list[T]:
        """Return one value for every partition of the table, given one for each local partition."""
        given = [iter(values) for values in self.allgather(local_values)]
        return [next(given[owner]) for owner in self.owners.tolist()]

    def interleave(self, by_worker: Sequence[np.ndarray]) -> np.ndarray:
        """Join each worker's values, whose last axis is its rows, into the table's order."""
        return _interleave(by_worker, self.owners, self.sizes)

    def alltoall_rows(self, values: np.ndarray, other: "ClusterLayout") -> np.ndarray:
        """Move values from this layout to another of the same rows, and return those that this worker then holds."""
        rank = self.comm.rank
        cuts = np.union1d(self.starts, other.starts)  # between two cuts, rows have one sender and one receiver
        sizes = np.diff(cuts)
        senders = self.owners[self._partitions_of(cuts[:-1])]
        receivers = other.owners[other._partitions_of(cuts[:-1])]

        outgoing = [[values[..., :0]] for _ in range(self.comm.size)]
        pieces = np.split(values, np.cumsum(sizes[senders == rank]), axis=-1)
        for receiver, piece in zip(receivers[senders == rank].tolist(), pieces[:-1], strict=True):
            outgoing[receiver].append(piece)
        arrived = self.comm.alltoall([np.concatenate(pieces, axis=-1) for pieces in outgoing])
        return _interleave(arrived, senders[receivers == rank], sizes[receivers == rank])

    def _partitions_of(self, ids: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.starts, ids, side="right") - 1


def _ordered_bits(bits: np.ndarray) -> np.ndarray:
    """Map the bits of floats to integers that sort as the floats do, or map those back. Both zeros become 0."""
    return np.where(bits < 0, np.iinfo(np.int64).min - bits, bits)


def _interleave(by_worker: Sequence[np.ndarray], owners: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Concatenate along the last axis, taking the next `sizes[k]` values from the worker `owners[k]`."""
    taken = [0] * len(by_worker)
    pieces = [by_worker[0][..., :0]]  # keeps the shape and dtype if there is no partition
    for owner, size in zip(owners.tolist(), sizes.tolist(), strict=True):
        pieces.append(by_worker[owner][..., taken[owner] : taken[owner] + size])
        taken[owner] += size
    return np.ascontiguousarray(np.concatenate(pieces, axis=-1))
