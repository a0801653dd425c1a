"""The CPU kernels for SHAP values. `gpuboost.formulas.shap` explains the method.

The rows of a tile take each step of a SHAP program together, eight rows to a vector. A lone row would leave seven
of those idle, so `add_row_shap` fills the vector with quadrature points instead.
"""

from typing import Any

import numpy as np

from gpuboost.backends.cpu.runtime.memory import Pointer, offset, pointer, prefetch
from gpuboost.backends.cpu.runtime.simd import LANES, load, splat, store, where_above, where_missing
from gpuboost.formulas.shap import ASTRAY, CLOSE, LEFT, OPEN_ROOT, OPEN_SECOND, RIGHT, in_set, quantise, table_place
from gpuboost.trees.shap_program import ShapProgram, Traversal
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


# Where a level of the stack of `add_row_shap` has each vector. The children's are at the parity of their edges.
HELD, TURN, FEATURE, FACTORS, RATES = 0, LANES, LANES + 1, 2 * LANES, 4 * LANES
# Every eighth level also has a vector for each point, with the rates of the path's edges at eight depths from its own.
PATH_RATES, ROW_LEVEL = 6 * LANES, (6 + LANES) * LANES


@inlined
def row_turn(step: Any, value: float, set_bits: Pointer, levels: Pointer) -> int | np.int64:
    """Return one row's turn at a split, as `find_turns` does for many."""
    if step.earlier_depth >= 0 and levels[step.earlier_depth * ROW_LEVEL + TURN] != step.earlier_turn:
        return ASTRAY
    if np.isnan(value):
        return step.default_turn
    return np.int64(in_set(value, step, set_bits) if step.set_start >= 0 else value >= step.threshold)


@inlined
def weigh_children(edges: np.ndarray, left: int, turn: int, t: Any, level: Pointer) -> None:
    """Write both children's factors and rates at the points `t`, to the bits that `tabulate_edge` gives that turn."""
    taken, other = left + (turn & 1), left + 1 - (turn & 1)
    taken_value = edges[taken].mean if edges[taken].n_steps == 0 else 1.0
    other_value = edges[other].mean if edges[other].n_steps == 0 else 1.0
    to_taken, to_other = offset(level, (taken & 1) * LANES), offset(level, (other & 1) * LANES)
    if turn == ASTRAY:
        store(to_taken, FACTORS, splat(edges[taken].fraction * taken_value))
        store(to_other, FACTORS, splat(edges[other].fraction * other_value))
        store(to_taken, RATES, splat(0.0))
        store(to_other, RATES, splat(0.0))
    else:
        before, one = edges[left].earlier_fraction, splat(1.0)
        undo = one / (splat(before) * (one - t) + t)
        undone_rate = splat(1.0 - before) * undo
        after = before * edges[taken].fraction
        met = splat(after) * (one - t) + t
        store(to_taken, FACTORS, met * undo * splat(taken_value))
        store(to_taken, RATES, splat(1.0 - after) / met - undone_rate)
        store(to_other, FACTORS, splat(before * edges[other].fraction) * (one - t) * undo * splat(other_value))
        store(to_other, RATES, splat(-1.0) / (one - t) - undone_rate)


@inlined
def sum_points(terms: Any, scratch: Pointer, n_points: int) -> float:
    """Add up the first lanes of a vector in their order, as `add_shap` adds its points."""
    store(scratch, 0, terms)
    total = 0.0
    for point in range(n_points):
        total += scratch[point]
    return total


@inlined
def note_edge(levels: Pointer, depth: int, edge: int, n_points: int) -> None:
    """Copy to `PATH_RATES` the rates of the edge by which the path leaves its split at `depth`."""
    lane = depth & (LANES - 1)
    rates = offset(levels, depth * ROW_LEVEL + RATES + (edge & 1) * LANES)
    for point in range(n_points):
        levels[(depth - lane) * ROW_LEVEL + PATH_RATES + point * LANES + lane] = rates[point]


@inlined
def add_row_interactions(
    step: Any, scratch: Pointer, levels: Pointer, n_points: int, rounder: float, sums: Pointer
) -> None:
    """Do what `add_interactions` does, for eight edges at a time. `scratch` begins with the split's terms."""
    for first in range(0, step.depth, LANES):
        total = splat(0.0)
        for point in range(n_points):
            total = total + splat(scratch[point]) * load(levels, first * ROW_LEVEL + PATH_RATES + point * LANES)
        store(scratch, LANES, quantise(total, splat(rounder)))
        for lane in range(min(LANES, step.depth - first)):
            feature = np.int64(levels[(first + lane) * ROW_LEVEL + FEATURE])
            sums[feature] += scratch[LANES + lane] if feature != step.feature else 0.0


@entry
def add_row_shap(
    row: np.ndarray,
    traversal: Traversal,
    points: np.ndarray,
    weights: np.ndarray,
    n_points: int,
    rounder: float,
    stack: np.ndarray,
    sums: np.ndarray,
    with_interactions: bool,
) -> None:
    """Add to `sums` what `add_shap` would for one row, with no table: each step computes what it would look up.

    `points` and `weights` are padded to a vector. `stack` is float64 scratch of shape (depth + 1, ROW_LEVEL).
    """
    steps, edges, n_features = traversal.steps, traversal.edges, len(row)
    scratch, levels = pointer(stack), offset(pointer(stack), ROW_LEVEL)
    t, current = load(pointer(points), 0), splat(0.0)
    for index in range(len(steps)):
        step, coming = steps[index], steps[min(index + 2 * STEPS_AHEAD, len(steps) - 1)]
        prefetch(offset(pointer(edges), coming.near))
        prefetch(offset(pointer(edges), coming.far))
        level = offset(levels, step.depth * ROW_LEVEL)
        near, far = offset(level, (step.near & 1) * LANES), offset(level, (step.far & 1) * LANES)
        if step.kind != CLOSE:
            turn = row_turn(step, row[step.feature], pointer(traversal.set_bits), levels)
            level[TURN], level[FEATURE] = turn, step.feature
            if with_interactions and step.depth:
                note_edge(levels, step.depth - 1, step.edge, n_points)
            weigh_children(edges, min(step.near, step.far), turn, t, level)
            product = current
            if step.kind == OPEN_ROOT:
                product = load(pointer(weights), 0)
            elif step.kind == OPEN_SECOND:
                product = load(level, HELD - ROW_LEVEL)
                store(level, HELD - ROW_LEVEL, current)
            current = product * load(near, FACTORS)
            store(level, HELD, product * load(far, FACTORS))
            continue
        terms = current * load(near, RATES) + load(level, HELD) * load(far, RATES)
        current = current + load(level, HELD)
        line = step.output * n_features + step.feature
        cell = line * n_features + step.feature if with_interactions else line
        sums[cell] += quantise(sum_points(terms, scratch, n_points), rounder)
        if with_interactions:
            add_row_interactions(step, scratch, levels, n_points, rounder, offset(pointer(sums), line * n_features))
