"""Keeps the rows of X paired with their labels and other values while Dask computes them.

Dask plans each collection for the columns that it needs. Two columns of one frame can thus go through different runs
of a shuffle or a merge, and come out in different orders.
"""

import collections
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import dask
from dask.task_spec import Alias, TaskRef
from dask.utils import key_split
from distributed import Client

# The names of the Dask tasks that reorder a frame's rows. Given the same partitions, all but the first always give
# the same order.
SHUFFLES = ("diskshuffle", "p2pshuffle", "taskshuffle", "simpleshuffle", "hashjoinp2p", "broadcastjoin")


def persist_together(client: Client | None, sets: Sequence[Sequence[Any]]) -> list[list[Any]]:
    """Persist the collections among each set's fields, with their rows in one order. Other fields stay as they are."""
    unified = _unify_sources(sets)
    # Optimising may change the number of partitions, which a persisted frame must know.
    planned = _replace(unified, _is_frame, lambda frames: [frame.optimize(fuse=False) for frame in frames])
    for fields in planned:
        _check_orders(fields)
    persist = client.persist if client else lambda lazy: dask.persist(*lazy)
    return _replace(_replace(planned, _is_frame, persist), _is_array, persist)  # Dask cannot plan both kinds together


def pair_lazily(*fields: Any) -> list[Any]:
    """Return the fields, still lazy, such that computing them together gives their rows in one order."""
    (unified,) = _unify_sources([fields])
    _check_orders(unified)
    return unified


def _is_frame(field: Any) -> bool:
    return dask.is_dask_collection(field) and hasattr(field, "to_dask_array")


def _is_array(field: Any) -> bool:
    return dask.is_dask_collection(field) and not _is_frame(field)


def _replace(
    sets: Sequence[Sequence[Any]], is_chosen: Callable[[Any], bool], change: Callable[[list[Any]], Iterable[Any]]
) -> list[list[Any]]:
    """Return the sets with their chosen fields replaced, by one call of `change` for all of them."""
    chosen = {id(field): field for fields in sets for field in fields if is_chosen(field)}
    changed = dict(zip(chosen, change(list(chosen.values())), strict=True)) if chosen else {}
    return [[changed.get(id(field), field) for field in fields] for fields in sets]


def _unify_sources(sets: Sequence[Sequence[Any]]) -> list[list[Any]]:
    """Return the sets, with the steps that their frames have in common made to run only once."""

    def fence(frames: list[Any]) -> list[Any]:
        from gpuboost.dask.fences import fence_forks  # a cluster for arrays need not have pandas

        return fence_forks(frames)

    return _replace(sets, _is_frame, fence)


def _check_orders(fields: Sequence[Any]) -> None:
    """Refuse fields that were not shuffled alike. An array's plan is fixed when it is made, and cannot be shared."""
    given = [field for field in fields if field is not None]
    shuffles = [_shuffles_of(field) for field in given]
    is_on_disk = any(name.startswith(SHUFFLES[0]) for name, _ in shuffles[0])
    if any(other != shuffles[0] for other in shuffles) or (is_on_disk and len(set(map(_is_frame, given))) > 1):
        raise ValueError(
            "X and the values for its rows (such as y, weights or qid) do not come from the same shuffle, merge "
            "or sort, so Dask may give their rows in different orders. Pass them all as columns of one Dask data "
            "frame, or call `frame = frame.persist()` before you take arrays from it."
        )


def _shuffles_of(field: Any) -> list[tuple[str, int]]:
    """Return the kind and number of partitions of each shuffle that a field has yet to run.

    A shuffle on disk gives another order each time, so its full name serves as its kind.
    """
    if not dask.is_dask_collection(field):
        return []
    graph = (field.optimize(fuse=False) if _is_frame(field) else field).__dask_graph__()
    sizes = collections.Counter(
        key[0]
        for key, task in graph.items()
        if isinstance(key, tuple) and str(key[0]).startswith(SHUFFLES) and not isinstance(task, Alias | TaskRef)
    )
    return sorted((name if name.startswith(SHUFFLES[0]) else key_split(name), size) for name, size in sizes.items())
