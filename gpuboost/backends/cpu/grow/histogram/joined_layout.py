"""Joins the columns of each widened feature again, so that a row adds to its histogram once, and not once a column.

Adjacent columns of one feature hold consecutive runs of its thresholds, so one number, the *cell*, gives a row's bins
in all of them. For two columns of 4 bins, without and with a bin for missing values::

    cell          0  1  2  3  4  5  6          cell          0  1  2  3  4  5
    first bin     0  1  2  3  3  3  3          first bin     0  1  2  3  3  3
    second bin    0  0  0  0  1  2  3          second bin    0  1  1  1  2  3

Each tile joins its own columns, and numbers its features' cells one after another.
"""

from typing import NamedTuple

import numpy as np

from gpuboost.backends.cpu.runtime.memory import aligned
from gpuboost.backends.job import Job

WORD_CELLS = 4  # these come in one load
COLUMNS_PER_CELL = 2.5  # adding to a cell costs as much as adding to this many columns

# A tiled column's feature has the cells `first:stop`, and each of its inner bins is the cell `shift + bin`.
JOINED_COLUMN = np.dtype([(name, "i4") for name in ("first", "stop", "shift")])


class Joined(NamedTuple):
    """Each row's cells in the tiles where joining pays."""

    widths: np.ndarray  # int64 (n_tiles,): the number of cells in a row, or 0 if the tile is not joined
    cells: np.ndarray  # uint16 (n_tiles, n_rows, 8, 16 or 32), whose rows have as many bytes as a tile's
    columns: np.ndarray  # JOINED_COLUMN (n_tiled,)


def join_columns(job: Job, tile_width: int) -> Joined:
    """Join the columns of a job's tiles. If each round tiles other columns, none are joined."""
    tile_starts = range(0, job.n_tiled, tile_width)
    widths, columns = np.zeros(len(tile_starts), np.int64), np.zeros(job.n_tiled, JOINED_COLUMN)
    if job.continues is None or job.n_tiled < len(job.dense_columns):
        return Joined(widths, np.empty((0, 0, 0), np.uint16), columns)
    tiled, is_first = job.columns[job.dense_columns], ~job.continues[job.dense_columns]
    is_first[1:] |= np.diff(job.dense_columns) > 1
    is_first[::tile_width] = True
    widths[:] = np.add.reduceat(is_first, tile_starts)
    widths[COLUMNS_PER_CELL * widths > np.diff([*tile_starts, job.n_tiled])] = 0

    row_cells = max(1 << (int(widths.max()) - 1).bit_length(), 2 * WORD_CELLS) if widths.any() else 0
    cells = aligned((len(widths), job.n_rows, row_cells), np.uint16)
    for tile in np.flatnonzero(widths):
        positions = np.arange(tile_starts[tile], min(tile_starts[tile] + tile_width, job.n_tiled))
        first = 0
        for lane, feature in enumerate(np.split(positions, np.flatnonzero(is_first[positions])[1:])):
            places, has_missing = tiled["place"][feature], bool(tiled["has_missing"][feature[0]])
            ends = first + np.cumsum([0, *(tiled["n_bins"][feature] - 1 - has_missing)])
            stop = int(ends[-1]) + 1 + has_missing
            columns[feature] = [(first, stop, shift) for shift in ends[:-1]]
            total = np.full(job.n_rows, first, np.uint16)
            for place in places:
                total += job.bins[place, : job.n_rows]
            if has_missing:  # a number's bin counts from 1 in every column, and its cell only once
                total -= (job.bins[places[0], : job.n_rows] > 0) * np.uint16(len(places) - 1)
            cells[tile, :, lane] = total
            first = stop
        cells[tile, :, widths[tile] :] = first + np.arange(widths[tile], cells.shape[2]) % WORD_CELLS  # spare cells
    return Joined(widths, cells, columns)
