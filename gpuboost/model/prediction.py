"""Computes results for each row of a table, block by block, and returns them on the device where the table is."""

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
    """Build an array of results for each row, on the device where the table is.

    A GPU holds only a block of a host table and of its results at a time.

    Parameters
    ----------
    write : function
        `write(rows, block, results)` fills in the results of one block. `rows` is the block's slice of the table, and
        both arrays are on the backend's device.
    table : Table
    width : int
        The number of results for each row.
    dtype : dtype
    backend : Backend
    scratch_bytes : int
        What `write` may allocate for each row.
    for_kernels : bool
        As in `Table.blocks`.

    Returns
    -------
    array of shape (n_rows, width)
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
                earlier = arriving
                arriving = (rows, backend.fetch(found))
                _store(earlier, results)
        _store(arriving, results)
        return results


def _store(arriving: tuple[slice, Callable[[], np.ndarray]] | None, results: np.ndarray) -> None:
    """Wait for a block's results to reach the host, and copy them to their rows."""
    if arriving is not None:
        rows, fetched = arriving
        results[rows] = fetched()


def choose_backend(table: Table, device: str, n_jobs: int, is_small: bool = False) -> Backend:
    """Return the backend on which a fitted model works on a table.

    It is the GPU that holds the table, if one does. Otherwise it is `device`, or the CPU if the work `is_small` or that
    device is not there.
    """
    params = check_machine(device, n_jobs)
    if table.is_on_gpu:
        return backend_for(table.location, params.n_jobs)
    return select_backend("cpu" if is_small else params.device, params.n_jobs, or_cpu=True)


@functools.lru_cache(typed=True)  # checking them takes as long as predicting a row
def check_machine(device: Any, n_jobs: Any) -> Params:
    """Check `device` and `n_jobs`, and return them as `Params`."""
    return Params(**check_params({"device": device, "n_jobs": n_jobs}))


GROUP_TREES = 256


def find_leaves(table: Table, forest: Forest, backend: Backend) -> Array:
    """Return the leaf that each row reaches in each tree: int32 (n_rows, n_trees), on the table's device.

    A leaf is given by its index within its tree. The prediction kernels do the work, on a copy of the forest in which
    every tree is its own output and a leaf's value is its index.
    """
    groups = {}
    forest = forest.numbered()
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
