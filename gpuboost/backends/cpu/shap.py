"""The CPU kernel for SHAP values. `gpuboost.formulas.shap` explains the method.

The rows of a tile take each step of a SHAP program together, eight rows to a vector.
"""

from typing import Any

import numpy as np

from gpuboost.backends.cpu.runtime.memory import Pointer, offset, pointer, prefetch
from gpuboost.backends.cpu.runtime.simd import LANES, load, splat, store, where_above, where_missing
from gpuboost.formulas.shap import ASTRAY, CLOSE, LEFT, OPEN_ROOT, OPEN_SECOND, RIGHT, in_set, quantise, table_place
from gpuboost.trees.shap_program import ShapProgram
from gpuboost.utils.jit import entry, inlined

STEPS_AHEAD = 12  # the table is in breadth-first order, which no processor foresees


@inlined
def look_up(program: ShapProgram, edge: int, place: int, turns: Any) -> Any:
    """Return each lane's factor or rate for an edge, chosen by the lane's turn. `place` is its offset for one turn."""
    table, n_points = offset(pointer(program.table), place), len(program.weights)
    left, right = splat(table[table_place(edge, LEFT, n_points)]), splat(table[table_place(edge, RIGHT, n_points)])
    astray = splat(table[table_place(edge, ASTRAY, n_points)])
    return where_above(turns, splat(RIGHT + 0.5), astray, where_above(turns, splat(LEFT + 0.5), right, left))


@inlined
def find_turns(step: Any, values: Pointer, set_bits: Pointer, turns: Pointer, earlier: Pointer, lanes: int) -> None:
    """Write each row's turn at a split. `earlier` has its turn at the nearest split above on the same feature."""
    default_turn, threshold = float(step.default_turn), step.threshold
    if step.set_start >= 0:
        for lane in range(lanes):
            turns[lane] = default_turn if np.isnan(values[lane]) else in_set(values[lane], step, set_bits)
    else:
        for lane in range(0, lanes, LANES):
            value, left, right = load(values, lane), splat(float(LEFT)), splat(float(RIGHT))
            numbers = where_above(splat(threshold), value, left, right)
            store(turns, lane, where_missing(value, splat(default_turn), numbers))
    for lane in range(0, lanes if step.earlier_depth >= 0 else 0, LANES):
        gap = load(earlier, lane) - splat(float(step.earlier_turn))
        store(turns, lane, where_above(gap * gap, splat(0.5), splat(float(ASTRAY)), load(turns, lane)))


@inlined
def open_split(step: Any, program: ShapProgram, current: Pointer, held: Pointer, above: Pointer, lanes: int) -> None:
    """Multiply the path's product by both children's factors: the near child's to `current`, the other's to `held`."""
    n_points = len(program.weights)
    for lane in range(0, lanes, LANES):
        turns = load(held, n_points * lanes + lane)
        for point in range(n_points):
            cell = point * lanes + lane
            product = load(current, cell)
            if step.kind == OPEN_ROOT:
                product = splat(pointer(program.weights)[point])
            elif step.kind == OPEN_SECOND:
                product, first_sum = load(above, cell), product
                store(above, cell, first_sum)
            near, far = look_up(program, step.near, 2 * point, turns), look_up(program, step.far, 2 * point, turns)
            store(current, cell, product * near)
            store(held, cell, product * far)


@inlined
def close_split(step: Any, program: ShapProgram, current: Pointer, held: Pointer, sums: Pointer, lanes: int) -> None:
    """Add a split's term to its feature's `sums`, and pass the sum of both children up in `current`.

    The term of each quadrature point is left in `held`, for `add_interactions`.
    """
    n_points = len(program.weights)
    for lane in range(0, lanes, LANES):
        turns, total = load(held, n_points * lanes + lane), splat(0.0)
        for point in range(n_points):
            cell, rate = point * lanes + lane, 2 * point + 1
            near, far = load(current, cell), load(held, cell)
            term = near * look_up(program, step.near, rate, turns) + far * look_up(program, step.far, rate, turns)
            store(current, cell, near + far)
            store(held, cell, term)
            total = total + term
        store(sums, lane, load(sums, lane) + quantise(total, splat(program.rounder)))


@inlined
def add_interactions(
    step: Any, program: ShapProgram, terms: Pointer, turns: Pointer, sums: Pointer, lanes: int
) -> None:
    """Add the interactions of a split that has just been closed with each edge above it."""
    above, n_points, edge = pointer(program.above), len(program.weights), np.int64(step.edge)
    for depth in range(step.depth - 1, -1, -1):
        feature = above[2 * edge + 1]
        cells = offset(sums, feature * lanes)
        for lane in range(0, lanes if feature != step.feature else 0, LANES):
            turn, total = load(turns, depth * (n_points + 1) * lanes + lane), splat(0.0)
            for point in range(n_points):
                total = total + load(terms, point * lanes + lane) * look_up(program, edge, 2 * point + 1, turn)
            store(cells, lane, load(cells, lane) + quantise(total, splat(program.rounder)))
        edge = np.int64(above[2 * edge])


@entry
def add_shap(
    tiles: np.ndarray, program: ShapProgram, stack: np.ndarray, sums: np.ndarray, with_interactions: bool
) -> None:
    """Run a SHAP program for each tile of rows. See `Backend.add_shap`.

    `stack` is float64 scratch of shape (depth + 2, n_points + 1, lanes). Its first level holds the current product or
    sum. Level d + 2 holds that of the other child at depth d, and then the rows' turns there.
    """
    _, n_features, lanes = tiles.shape
    current, level, n_points = pointer(stack), stack[0].size, len(program.weights)
    turns = offset(current, 3 * level - lanes)
    for tile in range(len(tiles)):
        values, tile_sums = pointer(tiles[tile]), pointer(sums[tile])
        for index in range(len(program.steps)):
            step, coming = program.steps[index], program.steps[min(index + STEPS_AHEAD, len(program.steps) - 1)]
            children = offset(pointer(program.table), table_place(min(coming.near, coming.far), 0, n_points))
            for place in range(0, 0 if coming.kind == CLOSE else table_place(2, 0, n_points), LANES):
                prefetch(offset(children, place))
            held, line = offset(current, (step.depth + 2) * level), step.output * n_features + step.feature
            if step.kind != CLOSE:
                step_turns, earlier = offset(turns, step.depth * level), offset(turns, step.earlier_depth * level)
                column = offset(values, step.feature * lanes)
                find_turns(step, column, pointer(program.set_bits), step_turns, earlier, lanes)
                open_split(step, program, current, held, offset(held, -level), lanes)
                continue
            cell = line * n_features + step.feature if with_interactions else line
            close_split(step, program, current, held, offset(tile_sums, cell * lanes), lanes)
            if with_interactions:
                add_interactions(step, program, held, turns, offset(tile_sums, line * n_features * lanes), lanes)
