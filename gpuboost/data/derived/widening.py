"""Appends a schema's derived features to a table of its inputs."""

from collections.abc import Callable, Sequence

import numpy as np

from gpuboost.backends.casting import convert_exactly, copy_exactly
from gpuboost.backends.sparse_matrix import SparseMatrix, take_columns
from gpuboost.data.derived.features import Derived
from gpuboost.data.input.categories import Categories
from gpuboost.data.input.schema import Schema
from gpuboost.data.input.tables import Table, read_table
from gpuboost.utils.arrays import Array, device_of, namespace

FLOAT64 = np.dtype(np.float64)


class DerivedColumns:
    """The float64 columns of some rows, by feature. Each derived one is computed on first use.

    Parameters
    ----------
    read : function
        Returns the column of a feature that comes before those in `derived`.
    derived : sequence of Derived
        The last features.
    categories : list of array or None
        Of all features.
    """

    def __init__(self, read: Callable[[int], Array], derived: Sequence[Derived], categories: Categories) -> None:
        self._read, self._derived, self._categories = read, derived, categories
        self._first = len(categories) - len(derived)
        self._computed: dict[int, Array] = {}

    def __getitem__(self, feature: int) -> Array:
        if feature < self._first:
            return convert_exactly(self._read(feature), FLOAT64)
        if feature not in self._computed:
            self._computed[feature] = self._derived[feature - self._first].compute(self, self._categories)
        return self._computed[feature]


def widen(table: Table, schema: Schema) -> Table:
    """Return a table of all the schema's features, with its codes for categories, on the device where `table` is.

    `table` has the schema's inputs, and may have some or all of its derived features too.
    """
    if not schema.derived or (width := table.values.shape[1]) >= len(schema.categories):
        return read_table(table, categories=schema.categories)
    table = read_table(table, categories=schema.categories[: max(width, schema.n_inputs)])

    def widen_part(part: Table) -> Table:
        with device_of(part.location):
            return Table(widen_values(part.values, schema), list(schema.shown_names), schema.categories)

    return table.map_parts(widen_part)


def widen_values(values: Array, schema: Schema) -> Array:
    """Return float64 rows of all features, given an array or `SparseMatrix` of the first ones in the schema's codes."""
    n_rows, width = values.shape
    derived = schema.derived[width - schema.n_inputs :]
    features = range(width, len(schema.categories))
    columns = DerivedColumns(column_reader(values, derived), derived, schema.categories)
    if isinstance(values, SparseMatrix):
        xp = namespace(values.starts)
        return values.moved(xp.asarray, FLOAT64).with_columns(features, xp.stack([columns[k] for k in features]))
    wide = namespace(values).empty((n_rows, features.stop), FLOAT64)
    copy_exactly(wide[:, :width], values)
    for feature in features:
        wide[:, feature] = columns[feature]
    return wide


def column_reader(values: Array, derived: Sequence[Derived]) -> Callable[[int], Array]:
    """Return a function that gives a column of `values` which `derived` needs. Only those are made dense."""
    if not isinstance(values, SparseMatrix):
        return lambda feature: values[:, feature]
    sources = sorted({source for feature in derived for source in feature.sources if source < values.width})
    dense = take_columns(values, namespace(values.starts).asarray(np.array(sources, np.int64)))
    return lambda feature: dense[:, sources.index(feature)]
