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
from gpuboost.xgboost_format.codes import MAX_CODE


class DMatrix(RowInfo):
    """The features of some rows, with their labels, weights and groups.

    Values are copied as float32. NaN, `missing` and the entries that a sparse matrix does not store are missing.

    Parameters
    ----------
    data : array, data frame, sparse matrix, list, DataIter or path
        The features. A path ends in `?format=libsvm` or `?format=csv`, unless it is from `save_binary`.
    label : array of shape (n_rows,) or (n_rows, n_targets), optional
        The targets.
    weight : array of shape (n_rows,), optional
        Each row's weight, or for ranking each group's.
    missing : float, optional
        A value that means missing, as NaN does.
    nthread : int, optional
        The number of threads for binning.
    enable_categorical : bool, default True
        Accept a data frame's columns of a category type.
    silent : bool, default False
        Has no effect.
    data_split_mode : int, default 0
        Only 0 is supported.
    base_margin : array of shape (n_rows,) or (n_rows, n_outputs), optional
        Each row's starting margin, in place of the base score.
    group : array of shape (n_groups,), optional
        For ranking, each query's number of rows.
    qid : array of shape (n_rows,), optional
        For ranking, each row's query, in ascending order. Give this or `group`.
    label_lower_bound, label_upper_bound : array of shape (n_rows,), optional
        The interval of each survival time, for `survival:aft`.
    feature_weights : array of shape (n_features,), optional
        Each feature's odds in column sampling.
    feature_names : sequence of str, optional
        A data frame's column names are the default.
    feature_types : sequence of str, or the result of `get_categories`, optional
        For each feature "c" if it is categorical, and else "q", "float", "int" or "i".

    Examples
    --------
    >>> import numpy as np
    >>> import gpuboost.xgboost as xgb
    >>> X = np.arange(40.0).reshape(20, 2)
    >>> y = np.repeat([0, 1], 10)
    >>> dtrain = xgb.DMatrix(X, label=y, feature_names=["age", "income"])
    >>> dtrain.num_row(), dtrain.num_col()
    (20, 2)
    >>> dtrain.slice([0, 19]).get_label().tolist()
    [0.0, 1.0]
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
        base_margin: Any = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_weights: Any = None,
        feature_names: Any = None,
        feature_types: Any = None,
    ) -> None:
        if data_split_mode:
            raise unsupported("Data that is split by column")
        self.missing = np.nan if missing is None else missing
        self.silent = silent
        self.nthread = -1 if nthread is None else nthread
        self._info = {}
        self._bins: dict[str, Any] = {}  # the last fit's Dataset, and what it was made from
        features, stored_info = self._read(data, enable_categorical)
        self._values = features.values
        self._categories = features.categories
        self._shape = features.values.shape
        self._names: list[str] | None = None
        self._types: list[str] | None = None
        if isinstance(feature_types, Categories):
            self._values = self._aligned(feature_types.by_feature, self.num_col())
            self._categories = feature_types.by_feature if self._categories else {}
            feature_types = None
        self._shape = stored_info.pop("n_rows", self.num_row()), self.num_col()
        for name, value in stored_info.items():
            self._set(name, value)
        self.set_info(
            label=label,
            weight=weight,
            base_margin=base_margin,
            group=group,
            qid=qid,
            label_lower_bound=label_lower_bound,
            label_upper_bound=label_upper_bound,
            feature_weights=feature_weights,
            feature_names=features.names if feature_names is None else feature_names,
            feature_types=features.types if feature_types is None else feature_types,
        )

    def _read(self, data: Any, enable_categorical: bool) -> tuple[Features, dict[str, Any]]:
        """Return the features, and the fields that a file or an iterator brings with them."""
        if isinstance(data, DataIter):
            return join_batches(data, self.missing, enable_categorical)
        if isinstance(data, str | os.PathLike):
            with as_xgboost_error():
                return read_uri(data, self.missing)
        features = read_features(data, self.missing, enable_categorical, copy=self._keeps_a_copy)
        check_finite(features.values)
        return features, {}

    def set_info(
        self,
        *,
        label: Any = None,
        weight: Any = None,
        base_margin: Any = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_weights: Any = None,
        feature_names: Any = None,
        feature_types: Any = None,
    ) -> None:
        """Set several fields at once. None leaves a field as it is.

        Parameters
        ----------
        label : array of shape (n_rows,) or (n_rows, n_targets), optional
            The targets.
        weight : array of shape (n_rows,), optional
            Each row's weight, or for ranking each group's.
        base_margin : array of shape (n_rows,) or (n_rows, n_outputs), optional
            Each row's starting margin, in place of the base score.
        group : array of shape (n_groups,), optional
            For ranking, each query's number of rows.
        qid : array of shape (n_rows,), optional
            For ranking, each row's query, in ascending order. Give this or `group`.
        label_lower_bound, label_upper_bound : array of shape (n_rows,), optional
            The interval of each survival time, for `survival:aft`.
        feature_weights : array of shape (n_features,), optional
            Each feature's odds in column sampling.
        feature_names : sequence of str, optional
            A data frame's column names are the default.
        feature_types : sequence of str, or the result of `get_categories`, optional
            For each feature "c" if it is categorical, and else "q", "float", "int" or "i".

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> matrix = xgb.DMatrix([[0], [1], [2]])
        >>> matrix.set_info(label=[0, 1, 1], feature_names=["age"])
        >>> matrix.feature_names
        ['age']
        """
        if group is not None and qid is not None:
            raise ValueError("Either one of `group` or `qid` should be None.")
        fields = {
            "label": label,
            "weight": weight,
            "base_margin": base_margin,
            "group": group,
            "qid": qid,
            "label_lower_bound": label_lower_bound,
            "label_upper_bound": label_upper_bound,
            "feature_weights": feature_weights,
            "feature_names": feature_names,
            "feature_types": feature_types,
        }
        for name, value in fields.items():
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
        """The features' names, or None. They can be set."""
        return copy.copy(self._names)

    @feature_names.setter
    def feature_names(self, names: Sequence[str] | None) -> None:
        self._names = check_names(names, self.num_col())

    @property
    def feature_types(self) -> list[str] | None:
        """For each feature "c" if it is categorical, and else "q", "float", "int" or "i". They can be set."""
        return copy.copy(self._types)

    @feature_types.setter
    def feature_types(self, types: Sequence[str] | str | None) -> None:
        self._types = check_types(types, self.num_col())

    def get_categories(self, export_to_arrow: bool = False) -> Categories:
        """Return the categories of each column that had a data frame's category type.

        Parameters
        ----------
        export_to_arrow : bool, default False
            Has no effect: the result always has `to_arrow`.

        Returns
        -------
        Categories
            Pass it as `feature_types` to give another data frame the same codes.

        Examples
        --------
        >>> import pandas as pd
        >>> import gpuboost.xgboost as xgb
        >>> frame = pd.DataFrame({"size": pd.Categorical(["small", "large"])})
        >>> xgb.DMatrix(frame).get_categories().empty()
        False
        """
        return Categories(self._categories, self._names or [str(feature) for feature in range(self.num_col())])

    def num_nonmissing(self) -> int:
        """Return the number of entries that are not missing.

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> xgb.DMatrix([[1, -1], [2, 3]], missing=-1).num_nonmissing()
        3
        """
        with device_of(values := stored(self._numbers())):
            return values.size - int(namespace(values).isnan(values).sum())

    def get_data(self) -> scipy.sparse.csr_matrix:
        """Return the entries that are not missing, as a SciPy CSR matrix of float32.

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> xgb.DMatrix([[1, -1], [2, 3]], missing=-1).get_data().data.tolist()
        [1.0, 2.0, 3.0]
        """
        values = self._numbers()
        rows = values.moved(to_host) if isinstance(values, SparseMatrix) else SparseMatrix.from_dense(to_host(values))
        return scipy.sparse.csr_matrix(rows.keep(~np.isnan(rows.values)).as_scipy())

    def get_quantile_cut(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the edges of the bins that the last fit used.

        Returns
        -------
        indptr : uint64 array of shape (n_features + 1,)
            Where each feature's edges begin.
        edges : float32 array
            From -inf to inf for a numeric feature, and the codes for a categorical one.

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> dtrain = xgb.DMatrix([[0], [1]], [0, 8])
        >>> booster = xgb.train({}, dtrain, 1)
        >>> dtrain.get_quantile_cut()[1].tolist()
        [-inf, 0.5, inf]
        """
        if "data" not in self._bins:
            raise XGBoostError("The DMatrix has no bins before a fit has used it.")
        data: Dataset = self._bins["data"]
        edges = []
        for feature, codes in enumerate(data.categories):
            cuts = data.bins.thresholds[data.bins.features == feature]
            edges.append([-np.inf, *cuts[np.isfinite(cuts)], np.inf] if codes is None else range(int(codes.max()) + 1))
        return np.cumsum([0, *map(len, edges)]).astype(np.uint64), np.concatenate(edges).astype(np.float32)

    def slice(self, rindex: Any, allow_groups: bool = False) -> Self:
        """Return some rows as a new matrix, which has no groups.

        Parameters
        ----------
        rindex : array of int
            The rows' indices.
        allow_groups : bool, default False
            Accept a matrix that has groups. Set them anew on the result.

        Returns
        -------
        DMatrix

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> xgb.DMatrix([[0], [1], [2]], [5, 6, 7]).slice([2, 0]).get_label().tolist()
        [7.0, 5.0]
        """
        if len(self.get_group()) and not allow_groups:
            raise XGBoostError("slice does not support group structure. Pass allow_groups=True, and set them anew.")
        rows = np.asarray(rindex, np.int64).reshape(-1)
        part = copy.copy(self)
        values = self._numbers()
        if len(rows) and not 0 <= rows.min() <= rows.max() < self.num_row():
            raise XGBoostError(f"The rows to slice must lie from 0 to {self.num_row() - 1}.")
        with device_of(stored(values)):
            part._values = values[beside(rows, stored(values))]
        part._shape = part._values.shape
        part._info = self._info_of_rows(rows)
        part._bins = {}
        return part

    def save_binary(self, fname: str | os.PathLike[str], silent: bool = True) -> None:
        """Write a file that this class reads back. XGBoost itself does not.

        Parameters
        ----------
        fname : str or path
            Where to write.
        silent : bool, default True
            Has no effect.

        Examples
        --------
        >>> import tempfile
        >>> import gpuboost.xgboost as xgb
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     xgb.DMatrix([[0], [1]], [0, 8]).save_binary(f"{folder}/train.buffer")
        ...     matrix = xgb.DMatrix(f"{folder}/train.buffer")
        """
        write_binary(fname, Features(self.get_data(), self._names, self._types, self._categories), self._info)

    @property
    def _categorical(self) -> list[int]:
        return [feature for feature, kind in enumerate(self._types or ()) if kind == CATEGORICAL]

    @property
    def _location(self) -> Array:
        """An array on the device where the matrix lives."""
        return self._bins["data"].location if self._values is None else stored(self._values)

    def _numbers(self) -> Array:
        return self._values

    def _aligned(self, categories: CategoryLists, n_features: int) -> Array:
        """Return the values with a booster's codes and number of columns."""
        return align(self._numbers(), self._categories, categories, n_features)

    def _binned(
        self, categories: CategoryLists, fields: dict[str, Any], **binning: Any
    ) -> tuple[Dataset, Table | None]:
        """Return the Dataset for a fit, and the raw rows if there are any.

        `fields` are its y, weight, qid and base_margin. The last fit's bins are reused if nothing that shapes them has
        changed.
        """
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
    """Return the dataset, after checking that its categorical columns hold codes that XGBoost allows."""
    for feature, codes in enumerate(data.categories):
        if codes is not None and not ((codes >= 0) & (codes <= MAX_CODE) & (codes % 1 == 0)).all():
            raise XGBoostError(f"Invalid categorical value in column {feature}: codes are whole, from 0 to 2^24 - 1.")
    return data
