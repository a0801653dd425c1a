"""`Dataset`, the training data, which is binned once and serves many fits."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from gpuboost.backends import backend_for, select_backend
from gpuboost.backends.protocol import Backend
from gpuboost.backends.sparse_matrix import SparseMatrix
from gpuboost.data.binning.batches import Batches, BatchSource
from gpuboost.data.binning.bins import Bins, BinWriter
from gpuboost.data.binning.codes import float_codes, unite_codes
from gpuboost.data.binning.cuts import Cutter
from gpuboost.data.binning.partitions import Partitions, PartitionSource
from gpuboost.data.binning.parts import Source, WholeTable
from gpuboost.data.binning.sparse_bins import SparseBinWriter
from gpuboost.data.derived.binning import KeptValues, first_bins
from gpuboost.data.derived.features import Derived
from gpuboost.data.input.categories import (
    Categories,
    code_type,
    is_missing,
    is_text,
    match_categories,
    sort_listed,
    take_codes,
)
from gpuboost.data.input.damage import check_undamaged
from gpuboost.data.input.schema import MISSING, Schema, find_marked
from gpuboost.data.input.tables import Table, check_size, read_table
from gpuboost.data.input.traits import PLAIN, Trait, Traits
from gpuboost.data.targets import read_targets
from gpuboost.params import Params, check_params
from gpuboost.utils.arrays import Array, beside, device_of, to_host
from gpuboost.utils.errors import explaining_memory

BINNING_ADVICE = "Bins take a byte a value. Use fewer rows or features, or another device."


class Dataset:
    """A table reduced to bins, with its labels and weights.

    Binning is done once, so a Dataset serves many calls of `train` and `cv`. It keeps no reference to the arrays that
    it was made from.

    Parameters
    ----------
    X : array, data frame or sparse matrix of shape (n_rows, n_features)
        Numbers, with NaN for missing; a frame's text and category columns are categorical. A CuPy, PyTorch or JAX array
        on a GPU is read in place. An entry that a sparse matrix does not store is 0.
    y : array of shape (n_rows,) or (n_rows, n_targets)
        The labels. With several targets, NaN means unknown.
    weight : array of shape (n_rows,), optional
        A row of weight 0 is as if absent; one of weight 3 is as if it stood three times.
    qid : array of shape (n_rows,), optional
        The query of each row, for ranking.
    base_margin : array of shape (n_rows,) or (n_rows, n_outputs), optional
        Offsets, to which a fit adds the best constant and then its trees.
    groups : array of shape (n_rows,), optional
        Rows that share a value stay on one side of every hold-out and fold.
    categorical_features : list of column names or indices, or a mask, optional
        Columns of numbers to read as categories.
    max_bin : int or None, default 256
        The most bins for a feature. None cuts at every midpoint, for up to 65,536 distinct values a feature.
    device : str, optional
        Where to bin and keep the bins. By default, where X lives.
    n_jobs : int, optional
        The CPU threads to bin with. By default, one for each core.
    keep_values : bool, default False
        Keep a copy of X beside its bins, from which ``effort="high"`` computes derived features exactly. Otherwise it
        takes the middle of each value's bin.

    Attributes
    ----------
    n_features : int
        The number of columns of X.
    max_bin : int or None
        As given.

    Examples
    --------
    >>> import numpy as np
    >>> import gpuboost
    >>> X = np.arange(12.0).reshape(6, 2)
    >>> data = gpuboost.Dataset(X, [0, 0, 0, 1, 1, 1])
    >>> data
    <Dataset of 6 rows by 2 features>
    >>> gpuboost.train(data, n_estimators=2, device="cpu").predict(X).shape
    (6,)
    """

    # For each feature that `in_order` was given, the position of each of its categories in their order.
    category_orders: Mapping[int, np.ndarray] = {}
    kept: KeptValues | None = None  # with `keep_values`
    # The derived features as this Dataset's own rows see them, which differs from `derived` only in the counts.
    own_derived: tuple[Derived, ...] = ()

    def __init__(
        self,
        X: Any,
        y: Any,
        weight: Any = None,
        *,
        qid: Any = None,
        base_margin: Any = None,
        groups: Any = None,
        categorical_features: Any = None,
        max_bin: int | None = 256,
        device: str | None = None,
        n_jobs: int | None = None,
        keep_values: bool = False,
    ) -> None:
        params = self._read_params(max_bin, categorical_features, n_jobs)
        table = read_table(X, marked=params.categorical_features)
        backend = _choose_backend(device, params, table.location)
        with backend.active(), explaining_memory(backend, BINNING_ADVICE):
            categorical = self._read_rows(table, table.n_rows, (y, weight, qid, base_margin, groups), params, backend)
            rows = self.targets.rows
            source = (
                PartitionSource(table, rows, backend)
                if isinstance(table, Partitions)
                else WholeTable(table, rows, backend)
            )
            self._bin(source, categorical, backend, keep_values)

    @classmethod
    def from_batches(
        cls,
        source: Any,
        *,
        categorical_features: Any = None,
        max_bin: int | None = 256,
        device: str | None = None,
        n_jobs: int | None = None,
        keep_values: bool = False,
    ) -> Self:
        """Build the Dataset of all the batches' rows, holding only one batch's X at a time.

        Parameters
        ----------
        source : iterable, or function that returns an iterator
            It is read several times, and must give the same batches each time. A batch is (X, y), (X, y, weight) or (X,
            y, weight, qid, base_margin, groups), or a dict with those keys. Weights are one for each row.
        categorical_features, max_bin, n_jobs, keep_values : optional
            As in `Dataset`.
        device : str, optional
            Where to bin and keep the bins. By default, where the first batch lives.

        Returns
        -------
        Dataset

        Examples
        --------
        >>> import numpy as np
        >>> from gpuboost import Dataset
        >>> def batches():
        ...     for start in (0, 4, 8):
        ...         x = np.arange(start, start + 4.0)
        ...         yield x.reshape(4, 1), x**2
        >>> Dataset.from_batches(batches)
        <Dataset of 12 rows by 1 features>
        """
        data = cls.__new__(cls)
        params = data._read_params(max_bin, categorical_features, n_jobs)
        batches = Batches(source, params.categorical_features)
        backend = _choose_backend(device, params, batches.location)
        with backend.active(), explaining_memory(backend, BINNING_ADVICE):
            categorical = data._read_rows(batches.header, batches.n_rows, batches.fields, params, backend)
            batches.fields.clear()
            data._bin(BatchSource(batches, data.targets.rows, backend), categorical, backend, keep_values)
        return data

    def _read_params(self, max_bin: int | None, categorical_features: Any, n_jobs: int | None) -> Params:
        """Check the parameters, and keep those that decide the bins in `self.params`."""
        # The binning parameters count as set in every fit on this Dataset.
        self.params = check_params({"max_bin": max_bin, "categorical_features": categorical_features})
        params = Params(**self.params, **check_params({"n_jobs": n_jobs}))
        self.max_bin, self._n_jobs = params.max_bin, params.n_jobs
        return params

    def _read_rows(
        self, header: Table, n_rows: int, fields: Sequence[Any], params: Params, backend: Backend
    ) -> list[int]:
        """Read the schema and the targets, and return the indices of the categorical features. Collective."""
        self.n_given_rows = n_rows  # with the rows of weight 0
        self.n_features = header.values.shape[1]
        check_size(header.row_layout.count(n_rows), self.n_features)
        categorical = _find_categorical(header, params.categorical_features)
        self.schema, self._dtype = header.schema, header.dtype
        self.targets = read_targets(n_rows, backend, *fields, row_layout=header.row_layout)
        self.targets.row_layout.require_rows()
        return categorical

    def _bin(self, source: Source, categorical: list[int], backend: Backend, keep_values: bool) -> None:
        """Bin the numeric features, encode the categorical ones, and complete the schema. Collective."""
        row_layout = self.targets.row_layout
        is_numeric = np.ones(self.n_features, bool)
        is_numeric[categorical] = False
        cutter = Cutter(source, self.targets, self.max_bin, backend)
        cuts = cutter.cut(is_numeric)
        if source.header.is_sparse and is_numeric.any():
            absent = np.nan if self.schema.absent == MISSING else 0.0
            writer: SparseBinWriter | BinWriter = SparseBinWriter(cuts, self.n_rows, backend, absent, row_layout)
        else:
            writer = BinWriter(cuts, self.n_rows, backend)
        pieces: dict[int, list[tuple[Array, np.ndarray]]] = {feature: [] for feature in categorical}
        for part in source.parts():
            for feature in categorical:
                pieces[feature].append(take_codes(part.column(feature), part.table.categories_of(feature)))
            writer.add(part)
        self.bins: Bins = writer.finish() if source.order is None else writer.finish().select(source.order)
        if keep_values:
            self.kept = KeptValues.copy_of(source, self.n_rows, backend)
        categories: Categories = [None] * self.n_features
        self.codes: dict[int, Array] = {}  # int32 (n_rows,) for each categorical feature; missing is the last code + 1
        for feature in categorical:
            codes, categories[feature] = unite_codes(pieces.pop(feature), source.header.describe(feature), row_layout)
            self.codes[feature] = codes if source.order is None else codes[source.order]
        gaps = np.flatnonzero(cutter.has_missing).tolist() if self.schema.absent != MISSING else ()
        self.schema = Schema(
            self.schema.names, categories, _final_traits(source.header, categories), self.schema.absent, tuple(gaps)
        )

    @property
    def feature_names(self) -> list[str] | None:
        """The names of the columns.

        Returns
        -------
        list of str or None
            None unless all names are text.

        Examples
        --------
        >>> import pandas as pd
        >>> from gpuboost import Dataset
        >>> Dataset(pd.DataFrame({"age": [30, 40]}), [0, 1]).feature_names
        ['age']
        """
        return self.schema.text_names

    @property
    def categories(self) -> Categories:
        """The sorted categories of each feature.

        Returns
        -------
        list of array or None
            None for a numeric feature.

        Examples
        --------
        >>> from gpuboost import Dataset
        >>> Dataset([[0.5, 7], [1.5, 3]], [0, 1], categorical_features=[1]).categories
        [None, array([3., 7.])]
        """
        return self.schema.categories

    @property
    def n_rows(self) -> int:
        """The number of rows with a weight above 0.

        Returns
        -------
        int

        Examples
        --------
        >>> from gpuboost import Dataset
        >>> Dataset([[1.0], [2.0], [3.0]], [0, 1, 1], weight=[1, 0, 2]).n_rows
        2
        """
        return len(self.targets)

    @property
    def n_total(self) -> int:
        """The sum of `n_rows` over all workers, if several share the table.

        :meta private:
        """
        return self.targets.n_total

    @property
    def location(self) -> Array:
        """An array on the device where the Dataset lives.

        :meta private:
        """
        return self.targets.labels

    @property
    def derived(self) -> tuple[Derived, ...]:
        """The features that `derived.datasets.with_derived` has appended.

        :meta private:
        """
        return self.schema.derived

    def select(self, rows: Array, factors: Array | None = None) -> Self:
        """Return a Dataset of some rows, with the same thresholds and categories. Collective.

        Parameters
        ----------
        rows : integer array
            Ascending indices below `n_rows`, on the Dataset's device.
        factors : array of the same shape, optional
            They multiply the rows' weights. A row whose factor is 0 is left out.

        :meta private:
        """
        selection = copy.copy(self)
        with self.backend().active():
            selection.targets = self.targets.select(rows, factors)
            selection.targets.row_layout.require_rows()
            if selection.targets.rows is not None:  # some factors are 0
                rows = rows[selection.targets.rows]
            return selection._keep(rows)

    def relabel(
        self, y: Any, weight: Any = None, *, qid: Any = None, base_margin: Any = None, groups: Any = None
    ) -> Self:
        """Return a Dataset of the same bins with other labels. It is for one process only.

        The arguments are those of `Dataset`, for all rows of X. If the Dataset has left out or reordered rows, the new
        weights and `qid` must do the same.

        :meta private:
        """
        backend = self.backend()
        with backend.active():
            targets = read_targets(self.n_given_rows, backend, y, weight, qid, base_margin, groups)
            binned, rows = self.targets.rows, targets.rows
            if binned is not None and (rows is None or not np.array_equal(to_host(binned), to_host(rows))):
                raise ValueError("The rows were binned with other weights of 0, or in the order of another qid.")
            relabelled = copy.copy(self)
            relabelled.targets = targets
            return relabelled if rows is None or binned is not None else relabelled._keep(rows)

    def in_order(self, features: Sequence[int]) -> Self:
        """Return a Dataset in which these ordered categorical features are split only along their order.

        Their categories become all the levels of their type, so levels that no row has keep their places.

        :meta private:
        """
        categories = list(self.categories)
        orders = dict(self.category_orders)
        ordered = copy.copy(self)
        ordered.codes = dict(self.codes)
        for feature in features:
            levels, orders[feature] = sort_listed((self.schema.traits or {})[feature].order, f"feature {feature}")
            seen = self.categories[feature]
            assert seen is not None
            places = match_categories(seen, levels)
            if (places < 0).any():
                name = self.schema.shown_names[feature]
                raise ValueError(
                    f"In X, column {name!r} holds {seen[places.argmin()]!r}, which is not among its levels."
                )
            codes = self.codes[feature]
            with device_of(codes):
                ordered.codes[feature] = beside(np.append(places, len(levels)).astype(np.int32), codes)[codes]
            categories[feature] = levels
        ordered.category_orders = orders
        ordered.schema = dataclasses.replace(
            self.schema, categories=categories, derived=self.schema.derived_for(categories)
        )
        ordered.own_derived = dataclasses.replace(self.schema, derived=self.own_derived).derived_for(categories)
        return ordered

    def _keep(self, rows: Array) -> Self:
        """Drop all bins and codes but those of these rows, in place."""
        self.bins = self.bins.select(rows)
        self.codes = {feature: codes[rows] for feature, codes in self.codes.items()}
        self.kept = self.kept and self.kept.select(rows)
        return self

    def table(self, rows: Array | None = None) -> Table:
        """Rebuild a table of these rows, or of all, from their bins and codes.

        Its values fall in the same bins and categories as the original ones, so a model that was fitted on this Dataset
        predicts both alike.

        :meta private:
        """
        return self._rebuild(rows, self.schema, np.dtype(np.float64) if self.derived else self._dtype, None)

    def values(self, rows: Array | None = None) -> Table:
        """Return a table of the user's own columns for these rows, or for all, without derived features.

        It has the values that were binned if the Dataset keeps them, and otherwise those of `table`.

        :meta private:
        """
        return self._rebuild(rows, self.schema.inputs, self._dtype, self.kept)

    def _rebuild(self, rows: Array | None, schema: Schema, dtype: np.dtype, kept: KeptValues | None) -> Table:
        """Make a table of the schema's features, whose numbers come from `kept` or else from the bins."""
        backend = self.backend()
        width = len(schema.categories)
        dtype = np.promote_types(dtype, code_type(schema.categories))
        categorical = [feature for feature in self.codes if feature < width]
        with backend.active():
            xp = backend.xp
            rows = xp.arange(self.n_rows) if rows is None else xp.ascontiguousarray(rows, np.int64)
            if kept is None:
                values = first_bins(self.bins, width).restore(rows, width, dtype, backend)
            else:
                values = kept.take(rows, dtype)
            columns = (
                float_codes(self.codes[feature][rows], self.categories[feature], dtype) for feature in categorical
            )
            if not isinstance(values, SparseMatrix):
                for feature, column in zip(categorical, columns, strict=True):
                    values[:, feature] = column
            elif categorical:
                values = values.with_columns(categorical, xp.stack(list(columns)))
        return Table(values, list(schema.shown_names) if schema.derived else schema.names, schema.categories)

    def backend(self) -> Backend:
        """Return the backend of the device that holds the bins.

        :meta private:
        """
        return backend_for(self.location, self._n_jobs)

    def __repr__(self) -> str:
        return f"<Dataset of {self.n_rows} rows by {self.n_features} features>"


