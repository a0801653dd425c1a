"""Sorts the rows of every group by falling margin, ties in their own order, with one index for each row.

A group takes the same places before and after. Blocks of `BLOCK` rows are sorted by counting, then merged in pairs.
`groups[row]` is a row's group, and `starts[group]` a group's first row.
"""

import numpy as np

from gpuboost.jit import formula

BLOCK = 256


@formula
def sort_blocks(
    line: int,
    row: int,
    margins: np.ndarray,
    groups: np.ndarray,
    starts: np.ndarray,
    n_rows: int,
    keys: np.ndarray,
    order: np.ndarray,
) -> None:
    start = starts[groups[row]]
    first = line * n_rows + start + (row - start) // BLOCK * BLOCK
    own = line * n_rows + row
    margin = margins[own]
    place = first
    for other in range(first, min(first + BLOCK, line * n_rows + starts[groups[row] + 1])):
        place += int((margins[other] > margin) | ((margins[other] == margin) & (other < own)))
    keys[place] = margin
    order[place] = row


@formula
def merge_blocks(
    line: int,
    place: int,
    size: int,
    keys: np.ndarray,
    order: np.ndarray,
    groups: np.ndarray,
    starts: np.ndarray,
    n_rows: int,
    merged_keys: np.ndarray,
    merged_order: np.ndarray,
) -> None:
    """Each row counts, by bisection, those that precede it in the block next to its own."""
    start = starts[groups[place]]
    stop = starts[groups[place] + 1]
    block = (place - start) // size
    is_second = block % 2 == 1
    key = keys[line * n_rows + place]
    first = min(start + (block ^ 1) * size, stop)
    low = first
    high = min(first + size, stop)
    while low < high:
        middle = (low + high) >> 1
        if keys[line * n_rows + middle] > key or (is_second and keys[line * n_rows + middle] == key):
            low = middle + 1
        else:
            high = middle
    merged = line * n_rows + place + (low - first) - (size if is_second else 0)
    merged_keys[merged] = key
    merged_order[merged] = order[line * n_rows + place]
