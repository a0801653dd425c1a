"""Path-dependent TreeSHAP, computed by Gauss-Legendre quadrature.

Take the path to a leaf, and a feature j on it. Let z be the fraction of the cover that passes the path's conditions on
j, and let o be 1 if the row meets them all and 0 if not. For t from 0 to 1, define::

    f_j = z (1 - t) + o t          c_j = (o - z) / f_j

The leaf gives feature i its value times the integral over t of c_i times the product of all f. It gives the interaction
of i and j half of that with c_i c_j in place of c_i. Both integrands are polynomials, so a few quadrature points give
them exactly.

Each edge multiplies the product by its *factor* and adds its *rate* to c. So one depth-first traversal of a tree, with
products going down and sums of leaves coming up, serves all leaves. `gpuboost.trees.shap_program` writes that
traversal.
"""

from typing import Any

import numpy as np

from gpuboost.utils.jit import formula

# A row's turn at a split. It is ASTRAY if it has already left the path at a split on the same feature.
LEFT, RIGHT, ASTRAY = 0, 1, 2
TURNS = 3
# The kinds of step. A depth-first traversal opens each split before its children and closes it after them.
OPEN_ROOT, OPEN_FIRST, OPEN_SECOND, CLOSE = 0, 1, 2, 3
MAX_POINTS = 8  # quadrature points in one program, so that a GPU keeps them in registers


@formula
def table_place(edge: int, turn: int, n_points: int) -> int:
    """Return where the table has the factors and rates of an edge and turn. They alternate, point by point."""
    return 2 * n_points * (TURNS * edge + turn)


@formula
def tabulate_edge(
    edge: int,
    earlier_fractions: np.ndarray,
    fractions: np.ndarray,
    values: np.ndarray,
    sides: np.ndarray,
    points: np.ndarray,
    n_points: int,
    table: np.ndarray,
) -> None:
    """Write an edge's factor and rate for each of a row's three turns, at each quadrature point.

    Parameters
    ----------
    earlier_fractions, fractions, sides : arrays of shape (n_edges,)
        The fields of `EDGE` in `gpuboost.trees.shap_program`.
    values : float64 array of shape (n_edges,)
        For an edge into a leaf, its value, which the factors include. For the others, 1.
    points : float64 array of shape (n_points,)
    table : float64 array of shape (n_edges, TURNS, n_points, 2)
    """
    before = earlier_fractions[edge]
    value = values[edge]
    side = int(sides[edge])
    after = before * fractions[edge]
    for point in range(n_points):
        t = points[point]
        undo = 1.0 / (before * (1.0 - t) + t)
        met = after * (1.0 - t) + t
        cell = table_place(edge, side, n_points) + 2 * point
        table[cell] = met * undo * value
        table[cell + 1] = (1.0 - after) / met - (1.0 - before) * undo
        cell = table_place(edge, 1 - side, n_points) + 2 * point
        table[cell] = after * (1.0 - t) * undo * value
        table[cell + 1] = -1.0 / (1.0 - t) - (1.0 - before) * undo
        cell = table_place(edge, ASTRAY, n_points) + 2 * point
        table[cell] = fractions[edge] * value
        table[cell + 1] = 0.0


@formula
def in_set(code: float, step: Any, set_bits: np.ndarray) -> bool:
    """Return whether a category's code is in the set that a step sends right."""
    return ((set_bits[step.set_start + (int(code) >> 3)] >> (int(code) & 7)) & 1) != 0


@formula
def quantise(term: float, rounder: float) -> float:
    """Round a term to a multiple of the last bit of `rounder`. Sums of those are exact, in any order."""
    return (term + rounder) - rounder


@formula
def scatter_values(
    row: int, output: int, sums: Any, lanes: int, n_outputs: int, used: Any, n_used: int, width: int, results: Any
) -> None:
    """Copy one row's and output's SHAP values from the tiled `sums` to the columns `used` of `results`.

    `sums` has shape (n_tiles, n_outputs, n_used, lanes), and `results` has shape (n_rows, n_outputs, width).
    """
    line = ((row // lanes) * n_outputs + output) * n_used * lanes + row % lanes
    for slot in range(n_used):
        results[(row * n_outputs + output) * width + used[slot]] = sums[line + slot * lanes]


@formula
def scatter_interactions(
    row: int, output: int, sums: Any, lanes: int, n_outputs: int, used: Any, n_used: int, width: int, results: Any
) -> None:
    """Like `scatter_values`, with two axes of features.

    The result is symmetric. Its diagonal gets the main effects: what the interactions leave of each feature's SHAP
    value.
    """
    square = ((row // lanes) * n_outputs + output) * n_used * n_used * lanes + row % lanes
    for slot in range(n_used):
        line = ((row * n_outputs + output) * width + used[slot]) * width
        rest = 2.0 * sums[square + (slot * n_used + slot) * lanes]
        for other in range(n_used):
            interaction = 0.5 * (
                sums[square + (slot * n_used + other) * lanes] + sums[square + (other * n_used + slot) * lanes]
            )
            results[line + used[other]] = interaction
            rest -= interaction
        results[line + used[slot]] = rest
