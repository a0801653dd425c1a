"""Formulas that bin the stored entries of sparse columns, and unpack them for sorting."""

import numpy as np

from gpuboost.formulas.cuts import MAX_BINS
from gpuboost.utils.jit import formula

HALVES = (128, 64, 32, 16, 8, 4, 2, 1)


@formula
def bin_entry(entry: int, columns: np.ndarray, values: np.ndarray, thresholds: np.ndarray, bins: np.ndarray) -> None:
    """Find one entry's bin by binary search: the number of its column's float64 thresholds at or below its value."""
    value = np.float64(values[entry])
    first = int(columns[entry]) * MAX_BINS
    found = 0
    for step in HALVES:
        found += step * int(thresholds[first + found + step - 1] <= value)
    bins[entry] = found


@formula
def unpack_column(
    column: int, place: int, starts: np.ndarray, values: np.ndarray, sizes: np.ndarray, strip: np.ndarray, width: int
) -> None:
    """Write a column's stored values, then zeros until there are `sizes[column]` numbers, then NaN."""
    if place < starts[column + 1] - starts[column]:
        strip[column * width + place] = values[starts[column] + place]
    else:
        strip[column * width + place] = 0.0 if place < sizes[column] else np.nan
