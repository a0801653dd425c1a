"""A model as XGBoost's document."""

import functools
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpuboost.model.file import Model
from gpuboost.model.forest import NODE, Forest
from gpuboost.xgboost.codes import assign_codes, read_listed, write_container
from gpuboost.xgboost.documents import Document
from gpuboost.xgboost.links import write_base_score, write_objective
from gpuboost.xgboost.thresholds import LARGEST, check_resolution, narrow, narrow_thresholds

VERSION = [3, 5, 0]  # whose conventions the document follows
GAIN_FACTOR = 2  # XGBoost leaves the 1/2 out of gains and gamma
NO_PARENT = 2**31 - 1
LEAST_COVER = 1e-12  # as a share of the largest
NAMES_ATTRIBUTE = "gpuboost_feature_names"
REJECTED_IN_NAMES = re.compile(r"[\[\]<\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]")


def export_model(
    model: Model,
    attributes: Mapping[str, str] | None = None,
    feature_types: Sequence[str] | None = None,
    *,
    categories: Any = None,
    store_labels: bool = True,
    missing_as_zero: bool = False,
    allow_merging: bool = False,
) -> Document:
    """XGBoost's document, with NumPy arrays for its lists of numbers. `Booster.to_xgboost` explains the options.

    Without `attributes`, they are the best iteration and score, if the model has them.
    """
    if not allow_merging:
        check_resolution(model)
    if np.abs(np.append(model.forest.nodes["value"], model.forest.intercept)).max() > LARGEST:
        raise ValueError("The model's values are too large for XGBoost's float32. Rescale y and fit again.")
    params, n_outputs = model.params, len(model.forest.intercept)
    codes, listed = assign_codes(model, read_listed(categories, model.names))
    kept = model.forest.intercept * model.adds_intercept  # XGBoost's base_margin would replace it
    base_score, rest = write_base_score(model.forest.intercept - kept, params["objective"])
    forest = _add_to_first_round(_follow_zero(model) if missing_as_zero else model.forest, rest + kept)
    attributes = _stopping_attributes(model) if attributes is None else dict(attributes)
    names = list(model.feature_names or [])
    if any(map(REJECTED_IN_NAMES.search, names)):
        attributes[NAMES_ATTRIBUTE], names = json.dumps(names), []
    if feature_types is None:
        feature_types = ["c" if feature in codes else "float" for feature in range(model.n_features)] if codes else []
    ensemble = {
        "cats": write_container(listed if store_labels else {}, model.n_features),
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(forest.n_trees)},
        "iteration_indptr": list(range(0, forest.n_trees + 1, n_outputs)),
        "tree_info": list(range(n_outputs)) * forest.n_rounds,
        "trees": _write_trees(forest, codes, model.n_features, params["learning_rate"]),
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


def _stopping_attributes(model: Model) -> dict[str, str]:
    history = model.history or {}
    return {name: str(history[name]) for name in ("best_iteration", "best_score") if history.get(name) is not None}


def _follow_zero(model: Model) -> Forest:
    """The trees with missing values going where 0 goes."""
    forest, nodes = model.forest, model.forest.nodes.copy()
    if forest.sets:
        raise ValueError(
            f"missing_as_zero does not go with categorical features, such as "
            f"{model.names[nodes['feature'][nodes['set'] >= 0][0]]!r}. Give XGBoost dense rows instead."
        )
    nodes["default_left"] = (nodes["left"] >= 0) & (nodes["threshold"] > 0)
    return Forest(nodes, forest.offsets, forest.intercept)


def _add_to_first_round(forest: Forest, amounts: np.ndarray) -> Forest:
    if not amounts.any():
        return forest
    nodes, offsets = forest.nodes.copy(), forest.offsets
    if not forest.n_trees:
        nodes, offsets = np.zeros(len(amounts), NODE), np.arange(len(amounts) + 1)
        nodes["feature"] = nodes["left"] = nodes["set"] = -1
    nodes["value"][: offsets[len(amounts)]] += np.repeat(amounts, np.diff(offsets[: len(amounts) + 1]))
    return Forest(nodes, offsets, forest.intercept, forest.sets)


