"""*Units* are the sets of rows that no fold or hold-out may part: groups, queries, or a row and its copies."""

from typing import NamedTuple

import numpy as np

from gpuboost.comm.row_layout import RowLayout
from gpuboost.data.dataset import Dataset
from gpuboost.data.targets import Targets
from gpuboost.training.holdout.copies import find_copies
from gpuboost.training.holdout.first_rows import take_first
from gpuboost.utils.arrays import Array, namespace


class Units(NamedTuple):
    """A division of the rows into units, numbered in the order of their first rows. With no arrays, each row is one."""

    n_local: int  # the units whose first row is on this worker
    row_layout: RowLayout  # of the units
    firsts: Array | None = None  # int64 (n_local,): those rows
    numbers: Array | None = None  # int64 (n_rows,): each row's unit among all workers'

    @classmethod
    def of_keys(cls, keys: Array, row_layout: RowLayout) -> "Units":
        """Make a unit of the rows that share each int64 key. Collective."""
        xp = namespace(keys)
        ids = row_layout.ids(len(keys), xp)
        numbers = xp.zeros(len(keys), np.int64)
        firsts = xp.flatnonzero(take_first(keys, ids, row_layout) == ids)
        unit_layout = row_layout.global_subset(firsts)
        numbers[firsts] = unit_layout.ids(len(firsts), xp)
        return cls(len(firsts), unit_layout, firsts, take_first(keys, numbers, row_layout))

    @classmethod
    def declared(cls, targets: Targets) -> "Units":
        """Make units of the user's groups, or else queries, or else rows. Collective.

        A query goes with the group of its first row.
        """
        xp = targets.xp
        keys = targets.group_keys
        starts = targets.query_starts
        if starts is None:
            return cls(len(targets), targets.row_layout) if keys is None else cls.of_keys(keys, targets.row_layout)
        queries = xp.searchsorted(starts, xp.arange(len(targets)), side="right") - 1
        if keys is not None:
            return cls.of_keys(keys[starts[queries]], targets.row_layout)
        row_layout = targets.row_layout.global_subset(starts[:-1])
        return cls(len(starts) - 1, row_layout, starts[:-1], row_layout.ids(len(starts) - 1, xp)[queries])

    @property
    def n_total(self) -> int:
        return self.row_layout.count(self.n_local)

    def by_unit(self, values: Array) -> Array:
        """Turn a value for each row into a value for each local unit: that of its first row."""
        return values if self.firsts is None else values[self.firsts]

    def by_row(self, values: Array) -> Array:
        """Turn a value for each local unit into a value for each row. Collective."""
        return values if self.numbers is None else self.row_layout.allgather_rows(values)[self.numbers]


def find_units(data: Dataset) -> Units:
    """Make units of the user's groups or queries, or else of each row with its copies. Collective.

    The arrays are where the Dataset lives.
    """
    targets = data.targets
    backend = data.backend()
    with backend.active():
        is_declared = targets.group_keys is not None or targets.query_starts is not None
        keys = None if is_declared else find_copies(data, backend)
        return Units.declared(targets) if keys is None else Units.of_keys(keys, targets.row_layout)
