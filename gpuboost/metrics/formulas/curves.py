"""Areas under the ROC and the precision-recall curve, from the sorted scores of the positive and the negative rows.

Lowering the threshold past each distinct score of a positive row adds a piece of area. *Hits* are the weight of the
positive rows above the threshold, and *misses* that of the negative ones. A *line* is one round.
"""

from typing import NamedTuple

import numpy as np

from gpuboost.formulas.elementary import log1p_64
from gpuboost.utils.jit import Formula, formula

STRETCH = 64  # positive rows for one index


class Side(NamedTuple):
    """The positive rows, or the negative ones, from the best score to the worst."""

    keys: np.ndarray  # float64 (n_lines, n_side_rows): negated scores, ascending
    running: np.ndarray  # float64 (n_lines, n_side_rows + 1): running weights from 0; one line for all if unweighted


@formula
def gather_negated(
    line: int, place: int, scores: np.ndarray, first: int, stride: int, rows: np.ndarray, width: int, keys: np.ndarray
) -> None:
    """Copy minus the score of `rows[place]` to `keys`. A line's scores begin at `first + line * stride`."""
    keys[line * width + place] = -scores[first + line * stride + rows[place]]


@formula
def skip_keys(keys: np.ndarray, start: int, stop: int, key: float, with_ties: bool) -> int:
    """Return the first index from `start` whose key is not below `key`, or if `with_ties` is above it.

    That index is usually near, so this is a galloping search.
    """
    low = int(start)
    high = int(start)
    while high < stop and (keys[high] < key or (with_ties and keys[high] == key)):
        low = high + 1
        high += high - start + 1
    high = min(high, int(stop))
    while low < high:
        middle = (low + high) >> 1
        if keys[middle] < key or (with_ties and keys[middle] == key):
            low = middle + 1
        else:
            high = middle
    return low


@formula
def roc_area(hits: float, new_hits: float, misses: float, new_misses: float, all_misses: float) -> float:
    """Return the area that one threshold adds to the ROC curve, times the weight of all positive rows."""
    return new_hits * (all_misses - misses - 0.5 * new_misses) / all_misses


@formula
def precision_area(hits: float, new_hits: float, misses: float, new_misses: float, all_misses: float) -> float:
    """Return the like of `roc_area` for the precision-recall curve.

    Tied rows count as evenly mixed, so precision runs along a hyperbola.
    """
    purity = new_hits / (new_hits + new_misses)
    seen = hits + misses
    bend = (hits - purity * seen) * log1p_64((new_hits + new_misses) / seen) if seen > 0.0 else 0.0
    return purity * (new_hits + bend)


@formula
def sweep_stretch(
    line: int,
    stretch: int,
    area: Formula,
    positives: Side,
    n_positives: int,
    negatives: Side,
    n_negatives: int,
    is_weighted: int,
    n_stretches: int,
    areas: np.ndarray,
) -> None:
    """Add up the area of the thresholds whose first positive row is in one stretch of `STRETCH` positive rows.

    The sum goes to `areas`, of shape (n_lines, n_stretches).
    """
    first_hit = line * n_positives
    first_miss = line * n_negatives
    hit_shift = line if is_weighted else -first_hit
    miss_shift = line if is_weighted else -first_miss
    all_misses = negatives.running[miss_shift + first_miss + n_negatives]
    place = first_hit + stretch * STRETCH
    stop = min(place + STRETCH, first_hit + n_positives)
    if stretch > 0:
        place = skip_keys(positives.keys, place, stop, positives.keys[place - 1], True)
    passed = first_miss
    total = 0.0
    while place < stop:
        after = skip_keys(positives.keys, place + 1, first_hit + n_positives, positives.keys[place], True)
        better = skip_keys(negatives.keys, passed, first_miss + n_negatives, positives.keys[place], False)
        passed = skip_keys(negatives.keys, better, first_miss + n_negatives, positives.keys[place], True)
        hits = positives.running[hit_shift + place]
        misses = negatives.running[miss_shift + better]
        new_misses = negatives.running[miss_shift + passed] - misses
        total += area(hits, positives.running[hit_shift + after] - hits, misses, new_misses, all_misses)
        place = after
    areas[line * n_stretches + stretch] = total
