"""The binning kernels. `Backend` says what each computes."""

import numpy as np

from gpuboost.backends.cpu.memory import atomic_add, compare_and_swap, offset, pointer, pointer_as
from gpuboost.backends.protocol import DISTINCT_SLOTS
from gpuboost.formulas import cuts as cutting
from gpuboost.formulas.cuts import UNIT_SIZE
from gpuboost.jit import entry

BLOCK_ROWS = 256
BIN_BITS = 8
EMPTY = -1
GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@entry
def summarise(
    values: np.ndarray, distinct: np.ndarray, n_distinct: np.ndarray, has_missing: np.ndarray, max_bin: int
) -> None:
    """Several threads may add to the same summary."""
    n_rows, n_features = values.shape
    for first in range(0, n_rows, BLOCK_ROWS):
        size = min(BLOCK_ROWS, n_rows - first)
        for feature in range(n_features):
            column = offset(pointer(values), first * n_features + feature)
            if not has_missing[feature]:
                n_missing = 0
                for row in range(size):
                    n_missing += np.isnan(column[row * n_features])
                if n_missing:
                    has_missing[feature] = 1
            slots = pointer_as(pointer(distinct[feature]), np.int64)
            for row in range(size if n_distinct[feature] <= max_bin else 0):
                value = np.float64(column[row * n_features]) + 0.0  # the two zeros are one value
                if np.isnan(value):
                    continue
                key = np.float64(value).view(np.int64)
                home = np.int64(np.uint64(key ^ key >> 32) * GOLDEN >> np.uint64(40))
                for probe in range(DISTINCT_SLOTS):
                    slot = offset(slots, (home + probe) % DISTINCT_SLOTS)
                    found = slot[0] if slot[0] != EMPTY else compare_and_swap(slot, EMPTY, key)
                    if found == EMPTY:
                        atomic_add(offset(pointer(n_distinct), feature), 1)
                    if found in (EMPTY, key):
                        break


@entry
def choose_cuts(values: np.ndarray, n_bins: np.ndarray, cuts: np.ndarray) -> None:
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


@entry
def assign_bins(
    values: np.ndarray, thresholds: np.ndarray, columns: np.ndarray, first_row: int, scratch: np.ndarray
) -> None:
    """`scratch` has the values' type and `BLOCK_ROWS` elements."""
    n_rows, n_features = values.shape
    gathered = pointer(scratch)
    for first in range(0, n_rows, BLOCK_ROWS):
        size = min(BLOCK_ROWS, n_rows - first)
        for feature in range(n_features):
            column = offset(pointer(values), first * n_features + feature)
            edges, bins = pointer(thresholds[feature]), offset(pointer(columns[feature]), first_row + first)
            for row in range(size):
                gathered[row], bins[row] = column[row * n_features], 0
            # A binary search, one bit for all rows at a time: no branches, and no row waits for another.
            for bit in range(BIN_BITS - 1, -1, -1):
                probes = offset(edges, (1 << bit) - 1)
                for row in range(0 if np.isnan(probes[0]) else size):
                    above = np.int64(bins[row])
                    bins[row] = above + above + (probes[above << (bit + 1)] <= gathered[row])
