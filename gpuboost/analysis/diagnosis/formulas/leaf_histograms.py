"""Histograms of a leaf's rows, for eight dense columns at a time, whose bins share an int64 word."""

from typing import Any

import numpy as np

from gpuboost.formulas.cuts import MAX_BINS
from gpuboost.formulas.sparse import MARKS_AHEAD, prefetch_element
from gpuboost.formulas.teams import add_pair_to, add_to, team_range
from gpuboost.utils.jit import formula

WORD_COLUMNS = 8
SUM_CELLS = 3 * (MAX_BINS + 8)  # for the running sums of one column
# A word's histograms: those of G and H, and then those of rows.
COUNTS_AT = 2 * WORD_COLUMNS * MAX_BINS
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
    for place in team_range(start, stop):
        prefetch_element(words, first_word + rows[min(place + MARKS_AHEAD, stop - 1)])
        word = words[first_word + rows[place]]
        g = terms[2 * place]
        h = terms[2 * place + 1]
        for byte in range(WORD_COLUMNS):
            add_pair_to(work, lane + 2 * (byte * MAX_BINS + (word >> 8 * byte & 255)), g, h)
        if counts_rows:
            for byte in range(WORD_COLUMNS):
                add_to(work, lane + COUNTS_AT + byte * MAX_BINS + (word >> 8 * byte & 255), 1)


@formula
def add_piece(word: int, piece: int, sizes: Any, pieces: Any, rows: Any, terms: Any, words: Any, partials: Any) -> None:
    """Some rows of a large leaf, which one core or block would be left finishing alone."""
    own = (word * sizes[0].n_pieces + piece) * LANE_CELLS
    first_word = word * sizes[0].n_rows
    add_rows(
        partials,
        own,
        pieces[piece].start,
        pieces[piece].stop,
        rows,
        terms,
        words,
        first_word,
        sizes[0].counts_rows != 0,
    )


@formula
def build_histograms(
    work: Any, lane: int, word: int, leaf: Any, sizes: Any, rows: Any, terms: Any, words: Any, partials: Any
) -> None:
    """From a large leaf's pieces, or else from its rows."""
    for piece in range(leaf.first_piece, leaf.first_piece + leaf.n_pieces):
        own = (word * sizes.n_pieces + piece) * LANE_CELLS
        for cell in team_range(LANE_CELLS):
            work[lane + cell] += partials[own + cell]
    if leaf.n_pieces == 0:
        stop = leaf.start + leaf.n_rows
        add_rows(work, lane, leaf.start, stop, rows, terms, words, word * sizes.n_rows, sizes.counts_rows != 0)


@formula
def drain_histogram(work: Any, lane: int, byte: int, n_bins: int, sums: Any, first: int) -> int:
    """Turn one column's histogram into running sums, from `sums[first]` to the result, and leave it zero."""
    stop = first
    g = 0
    h = 0
    n_rows = 0
    for cell in range(byte * MAX_BINS, byte * MAX_BINS + n_bins):
        bin_h = work[lane + 2 * cell + 1]
        g += work[lane + 2 * cell]
        h += bin_h
        n_rows += work[lane + COUNTS_AT + cell]
        sums[stop] = g
        sums[stop + 1] = h
        sums[stop + 2] = n_rows
        stop += 3 * int(bin_h > 0)
    for cell in range(2 * byte * MAX_BINS, 2 * (byte * MAX_BINS + n_bins)):
        work[lane + cell] = 0
    for cell in range(byte * MAX_BINS, byte * MAX_BINS + n_bins):
        work[lane + COUNTS_AT + cell] = 0
    return stop
