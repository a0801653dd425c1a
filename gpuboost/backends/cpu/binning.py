"""The CPU kernels that summarise features, choose thresholds and assign bins. `Backend` says what each computes."""

import numpy as np

from gpuboost.backends.cpu.bin_search import MAX_VALUES, find_bin, find_bins
from gpuboost.backends.cpu.runtime.memory import (
    Pointer,
    Strided,
    atomic_add,
    compare_and_swap,
    element_of,
    offset,
    pointer,
    pointer_as,
    prefetch_rows,
)
from gpuboost.backends.protocol import Summary
from gpuboost.formulas import cuts as cutting
from gpuboost.formulas.cuts import DISTINCT_SLOTS, MAX_BINS, UNIT_SIZE
from gpuboost.formulas.hashing import scramble
from gpuboost.utils.jit import entry, inlined, inner

BLOCK_ROWS = MAX_VALUES
WIDE_COLUMNS = 16  # a feature's columns beyond this many are binned by `bin_few`
FEW_ROWS = 32  # rows that it tests at once
EMPTY = -1  # the bits of a free slot, which are a NaN


@inlined
def is_known(slots: Pointer, n_distinct: Pointer, key: int) -> bool:
    """Look a value's bits up in a feature's lock-free hash set, and add them if they are new."""
    for probe in range(DISTINCT_SLOTS):
        slot = offset(slots, (cutting.slot_of(key) + probe) & (DISTINCT_SLOTS - 1))
        found = slot[0] if slot[0] != EMPTY else compare_and_swap(slot, EMPTY, key)
        if found == key:
            return True
        if found == EMPTY:
            atomic_add(n_distinct, 1)
            break
    return False


@inlined
def offer_to_sample(min_hash_sample: Pointer, key: int) -> None:
    """Put a value's bits in their slot of the min-hash sample, unless the value there has a lower hash."""
    slot = offset(min_hash_sample, cutting.slot_of(key))
    held = slot[0]
    while held == EMPTY or scramble(key) < scramble(held):
        compare_and_swap(slot, held, key)
        held = slot[0]


@inlined
def summarise_run(column: Pointer, count: int, stride: int, summary: Summary, feature: int, max_bin: int) -> None:
    """Add `count` values of one feature, which lie `stride` apart, to the summary."""
    slots = pointer_as(pointer(summary.distinct[feature]), np.int64)
    min_hash_sample = pointer_as(pointer(summary.min_hash_sample[feature]), np.int64)
    n_distinct = offset(pointer(summary.n_distinct), feature)
    is_collecting = n_distinct[0] <= max_bin
    saw_missing = False
    last = before = missing = np.int64(EMPTY)  # the bits of recent values; a column of two needs no lookups
    for row in range(count):
        value = np.float64(column[row * stride])
        bits = np.float64(value).view(np.int64)
        if min(np.uint64(bits ^ last), np.uint64(bits ^ before), np.uint64(bits ^ missing)) == 0 and bits != EMPTY:
            continue
        if np.isnan(value):
            saw_missing, missing = True, bits
            continue
        last, before = bits, last
        key = int(np.float64(value + 0.0).view(np.int64))  # the two zeros are one value
        if not (is_collecting and is_known(slots, n_distinct, key)):
            offer_to_sample(min_hash_sample, key)
    if saw_missing and not summary.has_missing[feature]:
        summary.has_missing[feature] = 1


@inlined
def count_unseen(values: Strided, first: int, size: int, seen: np.ndarray, counts: Pointer) -> None:
    """Add to each feature's count how many of its values in some rows are neither of its two in `seen`."""
    one, other = pointer(seen[0]), pointer(seen[1])
    for row in range(first, first + size):
        cells = element_of(values, row, np.int64(0))
        for feature in range(seen.shape[1]):
            counts[feature] += (cells[feature] != one[feature]) & (cells[feature] != other[feature])


