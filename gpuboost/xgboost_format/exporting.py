"""Builds XGBoost's document from a model."""

import dataclasses
import functools
import itertools
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpuboost.data.input.categories import is_text
from gpuboost.data.input.names import given_names
from gpuboost.data.input.schema import ZERO
from gpuboost.model.file import split_forest
from gpuboost.model.model import Model
from gpuboost.trees.forest import NODE, Forest, node_means
from gpuboost.xgboost_format.attributes import write_extras
from gpuboost.xgboost_format.codes import assign_codes, read_listed, write_container
from gpuboost.xgboost_format.conventions import GAIN_FACTOR, VERSION
from gpuboost.xgboost_format.documents import Document
from gpuboost.xgboost_format.links import write_base_score, write_objective
from gpuboost.xgboost_format.thresholds import LARGEST, check_resolution, narrow, narrow_thresholds
from gpuboost.xgboost_format.tree_table import Column, TreeTable

NO_PARENT = 2**31 - 1
LEAST_COVER = np.finfo(np.float32).tiny  # a node with less counts as empty
MIN_COVER = 1e-12  # as a fraction of the largest
NAMES_ATTRIBUTE = "gpuboost_feature_names"
REJECTED_IN_NAMES = re.compile(r"[\[\]<\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]")


def export_model(
    model: Model,
    attributes: Mapping[str, str] | None = None,
    feature_types: Sequence[str] | None = None,
    *,
    categories: Any = None,
    store_labels: bool = True,
    store_intercepts: bool = True,
    missing_as_zero: bool | None = None,
    allow_merging: bool = False,
) -> Document:
    """Return XGBoost's document, with NumPy arrays for its lists of numbers and a `TreeTable` for its trees.

    `Booster.to_xgboost` explains the options. Without `attributes`, they are the best iteration and score and the
    extras, if the model has any.
    """
    model = _without_derived(model)
    if not allow_merging:
        check_resolution(model)
    if model.forest.n_outputs == 1 or not model.forest.n_trees:  # neither has vector leaves in XGBoost
        model = dataclasses.replace(model, forest=model.forest.expanded())
    values = model.forest.nodes["value"] if model.forest.leaf_vectors is None else model.forest.leaf_vectors
    if max(np.abs(values).max(initial=0), np.abs(model.forest.intercept).max()) > LARGEST:
        raise ValueError("The model's values are too large for XGBoost's float32. Rescale y and fit again.")
    params = model.params
    n_outputs = model.forest.n_outputs
    codes, listed = assign_codes(model, read_listed(categories, model.names))
    # XGBoost's base_margin would replace an intercept that must add to it, so the trees keep that.
    stays_in_trees = model.adds_intercept or (n_outputs > 1 and not (store_intercepts and model.forest.n_trees))
    kept = model.forest.intercept if stays_in_trees else np.zeros(n_outputs)
    base_score, rest = write_base_score(model.forest.intercept - kept, params["objective"])
    forest = _add_to_first_round(model.forest, rest + kept)
    is_sparse_fit = model.schema.absent == ZERO
    if missing_as_zero is None and is_sparse_fit:
        _check_gaps(model)
    attributes = _stopping_attributes(model) | write_extras(model) if attributes is None else dict(attributes)
    names = model.names if given_names(model.schema.names) else []
    if any(map(REJECTED_IN_NAMES.search, names)):
        attributes[NAMES_ATTRIBUTE] = json.dumps(names)
        names = []
    if feature_types is None:
        feature_types = ["c" if feature in codes else "float" for feature in range(model.n_features)] if codes else []
    ensemble: Document = {
        "cats": write_container(listed if store_labels else {}, model.n_features),
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(forest.n_trees)},
        "iteration_indptr": list(range(0, forest.n_trees + 1, forest.trees_per_round)),
        "tree_info": list(range(forest.trees_per_round)) * forest.n_rounds,
        "trees": _write_trees(forest, codes, model, is_sparse_fit if missing_as_zero is None else missing_as_zero),
    }
    learner = {
        "attributes": attributes,
        "feature_names": names,
        "feature_types": list(feature_types),
        "gradient_booster": {"model": ensemble, "name": "gbtree"},
        "learner_model_param": {
            "base_score": base_score,
            "boost_from_average": "0",
            "num_class": str(params["num_class"] or 0),
            "num_feature": str(model.n_features),
            "num_target": str(1 if params["num_class"] else n_outputs),
        },
        "objective": write_objective(params),
    }
    return {"learner": learner, "version": list(VERSION)}


def _without_derived(model: Model) -> Model:
    """Return the model without derived features, or refuse it if its trees use some."""
    if not model.schema.derived:
        return model
    features = np.unique(model.forest.nodes["feature"])
    if len(used := features[features >= model.schema.n_inputs]):
        names = model.names
        raise ValueError(
            f"XGBoost cannot compute the derived features {[names[feature] for feature in used]}, which the trees use. "
            'Export the model with to_onnx, or fit it with effort="normal".'
        )
    return dataclasses.replace(model, schema=model.schema.inputs)


