"""Reads a user's X as XGBoost does: as float32, with categories as codes, and with absent entries missing."""

import numbers
from dataclasses import dataclass, field, replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from gpuboost.backends.casting import convert_exactly
from gpuboost.backends.sparse_matrix import SparseMatrix
from gpuboost.data.input.frames import as_frame, read_columns
from gpuboost.data.input.names import spell
from gpuboost.data.input.series import declared_categories, read_series
from gpuboost.data.input.sparse_input import is_sparse
from gpuboost.data.input.tables import Table, read_table
from gpuboost.utils.arrays import Array, beside, device_of, namespace, shape_of
from gpuboost.xgboost.config import XGBoostError, as_xgboost_error

FLOAT = np.dtype(np.float32)
CATEGORICAL = "c"

CategoryLists = dict[int, list[Any]]  # for the category columns of a frame, the category of each code


@dataclass(frozen=True)
class Categories:
    """The result of `get_categories`. Passed as `feature_types`, it gives another data frame the same codes."""

    by_feature: CategoryLists
    names: list[str]

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "labels" in state:  # the field's name in version 0.1.0
            vars(self)["by_feature"] = vars(self).pop("labels")

    def empty(self) -> bool:
        """Return whether no feature has categories.

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> xgb.DMatrix([[0], [1]]).get_categories().empty()
        True
        """
        return not self.by_feature

    def to_arrow(self) -> list[tuple[str, Any]]:
        """Return each feature's name, with an Arrow array of its categories or None.

        Examples
        --------
        >>> import pandas as pd
        >>> import gpuboost.xgboost as xgb
        >>> matrix = xgb.DMatrix(pd.DataFrame({"size": pd.Categorical(["small", "large"])}))
        >>> [(name, values.to_pylist()) for name, values in matrix.get_categories().to_arrow()]
        [('size', ['large', 'small'])]
        """
        import pyarrow

        arrays = {feature: pyarrow.array(categories) for feature, categories in self.by_feature.items()}
        return [(name, arrays.get(feature)) for feature, name in enumerate(self.names)] if arrays else []


@dataclass(frozen=True)
class Features:
    """The values of X, and what it says of its columns. Unless read with `copy`, they may share the memory of X."""

    values: Array  # float32 (n_rows, n_features), or `SparseMatrix`
    names: list[str] | None = None
    types: list[str] | None = None
    categories: CategoryLists = field(default_factory=dict)


def read_features(X: Any, missing: float | None, enable_categorical: bool = True, copy: bool = False) -> Features:
    """Read an array, a list, a sparse matrix, a series or a data frame, on the device where it lives."""
    X = _as_table(X)
    if (frame := as_frame(X)) is None:
        return Features(_blank_out(_read_array(X), missing, copy))
    types = [_type_of(name, dtype, frame, enable_categorical) for name, dtype in frame.schema.items()]
    names = frame.columns
    categories = {}
    if CATEGORICAL not in types:
        return Features(_blank_out(read_table(X), missing, copy), names, types)
    columns = {}
    for feature in (feature for feature, kind in enumerate(types) if kind == CATEGORICAL):
        columns[feature], categories[feature] = _read_codes(frame, names[feature])
    with device_of(first := next(iter(columns.values()))):
        values = namespace(first).empty((len(frame), len(names)), FLOAT)
        if numeric := [feature for feature in range(len(names)) if feature not in columns]:
            keys = [names[feature] for feature in numeric]
            table = Table(*read_columns(frame, keys, list(keys)))
            values[:, beside(np.array(numeric), first)] = _blank_out(table, missing, False)
        for feature, codes in columns.items():
            values[:, feature] = codes
    return Features(values, names, types, categories)


