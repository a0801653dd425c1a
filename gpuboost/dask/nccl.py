"""Sums of GPU arrays by NCCL."""

import contextlib
import importlib
import socket
import threading
from collections.abc import Iterator
from typing import Any

from gpuboost.arrays import Array, import_cupy, on_gpu
from gpuboost.dask.mesh import POLL_SECONDS, Mesh


class NcclMesh(Mesh):
    """Host values still go by the mesh. So do GPU arrays if two workers share a GPU, which NCCL does not allow."""

    communicator: Any = None
    _has_chosen = False

    @contextlib.contextmanager
    def connected(self) -> Iterator[None]:
        has_returned = threading.Event()
        guard = threading.Thread(target=self._guard, args=[has_returned], daemon=True)
        guard.start()
        try:
            with super().connected():
                yield
        finally:
            has_returned.set()
            guard.join()

    def sum(self, array: Array) -> None:
        if on_gpu(array) and not self._has_chosen:
            self._has_chosen = True
            self._join_gpus(array)
        if not on_gpu(array) or self.communicator is None:
            super().sum(array)
            return
        self.task.check_wanted()  # or else the communicator may be gone
        nccl, address, stream = self._nccl, array.data.ptr, import_cupy().cuda.get_current_stream()
        self.communicator.allReduce(address, address, array.size, nccl.NCCL_INT64, nccl.NCCL_SUM, stream.ptr)

    def _join_gpus(self, array: Array) -> None:
        if len(set(self.gather((socket.gethostname(), array.device.pci_bus_id)))) < self.size:
            return
        self._nccl = nccl = importlib.import_module("cupy.cuda.nccl")
        if not nccl.available:
            raise ImportError("GPU workers need NCCL. Install nvidia-nccl-cu12 or nvidia-nccl-cu13, to match CuPy.")
        name = self.gather(nccl.get_unique_id() if self.rank == 0 else None)[0]
        self.communicator = nccl.NcclCommunicator(self.size, name, self.rank)

    def _guard(self, has_returned: threading.Event) -> None:
        """A sum that lacks a peer never ends, nor does the thread that waits for the GPU. Aborting frees both."""
        while not (has_returned.wait(POLL_SECONDS) or (self.task.is_abandoned and self.communicator is not None)):
            pass
        if self.communicator is not None:
            self.communicator.abort()
