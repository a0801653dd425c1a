"""Which worker holds which rows, and the few steps by which workers learn about the whole table."""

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
MARKS_PER_WORKER = 64  # of a sample that divides keys evenly among the workers


class IdleWorkersError(Exception):
    """Its argument has the ranks of the workers with no row to train on. The fit must begin again without them."""


class RowLayout:
    """One process has all rows. Code that asks through these methods also works with a `ClusterLayout`.

    There every worker must make the same calls in the same order, and some workers may have no rows.
    """

    is_distributed = False

    def allgather[T](self, value: T) -> list[T]:
        return [value]

    def global_any(self, flag: Any) -> bool:
        return any(self.allgather(bool(flag)))

    def global_sum[T](self, value: T) -> T:
        """The sum of the workers' numbers or small host arrays. Only for whole numbers is it exact."""
        return functools.reduce(operator.add, self.allgather(value))

    def allreduce(self, table: np.ndarray) -> np.ndarray:
        """`add`, for a large array of whole numbers."""
        return table

    def allreduce_in_place(self, array: Array) -> None:
        pass

    def worker_rows(self, n_own: int, xp: ModuleType) -> WorkerRows | None:
        return None

    def global_bounds(self, values: Array) -> tuple[float, float]:
        """The least and the greatest value: NaN if one is, and inf and -inf if there are none."""
        own = (float(values.min()), float(values.max())) if values.size else (np.inf, -np.inf)
        if not self.is_distributed:
            return own
        lowest, highest = np.array(self.allgather(own)).T
        return float(lowest.min()), float(highest.max())

    def count(self, n_own: int) -> int:
        """The rows of the whole table."""
        return n_own

    def ids(self, n_own: int, xp: ModuleType) -> Array:
        """The int64 number in the whole table of each row here."""
        return xp.arange(n_own, dtype=np.int64)

    def find(self, ids: np.ndarray) -> np.ndarray:
        """Where the rows of those numbers stand here, leaving out those that are elsewhere."""
        return ids

    def global_subset(self, rows: Array | None) -> "RowLayout":
        """The spread of some rows, or of all. Those of a partition must come before those of the next."""
        return self

    def global_regroup(self, running: Array) -> "RowLayout":
        """The spread of things that belong to the rows, from their running count after each row."""
        return self

    def global_positions(self, keys: Array) -> Array:
        """The place of each of the distinct keys when all are sorted."""
        xp = namespace(keys)
        places = xp.empty(len(keys), np.int64)
        places[xp.argsort(keys)] = xp.arange(len(keys), dtype=np.int64)
        return places

    def global_quantile_search(self, ascending: Array, running: Array, goals: np.ndarray, side: Side) -> np.ndarray:
        """The least values at which their running weight meets each goal, or on the right side passes it.

        Where none does, the greatest.
        """
        xp = namespace(running)
        places = xp.minimum(xp.searchsorted(running, xp.asarray(goals), side=side), len(running) - 1)
        return to_host(ascending[places]).astype(np.float64)

    def allgather_rows(self, values: Array) -> Array:
        """All workers' values, whose last axis is the rows."""
        return values

    def require_rows(self) -> None:
        """Every worker that grows trees needs a row."""


LOCAL = RowLayout()


