"""The layout of the int64 buffer in which distributed workers add up (all-reduce) their histograms.

Both backends use it, so CPU and GPU workers can share a fit. The buffer holds one histogram for each task,
`sizes[round]` cells apart, and each is `int64[column][bin][channel]`. The channels are g and h, and the number of rows
if `min_samples_leaf` needs it. For a tree that drew columns 0 and 2, which have three bins and two::

    | column 0        | column 2  |
    | g h | g h | g h | g h | g h |      starts = [0, 6, 6, 10]
    0                 6           10

To send less, a histogram has only the bins that exist, of the columns that its tree drew. Where one sibling comes from
the other by subtraction, only the left one is sent.

Sparse columns have an all-reduce of their own: the number of rows in each node of the level, and then
`int64[column][node][bin][channel]` without the common bin. Workers must agree on which columns are sparse, and on their
common bins.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuboost.backends.job import Batch, Job

WINDOW_BYTES = 64 << 20  # a level whose histograms take more is added up in several windows


class BufferLayout(NamedTuple):
    """Where histograms lie in the buffer for a batch of rounds, counted in int64 cells."""

    starts: np.ndarray  # int64 (n_rounds, n_trees, n_tiled + 1): where each column begins in a histogram of that tree
    sizes: np.ndarray  # int64 (n_rounds,): from one histogram to the next
    sparse_starts: np.ndarray  # int64 (n_rounds, n_sparse + 1): where each column would begin in a level of one node


def count_channels(job: Job) -> int:
    """Return how many numbers the buffer holds for each bin."""
    return 3 if job.counts_rows else 2


def lay_out(job: Job, batch: Batch) -> BufferLayout:
    """Compute the buffer's layout from the columns that each tree of a batch drew."""
    is_sent = batch.draw_orders >= 0
    is_sent[..., 0] = True  # the first column gives a root its sums
    widths = is_sent * job.columns["n_bins"][batch.tiled][:, None] * count_channels(job)
    n_cells = np.delete(job.columns["n_bins"], job.dense_columns) - 1
    sparse_widths = (batch.sparse_draw_orders >= 0).any(axis=1) * n_cells * count_channels(job)
    return BufferLayout(_starts(widths), widths.sum(axis=2, dtype=np.int64).max(axis=1), _starts(sparse_widths))


def _starts(widths: np.ndarray) -> np.ndarray:
    """Return running sums along the last axis, with a 0 in front."""
    starts = np.zeros((*widths.shape[:-1], widths.shape[-1] + 1), np.int64)
    np.cumsum(widths, axis=-1, out=starts[..., 1:])
    return starts


def measure_window(job: Job) -> tuple[int, int]:
    """Return the most histograms in one all-reduce (a window), and the most cells in one of them.

    A fit in one process has no buffer, and its window is a whole level.
    """
    if job.worker_rows is None:
        return job.widest_level, 0
    n_cells = int(np.sort(job.columns["n_bins"][job.dense_columns])[-job.n_tiled :].sum()) * count_channels(job)
    return min(max(WINDOW_BYTES // (8 * n_cells), 1), job.widest_level), n_cells


def sparse_windows(starts: np.ndarray, n_nodes: int) -> Iterator[tuple[int, int, int]]:
    """Divide a level's sparse columns among all-reduces of about `WINDOW_BYTES`.

    `starts` is the round's row of `BufferLayout.sparse_starts`. Each result is a window's first sparse column, the
    column after its last, and its number of cells.
    """
    first = 0
    while first < len(starts) - 1:
        stop = max(int(np.searchsorted(starts, starts[first] + WINDOW_BYTES // (8 * n_nodes))) - 1, first + 1)
        yield first, stop, int(starts[stop] - starts[first] + 1) * n_nodes
        first = stop
