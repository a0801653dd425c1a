"""The formulas of TreeSHAP for vector leaves. `gpuboost.analysis.explain.vector_shap` prepares their arguments.

The notation is that of `gpuboost.formulas.shap`. Rows come in tiles of `lanes`, and every innermost loop runs along a
tile, so that a CPU vectorises it and a GPU's threads read neighbouring values.
"""

from typing import NamedTuple

import numpy as np

from gpuboost.formulas.teams import team_range
from gpuboost.utils.arrays import Array
from gpuboost.utils.jit import formula


class Edges(NamedTuple):
    """The condition on the way into each node of a forest. All but `set_bits` have shape (n_nodes,)."""

    features: Array
    thresholds: Array
    set_starts: Array  # as in `Packed`, but -1 for a threshold
    default_sides: Array  # 1 if missing values go right
    sides: Array  # 1 for a right child
    earlier: Array  # the next edge above whose condition a row must meet too, or -1
    set_bits: Array


class Paths(NamedTuple):
    """Some leaves, each with a *link* for each feature on its path and a *term* for each cell that it adds to."""

    link_starts: Array  # (n_leaves + 1,)
    lines: Array  # (n_links,): the link's line of `meets`, which holds its o
    fractions: Array  # (n_links,): its z
    term_starts: Array  # (n_leaves + 1,)
    first_links: Array  # (n_terms,)
    second_links: Array  # (n_terms,): the same as the first, except in an interaction


class Cells(NamedTuple):
    """Terms, sorted by the cell that they add to: a feature, or a pair of features."""

    places: Array  # (n_cells,): among one output's cells
    starts: Array  # (n_cells + 1,)
    lines: Array  # (n_terms,): the term's line of `weights`
    vectors: Array  # (n_terms,): the vector that its weight multiplies


@formula
def follow_edge(
    tile: int,
    line: int,
    tiles: Array,
    n_features: int,
    lanes: int,
    edges: Edges,
    chosen: Array,
    n_lines: int,
    meets: Array,
) -> None:
    """Write 1 for each row that meets the conditions of the edge `chosen[line]` and of its earlier ones, else 0.

    `tiles` has shape (n_tiles, n_features, lanes), and `meets` has shape (n_tiles, n_lines, lanes).
    """
    target = (tile * n_lines + line) * lanes
    for lane in team_range(lanes):
        meets[target + lane] = 1.0
    edge = int(chosen[line])
    while edge >= 0:
        column = (tile * n_features + edges.features[edge]) * lanes
        threshold = edges.thresholds[edge]
        set_start = edges.set_starts[edge]
        if_right = float(edges.sides[edge])
        if_missing = 1.0 if edges.default_sides[edge] == edges.sides[edge] else 0.0
        if set_start < 0:
            for lane in team_range(lanes):
                value = tiles[column + lane]
                if_present = if_right if value >= threshold else 1.0 - if_right
                meets[target + lane] *= if_missing if np.isnan(value) else if_present
        else:
            for lane in team_range(lanes):
                if np.isnan(tiles[column + lane]):
                    meets[target + lane] *= if_missing
                else:
                    code = int(tiles[column + lane])
                    is_member = ((edges.set_bits[set_start + (code >> 3)] >> (code & 7)) & 1) != 0
                    meets[target + lane] *= if_right if is_member else 1.0 - if_right
        edge = int(edges.earlier[edge])


