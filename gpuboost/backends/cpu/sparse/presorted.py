"""The pre-sorted (exact) split search, for features of very many bins.

Their histograms would cost more than one pass over all rows in order of their values. That pass serves all nodes of a
level at once, as in `gpuboost.formulas.sparse`.
"""

from typing import Any

import numpy as np

from gpuboost.backends.cpu.runtime.threads import run_each
from gpuboost.backends.job import Job
from gpuboost.formulas.sparse import MARKS_AHEAD, add_entry, consider, enlist, note_missing, prefetch_element
from gpuboost.utils.jit import inner

BIN_BITS = 8  # of `column_and_bin`; the column is above them
BIN_MASK = (1 << BIN_BITS) - 1
# A row, and its bin in the first of the feature's columns that has a threshold above it.
SORTED_ROW = np.dtype([("row", "i4"), ("column_and_bin", "i4")])


def presort_rows(job: Job, n_threads: int) -> np.ndarray:
    """Sort the rows by each pre-sorted feature. Return `SORTED_ROW` records of shape (n_presorted, n_rows)."""
    sorted_rows = np.empty((len(job.presorted), job.n_rows), SORTED_ROW)

    def sort(index: int) -> None:
        first, stop = job.presorted[index]
        columns = job.columns[first:stop]
        bins = job.bins[columns["place"][0] :][: stop - first, : job.n_rows]
        n_passed = (bins[:-1] == (columns["n_bins"][:-1, None] - 1).astype(np.uint8)).sum(axis=0, dtype=np.int32)
        keys = ((first + n_passed) << BIN_BITS) | bins[n_passed, np.arange(job.n_rows)]
        sorted_rows[index]["row"] = order = np.argsort(keys, kind="stable")
        sorted_rows[index]["column_and_bin"] = keys[order]

    run_each(sort, len(sorted_rows), min(n_threads, len(sorted_rows)))
    return sorted_rows


@inner
def scan_presorted(
    sorted_rows: np.ndarray,
    draw_order: int,
    marks: Any,
    first_mark: int,
    tallies: Any,
    fit: Any,
    scaled_params: Any,
    tree_params: Any,
) -> None:
    """Improve each node's tally from one pre-sorted feature. The other arguments are those of `search_column`."""
    head = -1
    first_key = sorted_rows[0].column_and_bin
    missing_key = first_key if (first_key & BIN_MASK) == 0 and fit.columns[first_key >> BIN_BITS].has_missing else -1
    for entry in range(len(sorted_rows)):
        prefetch_element(marks, sorted_rows[min(entry + MARKS_AHEAD, len(sorted_rows) - 1)].row)
        mark, key = marks[np.uint32(sorted_rows[entry].row)], np.int64(sorted_rows[entry].column_and_bin)
        position = mark.node - first_mark
        if position >= 0:
            tally, node = tallies[np.uint64(position)], fit.searched[np.uint64(position)]
            if tally.last_bin < 0:
                enlist(tally, head)
                head = position
            elif tally.last_bin != key:
                consider(
                    tally,
                    False,
                    tally.last_bin & BIN_MASK,
                    node,
                    tally.last_bin >> BIN_BITS,
                    draw_order,
                    fit,
                    scaled_params,
                    tree_params,
                )
            add_entry(tally, mark, key)
            if key == missing_key:
                note_missing(tally)
    while head >= 0:
        tallies[head].last_bin = -1
        head = tallies[head].next
