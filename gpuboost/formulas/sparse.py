"""Finds splits in a sparse column by scanning its sorted entries, with no histogram.

This is the sparsity-aware exact search. It suits a column that has about as many bins as entries. One pass over the
entries, in order of their bins, serves all nodes of a level: each row has a `MARK` that names its node, and its entry
is added to that node's `TALLY`. Bins below the common one are summed upwards and those above it downwards, so the rows
that are not listed are never visited::

    bins     0   1   2   [common]   4   5   6
             left sums ->        <- right sums

Throughout, `sparse` is a `SparseColumns`, and `fit` has the arrays `nodes`, `columns`, `groups` and `searched`.
"""

from typing import Any

import numpy as np

from gpuboost.formulas.cuts import MAX_BINS
from gpuboost.formulas.growth import node_allows
from gpuboost.formulas.sampling import is_threshold_drawn
from gpuboost.formulas.tree_rules import beats, direction_at, missing_goes_left, split_key, split_score
from gpuboost.utils.jit import formula, inner

MARKS_AHEAD = 24  # entries between a prefetch and its use
SCREEN_SLACK = 1e-9  # covers the rounding error of `might_beat`


def prefetch_element(array: Any, index: int) -> None:
    """Hint that an element will soon be read. Only the CPU backend acts on it."""


