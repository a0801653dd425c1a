"""`leaf_search.py` for sparse columns, at a cost that follows their entries and not leaves times columns."""

from typing import Any

from gpuboost.formulas.leaf_histograms import SUMS_AT
from gpuboost.formulas.leaf_search import scan_column
from gpuboost.jit import formula


@formula
def sum_entries(
    work: Any,
    first: int,
    entry: int,
    common: int,
    leaf: Any,
    links: Any,
    first_link: int,
    entry_rows: Any,
    entry_bins: Any,
    places: Any,
    first_row: int,
    terms: Any,
) -> int:
    """Running sums, which end at the result, from a leaf's chain of entries. Its other rows are in the common bin."""
    stop = first
    later = -1  # where the sums begin that include the common bin
    last_bin = -1
    g = 0
    h = 0
    n_rows = 0
    while entry >= 0 or later < 0:
        if later < 0 and (entry < 0 or entry_bins[entry] > common):
            later = stop
            stop += 3
        else:
            place = int(places[first_row + entry_rows[entry]])
            g += terms[2 * place]
            h += terms[2 * place + 1]
            n_rows += 1
            stop += 3 * int(entry_bins[entry] != last_bin)
            last_bin = int(entry_bins[entry])
            entry = int(links[first_link + entry])
        work[stop - 3] = g
        work[stop - 2] = h
        work[stop - 1] = n_rows
    for step in range((stop - later) // 3):
        work[later + 3 * step] += int(leaf.g) - g
        work[later + 3 * step + 1] += int(leaf.h) - h
        work[later + 3 * step + 2] += leaf.n_rows - n_rows
    return stop


@formula
def search_sparse_leaves(
    lane: int,
    sizes: Any,
    leaves: Any,
    nodes: Any,
    columns: Any,
    groups: Any,
    ranks: Any,
    rules: Any,
    controls: Any,
    row_leaves: Any,
    terms: Any,
    scores: Any,
    slots: Any,
    places: Any,
    starts: Any,
    entry_rows: Any,
    entry_bins: Any,
    common_bins: Any,
    sparse: Any,
    heads: Any,
    links: Any,
    work: Any,
) -> None:
    """A part is every `n_parts`-th column, and a lane takes one part of one tree after another.

    `slots` has each node's index in `leaves`, or -1. `heads`, of shape (n_parts, n_leaves), stays -1 between columns.
    """
    n_parts = sizes[0].n_parts
    n_lanes = sizes[0].n_lanes
    first = lane * SUMS_AT
    for turn in range((n_parts * sizes[0].n_trees - lane + n_lanes - 1) // n_lanes):
        tree = (turn * n_lanes + lane) // n_parts
        part = (turn * n_lanes + lane) % n_parts
        first_row = tree * sizes[0].n_rows
        first_link = tree * starts[sizes[0].n_sparse]
        own = part * sizes[0].n_leaves
        for step in range((sizes[0].n_sparse - part + n_parts - 1) // n_parts):
            index = step * n_parts + part
            column = int(sparse[index])
            common = int(common_bins[index])
            for skipped in range(starts[index + 1] - starts[index]):
                entry = starts[index + 1] - 1 - skipped
                node = row_leaves[first_row + entry_rows[entry]]
                if node >= 0 and slots[node] >= 0:
                    links[first_link + entry] = heads[own + slots[node]]
                    heads[own + slots[node]] = entry
            for entry in range(starts[index], starts[index + 1]):
                node = row_leaves[first_row + entry_rows[entry]]
                if node >= 0 and slots[node] >= 0 and heads[own + slots[node]] >= 0:
                    slot = int(slots[node])
                    heads[own + slot] = -1
                    stop = sum_entries(
                        work,
                        first,
                        entry,
                        common,
                        leaves[slot],
                        links,
                        first_link,
                        entry_rows,
                        entry_bins,
                        places,
                        first_row,
                        terms,
                    )
                    has_missing = columns[column].has_missing != 0 and (entry_bins[entry] == 0 or common == 0)
                    scan_column(
                        work,
                        first,
                        stop,
                        has_missing,
                        column,
                        leaves[slot],
                        sizes[0],
                        nodes,
                        columns,
                        groups,
                        ranks,
                        rules,
                        controls,
                        scores,
                        (own + slot) * sizes[0].n_variants,
                    )
