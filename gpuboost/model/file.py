"""Writes and reads the model file, as JSON or in its binary form, which docs/reference/model-format.md describes.

A file may come from anywhere and kernels trust the trees, so reading checks everything that they rely on.
"""

import codecs
import contextlib
import dataclasses
import io
import itertools
import json
import math
import os
import struct
from collections.abc import Iterator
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
from gpuboost.model.json_arrays import parse_with_arrays
from gpuboost.model.model import Model
from gpuboost.model.schema_fields import decode_schema, encode_schema
from gpuboost.params import FIELDS, MACHINE_PARAMS, check_params
from gpuboost.trees.forest import MAX_OUTPUTS, NODE, Forest, join_forests
from gpuboost.utils.arrays import ceil_div

FORMAT = "gpuboost"
VERSION = 2
VECTOR_VERSION = 3  # only for models with vector leaves
DERIVED_VERSION = 4  # only for models with derived features
LONGEST_CAUSE = 500  # it may quote any amount of the file
FOREIGN = "it is not a gpuboost model"

BINARY_SUFFIX = ".gpuboost"
# The binary form is this line, the document on one line, and then the arrays that the document leaves out.
BINARY_START = b"gpuboost binary\n"
# A checkpoint's log is this line, the length of its finished records, and then each record after its own length.
LOG_START = b"gpuboost rounds\n"
LENGTH = struct.Struct("<Q")
CUT_SHORT = "it is truncated or corrupt: its size does not fit its records"
LATE_PARAMS = ("effort", "multi_strategy", "n_thresholds", "margin_scale")  # the first files had none of these
STORED_NODE = NODE.newbyteorder("<")
NODE_LISTS = {name: np.int64 if NODE[name].kind == "i" else np.float64 for name in NODE.names or ()}
LARGE_JSON = 1 << 22  # bytes; a smaller file is read with no import but NumPy
BLOCK_NODES = 1 << 14  # to work on at a time, so that they stay in the cache from one array operation to the next


def write_model(model: Model, path: str | os.PathLike[str]) -> None:
    """Save a model in the form that the path's suffix names, replacing the file atomically."""
    from gpuboost.utils.files import write_atomically  # its own imports would slow a process that only reads

    document = describe_model(model)
    if os.fspath(path).endswith(BINARY_SUFFIX):
        write_atomically(path, as_binary(document, model.forest, BINARY_START))
    else:
        write_atomically(path, b"".join(_encode_json(document, model.forest)))


def describe_model(model: Model) -> dict[str, Any]:
    """Return a model's document, without the nodes and the leaves' vectors."""
    forest = model.forest
    params, unset = _without_late_defaults(model)
    document = {
        "format": FORMAT,
        "version": VECTOR_VERSION if forest.has_vector_leaves else VERSION,
        "params": params,
        "unset": unset,
        **encode_schema(model.schema),
        "classes": None if model.classes is None else encode_classes(model.classes),
        **describe_rounds(model),
    }
    if model.schema.derived:
        document |= {"version": DERIVED_VERSION, "has_vector_leaves": forest.has_vector_leaves}
    if model.search is not None:
        document["search"] = model.search
    return document


def describe_rounds(model: Model) -> dict[str, Any]:
    """Return the keys of a document that tell of the rounds, and not of the fit's settings or the table."""
    forest = model.forest
    return {
        "history": None if model.history is None else encode_history(model.history),
        "is_checkpoint": model.is_checkpoint,
        "intercept": forest.intercept.tolist(),
        "tree_sizes": np.diff(forest.offsets).tolist(),
        "sets": encode_sets(forest.sets),
    }


def as_binary(document: dict[str, Any], forest: Forest, start: bytes = b"") -> bytes:
    """Return `start`, the document on one line, and the forest's arrays."""
    arrays = [np.ascontiguousarray(forest.nodes, STORED_NODE)]
    if forest.leaf_vectors is not None:
        arrays.append(np.ascontiguousarray(forest.leaf_vectors, "<f8"))
    return b"".join([start, _as_json(document), b"\n", *(array.tobytes() for array in arrays)])


def _without_late_defaults(model: Model) -> tuple[dict[str, Any], list[str]]:
    """Return `params` and `unset` for a file, which omits those of `LATE_PARAMS` that were left at their defaults."""
    omitted = {name for name in LATE_PARAMS if name in model.unset and model.params[name] == FIELDS[name].default}
    params = {name: value for name, value in model.params.items() if name not in omitted}
    return params, [name for name in model.unset if name not in omitted]


def _as_json(value: Any) -> bytes:
    return json.dumps(value, allow_nan=False, separators=(",", ":")).encode("ascii")


