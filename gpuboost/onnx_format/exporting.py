"""A model as an `onnx.ModelProto`."""

import os
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import EncodeError

from gpuboost.model.model import Model
from gpuboost.onnx_format.graph import Graph
from gpuboost.onnx_format.inputs import add_features, check_names
from gpuboost.onnx_format.outputs import add_classes, add_prediction
from gpuboost.onnx_format.sets import state_conditions
from gpuboost.onnx_format.trees import add_trees
from gpuboost.utils.files import write_atomically

MAX_BYTES = onnx.checker.MAXIMUM_PROTOBUF


def to_onnx(
    model: Model,
    path: str | os.PathLike[str] | None = None,
    dtype: Any = "float64",
    base_margin: bool = False,
    as_classifier: bool = False,
) -> onnx.ModelProto:
    """Build the graph, and write it to `path` if there is one. `Booster.to_onnx` describes the arguments.

    `as_classifier` reads the margins as log odds, for a model that has a custom objective and records no classes.
    """
    if dtype not in ("float32", "float64", np.float32, np.float64, float):
        raise ValueError(f"dtype must be 'float64' or 'float32', not {dtype!r}.")
    forest = model.forest
    names = model.schema.inputs.shown_names
    check_names(names)
    graph = Graph(names)
    used = np.flatnonzero(np.bincount(forest.nodes["feature"][forest.nodes["left"] >= 0]))
    if not len(used):  # some column must tell the number of rows
        used = np.array([0])
    conditions = state_conditions(forest, model.categories, used)
    features = add_features(graph, model.schema, np.dtype(dtype), used, conditions.lookups)
    margins = add_trees(graph, forest, conditions, features)
    if base_margin:
        margins = graph.add("Add", margins, _add_base_margin(graph, forest.n_outputs))
    if not base_margin or model.adds_intercept:
        margins = graph.add("Add", margins, forest.intercept)
    if as_classifier or model.objective.is_classifier or model.classes is not None:
        add_classes(graph, model, margins)
    else:
        add_prediction(graph, model, margins)

    content = _serialize(graph.proto)
    if path is not None:
        write_atomically(path, content)
    return graph.proto


def _add_base_margin(graph: Graph, n_outputs: int) -> str:
    """Add an input in the shape that `predict` takes, and return it as (n_rows, n_outputs)."""
    name = graph.new_name("base_margin")
    dtype = np.dtype(np.float64)
    if n_outputs == 1:
        return graph.as_column(graph.add_input(name, dtype))
    return graph.add_input(name, dtype, (n_outputs,))


def _serialize(proto: onnx.ModelProto) -> bytes:
    """Return the file's bytes. This is also the quickest way to learn their number."""
    too_large = "The model needs more than the 2 GiB that an ONNX file can hold. Fit fewer or smaller trees."
    try:
        content = proto.SerializeToString()
    except EncodeError as error:
        raise ValueError(too_large) from error
    if len(content) > MAX_BYTES:
        raise ValueError(too_large)
    return content
