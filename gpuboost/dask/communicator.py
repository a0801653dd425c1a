"""Collective operations over Dask's own connections.

Every two workers of a fit are joined by one connection, on the ports that they already use. An all-reduce takes
recursive doubling if the array is small, and a reduce-scatter followed by an all-gather if it is large.
"""

import asyncio
import concurrent.futures
import contextlib
import pickle
from collections.abc import Coroutine, Iterator, Sequence
from typing import Any

import numpy as np
from distributed import get_worker, secede
from distributed.comm import Comm, connect
from distributed.core import Status
from distributed.protocol import Serialize

from gpuboost.dask.packing import add_packed, max_words, pack
from gpuboost.utils.arrays import Array, on_gpu

HANDLER = "gpuboost_join"
POLL_SECONDS = 0.2
RETRY_SECONDS = 0.002
REDUCE_SCATTER_BYTES = 256 << 10  # from here on, an all-reduce is limited by bandwidth and not by latency
COPIED_BYTES = 64 << 10  # below this, copying a message is quicker than describing it

# By fit and by worker's address, since a process may hold several of each.
_communicators: dict[tuple[str, str], "DaskCommunicator"] = {}


class WorkerLostError(RuntimeError):
    """A worker of the fit has died, frozen or lost its connection.

    The cluster can run another fit afterwards. If a `Checkpoint` callback saved the model, pass its file as
    `init_model` to go on from there.

    Examples
    --------
    >>> from gpuboost.dask import WorkerLostError
    >>> issubclass(WorkerLostError, RuntimeError)
    True
    """


class WorkerTask:
    """The Dask task that this thread is running, with waits that end if the task is cancelled.

    It secedes from the worker's thread pool, so that tasks which wait for each other can all start.
    """

    def __init__(self) -> None:
        self.worker: Any = get_worker()
        self.state = self.worker.state.tasks[self.worker.get_current_task()]
        secede()

    @property
    def is_abandoned(self) -> bool:
        """Whether the task was cancelled or its worker is closing."""
        is_closing = self.worker.status in (Status.closing, Status.closed)
        return is_closing or self.state.state not in ("executing", "long-running")

    def check_wanted(self) -> None:
        """Raise `WorkerLostError` if the task is abandoned."""
        if self.is_abandoned:
            raise WorkerLostError("The fit was cancelled.")

    def wait_for[T](self, future: "concurrent.futures.Future[T]") -> T:
        """Return the future's result, or raise `WorkerLostError` if the task is cancelled first."""
        while True:
            self.check_wanted()
            with contextlib.suppress(TimeoutError):
                future.exception(POLL_SECONDS)
            if future.done():
                return future.result()


def accept_connections() -> None:
    """Let this worker's server accept connections from the others. All must have run this before any connects."""
    address = get_worker().address
    empty = np.empty(0, np.int64)
    _add([empty[: pack(empty, empty)]], empty)  # compile both now, or it would stall the event loop

    async def join(comm: Comm, fit: str, rank: int) -> Any:
        waiting = _communicators.get((fit, address))
        return False if waiting is None else await waiting.admit(comm, rank)

    get_worker().handlers[HANDLER] = join


