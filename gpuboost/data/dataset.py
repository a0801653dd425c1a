"""Training data, binned once."""

import copy
import dataclasses
from typing import Any, Self

import numpy as np

from gpuboost.arrays import Array, on_gpu
from gpuboost.backends import select_backend
from gpuboost.backends.protocol import Backend
from gpuboost.data.binning import bin_table
from gpuboost.data.categories import Categories, code_type, take_codes
from gpuboost.data.tables import Table, beside, read_table
from gpuboost.data.targets import read_targets
from gpuboost.params import Params, check_params


class Dataset:
    """A table reduced to bins, with its labels and weights. It keeps no reference to them and serves many fits.

    Parameters
    ----------
    X : array or data frame of shape (n_rows, n_features)
        Numbers, with NaN for missing; a frame's text and category columns are categorical. A CuPy, PyTorch or JAX
        array on a GPU is read in place.
    y : array of shape (n_rows,) or (n_rows, n_targets)
    weight : array of shape (n_rows,), optional
        A row of weight 0 is as if absent; one of weight 3 is as if it stood three times.
    qid : array of shape (n_rows,), optional
        The query of each row, for ranking.
    base_margin : array of shape (n_rows,) or (n_rows, n_outputs), optional
        Starting margins, in place of the intercept.
    categorical_features : list of column names or indices, optional
        Columns of numbers to read as categories.
    max_bin : int or None, default 256
        None cuts at every midpoint, for up to 65,536 distinct values a feature.
    device : str, optional
        Where to bin and keep the bins. By default, where X lives.
    n_jobs : int, default -1
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        weight: Any = None,
        *,
        qid: Any = None,
        base_margin: Any = None,
        categorical_features: Any = None,
        max_bin: int | None = 256,
        device: str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        table = read_table(X)
        if device is None:
            device = "cuda" if on_gpu(table.values) else "cpu"
        # These count as set in every fit.
        self.params = check_params({"max_bin": max_bin, "categorical_features": categorical_features})
        params = Params(**self.params, **check_params({"device": device, "n_jobs": n_jobs}))
        n_rows, self.n_features = table.values.shape
        self.n_given_rows = n_rows  # with those of weight 0
        table.check_trainable()
        categorical = _find_categorical(table, params.categorical_features or [])

        self.feature_names = table.names
        self.max_bin = params.max_bin
        self.categories: Categories = [None] * self.n_features
        self.codes: dict[int, Array] = {}  # int32 (n_rows,) for each categorical feature; missing is the last code + 1
        self._dtype, self._n_jobs = table.dtype, params.n_jobs
        backend = select_backend(params.device, params.n_jobs, near=table.values)
        with backend.active():
            self.targets = read_targets(n_rows, backend, y, weight, qid, base_margin)
            table = dataclasses.replace(table, values=backend.put_if_room(table.values))  # binning reads it twice
            rows = None if self.targets.rows is None else beside(self.targets.rows, table.values)
            for feature in categorical:
                column = table.column(feature, backend, rows)
                self.codes[feature], self.categories[feature] = take_codes(column, table.labels(feature))
            is_numeric = np.array([labels is None for labels in self.categories])
            self.bins = bin_table(table, rows, is_numeric, self.targets, self.max_bin, backend)

    @property
    def n_rows(self) -> int:
        """The number of rows with a weight above 0."""
        return len(self.targets)

    @property
    def location(self) -> Array:
        """An array on the device where the Dataset lives."""
        return self.targets.labels

    def select(self, rows: Array, factors: Array | None = None) -> Self:
        """Some rows, by ascending index, with their weights times `factors`. Bins and categories stay the same."""
        selection = copy.copy(self)
        with self._backend().active():
            selection.targets = self.targets.select(rows, factors)
            if selection.targets.rows is not None:  # some factors are 0
                rows = rows[selection.targets.rows]
            selection.bins = self.bins.select(rows)
            selection.codes = {feature: codes[rows] for feature, codes in self.codes.items()}
        return selection

    def table(self, rows: Array | None = None) -> Table:
        """Rows that fall in the same bins and categories as these, so that a model fitted here predicts them alike."""
        backend = self._backend()
        with backend.active():
            xp = backend.xp
            rows = xp.arange(self.n_rows) if rows is None else xp.ascontiguousarray(rows, np.int64)
            values = xp.empty((len(rows), self.n_features), np.promote_types(self._dtype, code_type(self.categories)))
            self.bins.restore(rows, values, backend)
            for feature, labels in enumerate(self.categories):
                if labels is not None:
                    codes = self.codes[feature][rows]
                    values[:, feature] = xp.where(codes == len(labels), np.nan, codes)
        return Table(values, self.feature_names, self.categories)

    def _backend(self) -> Backend:
        return select_backend("cuda" if on_gpu(self.location) else "cpu", self._n_jobs, near=self.location)

    def __repr__(self) -> str:
        return f"<Dataset of {self.n_rows} rows by {self.n_features} features>"


def _find_categorical(table: Table, marked: list[Any]) -> list[int]:
    n_features = table.values.shape[1]
    indices = {name: index for index, name in enumerate(table.names or [])}
    for feature in marked:
        if isinstance(feature, str) and feature not in indices:
            raise ValueError(f"categorical_features names {feature!r}, but X has no column of that name.")
        if not isinstance(feature, str) and feature >= n_features:
            raise ValueError(f"categorical_features holds the index {feature}, but X has {n_features} features.")
    labelled = {feature for feature, labels in enumerate(table.categories or []) if labels is not None}
    return sorted(labelled | {indices.get(feature, feature) for feature in marked})