@formula
def weigh_leaf(
    tile: int,
    leaf: int,
    meets: Array,
    n_lines: int,
    lanes: int,
    paths: Paths,
    n_leaves: int,
    quadrature: Array,
    n_points: int,
    products: Array,
    weights: Array,
) -> None:
    """Write the weight of each of a leaf's terms: the integral of c_i, or of c_i c_j, times the product of all f.

    `quadrature` holds the points and then their weights. `products` is scratch of shape (n_tiles, n_leaves, lanes), and
    `weights` has shape (n_tiles, n_terms, lanes).
    """
    product = (tile * n_leaves + leaf) * lanes
    tile_terms = tile * paths.term_starts[n_leaves]
    for term in range(paths.term_starts[leaf], paths.term_starts[leaf + 1]):
        for lane in team_range(lanes):
            weights[(tile_terms + term) * lanes + lane] = 0.0
    for point in range(n_points):
        t = quadrature[point]
        point_weight = quadrature[n_points + point]
        unmet_rate = -1.0 / (1.0 - t)
        for lane in team_range(lanes):
            products[product + lane] = point_weight
        for link in range(paths.link_starts[leaf], paths.link_starts[leaf + 1]):
            line = (tile * n_lines + paths.lines[link]) * lanes
            unmet_factor = paths.fractions[link] * (1.0 - t)
            for lane in team_range(lanes):
                products[product + lane] *= unmet_factor + meets[line + lane] * t
        for term in range(paths.term_starts[leaf], paths.term_starts[leaf + 1]):
            first = paths.first_links[term]
            second = paths.second_links[term]
            first_line = (tile * n_lines + paths.lines[first]) * lanes
            second_line = (tile * n_lines + paths.lines[second]) * lanes
            first_rate = met_rate(paths.fractions[first], t)
            second_rate = 1.0 if second == first else met_rate(paths.fractions[second], t)
            second_unmet_rate = 1.0 if second == first else unmet_rate
            target = (tile_terms + term) * lanes
            for lane in team_range(lanes):
                rate = first_rate if meets[first_line + lane] > 0.0 else unmet_rate
                rate *= second_rate if meets[second_line + lane] > 0.0 else second_unmet_rate
                weights[target + lane] += products[product + lane] * rate


@formula
def met_rate(fraction: float, t: float) -> float:
    """Return c for a row that meets a link's conditions."""
    return (1.0 - fraction) / (fraction * (1.0 - t) + t)


@formula
def add_weighted_vectors(
    line: int,
    output: int,
    weights: Array,
    n_lines: int,
    lanes: int,
    cells: Cells,
    n_cells: int,
    vectors: Array,
    n_outputs: int,
    n_places: int,
    sums: Array,
) -> None:
    """Add each of a cell's terms, a weight times a value, to one output's sums. `line` counts the cells tile by tile.

    This is a matrix product, in an order that is the same on every device. `weights` has shape
    (n_tiles, n_lines, lanes), and `sums` has shape (n_tiles, n_outputs, n_places, lanes).
    """
    tile = line // n_cells
    cell = line % n_cells
    target = ((tile * n_outputs + output) * n_places + cells.places[cell]) * lanes
    term = int(cells.starts[cell])
    stop = int(cells.starts[cell + 1])
    while term + 4 <= stop:  # four at a time, to read and write the sums less often
        line_0 = (tile * n_lines + cells.lines[term]) * lanes
        line_1 = (tile * n_lines + cells.lines[term + 1]) * lanes
        line_2 = (tile * n_lines + cells.lines[term + 2]) * lanes
        line_3 = (tile * n_lines + cells.lines[term + 3]) * lanes
        value_0 = vectors[cells.vectors[term] * n_outputs + output]
        value_1 = vectors[cells.vectors[term + 1] * n_outputs + output]
        value_2 = vectors[cells.vectors[term + 2] * n_outputs + output]
        value_3 = vectors[cells.vectors[term + 3] * n_outputs + output]
        for lane in team_range(lanes):
            first_half = weights[line_0 + lane] * value_0 + weights[line_1 + lane] * value_1
            second_half = weights[line_2 + lane] * value_2 + weights[line_3 + lane] * value_3
            sums[target + lane] += first_half + second_half
        term += 4
    for last in range(term, stop):
        source = (tile * n_lines + cells.lines[last]) * lanes
        value = vectors[cells.vectors[last] * n_outputs + output]
        for lane in team_range(lanes):
            sums[target + lane] += weights[source + lane] * value