def _read_codes(frame: nw.DataFrame[Any], name: str) -> tuple[Array, list[Any]]:
    """Return a category column's own codes, with NaN for null, and the category of each code."""
    if frame.implementation.is_pandas() and hasattr(array := frame.to_native()[name].array, "codes"):
        return np.where(array.codes < 0, FLOAT.type(np.nan), array.codes), _as_categories(
            array.categories.tolist(), name
        )
    codes, found, _ = read_series(column := frame.get_column(name), f"column {name!r}")
    present = [] if found is None else _as_categories(found.tolist(), name)
    categories = _as_categories(declared_categories(column), name) or present
    return _recode(codes, present, categories, name), categories


def collected(data: Any) -> Any:
    """Compute a lazy Polars frame, and return anything else as it is."""
    return data.collect() if nw.dependencies.is_polars_lazyframe(data) else data


def _as_table(X: Any) -> Any:
    """Turn a series into a frame of one column, and give pandas' columns text for names."""
    X = collected(X)
    if nw.dependencies.is_pandas_like_series(X) or nw.dependencies.is_polars_series(X):
        X = X.to_frame()
    if nw.dependencies.is_pandas_like_dataframe(X):
        names = list(map(spell, X.columns))
        if names != list(X.columns):
            X = X.copy(deep=False)
            X.columns = names
    return X


def _read_array(X: Any) -> Table:
    """Read anything that is not a data frame. A flat list is one column."""
    if not (is_sparse(X) or isinstance(X, list | tuple) or hasattr(X, "__array__") or hasattr(X, "shape")):
        raise TypeError(f"Not supported type for data: {type(X)}. Pass an array, a data frame or a sparse matrix.")
    if len(shape := shape_of(X)) != 2 and not isinstance(X, list | tuple):
        raise ValueError(f"Please reshape the input data into 2-dimensional matrix. Reshape your data: it is {shape}.")
    if 0 in shape[-1:]:
        return Table(np.empty((shape[0] if len(shape) > 1 else 0, 0), FLOAT), None)
    with as_xgboost_error():
        table = read_table(np.reshape(X, (-1, 1)) if len(shape) == 1 else X)
    if any(categories is not None and len(categories) for categories in table.categories or []):
        raise ValueError("X holds text. Convert it to numbers, or to a data frame's category type.")
    return table


def _type_of(name: str, dtype: Any, frame: nw.DataFrame[Any], enable_categorical: bool) -> str:
    """Return XGBoost's feature type for a column's dtype."""
    if dtype == nw.Unknown and hasattr(native := frame.get_column(name).to_native(), "sparse"):
        dtype = nw.from_native(native.iloc[:0].sparse.to_dense(), series_only=True).dtype
    if dtype in (nw.Categorical, nw.Enum) and enable_categorical:
        return CATEGORICAL
    if dtype.is_numeric() or dtype == nw.Boolean:
        return "i" if dtype == nw.Boolean else "int" if dtype.is_integer() else "float"
    raise ValueError(
        "DataFrame.dtypes for data must be int, float, bool or category, and a category needs "
        f"`enable_categorical=True`. Invalid columns: {name}: {dtype}"
    )


def _as_categories(categories: list[Any], name: str) -> list[Any]:
    """Convert categories to integers or text, which are all that a model file holds."""
    if set(map(type, categories)) in ({str}, {int}):
        return categories
    if not all(isinstance(category, numbers.Real) for category in categories):
        return [str(category) for category in categories]
    if any(category % 1 for category in categories):
        raise ValueError(f"The categories of {name} have a floating point dtype. Use integers or text.")
    return [int(category) for category in categories]


def _blank_out(table: Table, missing: float | None, copy: bool) -> Array:
    """Return the values as float32, with NaN in place of `missing`."""
    with device_of(table.location), np.errstate(over="ignore"):
        values = stored(table.values)
        values = convert_exactly(values, FLOAT, "C") if copy or values.dtype != FLOAT else values
        if missing is not None and not np.isnan(missing):
            values = namespace(values).where(_equals(values, FLOAT.type(missing)), FLOAT.type(np.nan), values)
        if not table.is_sparse:
            return values
        indices = table.values.indices.copy() if copy else table.values.indices
        return replace(table.values, indices=indices, values=values).missing_where_absent()


