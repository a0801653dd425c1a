"""Put SHAP values and their rows into a `shap.Explanation`, which the package shap plots."""

from typing import Any, Self

import numpy as np

from gpuboost.backends.sparse_matrix import take_columns
from gpuboost.data.derived.widening import widen
from gpuboost.data.input.schema import Schema
from gpuboost.data.input.tables import Table
from gpuboost.data.input.times import NUMBER, as_time, time_text
from gpuboost.model.model import Model
from gpuboost.utils.arrays import Array, beside, device_of, to_host

try:
    import shap
except ImportError as error:
    raise ImportError("explain needs the package shap. Install it, or use shap_values for plain arrays.") from error


class TimeText(str):
    """A time as text, which shap's plots print. `float` gives its microseconds, which they colour and order it by."""

    microseconds: float

    @classmethod
    def from_microseconds(cls, microseconds: float, kind: str) -> Self:
        text = cls(time_text(as_time(microseconds, kind)))
        text.microseconds = microseconds
        return text

    def __float__(self) -> float:
        return self.microseconds


def make_explanation(model: Model, table: Table, shap_values: Array) -> shap.Explanation:
    """Arrange SHAP values as shap does, with the outputs on the last axis and the bias apart.

    Parameters
    ----------
    model : Model
    table : Table
        The user's columns, still with their own categories, so that those unknown to the model keep their text.
    shap_values : array of shape (n_rows, n_features + 1) or (n_rows, n_outputs, n_features + 1)
    """
    values = to_host(shap_values)
    schema = model.schema
    rows = _readable_rows(table, table.schema, range(schema.n_inputs))
    if schema.derived:
        rows = np.hstack([rows, _readable_rows(widen(table, schema), schema, range(schema.n_inputs, model.n_features))])
    return shap.Explanation(
        np.moveaxis(values[..., :-1], -1, 1),
        base_values=values[..., -1],
        data=rows,
        feature_names=model.names,
        output_names=_output_keys(model) if values.ndim == 3 else None,
    )


def _output_keys(model: Model) -> list[str]:
    """Return the text that picks each of several outputs: its class, its quantile or its index."""
    keys: Any = range(model.forest.n_outputs)
    if model.classes is not None and not model.is_multi_label:
        keys = model.classes.tolist()
    elif model.params["objective"] == "reg:quantileerror":
        keys = [f"{alpha:g}" for alpha in model.params["quantile_alpha"]]
    return [str(key) for key in keys]


def _readable_rows(table: Table, schema: Schema, features: range) -> np.ndarray:
    """Return a dense copy of some columns on the host: float64, or objects if any holds categories or times."""
    with device_of(table.location):
        numbers = to_host(take_columns(table.values, beside(np.array(features), table.location))).astype(np.float64)
    text_features = [
        feature for feature in features if schema.categories[feature] is not None or schema.kind(feature) != NUMBER
    ]
    rows = numbers.astype(object) if text_features else numbers
    for feature in text_features:
        column = features.index(feature)
        is_present = ~np.isnan(numbers[:, column])
        distinct, places = np.unique(numbers[is_present, column], return_inverse=True)
        if (categories := schema.categories[feature]) is None:
            texts: list[str] = [TimeText.from_microseconds(value, schema.kind(feature)) for value in distinct.tolist()]
        else:
            shown = schema.show(feature, categories[distinct.astype(np.intp)])
            texts = list(map(str if schema.kind(feature) == NUMBER else time_text, shown))
        rows[is_present, column] = np.array(texts, object)[places]
        rows[~is_present, column] = "nan"  # shap's scatter plot sorts a column, which it cannot if types are mixed
    return rows
