"""Chooses the dense columns that are quicker to search without tiles. This changes the speed, and never the trees.

Partitioning still reads those columns in their dense form.
"""

import dataclasses
from typing import Any

import numpy as np

from gpuboost.backends.cpu.runtime.threads import run_spans
from gpuboost.backends.job import BUSY_LEVELS, Job
from gpuboost.backends.protocol import Backend
from gpuboost.backends.sparse_columns import SparseBins
from gpuboost.backends.sparse_sort import sort_entries

WIDEST_TILED = 64  # a feature with more columns than this is pre-sorted
SAMPLE_ROWS = 512
NODE_ROWS = 64  # about the fewest rows for each node of a tree
# Estimated nanoseconds in one tree: for a row or an entry at each level, and for a column and a bin at each node.
TILED_COSTS, LISTED_COSTS = (0.08, 15, 0.3), (0.25, 4, 2.5)
LISTED_ROW_COST = 1.5  # at each level, whatever the number of columns
SCATTERED_BINS = 256  # this many double the cost of an entry, since its cell is seldom in the cache
SETUP_COSTS = 0.5, 20  # once a fit, for a row and an entry


def note_widened_features(job: Job, is_numeric: np.ndarray) -> Job:
    """Return a job that says which columns continue a numeric feature, so that a grower can join them."""
    continues = is_numeric & (np.diff(job.columns["feature"], prepend=-1) == 0)
    return dataclasses.replace(job, continues=continues) if continues.any() else job


def presort_wide_features(job: Job, is_numeric: np.ndarray) -> Job:
    """Return a job in which dense numeric features of very many bins get a pre-sorted scan."""
    # A split between two of a feature's columns is offered by both, and the scan would draw it only once.
    if len(job.bins) <= WIDEST_TILED or job.tree_params["n_thresholds"].item():
        return job
    numeric, is_dense = np.flatnonzero(is_numeric), job.columns["place"] < len(job.bins)
    _, firsts, widths = np.unique(job.columns["feature"][numeric], return_index=True, return_counts=True)
    firsts, widths = numeric[firsts[widths > WIDEST_TILED]], widths[widths > WIDEST_TILED]
    spans = zip(firsts.tolist(), (firsts + widths).tolist(), strict=True)
    return _retiled(job, presorted=tuple((first, stop) for first, stop in spans if is_dense[first:stop].all()))


def list_skewed_columns(job: Job, n_rounds: int, backend: Backend, n_threads: int) -> Job:
    """Return a job that searches as sparse the columns with nearly all rows in one bin, where that pays.

    Such columns are dummies, or mostly missing.
    """
    if job.n_sparse or job.presorted or len(job.columns) < max(LISTED_ROW_COST / TILED_COSTS[0], 2):
        return job
    sample = np.sort(job.bins[:, np.linspace(0, job.n_rows - 1, SAMPLE_ROWS).astype(int)], axis=1)
    common_bins = sample[:, SAMPLE_ROWS // 2].copy()  # a bin with most rows is the median
    chosen = _choose_listed(job, (sample != common_bins[:, None]).mean(axis=1), n_rounds)
    if not len(chosen):
        return job
    rows, bins = [np.empty(0, np.int32)] * len(chosen), [np.empty(0, np.uint8)] * len(chosen)

    def list_entries(start: int, stop: int) -> None:
        for index in range(start, stop):
            column = job.bins[chosen[index], : job.n_rows]
            rows[index] = np.flatnonzero(column != common_bins[chosen[index]]).astype(np.int32)
            bins[index] = column[rows[index]]

    run_spans(list_entries, len(chosen), job.n_rows, n_threads)
    starts = np.cumsum([0, *map(len, rows)], dtype=np.int64)
    listed = SparseBins(starts, np.concatenate(rows), np.concatenate(bins), common_bins[chosen])
    return _retiled(job, sparse=sort_entries(listed, chosen, backend))


def _choose_listed(job: Job, fractions: np.ndarray, n_rounds: int) -> np.ndarray:
    """Return the indices of the columns that a model of the costs finds cheaper as lists of entries.

    `fractions` has each column's fraction of rows outside its common bin. Only the columns' shapes decide whether any
    is listed, so that a change of size or of parameters never needs more compiling.
    """
    n_rows, n_bins, n_trees = job.n_rows, job.columns["n_bins"], n_rounds * job.n_trees
    _, feature_of, widths = np.unique(job.columns["feature"], return_inverse=True, return_counts=True)
    entries = np.where(widths[feature_of] == 1, fractions * (1 + n_bins / SCATTERED_BINS), 1.0)
    if np.maximum(TILED_COSTS[0] - entries * LISTED_COSTS[0], 0).sum() <= LISTED_ROW_COST:
        return np.empty(0, int)
    n_visits = n_rows * min(job.max_depth, BUSY_LEVELS)
    n_nodes = min(job.round_nodes // (2 * job.n_trees), n_rows // NODE_ROWS)

    def cost(visits: np.ndarray | int, per_visit: float, per_column: float, per_bin: float) -> np.ndarray:
        return n_trees * (visits * per_visit + n_nodes * (per_column + n_bins * per_bin))

    savings = job.tree_param("n_tree_features") / len(widths) * cost(n_visits, *TILED_COSTS)
    savings -= cost(n_visits * entries, *LISTED_COSTS) + n_rows * (SETUP_COSTS[0] + fractions * SETUP_COSTS[1])
    savings[savings.argmin()] = 0  # a grower needs one tiled column
    chosen = np.flatnonzero(savings > 0)
    return chosen if savings[chosen].sum() > n_trees * n_visits * LISTED_ROW_COST else entries.argsort()[:1]


def _retiled(job: Job, **changes: Any) -> Job:
    """Return a job with some fields changed, and with no more tiled columns than remain dense."""
    job = dataclasses.replace(job, **changes)
    return dataclasses.replace(job, n_tiled=min(job.n_tiled, len(job.dense_columns)))