def _encode_json(document: dict[str, Any], forest: Forest) -> Iterator[bytes]:
    """Yield the pieces of a JSON file: the document, then the nodes, and the leaves' vectors if there are any."""
    from gpuboost.model.json_numbers import encode_list  # a process that only reads need not build its tables

    yield _as_json(document).removesuffix(b"}")
    for index, name in enumerate(name for name in NODE_LISTS if name != "value" or not forest.has_vector_leaves):
        yield (b',"%b":' if index else b',"nodes":{"%b":') % name.encode()
        values = forest.nodes[name]
        if values.dtype.kind == "i" or np.isfinite(values).all():
            yield from encode_list(values)
        else:  # only a threshold may be infinite
            yield _as_json(encode_reals(values) if name == "threshold" else values.tolist())
    vectors = forest.leaf_vectors
    yield b"}}" if vectors is None else b'},"leaf_vectors":%b}' % _as_json(encode_matrix(vectors))


def read_model(path: str | os.PathLike[str]) -> Model:
    """Load and check a model. A damaged or foreign file raises `ValueError`."""
    with explaining_damage(f"the model file {os.fspath(path)!r}"), open(path, "rb") as file:
        if file.peek().startswith(LOG_START):
            return _read_log(file)
        return _decode(*_parse(file))


@contextlib.contextmanager
def explaining_damage(source: str) -> Iterator[None]:
    """Turn whatever a damaged document raises into one `ValueError`."""
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:LONGEST_CAUSE]
        raise ValueError(f"Cannot read {source}: {cause}") from error


def _parse(file: io.BufferedReader) -> tuple[dict[str, Any], np.ndarray | None]:
    """Return the file's JSON document, and in a binary file the bytes after it.

    A foreign file may be huge, so cheap signs of one are looked for first.
    """
    start = file.peek().removeprefix(codecs.BOM_UTF8).lstrip()
    require(start, "it is empty")
    if start.startswith(BINARY_START):
        file.readline()
        content = file.readline()
        arrays = np.fromfile(file, np.uint8)
    else:
        require(start.startswith(b"{"), FOREIGN)
        content = file.read()
        arrays = None
    require(FORMAT.encode() in content, FOREIGN)
    return _parse_json(content), arrays


def _parse_json(content: bytes) -> Any:
    return parse_with_arrays(content, NODE_LISTS, LARGE_JSON)


def _read_log(file: io.BufferedReader) -> Model:
    """Build a checked model from a checkpoint's log: a model, and then records of the rounds that followed."""
    records = _read_records(file)
    model = _decode(*next(records))
    forests = [model.forest]
    for document, arrays in records:
        forests.append(_decode_forest(document, arrays, document["has_vector_leaves"]))
        require(np.array_equal(forests[-1].intercept, model.forest.intercept), "its records differ in the intercept")
        _check_forest(forests[-1], model.categories)  # joining may walk the trees
        if model.history is not None:
            later = decode_history(document["history"])["evals"]
            for name, curves in model.history["evals"].items():
                for metric, curve in curves.items():
                    curve.extend(later[name][metric])
    model = dataclasses.replace(model, forest=join_forests(forests))
    check_model(model)
    return model


def _read_records(file: io.BufferedReader) -> Iterator[tuple[dict[str, Any], np.ndarray]]:
    """Yield the document and the arrays of each finished record. Whatever follows them is a save that has not ended."""
    file.readline()
    length = int.from_bytes(file.read(LENGTH.size), "little")
    content = file.read()  # only now, since a fit may be appending
    require(0 < length <= len(content), CUT_SHORT)
    stop = 0
    while stop < length:
        start = stop + LENGTH.size
        stop = start + int.from_bytes(content[stop:start], "little")
        line_end = content.find(b"\n", start, stop)
        require(stop <= length and line_end >= 0, CUT_SHORT)
        yield _parse_json(content[start:line_end]), np.frombuffer(content, np.uint8)[line_end + 1 : stop].copy()


