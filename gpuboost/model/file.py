"""Writes and reads the JSON model file, which docs/reference/model-format.md describes.

A file may come from anywhere and kernels trust the trees, so reading checks everything that they rely on.
"""

import codecs
import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gpuboost.data.input.categories import Categories
from gpuboost.model.fields import (
    decode_classes,
    decode_history,
    decode_matrix,
    decode_reals,
    decode_sets,
    decode_vector,
    encode_classes,
    encode_history,
    encode_matrix,
    encode_reals,
    encode_sets,
    require,
)
from gpuboost.model.model import Model
from gpuboost.model.schema_fields import decode_schema, encode_schema
from gpuboost.params import MACHINE_PARAMS, check_params
from gpuboost.trees.forest import MAX_OUTPUTS, NODE, Forest
from gpuboost.utils.arrays import ceil_div
from gpuboost.utils.files import write_atomically

FORMAT = "gpuboost"
VERSION = 2
VECTOR_VERSION = 3  # only models with vector leaves have it, so earlier releases still read the others
LONGEST_CAUSE = 500  # it may quote any amount of the file
FOREIGN = "it is not a gpuboost model"


def write_model(model: Model, path: str | os.PathLike[str]) -> None:
    """Save a model, replacing the file atomically."""
    forest = model.forest
    nodes = {name: forest.nodes[name].tolist() for name in NODE.names or ()}
    nodes["threshold"] = encode_reals(forest.nodes["threshold"])
    document = {
        "format": FORMAT,
        "version": VERSION,
        "params": model.params,
        "unset": model.unset,
        **encode_schema(model.schema),
        "classes": None if model.classes is None else encode_classes(model.classes),
        "history": None if model.history is None else encode_history(model.history),
        "is_checkpoint": model.is_checkpoint,
        "intercept": forest.intercept.tolist(),
        "tree_sizes": np.diff(forest.offsets).tolist(),
        "sets": encode_sets(forest.sets),
        "nodes": nodes,
    }
    if forest.leaf_vectors is not None:
        del nodes["value"]
        document |= {"version": VECTOR_VERSION, "leaf_vectors": encode_matrix(forest.leaf_vectors)}
    write_atomically(path, json.dumps(document, allow_nan=False, separators=(",", ":")).encode("ascii"))


def read_model(path: str | os.PathLike[str]) -> Model:
    """Load and check a model. A damaged or foreign file raises `ValueError`."""
    with explaining_damage(f"the model file {os.fspath(path)!r}"):
        return _decode(_parse(Path(path)))


@contextlib.contextmanager
def explaining_damage(source: str) -> Iterator[None]:
    """Turn whatever a damaged document raises into one `ValueError`."""
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:LONGEST_CAUSE]
        raise ValueError(f"Cannot read {source}: {cause}") from error


def _parse(path: Path) -> dict[str, Any]:
    """Parse the file as JSON. A foreign file may be huge, so cheap signs of one are looked for first."""
    with path.open("rb") as file:
        start = file.peek().removeprefix(codecs.BOM_UTF8).lstrip()
        require(start, "it is empty")
        require(start.startswith(b"{"), FOREIGN)
        content = file.read()
    require(FORMAT.encode() in content, FOREIGN)
    try:
        return json.loads(content)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is truncated or corrupt: {error}") from error


def _decode(document: dict[str, Any]) -> Model:
    """Build a checked model from a parsed file of any supported version."""
    require(document.get("format") == FORMAT, FOREIGN)
    version = document["version"]
    require(type(version) is int and version > 0, "its version is not a positive integer")
    require(version <= VECTOR_VERSION, f"it has version {version}; upgrade gpuboost to read it")
    params, unset = check_params(document["params"]), document["unset"]
    require(params.keys().isdisjoint(MACHINE_PARAMS), "its params name a device or a thread count")
    require(isinstance(unset, list) and set(unset) <= document["params"].keys(), "unset names unknown parameters")
    schema, forest = decode_schema(document, version), _decode_forest(document, version == VECTOR_VERSION)
    classes = None if document["classes"] is None else decode_classes(document["classes"])
    history = None if document["history"] is None else decode_history(document["history"])
    params = dict.fromkeys(document["params"]) | params
    is_checkpoint = document.get("is_checkpoint", False)
    require(isinstance(is_checkpoint, bool), "is_checkpoint is neither true nor false")
    model = Model(forest, params, unset, schema, classes, history, is_checkpoint)
    check_model(model)
    return model


def check_model(model: Model) -> None:
    """Raise `ValueError` unless a model that came from outside is safe to use."""
    names, n_features = model.schema.names, model.n_features
    if names is not None:
        require(len(names) == len(set(names)) == n_features, "feature_names does not name each feature once")
    _check_trees(model.forest, n_features)
    _check_sets(model.forest, model.categories)
    _check_outputs(model)
    _check_rounds(model)