def needs_version_3_1(learner: Document) -> bool:
    """Return whether an older XGBoost would pass over the categories or the intercepts, and predict wrongly."""
    has_categories = len(learner["gradient_booster"]["model"]["cats"]["enc"]) > 0
    return has_categories or "[" in learner["learner_model_param"]["base_score"]


def _stopping_attributes(model: Model) -> dict[str, str]:
    history = model.history or {}
    return {name: str(history[name]) for name in ("best_iteration", "best_score") if history.get(name) is not None}


def _sends_zero_left(nodes: np.ndarray, forest: Forest, model: Model) -> np.ndarray:
    """Return whether each of these nodes sends a 0 left. A 0 that is no known category goes with the missing."""
    is_left = (nodes["left"] >= 0) & (nodes["threshold"] > 0)
    for node in np.flatnonzero(nodes["set"] >= 0):
        feature, chosen, is_left[node] = nodes[["feature", "set", "default_left"]][node].item()
        known = model.categories[feature]
        if known is not None and not is_text(known) and len(zeros := np.flatnonzero(known == 0)):
            is_left[node] = not forest.sets[chosen].members(len(known))[zeros[0]]
    return is_left


def _check_gaps(model: Model) -> None:
    """Refuse a model whose splits tell NaN from an absent sparse entry, since XGBoost reads both as missing."""
    nodes = model.forest.nodes[np.isin(model.forest.nodes["feature"], model.schema.gaps)]
    if len(parting := nodes[_sends_zero_left(nodes, model.forest, model) != nodes["default_left"]]):
        raise ValueError(
            f"The model was fitted on sparse rows, and parts 0 from NaN in the feature "
            f"{model.names[parting['feature'][0]]!r}. In sparse rows XGBoost cannot. Pass missing_as_zero=False and "
            "give it dense rows, or missing_as_zero=True and give it no NaN."
        )


def _add_to_first_round(forest: Forest, amounts: np.ndarray) -> Forest:
    """Add an amount for each output to the trees of the first round, which is made if there is none."""
    if not amounts.any():
        return forest
    if forest.leaf_vectors is not None:
        vectors = forest.leaf_vectors.copy()
        vectors[: forest.leaf_offsets[1]] += amounts
        return dataclasses.replace(forest, leaf_vectors=vectors)
    nodes = forest.nodes.copy()
    offsets = forest.offsets
    if not forest.n_trees:
        nodes = np.zeros(len(amounts), NODE)
        offsets = np.arange(len(amounts) + 1)
        nodes["feature"] = nodes["left"] = nodes["set"] = -1
    nodes["value"][: offsets[len(amounts)]] += np.repeat(amounts, np.diff(offsets[: len(amounts) + 1]))
    return Forest(nodes, offsets, forest.intercept, forest.sets)


