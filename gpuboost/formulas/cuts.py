"""Chooses the thresholds that cut one feature's sorted values into bins of about equal counts (quantile binning).

Bins are filled greedily up to a size, and a run of equal values is never parted. The size used is the smallest at which
the allowed number of bins suffices. That gives equal counts, hands the bins that a frequent value cannot use to the
other values, and gives every distinct value a bin where that is possible. Each backend searches for that size in its
own way.
"""

import numpy as np

from gpuboost.formulas.hashing import scramble
from gpuboost.utils.jit import formula

MAX_BINS = 256
UNIT_SIZE = 256  # sizes count 1/256 of a value, so that some bins can be one value larger than others
STAGGER = 157  # odd and near 256 / golden ratio: spreads the larger bins evenly
SLOT_BITS = 9
DISTINCT_SLOTS = 1 << SLOT_BITS
LARGEST_SINGLE = float(np.finfo(np.float32).max)


@formula
def slot_of(bits: int) -> int:
    """Return the slot that a value's bits hash to, in a feature's set of distinct values or its min-hash sample."""
    return int(np.int64(scramble(bits) >> np.uint64(64 - SLOT_BITS)))


@formula
def count_present(values: np.ndarray, n_values: int) -> int:
    """Return how many of the sorted values come before the NaNs."""
    low = 0
    high = int(n_values)
    while low < high:
        middle = (low + high) >> 1
        if np.isnan(values[middle]):
            high = middle
        else:
            low = middle + 1
    return low


@formula
def end_of_bin(values: np.ndarray, n_values: int, start: int, index: int, size: int) -> int:
    """Return where bin number `index` ends if it begins at `start`. `size` counts in 1 / `UNIT_SIZE` of a value.

    If the end would part a run of equal values, it moves back to the run's start, or on to its end if the run fills the
    bin.
    """
    stop = start + (size + index * STAGGER % UNIT_SIZE) // UNIT_SIZE
    if stop >= n_values:
        return int(n_values)
    value = values[stop]
    if values[stop - 1] < value:
        return stop
    fills_bin = values[start] == value
    low = stop if fills_bin else int(start)
    high = int(n_values) if fills_bin else stop
    while low < high:
        middle = (low + high) >> 1
        if values[middle] < value or (fills_bin and values[middle] == value):
            low = middle + 1
        else:
            high = middle
    return low


@formula
def bins_suffice(values: np.ndarray, n_values: int, n_bins: int, size: int) -> bool:
    """Return whether `n_bins` bins of this size hold all values. If so, that is true for all larger sizes."""
    start = 0
    for index in range(n_bins):
        start = end_of_bin(values, n_values, start, index, size)
        if start == n_values:
            return True
    return False


@formula
def ample_size(n_values: int, n_bins: int) -> int:
    """Return a size at which the bins are sure to suffice: any two neighbouring bins then hold more than it."""
    return (int(n_values) // max(int(n_bins) // 2, 1) + 1) * UNIT_SIZE


@formula
def edge_of(single: np.float32) -> float:
    """Return the least float64 number that rounds to the float32 `single`. `edges_of` does this for arrays."""
    bits = np.float32(-abs(single) if single == 0 else single).view(np.int32)
    before = np.int32(bits + (-1 if single > 0 else 1)).view(np.float32)
    middle = 0.5 * np.float64(before) + 0.5 * np.float64(single)
    if np.float32(middle) == single:
        return middle
    return np.int64(np.float64(middle).view(np.int64) + (1 if middle > 0 else -1)).view(np.float64)


@formula
def cut_before(values: np.ndarray, index: int) -> float:
    """Return the threshold between `values[index]` and the value before it.

    It is their midpoint, or the upper value if no number lies between. If float32 tells the two apart, it moves to the
    nearest place at which every value falls on the same side as its float32 rounding.
    """
    lower = np.float64(values[index - 1])
    upper = np.float64(values[index])
    middle = 0.5 * lower + 0.5 * upper
    cut = (middle if middle > lower else upper) + 0.0  # a sort may put either zero first
    single = np.float32(cut if np.float32(cut) > np.float32(lower) else upper)
    if single > np.float32(lower) and max(abs(cut), abs(np.float64(single))) < LARGEST_SINGLE:
        return edge_of(single)
    return cut


@formula
def write_cuts(values: np.ndarray, n_values: int, size: int, cuts: np.ndarray) -> None:
    """Write the threshold after each bin but the last."""
    index = 0
    start = end_of_bin(values, n_values, 0, index, size)
    while start < n_values:
        cuts[index] = cut_before(values, start)
        index += 1
        start = end_of_bin(values, n_values, start, index, size)


@formula
def restore_row(
    index: int,
    rows: np.ndarray,
    columns: np.ndarray,
    n_columns: int,
    stride: int,
    features: np.ndarray,
    own_bins: np.ndarray,
    stand_ins: np.ndarray,
    values: np.ndarray,
    n_features: int,
) -> None:
    """Turn the bins of row `rows[index]` back into values that fall in those bins, and write them to `values`.

    Parameters
    ----------
    columns : uint8 array of shape (n_columns, stride)
    features : integer array of shape (n_columns,)
        Each column's feature.
    own_bins : integer array of shape (n_columns,)
        A row whose bin is below this is skipped, since an earlier column of the same feature places it more closely.
    stand_ins : float array of shape (n_columns, MAX_BINS)
        A value for each bin.
    values : float array of shape (len(rows), n_features)
    """
    for column in range(n_columns):
        found = int(columns[column * stride + rows[index]])
        if found >= own_bins[column]:
            values[index * n_features + features[column]] = stand_ins[column * MAX_BINS + found]
