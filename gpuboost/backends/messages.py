"""How histograms lie in the array that workers add up.

A *message* is one node's histogram, `int64[column][bin][g|h|rows]`. It has only the bins that exist, of the columns
that the node's tree drew, and counts rows only for `min_samples_leaf`. Of two siblings, only the left one is sent.
"""

from typing import NamedTuple

import numpy as np

from gpuboost.backends.job import Batch, Job

WINDOW_BYTES = 64 << 20  # a level whose messages take more is added up in several windows


class Messages(NamedTuple):
    """The layout for a batch of rounds, in int64 cells."""

    starts: np.ndarray  # int64 (n_rounds, n_trees, n_tiled + 1): where each column begins in a tree's messages
    sizes: np.ndarray  # int64 (n_rounds,): from one message to the next


def count_channels(job: Job) -> int:
    return 2 + job.counts_rows


def lay_out(job: Job, batch: Batch) -> Messages:
    is_sent = batch.ranks >= 0
    is_sent[..., 0] = True  # it gives a root its sums
    widths = is_sent * job.columns["n_bins"][batch.tiled][:, None] * count_channels(job)
    starts = np.zeros((*widths.shape[:2], job.n_tiled + 1), np.int64)
    np.cumsum(widths, axis=2, out=starts[..., 1:])
    return Messages(starts, starts[..., -1].max(axis=1))


def measure_window(job: Job) -> tuple[int, int]:
    """The most messages in one sum, and the most cells in a message."""
    if job.share is None:
        return job.widest_level, 0
    if job.n_sparse:
        raise ValueError("Workers that share a table's rows need dense columns of bins.")
    n_cells = int(np.sort(job.columns["n_bins"])[-job.n_tiled :].sum()) * count_channels(job)
    return min(max(WINDOW_BYTES // (8 * n_cells), 1), job.widest_level), n_cells
