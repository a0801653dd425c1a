"""Areas under the ROC and the precision-recall curve, from the scores of the positive and of the negative rows.

Scores are negated and sorted, so the best come first. `running` arrays begin with 0 and add up the rows' weights.
"""

import numpy as np

from gpuboost.formulas.elementary import log1p_64
from gpuboost.utils.jit import Formula, formula

STRETCH = 64  # positive rows for one index


@formula
def gather_negated(
    line: int, place: int, scores: np.ndarray, first: int, stride: int, rows: np.ndarray, width: int, keys: np.ndarray
) -> None:
    keys[line * width + place] = -scores[first + line * stride + rows[place]]


@formula
def skip_keys(keys: np.ndarray, start: int, stop: int, key: float, with_ties: bool) -> int:
    """The first index from `start` whose key is not below `key`, or `with_ties` is above. It is usually near."""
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
    """The area, times the weight of all positive rows, that one threshold adds to those before it."""
    return new_hits * (all_misses - misses - 0.5 * new_misses) / all_misses


@formula
def precision_area(hits: float, new_hits: float, misses: float, new_misses: float, all_misses: float) -> float:
    """Like `roc_area`. Tied rows come evenly mixed, so precision runs along a hyperbola."""
    purity = new_hits / (new_hits + new_misses)
    seen = hits + misses
    bend = (hits - purity * seen) * log1p_64((new_hits + new_misses) / seen) if seen > 0.0 else 0.0
    return purity * (new_hits + bend)


@formula
def sweep_stretch(
    line: int,
    stretch: int,
    area: Formula,
    positives: np.ndarray,
    running_hits: np.ndarray,
    n_positives: int,
    negatives: np.ndarray,
    running_misses: np.ndarray,
    n_negatives: int,
    is_weighted: int,
    n_stretches: int,
    areas: np.ndarray,
) -> None:
    """Add up the thresholds whose first positive row is in the stretch. Unweighted lines share their `running`."""
    first_hit = line * n_positives
    first_miss = line * n_negatives
    hit_shift = line if is_weighted else -first_hit
    miss_shift = line if is_weighted else -first_miss
    all_misses = running_misses[miss_shift + first_miss + n_negatives]
    at = first_hit + stretch * STRETCH
    stop = min(at + STRETCH, first_hit + n_positives)
    if stretch > 0:
        at = skip_keys(positives, at, stop, positives[at - 1], True)
    passed = first_miss
    total = 0.0
    while at < stop:
        after = skip_keys(positives, at + 1, first_hit + n_positives, positives[at], True)
        better = skip_keys(negatives, passed, first_miss + n_negatives, positives[at], False)
        passed = skip_keys(negatives, better, first_miss + n_negatives, positives[at], True)
        hits = running_hits[hit_shift + at]
        misses = running_misses[miss_shift + better]
        new_misses = running_misses[miss_shift + passed] - misses
        total += area(hits, running_hits[hit_shift + after] - hits, misses, new_misses, all_misses)
        at = after
    areas[line * n_stretches + stretch] = total
