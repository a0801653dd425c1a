"""Which worker holds which rows, and the few steps by which workers learn about the whole table."""

import functools
import itertools
import operator
from collections.abc import Sequence
from types import ModuleType
from typing import Any, Literal, Protocol

import numpy as np

from gpuboost.arrays import Array, device_of, namespace, to_host
from gpuboost.backends.reducer import Reducer

Side = Literal["left", "right"]
MARKS_PER_WORKER = 64  # of a sample that divides keys evenly among the workers


class Peers(Reducer, Protocol):
    def exchange(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Send each worker its array, and return what each has sent to this one. None of them may change later."""


class IdleWorkersError(Exception):
    """Its argument has the ranks of the workers with no row to train on. The fit must begin again without them."""


class Spread:
    """One process has all rows. Code that asks through these methods also works with a `WorkerSpread`.

    There every worker must make the same calls in the same order, and some workers may have no rows.
    """

    is_shared = False

    def gather[T](self, value: T) -> list[T]:
        return [value]

    def any(self, flag: Any) -> bool:
        return any(self.gather(bool(flag)))

    def add[T](self, value: T) -> T:
        """The sum of the workers' numbers or small host arrays. Only for whole numbers is it exact."""
        return functools.reduce(operator.add, self.gather(value))

    def add_whole(self, table: np.ndarray) -> np.ndarray:
        """`add`, for a large array of whole numbers."""
        return table

    def bounds_of(self, values: Array) -> tuple[float, float]:
        """The least and the greatest value: NaN if one is, and inf and -inf if there are none."""
        own = (float(values.min()), float(values.max())) if values.size else (np.inf, -np.inf)
        if not self.is_shared:
            return own
        lowest, highest = np.array(self.gather(own)).T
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

    def select(self, rows: Array | None) -> "Spread":
        """The spread of some rows, or of all. Those of a partition must come before those of the next."""
        return self

    def divide(self, running: Array) -> "Spread":
        """The spread of things that belong to the rows, from their running count after each row."""
        return self

    def order(self, keys: Array) -> Array:
        """The place of each of the distinct keys when all are sorted."""
        xp = namespace(keys)
        places = xp.empty(len(keys), np.int64)
        places[xp.argsort(keys)] = xp.arange(len(keys), dtype=np.int64)
        return places

    def reach(self, ascending: Array, running: Array, goals: np.ndarray, side: Side) -> np.ndarray:
        """The least values at which their running weight meets each goal, or on the right side passes it.

        Where none does, the greatest.
        """
        xp = namespace(running)
        places = xp.minimum(xp.searchsorted(running, xp.asarray(goals), side=side), len(running) - 1)
        return to_host(ascending[places]).astype(np.float64)

    def join(self, values: Array) -> Array:
        """All workers' values, whose last axis is the rows."""
        return values

    def require_rows(self) -> None:
        """Every worker that grows trees needs a row."""


ALONE = Spread()


class WorkerSpread(Spread):
    """Partition k has the next `sizes[k]` rows, on the worker `owners[k]`. A worker keeps its own in their order."""

    is_shared = True

    def __init__(self, peers: Peers, owners: np.ndarray, sizes: np.ndarray) -> None:
        self.peers, self.owners, self.sizes = peers, owners, sizes
        self.starts = np.append(0, np.cumsum(sizes))
        self.own = np.flatnonzero(owners == peers.rank)
        self.own_starts = np.append(0, np.cumsum(sizes[self.own]))

    @classmethod
    def of(cls, peers: Peers, owners: np.ndarray, own_sizes: Sequence[int] | np.ndarray) -> "WorkerSpread":
        sizes = np.zeros(len(owners), np.int64)
        sizes[owners == peers.rank] = own_sizes
        peers.sum(sizes)
        return cls(peers, owners, sizes)

    @property
    def shares(self) -> np.ndarray:
        """Each worker's number of rows."""
        return np.bincount(self.owners, self.sizes, self.peers.size).astype(np.int64)

    def gather[T](self, value: T) -> list[T]:
        return self.peers.gather(value)

    def add_whole(self, table: np.ndarray) -> np.ndarray:
        total = table.astype(np.int64, order="C")
        self.peers.sum(total)
        return total.astype(table.dtype)

    def count(self, n_own: int = 0) -> int:
        return int(self.starts[-1])

    def ids(self, n_own: int, xp: ModuleType) -> Array:
        shifts = self.starts[self.own] - self.own_starts[:-1]
        return xp.asarray(np.arange(n_own, dtype=np.int64) + np.repeat(shifts, self.sizes[self.own]))

    def find(self, ids: np.ndarray) -> np.ndarray:
        partitions = np.searchsorted(self.starts, ids, side="right") - 1
        shifts = np.zeros(len(self.sizes), np.int64)
        shifts[self.own] = self.own_starts[:-1] - self.starts[self.own]
        return (ids + shifts[partitions])[self.owners[partitions] == self.peers.rank]

    def select(self, rows: Array | None) -> "WorkerSpread":
        starts = self.own_starts if rows is None else np.searchsorted(to_host(rows), self.own_starts)
        return self.of(self.peers, self.owners, np.diff(starts))

    def divide(self, running: Array) -> "WorkerSpread":
        return self.of(self.peers, self.owners, np.diff(np.append(0, to_host(running))[self.own_starts]))

    def order(self, keys: Array) -> Array:
        """Each worker sorts one range of keys."""
        peers, order = self.peers, to_host(namespace(keys).argsort(keys))
        ascending, step = to_host(keys)[order], self.count() // (MARKS_PER_WORKER * peers.size) + 1
        marks = np.sort(np.concatenate(peers.gather(ascending[::step])))
        edges = marks[np.arange(1, peers.size) * len(marks) // peers.size]
        pieces = peers.exchange(np.split(ascending, np.searchsorted(ascending, edges)))
        lengths = np.cumsum([len(piece) for piece in pieces])
        found = ALONE.order(np.concatenate(pieces)) + sum(peers.gather(lengths[-1])[: peers.rank])
        places = np.empty(len(order), np.int64)
        places[order] = np.concatenate(peers.exchange(np.split(found, lengths[:-1])))
        return namespace(keys).asarray(places)

    def reach(self, ascending: Array, running: Array, goals: np.ndarray, side: Side) -> np.ndarray:
        """A bisection of the float64 numbers."""
        keys, below = _flip(to_host(ascending).astype(np.float64).view(np.int64)), np.append(0, to_host(running))
        ends = np.concatenate(self.gather(np.append(keys[:1], keys[-1:])))
        low, high = np.full(len(goals), ends.min()), np.full(len(goals), ends.max())
        while (low < high).any():
            middle = (low >> 1) + (high >> 1) + (low & high & 1)
            weights = self.add(below[np.searchsorted(keys, middle, side="right")])
            suffices = (weights >= goals if side == "left" else weights > goals) | (low == high)
            low, high = np.where(suffices, low, middle + 1), np.where(suffices, middle, high)
        return _flip(low).view(np.float64)

    def join(self, values: Array) -> Array:
        with device_of(values):
            return namespace(values).asarray(self.interleave(self.gather(to_host(values))))

    def require_rows(self) -> None:
        if idle := np.flatnonzero(self.shares == 0).tolist():
            raise IdleWorkersError(idle)

    def split(self, values: Array) -> list[Array]:
        """A view of each partition here."""
        return [values[..., start:stop] for start, stop in itertools.pairwise(self.own_starts.tolist())]

    def by_partition[T](self, own: Sequence[T]) -> list[T]:
        """A value for every partition, from one for each of those here."""
        given = [iter(values) for values in self.gather(own)]
        return [next(given[owner]) for owner in self.owners.tolist()]

    def interleave(self, shares: Sequence[np.ndarray]) -> np.ndarray:
        """The whole, from each worker's values."""
        return _interleave(shares, self.owners, self.sizes)

    def move(self, values: np.ndarray, other: "WorkerSpread") -> np.ndarray:
        """This worker's values under another spread of the same rows."""
        cuts, rank = np.union1d(self.starts, other.starts), self.peers.rank
        senders, takers = (of.owners[np.searchsorted(of.starts, cuts[:-1], side="right") - 1] for of in (self, other))
        sizes, outgoing = np.diff(cuts), [[values[..., :0]] for _ in range(self.peers.size)]
        pieces = np.split(values, np.cumsum(sizes[senders == rank]), axis=-1)
        for taker, piece in zip(takers[senders == rank].tolist(), pieces[:-1], strict=True):
            outgoing[taker].append(piece)
        arrived = self.peers.exchange([np.concatenate(pieces, axis=-1) for pieces in outgoing])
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


def count_values(indices: Array, weights: Array | None = None, least: int = 0) -> np.ndarray:
    """`bincount` on the host. CuPy's takes no empty array."""
    if not len(indices):
        return np.zeros(least, np.int64 if weights is None else np.float64)
    return to_host(namespace(indices).bincount(indices, weights, minlength=least))
