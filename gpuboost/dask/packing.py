"""Lossless compression of int64 histograms for the network.

Most cells fit 32 bits, and in small nodes most bins are empty. So each block of 32 pairs of adjacent cells becomes a
header word, followed by only the pairs that are not zero:

    header   bit k is set if pair k is not zero; bit 32 (`WIDE`) if some cell needs more than 32 bits
    pairs    one word each, as two int32; two words each in a wide block

Cells after the last whole block stay as they are.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from gpuboost.backends.cpu.runtime.memory import offset, pointer, pointer_as
from gpuboost.utils.jit import entry

PAIRS = 32
CELLS = 2 * PAIRS
WIDE = 1 << PAIRS


def max_words(n_cells: int) -> int:
    """Return the most int64 words that `pack` can make of so many cells."""
    return n_cells + n_cells // CELLS


@entry
def pack(array: np.ndarray, buffer: np.ndarray) -> int:
    """Compress an int64 array into `buffer`, which has room for `max_words`, and return the number of words used."""
    cells, words, n_words = pointer(array), pointer(buffer), 0
    for _ in range(len(array) // CELLS):
        overflow = mask = count = 0
        for cell in range(CELLS):
            overflow |= (cells[cell] + (1 << 31)) >> 32
        for pair in range(PAIRS):
            mask |= int((cells[2 * pair] | cells[2 * pair + 1]) != 0) << pair
        wide = offset(words, n_words + 1)
        halves = pointer_as(offset(words, n_words + 1), np.int32)
        words[n_words] = mask | (WIDE if overflow else 0)
        if mask == WIDE - 1 and not overflow:
            for cell in range(CELLS):
                halves[cell] = cells[cell]
            mask, count = 0, CELLS
        while mask:
            first, mask = 2 * trailing_zeros(mask), mask & (mask - 1)
            if overflow:
                wide[count], wide[count + 1] = cells[first], cells[first + 1]
            else:
                halves[count], halves[count + 1] = cells[first], cells[first + 1]
            count += 2
        cells, n_words = offset(cells, CELLS), n_words + 1 + (count if overflow else count // 2)
    for cell in range(len(array) % CELLS):
        words[n_words + cell] = cells[cell]
    return n_words + len(array) % CELLS


@entry
def add_packed(message: np.ndarray, array: np.ndarray) -> None:
    """Decompress the words that `pack` wrote, and add them to an int64 array of the original length."""
    cells, words = pointer(array), pointer(message)
    for _ in range(len(array) // CELLS):
        is_wide, mask, count = words[0] >= WIDE, words[0] & (WIDE - 1), 0
        wide, halves = offset(words, 1), pointer_as(offset(words, 1), np.int32)
        if words[0] == WIDE - 1:
            for cell in range(CELLS):
                cells[cell] += halves[cell]
            mask, count = 0, CELLS
        while mask:
            first, mask = 2 * trailing_zeros(mask), mask & (mask - 1)
            cells[first] += wide[count] if is_wide else halves[count]
            cells[first + 1] += wide[count + 1] if is_wide else halves[count + 1]
            count += 2
        cells, words = offset(cells, CELLS), offset(wide, count if is_wide else count // 2)
    for cell in range(len(array) % CELLS):
        cells[cell] += words[cell]