def _check_outputs(model: Model) -> None:
    """Check that the objective, its parameters and the classes agree with the number of outputs."""
    params, n_outputs = model.params, model.forest.n_outputs
    require(params["objective"] is not None, "its params name no objective")
    objective, is_custom = model.objective, params["objective"] == "custom"
    require(0 < n_outputs <= MAX_OUTPUTS, "intercept has the wrong length")
    if objective.is_softmax or params["num_class"] is not None:
        require(objective.is_softmax or is_custom, "num_class does not go with its objective")
        require(n_outputs == params["num_class"], "num_class does not match the intercept")
    require(len(objective.settings) in (1, n_outputs), "quantile_alpha does not match the intercept")
    require(np.size(params["base_score"]) in (1, n_outputs), "base_score does not match the intercept")
    if model.classes is not None:
        require(objective.is_classifier or is_custom, "it has classes, but its objective does not classify")
        is_multi_label = params["num_class"] is None and model.classes.tolist() == [0, 1]
        is_matched = len(model.classes) == (params["num_class"] or 2) and n_outputs == (params["num_class"] or 1)
        require(is_multi_label or is_matched, "classes does not match the intercept")


def _check_rounds(model: Model) -> None:
    """Check that the trees make whole rounds, and that `n_estimators` and `best_iteration` agree with them."""
    forest, planned = model.forest, model.params["n_estimators"]
    require(forest.n_trees % forest.trees_per_round == 0, "its last round is incomplete")
    require(planned is not None and forest.n_rounds <= planned, "it has more rounds than n_estimators")
    best = (model.history or {}).get("best_iteration")
    require(best is None or best < forest.n_rounds, "best_iteration is not one of its rounds")


def _decode_forest(document: dict[str, Any], has_vector_leaves: bool) -> Forest:
    """Build the forest from the file's columns of node fields."""
    lists = dict(document["nodes"])
    sizes = decode_vector(document["tree_sizes"], np.int32, "tree_sizes")
    lists["threshold"] = decode_reals(lists["threshold"], "threshold")
    if has_vector_leaves:
        lists["value"] = [0] * len(lists["threshold"])
    offsets = np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])
    columns = {name: decode_vector(lists[name], NODE[name], name) for name in NODE.names or ()}
    is_whole = (sizes > 0).all() and all(len(column) == offsets[-1] for column in columns.values())
    require(is_whole, "tree_sizes does not match the nodes")
    nodes = np.rec.fromarrays(list(columns.values()), dtype=NODE).view(NODE, np.ndarray)
    intercept = decode_vector(document["intercept"], np.float64, "intercept")
    shape = int((nodes["left"] == -1).sum()), len(intercept)
    vectors = decode_matrix(document["leaf_vectors"], shape, "leaf_vectors") if has_vector_leaves else None
    return Forest(nodes, offsets, intercept, decode_sets(document["sets"]), leaf_vectors=vectors)


def _check_trees(forest: Forest, n_features: int) -> None:
    """Check that each tree is a full binary tree in breadth-first order, with valid features and finite numbers."""
    nodes, offsets, sizes = forest.nodes, forest.offsets, np.diff(forest.offsets)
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
    require(has_finite_sums(forest), "its values could add up to infinity")


def has_finite_sums(forest: Forest) -> bool:
    """Return whether the intercept plus each tree's largest value is finite, so that no margin can overflow."""
    vectors = forest.leaf_vectors
    if vectors is None:
        largest = np.maximum.reduceat(np.abs(forest.nodes["value"]), forest.offsets[:-1])
    else:
        sizes = np.maximum(vectors.max(axis=1, initial=0), -vectors.min(axis=1, initial=0))
        largest = np.maximum.reduceat(sizes, forest.leaf_offsets[:-1])
    with np.errstate(over="ignore"):
        return bool(np.isfinite(np.abs(forest.intercept).max(initial=0) + largest.sum()))


def _check_sets(forest: Forest, categories: Categories) -> None:
    """Check that each split's set has a bit for every category of its feature, since a kernel may read any."""
    splits = forest.nodes[forest.nodes["left"] != -1]
    indices = splits["set"]
    require((forest.nodes["set"][forest.nodes["left"] == -1] == -1).all(), "a leaf has a set")
    require(((indices >= -1) & (indices < len(forest.sets))).all(), "a set is out of range")
    held = np.array([*(len(chosen.bits) for chosen in forest.sets), -1])[indices]
    sizes = [-1 if known is None else ceil_div(len(known), 8) for known in categories]
    needed = np.array(sizes)[splits["feature"]]
    require((held == needed).all(), "a split's set does not match its feature's categories")
