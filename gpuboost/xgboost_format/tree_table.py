"""Holds the trees of XGBoost's document by field instead of by tree, so that one array operation serves all of them."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np


class Column(NamedTuple):
    """One list of numbers from every tree, as a ragged array: tree t has `values[offsets[t]:offsets[t + 1]]`."""

    values: np.ndarray
    offsets: np.ndarray

    def take(self, order: np.ndarray) -> "Column":
        sizes = np.diff(self.offsets)[order]
        offsets = np.append(0, np.cumsum(sizes))
        return Column(
            self.values[np.repeat(self.offsets[order] - offsets[:-1], sizes) + np.arange(offsets[-1])], offsets
        )


@dataclass(frozen=True, eq=False)
class TreeTable:
    """Stands in a document for the list of trees. An index gives that tree as a dict, with the index as its `id`."""

    columns: dict[str, Column]
    params: list[dict[str, str]]  # each tree's `tree_param`; trees may share one dict

    def __len__(self) -> int:
        return len(self.params)

    def __getitem__(self, tree: int) -> dict[str, Any]:
        arrays = {name: values[offsets[tree] : offsets[tree + 1]] for name, (values, offsets) in self.columns.items()}
        return arrays | {"id": tree, "tree_param": self.params[tree]}

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self.__getitem__, range(len(self)))

    def take(self, order: Sequence[int]) -> "TreeTable":
        """Return the same trees in another order."""
        if list(order) == list(range(len(self))):
            return self
        columns = {name: column.take(np.array(order)) for name, column in self.columns.items()}
        return TreeTable(columns, [self.params[tree] for tree in order])

    def between(self, start: int, stop: int) -> "TreeTable":
        """Return a view of trees `start` to `stop`."""
        parts = {id(offsets): offsets[start : stop + 1] - offsets[start] for _, offsets in self.columns.values()}
        columns = {
            name: Column(values[offsets[start] : offsets[stop]], parts[id(offsets)])
            for name, (values, offsets) in self.columns.items()
        }
        return TreeTable(columns, self.params[start:stop])

    def encode_columns(self, encode: Callable[[Column], np.ndarray]) -> Iterator[Iterator[Any]]:
        """Yield each column's bytes, tree by tree. `encode` returns an array with an item for each value."""
        spans: dict[int, list[slice]] = {}  # most columns share their offsets
        for column in self.columns.values():
            if not len(column.values):
                yield itertools.repeat(b"", len(self))
                continue
            if id(column.offsets) not in spans:
                spans[id(column.offsets)] = list(itertools.starmap(slice, itertools.pairwise(column.offsets.tolist())))
            yield map(encode(column).data.__getitem__, spans[id(column.offsets)])

    def encode_params(self, encode: Callable[[dict[str, str]], bytes]) -> list[bytes]:
        """Return the bytes of each tree's `tree_param`."""
        distinct = {id(params): params for params in self.params}
        encoded = {key: encode(params) for key, params in distinct.items()}
        return [encoded[id(params)] for params in self.params]
