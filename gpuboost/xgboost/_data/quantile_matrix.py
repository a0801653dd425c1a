"""Matrices that keep only bins, at a byte a value."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuboost.data.dataset import Dataset
from gpuboost.data.input.tables import Table, read_table
from gpuboost.utils.arrays import Array, device_of, namespace, to_host
from gpuboost.xgboost._data.features import CategoryLists, Features
from gpuboost.xgboost._data.iterators import DataIter, join_batches, read_batches
from gpuboost.xgboost._data.matrix import DMatrix, check_codes
from gpuboost.xgboost.config import XGBoostError, as_xgboost_error, count_jobs

DEFAULT_BINS = 256


class QuantileDMatrix(DMatrix):
    """A `DMatrix` that is binned at once, where its data lives. A `DataIter`'s batches are never held together.

    With `ref` it is an evaluation set, and keeps its values, so its scores are exact for any model.
    """

    _bins_at_once = True

    def __init__(
        self,
        data: Any,
        label: Any = None,
        weight: Any = None,
        *,
        max_bin: int | None = None,
        ref: DMatrix | None = None,
        max_quantile_batches: int | None = None,
        **options: Any,
    ) -> None:
        settings = "missing", "silent", "nthread", "enable_categorical", "data_split_mode"
        given = [name for name, value in options.items() if value is not None and name not in settings]
        if isinstance(data, DataIter) and (given or label is not None or weight is not None):
            raise ValueError("With a data iterator, data like label should be specified as batch argument.")
        self.max_bin, self._keeps_a_copy = max_bin, ref is not None
        self.ref = ref
        super().__init__(data, label, weight, **options)
        if ref is not None and ref.num_col() != self.num_col():
            raise XGBoostError(f"Invalid ref DMatrix, with {ref.num_col()} and not {self.num_col()} features.")
        if ref is None and self.num_row() and self._bins_at_once:
            with as_xgboost_error():
                self._bins = {"data": check_codes(self._bin(data, options.get("enable_categorical", True)))}
            self._values = None

    def _read(self, data: Any, enable_categorical: bool) -> tuple[Features, dict[str, Any]]:
        if isinstance(data, DataIter):
            return join_batches(data, self.missing, enable_categorical, keeps_values=self._keeps_a_copy)
        return super()._read(data, enable_categorical)

    def _bin(self, data: Any, enable_categorical: bool) -> Dataset:
        """Labels come with each fit. Every row is kept, so weights shape the bins only if all are positive."""
        weights, zeros = self.get_weight(), np.zeros(self.num_row(), np.float32)
        is_weighted = len(weights) == len(zeros) and weights.min() > 0
        binning: dict[str, Any] = {"categorical_features": self._categorical, "max_bin": self.max_bin or DEFAULT_BINS}
        binning["n_jobs"] = count_jobs(self.nthread)
        if not isinstance(data, DataIter):
            return Dataset(Table(self._values, None), zeros, weights if is_weighted else None, **binning)

        def batches() -> Iterator[tuple[Any, ...]]:
            stop = 0
            for features, _ in read_batches(data, self.missing, enable_categorical):
                rows = slice(stop, stop := stop + len(features.values))
                yield Table(features.values, None), zeros[rows], weights[rows] if is_weighted else None

        return Dataset.from_batches(batches, **binning)

    def _numbers(self) -> Array:
        if self._values is not None:
            return self._values
        table = read_table(self._bins["data"].table(), categories=[None] * self.num_col())
        if not table.is_sparse:
            return table.values
        with device_of(table.location):  # a column with no missing values leaves out its lowest bin instead
            rows, fills = table.values, to_host(table.values.fills)
            if full := np.flatnonzero(~np.isnan(fills)).tolist():
                columns = rows.transpose()
                rows = rows.with_columns(
                    full, namespace(rows.starts).stack([columns.dense_row(at, fills[at]) for at in full])
                )
            return rows.missing_where_absent()

    def get_quantile_cut(self) -> tuple[np.ndarray, np.ndarray]:
        return super().get_quantile_cut() if self.ref is None or self._bins else self.ref.get_quantile_cut()

    def _binned(
        self, categories: CategoryLists, fields: dict[str, Any], **binning: Any
    ) -> tuple[Dataset, Table | None]:
        if binning["max_bin"] != (own := self.max_bin or DEFAULT_BINS) and self._bins_at_once:
            wanted = binning["max_bin"]
            raise XGBoostError(f"Inconsistent `max_bin`: the QuantileDMatrix has {own}, and the booster {wanted}.")
        if self._values is None and (categories not in ({}, self._categories) and self._categories):
            self._values = self._numbers()  # other codes need new bins, which have the same edges
        if self._values is not None:
            return super()._binned(categories, fields, **binning)
        data: Dataset = self._bins["data"]
        if list(data.codes) != binning["categorical_features"]:
            raise XGBoostError("The QuantileDMatrix was binned with other categorical features.")
        return data.relabel(**fields), None


class BorrowedMatrix(QuantileDMatrix):
    """For one call of an estimator, during which X cannot change. It is binned on the fit's device, with no copy."""

    _bins_at_once = False


class ExtMemQuantileDMatrix(QuantileDMatrix):
    """A `QuantileDMatrix` of a `DataIter`. The bins stay in memory."""

    def __init__(self, data: DataIter, *, cache_host_ratio: float | None = None, **options: Any) -> None:
        super().__init__(data, **options)
