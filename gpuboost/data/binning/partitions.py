"""A worker's partitions of a distributed X, presented as one table with no copy of their values."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.sparse_matrix import stack
from gpuboost.comm.row_layout import ClusterLayout
from gpuboost.data.binning.batches import merge_seen_categories
from gpuboost.data.binning.parts import Part, make_part, rows_between
from gpuboost.data.input.categories import Categories
from gpuboost.data.input.schema import Schema
from gpuboost.data.input.tables import Table, check_size
from gpuboost.data.input.traits import merge_traits
from gpuboost.utils.arrays import Array, beside, device_of, to_host


@dataclasses.dataclass(frozen=True)
class Partitions(Table):
    """A table whose rows are in the `tables` of several workers.

    Its own `values` are on the host and have no rows. They and its `categories` describe all workers' partitions.
    """

    tables: Sequence[Table] = dataclasses.field(kw_only=True)  # each with its own categories
    row_layout: ClusterLayout = dataclasses.field(kw_only=True)  # type: ignore[misc]

    @classmethod
    def of(cls, tables: Sequence[Table], row_layout: ClusterLayout) -> "Partitions":
        """Check that all workers' partitions have the same columns, and wrap this worker's. Collective."""
        headers = row_layout.allgather_partitions([_header(table) for table in tables])
        # A partition with no rows may not know the types of its columns.
        first, *others = [headers[index] for index in np.flatnonzero(row_layout.sizes)] or headers[:1]
        seen = merge_seen_categories({}, first, is_first=True)
        dtype = first.dtype
        traits = first.traits or {}
        for header in others:
            if _form(header) != _form(first):
                raise ValueError("All partitions of X must have the same columns, and be all dense or all sparse.")
            seen, dtype = (
                merge_seen_categories(seen, header, is_first=False),
                np.promote_types(dtype, header.dtype),
            )
            traits = merge_traits(traits, header.traits, header.describe)
        values = first.values.moved(to_host, dtype) if first.is_sparse else first.values.astype(dtype)
        categories = [seen.get(feature) for feature in range(values.shape[1])]
        whole = cls(values, first.names, categories if seen else None, traits, tables=tables, row_layout=row_layout)
        whole.check_kinds(whole.schema)
        return whole

    @property
    def n_rows(self) -> int:
        return sum(table.n_rows for table in self.tables)

    @property
    def n_bytes(self) -> int:
        return sum(table.n_bytes for table in self.tables)

    def check_trainable(self) -> None:
        check_size(self.row_layout.count(), self.values.shape[1])

    def check_kinds(self, schema: Schema) -> None:
        for table in self.tables:
            if table.n_rows:
                table.check_kinds(schema)

    def encoded(self, categories: Categories) -> "Partitions":
        self.check_width(len(categories), "the model")
        tables = [table.encoded(categories) if table.n_rows else table for table in self.tables]
        return dataclasses.replace(self, categories=categories, tables=tables)

    def map_parts(self, change: Callable[[Table], Table]) -> "Partitions":
        header = change(Table(self.values, self.names, self.categories, self.traits))
        tables = [change(table) if table.n_rows else header for table in self.tables]
        return dataclasses.replace(self, **vars(header), tables=tables)

    def pick(self, rows: Array | None) -> Iterator[tuple[Table, Array | None]]:
        """Yield each partition that has some of `rows`, with their indices in it, or every one with None.

        The rows of a partition must come before those of the next.
        """
        rows = None if rows is None else to_host(rows)
        starts = self.row_layout.local_starts
        for index, table in enumerate(self.tables):
            if rows is None:
                if table.n_rows:
                    yield table, None
                continue
            picked = rows_between(rows, starts[index], starts[index + 1])
            if len(picked):
                with device_of(table.location):
                    picked = beside(picked, table.location)
                yield table, picked

    def blocks(
        self, backend: Backend, rows: Array | None = None, extra: int = 0, for_kernels: bool = False
    ) -> Iterator[tuple[int, Array]]:
        first = 0
        for table, picked in self.pick(rows):
            for _, block in table.blocks(backend, picked, extra, for_kernels):
                yield first, block
                first += len(block)


class PartitionSource:
    """A `Source` whose parts are this worker's partitions, and whose sample is from all workers'."""

    order: Array | None = None

    def __init__(self, partitions: Partitions, rows: Array | None, backend: Backend) -> None:
        self.header: Table = partitions
        self._partitions, self._backend = partitions, backend
        self._parts = [make_part(table, picked, backend) for table, picked in partitions.pick(rows)]

    def parts(self) -> list[Part]:
        return self._parts

    def sample(self, rows: Array) -> Part:
        """Gather the chosen rows of all workers into one part. Collective."""
        header = self._partitions
        local = [_on_host(table, picked) for table, picked in header.pick(rows)]
        pieces = [header.values, *(piece for pieces in header.row_layout.allgather(local) for piece in pieces)]
        return make_part(Table((stack if header.is_sparse else np.concatenate)(pieces), None), None, self._backend)


def _on_host(table: Table, rows: Array | slice) -> Array:
    with device_of(table.location):
        values = table.values[rows]
        return values.moved(to_host) if table.is_sparse else to_host(values).astype(table.dtype)


def _header(table: Table) -> Table:
    """Return a table's columns with no rows. One category is enough to show that a feature is categorical."""
    categories = table.categories and [None if known is None else known[:1] for known in table.categories]
    return Table(_on_host(table, slice(0)), table.names, categories, table.traits)


def _form(table: Table) -> tuple[object, ...]:
    """Return what all partitions must have in common."""
    return table.names, table.values.shape[1], table.is_sparse
