"""Finds the best split in the histogram of one sparse column. `histogram_layout` describes such histograms."""

from typing import Any

from gpuboost.formulas.sparse import consider, might_beat
from gpuboost.utils.jit import formula


@formula
def search_cells(
    cells: Any,
    start: int,
    stop: int,
    index: int,
    draw_order: int,
    tally: Any,
    node: Any,
    fit: Any,
    scaled_params: Any,
    tree_params: Any,
) -> None:
    """Improve the best candidate in a node's tally from `cells[start:stop]`, the histogram of sparse column `index`.

    `node` is a `SEARCHED` record, and `fit` has `sparse`, `nodes`, `columns` and `groups`. Where rows are not counted,
    the missing ones and the others count as one each; a side that is empty has no score.
    """
    counts_rows = tree_params.min_rows > 1
    n_channels = 3 if counts_rows else 2
    common_g = node.g
    common_h = node.h
    n_common = node.n_rows if counts_rows else 1
    cell = start
    while cell < stop:
        common_g -= float(cells[cell])
        common_h -= float(cells[cell + 1])
        n_common -= int(cells[cell + 2]) if counts_rows else 0
        cell += n_channels
    if common_h == node.h:
        return
    if stop - start == n_channels and not might_beat(common_g, common_h, node, tally.score, scaled_params):
        return  # two bins part in one way only

    column = int(fit.sparse.columns[index])
    common = int(fit.sparse.common_bins[index])
    tally.missing_g = 0.0
    tally.missing_h = 0.0
    tally.n_missing = 0
    if fit.columns[column].has_missing:
        tally.missing_g = common_g if common == 0 else float(cells[start])
        tally.missing_h = common_h if common == 0 else float(cells[start + 1])
        n_missing = n_common if common == 0 else int(cells[start + 2]) if counts_rows else 1
        tally.n_missing = n_missing if tally.missing_h > 0.0 else 0
    g = 0.0
    h = 0.0
    n_rows = 0
    cell = start
    for bin in range(fit.columns[column].n_bins):
        bin_h = common_h
        if bin == common:
            g += common_g
            n_rows += n_common
        else:
            g += float(cells[cell])
            bin_h = float(cells[cell + 1])
            n_rows += int(cells[cell + 2]) if counts_rows else 0
            cell += n_channels
        h += bin_h
        # Empty bins are not skipped before the screen, since no processor could foresee them.
        passes = might_beat(g, h, node, tally.score, scaled_params) or (
            tally.n_missing > 0
            and might_beat(g - tally.missing_g, h - tally.missing_h, node, tally.score, scaled_params)
        )
        if passes and bin_h > 0.0:
            tally.g = g
            tally.h = h
            tally.n_rows = n_rows if counts_rows else 1 + tally.n_missing * int(bin > 0)
            consider(tally, False, bin, node, column, draw_order, fit, scaled_params, tree_params)
