"""How histograms lie in the array that workers add up.

A *message* is one node's histogram, `int64[column][bin][g|h|rows]`. It has only the bins that exist, of the columns
that the node's tree drew, and counts rows only for `min_samples_leaf`. Of two siblings, only the left one is sent.

Sparse columns have a sum of their own: the rows of each node of the level, then `int64[column][node][bin][g|h|rows]`
without the common bin. Workers must agree on which columns are sparse, and on their common bins.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuboost.backends.job import Batch, Job

WINDOW_BYTES = 64 << 20  # a level whose histograms take more is added up in several windows


class BufferLayout(NamedTuple):
    """The layout for a batch of rounds, in int64 cells."""

    starts: np.ndarray  # int64 (n_rounds, n_trees, n_tiled + 1): where each column begins in a histogram of that tree
    sizes: np.ndarray  # int64 (n_rounds,): from one histogram to the next
    sparse_starts: np.ndarray  # int64 (n_rounds, n_sparse + 1): where each column would begin in a level of one node


def count_channels(job: Job) -> int:
    return 3 if job.counts_rows else 2


def lay_out(job: Job, batch: Batch) -> BufferLayout:
    is_sent = batch.draw_orders >= 0
    is_sent[..., 0] = True  # the first column gives a root its sums
    widths = is_sent * job.columns["n_bins"][batch.tiled][:, None] * count_channels(job)
    n_cells = np.delete(job.columns["n_bins"], job.dense_columns) - 1
    sparse_widths = (batch.sparse_draw_orders >= 0).any(axis=1) * n_cells * count_channels(job)
    return BufferLayout(_starts(widths), widths.sum(axis=2, dtype=np.int64).max(axis=1), _starts(sparse_widths))


def _starts(widths: np.ndarray) -> np.ndarray:
    starts = np.zeros((*widths.shape[:-1], widths.shape[-1] + 1), np.int64)
    np.cumsum(widths, axis=-1, out=starts[..., 1:])
    return starts


def measure_window(job: Job) -> tuple[int, int]:
    """The most messages in one sum, and the most cells in a message."""
    if job.worker_rows is None:
        return job.widest_level, 0
    n_cells = int(np.sort(job.columns["n_bins"][job.dense_columns])[-job.n_tiled :].sum()) * count_channels(job)
    return min(max(WINDOW_BYTES // (8 * n_cells), 1), job.widest_level), n_cells


def sparse_windows(starts: np.ndarray, n_nodes: int) -> Iterator[tuple[int, int, int]]:
    """For each of a level's sums: its first sparse column, the column after its last, and its cells."""
    first = 0
    while first < len(starts) - 1:
        stop = max(int(np.searchsorted(starts, starts[first] + WINDOW_BYTES // (8 * n_nodes))) - 1, first + 1)
        yield first, stop, int(starts[stop] - starts[first] + 1) * n_nodes
        first = stop
