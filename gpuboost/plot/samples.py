"""Sample as many rows as a picture can show, and compute their SHAP values."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.sparse_matrix import take_columns
from gpuboost.booster import Booster
from gpuboost.data.derived.widening import widen
from gpuboost.data.input.schema import Schema
from gpuboost.data.input.tables import Table, read_table
from gpuboost.utils.arrays import beside, device_of, to_host


class ShapSample(NamedTuple):
    """Some rows and their SHAP values, on the host, for the features that the model uses."""

    features: np.ndarray
    rows: np.ndarray  # float64 (n_rows, len(features)): numbers and category codes
    values: np.ndarray  # float64 (n_rows, n_outputs, len(features))

    @property
    def sizes(self) -> np.ndarray:
        """The mean |SHAP value|: (n_outputs, len(features))."""
        return np.abs(self.values).mean(axis=0)


def sample_rows(booster: Booster, X: Any, max_rows: int, weights: np.ndarray | None = None) -> Table:
    """Return all of X or a fixed sample, with the model's category codes and derived features.

    With unequal weights, `max_rows` rows are drawn with replacement, in proportion to them.
    """
    table = read_table(X, booster.model.schema)
    rng = np.random.default_rng(0)
    table.check_width(booster.n_features, "the model")
    table.check_trainable()
    if weights is not None and weights.min() < weights.max():
        rows = rng.choice(table.n_rows, max_rows, p=weights / weights.sum())
    else:
        rows = rng.choice(table.n_rows, min(max_rows, table.n_rows), replace=False)
    with device_of(table.location):
        table = replace(table, values=table.values[beside(rows, table.location)])
    return widen(table, booster.model.schema)


def explain_sample(booster: Booster, rows: Table) -> ShapSample:
    """Compute SHAP values for the features in use only, since a wide model's are mostly zeros for the others."""
    forest, features = booster.model.forest.narrowed(0)  # a model needs a feature
    categories = [booster.model.categories[feature] for feature in features]
    model = replace(booster.model, forest=forest, schema=Schema(None, categories))
    with device_of(rows.location):
        columns = take_columns(rows.values, beside(features, rows.location))
        values = to_host(Booster(model, booster.device, booster.n_jobs).shap_values(Table(columns, None, categories)))
    values = values.reshape(rows.n_rows, forest.n_outputs, -1)[:, :, :-1]
    return ShapSample(features, to_host(columns).astype(np.float64), values)
