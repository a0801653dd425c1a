"""Finds splits in the histogram of a sparse column. `gpuboost.backends.sparse_cells` lays histograms out."""

from typing import Any

from gpuboost.formulas.sparse import consider, might_beat
from gpuboost.jit import formula


@formula
def search_cells(
    cells: Any, start: int, stop: int, index: int, rank: int, tally: Any, node: Any, fit: Any, rules: Any, controls: Any
) -> None:
    """Improve the best candidate in a node's tally from `cells[start:stop]`, those of one sparse column.

    Where rows are not counted, each bin that has any counts as one row, which tells a side that is empty just as well.
    """
    counts_rows = controls.min_rows > 1
    n_channels = 3 if counts_rows else 2
    common_g = node.g
    common_h = node.h
    n_common = node.n_rows if counts_rows else 1
    at = start
    while at < stop:
        common_g -= float(cells[at])
        common_h -= float(cells[at + 1])
        n_common -= int(cells[at + 2]) if counts_rows else 0
        at += n_channels
    if common_h == node.h:
        return
    if stop - start == n_channels and not might_beat(common_g, common_h, node, tally.score, rules):
        return  # two bins part in one way only

    column = int(fit.sparse.columns[index])
    common = int(fit.sparse.common_bins[index])
    g = 0.0
    h = 0.0
    n_rows = 0
    missing_g = 0.0
    missing_h = 0.0
    n_missing = 0
    for bin in range(fit.columns[column].n_bins):
        at = start + (bin - int(bin > common)) * n_channels
        bin_h = common_h if bin == common else float(cells[at + 1])
        if bin_h > 0.0:
            g += common_g if bin == common else float(cells[at])
            h += bin_h
            n_rows += n_common if bin == common else int(cells[at + 2]) if counts_rows else 1
            if bin == 0 and fit.columns[column].has_missing:
                missing_g = g
                missing_h = h
                n_missing = n_rows
            if (h < node.h and might_beat(g, h, node, tally.score, rules)) or (
                n_missing > 0 and bin > 0 and might_beat(g - missing_g, h - missing_h, node, tally.score, rules)
            ):
                tally.g = g
                tally.h = h
                tally.n_rows = n_rows
                tally.missing_g = missing_g
                tally.missing_h = missing_h
                tally.n_missing = n_missing
                consider(tally, False, bin, node, column, rank, fit, rules, controls)
