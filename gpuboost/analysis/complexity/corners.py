"""Expand a sum of boxes into corners, whose coefficients depend only on the function and the anchor.

The sum of the coefficients' sizes is the Hardy-Krause variation.

A cut is a feature and a threshold, and its step is 1 on the side away from the anchor. A corner is a product of steps
on different features, and is known by the sum of their cuts' 64-bit hashes.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuboost.analysis.rules.boxes import Boxes
from gpuboost.utils.hashing import random_bits

NONE = -1  # in place of a cut
BATCH_TERMS = 1 << 18  # sorted at once
MAX_CUT_TERMS = 1 << 24  # the corners that begin with one cut cannot be parted, so this bounds the memory
KEPT_CORNERS = 1 << 20  # no linear program takes more
ROUNDING = 2.0**-46  # a sum below this fraction of its leaves' sizes is 0


class Products(NamedTuple):
    """Boxes as products of factors on different features, one box a row.

    A factor is the step of its `plus` cut, or 1 for NONE, less the step of its `minus` cut, or 0 for NONE.
    """

    plus: np.ndarray  # int32 (n_rows, width): cuts, or NONE
    minus: np.ndarray

    def take(self, rows: np.ndarray) -> "Products":
        return Products(self.plus[rows], self.minus[rows])

    @property
    def n_terms(self) -> np.ndarray:
        return 2.0 ** np.minimum((self.minus != NONE).sum(axis=1), 64)

    def expand(self, hashes: np.ndarray) -> tuple[np.ndarray, ...]:
        """Multiply out. Return each term's corner key, order (its number of steps), sign and row."""
        has_minus = self.minus != NONE
        parts = []
        counts = has_minus.sum(axis=1)
        for count in np.unique(counts).tolist():
            rows = np.flatnonzero(counts == count)
            plus, minus = (cuts[rows][has_minus[rows]].reshape(len(rows), count) for cuts in self)
            keys = hashes[self.plus[rows]].sum(axis=1)[None]
            orders = (self.plus[rows] != NONE).sum(axis=1, dtype=np.int32)[None]
            signs = np.ones(1, np.int8)
            for added, taken in zip(plus.T, minus.T, strict=True):
                keys = np.concatenate([keys, keys + (hashes[taken] - hashes[added])])
                orders = np.concatenate([orders, orders + (added == NONE)])
                signs = np.concatenate([signs, -signs])
            parts.append((keys.ravel(), orders.ravel(), signs.repeat(len(rows)), np.tile(rows, len(signs))))
        return tuple(map(np.concatenate, zip(*parts, strict=True)))


class Corners(NamedTuple):
    """A function's expansion into corners."""

    totals: np.ndarray  # by order, the sum of the coefficients' sizes; only a part of it unless `is_complete`
    is_complete: bool
    listed: np.ndarray | None  # CORNER: all whose coefficient is not 0, unless they are too many
    features: np.ndarray  # of each cut

    @property
    def order(self) -> int:
        return int(np.flatnonzero(self.totals).max(initial=0))


CORNER = np.dtype([("key", "u8"), ("order", "i4"), ("first_cut", "i4"), ("coefficient", "f8")])


def hash_cuts(n_cuts: int) -> np.ndarray:
    """Return a 64-bit hash for each cut, and a last one of 0, which the index NONE reads."""
    return np.append(random_bits(np.arange(n_cuts)), np.uint64(0))


def as_products(boxes: Boxes, is_anchored_high: np.ndarray) -> tuple[Products, np.ndarray]:
    """Return boxes of thresholds as `Products`, and the feature of each cut.

    Cuts are numbered with the rarely used features first, which keeps the groups of `sum_corners` small.
    """
    conditions = boxes.conditions
    members = boxes.members
    uses = np.bincount(members[members >= 0], minlength=len(conditions))
    used = conditions[uses > 0]
    busiest = np.zeros(len(is_anchored_high), np.int64)
    np.maximum.at(busiest, conditions["feature"], uses)
    cuts, index = np.unique(
        np.column_stack([busiest[used["feature"]], used["feature"], used["threshold"]]), axis=0, return_inverse=True
    )
    features = cuts[:, 1].astype(np.int32)
    # A condition's code is twice its cut, plus 1 if it holds on the anchor's side and so is a minus.
    codes = np.full(len(conditions) + 1, NONE, np.int32)
    codes[np.flatnonzero(uses)] = 2 * index.ravel() + (used["is_right"] == is_anchored_high[used["feature"]])
    codes = codes[members]
    codes.view(np.uint32).sort(axis=1)  # NONE goes last
    starts = np.diff(np.append(features, NONE)[codes >> 1], axis=1, prepend=np.int32(NONE)) != 0
    places = np.cumsum(starts, axis=1, dtype=np.int32) - 1
    factors = np.full((2, *codes.shape), NONE, np.int32)
    for code, place in zip(codes.T, places.T, strict=True):
        rows = np.flatnonzero(code != NONE)
        factors[code[rows] & 1, rows, place[rows]] = code[rows] >> 1
    return Products(*factors), features


