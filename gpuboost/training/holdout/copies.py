"""Finds the rows that are copies of each other, as oversampling and careless joins make them.

In a table of a few coarse features, rows are equal by chance, and new rows will equal them too. Those are no copies.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.data.binning.sparse_bins import MixedBins
from gpuboost.data.dataset import Dataset
from gpuboost.data.input import tables
from gpuboost.data.targets import Targets
from gpuboost.formulas.cuts import MAX_BINS
from gpuboost.training.holdout.first_rows import has_repeats, take_first
from gpuboost.utils.arrays import Array, namespace, to_host
from gpuboost.utils.grid import Grid
from gpuboost.utils.hashing import random_bits
from gpuboost.utils.jit import formula

SAMPLE_ROWS = 2048
STEPS_PER_BIT = 16  # surprisal is counted in whole steps, so that its sums are exact
MAX_CHANCE_TWINS = 0.25  # that a row may expect among the others, if features were independent
MAX_DISAGREEMENT = 0.25  # between the labels of equal rows, as a fraction of that between any two rows
RARELY_EQUAL = 0.01  # labels that agree less often by chance can tell a copy from a row with the same features

# Maps cells, which are column * MAX_BINS + bin, to whole numbers. It takes host and device arrays.
CellValues = Callable[[Array], Array]


def find_copies(data: Dataset, backend: Backend) -> Array | None:
    """Return an int64 key for each row, which only its copies share, or None if there are none. Collective.

    Rows count as copies if they have equal bins, too unusual to be equal by chance, and mostly equal labels.
    """
    xp = backend.xp
    targets = data.targets
    row_layout = targets.row_layout
    keys = _hash_features(data, backend)
    if not has_repeats(keys, row_layout):
        return None
    sample = sample_rows(data)
    is_distinctive = _surprisal(data, sample, backend) >= STEPS_PER_BIT * math.log2(data.n_total / MAX_CHANCE_TWINS)
    ids = row_layout.ids(len(targets), xp)
    labels = _hash_labels(targets, backend)
    keys = xp.where(is_distinctive, keys, -1 - ids)  # any other row gets a key of its own
    n_repeats = row_layout.global_sum(int((take_first(keys, ids, row_layout) != ids).sum()))
    if not n_repeats:
        return None
    sampled_labels = np.concatenate(row_layout.allgather(to_host(labels[backend.put(sample)])))
    _, counts = np.unique(sampled_labels, return_counts=True)
    agreement = int(counts @ counts) / int(counts.sum()) ** 2  # the probability that two rows have the same label
    n_disagreeing = row_layout.global_sum(int((take_first(keys, labels, row_layout) != labels).sum()))
    if n_disagreeing <= MAX_DISAGREEMENT * (1 - agreement) * n_repeats:
        return keys
    # With few labels this would part a cell's classes, and each side would learn the opposite of the other.
    return xp.where(is_distinctive, keys ^ labels, keys) if agreement < RARELY_EQUAL else None


def sample_rows(data: Dataset) -> np.ndarray:
    """Return this worker's part of a sample of rows that lie evenly along the whole table."""
    return data.targets.row_layout.find(np.unique(np.linspace(0, data.n_total - 1, SAMPLE_ROWS).astype(np.int64)))


def sample_bins(data: Dataset, sample: np.ndarray, backend: Backend) -> np.ndarray:
    """Return the dense columns' bins in some of this worker's rows, on the host, of shape (n_dense, n_sampled)."""
    return to_host(backend.xp.take(backend.put(data.bins.columns), backend.put(sample), axis=1))


def _hash(stream: int, values: Array, n_bits: int = 62) -> Array:
    return (random_bits(stream, values) >> (64 - n_bits)).astype(np.int64)


def _hash_labels(targets: Targets, backend: Backend) -> Array:
    labels = backend.put(targets.labels).reshape(targets.n_columns, len(targets))
    bits = labels.view(f"i{labels.itemsize}")
    keys = backend.xp.zeros(len(targets), np.int64)
    for column in range(len(bits)):
        keys ^= _hash(column, bits[column].astype(np.int64))
    return keys


def _hash_features(data: Dataset, backend: Backend) -> Array:
    """Hash each row's bins and category codes to a non-negative int64, by tabulation hashing."""
    bins = data.bins
    n_dense = len(data.bins.columns)
    keys = _add_dense(data, lambda cells: _hash(0, cells, 62 - n_dense.bit_length()), backend)
    if isinstance(bins, MixedBins):
        for half in (0, 1):
            keys ^= _add_listed(bins, functools.partial(_hash, half, n_bits=31), backend) << (11 * half)
    for feature, codes in data.codes.items():
        keys ^= _hash(feature + 2, backend.put(codes))
    return keys


