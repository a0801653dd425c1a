"""Sparse columns of bins: those in which nearly all rows have the same bin, the *common bin*."""

from typing import NamedTuple

from gpuboost.utils.arrays import Array


class SparseBins(NamedTuple):
    """Columns of bins in CSC form. Each lists only the rows outside its common bin, which may be the missing bin."""

    starts: Array  # int64 (n_columns + 1,)
    rows: Array  # int32 (n_entries,), ascending within a column
    bins: Array  # uint8 (n_entries,)
    common_bins: Array  # uint8 (n_columns,)


class SparseColumns(NamedTuple):
    """`SparseBins` with the extra arrays that growers need. `sort_entries` makes one."""

    starts: Array
    rows: Array
    bins: Array
    common_bins: Array
    sorted_rows: Array  # the same entries, each column's in order of their bins
    sorted_bins: Array
    columns: Array  # int32 (n_columns,): the index of each among all columns
