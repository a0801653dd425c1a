"""A stable segmented merge sort: it orders each query's rows by falling margin, in parallel over the rows.

A query takes the same places before and after. Blocks of `BLOCK` rows are sorted by counting, and then merged in pairs.
`query_of[row]` is a row's query, and `starts[query]` a query's first row. `margins`, the sorted `keys` and their rows
in `order` have shape (n_lines, n_rows).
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
    query_of: np.ndarray,
    starts: np.ndarray,
    n_rows: int,
    keys: np.ndarray,
    order: np.ndarray,
) -> None:
    """Put one row in its sorted place in its block, by counting the rows that come before it."""
    start = starts[query_of[row]]
    first = line * n_rows + start + (row - start) // BLOCK * BLOCK
    cell = line * n_rows + row
    margin = margins[cell]
    place = first
    for other in range(first, min(first + BLOCK, line * n_rows + starts[query_of[row] + 1])):
        place += int((margins[other] > margin) | ((margins[other] == margin) & (other < cell)))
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
    query_of: np.ndarray,
    starts: np.ndarray,
    n_rows: int,
    merged_keys: np.ndarray,
    merged_order: np.ndarray,
) -> None:
    """Write up to `STRETCH` places of the merger of two sorted blocks of `size` rows, from `places[stretch]` on.

    Each stretch finds its own start in both blocks (the merge path method), so stretches are independent.
    """
    query = query_of[places[stretch]]
    target = line * n_rows + places[stretch]
    n_before = (places[stretch] - starts[query]) % (2 * size)
    first = target - n_before
    stop = min(first + 2 * size, line * n_rows + starts[query + 1])
    second = min(first + size, stop)
    # Bisect for how many of the rows before this stretch come from the first block.
    left = first + max(n_before - (stop - second), 0)
    high = min(target, second)
    while left < high:
        middle = (left + high) >> 1
        if keys[middle] >= keys[second + (target - middle) - 1]:
            left = middle + 1
        else:
            high = middle
    right = second + (target - left)
    for position in range(target, min(target + STRETCH, stop)):
        takes_left = (left < second) & ((right == stop) | (keys[left] >= keys[min(right, stop - 1)]))
        source = left if takes_left else right
        merged_keys[position] = keys[source]
        merged_order[position] = order[source]
        left += int(takes_left)
        right += 1 - int(takes_left)
