"""The model file, as docs/model-format.md describes it."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gpuboost.files import write_atomically
from gpuboost.model.forest import NODE, Forest
from gpuboost.objectives import make_objective
from gpuboost.params import MACHINE_PARAMS, check_params

FORMAT = "gpuboost"
VERSION = 1
INFINITIES = {"inf": np.inf, "-inf": -np.inf}  # JSON has no number for them


@dataclass(frozen=True, eq=False)
class Model:
    """All that a file holds."""

    forest: Forest
    params: dict[str, Any]
    unset: list[str]  # the parameters that gpuboost chose
    n_features: int
    feature_names: list[str] | None
    classes: np.ndarray | None = None


def write_model(model: Model, path: str | os.PathLike[str]) -> None:
    forest = model.forest
    nodes = {name: forest.nodes[name].tolist() for name in NODE.names or ()}
    for text, infinity in INFINITIES.items():
        for index in np.flatnonzero(forest.nodes["threshold"] == infinity):
            nodes["threshold"][index] = text
    document = {
        "format": FORMAT,
        "version": VERSION,
        "params": model.params,
        "unset": model.unset,
        "n_features": model.n_features,
        "feature_names": model.feature_names,
        "classes": None if model.classes is None else _encode_classes(model.classes),
        "intercept": forest.intercept.tolist(),
        "tree_sizes": np.diff(forest.offsets).tolist(),
        "nodes": nodes,
    }
    write_atomically(path, json.dumps(document, allow_nan=False, separators=(",", ":")).encode("ascii"))


def read_model(path: str | os.PathLike[str]) -> Model:
    content = Path(path).read_bytes()
    try:
        return _decode(json.loads(content))
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"Cannot read the model file {os.fspath(path)!r}: {cause}") from error


def _require(condition: Any, complaint: str) -> None:
    if not condition:
        raise ValueError(complaint)


def _vector(values: Any, dtype: Any, name: str) -> np.ndarray:
    kinds = {int} if np.dtype(dtype).kind == "i" else {int, float}
    _require(isinstance(values, list) and set(map(type, values)) <= kinds, f"{name} is not a list of numbers")
    return np.array(values, dtype)


def _decode(document: Any) -> Model:
    _require(isinstance(document, dict) and document.get("format") == FORMAT, "it is not a gpuboost model")
    _require(document["version"] == VERSION, f"it has version {document['version']!r}; upgrade gpuboost to read it")
    params, unset = check_params(document["params"]), document["unset"]
    _require(params.keys().isdisjoint(MACHINE_PARAMS), "its params name a device or a thread count")
    _require(isinstance(unset, list) and set(unset) <= document["params"].keys(), "unset names unknown parameters")
    n_features, names = document["n_features"], document["feature_names"]
    _require(type(n_features) is int and 0 < n_features < 2**30, "n_features is out of range")
    if names is not None:
        _require(isinstance(names, list) and all(isinstance(name, str) for name in names), "a name is not text")
        _require(len(names) == len(set(names)) == n_features, "feature_names does not name each feature once")

    forest = _decode_forest(document, n_features)
    objective = make_objective(params)
    n_outputs = len(forest.intercept)
    _require(n_outputs == (params["num_class"] if objective.is_softmax else 1), "intercept has the wrong length")
    _require(forest.n_trees % n_outputs == 0, "its last round is incomplete")
    classes = None if document["classes"] is None else _decode_classes(document["classes"])
    if classes is not None:
        _require(objective.is_classifier and classes.shape == (max(n_outputs, 2),), "classes has the wrong length")
    return Model(forest, dict.fromkeys(document["params"]) | params, unset, n_features, names, classes)


def _decode_forest(document: dict[str, Any], n_features: int) -> Forest:
    """Kernels trust the trees, so everything that they rely on is checked here."""
    lists, sizes = dict(document["nodes"]), _vector(document["tree_sizes"], np.int32, "tree_sizes")
    lists["threshold"] = [INFINITIES.get(value, value) for value in lists["threshold"]]
    offsets = np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])
    columns = {name: _vector(lists[name], NODE[name], name) for name in NODE.names or ()}
    is_whole = (sizes > 0).all() and all(len(column) == offsets[-1] for column in columns.values())
    _require(is_whole, "tree_sizes does not match the nodes")
    nodes = np.rec.fromarrays(list(columns.values()), dtype=NODE).view(NODE, np.ndarray)
    forest = Forest(nodes, offsets, _vector(document["intercept"], np.float64, "intercept"))

    is_split = nodes["left"] != -1
    root = offsets[forest.tree_of_node]
    splits_before = np.concatenate([[0], np.cumsum(is_split)])
    in_order = nodes["left"] == 2 * (splits_before[:-1] - splits_before[root]) + 1
    points_down = root + nodes["left"] > np.arange(len(nodes))
    is_full = sizes == 2 * np.diff(splits_before[offsets]) + 1
    _require((in_order & points_down)[is_split].all() and is_full.all(), "a tree's children are out of order or range")
    in_range = np.where(is_split, (nodes["feature"] >= 0) & (nodes["feature"] < n_features), nodes["feature"] == -1)
    _require(in_range.all(), "a feature is out of range")
    _require(np.isin(nodes["default_left"], (0, 1)).all(), "default_left is neither 0 nor 1")
    _require(forest.is_finite and not np.isnan(nodes["threshold"]).any(), "a number is not finite")
    return forest


def _encode_classes(classes: np.ndarray) -> dict[str, Any]:
    kind = classes.dtype.kind
    if kind == "O":
        values = [label.item() if isinstance(label, np.generic) else label for label in classes]
        if not all(isinstance(label, str | int | float) for label in values):
            raise TypeError(f"Classes such as {values[0]!r} cannot be saved. Use text, numbers or NumPy times.")
    elif kind == "S":
        values = np.char.decode(classes, "latin-1").tolist()
    else:
        values = (classes.astype(np.int64) if kind in "mM" else classes).tolist()
    return {"dtype": kind if kind in "OSU" else classes.dtype.name, "values": values}


def _decode_classes(encoded: dict[str, Any]) -> np.ndarray:
    name, values = encoded["dtype"], encoded["values"]
    _require(all(isinstance(label, str | int | float) for label in values), "a class is neither text nor a number")
    _require(name in ("O", "S", "U") or np.dtype(name).kind in "biufmM", "classes has an unknown dtype")
    return np.char.encode(np.array(values, "U"), "latin-1") if name == "S" else np.array(values, name)
