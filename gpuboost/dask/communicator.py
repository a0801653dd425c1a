"""The workers of a fit, each joined to each by one of Dask's own connections, on the ports that they already use."""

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
SCATTERED_BYTES = 256 << 10  # from here on, a sum's bytes cost more than its messages
COPIED_BYTES = 64 << 10  # below this, copying a message is quicker than describing it

_communicators: dict[
    tuple[str, str], "DaskCommunicator"
] = {}  # by fit and by worker, since a process may hold several of each


class WorkerLostError(RuntimeError):
    """A worker of the fit has died, frozen or lost its connection."""


class WorkerTask:
    """The Dask task of this thread. It gives up its slot, so that tasks which wait for each other can all start."""

    def __init__(self) -> None:
        self.worker: Any = get_worker()
        self.state = self.worker.state.tasks[self.worker.get_current_task()]
        secede()

    @property
    def is_abandoned(self) -> bool:
        is_closing = self.worker.status in (Status.closing, Status.closed)
        return is_closing or self.state.state not in ("executing", "long-running")

    def check_wanted(self) -> None:
        if self.is_abandoned:
            raise WorkerLostError("The fit was cancelled.")

    def wait_for[T](self, future: "concurrent.futures.Future[T]") -> T:
        """The future's result, or `WorkerLostError` if the task is cancelled first."""
        while True:
            self.check_wanted()
            with contextlib.suppress(TimeoutError):
                future.exception(POLL_SECONDS)
            if future.done():
                return future.result()


def accept_connections() -> None:
    """Every worker runs this before any joins a mesh."""
    address, empty = get_worker().address, np.empty(0, np.int64)
    _add([empty[: pack(empty, empty)]], empty)  # compiles them here, and not in the event loop

    async def join(comm: Comm, fit: str, rank: int) -> Any:
        waiting = _communicators.get((fit, address))
        return False if waiting is None else await waiting.admit(comm, rank)

    get_worker().handlers[HANDLER] = join


class DaskCommunicator:
    """`Communicator` for host arrays. The worker's event loop does the talking, and the task's thread waits for it."""

    def __init__(self, task: WorkerTask, fit: str, addresses: Sequence[str]) -> None:
        self.task, self.fit, self.addresses = task, fit, addresses
        self.rank, self.size = addresses.index(task.worker.address), len(addresses)
        self._loop = task.worker.loop.asyncio_loop
        self._comms: dict[int, Comm] = {}
        self._buffers: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self._has_ended = asyncio.Event()

    @contextlib.contextmanager
    def connected(self) -> Iterator[None]:
        """Its end cuts the connections, so the failure of one worker reaches all."""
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
            self.allreduce(total := array.get())
            array.set(total)
        elif self.size > 1:
            is_large = array.nbytes >= SCATTERED_BYTES and self.size > 2
            self._run((self._reduce_scatter_allgather if is_large else self._recursive_doubling)(array.reshape(-1)))

    def allgather[T](self, value: T) -> list[T]:
        arrived = self._run(self._all_to_all([pickle.dumps(value, 5)] * self.size))
        return [value if rank == self.rank else pickle.loads(message) for rank, message in enumerate(arrived)]

    def alltoall(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        arrived = self._run(self._all_to_all([[Serialize(array)] for array in arrays]))
        return [arrays[rank] if rank == self.rank else message[0] for rank, message in enumerate(arrived)]

    def _run[T](self, work: Coroutine[Any, Any, T]) -> T:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return self.task.wait_for(future)
        except OSError as error:
            raise WorkerLostError(f"{self.task.worker.address} lost its connection to a peer: {error}") from error
        finally:
            future.cancel()

    async def _connect(self) -> None:
        for rank, address in enumerate(self.addresses[: self.rank]):
            comm = self._comms[rank] = await connect(address, **self.task.worker.connection_args)
            while True:
                await comm.write({"op": HANDLER, "fit": self.fit, "rank": self.rank})
                if await comm.read() is True:
                    break
                await asyncio.sleep(RETRY_SECONDS)
        while len(self._comms) < self.size - 1:
            await asyncio.sleep(RETRY_SECONDS)
        for comm in self._comms.values():
            comm.allow_offload = False  # the messages need no work

    async def admit(self, comm: Comm, rank: int) -> Status:
        """Borrow a connection from the worker's server until the fit ends."""
        await comm.write(True)
        self._comms[rank] = comm
        await self._has_ended.wait()
        comm.abort()
        return Status.dont_reply

    async def _flush(self) -> None:
        """A write returns before its bytes have left."""
        for comm in self._comms.values():
            await comm.close()

    def _cut(self) -> None:
        self._has_ended.set()
        for comm in self._comms.values():
            comm.abort()

    async def _all_to_all(self, messages: Sequence[Any]) -> list[Any]:
        """Send each worker its message, and return the message from each, by rank."""
        others = [(self.rank + step) % self.size for step in range(1, self.size)]
        arrived = await self._swap({rank: messages[rank] for rank in others})
        return [arrived.get(rank, own) for rank, own in enumerate(messages)]

    async def _swap(self, messages: dict[int, Any]) -> dict[int, Any]:
        """Send a message to each of some workers, and return theirs, by rank.

        Over UCX a large write ends only when the peer reads it, so workers that all wrote first would deadlock.
        """
        writes = [self._comms[rank].write(message) for rank, message in messages.items()]
        reads = [self._comms[rank].read() for rank in messages]
        results = await asyncio.gather(*writes, *reads)
        return dict(zip(messages, results[len(writes) :], strict=True))

    async def _recursive_doubling(self, array: np.ndarray) -> None:
        """Partners double their distance at each step. Workers beyond a power of two go through one below it."""
        width = 1 << (self.size.bit_length() - 1)
        spare = self.rank ^ width
        if self.rank >= width:
            await self._comms[spare].write(self._pack(array, spare))
            array[:] = 0
            _add(await self._comms[spare].read(), array)
            return
        if spare < self.size:
            _add(await self._comms[spare].read(), array)
        for bit in range(width.bit_length() - 1):
            partner = self.rank ^ 1 << bit
            arrived = await self._swap({partner: self._pack(array, partner)})
            _add(arrived[partner], array)
        if spare < self.size:
            await self._comms[spare].write(self._pack(array, spare))

    async def _reduce_scatter_allgather(self, array: np.ndarray) -> None:
        """Each worker adds up one piece, and so sends less than twice the array."""
        pieces = np.array_split(array, self.size)
        own, others = pieces[self.rank], [rank for rank in range(self.size) if rank != self.rank]
        arrived = await self._all_to_all(
            [None if of is own else self._pack(of, rank) for rank, of in enumerate(pieces)]
        )
        for rank in others:
            _add(arrived[rank], own)
        arrived = await self._all_to_all([self._pack(own, self.rank)] * self.size)
        for rank in others:
            pieces[rank][:] = 0
            _add(arrived[rank], pieces[rank])

    def _pack(self, array: np.ndarray, peer: int) -> Any:
        """Fresh memory costs as much as sending it. A peer has read a buffer before it answers the next one."""
        idle, busy = self._buffers.get(peer) or [np.empty(0, np.int64)] * 2
        if len(idle) < max_words(len(array)):
            idle = np.empty(max_words(len(array)), np.int64)
        self._buffers[peer] = busy, idle
        message = idle[: pack(array, idle)]
        return [message.tobytes() if message.nbytes < COPIED_BYTES else Serialize(message)]


def _add(message: Any, array: np.ndarray) -> None:
    add_packed(np.frombuffer(memoryview(message[0]).toreadonly(), np.int64), array)
