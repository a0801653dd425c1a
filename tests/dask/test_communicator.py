"""The workers' connections must also work over UCX, where a large write ends only when the peer reads it."""

import asyncio
from collections import Counter

import numpy as np
import pytest

from tests.support.partitioned_fits import LOOPBACK, run_on_workers

distributed = pytest.importorskip("distributed")

from gpuboost.dask.communicator import DaskCommunicator  # noqa: E402

RENDEZVOUS_BYTES = 8 << 10
DEADLOCK_SECONDS = 10
reads_begun = Counter()  # by fit, sender and receiver


class RendezvousComm:
    """A TCP connection whose large writes wait for the matching read, as in UCX's rendezvous protocol."""

    def __init__(self, comm, fit, rank, peer):
        self.comm, self.close, self.abort = comm, comm.close, comm.abort
        self.outgoing, self.incoming, self.n_writes = (fit, rank, peer), (fit, peer, rank), 0

    async def write(self, message):
        self.n_writes += 1
        if await self.comm.write(message) >= RENDEZVOUS_BYTES:
            async with asyncio.timeout(DEADLOCK_SECONDS):
                while reads_begun[self.outgoing] < self.n_writes:
                    await asyncio.sleep(0.001)

    async def read(self):
        reads_begun[self.incoming] += 1
        return await self.comm.read()


class RendezvousCommunicator(DaskCommunicator):
    async def _connect(self):
        await super()._connect()
        self._connections = {
            peer: RendezvousComm(comm, self.fit, self.rank, peer) for peer, comm in self._connections.items()
        }


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(n_workers=3, processes=False, protocol="tcp://", **LOOPBACK) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize("n_cells", [10_000, 100_000], ids=["recursive doubling", "reduce-scatter"])
def test_large_sums_do_not_deadlock(client, size, n_cells):
    def add(comm):
        comm.allreduce(array := np.arange(n_cells) << 30 + comm.rank)
        return array

    totals = run_on_workers(client, size, add, RendezvousCommunicator)

    np.testing.assert_array_equal(totals, [(np.arange(n_cells) << 30) * (2**size - 1)] * size)


@pytest.mark.parametrize("size", [2, 3])
def test_large_gathers_and_exchanges_do_not_deadlock(client, size):
    def share(comm):
        offers = [np.full(10_000, 10 * comm.rank + receiver) for receiver in range(size)]
        return comm.allgather(offers[0]), comm.alltoall(offers)

    for rank, (gathered, exchanged) in enumerate(run_on_workers(client, size, share, RendezvousCommunicator)):
        assert [set(array) for array in gathered] == [{10 * sender} for sender in range(size)]
        assert [set(array) for array in exchanged] == [{10 * sender + rank} for sender in range(size)]
