"""Build the gradient histograms of a leaf's rows, eight dense columns at a time.

The bins of eight columns are packed into the bytes of an int64 *word*, so that one load fetches them all. The eight
histograms of a word take WORD_CELLS int64 cells:

    0                                           COUNTS_START                      WORD_CELLS
    | column 0: G H G H ... | ... | column 7    | column 0: n n ... | ... | column 7 |
                bin 0, 1 ...                                bin 0, 1 ...
"""

from typing import NamedTuple

import numpy as np

from gpuboost.analysis.diagnosis.formulas.leaf_rows import GroupedRows
from gpuboost.formulas.cuts import MAX_BINS
from gpuboost.formulas.sparse import MARKS_AHEAD, prefetch_element
from gpuboost.formulas.teams import add_pair_to, add_to, team_range
from gpuboost.utils.arrays import Array
from gpuboost.utils.jit import formula

WORD_COLUMNS = 8
SUM_CELLS = 3 * (MAX_BINS + 8)  # for the running sums of one column
COUNTS_START = 2 * WORD_COLUMNS * MAX_BINS
WORD_CELLS = COUNTS_START + WORD_COLUMNS * MAX_BINS


class DenseColumns(NamedTuple):
    """The dense columns, packed."""

    columns: Array  # int64 (n_dense,): each one's index among all columns
    words: Array  # int64 (n_words, n_rows)


@formula
def pack_bins(word: int, row: int, bins: np.ndarray, n_dense: int, stride: int, n_rows: int, words: np.ndarray) -> None:
    """Pack one row's bins of eight columns of `bins`, of shape (n_dense, stride), into a word."""
    packed = 0
    for byte in range(min(WORD_COLUMNS, n_dense - word * WORD_COLUMNS)):
        packed |= int(bins[(word * WORD_COLUMNS + byte) * stride + row]) << (8 * byte)
    words[word * n_rows + row] = packed


@formula
def add_rows(
    histograms: np.ndarray,
    first: int,
    word: int,
    start: int,
    stop: int,
    sizes: np.record,
    grouped: GroupedRows,
    dense: DenseColumns,
) -> None:
    """Add the grouped rows from `start` to `stop` to a word's histograms, which begin at `histograms[first]`."""
    first_word = word * sizes.n_rows
    counts_rows = sizes.counts_rows != 0
    for place in team_range(start, stop):
        prefetch_element(dense.words, first_word + grouped.rows[min(place + MARKS_AHEAD, stop - 1)])
        bins = dense.words[first_word + grouped.rows[place]]
        g = grouped.terms[2 * place]
        h = grouped.terms[2 * place + 1]
        for byte in range(WORD_COLUMNS):  # a helper for the shift and mask would slow this loop on the CPU
            add_pair_to(histograms, first + 2 * (byte * MAX_BINS + ((bins >> (8 * byte)) & 255)), g, h)
        if counts_rows:
            for byte in range(WORD_COLUMNS):
                add_to(histograms, first + COUNTS_START + byte * MAX_BINS + ((bins >> (8 * byte)) & 255), 1)


@formula
def add_piece(
    word: int,
    piece: int,
    sizes: np.ndarray,
    pieces: np.ndarray,
    grouped: GroupedRows,
    dense: DenseColumns,
    partials: np.ndarray,
) -> None:
    """Build the histograms of one piece of a large leaf, which one core or block would be left finishing alone.

    `partials` has the shape (n_words, n_pieces, WORD_CELLS).
    """
    first = (word * sizes[0].n_pieces + piece) * WORD_CELLS
    add_rows(partials, first, word, pieces[piece].start, pieces[piece].stop, sizes[0], grouped, dense)


@formula
def build_histograms(
    histograms: np.ndarray,
    first: int,
    word: int,
    leaf: np.record,
    sizes: np.record,
    grouped: GroupedRows,
    dense: DenseColumns,
    partials: np.ndarray,
) -> None:
    """Fill a word's histograms for a leaf: from its pieces if it is large, and else from its rows."""
    for piece in range(leaf.first_piece, leaf.first_piece + leaf.n_pieces):
        first_partial = (word * sizes.n_pieces + piece) * WORD_CELLS
        for cell in team_range(WORD_CELLS):
            histograms[first + cell] += partials[first_partial + cell]
    if leaf.n_pieces == 0:
        add_rows(histograms, first, word, leaf.start, leaf.start + leaf.n_rows, sizes, grouped, dense)


@formula
def drain_histogram(
    histograms: np.ndarray, first: int, byte: int, n_bins: int, sums: np.ndarray, first_sum: int
) -> int:
    """Write one column's running sums from `sums[first_sum]` on, zero its histogram, and return the sums' end."""
    stop = first_sum
    g = 0
    h = 0
    n_rows = 0
    for cell in range(byte * MAX_BINS, byte * MAX_BINS + n_bins):
        bin_h = histograms[first + 2 * cell + 1]
        g += histograms[first + 2 * cell]
        h += bin_h
        n_rows += histograms[first + COUNTS_START + cell]
        sums[stop] = g
        sums[stop + 1] = h
        sums[stop + 2] = n_rows
        stop += 3 * int(bin_h > 0)
    for cell in range(2 * byte * MAX_BINS, 2 * (byte * MAX_BINS + n_bins)):
        histograms[first + cell] = 0
    for cell in range(byte * MAX_BINS, byte * MAX_BINS + n_bins):
        histograms[first + COUNTS_START + cell] = 0
    return stop
