"""TreeSHAP by quadrature.

Let a path give feature j the share z of the cover, and let o be 1 if the row meets all its conditions on j, else 0.
With f = z (1 - t) + o t and c = (o - z) / f, a leaf gives feature i its value times the integral over t from 0 to 1 of
c_i times the product of all f, and a pair half that with c_i c_j. Both are polynomials, so a few Gauss-Legendre points
give them exactly. An edge multiplies the product by its `factor` and adds its `rate` to c, so one tour of a tree, with
products going down and sums of leaves coming up, serves all leaves.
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
    """Where a factor and a rate for each point begin."""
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
    """`values` is a leaf's value, which its factors take in, and 1 for a split."""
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
    return ((set_bits[step.set_start + (int(code) >> 3)] >> (int(code) & 7)) & 1) != 0


@formula
def quantise(term: float, rounder: float) -> float:
    """A multiple of the last bit of `rounder`. Sums of those are exact, and so the same in any order."""
    return (term + rounder) - rounder


@formula
def scatter_values(
    row: int, output: int, sums: Any, lanes: int, n_outputs: int, used: Any, n_used: int, width: int, results: Any
) -> None:
    """Copy the sums of the `used` features from a tile into a line of `width` results."""
    line = ((row // lanes) * n_outputs + output) * n_used * lanes + row % lanes
    for slot in range(n_used):
        results[(row * n_outputs + output) * width + used[slot]] = sums[line + slot * lanes]


@formula
def scatter_interactions(
    row: int, output: int, sums: Any, lanes: int, n_outputs: int, used: Any, n_used: int, width: int, results: Any
) -> None:
    """Like `scatter_values`, for a square. Its diagonal gets what the pairs leave of each feature's sum."""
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
