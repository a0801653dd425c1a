"""`predict` and `inplace_predict`, in XGBoost's shapes."""

import dataclasses
import weakref
from typing import Any

import numpy as np

from gpuboost.backends import backend_for
from gpuboost.booster import Booster as NativeBooster
from gpuboost.data.input.tables import Table
from gpuboost.model.model import Model
from gpuboost.utils.arrays import Array, device_of, namespace, to_host
from gpuboost.xgboost._booster.state import Part
from gpuboost.xgboost._booster.storage import Storing
from gpuboost.xgboost._data.features import align, read_features
from gpuboost.xgboost._data.matrix import DMatrix
from gpuboost.xgboost._data.row_info import read_numbers
from gpuboost.xgboost.config import XGBoostError, as_xgboost_error


class Predicting(Storing):
    def predict(
        self,
        data: DMatrix,
        output_margin: bool = False,
        *,
        pred_leaf: bool = False,
        pred_contribs: bool = False,
        approx_contribs: bool = False,
        pred_interactions: bool = False,
        validate_features: bool = True,
        training: bool = False,
        iteration_range: tuple[int, int] = (0, 0),
        strict_shape: bool = False,
    ) -> np.ndarray:
        """Float32 predictions, margins, leaves, SHAP values or their interactions. The last SHAP column is the bias.

        All rounds count, even after early stopping. With `strict_shape`, an axis of one output is kept.
        """
        if not isinstance(data, DMatrix):
            raise TypeError(f"Expecting data to be a DMatrix object, got: {type(data)}. See also `inplace_predict`.")
        if sum(map(bool, (output_margin, pred_leaf, pred_contribs, pred_interactions))) > 1:
            raise ValueError("One type of prediction at a time.")
        if validate_features and data.num_row():
            self._check_names(data._names)
        self._check_types(data._types, data._labels)
        begin, end = self._read_range(iteration_range)
        with as_xgboost_error():
            if not (pred_leaf or pred_contribs or pred_interactions):
                return to_host(self._shaped(self._margins(data, begin, end).copy(), output_margin, strict_shape))
            booster = self._native(self._as_saved() if pred_leaf else self._model(data), begin, end)
            table = Table(data._aligned(self._labels, self._n_features), None)
            base_margin = data._info.get("base_margin")
            if pred_leaf:
                return self._leaves(booster, table, strict_shape)
            return _explain(booster, table, base_margin, pred_interactions, approx_contribs, strict_shape)

    def inplace_predict(
        self,
        data: Any,
        iteration_range: tuple[int, int] = (0, 0),
        predict_type: str = "value",
        missing: float = np.nan,
        validate_features: bool = True,
        base_margin: Any = None,
        strict_shape: bool = False,
    ) -> Array:
        """Predict for an array, a frame or a sparse matrix, with no DMatrix. A GPU array gets a CuPy array."""
        if predict_type not in ("value", "margin"):
            raise XGBoostError(f'predict_type must be "value" or "margin", not {predict_type!r}.')
        if isinstance(data, DMatrix):
            raise TypeError("A DMatrix is not supported by inplace prediction. Use `predict`.")
        if self._n_features == 1 and isinstance(data, np.ndarray) and data.ndim == 1:
            data = data[:, None]
        booster = self._native(self._model(), *self._read_range(iteration_range))
        features = read_features(data, missing)
        if validate_features and features.names is not None:
            self._check_names(features.names)
        self._check_types(features.types, features.labels)
        if (width := features.values.shape[1]) != self._n_features:
            raise XGBoostError(
                f"Feature shape mismatch, expected: {self._n_features}, got {width}. X has {width} features, but the "
                f"model is expecting {self._n_features} features as input."
            )
        table = Table(align(features.values, features.labels, self._labels, width), None)
        with as_xgboost_error():
            if base_margin is not None:
                with device_of(base_margin := read_numbers(base_margin, "base_margin")):
                    base_margin = base_margin.astype(np.float32).reshape(table.n_rows, -1)
            outputs = booster.predict_outputs(table, True, base_margin=base_margin)
        return self._shaped(outputs, predict_type == "margin", strict_shape)

    def _read_range(self, iteration_range: tuple[int, int]) -> tuple[int, int]:
        n_rounds = self.num_boosted_rounds()
        begin, end = int(iteration_range[0]), int(iteration_range[1]) or n_rounds
        if not 0 <= begin <= end <= n_rounds:
            raise XGBoostError(f"Out of range for tree layers: {tuple(iteration_range)}, of {n_rounds} rounds.")
        return begin, end

    def _part(self, model: Model, begin: int, end: int) -> Part:
        part = self._last_part
        if part is None or part.source != (model, begin, end):
            own = dataclasses.replace(model, forest=model.forest.rounds(begin * self._width, end * self._width))
            part = self._last_part = Part((model, begin, end), own, weakref.WeakKeyDictionary())
        return part

    def _native(self, model: Model, begin: int, end: int) -> NativeBooster:
        return NativeBooster(self._part(model, begin, end).model, self._settings["device"], self._settings.n_jobs)

    def _margins(self, matrix: DMatrix, begin: int, end: int) -> np.ndarray:
        """They are kept, so they must not be changed. Between two rounds, only the new trees need a walk."""
        session = self._session
        if session and not session.is_ahead and end - begin == self.num_boosted_rounds() and matrix.num_row():
            margins = session.follow(matrix, scored=False).margins
            with session.backend.active():
                return to_host(margins)
        kept = self._part(model := self._model(matrix), begin, end).margins
        info, margins = kept.get(matrix, (None, None))
        if margins is None or info is not matrix._info:
            booster, table = (
                self._native(model, begin, end),
                Table(matrix._aligned(self._labels, self._n_features), None),
            )
            margins = to_host(booster.predict_outputs(table, True, base_margin=matrix._info.get("base_margin")))
            kept[matrix] = matrix._info, margins
        return margins

    def _shaped(self, outputs: Array, is_margin: bool, strict_shape: bool) -> Array:
        """From float64 margins of shape (n_rows, n_outputs), which it overwrites."""
        objective = self._settings.native_objective()
        with device_of(outputs):
            if not (is_margin or objective.predicts_margins):
                backend = backend_for(outputs, self._settings.n_jobs)
                with backend.active():
                    objective.transform(outputs, backend)
                outputs = outputs.argmax(axis=1)[:, None] if objective.predicts_class else outputs
            outputs = namespace(outputs).ascontiguousarray(outputs, np.float32)
            return outputs[:, 0] if outputs.shape[1] == 1 and not strict_shape else outputs

    def _leaves(self, booster: NativeBooster, table: Table, strict_shape: bool) -> np.ndarray:
        n_rows, n_outputs = table.n_rows, booster.model.forest.n_outputs
        leaves = to_host(booster.apply(table)).reshape(n_rows, booster.n_rounds // self._width, self._width, n_outputs)
        leaves = leaves.swapaxes(2, 3).astype(np.float32, order="C")
        return (
            leaves if strict_shape else leaves.reshape((n_rows,) if booster.n_trees == 1 else (n_rows, booster.n_trees))
        )


def _explain(
    booster: NativeBooster, table: Table, base_margin: Array, interactions: bool, approximate: bool, strict_shape: bool
) -> np.ndarray:
    intercept, width = booster.model.forest.intercept, booster.n_features + 1
    if interactions and not approximate:
        values = booster.shap_interaction_values(table, base_margin=base_margin)
    else:
        values = booster.shap_values(table, base_margin=base_margin, approximate=approximate)
    values = to_host(values).reshape(table.n_rows, len(intercept), *[width] * (1 + (interactions and not approximate)))
    if interactions and approximate:  # Saabas's values have no interactions
        values = values[..., None] * np.eye(width)
    values = values.astype(np.float32)
    return values[:, 0] if len(intercept) == 1 and not strict_shape else values