def _choose_backend(device: str | None, params: Params, location: Array) -> Backend:
    """Return the backend of `device`, or by default of the device that holds `location`."""
    if device is None:
        return backend_for(location, params.n_jobs)
    return select_backend(check_params({"device": device})["device"], params.n_jobs, near=location)


def _find_categorical(table: Table, marked: Any) -> list[int]:
    """Return the features that are categorical by their type or by `categorical_features`, ascending."""
    typed = {feature for feature, known in enumerate(table.categories or []) if known is not None}
    return sorted(find_marked(marked, table.names, table.values.shape[1]) | typed)


def _final_traits(header: Table, categories: Categories) -> Traits:
    """Return the traits that a model keeps, with ordered levels in the form of categories.

    Raise `ValueError` if a column that is categorical only for being text looks like numbers or dates.
    """
    traits = {}
    for feature, (kind, order, is_guessed, _) in (header.traits or {}).items():
        known = categories[feature]
        if is_guessed and known is not None and is_text(known):
            check_undamaged(known.tolist(), header.describe(feature))
        if order:
            levels, positions = sort_listed(
                [level for level in order if not is_missing(level)], header.describe(feature)
            )
            order = tuple(levels[np.argsort(positions)].tolist())
        trait = Trait(kind, order)
        if trait != PLAIN:
            traits[feature] = trait
    return traits
