"""Sorts the rows of every group by falling margin, ties in their own order, in parallel over rows.

A group takes the same places before and after. Blocks of `BLOCK` rows are sorted by counting, then merged in pairs.
`groups[row]` is a row's group, and `starts[group]` a group's first row.
"""

import numpy as np

from gpuboost.utils.jit import formula

BLOCK = 256
STRETCH = 32  # divides BLOCK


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
    stretch: int,
    size: int,
    places: np.ndarray,
    keys: np.ndarray,
    order: np.ndarray,
    groups: np.ndarray,
    starts: np.ndarray,
    n_rows: int,
    merged_keys: np.ndarray,
    merged_order: np.ndarray,
) -> None:
    """Write up to `STRETCH` places of the merger of two sorted blocks of `size` rows, from `places[stretch]` on."""
    group = groups[places[stretch]]
    target = line * n_rows + places[stretch]
    n_before = (places[stretch] - starts[group]) % (2 * size)
    first = target - n_before
    stop = min(first + 2 * size, line * n_rows + starts[group + 1])
    second = min(first + size, stop)
    # Bisect for how many of the rows before this stretch come from the first block.
    left = first + max(n_before - (stop - second), 0)
    most = min(target, second)
    while left < most:
        middle = (left + most) >> 1
        if keys[middle] >= keys[second + (target - middle) - 1]:
            left = middle + 1
        else:
            most = middle
    right = second + (target - left)
    for at in range(target, min(target + STRETCH, stop)):
        takes_left = (left < second) & ((right == stop) | (keys[left] >= keys[min(right, stop - 1)]))
        source = left if takes_left else right
        merged_keys[at] = keys[source]
        merged_order[at] = order[source]
        left += int(takes_left)
        right += 1 - int(takes_left)
