"""What a DMatrix holds beside its features: labels, weights, margins, bounds and groups."""

from typing import Any

import numpy as np

from gpuboost.data.input.row_values import read_columns
from gpuboost.utils.arrays import Array, beside, device_of, namespace, shape_of, to_host
from gpuboost.xgboost._data.features import collected
from gpuboost.xgboost.config import XGBoostError, as_xgboost_error

BOUNDS = ("label_lower_bound", "label_upper_bound")
ROW_FIELDS = ("label", "weight", "base_margin", *BOUNDS)
FLOAT_FIELDS = (*ROW_FIELDS, "feature_weights")
GROUP_FIELDS = ("group", "qid", "group_ptr")


def read_numbers(data: Any, name: str) -> Array:
    """Read a field as an array of shape (n,) or (n, n_columns), on the device where it lives."""
    shape = shape_of(data := collected(data))
    if len(shape) not in (1, 2):
        raise XGBoostError(f"{name} must have one or two dimensions, not the shape {shape}.")
    with as_xgboost_error():
        return (
            read_columns(data, name.capitalize() if name == "label" else name, shape[0]).T if shape[0] else np.empty(0)
        )


class RowInfo:
    """The part of `DMatrix` that holds labels, weights, margins, bounds and groups.

    `_info` and its arrays are replaced and never changed, so a cache can tell by identity whether they are new.
    """

    _info: dict[str, Array]
    _shape: tuple[int, int]

    def num_row(self) -> int:
        """Return the number of rows.

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> xgb.DMatrix([[0], [1], [2]]).num_row()
        3
        """
        return self._shape[0]

    def num_col(self) -> int:
        """Return the number of features.

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> xgb.DMatrix([[0], [1], [2]]).num_col()
        1
        """
        return self._shape[1]

    def set_float_info(self, field: str, data: Any) -> None:
        """Set a field of floats by its name.

        Parameters
        ----------
        field : str
            "label", "weight", "base_margin", "label_lower_bound", "label_upper_bound" or "feature_weights".
        data : array
            The values, which are copied as float32. An empty array removes the field.

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> matrix = xgb.DMatrix([[0], [1], [2]])
        >>> matrix.set_float_info("weight", [1, 1, 2])
        >>> matrix.get_weight().tolist()
        [1.0, 1.0, 2.0]
        """
        if field not in FLOAT_FIELDS:
            raise XGBoostError(f"Unknown field {field!r}. The fields of floats are {', '.join(FLOAT_FIELDS)}.")
        values = read_numbers(data, field)
        with device_of(values), np.errstate(over="ignore"):
            values = values.astype(np.float32, order="C")
            if values.size == 0:
                self._info = {name: array for name, array in self._info.items() if name != field}
                return
            if field not in BOUNDS and not bool(namespace(values).isfinite(values).all()):
                raise XGBoostError(f"{field.capitalize()} contains NaN, infinity or a value too large.")
            if "weight" in field and float(values.min()) < 0:
                raise XGBoostError(f"Weights must be positive values, but {field} holds {float(values.min()):g}.")
        self._info = self._info | {field: self._shaped(field, values)}

    set_float_info_npy2d = set_float_info

    def _shaped(self, field: str, values: Array) -> Array:
        """Check a field's size, and give labels and margins a row for each row of the data."""
        n_rows = self.num_row()
        if field in ("label", "base_margin") and n_rows:
            has_wrong_rows = values.ndim == 2 and len(values) != n_rows and values.size != n_rows
            if field == "base_margin" and has_wrong_rows:
                return values  # refused when it is used
            if values.size % n_rows or has_wrong_rows:
                raise XGBoostError(f"Invalid size for `{field}`: its shape is {values.shape}, for {n_rows} rows.")
            return values.reshape(-1) if values.size == n_rows else values.reshape(n_rows, -1)
        if values.ndim != 1 or (field == "feature_weights" and len(values) != self.num_col()):
            raise XGBoostError(f"Invalid size for `{field}`: its shape is {values.shape}, for data of {self._shape}.")
        return values

    def set_uint_info(self, field: str, data: Any) -> None:
        """Set the query groups.

        Parameters
        ----------
        field : {"group", "qid", "group_ptr"}
            Whether `data` has each group's size, each row's query, or where each group begins and the last ends.
        data : array of int
            The values.

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> matrix = xgb.DMatrix([[0], [1], [2]])
        >>> matrix.set_uint_info("qid", [7, 7, 9])
        >>> matrix.get_group().tolist()
        [2, 1]
        """
        if field not in GROUP_FIELDS:
            raise XGBoostError(f"Unknown field {field!r}. The fields of integers are {', '.join(GROUP_FIELDS)}.")
        values = to_host(read_numbers(data, field))
        if field == "qid":
            if not (values[1:] >= values[:-1]).all():
                raise XGBoostError("`qid` must be sorted in non-decreasing order along with data.")
            values = np.unique(values, return_counts=True)[1]
        starts = values if field == "group_ptr" else np.concatenate([[0], np.cumsum(values)])
        if (starts[1:] < starts[:-1]).any():
            raise XGBoostError("A group cannot have a negative size.")
        self._info = self._info | {"group_ptr": starts.astype(np.uint32) if len(starts) > 1 else np.empty(0, np.uint32)}

    def get_float_info(self, field: str) -> np.ndarray:
        """Return a field by its name.

        Parameters
        ----------
        field : str
            A field of `set_float_info`, or "group_ptr".

        Returns
        -------
        array
            A copy on the host, which is empty if the field is not set. It is float32, or uint32 for "group_ptr".

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> xgb.DMatrix([[0], [1], [2]], weight=[1, 1, 2]).get_float_info("weight").tolist()
        [1.0, 1.0, 2.0]
        """
        if field not in (*FLOAT_FIELDS, "group_ptr"):
            raise XGBoostError(f"Unknown field {field!r}. The fields are {', '.join(FLOAT_FIELDS)} and group_ptr.")
        return to_host(self._info.get(field, np.empty(0, "u4" if field == "group_ptr" else "f4"))).copy()

    get_uint_info = get_float_info

    def set_label(self, label: Any) -> None:
        """Set the labels.

        Parameters
        ----------
        label : array of shape (n_rows,) or (n_rows, n_targets)
            Finite numbers.

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> matrix = xgb.DMatrix([[0], [1], [2]])
        >>> matrix.set_label([0, 1, 1])
        >>> matrix.get_label().tolist()
        [0.0, 1.0, 1.0]
        """
        self.set_float_info("label", label)

    def set_weight(self, weight: Any) -> None:
        """Set the weights.

        Parameters
        ----------
        weight : array
            One for each row, or for ranking one for each group. None of them may be negative.

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> matrix = xgb.DMatrix([[0], [1], [2]])
        >>> matrix.set_weight([1, 1, 2])
        >>> matrix.get_weight().tolist()
        [1.0, 1.0, 2.0]
        """
        self.set_float_info("weight", weight)

    def set_base_margin(self, margin: Any) -> None:
        """Set each row's starting margin, which replaces the base score.

        Parameters
        ----------
        margin : array of shape (n_rows,) or (n_rows, n_outputs)
            On the scale of margins, such as log-odds.

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> matrix = xgb.DMatrix([[0], [1], [2]])
        >>> matrix.set_base_margin([-0.5, 0, 0.5])
        >>> matrix.get_base_margin().tolist()
        [-0.5, 0.0, 0.5]
        """
        self.set_float_info("base_margin", margin)

    def set_group(self, group: Any) -> None:
        """Set the queries for ranking.

        Parameters
        ----------
        group : array of shape (n_groups,)
            Each query's number of rows, in the order of the rows.

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> matrix = xgb.DMatrix([[0], [1], [2]])
        >>> matrix.set_group([2, 1])
        >>> matrix.get_uint_info("group_ptr").tolist()
        [0, 2, 3]
        """
        self.set_uint_info("group", group)

    def get_label(self) -> np.ndarray:
        """Return the labels as a float32 array, which is empty if there are none.

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> xgb.DMatrix([[0], [1], [2]], label=[0, 1, 1]).get_label().tolist()
        [0.0, 1.0, 1.0]
        """
        return self.get_float_info("label")

    def get_weight(self) -> np.ndarray:
        """Return the weights as a float32 array, which is empty if there are none.

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> xgb.DMatrix([[0], [1], [2]], weight=[1, 1, 2]).get_weight().tolist()
        [1.0, 1.0, 2.0]
        """
        return self.get_float_info("weight")

    def get_base_margin(self) -> np.ndarray:
        """Return the starting margins as a float32 array, which is empty if there are none.

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> xgb.DMatrix([[0], [1], [2]], base_margin=[-0.5, 0, 0.5]).get_base_margin().tolist()
        [-0.5, 0.0, 0.5]
        """
        return self.get_float_info("base_margin")

    def get_group(self) -> np.ndarray:
        """Return each query's number of rows, or an empty array if there are no groups.

        Examples
        --------
        >>> import gpuboost.xgboost as xgb
        >>> xgb.DMatrix([[0], [1], [2]], qid=[7, 7, 9]).get_group().tolist()
        [2, 1]
        """
        return np.diff(self.get_uint_info("group_ptr"))

    def _queries(self) -> np.ndarray | None:
        """Return the index of each row's group, or None if there are no groups."""
        sizes = self.get_group()
        if len(sizes) and sizes.sum() != self.num_row():
            raise XGBoostError(f"Invalid group structure: the groups have {sizes.sum()} rows, not {self.num_row()}.")
        return np.repeat(np.arange(len(sizes)), sizes) if len(sizes) else None

    def _info_of_rows(self, rows: np.ndarray) -> dict[str, Array]:
        """Return the fields of some rows: no groups, and group weights only for the groups that they are in."""
        chosen = {}
        for name in self._info.keys() - {"group_ptr"}:
            values = self._info[name]
            picked = rows
            if name == "weight" and len(values) != self.num_row() and (queries := self._queries()) is not None:
                picked = np.array(list(dict.fromkeys(queries[rows].tolist())), int)
            with device_of(values):
                chosen[name] = values[beside(picked, values)] if name in ROW_FIELDS else values
        return chosen