def _write_trees(forest: Forest, codes: dict[int, np.ndarray], n_features: int, learning_rate: float) -> list[Document]:
    nodes, is_turned = _turn_missing_left(forest)
    is_split, left = nodes["left"] >= 0, np.ascontiguousarray(nodes["left"])
    children = (forest.offsets[forest.tree_of_node] + left)[is_split]
    parents = np.full(len(nodes), NO_PARENT, np.int32)
    parents[children] = parents[children + 1] = forest.index_in_tree[is_split]
    columns = {
        "base_weights": narrow(np.where(is_split, nodes["value"] / learning_rate, nodes["value"])),
        "default_left": (nodes["default_left"] | is_turned).astype(np.uint8),
        "left_children": left,
        "loss_changes": narrow(GAIN_FACTOR * nodes["gain"]),
        "parents": parents,
        "right_children": left + is_split,
        "split_conditions": np.where(is_split, narrow_thresholds(nodes["threshold"]), narrow(nodes["value"])),
        "split_indices": nodes["feature"].clip(0),
        "split_type": (nodes["set"] >= 0).astype(np.uint8),
        "sum_hessian": narrow(_positive_covers(nodes["cover"], np.flatnonzero(is_split), children)),
    }

    @functools.cache
    def right_codes(feature: int, index: int, is_inverse: bool) -> np.ndarray:
        return np.sort(codes[feature][forest.sets[index].members(len(codes[feature])) != is_inverse])

    def write_sets(span: slice) -> Document:
        users = np.flatnonzero(columns["split_type"][span])
        keys = (column[span][users].tolist() for column in (nodes["feature"], nodes["set"], is_turned))
        return _write_sets(users, list(map(right_codes, *keys)))

    shape = {"num_deleted": "0", "num_feature": str(n_features), "size_leaf_vector": "1"}
    no_sets = _write_sets(np.empty(0, int), [])
    return [
        {name: column[span] for name, column in columns.items()}
        | (write_sets(span) if forest.sets else no_sets)
        | {"id": tree, "tree_param": shape | {"num_nodes": str(span.stop - span.start)}}
        for tree, span in enumerate(map(slice, forest.offsets[:-1].tolist(), forest.offsets[1:].tolist()))
    ]


def _write_sets(users: np.ndarray, sets: list[np.ndarray]) -> Document:
    sizes = np.array([len(chosen) for chosen in sets], np.int64)
    return {
        "categories": np.concatenate([np.empty(0, np.int32), *sets]),
        "categories_nodes": users.astype(np.int32),
        "categories_segments": np.cumsum(sizes) - sizes,
        "categories_sizes": sizes,
    }


def _turn_missing_left(forest: Forest) -> tuple[np.ndarray, np.ndarray]:
    """XGBoost sends an unknown code left, so a categorical split whose missing values go right swaps its children.

    Returns the nodes, and which of them did.
    """
    nodes = forest.nodes
    is_turned = (nodes["set"] >= 0) & (nodes["default_left"] == 0)
    if not is_turned.any():
        return nodes, is_turned
    order, lefts = np.arange(len(nodes)), (forest.offsets[forest.tree_of_node] + nodes["left"])[is_turned]
    order[lefts], order[lefts + 1] = lefts + 1, lefts
    return nodes[order], is_turned[order]


def _positive_covers(covers: np.ndarray, splits: np.ndarray, lefts: np.ndarray) -> np.ndarray:
    """SHAP divides by covers. Empty leaves get a trace, and empty splits the sum of their children."""
    is_empty = covers < np.finfo(np.float32).tiny
    covers = np.where(is_empty, LEAST_COVER * covers.max(initial=1), covers)
    splits, lefts = splits[is_empty[splits]], lefts[is_empty[splits]]
    while (covers[splits] != (sums := covers[lefts] + covers[lefts + 1])).any():
        covers[splits] = sums
    return covers