@entry
def summarise(values: Strided, seen: np.ndarray, n_unseen: np.ndarray, summary: Summary, max_bin: int) -> None:
    """Add a block of rows to the summary. Several threads may do so at once.

    `seen`, of shape (2, n_features), starts as NaN and keeps two values of each feature that the summary has. Dummies
    have no others, which SIMD instructions find out quickly where the table lies by rows. `n_unseen` starts as 0.
    """
    n_rows, n_features = values.n_rows, seen.shape[1]
    for first in range(0, n_rows, BLOCK_ROWS):
        size = min(BLOCK_ROWS, n_rows - first)
        count_unseen(values, first, size if values.column_step == 1 else 0, seen, pointer(n_unseen))
        for feature in range(n_features):
            if n_unseen[feature] or values.column_step != 1:
                prefetch_rows(values, first + BLOCK_ROWS, BLOCK_ROWS, feature, feature, n_features)
                column, step = element_of(values, first, feature), values.row_step
                summarise_run(column, size, step, summary, feature, max_bin)
                row = 0
                while row < size - 1 and column[row * step] == column[0]:
                    row += 1
                seen[0, feature], seen[1, feature], n_unseen[feature] = column[0], column[row * step], 0


@entry
def summarise_sparse(
    starts: np.ndarray, values: np.ndarray, n_rows: int, zero: np.ndarray, summary: Summary, first: int, max_bin: int
) -> None:
    """Add sparse columns to the summary, with a 0 for each column that has absent entries.

    `starts` begins with that of feature `first`. `zero` is an array of one 0, since a kernel cannot allocate.
    """
    for column in range(len(starts) - 1):
        start, stop, feature = starts[column], starts[column + 1], first + column
        for position in range(start, stop, BLOCK_ROWS):
            summarise_run(
                offset(pointer(values), position), min(BLOCK_ROWS, stop - position), 1, summary, feature, max_bin
            )
        summarise_run(pointer(zero), int(stop - start < n_rows), 1, summary, feature, max_bin)


@entry
def choose_cuts(values: np.ndarray, n_bins: np.ndarray, cuts: np.ndarray) -> None:
    """Bisect for each feature's smallest bin size that suffices, and write the thresholds that it gives."""
    for feature in range(len(values)):
        column = pointer(values[feature])
        n_values = cutting.count_present(column, values.shape[1])
        low, high = UNIT_SIZE, cutting.ample_size(n_values, n_bins[feature])
        while low < high:
            middle = (low + high) >> 1
            if cutting.bins_suffice(column, n_values, n_bins[feature], middle):
                high = middle
            else:
                low = middle + 1
        cutting.write_cuts(column, n_values, low, pointer(cuts[feature]))


@inner
def bin_few(values: Pointer, size: int, edges: Pointer, bins: Pointer) -> None:
    """Bin values for one of the many columns of a wide feature. The column must have all 256 bins.

    Few values lie within its thresholds, so the others get the first or the last bin with no search.
    """
    lowest, next_lowest, highest = edges[0], edges[1], edges[MAX_BINS - 2]
    for start in range(0, size, FEW_ROWS):
        n_inside = 0
        for row in range(start, start + FEW_ROWS):  # a fixed length needs no loop
            n_inside += (values[row] >= next_lowest) & (values[row] < highest)
            bins[row] = MAX_BINS - 1 if values[row] >= highest else values[row] >= lowest
        for row in range(start, start + FEW_ROWS if n_inside else start):
            if next_lowest <= values[row] < highest:
                bins[row] = find_bin(values[row], edges, MAX_BINS - 1)


@entry
def assign_bins(
    values: Strided,
    features: np.ndarray,
    thresholds: np.ndarray,
    columns: np.ndarray,
    first_row: int,
    scratch: np.ndarray,
) -> None:
    """Find each value's bin. `scratch` has the values' type and `BLOCK_ROWS` elements."""
    n_rows, gathered = values.n_rows, pointer(scratch)
    for first in range(0, n_rows, BLOCK_ROWS):
        size = min(BLOCK_ROWS, n_rows - first)
        n_earlier = 0  # columns of the same feature
        for column, feature in enumerate(features):
            prefetch_rows(values, first + BLOCK_ROWS, BLOCK_ROWS, np.int64(feature), column, len(features))
            source = element_of(values, first, feature)
            edges = pointer(thresholds[column])
            bins = offset(pointer(columns[column]), first_row + first)
            n_edges = cutting.count_present(edges, MAX_BINS)
            n_earlier = n_earlier + 1 if column and features[column - 1] == feature else 0
            for row in range(size if n_earlier == WIDE_COLUMNS else 0):
                gathered[row] = source[row * values.row_step]
            if n_earlier >= WIDE_COLUMNS and size == BLOCK_ROWS and n_edges == MAX_BINS - 1:
                bin_few(gathered, size, edges, bins)
            else:
                find_bins(source, values.row_step, size, edges, n_edges, bins, np.int64(0))
