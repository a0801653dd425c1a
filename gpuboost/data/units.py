"""The sets of rows that no fold or hold-out may part."""

from typing import NamedTuple

import numpy as np

from gpuboost.arrays import Array, namespace
from gpuboost.data.copies import find_copies
from gpuboost.data.dataset import Dataset
from gpuboost.data.first_rows import take_first
from gpuboost.data.spread import Spread
from gpuboost.data.targets import Targets


class Units(NamedTuple):
    """Units are numbered in the order of their first rows. With neither array, each row is one."""

    n_own: int  # those whose first row is here
    spread: Spread  # of the units
    firsts: Array | None = None  # int64 (count,): those rows
    numbers: Array | None = None  # int64 (n_rows,): each row's unit among all workers'

    @classmethod
    def of_keys(cls, keys: Array, spread: Spread) -> "Units":
        xp = namespace(keys)
        ids, numbers = spread.ids(len(keys), xp), xp.zeros(len(keys), np.int64)
        firsts = xp.flatnonzero(take_first(keys, ids, spread) == ids)
        of_units = spread.select(firsts)
        numbers[firsts] = of_units.ids(len(firsts), xp)
        return cls(len(firsts), of_units, firsts, take_first(keys, numbers, spread))

    @classmethod
    def declared(cls, targets: Targets) -> "Units":
        """The user's groups, or else queries, or else rows. A query goes with the group of its first row."""
        keys, starts, xp = targets.group_keys, targets.group_starts, targets.xp
        if starts is None:
            return cls(len(targets), targets.spread) if keys is None else cls.of_keys(keys, targets.spread)
        queries = xp.searchsorted(starts, xp.arange(len(targets)), side="right") - 1
        if keys is not None:
            return cls.of_keys(keys[starts[queries]], targets.spread)
        spread = targets.spread.select(starts[:-1])
        return cls(len(starts) - 1, spread, starts[:-1], spread.ids(len(starts) - 1, xp)[queries])

    @property
    def n_total(self) -> int:
        return self.spread.count(self.n_own)

    def by_unit(self, values: Array) -> Array:
        """From a value for each row, that of each unit's first."""
        return values if self.firsts is None else values[self.firsts]

    def by_row(self, values: Array) -> Array:
        """From a value for each unit, that of each row."""
        return values if self.numbers is None else self.spread.join(values)[self.numbers]


def find_units(data: Dataset) -> Units:
    """The user's groups or queries, or else each row with its copies. The arrays are where the Dataset lives."""
    targets, backend = data.targets, data._backend()
    with backend.active():
        if (
            targets.group_keys is None
            and targets.group_starts is None
            and (keys := find_copies(data, backend)) is not None
        ):
            return Units.of_keys(keys, targets.spread)
        return Units.declared(targets)
