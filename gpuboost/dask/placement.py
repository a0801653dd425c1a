"""Computes the collections of a fit, finds where their partitions are, and assigns each to a worker."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import dask
import dask.array
from distributed import Client, Future, futures_of

from gpuboost.dask.pairing import persist_together
from gpuboost.data.eval_set import EvalSet


class Partition(NamedTuple):
    """A computed partition, and the addresses of the workers that have a copy of it."""

    future: Future
    holders: Sequence[str]


def by_rows(data: Any) -> Any:
    """Rechunk a Dask array so that each chunk has whole rows. Return anything else as it is."""
    if isinstance(data, dask.array.Array) and data.npartitions > data.numblocks[0]:
        return data.rechunk(dict.fromkeys(range(1, data.ndim), -1))
    return data


def load(client: Client, sets: Sequence[EvalSet]) -> list[EvalSet]:
    """Compute all fields together, and return the sets with a list of `Partition` in place of each field.

    A field that is not a Dask collection is sent to the cluster as one partition.
    """
    whole = {id(field): by_rows(field) for field in itertools.chain(*sets)}
    persisted = persist_together(client, [[whole[id(field)] for field in fields] for fields in sets])
    fields = {id(field): field for field in itertools.chain(*persisted) if field is not None}
    futures = {
        key: sorted(futures_of(field), key=lambda future: future.key[1:])  # a name, then a position
        if dask.is_dask_collection(field)
        else client.scatter([field], hash=False)
        for key, field in fields.items()
    }
    every = list(itertools.chain(*futures.values()))
    for future in every:
        future.exception()  # waits; `distributed.wait` would need a default client
        if future.status != "finished":
            future.result()  # raises what computing it did
    holders = client.who_has(every)
    loaded = {key: [Partition(future, holders[future.key]) for future in parts] for key, parts in futures.items()}
    return [EvalSet(*(loaded.get(id(field)) for field in fields)) for fields in persisted]


def assign(partitions: Sequence[Partition], addresses: Sequence[str]) -> list[int]:
    """Return the rank that takes each partition: a worker that has it, or else each worker of the fit in turn."""
    ranks = {address: rank for rank, address in enumerate(addresses)}
    owners = []
    for index, partition in enumerate(partitions):
        choices = sorted(ranks[holder] for holder in partition.holders if holder in ranks) or range(len(ranks))
        owners.append(choices[index % len(choices)])
    return owners
