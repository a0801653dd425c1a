"""Labelled rows, read as a fitted model read its own."""

from typing import Any

from gpuboost.data.classes import encode_known
from gpuboost.data.eval_set import EvalSet, name_eval_sets
from gpuboost.data.input.row_values import read_column
from gpuboost.data.input.tables import read_table
from gpuboost.model.model import Model
from gpuboost.utils.errors import blaming


def encode_rows(model: Model, rows: EvalSet) -> EvalSet:
    """X becomes a `Table` with the model's columns and category codes, and class labels become their indices."""
    table = read_table(rows.X, model.schema)
    table.check_width(model.n_features, "the model")
    table.check_trainable()
    y = rows.y if model.classes is None else encode_known(read_column(rows.y, "y", table.n_rows), model.classes)
    return rows._replace(X=read_table(table, categories=model.categories), y=y)


def encode_eval_sets(model: Model, eval_set: Any) -> dict[str, EvalSet]:
    sets = name_eval_sets(eval_set)
    for name, rows in sets.items():
        with blaming(f"the eval_set {name}"):
            sets[name] = encode_rows(model, rows)
    return sets
