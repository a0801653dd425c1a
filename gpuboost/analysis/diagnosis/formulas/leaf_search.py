"""Find the best split of each leaf of finished trees, under several variants of the parameters at once.

A leaf's histogram of one column becomes a list of running sums (G, H, rows), one for each bin that holds any row,
which every variant then scans.
"""

from typing import NamedTuple

import numpy as np

from gpuboost.analysis.diagnosis.formulas.leaf_histograms import (
    SUM_CELLS,
    WORD_CELLS,
    WORD_COLUMNS,
    DenseColumns,
    build_histograms,
    drain_histogram,
)
from gpuboost.analysis.diagnosis.formulas.leaf_rows import GroupedRows
from gpuboost.formulas.cuts import MAX_BINS
from gpuboost.formulas.elementary import ceil_div
from gpuboost.formulas.growth import may_interact
from gpuboost.formulas.records import record
from gpuboost.formulas.sampling import is_drawn
from gpuboost.formulas.sparse import might_beat
from gpuboost.formulas.teams import raise_to, team_barrier, team_lane, team_range
from gpuboost.formulas.tree_rules import direction_at, node_score, split_score
from gpuboost.utils.arrays import Array
from gpuboost.utils.jit import formula

LEAF = record("node tree start n_rows first_piece n_pieces", "g h")  # `start` is the place of its first row
PIECE = record("start stop")  # a span of a large leaf's grouped rows
SEARCH_SIZES = record(
    "n_teams n_parts n_leaves n_variants n_nodes n_trees n_outputs n_columns n_dense n_sparse n_rows counts_rows "
    "n_pieces"
)


class Search(NamedTuple):
    """The leaves to search, the variants to search them under, and the results."""

    sizes: np.ndarray  # SEARCH_SIZES (1,)
    leaves: np.ndarray  # LEAF (n_leaves,); a leaf's index here is its slot
    nodes: np.ndarray  # TREE_NODE (n_variants, n_nodes)
    columns: np.ndarray  # COLUMN (n_variants, n_columns)
    scaled_params: np.ndarray  # SCALED_PARAMS (n_variants, n_trees)
    tree_params: np.ndarray  # TREE_PARAMS (n_variants,)
    groups: Array  # the interaction constraints, as `may_interact` reads them
    draw_orders: Array  # int32 (n_variants, n_trees, n_columns); negative if the tree did not draw the column
    scores: Array  # float64 (n_parts, n_leaves, n_variants): the best so far in each part of the columns


class DenseScratch(NamedTuple):
    """The int64 work space of `search_dense_leaves`."""

    partials: Array  # (n_words, n_pieces, WORD_CELLS): filled by `add_piece`
    histograms: Array  # (n_teams, WORD_CELLS): all 0 before and after
    sums: Array  # (n_teams, WORD_COLUMNS, SUM_CELLS)


@formula
def best_score(
    sums: np.ndarray,
    first: int,
    stop: int,
    has_missing: bool,
    direction: int,
    min_rows: int,
    best: float,
    leaf: np.record,
    node: np.record,
    scaled_params: np.record,
) -> float:
    """Return the highest of `best` and the scores of the splits along the running sums `sums[first:stop]`.

    With `has_missing`, the first bin holds the missing values, which are tried on both sides.
    """
    for missing_on_right in range(1 + int(has_missing)):
        moved_g = sums[first] * missing_on_right
        moved_h = sums[first + 1] * missing_on_right
        for step in range((stop - first) // 3):
            place = first + 3 * step
            left_g = float(sums[place] - moved_g)
            left_h = float(sums[place + 1] - moved_h)
            if might_beat(left_g, left_h, leaf, best, scaled_params):
                n_left = sums[place + 2] - sums[first + 2] * missing_on_right
                if min_rows == 1 or min(n_left, leaf.n_rows - n_left) >= min_rows:
                    rise = direction_at(step, has_missing, direction)
                    best = max(best, split_score(left_g, left_h, leaf.g, leaf.h, rise, node, scaled_params))
    return best


@formula
def scan_column(
    sums: np.ndarray, first: int, stop: int, has_missing: bool, column: int, part: int, slot: int, search: Search
) -> None:
    """Raise a leaf's scores to its best split on one column, for each variant that lets it use the column."""
    n_variants = search.sizes[0].n_variants
    n_columns = search.sizes[0].n_columns
    leaf = search.leaves[slot]
    output = leaf.tree % search.sizes[0].n_outputs
    first_score = (part * search.sizes[0].n_leaves + slot) * n_variants
    for variant in range(n_variants):
        node = variant * search.sizes[0].n_nodes + leaf.node
        tree = variant * search.sizes[0].n_trees + leaf.tree
        draw_order = int(search.draw_orders[tree * n_columns + column])
        n_words = search.tree_params[variant].n_group_words
        if (
            draw_order >= 0
            and is_drawn(
                draw_order, output, search.nodes[node], search.scaled_params[tree], search.tree_params[variant]
            )
            and (n_words == 0 or may_interact(column, search.nodes, node, search.columns, search.groups, n_words))
        ):
            unsplit = node_score(leaf.g, leaf.h, search.nodes[node], search.scaled_params[tree])
            best = best_score(
                sums,
                first,
                stop,
                has_missing,
                int(search.columns[variant * n_columns + column].direction),
                search.tree_params[variant].min_rows,
                max(search.scores[first_score + variant], unsplit),
                leaf,
                search.nodes[node],
                search.scaled_params[tree],
            )
            raise_to(search.scores, first_score + variant, best)


@formula
def search_dense_leaves(
    team: int, search: Search, grouped: GroupedRows, dense: DenseColumns, scratch: DenseScratch
) -> None:
    """Raise `search.scores` to each leaf's best split on a dense column. Each word of eight columns is one part.

    The teams take the pairs of a word and a leaf in turn. A team builds the word's histograms together, and then one
    thread scans each column, with running sums of its own.
    """
    n_leaves = search.sizes[0].n_leaves
    n_teams = search.sizes[0].n_teams
    histograms = scratch.histograms
    first = team * WORD_CELLS
    first_sum = (team * WORD_COLUMNS + team_lane()) * SUM_CELLS
    for turn in range(ceil_div(search.sizes[0].n_parts * n_leaves - team, n_teams)):
        word = (turn * n_teams + team) // n_leaves
        slot = (turn * n_teams + team) % n_leaves
        build_histograms(
            histograms, first, word, search.leaves[slot], search.sizes[0], grouped, dense, scratch.partials
        )
        team_barrier()
        for byte in team_range(WORD_COLUMNS):
            if word * WORD_COLUMNS + byte < search.sizes[0].n_dense:
                column = int(dense.columns[word * WORD_COLUMNS + byte])
                has_bin_0 = histograms[first + 2 * byte * MAX_BINS + 1] > 0
                has_missing = search.columns[column].has_missing != 0 and has_bin_0
                n_bins = int(search.columns[column].n_bins)
                stop = drain_histogram(histograms, first, byte, n_bins, scratch.sums, first_sum)
                scan_column(scratch.sums, first_sum, stop, has_missing, column, word, slot, search)
            else:  # the last word's unused bytes put every row in bin 0
                drain_histogram(histograms, first, byte, 1, scratch.sums, first_sum)
        team_barrier()
