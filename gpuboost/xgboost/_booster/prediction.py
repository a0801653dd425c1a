"""Predictions, leaves and SHAP values in XGBoost's shapes, and the prediction cache of a finished model."""

import dataclasses
import weakref

import numpy as np

from gpuboost.backends import backend_for
from gpuboost.booster import Booster as NativeBooster
from gpuboost.data.input.tables import Table
from gpuboost.model.model import Model
from gpuboost.utils.arrays import Array, device_of, namespace, to_host
from gpuboost.xgboost._booster.feature_info import FeatureInfo
from gpuboost.xgboost._data.features import align, read_features
from gpuboost.xgboost._data.matrix import DMatrix
from gpuboost.xgboost._data.row_info import read_numbers
from gpuboost.xgboost._settings.parameters import Settings
from gpuboost.xgboost.config import XGBoostError, as_xgboost_error


class Predictor:
    """Predicts with a range of a model's rounds, and caches the margins of each living matrix.

    A booster keeps its last predictor, since laying trees out costs more than predicting a few rows does.
    """

    def __init__(self, model: Model, rounds: range, n_parallel: int) -> None:
        self.source = (model, rounds, n_parallel)
        self.n_parallel = n_parallel
        forest = model.forest.rounds(rounds.start * n_parallel, rounds.stop * n_parallel)
        self.model = dataclasses.replace(model, forest=forest)
        self._cache = weakref.WeakKeyDictionary[DMatrix, tuple[dict[str, Array], np.ndarray]]()

    def _native(self, settings: Settings) -> NativeBooster:
        return NativeBooster(self.model, settings["device"], settings.n_jobs)

    def margins(self, table: Table, base_margin: Array, settings: Settings) -> Array:
        """Return float64 margins of shape (n_rows, n_outputs), where the table lives."""
        if (rows := self.model.row_reader.read(table.values)) is not None:  # the quick way for a few rows
            table = Table(rows, None, self.model.schema.categories)
        return self._native(settings).predict_outputs(table, True, base_margin=base_margin)

    def cached_margins(self, matrix: DMatrix, features: FeatureInfo, settings: Settings) -> np.ndarray:
        """Return the `margins` of a matrix on the host. They stay in the cache, so they must not be changed."""
        info, margins = self._cache.get(matrix, (None, None))
        if margins is None or info is not matrix._info:
            margins = to_host(self.margins(matrix_table(matrix, features), matrix._info.get("base_margin"), settings))
            self._cache[matrix] = (matrix._info, margins)
        return margins

    def leaves(self, table: Table, settings: Settings, strict_shape: bool) -> np.ndarray:
        """Return each row's leaf in each tree, with the trees in XGBoost's order."""
        forest = self.model.forest
        n_rows = table.n_rows
        shape = (n_rows, forest.n_rounds // self.n_parallel, self.n_parallel, forest.trees_per_round)
        leaves = to_host(self._native(settings).apply(table)).reshape(shape)
        leaves = leaves.swapaxes(2, 3).astype(np.float32, order="C")
        if strict_shape:
            return leaves
        return leaves.reshape((n_rows,) if forest.n_trees == 1 else (n_rows, forest.n_trees))

    def shap_values(
        self, table: Table, base_margin: Array, settings: Settings, *, interactions: bool, approximate: bool
    ) -> np.ndarray:
        """Return float32 of shape (n_rows, n_outputs, n_features + 1), with the last axis twice for interactions."""
        booster = self._native(settings)
        n_columns = self.model.n_features + 1
        shape = (table.n_rows, self.model.forest.n_outputs, n_columns)
        if interactions and not approximate:
            values = to_host(booster.shap_interaction_values(table, base_margin=base_margin))
            return values.reshape(*shape, n_columns).astype(np.float32)
        values = to_host(booster.shap_values(table, base_margin=base_margin, approximate=approximate)).reshape(shape)
        if interactions:  # Saabas's values have none, so they go on the diagonal
            values = values[..., None] * np.eye(n_columns)
        return values.astype(np.float32)


def read_range(iteration_range: tuple[int, int], n_rounds: int) -> range:
    """Check an `iteration_range`, in which an end of 0 means the last round."""
    begin = int(iteration_range[0])
    end = int(iteration_range[1]) or n_rounds
    if not 0 <= begin <= end <= n_rounds:
        raise XGBoostError(f"Out of range for tree layers: {tuple(iteration_range)}, of {n_rounds} rounds.")
    return range(begin, end)


def matrix_table(matrix: DMatrix, features: FeatureInfo) -> Table:
    """Return a matrix's values with the booster's codes and number of columns."""
    return Table(matrix._aligned(features.categories, features.n_features), None)


def inplace_table(data: Array, missing: float, features: FeatureInfo, validate_features: bool) -> Table:
    """Read and check the input of `inplace_predict`, and return its values with the booster's codes."""
    if features.n_features == 1 and isinstance(data, np.ndarray) and data.ndim == 1:
        data = data[:, None]
    given = read_features(data, missing)
    if validate_features and given.names is not None:
        features.check_names(given.names)
    features.check_types(given.types, given.categories)
    if (width := given.values.shape[1]) != features.n_features:
        raise XGBoostError(
            f"Feature shape mismatch, expected: {features.n_features}, got {width}. X has {width} features, but the "
            f"model is expecting {features.n_features} features as input."
        )
    return Table(align(given.values, given.categories, features.categories, width), None)


def read_base_margin(base_margin: Array, n_rows: int) -> Array:
    """Return the `base_margin` of `inplace_predict` as float32 of shape (n_rows, n_outputs), or None."""
    if base_margin is None:
        return None
    values = read_numbers(base_margin, "base_margin")
    with as_xgboost_error(), device_of(values):
        return values.astype(np.float32).reshape(n_rows, -1)


def finish_outputs(outputs: Array, settings: Settings, *, is_margin: bool, strict_shape: bool = False) -> Array:
    """Turn float64 margins of shape (n_rows, n_outputs), which it overwrites, into float32 predictions or margins."""
    objective = settings.native_objective()
    with device_of(outputs):
        if not (is_margin or objective.predicts_margins):
            backend = backend_for(outputs, settings.n_jobs)
            with backend.active():
                objective.transform(outputs, backend)
            outputs = outputs.argmax(axis=1)[:, None] if objective.predicts_class else outputs
        return squeeze_outputs(namespace(outputs).ascontiguousarray(outputs, np.float32), strict_shape)


def squeeze_outputs(values: Array, strict_shape: bool) -> Array:
    """Drop the second axis, that of the outputs, if there is one output and the shape need not be strict."""
    return values[:, 0] if values.shape[1] == 1 and not strict_shape else values
