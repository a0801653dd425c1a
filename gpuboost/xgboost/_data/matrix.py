"""`DMatrix`: float32 features with their labels. It is binned when a fit first needs that, and only once."""

import copy
import os
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import scipy.sparse

from gpuboost.backends.sparse_matrix import SparseMatrix
from gpuboost.data.dataset import Dataset
from gpuboost.data.input.tables import Table
from gpuboost.utils.arrays import Array, beside, device_of, namespace, to_host
from gpuboost.xgboost._data.features import (
    CATEGORICAL,
    Categories,
    CategoryLists,
    Features,
    align,
    check_finite,
    check_names,
    check_types,
    read_features,
    stored,
)
from gpuboost.xgboost._data.iterators import DataIter, join_batches
from gpuboost.xgboost._data.matrix_files import read_uri, write_binary
from gpuboost.xgboost._data.row_info import GROUP_FIELDS, RowInfo
from gpuboost.xgboost.config import XGBoostError, as_xgboost_error, unsupported


class DMatrix(RowInfo):
    """An array, frame, sparse matrix, list, `DataIter` or path, with what belongs to its rows.

    `info` is any of `base_margin`, `group`, `qid`, `label_lower_bound`, `label_upper_bound`,
    `feature_weights`, `feature_names` and `feature_types`. A path ends in `?format=libsvm` or `?format=csv`, unless
    it is from `save_binary`. NaN, `missing` and the entries that a sparse matrix does not store are missing.
    """

    _keeps_a_copy = True  # so that the user may go on to change X
    _bins_at_once = False

    def __init__(
        self,
        data: Any,
        label: Any = None,
        weight: Any = None,
        *,
        missing: float | None = None,
        silent: bool = False,
        nthread: int | None = None,
        enable_categorical: bool = True,
        data_split_mode: int = 0,
        **info: Any,
    ) -> None:
        if data_split_mode:
            raise unsupported("Data that is split by column")
        self.missing, self.silent = np.nan if missing is None else missing, silent
        self.nthread = -1 if nthread is None else nthread
        self._info, self._bins = {}, dict[Any, Any]()
        features, stored_info = self._read(data, enable_categorical)
        self._values, self._categories, self._shape = features.values, features.categories, features.values.shape
        self._names: list[str] | None = None
        self._types: list[str] | None = None
        if isinstance(reference := info.get("feature_types"), Categories):
            self._values = self._aligned(reference.by_feature, self.num_col())
            self._categories, info["feature_types"] = reference.by_feature if self._categories else {}, None
        self._shape = stored_info.pop("n_rows", self.num_row()), self.num_col()
        for name, value in stored_info.items():
            self._set(name, value)
        own = {"feature_names": features.names, "feature_types": features.types}
        self.set_info(
            label=label, weight=weight, **info | {name: value for name, value in own.items() if info.get(name) is None}
        )

    def _read(self, data: Any, enable_categorical: bool) -> tuple[Features, dict[str, Any]]:
        if isinstance(data, DataIter):
            return join_batches(data, self.missing, enable_categorical)
        if isinstance(data, str | os.PathLike):
            with as_xgboost_error():
                return read_uri(data, self.missing)
        features = read_features(data, self.missing, enable_categorical, copy=self._keeps_a_copy)
        check_finite(features.values)
        return features, {}

    def set_info(self, **info: Any) -> None:
        """Set `label`, or any of the constructor's `info`. None leaves a field as it is."""
        if info.get("group") is not None and info.get("qid") is not None:
            raise ValueError("Either one of `group` or `qid` should be None.")
        for name, value in info.items():
            self._set(name, value)

    def _set(self, name: str, value: Any) -> None:
        if value is None:
            return
        if name in ("feature_names", "feature_types"):
            setattr(self, name, value)
        else:
            (self.set_uint_info if name in GROUP_FIELDS else self.set_float_info)(name, value)

    @property
    def feature_names(self) -> list[str] | None:
        return copy.copy(self._names)

    @feature_names.setter
    def feature_names(self, names: Sequence[str] | None) -> None:
        self._names = check_names(names, self.num_col())

    @property
    def feature_types(self) -> list[str] | None:
        """For each feature "c" if it is categorical, and else "q", "float", "int" or "i"."""
        return copy.copy(self._types)

    @feature_types.setter
    def feature_types(self, types: Sequence[str] | str | None) -> None:
        self._types = check_types(types, self.num_col())

    def get_categories(self, export_to_arrow: bool = False) -> Categories:
        return Categories(self._categories, self._names or [str(feature) for feature in range(self.num_col())])

    def num_nonmissing(self) -> int:
        with device_of(values := stored(self._numbers())):
            return values.size - int(namespace(values).isnan(values).sum())

    def get_data(self) -> scipy.sparse.csr_matrix:
        """The entries that are not missing."""
        values = self._numbers()
        rows = values.moved(to_host) if isinstance(values, SparseMatrix) else SparseMatrix.from_dense(to_host(values))
        return scipy.sparse.csr_matrix(rows.keep(~np.isnan(rows.values)).as_scipy())

    def get_quantile_cut(self) -> tuple[np.ndarray, np.ndarray]:
        """Where each feature's edges begin, and the edges of the bins of the last fit, from -inf to inf."""
        if "data" not in self._bins:
            raise XGBoostError("The DMatrix has no bins before a fit has used it.")
        data: Dataset = self._bins["data"]
        edges = []
        for feature, codes in enumerate(data.categories):
            own = data.bins.thresholds[data.bins.features == feature]
            edges.append([-np.inf, *own[np.isfinite(own)], np.inf] if codes is None else range(int(codes.max()) + 1))
        return np.cumsum([0, *map(len, edges)]).astype(np.uint64), np.concatenate(edges).astype(np.float32)

    def slice(self, rindex: Any, allow_groups: bool = False) -> Self:
        """Some rows, by index. The result has no groups."""
        if len(self.get_group()) and not allow_groups:
            raise XGBoostError("slice does not support group structure. Pass allow_groups=True, and set them anew.")
        rows, part, values = np.asarray(rindex, np.int64).reshape(-1), copy.copy(self), self._numbers()
        if len(rows) and not 0 <= rows.min() <= rows.max() < self.num_row():
            raise XGBoostError(f"The rows to slice must lie from 0 to {self.num_row() - 1}.")
        with device_of(stored(values)):
            part._values = values[beside(rows, stored(values))]
        part._shape, part._info, part._bins = part._values.shape, self._info_of_rows(rows), {}
        return part

    def save_binary(self, fname: str | os.PathLike[str], silent: bool = True) -> None:
        """Write a file that this class reads back. XGBoost itself does not."""
        write_binary(fname, Features(self.get_data(), self._names, self._types, self._categories), self._info)

    @property
    def _categorical(self) -> list[int]:
        return [feature for feature, kind in enumerate(self._types or ()) if kind == CATEGORICAL]

    @property
    def _location(self) -> Array:
        return self._bins["data"].location if self._values is None else stored(self._values)

    def _numbers(self) -> Array:
        return self._values

    def _aligned(self, categories: CategoryLists, n_features: int) -> Array:
        return align(self._numbers(), self._categories, categories, n_features)

    def _binned(
        self, categories: CategoryLists, fields: dict[str, Any], **binning: Any
    ) -> tuple[Dataset, Table | None]:
        """The Dataset for a fit, and the raw rows if there are any. `fields` are its y, weight, qid and base_margin."""
        table = Table(self._aligned(categories, self.num_col()), None)
        weight = None if fields["weight"] is None else self._info["weight"]
        key = categories, binning["categorical_features"], binning["max_bin"], binning["device"]
        groups = None if weight is None else self._info.get("group_ptr")
        if self._bins.get("key") == key and self._bins["weight"] is weight and self._bins["groups"] is groups:
            return self._bins["data"].relabel(**fields), table
        data = check_codes(Dataset(table, **fields, **binning))
        self._bins = {"key": key, "weight": weight, "groups": groups, "data": data}
        return copy.copy(data), table


def check_codes(data: Dataset) -> Dataset:
    for feature, codes in enumerate(data.categories):
        if codes is not None and not ((codes >= 0) & (codes < 2**24) & (codes % 1 == 0)).all():
            raise XGBoostError(f"Invalid categorical value in column {feature}: codes are whole, from 0 to 2^24 - 1.")
    return data
