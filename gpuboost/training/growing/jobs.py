"""Describes a fit to a backend's grower: the `Job` for the whole of it, and a `Batch` for each stretch of rounds."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.job import BATCH_NODES, BUSY_LEVELS, Batch, Job
from gpuboost.backends.protocol import Backend
from gpuboost.backends.sparse_sort import sort_entries
from gpuboost.data.dataset import Dataset
from gpuboost.formulas.records import COLUMN, TREE_PARAMS
from gpuboost.formulas.sampling import GAP, SPAN_BITS, WEIGHTED
from gpuboost.objectives import Objective
from gpuboost.params import Params
from gpuboost.training.constraints import interaction_groups, monotone_directions
from gpuboost.training.growing.columns import Columns
from gpuboost.training.growing.leaf_stage import bind_leaf_stage
from gpuboost.utils.arrays import Array
from gpuboost.utils.hashing import random_bits

BATCH_ROUNDS = 256
MIN_FEATURE_WEIGHT = 1e-12  # a feature of weight 0 is drawn only if the others are too few


class Settings(NamedTuple):
    """The parts of a `Job` that follow from the parameters."""

    columns: np.ndarray  # a COLUMN record for each column
    groups: np.ndarray  # see `interaction_groups`
    tree_params: np.ndarray  # one TREE_PARAMS record


def make_job(
    data: Dataset,
    columns: Columns,
    params: Params,
    objective: Objective,
    margins: Array,
    backend: Backend,
    adds_in_float32: bool = False,
) -> Job:
    """Describe a fit to a grower, which will update `margins`, of shape (n_outputs, n_rows), in place. Collective."""
    targets = data.targets
    row_layout = targets.row_layout
    n_trees = len(margins)
    worker_rows = row_layout.worker_rows(len(targets), backend.xp)
    described, groups, tree_params = make_settings(data, columns, params, objective)
    tree_params["adds_in_float32"] = adds_in_float32
    labels = backend.put(targets.labels).reshape(-1, len(targets))
    if len(labels) > n_trees:  # one tree serves all columns, so an unknown label must not make it leave a row out
        labels = backend.xp.zeros((1, len(targets)), labels.dtype)
    labels = labels if len(labels) == n_trees else labels[:1]
    # One tree gets tiles of its own features; several share tiles of all.
    n_tiled = _count_offered(columns, tree_params["n_tree_features"][0]) if n_trees == 1 else len(columns.features)
    job = Job(
        bins=columns.bins,
        sparse=sort_entries(columns.sparse, np.flatnonzero(columns.places >= len(columns.bins)), backend),
        labels=labels,
        weights=None if targets.weights is None else backend.put(targets.weights),
        margins=margins,
        columns=described,
        groups=groups,
        tree_params=tree_params,
        objective=objective,
        has_unknown_labels=targets.labels.ndim == 2 and row_layout.global_any(backend.xp.isnan(labels).any()),
        n_tiled=min(n_tiled, len(columns.bins)),
        batch_rounds=1,
        write_gradients=objective.bind(targets, backend) if objective.derivatives is None else None,
        worker_rows=worker_rows,
    )
    job = job if job.worker_rows else backend.adapt(job, columns.sources >= 0, params.n_estimators)
    if fit_leaves := objective.bind_leaves(targets, backend):
        job = dataclasses.replace(job, set_leaves=bind_leaf_stage(job, fit_leaves, params.max_delta_step, backend))
    # Python, and so Ctrl-C, gets its turn between batches.
    likely_nodes = job.nodes_within(BUSY_LEVELS)
    rounds = min(backend.batch_cells // job.round_cells, BATCH_NODES // likely_nodes, BATCH_ROUNDS, params.n_estimators)
    return dataclasses.replace(job, batch_rounds=max(min(row_layout.allgather(rounds)), 1))


def _count_offered(columns: Columns, n_features: int) -> int:
    """Return the most columns that one tree may use if it draws `n_features`: the shared ones, and one output's."""
    is_shared = columns.outputs < 0
    widths = np.bincount(columns.features[is_shared], minlength=columns.features.max() + 1)
    if not is_shared.all():
        owned = np.stack([columns.features[~is_shared], columns.outputs[~is_shared]])
        (features, _), counts = np.unique(owned, axis=1, return_counts=True)
        np.maximum.at(widths, features, widths[features] + counts)
    return int(np.sort(widths)[::-1][:n_features].sum())