def _equals(values: Array, number: np.float32) -> Array:
    """Compute `values == number` by their bits, since CuPy compares denormal numbers as 0. The two zeros are equal."""
    bits = values.view(np.int32)
    return (bits & 0x7FFFFFFF) == 0 if number == 0 else bits == number.view(np.int32)


def _recode(codes: Array, given: list[Any], wanted: list[Any], name: str) -> Array:
    """Turn indices into the list `given` into indices into the list `wanted`. NaN stays NaN."""
    places = {category: place for place, category in enumerate(wanted)}
    with device_of(codes):
        xp = namespace(codes)
        meanings = np.array([*(places.get(category, -1) for category in given), np.nan], FLOAT)
        recoded = beside(meanings, codes)[xp.where(xp.isnan(codes), len(given), codes).astype(np.int32)]
        if len(strays := codes[recoded < 0]):
            raise XGBoostError(f"Found a category not in the training set for column {name}: `{given[int(strays[0])]}`")
    return recoded


def align(values: Array, given: CategoryLists, wanted: CategoryLists, n_features: int) -> Array:
    """Return the values with the codes of `wanted`, and with missing values in any last columns that they lack."""
    if (width := values.shape[1]) > n_features:
        raise XGBoostError(f"Number of columns does not match: the data has {width}, and the booster {n_features}.")
    if isinstance(values, SparseMatrix):
        with device_of(values.starts):
            return values if width == n_features else replace(values, width=n_features).missing_where_absent()
    changed = [feature for feature, categories in given.items() if wanted.get(feature, categories) != categories]
    if given and wanted and given.keys() != wanted.keys():
        raise XGBoostError(
            f"The data type doesn't match: the categorical columns are {sorted(given)}, not {sorted(wanted)}."
        )
    if not changed and width == n_features:
        return values
    with device_of(values):
        aligned = namespace(values).full((len(values), n_features), np.nan, FLOAT)
        aligned[:, :width] = values
        for feature in changed:
            aligned[:, feature] = _recode(values[:, feature], given[feature], wanted[feature], str(feature))
    return aligned


def stored(values: Array) -> Array:
    """Return the array of stored entries of a dense or sparse matrix."""
    return values.values if isinstance(values, SparseMatrix) else values


def check_finite(values: Array) -> None:
    with device_of(entries := stored(values)):
        if bool((entries == np.inf).any()) or bool((entries == -np.inf).any()):
            raise XGBoostError(
                "Input data contains `inf` or a value too large for float32, and `missing` is not `inf`."
            )


def check_names(names: Any, n_features: int) -> list[str] | None:
    """Return valid feature names as a list, or None if there are none."""
    if (names := _one_each(names, n_features, "feature names")) is None:
        return None
    if not all(isinstance(name, str) and not {"[", "]", "<"} & set(name) for name in names):
        raise ValueError("feature_names must be string, and may not contain [, ] or <, which dumps could not show.")
    if len(set(names)) < len(names):
        twice = sorted({name for name in names if names.count(name) > 1})
        raise ValueError(f"feature_names must be unique. Duplicates found: {twice}")
    return [str(name) for name in names]


def check_types(types: Any, n_features: int) -> list[str] | None:
    """Return valid feature types as a list, or None if there are none. One string stands for all features."""
    types = _one_each([types] * n_features if isinstance(types, str) else types, n_features, "feature types")
    if unknown := set(types or ()) - {"int", "float", "i", "q", CATEGORICAL}:
        raise XGBoostError(f"All feature_types must be one of int, float, i, q and c, not {sorted(map(str, unknown))}.")
    return types


def _one_each(given: Any, n_features: int, what: str) -> list[Any] | None:
    if given is None:
        return None
    if isinstance(given, str) or not hasattr(given, "__len__"):
        raise TypeError(f"Expecting a sequence of strings for {what}, got: {type(given)}")
    if n_features and len(given) != n_features:
        raise ValueError(f"{what} must have the same length as the number of columns: {len(given)} for {n_features}.")
    return list(given) or None