def hash_rows(data: Dataset, backend: Backend) -> Array:
    """Hash each row's bins and categories to an int64 that is the same whether the table is dense or sparse.

    It has too few bits to tell millions of rows apart.
    """
    bins = data.bins
    is_dense = bins.is_dense if isinstance(bins, MixedBins) else np.ones(len(bins.features), bool)
    dense, sparse = np.flatnonzero(is_dense), np.flatnonzero(~is_dense)

    def hash_cells(columns: Array, row_bins: Array) -> Array:
        return _hash(0, columns * MAX_BINS + row_bins, 31)

    keys = _add_dense(data, lambda cells: hash_cells(dense[cells // MAX_BINS], cells % MAX_BINS), backend)
    if isinstance(bins, MixedBins):
        common = hash_cells(sparse, bins.common_bins[sparse])
        columns, replaced = backend.put(sparse), backend.put(common)
        keys += int(common.sum()) + _add_listed(
            bins,
            lambda cells: hash_cells(columns[cells // MAX_BINS], cells % MAX_BINS) - replaced[cells // MAX_BINS],
            backend,
        )
    for feature, codes in data.codes.items():
        keys ^= _hash(feature + 2, backend.put(codes))
    return keys


def _surprisal(data: Dataset, sample: np.ndarray, backend: Backend) -> Array:
    """Estimate -log2 of each row's probability if features were independent, in whole steps. Collective.

    The frequencies of bins and categories are those in `sample`.
    """
    xp = backend.xp
    bins = data.bins
    row_layout = data.targets.row_layout
    n_sampled = row_layout.global_sum(len(sample))
    rows = backend.put(sample)
    surprisal_by_count = np.rint(STEPS_PER_BIT * np.log2(n_sampled / np.arange(n_sampled + 1).clip(1))).astype(np.int64)

    def bind(local_cells: Array) -> CellValues:
        seen = np.sort(np.concatenate(row_layout.allgather(to_host(local_cells).astype(np.int64))))

        def look_up(cells: Array) -> Array:
            array_module = namespace(cells)
            ascending = array_module.asarray(seen)
            counts = array_module.searchsorted(ascending, cells, side="right") - array_module.searchsorted(
                ascending, cells
            )
            return array_module.asarray(surprisal_by_count)[counts]

        return look_up

    sampled = sample_bins(data, sample, backend)
    total = _add_dense(data, bind((np.arange(len(sampled))[:, None] * MAX_BINS + sampled).ravel()), backend)
    for codes in map(backend.put, data.codes.values()):
        total += bind(codes[rows])(codes.astype(np.int64))
    if isinstance(bins, MixedBins):
        listed = bins.listed.moved(backend.put)
        is_sampled = xp.zeros(data.n_rows, bool)
        is_sampled[rows] = True
        listed = listed.keep(is_sampled[listed.indices])
        entry_surprisal = bind(listed.owners().astype(np.int64) * MAX_BINS + listed.values)
        common = surprisal_by_count[n_sampled - row_layout.allreduce(listed.lengths)]
        common_on_device = backend.put(common)
        total += int(common.sum()) + _add_listed(
            bins, lambda cells: entry_surprisal(cells) - common_on_device[cells // MAX_BINS], backend
        )
    return total


@formula
def add_bin_values(
    row: int, columns: np.ndarray, n_columns: int, stride: int, values: np.ndarray, sums: np.ndarray
) -> None:
    """Add the values of a row's bins to its sum. `values` has MAX_BINS entries for each column."""
    total = sums[row]
    for column in range(n_columns):
        total += values[column * MAX_BINS + int(columns[column * stride + row])]
    sums[row] = total


def _add_dense(data: Dataset, values_of: CellValues, backend: Backend) -> Array:
    """Sum the values of each row's cells in the dense columns."""
    columns = backend.put(data.bins.columns)
    sums = backend.xp.zeros(data.n_rows, np.int64)
    if len(columns):
        values = backend.put(values_of(np.arange(len(columns) * MAX_BINS)))
        backend.each(add_bin_values, Grid(data.n_rows, cost=len(columns)), columns, *columns.shape, values, sums)
    return sums


def _add_listed(bins: MixedBins, values_of: CellValues, backend: Backend) -> Array:
    """Sum the values of each row's entries in the sparse columns. The sums must stay below 2 ** 53."""
    xp = backend.xp
    sums = xp.zeros(bins.listed.width, np.int64)
    for first, block in bins.listed.blocks(max(tables.BLOCK_BYTES // 4, 8 * len(sums))):
        block = block.moved(backend.put)
        if len(block.values):
            values = values_of((first + block.owners().astype(np.int64)) * MAX_BINS + block.values)
            sums += xp.bincount(block.indices, values.astype(np.float64), minlength=len(sums)).astype(np.int64)
    return sums