class ClusterLayout(RowLayout):
    """Partition k has the next `sizes[k]` rows, on the worker `owners[k]`. A worker keeps its own in their order."""

    is_distributed = True

    def __init__(self, comm: Communicator, owners: np.ndarray, sizes: np.ndarray) -> None:
        self.comm, self.owners, self.sizes = comm, owners, sizes
        self.starts = np.append(0, np.cumsum(sizes))
        self.local_partitions = np.flatnonzero(owners == comm.rank)
        self.local_starts = np.append(0, np.cumsum(sizes[self.local_partitions]))

    @classmethod
    def allgather_sizes(
        cls, comm: Communicator, owners: np.ndarray, own_sizes: Sequence[int] | np.ndarray
    ) -> "ClusterLayout":
        sizes = np.zeros(len(owners), np.int64)
        sizes[owners == comm.rank] = own_sizes
        comm.allreduce(sizes)
        return cls(comm, owners, sizes)

    @property
    def rows_per_worker(self) -> np.ndarray:
        """Each worker's number of rows."""
        return np.bincount(self.owners, self.sizes, self.comm.size).astype(np.int64)

    def allgather[T](self, value: T) -> list[T]:
        return self.comm.allgather(value)

    def allreduce(self, table: np.ndarray) -> np.ndarray:
        total = table.astype(np.int64, order="C")
        self.comm.allreduce(total)
        return total.astype(table.dtype)

    def allreduce_in_place(self, array: Array) -> None:
        self.comm.allreduce(array)

    def worker_rows(self, n_own: int, xp: ModuleType) -> WorkerRows:
        return WorkerRows(self.comm, self.ids(n_own, xp), self.count())

    def count(self, n_own: int = 0) -> int:
        return int(self.starts[-1])

    def ids(self, n_own: int, xp: ModuleType) -> Array:
        shifts = self.starts[self.local_partitions] - self.local_starts[:-1]
        return xp.asarray(np.arange(n_own, dtype=np.int64) + np.repeat(shifts, self.sizes[self.local_partitions]))

    def find(self, ids: np.ndarray) -> np.ndarray:
        partitions = np.searchsorted(self.starts, ids, side="right") - 1
        shifts = np.zeros(len(self.sizes), np.int64)
        shifts[self.local_partitions] = self.local_starts[:-1] - self.starts[self.local_partitions]
        return (ids + shifts[partitions])[self.owners[partitions] == self.comm.rank]

    def global_subset(self, rows: Array | None) -> "ClusterLayout":
        starts = self.local_starts if rows is None else np.searchsorted(to_host(rows), self.local_starts)
        return self.allgather_sizes(self.comm, self.owners, np.diff(starts))

    def global_regroup(self, running: Array) -> "ClusterLayout":
        return self.allgather_sizes(self.comm, self.owners, np.diff(np.append(0, to_host(running))[self.local_starts]))

    def global_positions(self, keys: Array) -> Array:
        """Each worker sorts one range of keys."""
        comm, order = self.comm, to_host(namespace(keys).argsort(keys))
        ascending, step = to_host(keys)[order], self.count() // (MARKS_PER_WORKER * comm.size) + 1
        marks = np.sort(np.concatenate(comm.allgather(ascending[::step])))
        edges = marks[np.arange(1, comm.size) * len(marks) // comm.size]
        pieces = comm.alltoall(np.split(ascending, np.searchsorted(ascending, edges)))
        lengths = np.cumsum([len(piece) for piece in pieces])
        found = LOCAL.global_positions(np.concatenate(pieces)) + sum(comm.allgather(lengths[-1])[: comm.rank])
        places = np.empty(len(order), np.int64)
        places[order] = np.concatenate(comm.alltoall(np.split(found, lengths[:-1])))
        return namespace(keys).asarray(places)

    def global_quantile_search(self, ascending: Array, running: Array, goals: np.ndarray, side: Side) -> np.ndarray:
        """A bisection of the float64 numbers."""
        keys, below = _flip(to_host(ascending).astype(np.float64).view(np.int64)), np.append(0, to_host(running))
        ends = np.concatenate(self.allgather(np.append(keys[:1], keys[-1:])))
        low, high = np.full(len(goals), ends.min()), np.full(len(goals), ends.max())
        while (low < high).any():
            middle = (low >> 1) + (high >> 1) + (low & high & 1)
            weights = self.global_sum(below[np.searchsorted(keys, middle, side="right")])
            suffices = (weights >= goals if side == "left" else weights > goals) | (low == high)
            low, high = np.where(suffices, low, middle + 1), np.where(suffices, middle, high)
        return _flip(low).view(np.float64)

    def allgather_rows(self, values: Array) -> Array:
        with device_of(values):
            return namespace(values).asarray(self.interleave(self.allgather(to_host(values))))

    def require_rows(self) -> None:
        if idle := np.flatnonzero(self.rows_per_worker == 0).tolist():
            raise IdleWorkersError(idle)

    def split(self, values: Array) -> list[Array]:
        """A view of each partition here."""
        return [values[..., start:stop] for start, stop in itertools.pairwise(self.local_starts.tolist())]

    def allgather_partitions[T](self, own: Sequence[T]) -> list[T]:
        """A value for every partition, from one for each of those here."""
        given = [iter(values) for values in self.allgather(own)]
        return [next(given[owner]) for owner in self.owners.tolist()]

    def interleave(self, shares: Sequence[np.ndarray]) -> np.ndarray:
        """The whole, from each worker's values."""
        return _interleave(shares, self.owners, self.sizes)

    def alltoall_rows(self, values: np.ndarray, other: "ClusterLayout") -> np.ndarray:
        """This worker's values under another spread of the same rows."""
        cuts, rank = np.union1d(self.starts, other.starts), self.comm.rank
        senders, takers = (of.owners[np.searchsorted(of.starts, cuts[:-1], side="right") - 1] for of in (self, other))
        sizes, outgoing = np.diff(cuts), [[values[..., :0]] for _ in range(self.comm.size)]
        pieces = np.split(values, np.cumsum(sizes[senders == rank]), axis=-1)
        for taker, piece in zip(takers[senders == rank].tolist(), pieces[:-1], strict=True):
            outgoing[taker].append(piece)
        arrived = self.comm.alltoall([np.concatenate(pieces, axis=-1) for pieces in outgoing])
        return _interleave(arrived, senders[takers == rank], sizes[takers == rank])


def _flip(bits: np.ndarray) -> np.ndarray:
    """The bits of floats as integers in the same order, and back. The two zeros become one."""
    return np.where(bits < 0, np.iinfo(np.int64).min - bits, bits)


def _interleave(shares: Sequence[np.ndarray], owners: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    taken, pieces = [0] * len(shares), [shares[0][..., :0]]
    for owner, size in zip(owners.tolist(), sizes.tolist(), strict=True):
        pieces.append(shares[owner][..., taken[owner] : taken[owner] + size])
        taken[owner] += size
    return np.ascontiguousarray(np.concatenate(pieces, axis=-1))