class DaskCommunicator:
    """A `Communicator` that sends through the host's memory.

    The worker's event loop does the sending and receiving, while the task's thread waits for it. `fit` is a name that
    is unique to the fit, and `addresses` lists its workers by rank.
    """

    def __init__(self, task: WorkerTask, fit: str, addresses: Sequence[str]) -> None:
        self.task = task
        self.fit = fit
        self.addresses = addresses
        self.rank = addresses.index(task.worker.address)
        self.size = len(addresses)
        self._loop = task.worker.loop.asyncio_loop
        self._connections: dict[int, Comm] = {}
        self._buffers: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self._has_ended = asyncio.Event()

    @contextlib.contextmanager
    def connected(self) -> Iterator[None]:
        """Connect to all other workers for the length of the context. Collective.

        Leaving it cuts the connections, and that is how one worker's failure reaches the others.
        """
        key = self.fit, self.task.worker.address
        _communicators[key] = self
        try:
            self._run(self._connect())
            yield
            self._run(self._flush())
        finally:
            del _communicators[key]
            self._loop.call_soon_threadsafe(self._cut)

    def allreduce(self, array: Array) -> None:
        if on_gpu(array):
            total = array.get()
            self.allreduce(total)
            array.set(total)
        elif self.size > 1:
            is_large = array.nbytes >= REDUCE_SCATTER_BYTES and self.size > 2
            algorithm = self._reduce_scatter_allgather if is_large else self._recursive_doubling
            self._run(algorithm(array.reshape(-1)))

    def allgather[T](self, value: T) -> list[T]:
        arrived = self._run(self._all_to_all([pickle.dumps(value, protocol=5)] * self.size))
        return [value if rank == self.rank else pickle.loads(message) for rank, message in enumerate(arrived)]

    def alltoall(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        arrived = self._run(self._all_to_all([[Serialize(array)] for array in arrays]))
        return [arrays[rank] if rank == self.rank else message[0] for rank, message in enumerate(arrived)]

    def _run[T](self, work: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine in the worker's event loop, and wait for its result."""
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return self.task.wait_for(future)
        except OSError as error:
            raise WorkerLostError(f"{self.task.worker.address} lost its connection to a peer: {error}") from error
        finally:
            future.cancel()

    async def _connect(self) -> None:
        """Connect to each worker of a lower rank, retrying until it is ready, and wait for the higher ranks."""
        for rank, address in enumerate(self.addresses[: self.rank]):
            comm = self._connections[rank] = await connect(address, **self.task.worker.connection_args)
            while True:
                await comm.write({"op": HANDLER, "fit": self.fit, "rank": self.rank})
                if await comm.read() is True:
                    break
                await asyncio.sleep(RETRY_SECONDS)
        while len(self._connections) < self.size - 1:
            await asyncio.sleep(RETRY_SECONDS)
        for comm in self._connections.values():
            comm.allow_offload = False  # messages are bytes already, so another thread would only add latency

    async def admit(self, comm: Comm, rank: int) -> Status:
        """Accept a connection from a higher rank, and keep it away from the worker's server until the fit ends."""
        await comm.write(True)
        self._connections[rank] = comm
        await self._has_ended.wait()
        comm.abort()
        return Status.dont_reply

    async def _flush(self) -> None:
        """Close the connections in good order, since a write returns before its bytes have left."""
        for comm in self._connections.values():
            await comm.close()

    def _cut(self) -> None:
        self._has_ended.set()
        for comm in self._connections.values():
            comm.abort()

    async def _all_to_all(self, messages: Sequence[Any]) -> list[Any]:
        """Send each worker its message, and return the message from each, by rank."""
        others = [(self.rank + step) % self.size for step in range(1, self.size)]
        arrived = await self._swap({rank: messages[rank] for rank in others})
        return [arrived.get(rank, unsent) for rank, unsent in enumerate(messages)]

    async def _swap(self, messages: dict[int, Any]) -> dict[int, Any]:
        """Send a message to each of some workers, and return theirs, by rank.

        Writes and reads run together. Over UCX a large write ends only when it is read, so workers that all wrote first
        would deadlock.
        """
        writes = [self._connections[rank].write(message) for rank, message in messages.items()]
        reads = [self._connections[rank].read() for rank in messages]
        results = await asyncio.gather(*writes, *reads)
        return dict(zip(messages, results[len(writes) :], strict=True))

    async def _recursive_doubling(self, array: np.ndarray) -> None:
        """All-reduce by recursive doubling: at step k, swap sums with the worker whose rank differs in bit k.

        That needs a power of two of workers. Each one beyond it hands its array to a worker below, and gets the total
        back at the end.
        """
        width = 1 << (self.size.bit_length() - 1)  # the largest power of two that fits
        spare = self.rank ^ width  # this worker's counterpart across that boundary, if there is one
        if self.rank >= width:
            await self._connections[spare].write(self._pack(array, spare))
            array[:] = 0
            _add(await self._connections[spare].read(), array)
            return
        if spare < self.size:
            _add(await self._connections[spare].read(), array)
        for bit in range(width.bit_length() - 1):
            partner = self.rank ^ (1 << bit)
            arrived = await self._swap({partner: self._pack(array, partner)})
            _add(arrived[partner], array)
        if spare < self.size:
            await self._connections[spare].write(self._pack(array, spare))

    async def _reduce_scatter_allgather(self, array: np.ndarray) -> None:
        """All-reduce by a reduce-scatter and an all-gather: each worker adds up one piece, and sends it to all.

        A worker thus sends less than twice the array, however many workers there are.
        """
        pieces = np.array_split(array, self.size)
        local = pieces[self.rank]
        others = [rank for rank in range(self.size) if rank != self.rank]
        outgoing = [None if rank == self.rank else self._pack(piece, rank) for rank, piece in enumerate(pieces)]
        arrived = await self._all_to_all(outgoing)
        for rank in others:
            _add(arrived[rank], local)
        arrived = await self._all_to_all([self._pack(local, self.rank)] * self.size)
        for rank in others:
            pieces[rank][:] = 0
            _add(arrived[rank], pieces[rank])

    def _pack(self, array: np.ndarray, rank: int) -> Any:
        """Return an array as a compressed message for the worker `rank`.

        Fresh memory costs as much as sending it, so two buffers for each worker take turns. That is safe because a
        worker has read one message before it answers the next.
        """
        idle, busy = self._buffers.get(rank) or [np.empty(0, np.int64)] * 2
        if len(idle) < max_words(len(array)):
            idle = np.empty(max_words(len(array)), np.int64)
        self._buffers[rank] = busy, idle
        message = idle[: pack(array, idle)]
        return [message.tobytes() if message.nbytes < COPIED_BYTES else Serialize(message)]


def _add(message: Any, array: np.ndarray) -> None:
    """Add a message from `_pack` to an array."""
    add_packed(np.frombuffer(memoryview(message[0]).toreadonly(), np.int64), array)
