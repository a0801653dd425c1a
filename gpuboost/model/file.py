"""The model file, as docs/model-format.md describes it."""

import functools
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gpuboost.data.categories import Categories
from gpuboost.data.tables import MAX_FEATURES
from gpuboost.files import write_atomically
from gpuboost.model.fields import (
    decode_categories,
    decode_classes,
    decode_history,
    decode_reals,
    decode_sets,
    decode_vector,
    encode_categories,
    encode_classes,
    encode_history,
    encode_reals,
    encode_sets,
    require,
)
from gpuboost.model.forest import MAX_OUTPUTS, NODE, Forest
from gpuboost.objectives import make_objective
from gpuboost.params import MACHINE_PARAMS, check_params

FORMAT = "gpuboost"
VERSION = 1


@dataclass(frozen=True, eq=False)
class Model:
    """All that a file holds."""

    forest: Forest
    params: dict[str, Any]
    unset: list[str]  # the parameters that gpuboost chose
    n_features: int
    feature_names: list[str] | None
    classes: np.ndarray | None = None
    categories: Categories | None = None
    history: dict[str, Any] | None = None  # "evals", "best_iteration" and "best_score"

    @functools.cached_property
    def labels(self) -> Categories:
        """`categories`, with an entry for each feature even if none is categorical."""
        return self.categories or [None] * self.n_features


def write_model(model: Model, path: str | os.PathLike[str]) -> None:
    forest = model.forest
    nodes = {name: forest.nodes[name].tolist() for name in NODE.names or ()}
    nodes["threshold"] = encode_reals(forest.nodes["threshold"])
    document = {
        "format": FORMAT,
        "version": VERSION,
        "params": model.params,
        "unset": model.unset,
        "n_features": model.n_features,
        "feature_names": model.feature_names,
        "classes": None if model.classes is None else encode_classes(model.classes),
        "categories": encode_categories(model.labels),
        "history": None if model.history is None else encode_history(model.history),
        "intercept": forest.intercept.tolist(),
        "tree_sizes": np.diff(forest.offsets).tolist(),
        "sets": encode_sets(forest.sets),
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


def _decode(document: Any) -> Model:
    require(isinstance(document, dict) and document.get("format") == FORMAT, "it is not a gpuboost model")
    require(document["version"] == VERSION, f"it has version {document['version']!r}; upgrade gpuboost to read it")
    params, unset = check_params(document["params"]), document["unset"]
    require(params.keys().isdisjoint(MACHINE_PARAMS), "its params name a device or a thread count")
    require(isinstance(unset, list) and set(unset) <= document["params"].keys(), "unset names unknown parameters")
    n_features, names = document["n_features"], document["feature_names"]
    require(type(n_features) is int and 0 < n_features <= MAX_FEATURES, "n_features is out of range")
    if names is not None:
        require(isinstance(names, list) and all(isinstance(name, str) for name in names), "a name is not text")
        require(len(names) == len(set(names)) == n_features, "feature_names does not name each feature once")

    categories = decode_categories(document["categories"], n_features)
    forest = _decode_forest(document, n_features)
    _check_sets(forest, categories)
    n_outputs = len(forest.intercept)
    is_softmax = make_objective(params).is_softmax
    require(0 < n_outputs <= MAX_OUTPUTS, "intercept has the wrong length")
    require(not is_softmax or n_outputs == params["num_class"], "intercept has the wrong length")
    require(forest.n_trees % n_outputs == 0, "its last round is incomplete")
    classes = None if document["classes"] is None else decode_classes(document["classes"])
    if classes is not None:
        is_multi_label = not is_softmax and classes.tolist() == [0, 1]
        require(is_multi_label or classes.shape == (max(n_outputs, 2),), "classes does not match the intercept")
    history = None if document["history"] is None else decode_history(document["history"])
    params = dict.fromkeys(document["params"]) | params
    return Model(forest, params, unset, n_features, names, classes, categories, history)


def _decode_forest(document: dict[str, Any], n_features: int) -> Forest:
    """Kernels trust the trees, so everything that they rely on is checked here."""
    lists, sizes = dict(document["nodes"]), decode_vector(document["tree_sizes"], np.int32, "tree_sizes")
    lists["threshold"] = decode_reals(lists["threshold"], "threshold")
    offsets = np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])
    columns = {name: decode_vector(lists[name], NODE[name], name) for name in NODE.names or ()}
    is_whole = (sizes > 0).all() and all(len(column) == offsets[-1] for column in columns.values())
    require(is_whole, "tree_sizes does not match the nodes")
    nodes = np.rec.fromarrays(list(columns.values()), dtype=NODE).view(NODE, np.ndarray)
    intercept = decode_vector(document["intercept"], np.float64, "intercept")
    forest = Forest(nodes, offsets, intercept, decode_sets(document["sets"]))

    is_split = nodes["left"] != -1
    root = offsets[forest.tree_of_node]
    splits_before = np.concatenate([[0], np.cumsum(is_split)])
    in_order = nodes["left"] == 2 * (splits_before[:-1] - splits_before[root]) + 1
    points_down = root + nodes["left"] > np.arange(len(nodes))
    is_full = sizes == 2 * np.diff(splits_before[offsets]) + 1
    require((in_order & points_down)[is_split].all() and is_full.all(), "a tree's children are out of order or range")
    in_range = np.where(is_split, (nodes["feature"] >= 0) & (nodes["feature"] < n_features), nodes["feature"] == -1)
    require(in_range.all(), "a feature is out of range")
    require(np.isin(nodes["default_left"], (0, 1)).all(), "default_left is neither 0 nor 1")
    require(forest.is_finite and not np.isnan(nodes["threshold"]).any(), "a number is not finite")
    return forest


def _check_sets(forest: Forest, categories: Categories | None) -> None:
    """A kernel reads the bit of any code that the split's feature can have."""
    splits = forest.nodes[forest.nodes["left"] != -1]
    indices = splits["set"]
    require((forest.nodes["set"][forest.nodes["left"] == -1] == -1).all(), "a leaf has a set")
    require(((indices >= -1) & (indices < len(forest.sets))).all(), "a set is out of range")
    held = np.array([*(len(chosen.bits) for chosen in forest.sets), -1])[indices]
    sizes = [-1 if labels is None else -(-len(labels) // 8) for labels in categories or []]
    needed = np.array(sizes)[splits["feature"]] if sizes else -1
    require((held == needed).all(), "a split's set does not match its feature's categories")
