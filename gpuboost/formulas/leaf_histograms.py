"""Histograms of a leaf's rows, for eight dense columns at a time, whose bins share an int64 word."""

from typing import Any

import numpy as np

from gpuboost.formulas.cuts import MAX_BINS
from gpuboost.formulas.sparse import MARKS_AHEAD, prefetch_element
from gpuboost.jit import formula

WORD_COLUMNS = 8
# A lane's scratch: the running sums, a histogram of G and H, and one of rows.
SUMS_AT = 3 * (MAX_BINS + 8)
COUNTS_AT = SUMS_AT + 2 * WORD_COLUMNS * MAX_BINS
LANE_CELLS = COUNTS_AT + WORD_COLUMNS * MAX_BINS


@formula
def pack_bins(word: int, row: int, bins: np.ndarray, n_dense: int, stride: int, n_rows: int, words: np.ndarray) -> None:
    packed = 0
    for byte in range(min(WORD_COLUMNS, n_dense - word * WORD_COLUMNS)):
        packed |= int(bins[(word * WORD_COLUMNS + byte) * stride + row]) << 8 * byte
    words[word * n_rows + row] = packed


@formula
def add_rows(
    work: Any, lane: int, start: int, stop: int, rows: Any, terms: Any, words: Any, first_word: int, counts_rows: bool
) -> None:
    for place in range(start, stop):
        prefetch_element(words, first_word + rows[min(place + MARKS_AHEAD, stop - 1)])
        word = words[first_word + rows[place]]
        g = terms[2 * place]
        h = terms[2 * place + 1]
        for byte in range(WORD_COLUMNS):
            cell = lane + SUMS_AT + 2 * (byte * MAX_BINS + (word >> 8 * byte & 255))
            new_g = work[cell] + g  # both are read before either is written, so that the CPU adds them as a vector
            new_h = work[cell + 1] + h
            work[cell] = new_g
            work[cell + 1] = new_h
        if counts_rows:
            for byte in range(WORD_COLUMNS):
                work[lane + COUNTS_AT + byte * MAX_BINS + (word >> 8 * byte & 255)] += 1


@formula
def add_piece(word: int, piece: int, sizes: Any, starts: Any, rows: Any, terms: Any, words: Any, partials: Any) -> None:
    """Some rows of a large leaf, which one thread would be left finishing alone."""
    own = (word * sizes[0].n_pieces + piece) * LANE_CELLS
    stop = starts[piece] + sizes[0].piece_rows
    add_rows(partials, own, starts[piece], stop, rows, terms, words, word * sizes[0].n_rows, sizes[0].counts_rows != 0)


@formula
def build_histograms(
    work: Any, lane: int, word: int, leaf: Any, sizes: Any, rows: Any, terms: Any, words: Any, partials: Any
) -> None:
    """From a leaf's whole pieces, and the rows after them."""
    n_pieces = leaf.n_rows // sizes.piece_rows
    for piece in range(leaf.first_piece, leaf.first_piece + n_pieces):
        own = (word * sizes.n_pieces + piece) * LANE_CELLS
        for cell in range(SUMS_AT, LANE_CELLS):
            work[lane + cell] += partials[own + cell]
    start = leaf.start + n_pieces * sizes.piece_rows
    add_rows(
        work, lane, start, leaf.start + leaf.n_rows, rows, terms, words, word * sizes.n_rows, sizes.counts_rows != 0
    )


@formula
def drain_histogram(work: Any, lane: int, byte: int, n_bins: int) -> int:
    """Turn one column's histogram into running sums, which end at the result, and leave it zero."""
    stop = lane
    g = 0
    h = 0
    n_rows = 0
    for cell in range(byte * MAX_BINS, byte * MAX_BINS + n_bins):
        bin_h = work[lane + SUMS_AT + 2 * cell + 1]
        g += work[lane + SUMS_AT + 2 * cell]
        h += bin_h
        n_rows += work[lane + COUNTS_AT + cell]
        work[stop] = g
        work[stop + 1] = h
        work[stop + 2] = n_rows
        stop += 3 * int(bin_h > 0)
    for cell in range(2 * byte * MAX_BINS, 2 * (byte * MAX_BINS + n_bins)):
        work[lane + SUMS_AT + cell] = 0
    for cell in range(byte * MAX_BINS, byte * MAX_BINS + n_bins):
        work[lane + COUNTS_AT + cell] = 0
    return stop
