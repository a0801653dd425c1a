"""The graph's outputs: a prediction, or a classifier's label and probabilities."""

import numpy as np

from gpuboost.formulas.elementary import exp64, sigmoid
from gpuboost.model.model import Model
from gpuboost.objectives.quantiles import Quantiles
from gpuboost.onnx_format.graph import Graph, check_text

FLOAT64 = np.dtype(np.float64)
INT64 = np.dtype(np.int64)


def add_prediction(graph: Graph, model: Model, margins: str) -> None:
    """Add the output "prediction", with the values and the shape of `Booster.predict`."""
    objective = model.objective
    n_outputs = model.forest.n_outputs
    if objective.predicts_margins:
        prediction = margins
    elif isinstance(objective, Quantiles):
        prediction = _sort_quantiles(graph, margins, objective.settings)
    elif objective.inverse_link is exp64:
        prediction = graph.add("Exp", margins)
    elif objective.inverse_link is sigmoid:
        prediction = _sigmoid(graph, margins)
    else:
        raise ValueError(f"The link of the objective {objective.name} cannot be exported to ONNX.")
    if n_outputs == 1:
        graph.add_output("prediction", graph.column_of(prediction, 0), FLOAT64)
    else:
        graph.add_output("prediction", prediction, FLOAT64, (n_outputs,))


def add_classes(graph: Graph, model: Model, margins: str) -> None:
    """Add the outputs "label" and "probabilities", which are a classifier's `predict` and `predict_proba`."""
    n_outputs = model.forest.n_outputs
    if model.is_multi_label:
        is_positive = graph.add("Greater", margins, np.array(0.0))
        graph.add_output("label", graph.cast(is_positive, np.int64), INT64, (n_outputs,))
        graph.add_output("probabilities", _sigmoid(graph, margins), FLOAT64, (n_outputs,))
        return
    if n_outputs == 1:  # the sigmoid is the softmax of 0 and the margin
        margins = graph.add("Mul", margins, np.array([0.0, 1.0]))
    n_classes = max(n_outputs, 2)
    classes = np.arange(n_classes, dtype=np.int64) if model.classes is None else _as_tensor(model.classes)
    likeliest = graph.add("ArgMax", margins, axis=1, keepdims=0)
    graph.add_output("label", graph.add("Gather", classes, likeliest), classes.dtype)
    probabilities = _sigmoid(graph, margins) if model.is_one_versus_all else graph.add("Softmax", margins, axis=1)
    graph.add_output("probabilities", probabilities, FLOAT64, (n_classes,))


def _sigmoid(graph: Graph, margins: str) -> str:
    """Add 1 / (1 + exp(-margin)). ONNX Runtime's Sigmoid rounds very small probabilities to 0."""
    odds_against = graph.add("Exp", graph.add("Neg", margins))
    return graph.add("Reciprocal", graph.add("Add", odds_against, np.array(1.0)))


def _sort_quantiles(graph: Graph, margins: str, alphas: tuple[float, ...]) -> str:
    """Uncross each row's quantiles: the k-th lowest value goes to the k-th lowest alpha."""
    ascending = graph.add("TopK", margins, np.array([len(alphas)], np.int64), n_results=2, axis=1, largest=0)
    places = np.argsort(np.argsort(alphas, kind="stable"))
    return graph.add("Gather", ascending, places.astype(np.int64), axis=1)


def _as_tensor(classes: np.ndarray) -> np.ndarray:
    """Return the classes in a type that ONNX has: booleans, integers, floats, or an object array of text."""
    listed = classes.tolist()
    if all(isinstance(value, str) for value in listed):
        check_text(listed, "the class")
        return np.array(listed, object)
    tensor = np.array(listed) if classes.dtype == object else classes
    if tensor.dtype.kind not in "biuf" or tensor.dtype.itemsize > 8 or tensor.tolist() != listed:
        raise ValueError(f"ONNX has no type for classes such as {classes[-1]!r}. Fit on numbers or text.")
    return tensor
