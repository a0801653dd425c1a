"""A stand-in for `cupy.cuda.nccl`, for two ranks that are threads under the emulator.

As in NCCL, making a communicator and its first sum block inside the call until the peer does the same. A later sum is
only queued: the thread's next work on the GPU waits for the peer, for ever unless the communicator is aborted.
"""

import ctypes
import threading
import time

import numpy as np


class FakeNccl:
    """
    Attributes
    ----------
    offers : for each rank, the arrays that it has given to sums
    aborted : the ranks that have aborted their communicator
    misuses : what would be undefined behaviour in NCCL
    hooks : functions to run inside a call, by (rank, "create") or (rank, number of the sum)
    """

    NCCL_INT64, NCCL_SUM, available = "int64", "sum", True

    def __init__(self):
        self.offers, self.created, self.aborted, self.misuses, self.hooks = ([], []), [], [], [], {}
        self.is_shut_down = False  # frees the threads that a test has left blocked
        self._queued = {}  # by thread

    def get_unique_id(self):
        return b"name"

    def NcclCommunicator(self, size, name, rank):
        assert (size, name) == (2, b"name")
        self.run_hook(rank, "create")
        self.created.append(rank)
        self.wait_until(lambda: len(self.created) == size)
        return FakeCommunicator(self, rank)

    def run_hook(self, *key):
        self.hooks.get(key, lambda: None)()

    def wait_until(self, condition):
        while not condition():
            if self.is_shut_down:
                raise RuntimeError("NCCL_ERROR_REMOTE_ERROR")
            time.sleep(0.001)

    def queue(self, work):
        self.finish_queued()
        self._queued[threading.get_ident()] = work

    def finish_queued(self):
        self._queued.pop(threading.get_ident(), lambda: None)()


class FakeCommunicator:
    def __init__(self, nccl, rank):
        self.nccl, self.rank, self.is_in_call = nccl, rank, False

    @property
    def is_aborted(self):
        return self.rank in self.nccl.aborted

    def allReduce(self, source, target, count, dtype, operation, stream):
        nccl = self.nccl
        assert (source, dtype, operation) == (target, nccl.NCCL_INT64, nccl.NCCL_SUM)
        if self.is_aborted:
            nccl.misuses.append(f"rank {self.rank} used its communicator after aborting it")
        own, other = nccl.offers[self.rank], nccl.offers[1 - self.rank]
        cells, number = np.ctypeslib.as_array((ctypes.c_int64 * count).from_address(source)), len(own)

        def add():
            nccl.wait_until(lambda: len(other) > number or self.is_aborted)
            if not self.is_aborted:
                np.add(cells, other[number], out=cells)

        self.is_in_call = True
        try:
            nccl.run_hook(self.rank, number)
            own.append(cells.copy())
            nccl.queue(add)
            if number == 0:  # NCCL connects to the peers here
                nccl.finish_queued()
        finally:
            self.is_in_call = False

    def abort(self):
        if self.is_in_call:
            self.nccl.misuses.append(f"rank {self.rank} aborted its communicator during a call")
        self.nccl.aborted.append(self.rank)