def _decode(document: dict[str, Any], arrays: np.ndarray | None) -> Model:
    """Build a checked model from a parsed file of any supported version."""
    require(document.get("format") == FORMAT, FOREIGN)
    version = document["version"]
    require(type(version) is int and version > 0, "its version is not a positive integer")
    require(version <= DERIVED_VERSION, f"it has version {version}; upgrade gpuboost to read it")
    params = check_params(document["params"])
    unset = document["unset"]
    require(params.keys().isdisjoint(MACHINE_PARAMS), "its params name a device or a thread count")
    require(isinstance(unset, list) and set(unset) <= document["params"].keys(), "unset names unknown parameters")
    schema = decode_schema(document, version, version == DERIVED_VERSION)
    has_vector_leaves = document["has_vector_leaves"] if version == DERIVED_VERSION else version == VECTOR_VERSION
    require(isinstance(has_vector_leaves, bool), "has_vector_leaves is neither true nor false")
    forest = _decode_forest(document, arrays, has_vector_leaves)
    classes = None if document["classes"] is None else decode_classes(document["classes"])
    history = None if document["history"] is None else decode_history(document["history"])
    params = dict.fromkeys(document["params"]) | params
    if omitted := {name: FIELDS[name].default for name in LATE_PARAMS if name not in params}:
        params |= omitted
        unset = sorted([*unset, *omitted], key=list(FIELDS).index)
    is_checkpoint = document.get("is_checkpoint", False)
    require(isinstance(is_checkpoint, bool), "is_checkpoint is neither true nor false")
    search = document.get("search")
    require(isinstance(search, dict | None), "search is not an object")
    model = Model(forest, params, unset, schema, classes, history, is_checkpoint, search)
    check_model(model)
    return model


def check_model(model: Model) -> None:
    """Raise `ValueError` unless a model that came from outside is safe to use."""
    _check_forest(model.forest, model.categories)
    check_description(model)


def check_description(model: Model) -> None:
    """Do the checks of `check_model` that do not read the nodes."""
    names = model.schema.names
    if names is not None:
        is_each_once = len(names) == len(set(names)) == model.schema.n_inputs
        require(is_each_once, "feature_names does not name each feature once")
    _check_outputs(model)
    _check_rounds(model)


def _check_forest(forest: Forest, categories: Categories) -> None:
    """Check the trees and their sets, a few trees at a time."""
    # The last entry of each is for -1: no set, and a leaf's feature.
    held = np.array([*(len(chosen.bits) for chosen in forest.sets), -1], np.int32)
    needed = np.array([*(-1 if known is None else ceil_div(len(known), 8) for known in categories), -1], np.int32)
    bounds = []
    for part in split_forest(forest):
        _check_trees(part, len(categories))
        _check_sets(part.nodes, held, needed)
        bounds.append(_sum_largest(part))
    require(np.isfinite(forest.intercept).all(), "a number is not finite")
    bound = sum(bounds, float(np.abs(forest.intercept).max(initial=0)))
    require(math.isfinite(bound), "its values could add up to infinity")


def split_forest(forest: Forest) -> Iterator[Forest]:
    """Yield views of consecutive trees with about `BLOCK_NODES` nodes together. Each keeps all of the forest's sets."""
    offsets, vectors, leaf_offsets = forest.offsets, forest.leaf_vectors, forest.leaf_offsets
    firsts = np.flatnonzero(np.diff(offsets[:-1] // BLOCK_NODES, prepend=-1)).tolist()
    for first, stop in itertools.pairwise([*firsts, forest.n_trees]):
        nodes = forest.nodes[offsets[first] : offsets[stop]]
        leaves = None if vectors is None else vectors[leaf_offsets[first] : leaf_offsets[stop]]
        yield Forest(
            nodes, offsets[first : stop + 1] - offsets[first], forest.intercept, forest.sets, leaf_vectors=leaves
        )


def _check_outputs(model: Model) -> None:
    """Check that the objective, its parameters and the classes agree with the number of outputs."""
    params = model.params
    n_outputs = model.forest.n_outputs
    require(params["objective"] is not None, "its params name no objective")
    objective = model.objective
    is_custom = params["objective"] == "custom"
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
        require(is_multi_label or is_matched or model.is_one_versus_all, "classes does not match the intercept")


def _check_rounds(model: Model) -> None:
    """Check that the trees make whole rounds, and that `n_estimators` and `best_iteration` agree with them."""
    forest = model.forest
    planned = model.params["n_estimators"]
    require(forest.n_trees % forest.trees_per_round == 0, "its last round is incomplete")
    require(planned is not None and forest.n_rounds <= planned, "it has more rounds than n_estimators")
    best = (model.history or {}).get("best_iteration")
    require(best is None or best < forest.n_rounds, "best_iteration is not one of its rounds")


def _decode_forest(document: dict[str, Any], arrays: np.ndarray | None, has_vector_leaves: bool) -> Forest:
    """Build the forest from the document, and from the bytes after it if the file is binary."""
    sizes = decode_vector(document["tree_sizes"], np.int32, "tree_sizes")
    require((sizes > 0).all(), "tree_sizes does not match the nodes")
    offsets = np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])
    intercept = decode_vector(document["intercept"], np.float64, "intercept")
    n_nodes = int(offsets[-1])
    shape = (n_nodes + len(sizes)) // 2, len(intercept)  # of the vectors; a tree has one more leaf than it has splits
    if arrays is None:
        nodes = _decode_nodes(dict(document["nodes"]), n_nodes, has_vector_leaves)
        vectors = decode_matrix(document["leaf_vectors"], shape, "leaf_vectors") if has_vector_leaves else None
    else:
        node_bytes = n_nodes * NODE.itemsize
        vector_bytes = 8 * math.prod(shape) if has_vector_leaves else 0
        require(len(arrays) == node_bytes + vector_bytes, "it is truncated or corrupt: its size does not fit its trees")
        nodes = arrays[:node_bytes].view(STORED_NODE).astype(NODE, copy=False)
        vectors = np.asarray(arrays[node_bytes:].view("<f8"), np.float64).reshape(shape) if has_vector_leaves else None
    return Forest(nodes, offsets, intercept, decode_sets(document["sets"]), leaf_vectors=vectors)


