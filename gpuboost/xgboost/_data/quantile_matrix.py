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
    """A `DMatrix` that is binned at once, where its data lives, and keeps only the bins.

    The batches of a `DataIter` are never held together. Their labels and other fields must come with each batch.

    Parameters
    ----------
    data : array, data frame, sparse matrix or DataIter
        The features.
    label : array of shape (n_rows,) or (n_rows, n_targets), optional
        The targets.
    weight : array of shape (n_rows,), optional
        Each row's weight, or for ranking each group's.
    max_bin : int, default 256
        The largest number of bins of a feature. It must equal the booster's parameter.
    ref : DMatrix, optional
        The training matrix, if this one is an evaluation set. Then this one keeps its values, so its scores are exact
        for any model.
    max_quantile_batches : int, optional
        Has no effect.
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
    >>> dtrain = xgb.QuantileDMatrix(X, y, max_bin=16)
    >>> xgb.train({"max_bin": 16}, dtrain, 3).num_boosted_rounds()
    3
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
        missing: float | None = None,
        nthread: int | None = None,
        enable_categorical: bool = True,
        silent: bool = False,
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
        if isinstance(data, DataIter) and any(value is not None for value in fields.values()):
            raise ValueError("With a data iterator, data like label should be specified as batch argument.")
        self.max_bin = max_bin
        self.ref = ref
        self._keeps_a_copy = ref is not None
        super().__init__(
            data,
            missing=missing,
            silent=silent,
            nthread=nthread,
            enable_categorical=enable_categorical,
            data_split_mode=data_split_mode,
            **fields,
        )
        if ref is not None and ref.num_col() != self.num_col():
            raise XGBoostError(f"Invalid ref DMatrix, with {ref.num_col()} and not {self.num_col()} features.")
        if ref is None and self.num_row() and self._bins_at_once:
            with as_xgboost_error():
                self._bins = {"data": check_codes(self._bin(data, enable_categorical))}
            self._values = None

    def _read(self, data: Any, enable_categorical: bool) -> tuple[Features, dict[str, Any]]:
        if isinstance(data, DataIter):
            return join_batches(data, self.missing, enable_categorical, keeps_values=self._keeps_a_copy)
        return super()._read(data, enable_categorical)

    def _bin(self, data: Any, enable_categorical: bool) -> Dataset:
        """Bin the features alone, since labels come with each fit.

        Every row is kept, so weights shape the bins only if all are positive.
        """
        weights = self.get_weight()
        zeros = np.zeros(self.num_row(), np.float32)
        is_weighted = len(weights) == len(zeros) and weights.min() > 0
        binning: dict[str, Any] = {"categorical_features": self._categorical, "max_bin": self.max_bin or DEFAULT_BINS}
        binning["n_jobs"] = count_jobs(self.nthread)
        if not isinstance(data, DataIter):
            return Dataset(Table(self._values, None), zeros, weights if is_weighted else None, **binning)

        def batches() -> Iterator[tuple[Any, ...]]:
            stop = 0
            for features, _ in read_batches(data, self.missing, enable_categorical):
                rows = slice(stop, stop + len(features.values))
                stop = rows.stop
                yield Table(features.values, None), zeros[rows], weights[rows] if is_weighted else None

        return Dataset.from_batches(batches, **binning)

    def _numbers(self) -> Array:
        """Return the values, or if only bins are kept, a value that stands for each one's bin."""
        if self._values is not None:
            return self._values
        table = read_table(self._bins["data"].table(), categories=[None] * self.num_col())
        if not table.is_sparse:
            return table.values
        with device_of(table.location):  # a column with no missing values leaves out its lowest bin instead
            rows = table.values
            fills = to_host(table.values.fills)
            if full := np.flatnonzero(~np.isnan(fills)).tolist():
                columns = rows.transpose()
                rows = rows.with_columns(
                    full, namespace(rows.starts).stack([columns.dense_row(column, fills[column]) for column in full])
                )
            return rows.missing_where_absent()

    def get_quantile_cut(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the bins' edges as `DMatrix` does. An evaluation set gives those of its `ref`.

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> xgb.QuantileDMatrix([[0], [1]], [0, 8]).get_quantile_cut()[1].tolist()
        [-inf, 0.5, inf]
        """
        return super().get_quantile_cut() if self.ref is None or self._bins else self.ref.get_quantile_cut()

    def _binned(
        self, categories: CategoryLists, fields: dict[str, Any], **binning: Any
    ) -> tuple[Dataset, Table | None]:
        """Return the Dataset for a fit, after checking that the bins which were made earlier suit it."""
        if binning["max_bin"] != (max_bin := self.max_bin or DEFAULT_BINS) and self._bins_at_once:
            wanted = binning["max_bin"]
            raise XGBoostError(f"Inconsistent `max_bin`: the QuantileDMatrix has {max_bin}, and the booster {wanted}.")
        if self._values is None and (categories not in ({}, self._categories) and self._categories):
            self._values = self._numbers()  # other codes need new bins, which have the same edges
        if self._values is not None:
            return super()._binned(categories, fields, **binning)
        data: Dataset = self._bins["data"]
        if list(data.codes) != binning["categorical_features"]:
            raise XGBoostError("The QuantileDMatrix was binned with other categorical features.")
        return data.relabel(**fields), None


class BorrowedMatrix(QuantileDMatrix):
    """A matrix for one call of an estimator, during which X cannot change.

    It makes no copy of X, and is binned on the fit's device.
    """

    _bins_at_once = False


class ExtMemQuantileDMatrix(QuantileDMatrix):
    """A `QuantileDMatrix` of a `DataIter`. The bins stay in memory, and nothing is cached on disk.

    Parameters
    ----------
    data : DataIter
        The batches, with their labels.
    missing : float, optional
        A value that means missing, as NaN does.
    nthread : int, optional
        The number of threads for binning.
    enable_categorical : bool, default True
        Accept a data frame's columns of a category type.
    max_bin : int, default 256
        The largest number of bins of a feature. It must equal the booster's parameter.
    ref : DMatrix, optional
        The training matrix, if this one is an evaluation set. Then this one keeps its values, so its scores are exact
        for any model.
    max_quantile_batches : int, optional
        Has no effect.
    cache_host_ratio : float, optional
        Has no effect.

    Examples
    --------
    >>> import numpy as np
    >>> import gpuboost.xgboost as xgb
    >>> X = np.arange(40.0).reshape(20, 2)
    >>> y = np.repeat([0, 1], 10)
    >>> class OneBatch(xgb.DataIter):
    ...     def reset(self):
    ...         self.is_done = False
    ...
    ...     def next(self, input_data):
    ...         if self.is_done:
    ...             return False
    ...         input_data(data=X, label=y)
    ...         self.is_done = True
    ...         return True
    >>> xgb.ExtMemQuantileDMatrix(OneBatch()).num_row()
    20
    """

    def __init__(
        self,
        data: DataIter,
        *,
        missing: float | None = None,
        nthread: int | None = None,
        enable_categorical: bool = True,
        max_bin: int | None = None,
        ref: DMatrix | None = None,
        max_quantile_batches: int | None = None,
        cache_host_ratio: float | None = None,
    ) -> None:
        super().__init__(
            data, missing=missing, nthread=nthread, enable_categorical=enable_categorical, max_bin=max_bin, ref=ref
        )