def make_settings(data: Dataset, columns: Columns, params: Params, objective: Objective) -> Settings:
    """Translate the parameters and constraints into the records that a grower reads."""
    directions = monotone_directions(params.monotone_constraints, data)
    groups = interaction_groups(params.interaction_constraints, data)
    tree_params = _make_tree_params(data, params, objective, len(np.unique(columns.features)))
    tree_params["is_bounded"] = directions.any() or params.max_delta_step > 0
    tree_params["n_group_words"] = groups.shape[1]
    fields = columns.features, columns.places, columns.bin_counts, columns.has_missing, directions[columns.features]
    return Settings(np.rec.fromarrays(fields, dtype=COLUMN).view(COLUMN, np.ndarray), groups, tree_params)


def _make_tree_params(data: Dataset, params: Params, objective: Objective, n_features: int) -> np.ndarray:
    """Fill a TREE_PARAMS record, with limits tightened to what the rows allow. `n_features` have columns."""
    targets = data.targets
    tree_params = np.zeros(1, TREE_PARAMS)
    draws_by_gradient = params.sampling_method == "gradient_based" and params.subsample < 1
    min_rows = params.min_samples_leaf
    min_weight = params.min_child_weight
    if objective.has_unit_hessian and targets.weights is None and not draws_by_gradient:  # then H counts the rows
        min_rows, min_weight = 1, max(min_rows, min_weight)
    if not targets.weights_are_counts:  # a child that weighs just the minimum must pass, however its rows round
        min_weight *= 1 - 2**-18
    possible_leaves = max(targets.n_total // params.min_samples_leaf, 2)
    max_depth = min(
        params.max_depth or possible_leaves, possible_leaves - 1, (params.max_leaves or possible_leaves) - 1
    )
    can_bind = params.max_leaves < min(possible_leaves, 2 ** min(max_depth, 32))
    n_tree_features = _count_drawn(params.colsample_bytree, n_features)
    n_level_features = _count_drawn(params.colsample_bylevel, n_tree_features)
    fields = {name: getattr(params, name) for name in ("reg_lambda", "reg_alpha", "gamma", "max_delta_step")} | {
        "seed": params.random_state,
        "max_depth": max_depth,
        "max_leaves": params.max_leaves if can_bind else 0,
        "is_best_first": params.grow_policy == "lossguide",
        "prunes_after": params.pruning == "post",
        "min_rows": min_rows,
        "min_child_weight": min_weight,
        "spare_bits": objective.spare_bits,
        "subsample": params.subsample,
        "draws_by_gradient": draws_by_gradient,
        "n_tree_features": n_tree_features,
        "n_level_features": n_level_features,
        "n_node_features": _count_drawn(params.colsample_bynode, n_level_features),
        "n_thresholds": params.n_thresholds,
        "weight_scale": targets.weight_scale,
    }
    for name, value in fields.items():
        tree_params[name] = value
    return tree_params


def _count_drawn(fraction: float, n_features: int) -> int:
    return max(int(fraction * n_features + 1e-9), 1)  # 0.29 * 100 is just under 29


def draw_features(
    tree_params: np.ndarray,
    columns: Columns,
    n_trees: int,
    first_round: int,
    n_rounds: int,
    weights: Array = None,
    n_turns: int = 1,
) -> np.ndarray:
    """Draw each tree's features for `colsample_bytree`, by random keys or, with `weights`, by systematic sampling.

    Parameters
    ----------
    tree_params : TREE_PARAMS array of shape (1,)
    columns : Columns
    n_trees : int
        The trees of one round.
    first_round, n_rounds : int
        The rounds to draw for.
    weights : float64 array of shape (n_features,), optional
    n_turns : int
        For a tree with vector leaves, the number of outputs. It gets their own columns in turn, one output's a round.

    Returns
    -------
    int32 array of shape (n_rounds, n_trees, n_columns)
        The draw order of a column's feature among those that the tree drew, or -1 if the tree may not use the column.
        With `weights`, the packed interval of `draw_by_weight` stands in place of the order.
    """
    features, places = np.unique(columns.features, return_inverse=True)
    n_features = len(features)
    n_drawn = tree_params["n_tree_features"].item()
    trees = np.arange(n_trees)
    rounds = np.arange(first_round, first_round + n_rounds)
    draw_orders = np.arange(n_features, dtype=np.int32)
    if weights is not None:
        draw = weights[features], n_drawn, tree_params["n_node_features"].item(), tree_params["seed"].item()
        draw_orders = np.array(
            [[draw_by_weight(*draw, first_round + index, tree) for tree in trees] for index in range(n_rounds)]
        )
    elif n_drawn < n_features:
        keys = random_bits(tree_params["seed"].item(), rounds[:, None, None], trees[:, None], draw_orders)
        is_drawn = keys <= np.partition(keys, n_drawn - 1)[..., n_drawn - 1 : n_drawn]  # a tree's keys all differ
        draw_orders = np.where(is_drawn, is_drawn.cumsum(axis=2, dtype=np.int32) - 1, -1)
    outputs = trees[:, None] if n_turns == 1 else rounds[:, None, None] % n_turns
    is_offered = (columns.outputs < 0) | (columns.outputs == outputs)
    draw_orders = np.where(is_offered, draw_orders[..., places], -1)
    return np.broadcast_to(draw_orders, (n_rounds, n_trees, len(columns.outputs)))


def draw_by_weight(weights: np.ndarray, n_tree_features: int, n_node_features: int, *coordinates: Any) -> np.ndarray:
    """Draw one tree's features, and lay them out on a line from which each of its nodes draws again.

    This is systematic sampling, without replacement. The features are shuffled and laid end to end on a line, each with
    a length in proportion to its weight. Evenly spaced points, one for each draw, are placed on the line from a random
    start, and a feature is drawn if a point falls on it. No feature is longer than the gap between two points, so
    exactly as many are drawn as there are points.

    Parameters
    ----------
    weights : float64 array of shape (n_features,)
    n_tree_features, n_node_features : int
        How many the tree draws, and each of its nodes.
    *coordinates : int
        The seed, the round and the tree, which decide the random keys.

    Returns
    -------
    int32 array of shape (n_features,)
        Each feature's start and length, packed for `is_drawn`, or -1 if the tree leaves it out.
    """
    keys = random_bits(*coordinates, np.arange(len(weights) + 1))
    order = np.argsort(keys[1:])  # keys[0] places the first point
    weights = np.maximum(weights / (weights.max() or 1), MIN_FEATURE_WEIGHT)
    starts, lengths = _lay_out(weights[order], n_tree_features)
    drawn = order[(int(keys[0]) % GAP - starts) % GAP < lengths]
    starts, lengths = _lay_out(weights[drawn], n_node_features)
    intervals = np.full(len(weights), -1, np.int32)
    intervals[drawn] = WEIGHTED | ((starts % GAP) << SPAN_BITS) | lengths
    return intervals


def _lay_out(weights: np.ndarray, n_draws: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's start and length. The heaviest fill a gap each, and the others share the rest by weight."""
    lighter_totals = np.sort(weights).cumsum()[::-1][:n_draws]
    scale = (np.arange(n_draws, 0, -1) / lighter_totals).max()
    lengths = np.minimum(weights * scale, 1) * GAP
    whole = np.floor(lengths)  # adding up only the fractions keeps a full gap from growing by rounding
    lengths = (whole + np.diff(np.rint((lengths - whole).cumsum()), prepend=0)).astype(np.int64)
    return lengths.cumsum() - lengths, lengths


def make_batch(
    job: Job, columns: Columns, first_round: int, learning_rates: np.ndarray, weights: Array = None, n_turns: int = 1
) -> Batch:
    """Describe a round for each learning rate, with the columns that each tree draws by `draw_features`."""
    n_rounds = len(learning_rates)
    draw_orders = draw_features(job.tree_params, columns, job.n_trees, first_round, n_rounds, weights, n_turns)
    dense = job.dense_columns
    sparse_draw_orders = draw_orders[..., job.scanned_columns]
    tiled = np.broadcast_to(dense, (n_rounds, len(dense)))
    draw_orders = draw_orders[..., dense]
    if job.n_tiled < len(dense):  # columns that were not drawn fill any room that is left
        chosen = np.sort(np.argsort(draw_orders[:, 0] < 0, kind="stable")[:, : job.n_tiled])
        tiled = dense[chosen]
        draw_orders = np.take_along_axis(draw_orders, chosen[:, None], axis=2)
    arrays = (np.array(array, np.int32, order="C") for array in (tiled, draw_orders, sparse_draw_orders))
    return Batch(first_round, learning_rates, *arrays)
