"""The formulas of `leaf_stage`, which number the leaves of a round's finished trees and give them new values.

`span` says where in `nodes` the round's nodes start and stop. They lie in order of depth, with the roots first. Scratch
arrays have an entry for each of them. The formulas that take a `team` go through the trees a level at a time.
"""

from typing import Any

import numpy as np

from gpuboost.formulas.growth import add_leaf
from gpuboost.formulas.teams import team_barrier, team_range
from gpuboost.formulas.tree_rules import direction_at
from gpuboost.utils.jit import formula


@formula
def count_levels(nodes: Any, span: np.ndarray) -> int:
    return int(nodes[span[1] - 1].depth) + 1 if span[1] > span[0] else 0


@formula
def level_start(nodes: Any, low: int, high: int, depth: int) -> int:
    """Bisect for the first node from `low` on that is at least so deep, or else `high`."""
    while low < high:
        middle = (low + high) // 2
        if nodes[middle].depth < depth:
            low = middle + 1
        else:
            high = middle
    return low


@formula
def number_leaves(
    team: int, nodes: Any, span: np.ndarray, n_trees: int, sizes: np.ndarray, numbers: np.ndarray, starts: np.ndarray
) -> None:
    """Number the leaves from left to right and tree after tree, which does not depend on where a grower put them.

    It writes each node's count of leaves to `sizes`, its number to `numbers`, and each tree's first number to `starts`,
    which has n_trees + 1 entries. A split gets the number of its first leaf, and a node below a pruned split gets -1.
    """
    first = span[0]
    n_levels = count_levels(nodes, span)
    edge = span[1]  # between the levels that are done and the others
    for height in range(n_levels):
        start = level_start(nodes, first, edge, n_levels - 1 - height)
        for index in team_range(start, edge):
            left = nodes[index].left - first
            sizes[index - first] = 1 if left < 0 else sizes[left] + sizes[left + 1]
            numbers[index - first] = -1
        edge = start
        team_barrier()
    for _ in team_range(1):
        starts[0] = 0
        for tree in range(n_trees):
            numbers[tree] = starts[tree]
            starts[tree + 1] = starts[tree] + (sizes[tree] if n_levels > 0 else 0)
    for depth in range(n_levels):
        team_barrier()
        stop = level_start(nodes, edge, span[1], depth + 1)
        for index in team_range(edge, stop):
            if nodes[index].left >= 0 and numbers[index - first] >= 0:
                left = nodes[index].left - first
                numbers[left] = numbers[index - first]
                numbers[left + 1] = numbers[index - first] + sizes[left]
        edge = stop


@formula
def renumber_row(entry: int, numbers: np.ndarray, leaves: np.ndarray) -> None:
    """Replace the node that a row reached by that leaf's number."""
    leaves[entry] = numbers[leaves[entry]]


@formula
def within_bounds(value: float, node: Any) -> float:
    return min(max(value, node.lower), node.upper)


@formula
def bound_children(split: Any, left: Any, right: Any, column: Any) -> None:
    """Hand a split's bounds down. Under a monotone constraint, a value between the children keeps them apart."""
    left.lower = split.lower
    left.upper = split.upper
    right.lower = split.lower
    right.upper = split.upper
    direction = direction_at(split.last_left_bin, column.has_missing != 0, column.direction)
    middle = 0.5 * (within_bounds(left.value, split) + within_bounds(right.value, split))
    if (right.value - left.value) * float(direction) < 0.0:  # they must meet, and the heavier should move less
        middle = within_bounds(split.value, split)
    if direction > 0:
        left.upper = middle
        right.lower = middle
    elif direction < 0:
        left.lower = middle
        right.upper = middle


@formula
def write_values(
    team: int,
    nodes: Any,
    span: np.ndarray,
    numbers: np.ndarray,
    columns: Any,
    largest_step: float,
    learning_rate: np.ndarray,
    steps: np.ndarray,
) -> None:
    """Bound each leaf's step and multiply it by the rate, in `steps` and in `nodes`. A split gets its leaves' mean."""
    first = span[0]
    n_levels = count_levels(nodes, span)
    edge = span[1]
    for height in range(n_levels):
        start = level_start(nodes, first, edge, n_levels - 1 - height)
        for index in team_range(start, edge):
            if numbers[index - first] >= 0:
                left = nodes[index].left
                nodes[index].lower = -largest_step
                nodes[index].upper = largest_step
                if left < 0:
                    nodes[index].value = within_bounds(steps[numbers[index - first]], nodes[index])
                else:
                    left_fraction = nodes[left].cover / (nodes[left].cover + nodes[left + 1].cover)
                    nodes[index].value = (
                        left_fraction * nodes[left].value + (1.0 - left_fraction) * nodes[left + 1].value
                    )
        edge = start
        team_barrier()
    for depth in range(n_levels):
        stop = level_start(nodes, edge, span[1], depth + 1)
        for index in team_range(edge, stop):
            if numbers[index - first] >= 0:
                left = nodes[index].left
                if left >= 0:
                    bound_children(nodes[index], nodes[left], nodes[left + 1], columns[nodes[index].feature])
                nodes[index].value = within_bounds(nodes[index].value, nodes[index]) * learning_rate[0]
                if left < 0:
                    steps[numbers[index - first]] = nodes[index].value
        edge = stop
        team_barrier()


@formula
def add_to_margin(
    entry: int, span: np.ndarray, leaves: np.ndarray, values: np.ndarray, in_float32: int, margins: np.ndarray
) -> None:
    """Add the value of the leaf that a row reached to its margin, unless the round has no trees."""
    if span[1] > span[0]:
        margins[entry] = add_leaf(margins[entry], values[leaves[entry]], in_float32 != 0)
