"""Search the sparse columns of leaves, at a cost that follows the stored entries and not leaves times columns.

The CPU walks each column and links its entries into one list for each leaf, in `search_sparse_leaves`. A GPU sorts the
entries of many columns by leaf and adds them up by bin, and then runs `search_filled_bins`. Both produce the running
sums that `leaf_search.scan_column` reads.
"""

from typing import NamedTuple

import numpy as np

from gpuboost.analysis.diagnosis.formulas.leaf_histograms import SUM_CELLS
from gpuboost.analysis.diagnosis.formulas.leaf_rows import GroupedRows
from gpuboost.analysis.diagnosis.formulas.leaf_search import Search, scan_column
from gpuboost.formulas.cuts import MAX_BINS
from gpuboost.formulas.elementary import ceil_div
from gpuboost.utils.arrays import Array
from gpuboost.utils.jit import formula


class Entries(NamedTuple):
    """The sparse columns in CSC form, each column's entries in the order of their bins."""

    starts: Array  # (n_sparse + 1,)
    rows: Array  # (n_entries,)
    bins: Array  # (n_entries,)
    common_bins: Array  # (n_sparse,): the bin of the rows that have no entry
    columns: Array  # (n_sparse,): each one's index among all columns


class LeafLists(NamedTuple):
    """Linked lists of one column's entries, one for each searched leaf. A list ends at -1."""

    slots: Array  # int32 (n_nodes + 1,): each node's index in `Search.leaves`, or -1
    heads: Array  # int64 (n_parts, n_leaves): the first entry; all -1 between columns
    links: Array  # int64 (n_trees, n_entries): the next entry in the same leaf


class FilledBins(NamedTuple):
    """The bins that hold any entry, sorted by leaf, column and bin. Those of one leaf and column are a histogram."""

    starts: Array  # int64 (n_histograms + 1,)
    keys: Array  # int64 (n_bins,): (slot * n_sparse + column) * MAX_BINS + bin
    cells: Array  # int64 (n_bins, 3): G, H and the number of rows


@formula
def sum_entries(
    sums: np.ndarray,
    first: int,
    entry: int,
    common_bin: int,
    leaf: np.record,
    n_rows: int,
    first_link: int,
    entries: Entries,
    lists: LeafLists,
    grouped: GroupedRows,
) -> int:
    """Write the running sums of a leaf's list, which begins at `entry`, from `sums[first]` on. Return their end.

    The leaf's rows that have no entry are in the common bin.
    """
    first_row = leaf.tree * n_rows
    stop = first
    common_start = -1  # where the sums begin that include the common bin
    last_bin = -1
    g = 0
    h = 0
    n_listed = 0
    while entry >= 0 or common_start < 0:
        if common_start < 0 and (entry < 0 or entries.bins[entry] > common_bin):
            common_start = stop
            stop += 3
        else:
            place = int(grouped.places[first_row + entries.rows[entry]])
            g += grouped.terms[2 * place]
            h += grouped.terms[2 * place + 1]
            n_listed += 1
            stop += 3 * int(entries.bins[entry] != last_bin)
            last_bin = int(entries.bins[entry])
            entry = int(lists.links[first_link + entry])
        sums[stop - 3] = g
        sums[stop - 2] = h
        sums[stop - 1] = n_listed
    for step in range((stop - common_start) // 3):
        sums[common_start + 3 * step] += int(leaf.g) - g
        sums[common_start + 3 * step + 1] += int(leaf.h) - h
        sums[common_start + 3 * step + 2] += leaf.n_rows - n_listed
    return stop


@formula
def search_sparse_leaves(
    team: int, search: Search, grouped: GroupedRows, entries: Entries, lists: LeafLists, sums: np.ndarray
) -> None:
    """Raise `search.scores` to each leaf's best split on a sparse column.

    Part p holds the columns p, p + n_parts, and so on. The teams, here of one thread, take the pairs of a tree and a
    part in turn. `sums` is scratch space of SUM_CELLS for each team.
    """
    n_parts = search.sizes[0].n_parts
    n_teams = search.sizes[0].n_teams
    n_sparse = search.sizes[0].n_sparse
    n_rows = search.sizes[0].n_rows
    first = team * SUM_CELLS
    for turn in range(ceil_div(n_parts * search.sizes[0].n_trees - team, n_teams)):
        tree = (turn * n_teams + team) // n_parts
        part = (turn * n_teams + team) % n_parts
        first_row = tree * n_rows
        first_link = tree * entries.starts[n_sparse]
        first_head = part * search.sizes[0].n_leaves
        for step in range(ceil_div(n_sparse - part, n_parts)):
            index = step * n_parts + part
            column = int(entries.columns[index])
            common_bin = int(entries.common_bins[index])
            start = entries.starts[index]
            end = entries.starts[index + 1]
            for skipped in range(end - start):  # backwards, so that each list is in the order of the bins
                entry = end - 1 - skipped
                node = grouped.leaves[first_row + entries.rows[entry]]
                if node >= 0 and lists.slots[node] >= 0:
                    lists.links[first_link + entry] = lists.heads[first_head + lists.slots[node]]
                    lists.heads[first_head + lists.slots[node]] = entry
            for entry in range(start, end):  # search each list at its first entry
                node = grouped.leaves[first_row + entries.rows[entry]]
                if node >= 0 and lists.slots[node] >= 0 and lists.heads[first_head + lists.slots[node]] >= 0:
                    slot = int(lists.slots[node])
                    lists.heads[first_head + slot] = -1
                    stop = sum_entries(
                        sums, first, entry, common_bin, search.leaves[slot], n_rows, first_link, entries, lists, grouped
                    )
                    starts_at_bin_0 = entries.bins[entry] == 0 or common_bin == 0
                    has_missing = search.columns[column].has_missing != 0 and starts_at_bin_0
                    scan_column(sums, first, stop, has_missing, column, part, slot, search)


@formula
def search_filled_bins(histogram: int, search: Search, entries: Entries, filled: FilledBins, sums: np.ndarray) -> None:
    """Raise `search.scores`, which has one part, to the best split of one leaf on one sparse column.

    `sums` is scratch space of three numbers for each filled bin and for each histogram's common bin.
    """
    start = filled.starts[histogram]
    end = filled.starts[histogram + 1]
    slot = (filled.keys[start] // MAX_BINS) // search.sizes[0].n_sparse
    index = (filled.keys[start] // MAX_BINS) % search.sizes[0].n_sparse
    common_bin = int(entries.common_bins[index])
    first = 3 * (start + histogram)
    stop = first + 3 * (end - start + 1)
    common_start = first
    for cell in range(start, end):
        common_start += 3 * int(filled.keys[cell] % MAX_BINS < common_bin)
    # The common bin first counts as empty. Then the sums from it on get all of the leaf's rows that have no entry.
    leaf = search.leaves[slot]
    for channel in range(3):
        total = 0
        for step in range(end - start + 1):
            place = first + 3 * step
            if place != common_start:
                total += filled.cells[3 * (start + step - int(place > common_start)) + channel]
            sums[place + channel] = total
        whole = int(leaf.g) if channel == 0 else int(leaf.h) if channel == 1 else leaf.n_rows
        for step in range((stop - common_start) // 3):
            sums[common_start + 3 * step + channel] += whole - total
    column = int(entries.columns[index])
    starts_at_bin_0 = filled.keys[start] % MAX_BINS == 0 or common_bin == 0
    has_missing = search.columns[column].has_missing != 0 and starts_at_bin_0
    scan_column(sums, first, stop, has_missing, column, 0, slot, search)
