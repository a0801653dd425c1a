"""The best split of each leaf of finished trees, under several variants of the rules at once.

A leaf's column becomes a list of running sums (G, H, rows), one for each bin that holds any row, which every variant
then scans. `nodes`, `columns`, `draw_orders`, `scaled_params` and `tree_params` hold one variant after another.
"""

from typing import Any

from gpuboost.analysis.diagnosis.formulas.leaf_histograms import (
    LANE_CELLS,
    SUM_CELLS,
    WORD_COLUMNS,
    build_histograms,
    drain_histogram,
)
from gpuboost.formulas.cuts import MAX_BINS
from gpuboost.formulas.growth import may_interact
from gpuboost.formulas.records import record
from gpuboost.formulas.sampling import is_drawn
from gpuboost.formulas.sparse import might_beat
from gpuboost.formulas.teams import raise_to, team_barrier, team_lane, team_range
from gpuboost.formulas.tree_rules import direction_at, node_score, split_score
from gpuboost.utils.jit import formula

LEAF = record("node tree start n_rows first_piece n_pieces", "g h")  # `start` is the place of its first row
PIECE = record("start stop")
SEARCH = record(
    "n_lanes n_parts n_leaves n_variants n_nodes n_trees n_outputs n_columns n_dense n_sparse n_rows counts_rows "
    "n_pieces"
)


@formula
def best_score(
    sums: Any,
    first: int,
    stop: int,
    has_missing: bool,
    direction: int,
    min_rows: int,
    best: float,
    leaf: Any,
    node: Any,
    scaled_params: Any,
) -> float:
    """The highest of `best` and the scores of a list of running sums. With `has_missing`, its first bin is missing."""
    for missing_on_right in range(1 + int(has_missing)):
        moved_g = sums[first] * missing_on_right
        moved_h = sums[first + 1] * missing_on_right
        for step in range((stop - first) // 3):
            at = first + 3 * step
            left_g = float(sums[at] - moved_g)
            left_h = float(sums[at + 1] - moved_h)
            if might_beat(left_g, left_h, leaf, best, scaled_params):
                n_left = sums[at + 2] - sums[first + 2] * missing_on_right
                if min_rows == 1 or min(n_left, leaf.n_rows - n_left) >= min_rows:
                    rise = direction_at(step, has_missing, direction)
                    best = max(best, split_score(left_g, left_h, leaf.g, leaf.h, rise, node, scaled_params))
    return best


@formula
def scan_column(
    sums: Any,
    first: int,
    stop: int,
    has_missing: bool,
    column: int,
    leaf: Any,
    sizes: Any,
    nodes: Any,
    columns: Any,
    groups: Any,
    draw_orders: Any,
    scaled_params: Any,
    tree_params: Any,
    scores: Any,
    own: int,
) -> None:
    """Raise the leaf's score, from `scores[own]` on, for each variant that may use the column."""
    for variant in range(sizes.n_variants):
        index = variant * sizes.n_nodes + leaf.node
        tree = variant * sizes.n_trees + leaf.tree
        draw_order = int(draw_orders[tree * sizes.n_columns + column])
        n_words = tree_params[variant].n_group_words
        if (
            draw_order >= 0
            and is_drawn(
                draw_order, leaf.tree % sizes.n_outputs, nodes[index], scaled_params[tree], tree_params[variant]
            )
            and (n_words == 0 or may_interact(column, nodes, index, columns, groups, n_words))
        ):
            best = max(scores[own + variant], node_score(leaf.g, leaf.h, nodes[index], scaled_params[tree]))
            direction = int(columns[variant * sizes.n_columns + column].direction)
            min_rows = tree_params[variant].min_rows
            best = best_score(
                sums, first, stop, has_missing, direction, min_rows, best, leaf, nodes[index], scaled_params[tree]
            )
            raise_to(scores, own + variant, best)


@formula
def search_dense_leaves(
    lane: int,
    sizes: Any,
    leaves: Any,
    nodes: Any,
    columns: Any,
    groups: Any,
    draw_orders: Any,
    scaled_params: Any,
    tree_params: Any,
    rows: Any,
    terms: Any,
    scores: Any,
    dense: Any,
    words: Any,
    partials: Any,
    work: Any,
    sums: Any,
) -> None:
    """A part is a word. `scores` has the shape (n_parts, n_leaves, n_variants), and histograms start and end at 0.

    A team builds a word's histograms together, and then a thread scans each column, with running sums of its own.
    """
    n_leaves = sizes[0].n_leaves
    n_lanes = sizes[0].n_lanes
    first = lane * LANE_CELLS
    first_sum = (lane * WORD_COLUMNS + team_lane()) * SUM_CELLS
    for turn in range((sizes[0].n_parts * n_leaves - lane + n_lanes - 1) // n_lanes):
        item = turn * n_lanes + lane
        word = item // n_leaves
        slot = item % n_leaves
        build_histograms(work, first, word, leaves[slot], sizes[0], rows, terms, words, partials)
        team_barrier()
        for byte in team_range(WORD_COLUMNS):
            if word * WORD_COLUMNS + byte < sizes[0].n_dense:
                column = int(dense[word * WORD_COLUMNS + byte])
                has_missing = columns[column].has_missing != 0 and work[first + 2 * byte * MAX_BINS + 1] > 0
                stop = drain_histogram(work, first, byte, int(columns[column].n_bins), sums, first_sum)
                scan_column(
                    sums,
                    first_sum,
                    stop,
                    has_missing,
                    column,
                    leaves[slot],
                    sizes[0],
                    nodes,
                    columns,
                    groups,
                    draw_orders,
                    scaled_params,
                    tree_params,
                    scores,
                    item * sizes[0].n_variants,
                )
            else:
                drain_histogram(work, first, byte, 1, sums, first_sum)
        team_barrier()