@formula
def sort_by_bin(
    lane: int,
    n_lanes: int,
    n_columns: int,
    starts: np.ndarray,
    rows: np.ndarray,
    bins: np.ndarray,
    places: np.ndarray,
    sorted_rows: np.ndarray,
    sorted_bins: np.ndarray,
) -> None:
    """Sort the entries of each of one lane's columns by bin, with a stable counting sort.

    The columns are divided evenly among `n_lanes` lanes. `places` is int64 scratch of shape (n_lanes, MAX_BINS).
    """
    first_place = lane * MAX_BINS
    for column in range(n_columns * lane // n_lanes, n_columns * (lane + 1) // n_lanes):
        for bin in range(MAX_BINS):
            places[first_place + bin] = 0
        for entry in range(starts[column], starts[column + 1]):
            places[first_place + bins[entry]] += 1
        stop = starts[column]
        for bin in range(MAX_BINS):
            stop += places[first_place + bin]
            places[first_place + bin] = stop - places[first_place + bin]
        for entry in range(starts[column], starts[column + 1]):
            sorted_rows[places[first_place + bins[entry]]] = rows[entry]
            sorted_bins[places[first_place + bins[entry]]] = bins[entry]
            places[first_place + bins[entry]] += 1


@formula
def find_entry(sparse: Any, index: int, row: int) -> int:
    """Return the first entry of sparse column `index` whose row is at least `row`, by bisection."""
    low = sparse.starts[index]
    high = sparse.starts[index + 1]
    while low < high:
        middle = (low + high) >> 1
        is_before = sparse.rows[middle] < row
        low = middle + 1 if is_before else low
        high = high if is_before else middle
    return low


@formula
def sparse_bin(sparse: Any, index: int, row: int) -> int:
    """Return a row's bin in sparse column `index`."""
    entry = find_entry(sparse, index, row)
    is_listed = entry < sparse.starts[index + 1] and sparse.rows[entry] == row
    return int(sparse.bins[entry] if is_listed else sparse.common_bins[index])


@formula
def begin_tally(tally: Any, node: Any) -> None:
    """Start a tally for a new level, from the best candidate of its `SEARCHED` record."""
    tally.last_bin = -1
    tally.score = node.score
    tally.key = node.key


@formula
def restart_sums(tally: Any) -> None:
    tally.g = 0.0
    tally.h = 0.0
    tally.n_rows = 0


@formula
def enlist(tally: Any, head: int) -> None:
    """Clear the sums of a node that the column meets for the first time, and link it before the list's `head`."""
    restart_sums(tally)
    tally.missing_g = 0.0
    tally.missing_h = 0.0
    tally.n_missing = 0
    tally.lower_h = 0.0
    tally.next = head


@formula
def add_entry(tally: Any, mark: Any, bin: int) -> None:
    """Add a marked row to the sums of a tally."""
    tally.g += mark.g
    tally.h += mark.h
    tally.n_rows += 1
    tally.last_bin = bin


@formula
def note_missing(tally: Any) -> None:
    """Record that all rows in the tally so far are missing."""
    tally.missing_g = tally.g
    tally.missing_h = tally.h
    tally.n_missing = tally.n_rows


@formula
def miss_the_rest(tally: Any, node: Any) -> None:
    """Record that the node's rows outside the tally are missing. The tally must have all its listed rows."""
    tally.missing_g = node.g - tally.g
    tally.missing_h = node.h - tally.h
    tally.n_missing = node.n_rows - tally.n_rows


@formula
def might_beat(left_g: float, left_h: float, node: Any, score: float, scaled_params: Any) -> bool:
    """Return False if a split cannot reach `score`. This cheap test needs no division.

    It ignores the L1 penalty and the bounds on steps, which can only lower a score.
    """
    right_g = node.g - left_g
    left = left_h + min(scaled_params.l2, 1e100)
    right = node.h - left_h + min(scaled_params.l2, 1e100)
    return left_g * left_g * right + right_g * right_g * left >= score * (1.0 - SCREEN_SLACK) * left * right


@inner  # on the CPU, a copy in each caller would be slow to compile
@formula
def is_allowed(
    bin: int, node: Any, column: int, draw_order: int, fit: Any, scaled_params: Any, tree_params: Any
) -> bool:
    """Return whether the draws and the interaction constraints let a `SEARCHED` node split after `bin` of a column."""
    has_missing = fit.columns[column].has_missing != 0
    is_drawn = is_threshold_drawn(bin, fit.columns[column].n_bins, has_missing, fit.nodes[node.index], scaled_params)
    return is_drawn and node_allows(fit, node.index, node.tree, column, draw_order, scaled_params, tree_params)


@formula
def consider(
    tally: Any,
    is_upper: bool,
    bin: int,
    node: Any,
    column: int,
    draw_order: int,
    fit: Any,
    scaled_params: Any,
    tree_params: Any,
) -> None:
    """Score the split after `bin`, with the missing rows on either side, and keep it in the tally if it is the best.

    The tally has the sums of the split's right side if `is_upper`, and else of its left. `node` is a `SEARCHED` record.
    """
    for missing_on_left in range(0 if tally.n_missing else 1, 2):
        left_g = (node.g - tally.g if is_upper else tally.g) - (0.0 if missing_on_left else tally.missing_g)
        left_h = (node.h - tally.h if is_upper else tally.h) - (0.0 if missing_on_left else tally.missing_h)
        if might_beat(left_g, left_h, node, tally.score, scaled_params):
            n_left = (node.n_rows - tally.n_rows if is_upper else tally.n_rows) - (
                0 if missing_on_left else tally.n_missing
            )
            has_missing = fit.columns[column].has_missing != 0
            direction = direction_at(bin, has_missing, fit.columns[column].direction)
            score = split_score(left_g, left_h, node.g, node.h, direction, fit.nodes[node.index], scaled_params)
            key = split_key(column, bin, missing_goes_left(tally.missing_h, missing_on_left != 0, left_h, node.h))
            is_valid = min(n_left, node.n_rows - n_left) >= tree_params.min_rows and beats(
                score, key, tally.score, tally.key
            )
            if is_valid and is_allowed(bin, node, column, draw_order, fit, scaled_params, tree_params):
                tally.score = score
                tally.key = key
                tally.left_g = left_g
                tally.left_h = left_h


@formula
def sum_missing(sparse: Any, start: int, stop: int, marks: Any, first_mark: int, tallies: Any, fit: Any) -> int:
    """Find each node's missing sums in a first pass, for a column whose unlisted rows are the missing ones.

    Returns the head of the list of the nodes that it met.
    """
    head = -1
    for entry in range(start, stop):
        prefetch_element(marks, sparse.rows[min(entry + MARKS_AHEAD, stop - 1)])
        row = int(sparse.rows[entry])
        node = marks[row].node - first_mark
        if node >= 0:
            if tallies[node].last_bin < 0:
                enlist(tallies[node], head)
                head = node
            add_entry(tallies[node], marks[row], 0)
    met = head
    while met >= 0:
        miss_the_rest(tallies[met], fit.searched[met])
        restart_sums(tallies[met])
        met = tallies[met].next
    return head


@formula
def search_column(
    sparse: Any,
    index: int,
    draw_order: int,
    marks: Any,
    first_mark: int,
    tallies: Any,
    fit: Any,
    scaled_params: Any,
    tree_params: Any,
) -> None:
    """Improve the best candidate in the tally of each node of one tree, from sparse column `index`.

    Parameters
    ----------
    draw_order : int
        That of the column's feature in the tree's draw.
    marks : MARK array of shape (n_rows,)
    first_mark : int
        The mark of the frontier's first node. A lower mark is stale, and its row is skipped.
    tallies : TALLY array with one record for each node of the frontier
    """
    column = int(sparse.columns[index])
    common = int(sparse.common_bins[index])
    start = sparse.starts[index]
    stop = sparse.starts[index + 1]
    head = -1
    middle = start
    unlisted_miss = common == 0 and fit.columns[column].has_missing != 0
    if unlisted_miss and start < stop and sparse.sorted_bins[start] != sparse.sorted_bins[stop - 1]:
        head = sum_missing(sparse, start, stop, marks, first_mark, tallies, fit)
    while middle < stop and sparse.sorted_bins[middle] < common:
        prefetch_element(marks, sparse.sorted_rows[min(middle + MARKS_AHEAD, stop - 1)])
        row = int(sparse.sorted_rows[middle])
        bin = int(sparse.sorted_bins[middle])
        node = marks[row].node - first_mark
        if node >= 0:
            if tallies[node].last_bin < 0:
                enlist(tallies[node], head)
                head = node
            elif tallies[node].last_bin != bin:
                consider(
                    tallies[node],
                    False,
                    tallies[node].last_bin,
                    fit.searched[node],
                    column,
                    draw_order,
                    fit,
                    scaled_params,
                    tree_params,
                )
            add_entry(tallies[node], marks[row], bin)
            if bin == 0 and fit.columns[column].has_missing:
                note_missing(tallies[node])
        middle += 1
    met = -1 if unlisted_miss else head
    while met >= 0:
        consider(
            tallies[met],
            False,
            tallies[met].last_bin,
            fit.searched[met],
            column,
            draw_order,
            fit,
            scaled_params,
            tree_params,
        )
        tallies[met].lower_h = tallies[met].h
        restart_sums(tallies[met])
        met = tallies[met].next

    for skipped in range(stop - middle):
        entry = stop - 1 - skipped
        prefetch_element(marks, sparse.sorted_rows[max(entry - MARKS_AHEAD, start)])
        row = int(sparse.sorted_rows[entry])
        bin = int(sparse.sorted_bins[entry])
        node = marks[row].node - first_mark
        if node >= 0:
            if tallies[node].last_bin < 0:
                enlist(tallies[node], head)
                head = node
            elif tallies[node].n_rows > 0 and tallies[node].last_bin != bin:
                consider(
                    tallies[node], True, bin, fit.searched[node], column, draw_order, fit, scaled_params, tree_params
                )
            add_entry(tallies[node], marks[row], bin)
    while head >= 0:
        if unlisted_miss:
            miss_the_rest(tallies[head], fit.searched[head])
        if tallies[head].n_rows > 0 and tallies[head].h + tallies[head].lower_h < fit.searched[head].h:
            consider(
                tallies[head], True, common, fit.searched[head], column, draw_order, fit, scaled_params, tree_params
            )
        tallies[head].last_bin = -1
        head = tallies[head].next
