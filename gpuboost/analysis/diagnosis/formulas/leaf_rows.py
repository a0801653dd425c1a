"""Group the rows of finished trees by leaf, with the fixed-point gradients that the grower gave them.

This is a counting sort: `count_drawn_rows` counts, the caller takes prefix sums, and `group_rows` scatters. Each call
handles one shard (a span of rows) of one tree. `sizes` holds one SHARDING record, and `grad_hess` is float32 of shape
(n_trees, n_rows, 2).
"""

from typing import NamedTuple

import numpy as np

from gpuboost.formulas import fixed_point as fixed
from gpuboost.formulas.fixed_point import N_EXPONENTS
from gpuboost.formulas.records import record
from gpuboost.formulas.sampling import ROWS, drawn_weight, tree_key
from gpuboost.formulas.teams import add_to, team_range
from gpuboost.utils.arrays import Array
from gpuboost.utils.jit import formula

SHARDING = record("n_rows shard_rows n_shards n_nodes n_outputs n_label_columns")


class GroupedRows(NamedTuple):
    """The rows that some trees drew, sorted by leaf."""

    leaves: Array  # int32 (n_trees, n_rows): each row's node, or -1 if it was not drawn
    places: Array  # int32 (n_trees, n_rows): where a drawn row is in the next two
    rows: Array  # int32: the drawn rows, leaf after leaf, in any order within a leaf
    terms: Array  # int64 (..., 2): their fixed-point gradients and Hessians


@formula
def shard_end(shard: int, sizes: np.record) -> int:
    return min((shard + 1) * sizes.shard_rows, sizes.n_rows)


@formula
def add_leaf_values(index: int, leaves: np.ndarray, values: np.ndarray, margins: np.ndarray) -> None:
    margins[index] += values[leaves[index]]


@formula
def add_leaf_vectors(
    output: int, row: int, leaves: Array, numbers: Array, vectors: Array, n_outputs: int, n_rows: int, margins: Array
) -> None:
    margins[output * n_rows + row] += vectors[numbers[leaves[row]] * n_outputs + output]


@formula
def count_exponents(
    tree: int, shard: int, sizes: np.ndarray, grad_hess: np.ndarray, weights: np.ndarray, counts: np.ndarray
) -> None:
    """Count the rows by the binary exponents of their gradients and Hessians, which decide the fixed-point scales.

    `counts` has the shape (n_trees, n_shards, 2, N_EXPONENTS).
    """
    first_count = (tree * sizes[0].n_shards + shard) * 2 * N_EXPONENTS
    first = tree * sizes[0].n_rows
    for row in team_range(shard * sizes[0].shard_rows, shard_end(shard, sizes[0])):
        count = fixed.row_count(weights[row])
        add_to(counts, first_count + fixed.exponent_field(grad_hess[2 * (first + row)]), count)
        add_to(counts, first_count + N_EXPONENTS + fixed.exponent_field(grad_hess[2 * (first + row) + 1]), count)


@formula
def count_drawn_rows(
    tree: int,
    shard: int,
    sizes: np.ndarray,
    scaled_params: np.ndarray,
    tree_params: np.ndarray,
    labels: np.ndarray,
    grad_hess: np.ndarray,
    leaves: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Repeat the tree's row sampling, and count each leaf's rows in `counts`, of shape (n_shards, n_nodes).

    A drawn row's `grad_hess` is multiplied by its sampling weight. A row that is left out gets the leaf -1.
    """
    key = tree_key(scaled_params[tree], ROWS, 0)
    first = tree * sizes[0].n_rows
    first_count = shard * sizes[0].n_nodes
    first_label = min(tree % sizes[0].n_outputs, sizes[0].n_label_columns - 1) * sizes[0].n_rows
    for row in team_range(shard * sizes[0].shard_rows, shard_end(shard, sizes[0])):
        index = first + row
        is_kept = int(not np.isnan(labels[first_label + row]))
        if tree_params[0].subsample < 1.0:
            weight = drawn_weight(key, row, grad_hess[2 * index], scaled_params[tree], tree_params[0])
            grad_hess[2 * index] *= weight
            grad_hess[2 * index + 1] *= weight
            is_kept &= int(weight > 0.0)
        add_to(counts, first_count + leaves[index], is_kept)
        leaves[index] |= is_kept - 1  # -1 unless kept, without a branch


@formula
def group_rows(
    tree: int,
    shard: int,
    sizes: np.ndarray,
    scaled_params: np.ndarray,
    weights: np.ndarray,
    grad_hess: np.ndarray,
    next_places: np.ndarray,
    grouped: GroupedRows,
    sums: np.ndarray,
) -> None:
    """Scatter the drawn rows into `grouped`, and add their gradients and Hessians to `sums`.

    `next_places`, of shape (n_shards, n_nodes), holds the next free places. `sums` is (n_shards, n_nodes, 2).
    """
    gradient_scale = np.float32(scaled_params[tree].gradient_scale)
    hessian_scale = np.float32(scaled_params[tree].hessian_scale)
    first = tree * sizes[0].n_rows
    first_count = shard * sizes[0].n_nodes
    for row in team_range(shard * sizes[0].shard_rows, shard_end(shard, sizes[0])):
        index = first + row
        if grouped.leaves[index] >= 0:
            cell = first_count + grouped.leaves[index]
            g = np.int64(fixed.weigh_gradient(fixed.round_gradient(grad_hess[2 * index], gradient_scale), weights[row]))
            h = np.int64(
                fixed.weigh_hessian(fixed.round_hessian(grad_hess[2 * index + 1], hessian_scale), weights[row])
            )
            place = add_to(next_places, cell, 1)
            grouped.places[index] = place
            grouped.rows[place] = row
            grouped.terms[2 * place] = g
            grouped.terms[2 * place + 1] = h
            add_to(sums, 2 * cell, g)
            add_to(sums, 2 * cell + 1, h)
