"""All-reduce of GPU arrays by NCCL.

If a worker is missing, an all-reduce never ends, nor does the thread that waits for the GPU. Aborting NCCL's
communicator frees both, but NCCL allows that only while no thread is inside one of its calls, and CuPy's calls block.
So a *keeper* thread makes the calls that wait for other workers, and later aborts. If a worker dies during those calls,
the task leaves the keeper behind.
"""

import contextlib
import importlib
import socket
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from types import ModuleType

import numpy as np

from gpuboost.dask.communicator import POLL_SECONDS, DaskCommunicator, WorkerLostError, WorkerTask
from gpuboost.utils.arrays import Array, import_cupy, on_gpu

STUCK_SECONDS = 10.0


class NcclHandle:
    """CuPy's NCCL communicator, wrapped so that one thread may abort it while another uses it.

    Making one waits until all workers have made theirs.
    """

    def __init__(self, nccl: ModuleType, size: int, name: bytes, rank: int) -> None:
        self._nccl = nccl
        self._handle = nccl.NcclCommunicator(size, name, rank)
        self._in_call = threading.Lock()
        self._is_aborted = False

    def allreduce(self, array: Array) -> None:
        """Queue an in-place all-reduce of an int64 array on the current stream."""
        nccl = self._nccl
        address = array.data.ptr
        stream = import_cupy().cuda.get_current_stream()
        with self._in_call:
            if self._is_aborted:
                raise WorkerLostError("The fit was cancelled.")
            self._handle.allReduce(address, address, array.size, nccl.NCCL_INT64, nccl.NCCL_SUM, stream.ptr)

    def abort(self) -> None:
        """End the queued all-reduces and free the communicator, once the call in progress has returned.

        A call may be stuck for good, as when the GPU's queue is full behind an all-reduce that lacks a worker. Nothing
        but an abort ends it, so after `STUCK_SECONDS` this goes ahead.
        """
        self._is_aborted = True
        if self._in_call.acquire(timeout=STUCK_SECONDS):
            self._in_call.release()  # no later call gets past `_is_aborted`
        self._handle.abort()


class NcclCommunicator(DaskCommunicator):
    """A `DaskCommunicator` that all-reduces GPU arrays by NCCL.

    Host values still go over Dask's connections. So do GPU arrays if two workers use one GPU, which NCCL forbids.
    """

    def __init__(self, task: WorkerTask, fit: str, addresses: Sequence[str]) -> None:
        super().__init__(task, fit, addresses)
        self.nccl: NcclHandle | None = None
        self._has_chosen = False
        self._has_returned, self._has_aborted = threading.Event(), threading.Event()

    @contextlib.contextmanager
    def connected(self) -> Iterator[None]:
        try:
            with super().connected():
                yield
        finally:
            self._has_returned.set()
            if self.nccl is not None:
                self._has_aborted.wait()

    def allreduce(self, array: Array) -> None:
        if on_gpu(array) and not self._has_chosen:
            self._has_chosen = True
            self.nccl = self._join_gpus(array)
        if on_gpu(array) and self.nccl is not None:
            self.nccl.allreduce(array)
        else:
            super().allreduce(array)

    def _join_gpus(self, array: Array) -> NcclHandle | None:
        """Start the keeper thread and return its communicator, or None if two workers use one GPU. Collective."""
        if len(set(self.allgather((socket.gethostname(), array.device.pci_bus_id)))) < self.size:
            return None
        nccl = importlib.import_module("cupy.cuda.nccl")
        if not nccl.available:
            raise ImportError("GPU workers need NCCL. Install nvidia-nccl-cu12 or nvidia-nccl-cu13, to match CuPy.")
        name = self.allgather(nccl.get_unique_id() if self.rank == 0 else None)[0]
        joined = Future[NcclHandle]()
        threading.Thread(target=self._keep, args=[nccl, name, array.device.id, array.size, joined], daemon=True).start()
        return self.task.wait_for(joined)

    def _keep(self, nccl: ModuleType, name: bytes, gpu: int, n_cells: int, joined: Future[NcclHandle]) -> None:
        """Run the keeper thread: make the communicator, hand it to the task, and abort it at the end. Collective."""
        cupy = import_cupy()
        with contextlib.ExitStack() as ending:
            ending.callback(self._has_aborted.set)
            try:
                ending.enter_context(cupy.cuda.Device(gpu))
                trial = cupy.zeros(n_cells, np.int64)
                communicator = NcclHandle(nccl, self.size, name, self.rank)
                ending.callback(communicator.abort)
                self.task.check_wanted()
                communicator.allreduce(trial)  # the first one connects to the other workers, and so waits for them
            except Exception as error:
                joined.set_exception(error)
                return
            joined.set_result(communicator)
            while not (self._has_returned.wait(POLL_SECONDS) or self.task.is_abandoned):
                pass