def _write_trees(forest: Forest, codes: dict[int, np.ndarray], model: Model, missing_as_zero: bool) -> TreeTable:
    """Return XGBoost's arrays for all trees."""
    order, is_swapped = _swap_missing_left(forest)
    learning_rate = model.params["learning_rate"]
    nodes = forest.nodes[order]
    sizes = np.diff(forest.offsets)
    arrays = _convert_by_block(dataclasses.replace(forest, nodes=nodes), learning_rate)
    if missing_as_zero:
        arrays["default_left"][:] = _sends_zero_left(nodes, forest, model)
    arrays["default_left"] ^= is_swapped
    if (arrays["sum_hessian"] <= LEAST_COVER).any():
        splits = np.flatnonzero(nodes["left"] >= 0)
        lefts = np.repeat(forest.offsets[:-1], sizes // 2) + nodes["left"][splits]
        arrays["sum_hessian"] = narrow(_positive_covers(nodes["cover"] * forest.leaf_size, splits, lefts))
    columns = {name: Column(values, forest.offsets) for name, values in arrays.items()}
    if forest.leaf_vectors is not None:
        columns |= _vector_columns(forest, order, arrays, learning_rate)
    columns |= _set_columns(forest, nodes, np.flatnonzero(arrays["split_type"]), is_swapped, codes)
    shape = {"num_deleted": "0", "num_feature": str(model.n_features), "size_leaf_vector": str(forest.leaf_size)}
    params = {size: shape | {"num_nodes": str(size)} for size in set(sizes.tolist())}
    return TreeTable(columns, [params[size] for size in sizes.tolist()])


def _convert_by_block(forest: Forest, learning_rate: float) -> dict[str, np.ndarray]:
    """Return what `_convert_nodes` does, working on a few trees at a time."""
    if len(blocks := list(split_forest(forest))) <= 1:
        return _convert_nodes(forest, learning_rate)
    arrays, start = dict[str, np.ndarray](), 0
    for block in blocks:
        for name, values in _convert_nodes(block, learning_rate).items():
            if not start:
                arrays[name] = np.empty(len(forest.nodes), values.dtype)
            arrays[name][start : start + len(values)] = values
        start += len(block.nodes)
    return arrays


def _convert_nodes(forest: Forest, learning_rate: float) -> dict[str, np.ndarray]:
    """Return XGBoost's arrays that have a number for each node."""
    nodes = forest.nodes
    left, values = nodes["left"].copy(), nodes["value"].copy()
    is_split = left >= 0
    splits = np.flatnonzero(is_split)
    roots = np.repeat(forest.offsets[:-1], np.diff(forest.offsets) // 2)  # of each split's tree
    children = roots + left[splits]
    parents = np.full(len(nodes), NO_PARENT, np.int32)
    parents[children] = parents[children + 1] = (splits - roots).astype(np.int32)
    conditions = narrow(values)
    weights = conditions.copy()
    weights[splits] = narrow(values[splits] / learning_rate)
    conditions[splits] = narrow_thresholds(nodes["threshold"][splits])
    return {
        "base_weights": weights,
        "default_left": nodes["default_left"].astype(np.uint8),
        "left_children": left,
        "loss_changes": narrow(GAIN_FACTOR * nodes["gain"]),
        "parents": parents,
        "right_children": left + is_split,
        "split_conditions": conditions,
        "split_indices": nodes["feature"] * is_split,
        "split_type": (nodes["set"] >= 0).view(np.uint8),
        "sum_hessian": narrow(nodes["cover"] * forest.leaf_size),  # XGBoost sums it over a vector leaf's outputs
    }


def _vector_columns(
    forest: Forest, order: np.ndarray | slice, arrays: Document, learning_rate: float
) -> dict[str, Column]:
    """Return the columns that differ in a tree with vector leaves, for the nodes in `order`.

    A leaf's right child is its row of `leaf_weights`. Older versions of XGBoost read its `base_weights` instead.
    """
    assert forest.leaf_vectors is not None
    is_split = arrays["left_children"] >= 0
    weights = node_means(forest, forest.leaf_vectors)[order]
    weights[is_split] /= learning_rate
    weights = narrow(weights)
    leaf_rows = np.cumsum(~is_split) - 1 - forest.leaf_offsets[forest.tree_of_node]
    changed = {
        "parents": np.where(arrays["parents"] == NO_PARENT, np.int32(-1), arrays["parents"]),
        "right_children": np.where(is_split, arrays["right_children"], leaf_rows).astype(np.int32),
        "split_conditions": np.where(is_split, arrays["split_conditions"], np.float32(0)),
    }
    return {name: Column(values, forest.offsets) for name, values in changed.items()} | {
        "base_weights": Column(weights.ravel(), forest.offsets * forest.leaf_size),
        "leaf_weights": Column(weights[~is_split].ravel(), forest.leaf_offsets * forest.leaf_size),
    }


def _set_columns(
    forest: Forest, nodes: np.ndarray, set_splits: np.ndarray, is_swapped: np.ndarray, codes: dict[int, np.ndarray]
) -> dict[str, Column]:
    """Return the columns for the categorical splits, each of which sends the codes of its set right."""

    @functools.cache
    def right_codes(feature: int, index: int, is_inverse: bool) -> np.ndarray:
        return np.sort(codes[feature][forest.sets[index].members(len(codes[feature])) != is_inverse])

    keys = (column[set_splits].tolist() for column in (nodes["feature"], nodes["set"], is_swapped))
    sets = list(map(right_codes, *keys))
    starts = np.fromiter(itertools.accumulate(map(len, sets), initial=0), np.int64)
    offsets = np.searchsorted(set_splits, forest.offsets)
    trees = np.searchsorted(forest.offsets, set_splits, side="right") - 1
    return {
        "categories": Column(np.concatenate([np.empty(0, np.int32), *sets]), starts[offsets]),
        "categories_nodes": Column((set_splits - forest.offsets[trees]).astype(np.int32), offsets),
        "categories_segments": Column(starts[:-1] - starts[offsets[trees]], offsets),
        "categories_sizes": Column(starts[1:] - starts[:-1], offsets),
    }


def _swap_missing_left(forest: Forest) -> tuple[np.ndarray | slice, np.ndarray]:
    """Swap the children of categorical splits whose missing values go right, as XGBoost sends unknown codes left.

    Returns the new order of the nodes, and which of them were swapped.
    """
    nodes = forest.nodes
    is_swapped = (nodes["set"] >= 0) & (nodes["default_left"] == 0) if forest.sets else np.zeros(len(nodes), bool)
    if not is_swapped.any():
        return slice(None), is_swapped
    order = np.arange(len(nodes))
    lefts = (forest.offsets[forest.tree_of_node] + nodes["left"])[is_swapped]
    order[lefts] = lefts + 1
    order[lefts + 1] = lefts
    return order, is_swapped[order]


def _positive_covers(covers: np.ndarray, splits: np.ndarray, lefts: np.ndarray) -> np.ndarray:
    """Make all covers positive, since SHAP divides by them.

    Empty leaves get a trace, and empty splits the sum of their children.
    """
    is_empty = covers < LEAST_COVER
    if not is_empty.any():
        return covers
    covers = np.where(is_empty, MIN_COVER * covers.max(initial=1), covers)
    splits, lefts = splits[is_empty[splits]], lefts[is_empty[splits]]
    while (covers[splits] != (sums := covers[lefts] + covers[lefts + 1])).any():
        covers[splits] = sums
    return covers
