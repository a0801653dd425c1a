"""Columns of bins in which nearly all rows have the same bin."""

from typing import NamedTuple

from gpuboost.arrays import Array


class SparseBins(NamedTuple):
    """Each column lists only the rows that are not in its common bin, which is never the missing bin."""

    starts: Array  # int64 (n_columns + 1,)
    rows: Array  # int32 (n_entries,), ascending within a column
    bins: Array  # uint8 (n_entries,)
    common_bins: Array  # uint8 (n_columns,)
