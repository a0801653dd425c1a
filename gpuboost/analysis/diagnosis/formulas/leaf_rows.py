"""Groups the rows that finished trees drew by their leaves, with the fixed-point derivatives that a grower gave them.

Most kernels take a tree and a shard of its rows. `leaves` has each row's node, `grad_hess` its float32 derivatives.
"""

from typing import Any

import numpy as np

from gpuboost.formulas import fixed_point as fixed
from gpuboost.formulas.fixed_point import N_EXPONENTS
from gpuboost.formulas.records import record
from gpuboost.formulas.sampling import ROWS, drawn_weight, tree_key
from gpuboost.formulas.teams import add_to, team_range
from gpuboost.utils.jit import formula

SHARDING = record("n_rows shard_rows n_shards n_nodes n_outputs n_label_columns")


@formula
def shard_end(shard: int, sizes: Any) -> int:
    return min((shard + 1) * sizes.shard_rows, sizes.n_rows)


@formula
def add_leaf_values(at: int, leaves: np.ndarray, values: np.ndarray, margins: np.ndarray) -> None:
    margins[at] += values[leaves[at]]


@formula
def count_fields(
    tree: int, shard: int, sizes: Any, grad_hess: np.ndarray, weights: np.ndarray, counts: np.ndarray
) -> None:
    """Adds to `counts`, of shape (n_trees, n_shards, 2, N_EXPONENTS)."""
    own = (tree * sizes[0].n_shards + shard) * 2 * N_EXPONENTS
    first = tree * sizes[0].n_rows
    for row in team_range(shard * sizes[0].shard_rows, shard_end(shard, sizes[0])):
        count = fixed.row_count(weights[row])
        add_to(counts, own + fixed.exponent_field(grad_hess[2 * (first + row)]), count)
        add_to(counts, own + N_EXPONENTS + fixed.exponent_field(grad_hess[2 * (first + row) + 1]), count)


@formula
def count_drawn_rows(
    tree: int,
    shard: int,
    sizes: Any,
    scaled_params: Any,
    tree_params: Any,
    labels: np.ndarray,
    grad_hess: np.ndarray,
    leaves: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Adds to `counts`, of shape (n_shards, n_nodes). A row that is left out gets the leaf -1."""
    key = tree_key(scaled_params[tree], ROWS, 0)
    first = tree * sizes[0].n_rows
    own = shard * sizes[0].n_nodes
    first_label = min(tree % sizes[0].n_outputs, sizes[0].n_label_columns - 1) * sizes[0].n_rows
    for row in team_range(shard * sizes[0].shard_rows, shard_end(shard, sizes[0])):
        at = first + row
        is_kept = int(not np.isnan(labels[first_label + row]))
        if tree_params[0].subsample < 1.0:
            weight = drawn_weight(key, row, grad_hess[2 * at], scaled_params[tree], tree_params[0])
            grad_hess[2 * at] *= weight
            grad_hess[2 * at + 1] *= weight
            is_kept &= int(weight > 0.0)
        add_to(counts, own + leaves[at], is_kept)
        leaves[at] |= is_kept - 1


@formula
def group_rows(
    tree: int,
    shard: int,
    sizes: Any,
    scaled_params: Any,
    weights: np.ndarray,
    grad_hess: np.ndarray,
    leaves: np.ndarray,
    next_places: np.ndarray,
    places: np.ndarray,
    rows: np.ndarray,
    terms: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Writes each drawn row's place, and at that place its index and its two terms. Adds those to `sums`."""
    gradient_scale = np.float32(scaled_params[tree].gradient_scale)
    hessian_scale = np.float32(scaled_params[tree].hessian_scale)
    first = tree * sizes[0].n_rows
    own = shard * sizes[0].n_nodes
    for row in team_range(shard * sizes[0].shard_rows, shard_end(shard, sizes[0])):
        at = first + row
        if leaves[at] >= 0:
            cell = own + leaves[at]
            g = np.int64(fixed.weigh_gradient(fixed.round_gradient(grad_hess[2 * at], gradient_scale), weights[row]))
            h = np.int64(fixed.weigh_hessian(fixed.round_hessian(grad_hess[2 * at + 1], hessian_scale), weights[row]))
            place = add_to(next_places, cell, 1)
            places[at] = place
            rows[place] = row
            terms[2 * place] = g
            terms[2 * place + 1] = h
            add_to(sums, 2 * cell, g)
            add_to(sums, 2 * cell + 1, h)
