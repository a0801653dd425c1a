"""Sums over a row's bins, by which copies of a row are found."""

import numpy as np

from gpuboost.formulas.cuts import MAX_BINS
from gpuboost.utils.jit import formula


@formula
def add_bin_values(
    row: int, columns: np.ndarray, n_columns: int, stride: int, values: np.ndarray, sums: np.ndarray
) -> None:
    """`values` has a line for each column, with an entry for each bin."""
    total = sums[row]
    for column in range(n_columns):
        total += values[column * MAX_BINS + int(columns[column * stride + row])]
    sums[row] = total
