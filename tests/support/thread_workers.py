"""Workers as threads of one process, with a strict `Communicator` between them."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from gpuboost.utils.arrays import on_gpu, to_host

PATIENCE = 120  # seconds that a worker waits for one that makes fewer calls


class ThreadCommunicator:
    """Fails if the workers' calls differ. `sizes` has the number of integers in each `allreduce` so far."""

    def __init__(self, rank, barrier, offers):
        self.rank, self.size, self.barrier, self.offers = rank, len(offers), barrier, offers
        self.sizes = []

    def allreduce(self, array):
        assert (array.dtype, array.flags.c_contiguous) == (np.int64, True)
        self.sizes.append(array.size)
        total = np.sum(self._exchange(("allreduce", array.shape), to_host(array).copy()), axis=0)
        if on_gpu(array):
            array.set(total)
        else:
            array[...] = total

    def allgather(self, value):
        return [pickle.loads(offer) for offer in self._exchange("allgather", pickle.dumps(value))]

    def alltoall(self, values):
        assert len(values) == self.size
        return [offers[self.rank] for offers in self.allgather(list(values))]

    def _exchange(self, call, value):
        self.offers[self.rank] = call, value
        self.barrier.wait()
        calls, values = zip(*self.offers, strict=True)
        self.barrier.wait()
        assert len(set(calls)) == 1, f"the workers' calls differ: {calls}"
        return values


def run_workers(size, work):
    """What `work(comm)` returns on each of `size` threads. If one raises, so do the others' communicators."""
    barrier, offers = threading.Barrier(size, timeout=PATIENCE), [None] * size

    def run(rank):
        try:
            return work(ThreadCommunicator(rank, barrier, offers))
        except BaseException:
            barrier.abort()
            raise

    with ThreadPoolExecutor(size) as pool:
        futures = [pool.submit(run, rank) for rank in range(size)]
    if errors := [error for future in futures if (error := future.exception())]:
        raise min(errors, key=lambda error: isinstance(error, threading.BrokenBarrierError))
    return [future.result() for future in futures]
