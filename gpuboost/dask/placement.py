"""Finds where the partitions of a fit's collections are."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import dask
import dask.array
from distributed import Client, Future, futures_of

from gpuboost.training.evaluation import EvalSet


class Partition(NamedTuple):
    future: Future
    holders: Sequence[str]


def by_rows(data: Any) -> Any:
    """A Dask array with whole rows in each chunk, and anything else as it is."""
    if isinstance(data, dask.array.Array) and data.npartitions > data.numblocks[0]:
        return data.rechunk(dict.fromkeys(range(1, data.ndim), -1))
    return data


def load(client: Client, sets: Sequence[EvalSet]) -> list[EvalSet]:
    """Compute all fields together. Each becomes a list of `Partition`; one that is no collection makes just one."""
    fields = {id(field): by_rows(field) for field in itertools.chain(*sets) if field is not None}
    lazy = {key: field for key, field in fields.items() if dask.is_dask_collection(field)}
    futures = {key: client.scatter([field], hash=False) for key, field in fields.items() if key not in lazy}
    arrays = [key for key, field in lazy.items() if isinstance(field, dask.array.Array)]
    frames = [key for key in lazy if key not in arrays]  # Dask cannot optimise the two kinds together
    persisted = [client.persist([lazy[key] for key in keys]) for keys in (arrays, frames) if keys]
    for key, collection in zip(arrays + frames, itertools.chain(*persisted), strict=True):
        futures[key] = sorted(futures_of(collection), key=lambda future: future.key[1:])  # a name, then a position
    every = list(itertools.chain(*futures.values()))
    for future in every:
        future.exception()  # waits; `distributed.wait` would need a default client
        if future.status != "finished":
            future.result()  # raises what computing it did
    holders = client.who_has(every)
    loaded = {key: [Partition(future, holders[future.key]) for future in of] for key, of in futures.items()}
    return [EvalSet(*(loaded.get(id(field)) for field in fields)) for fields in sets]


def assign(partitions: Sequence[Partition], addresses: Sequence[str]) -> list[int]:
    """The rank for each partition: a holder's, or if none is in the fit, each worker's in turn."""
    ranks, owners = {address: rank for rank, address in enumerate(addresses)}, []
    for index, partition in enumerate(partitions):
        choices = sorted(ranks[holder] for holder in partition.holders if holder in ranks) or range(len(ranks))
        owners.append(choices[index % len(choices)])
    return owners