def _decode_nodes(lists: dict[str, Any], n_nodes: int, has_vector_leaves: bool) -> np.ndarray:
    """Build the nodes from a JSON file's list for each field."""
    if not isinstance(lists["threshold"], np.ndarray):
        lists["threshold"] = decode_reals(lists["threshold"], "threshold")
    if has_vector_leaves:
        lists["value"] = [0] * len(lists["threshold"])
    columns = [decode_vector(lists[name], NODE[name], name) for name in NODE.names or ()]
    require(all(len(column) == n_nodes for column in columns), "tree_sizes does not match the nodes")
    nodes = np.empty(n_nodes, NODE)
    for name, column in zip(NODE.names or (), columns, strict=True):
        nodes[name] = column
    return nodes


def _check_trees(forest: Forest, n_features: int) -> None:
    """Check that each tree is a full binary tree in breadth-first order, with valid features and finite numbers."""
    nodes = forest.nodes
    offsets = forest.offsets
    splits = np.flatnonzero(nodes["left"] != -1)
    first_splits = np.searchsorted(splits, offsets)
    n_splits = np.diff(first_splits)
    lefts = nodes["left"][splits]
    features = np.ascontiguousarray(nodes["feature"])
    in_order = lefts == 2 * (np.arange(len(splits)) - np.repeat(first_splits[:-1], n_splits)) + 1
    points_down = np.repeat(offsets[:-1], n_splits) + lefts > splits
    is_full = np.diff(offsets) == 2 * n_splits + 1
    require((in_order & points_down).all() and is_full.all(), "a tree's children are out of order or range")
    used = features[splits]
    leaves_have_none = np.count_nonzero(features != -1) == len(splits)
    require(leaves_have_none and ((used >= 0) & (used < n_features)).all(), "a feature is out of range")
    require(not (nodes["default_left"] >> 1).any(), "default_left is neither 0 nor 1")
    require(forest.is_finite and not np.isnan(nodes["threshold"]).any(), "a number is not finite")


def has_finite_sums(forest: Forest) -> bool:
    """Return whether the intercept plus each tree's largest value is finite, so that no margin can overflow."""
    return math.isfinite(margin_bound(forest))


def margin_bound(forest: Forest) -> float:
    """Return the intercept plus each tree's largest value, all taken without their signs."""
    return float(np.abs(forest.intercept).max(initial=0)) + _sum_largest(forest)


def _sum_largest(forest: Forest) -> float:
    vectors = forest.leaf_vectors
    if vectors is None:
        largest = np.maximum.reduceat(np.abs(forest.nodes["value"]), forest.offsets[:-1])
    else:
        sizes = np.maximum(vectors.max(axis=1, initial=0), -vectors.min(axis=1, initial=0))
        largest = np.maximum.reduceat(sizes, forest.leaf_offsets[:-1])
    with np.errstate(over="ignore"):
        return float(largest.sum())


def _check_sets(nodes: np.ndarray, held: np.ndarray, needed: np.ndarray) -> None:
    """Check that each split's set has a bit for every category of its feature, since a kernel may read any.

    `held` has the bytes of each set, and `needed` those that each feature needs.
    """
    indices, features = (nodes[name].astype(np.intp) for name in ("set", "feature"))
    require(not ((features == -1) & (indices != -1)).any(), "a leaf has a set")
    require(indices.min() >= -1 and indices.max() < len(held) - 1, "a set is out of range")
    require(
        (held.take(indices) == needed.take(features)).all(), "a split's set does not match its feature's categories"
    )
