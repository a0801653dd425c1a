"""`leaf_search.py` for sparse columns, at a cost that follows their entries and not leaves times columns.

The CPU walks each column and chains its entries by leaf, in `search_sparse_leaves`. A GPU sorts the entries of many
columns by leaf and adds them up by bin, and then runs `search_filled_bins`.
"""

from typing import Any

from gpuboost.analysis.diagnosis.formulas.leaf_histograms import SUM_CELLS
from gpuboost.analysis.diagnosis.formulas.leaf_search import scan_column
from gpuboost.formulas.cuts import MAX_BINS
from gpuboost.utils.jit import formula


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
    draw_orders: Any,
    scaled_params: Any,
    tree_params: Any,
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
    first = lane * SUM_CELLS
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
                        draw_orders,
                        scaled_params,
                        tree_params,
                        scores,
                        (own + slot) * sizes[0].n_variants,
                    )


@formula
def search_filled_bins(
    histogram: int,
    sizes: Any,
    leaves: Any,
    nodes: Any,
    columns: Any,
    groups: Any,
    draw_orders: Any,
    scaled_params: Any,
    tree_params: Any,
    scores: Any,
    starts: Any,
    keys: Any,
    cells: Any,
    common_bins: Any,
    sparse: Any,
    sums: Any,
) -> None:
    """Search one leaf's column, whose bins with any entries are those from `starts[histogram]` to the next start.

    `keys` and `cells` are those of `FilledBins`. `sums` has three numbers for each of them and for each histogram.
    """
    start = starts[histogram]
    end = starts[histogram + 1]
    slot = keys[start] // MAX_BINS // sizes[0].n_sparse
    index = keys[start] // MAX_BINS % sizes[0].n_sparse
    common = int(common_bins[index])
    first = 3 * (start + histogram)
    stop = first + 3 * (end - start + 1)
    common_at = first
    for cell in range(start, end):
        common_at += 3 * int(keys[cell] % MAX_BINS < common)
    # The common bin first counts as empty. Then the sums from it on get all of the leaf's rows that have no entry.
    for channel in range(3):
        total = 0
        for step in range(end - start + 1):
            at = first + 3 * step
            if at != common_at:
                total += cells[3 * (start + step - int(at > common_at)) + channel]
            sums[at + channel] = total
        whole = int(leaves[slot].g) if channel == 0 else int(leaves[slot].h) if channel == 1 else leaves[slot].n_rows
        for step in range((stop - common_at) // 3):
            sums[common_at + 3 * step + channel] += whole - total
    column = int(sparse[index])
    has_missing = columns[column].has_missing != 0 and (keys[start] % MAX_BINS == 0 or common == 0)
    scan_column(
        sums,
        first,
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
        slot * sizes[0].n_variants,
    )
