"""Restates a fit's parameters for a grower, and draws each tree's features."""

import dataclasses

import numpy as np

from gpuboost.arrays import Array
from gpuboost.backends.job import BATCH_NODES, BUSY_LEVELS, Batch, Job
from gpuboost.backends.leaf_values import bind_leaf_stage
from gpuboost.backends.protocol import Backend
from gpuboost.backends.reducer import Share
from gpuboost.backends.sparse import sort_entries
from gpuboost.data.columns import Columns
from gpuboost.data.dataset import Dataset
from gpuboost.data.spread import WorkerSpread
from gpuboost.formulas.records import COLUMN, CONTROLS
from gpuboost.hashing import random_bits
from gpuboost.objectives import Objective
from gpuboost.params import Params
from gpuboost.training.constraints import interaction_groups, monotone_directions
from gpuboost.training.weighted_draws import draw_by_weight

BATCH_ROUNDS = 256


def make_job(
    data: Dataset, columns: Columns, params: Params, objective: Objective, margins: Array, backend: Backend
) -> Job:
    targets, n_trees, spread, share = data.targets, len(margins), data.targets.spread, None
    if isinstance(spread, WorkerSpread):
        share = Share(spread.peers, spread.ids(len(targets), backend.xp), targets.n_total)
    described, groups, controls = restate(data, columns, params, objective)
    labels = backend.put(targets.labels).reshape(-1, len(targets))
    labels = labels if len(labels) == n_trees else labels[:1]
    widths = np.sort(np.unique(columns.features, return_counts=True)[1])[::-1]  # of the features that have columns
    # One tree gets tiles of its own features; several share tiles of all.
    job = Job(
        bins=columns.bins,
        sparse=sort_entries(columns.sparse, np.flatnonzero(columns.places >= len(columns.bins)), backend),
        labels=labels,
        weights=None if targets.weights is None else backend.put(targets.weights),
        margins=margins,
        columns=described,
        groups=groups,
        controls=controls,
        objective=objective,
        has_unknown_labels=targets.labels.ndim == 2 and spread.any(backend.xp.isnan(labels).any()),
        n_tiled=min(int(widths[: controls["n_tree_features"][0] if n_trees == 1 else None].sum()), len(columns.bins)),
        batch_rounds=1,
        write_pairs=objective.bind(targets, backend) if objective.derivatives is None else None,
        share=share,
    )
    job = job if job.share else backend.adapt(job, columns.sources >= 0, params.n_estimators)
    if fit_leaves := objective.bind_leaves(targets, backend):
        job = dataclasses.replace(job, set_leaves=bind_leaf_stage(job, fit_leaves, params.max_delta_step, backend))
    # Python, and so Ctrl-C, gets its turn between batches.
    likely_nodes = job.nodes_within(BUSY_LEVELS)
    rounds = min(backend.batch_cells // job.round_cells, BATCH_NODES // likely_nodes, BATCH_ROUNDS, params.n_estimators)
    return dataclasses.replace(job, batch_rounds=max(min(spread.gather(rounds)), 1))


def restate(
    data: Dataset, columns: Columns, params: Params, objective: Objective
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A `Job`'s columns, groups and controls."""
    directions = monotone_directions(params.monotone_constraints, data)
    groups = interaction_groups(params.interaction_constraints, data)
    described = columns.features, columns.places, columns.bin_counts, columns.has_missing, directions[columns.features]
    controls = _controls(data, params, objective, len(np.unique(columns.features)))
    controls["is_bounded"], controls["n_group_words"] = directions.any() or params.max_delta_step > 0, groups.shape[1]
    return np.rec.fromarrays(described, dtype=COLUMN).view(COLUMN, np.ndarray), groups, controls


def _controls(data: Dataset, params: Params, objective: Objective, n_features: int) -> np.ndarray:
    targets, controls = data.targets, np.zeros(1, CONTROLS)
    draws_by_gradient = params.sampling_method == "gradient_based" and params.subsample < 1
    min_rows, min_weight = params.min_samples_leaf, params.min_child_weight
    if objective.has_unit_hessian and targets.weights is None and not draws_by_gradient:  # then H counts the rows
        min_rows, min_weight = 1, max(min_rows, min_weight)
    if not targets.weights_are_counts:  # a child that weighs just the minimum must pass, however its rows round
        min_weight *= 1 - 2**-18
    most_leaves = max(targets.n_total // params.min_samples_leaf, 2)
    max_depth = min(params.max_depth or most_leaves, most_leaves - 1, (params.max_leaves or most_leaves) - 1)
    can_bind = params.max_leaves < min(most_leaves, 2 ** min(max_depth, 32))
    n_tree_features = _count_drawn(params.colsample_bytree, n_features)
    n_level_features = _count_drawn(params.colsample_bylevel, n_tree_features)
    fields = {name: getattr(params, name) for name in ("reg_lambda", "reg_alpha", "gamma", "max_delta_step")} | {
        "seed": params.random_state,
        "max_depth": max_depth,
        "max_leaves": params.max_leaves * can_bind,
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
        "weight_scale": targets.weight_scale,
    }
    for name, value in fields.items():
        controls[name] = value
    return controls


def _count_drawn(share: float, n_features: int) -> int:
    return max(int(share * n_features + 1e-9), 1)  # 0.29 * 100 is just under 29


def draw_features(
    controls: np.ndarray, columns: Columns, n_trees: int, first_round: int, n_rounds: int, weights: Array = None
) -> np.ndarray:
    """Of shape (n_rounds, n_trees, n_columns): the rank of a column's feature among those a tree drew, or else -1."""
    features, places = np.unique(columns.features, return_inverse=True)
    n_features, n_drawn = len(features), controls["n_tree_features"].item()
    trees, ranks = np.arange(n_trees), np.arange(n_features, dtype=np.int32)
    if weights is not None:
        draw = weights[features], n_drawn, controls["n_node_features"].item(), controls["seed"].item()
        ranks = np.array([[draw_by_weight(*draw, first_round + at, tree) for tree in trees] for at in range(n_rounds)])
    elif n_drawn < n_features:
        rounds = np.arange(first_round, first_round + n_rounds)
        lots = random_bits(controls["seed"].item(), rounds[:, None, None], trees[:, None], ranks)
        is_drawn = lots <= np.partition(lots, n_drawn - 1)[..., n_drawn - 1 : n_drawn]  # a tree's lots all differ
        ranks = np.where(is_drawn, is_drawn.cumsum(axis=2, dtype=np.int32) - 1, -1)
    is_offered = (columns.outputs < 0) | (columns.outputs == trees[:, None])
    ranks = np.where(is_offered, ranks[..., places], -1)
    return np.broadcast_to(ranks, (n_rounds, *is_offered.shape))


def make_batch(
    job: Job, columns: Columns, first_round: int, learning_rates: np.ndarray, weights: Array = None
) -> Batch:
    n_rounds = len(learning_rates)
    ranks = draw_features(job.controls, columns, job.n_trees, first_round, n_rounds, weights)
    dense, sparse_ranks = job.dense_columns, ranks[..., job.scanned_columns]
    tiled, ranks = np.broadcast_to(dense, (n_rounds, len(dense))), ranks[..., dense]
    if job.n_tiled < len(dense):  # columns that were not drawn fill any room that is left
        chosen = np.sort(np.argsort(ranks[:, 0] < 0, kind="stable")[:, : job.n_tiled])
        tiled, ranks = dense[chosen], np.take_along_axis(ranks, chosen[:, None], axis=2)
    arrays = (np.array(array, np.int32, order="C") for array in (tiled, ranks, sparse_ranks))
    return Batch(first_round, learning_rates, *arrays)
