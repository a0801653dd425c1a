"""Appends derived features to a `Dataset`."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Sequence

from gpuboost.data.binning.codes import float_codes
from gpuboost.data.dataset import BINNING_ADVICE, Dataset
from gpuboost.data.derived.binning import append_bins, bin_columns
from gpuboost.data.derived.features import CategoryCount, Derived
from gpuboost.data.derived.widening import FLOAT64, DerivedColumns, column_reader, widen
from gpuboost.data.input.categories import whole_codes
from gpuboost.data.input.tables import Table
from gpuboost.utils.arrays import Array
from gpuboost.utils.errors import explaining_memory

DERIVED_VALUES = 1 << 25  # the most that are computed and binned at once, unless one feature has more


def with_derived(data: Dataset, features: Sequence[Derived], is_counted: bool = True) -> Dataset:
    """Return a Dataset with more features, which are computed from `data.values`. Collective.

    Its `n_features`, `categories`, `codes`, `bins` and `table` cover them too.

    Parameters
    ----------
    data : Dataset
    features : sequence of Derived
        Each may use all features before it.
    is_counted : bool
        Whether a `CategoryCount` has counted this Dataset's rows. If so, each row leaves itself out.
    """
    wide = copy.copy(data)
    wide.schema = data.schema.with_derived(features)
    wide.n_features = len(wide.categories)
    wide.codes = dict(data.codes)
    wide.own_derived += tuple(
        feature.leaving_one_out() if is_counted and isinstance(feature, CategoryCount) else feature
        for feature in features
    )
    backend = data.backend()
    with backend.active(), explaining_memory(backend, BINNING_ADVICE):
        read = _input_reader(wide)
        step = max(DERIVED_VALUES // data.n_total, 1)
        added = []
        for first in range(data.n_features, wide.n_features, step):
            columns = DerivedColumns(read, wide.own_derived, wide.categories)
            numeric = {}
            for feature, known in enumerate(wide.categories[first : first + step], first):
                if known is None:
                    numeric[feature] = columns[feature]
                else:
                    wide.codes[feature] = whole_codes(columns[feature], len(known))
            if numeric:
                added.append(bin_columns(numeric, data.targets, data.max_bin, backend))
        wide.bins = append_bins(data.bins, added)
    return wide


def widen_own_rows(table: Table, data: Dataset) -> Table:
    """Return a table of the Dataset's own rows with its codes and derived features, as those were binned."""
    return widen(table, dataclasses.replace(data.schema, derived=data.own_derived))


def _input_reader(data: Dataset) -> Callable[[int], Array]:
    """Return a function that gives an input's column of `data.values`, if a derived feature needs it."""
    kept = data.kept

    @functools.cache
    def numeric_reader() -> Callable[[int], Array]:
        return column_reader(data.values().values if kept is None else kept.values, data.derived)

    def read(feature: int) -> Array:
        if feature in data.codes:
            return float_codes(data.codes[feature], data.categories[feature], FLOAT64)
        column = numeric_reader()(feature)
        return column if kept is None or kept.rows is None else column[kept.rows]

    return read
