"""The sets of rows that no fold or hold-out may part."""

from typing import NamedTuple

import numpy as np

from gpuboost.comm.row_layout import RowLayout
from gpuboost.data.dataset import Dataset
from gpuboost.data.targets import Targets
from gpuboost.training.holdout.copies import find_copies
from gpuboost.training.holdout.first_rows import take_first
from gpuboost.utils.arrays import Array, namespace


class Units(NamedTuple):
    """Units are numbered in the order of their first rows. With neither array, each row is one."""

    n_own: int  # those whose first row is here
    row_layout: RowLayout  # of the units
    firsts: Array | None = None  # int64 (count,): those rows
    numbers: Array | None = None  # int64 (n_rows,): each row's unit among all workers'

    @classmethod
    def of_keys(cls, keys: Array, row_layout: RowLayout) -> "Units":
        xp = namespace(keys)
        ids, numbers = row_layout.ids(len(keys), xp), xp.zeros(len(keys), np.int64)
        firsts = xp.flatnonzero(take_first(keys, ids, row_layout) == ids)
        of_units = row_layout.global_subset(firsts)
        numbers[firsts] = of_units.ids(len(firsts), xp)
        return cls(len(firsts), of_units, firsts, take_first(keys, numbers, row_layout))

    @classmethod
    def declared(cls, targets: Targets) -> "Units":
        """The user's groups, or else queries, or else rows. A query goes with the group of its first row."""
        keys, starts, xp = targets.group_keys, targets.query_starts, targets.xp
        if starts is None:
            return cls(len(targets), targets.row_layout) if keys is None else cls.of_keys(keys, targets.row_layout)
        queries = xp.searchsorted(starts, xp.arange(len(targets)), side="right") - 1
        if keys is not None:
            return cls.of_keys(keys[starts[queries]], targets.row_layout)
        row_layout = targets.row_layout.global_subset(starts[:-1])
        return cls(len(starts) - 1, row_layout, starts[:-1], row_layout.ids(len(starts) - 1, xp)[queries])

    @property
    def n_total(self) -> int:
        return self.row_layout.count(self.n_own)

    def by_unit(self, values: Array) -> Array:
        """From a value for each row, that of each unit's first."""
        return values if self.firsts is None else values[self.firsts]

    def by_row(self, values: Array) -> Array:
        """From a value for each unit, that of each row."""
        return values if self.numbers is None else self.row_layout.allgather_rows(values)[self.numbers]


def find_units(data: Dataset) -> Units:
    """The user's groups or queries, or else each row with its copies. The arrays are where the Dataset lives."""
    targets, backend = data.targets, data.backend()
    with backend.active():
        if (
            targets.group_keys is None
            and targets.query_starts is None
            and (keys := find_copies(data, backend)) is not None
        ):
            return Units.of_keys(keys, targets.row_layout)
        return Units.declared(targets)
