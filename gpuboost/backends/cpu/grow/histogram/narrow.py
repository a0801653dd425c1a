"""Adds rows to histograms of 32-bit sums, and moves those to the layout that is searched.

A tile's histogram has eight *groups* of 8 columns, c0 to c7. Rows are added to a *narrow* group, `int64[column][bin]`.
Each int64 holds a 32-bit sum of gradients above one of Hessians, so one addition updates both::

           bin 0  bin 1  bin 2
    c0    | g:h  | g:h  | g:h  | ...
    c1    | g:h  | g:h  | g:h  | ...

Before those sums can overflow, they are flushed to a *wide* group, `float64[bin][g|h][column]`, in which whole numbers
up to 2 ** 53 are exact::

              c0  c1  c2  c3  c4  c5  c6  c7    c0  c1  c2  c3  c4  c5  c6  c7
    bin 0   | g   g   g   g   g   g   g   g   | h   h   h   h   h   h   h   h  |
    bin 1   | g   g   ...

For example, a row with g = -3 and h = 5 that has bin 7 in column c2 adds `(-3 << 32) | 5` to
`narrow[2 * NARROW_COLUMN + 7]`. A flush then adds -3 to `wide[7 * 16 + 2]` and 5 to `wide[7 * 16 + 8 + 2]`.

In the wide layout one bin of all 8 columns loads as SIMD vectors, so `split` searches them together. Histograms that
are kept, subtracted or merged are of float64. A small node's stays in int32, which is quicker to search.
"""

from typing import Any

import numpy as np

from gpuboost.backends.cpu.grow.workspace import NARROW_COLUMN, PASS_WIDTH
from gpuboost.backends.cpu.runtime.memory import Pointer, offset, pointer_as
from gpuboost.backends.cpu.runtime.simd import LANES, convert, load, load_transposed, splat, store
from gpuboost.utils.jit import inlined, inner

# A cell is *light* if it uses at most an eighth of its range: -2 ** 28 <= g < 2 ** 28 and h < 2 ** 29.
LIGHT_BIAS = np.uint64(2**28 << 32)  # adding it makes a light cell's g at least 0
HEAVY_BITS = np.uint64(0xE0000000_E0000000)  # a light cell then has none of these

type Room = tuple[np.uint64, np.uint64]  # how much more of |g| and of h any cell can take
FULL_ROOM = np.uint64(2**31 - 2**28 - 1), np.uint64(2**32 - 2**29 - 1)  # when all cells are light


@inlined
def add_row(narrow: Pointer, bins: Pointer, packed: np.int64, width: int) -> None:
    """Add one row to the narrow histograms of the first `width` of 16 columns, rounded up to an even number."""
    for column in range(0, PASS_WIDTH, 2):
        if column >= width:
            return
        pair = np.int64(pointer_as(offset(bins, column), np.uint16)[0])  # fewer loads leave the ports to the sums
        narrow[column * NARROW_COLUMN + (pair & 255)] += packed
        narrow[(column + 1) * NARROW_COLUMN + (pair >> 8)] += packed


@inner
def add_rows(narrow: Pointer, bins: Pointer, grad_hess: Pointer, n_rows: int, width: int) -> None:
    """Make one pass: add gathered rows to the narrow histograms of up to 16 columns."""
    for row in range(n_rows if width >= PASS_WIDTH else 0):  # apart, so that it is compiled with no test of the width
        add_row(narrow, offset(bins, row * PASS_WIDTH), grad_hess[row], width)
    for row in range(n_rows if width < PASS_WIDTH else 0):
        add_row(narrow, offset(bins, row * PASS_WIDTH), grad_hess[row], width)


@inlined
def two_bins(narrow: Pointer, bin: int) -> Any:
    """Return the vectors (g, h) of one bin of a narrow group, and then those of the next bin."""
    h, g, next_h, next_g = load_transposed(pointer_as(offset(narrow, bin), np.int32), 2 * NARROW_COLUMN)
    return (g, h), (next_g, next_h)


@inner
def clear_group(narrow: Pointer, n_bins: int) -> None:
    for bin in range(0, n_bins, LANES):
        for column in range(LANES):
            store(narrow, column * NARROW_COLUMN + bin, splat(np.int64(0)))


@inner
def flush_group(narrow: Pointer, wide: Pointer, n_bins: int, wide_is_started: bool) -> None:
    """Move a narrow group's sums to a wide one, which is added to if it is started and otherwise overwritten."""
    for bin in range(0, n_bins, 2):
        cell = 2 * bin * LANES
        for narrow_g, narrow_h in two_bins(narrow, bin):
            g, h = convert(narrow_g, np.float64), convert(convert(narrow_h, np.uint32), np.float64)
            if wide_is_started:
                g, h = g + load(wide, cell), h + load(wide, cell + LANES)
            store(wide, cell, g)
            store(wide, cell + LANES, h)
            cell += 2 * LANES
    clear_group(narrow, n_bins)


@inner
def is_light(narrow: Pointer, n_cells: int) -> bool:
    """Return whether some cells are all light, and so need no flush yet.

    They mostly are, since the room is counted as if all rows fell into one bin.
    """
    bits = np.uint64(0)
    for cell in range(n_cells):
        bits |= np.uint64(narrow[cell]) + LIGHT_BIAS
    return bool((bits & HEAVY_BITS) == 0)


@inner
def transpose_group(narrow: Pointer, wide: Pointer, n_bins: int) -> None:
    """Move a narrow group's sums to a wide one of int32."""
    for bin in range(0, n_bins, 2):
        cell = 2 * bin * LANES
        for g, h in two_bins(narrow, bin):
            store(wide, cell, g)
            store(wide, cell + LANES, h)
            cell += 2 * LANES
    clear_group(narrow, n_bins)
