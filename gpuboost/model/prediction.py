"""Results for each row of a table, which lives and is answered on either side of the bus."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuboost.backends import backend_for, select_backend
from gpuboost.backends.protocol import Backend
from gpuboost.data.input.tables import Table
from gpuboost.params import Params, check_params
from gpuboost.trees.forest import Forest
from gpuboost.utils.arrays import Array
from gpuboost.utils.errors import explaining_memory


def map_rows(
    write: Callable[[slice, Array, Array], None],
    table: Table,
    width: int,
    dtype: np.dtype,
    backend: Backend,
    scratch_bytes: int = 0,
    for_kernels: bool = False,
) -> Array:
    """An array of shape (n_rows, width) beside the table, which `write(rows, block, results)` fills block by block.

    A GPU holds only a block of a host table and of its results. `write` may take `scratch_bytes` for each row.
    """
    with backend.active(), explaining_memory(backend, "Predict fewer rows at a time."):
        is_local = backend.holds(table.location)
        results = (backend.xp if is_local else np).empty((table.n_rows, width), dtype)
        extra = scratch_bytes + (0 if is_local else width * dtype.itemsize)
        arriving = None
        for start, block in table.blocks(backend, None, extra, for_kernels):
            rows = slice(start, start + len(block))
            found = results[rows] if is_local else backend.xp.empty((len(block), width), dtype)
            write(rows, block, found)
            if not is_local:
                # The host stays a block ahead: it sends the next one before it waits for these results.
                earlier, arriving = arriving, (rows, backend.fetch(found))
                _store(earlier, results)
        _store(arriving, results)
        return results


def _store(arriving: tuple[slice, Callable[[], np.ndarray]] | None, results: np.ndarray) -> None:
    if arriving is not None:
        rows, fetched = arriving
        results[rows] = fetched()


def choose_backend(table: Table, device: str, n_jobs: int, is_small: bool = False) -> Backend:
    """Where a fitted model works on a table: on the GPU that holds it, or else on `device` if that is worth it."""
    params = check_machine(device, n_jobs)
    if table.is_on_gpu:
        return backend_for(table.location, params.n_jobs)
    return select_backend("cpu" if is_small else params.device, params.n_jobs, or_cpu=True)


@functools.lru_cache(typed=True)  # checking them takes as long as predicting a row
def check_machine(device: Any, n_jobs: Any) -> Params:
    return Params(**check_params({"device": device, "n_jobs": n_jobs}))


GROUP_TREES = 256


def find_leaves(table: Table, forest: Forest, backend: Backend) -> Array:
    """Int32 indices within each tree, of shape (n_rows, n_trees), beside the table."""
    groups = {}
    for first in range(0, forest.n_trees, GROUP_TREES):
        count = min(GROUP_TREES, forest.n_trees - first)
        group = groups[first] = forest.trees(first, first + count, np.zeros(count))
        group.nodes["value"] = group.index_in_tree

    def write(_: slice, block: Array, leaves: Array) -> None:
        for first, group in groups.items():
            found = backend.xp.zeros((len(block), group.n_trees), np.float64)
            backend.predict(block, group, found)
            leaves[:, first : first + group.n_trees] = found

    return map_rows(write, table, forest.n_trees, np.dtype(np.int32), backend, 8 * min(GROUP_TREES, forest.n_trees))