def sum_corners(
    products: Products, features: np.ndarray, weights: np.ndarray, scales: np.ndarray, budget: float
) -> Corners:
    """Add up equal corners. `scales` are the sizes of the numbers that each weight was computed from.

    If there are more terms than `budget`, only some corners are found, each with its whole coefficient.
    """
    rows, places, firsts, signs, sizes = _part_by_first_cut(products)
    terms = np.bincount(firsts, sizes, len(features))
    is_complete = bool(terms.sum() <= budget and terms.max(initial=0) <= MAX_CUT_TERMS)
    if not is_complete:
        terms[terms > BATCH_TERMS] = 0
        terms[np.cumsum(terms) > budget / 16] = 0
    hashes = hash_cuts(len(features))
    totals = np.zeros(products.plus.shape[1] + 1)
    listed = [np.zeros(0, CORNER)]
    n_found = 0
    for batch in _batches(firsts, terms):
        parts = products.take(rows[batch])
        for cuts in parts:
            cuts[np.arange(cuts.shape[1]) <= places[batch, None]] = NONE
        parts.plus[:, 0] = firsts[batch]
        found = _add_up(parts, hashes, weights[rows[batch]] * signs[batch], scales[rows[batch]])
        totals += np.bincount(found["order"], np.abs(found["coefficient"]), len(totals))
        n_found += len(found)
        if n_found <= KEPT_CORNERS:
            listed.append(found)
    is_listed = is_complete and n_found <= KEPT_CORNERS
    return Corners(totals, is_complete, np.concatenate(listed) if is_listed else None, features)


def _part_by_first_cut(products: Products) -> tuple[np.ndarray, ...]:
    """Group each row's terms by their first step. Return each group's row, factor, cut, sign and number of terms."""
    parts: list[tuple[np.ndarray, ...]] = [(np.zeros(0, np.int64),) * 5]
    rows = np.arange(len(products.plus))
    n_doublings = (products.minus != NONE).sum(axis=1)
    for place in range(products.plus.shape[1]):
        plus, minus = products.plus[rows, place], products.minus[rows, place]
        n_doublings[rows] -= minus != NONE
        for cuts, sign in ((plus, 1), (minus, -1)):
            chosen = rows[cuts != NONE]
            sizes = 2.0 ** np.minimum(n_doublings[chosen], 64)
            parts.append((chosen, np.full_like(chosen, place), cuts[cuts != NONE], np.full_like(chosen, sign), sizes))
        rows = rows[plus == NONE]
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


def _batches(firsts: np.ndarray, terms: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the indices of the groups whose first cut has terms, in batches that keep those of one cut together."""
    chosen = np.flatnonzero(terms[firsts])
    chosen = chosen[np.argsort(firsts[chosen], kind="stable")]
    batch_of_part = (np.cumsum(terms) // BATCH_TERMS)[firsts[chosen]]
    yield from filter(len, np.split(chosen, np.flatnonzero(np.diff(batch_of_part)) + 1))


def _add_up(parts: Products, hashes: np.ndarray, weights: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Return a CORNER record for each corner whose terms do not cancel."""
    keys, orders, signs, rows = parts.expand(hashes)
    by_key = np.argsort(keys)
    keys = keys[by_key]
    corner_of_term = np.empty(len(keys), np.int64)
    is_new = np.append(True, keys[1:] != keys[:-1])
    corner_of_term[by_key] = np.cumsum(is_new) - 1
    sums = np.bincount(corner_of_term, weights[rows] * signs)  # in the terms' order, since sorts differ on ties
    is_kept = np.abs(sums) > np.bincount(corner_of_term, (ROUNDING * scales)[rows])
    examples = by_key[is_new][is_kept]
    fields = [keys[is_new][is_kept], orders[examples], parts.plus[rows[examples], 0], sums[is_kept]]
    return np.rec.fromarrays(fields, dtype=CORNER)
