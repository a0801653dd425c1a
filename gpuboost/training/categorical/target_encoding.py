"""Target encoding and frequency encoding, which put categories in an order so that a split on bins is a set of them.

A category's statistic is the smoothed Newton step of its rows, which for squared error is their mean residual. If a
feature has many categories, the target encoding is out-of-fold: a row is binned by the statistic of the other folds, so
that its own label cannot leak into its bin. docs/dev/methods.md gives the rules.

Bin 0 is always the missing bin. `counts` holds the rows of each category, and `g` and `h` are sums of gradients and of
Hessians.
"""

import math
from typing import NamedTuple

import numpy as np

from gpuboost.data.reductions import add_in_order
from gpuboost.formulas.cuts import MAX_BINS
from gpuboost.training.categorical.category_sums import N_FOLDS, Sums
from gpuboost.trees.forest import CategorySet

FEW_CATEGORIES = 32  # up to here, a feature's statistic is used without a test and without folds
MIN_EVIDENCE = 3.0  # standard errors by which categories must differ more than their own folds do
SETTLED_RATIO = 5.0  # of the variance between categories to that of one category's mean
MIN_RESIDUAL = 0.25  # of the variance within categories; if other features explain more, they drown the plain effects
MIN_PLAIN_NOISE = 0.5  # rows; a clearer plain effect would leave the other features too little for new categories
HIDDEN_EVERY = 4  # `Encoding.partly_hidden` hides one fold in so many
CATEGORY_BINS = MAX_BINS - 1
FREQUENT_ROWS = 16  # a frequent category has this many rows, and the next fraction of all
FREQUENT_FRACTION = 1 / 2048
MIN_COVER = 0.75  # of the rows, by frequent categories, where nothing else speaks for a feature
MAX_WINDOWS = 64  # from each end of an order
MAX_FREQUENT = 4 * (CATEGORY_BINS - 1)


class Encoding(NamedTuple):
    """The bin of each category in one column."""

    bins: np.ndarray  # uint8 (n_categories,): as the model will see them; 0 for those that go with the missing
    fold_bins: np.ndarray | None = None  # uint8 (n_categories, N_FOLDS): as training rows do, if that differs
    average_bin: int = 0  # where no training row is missing: the bin of no effect, which unseen categories follow

    @classmethod
    def one_hot(cls, counts: np.ndarray) -> list["Encoding"]:
        """Make a column for each category that has rows, which parts it from the others."""
        codes = np.arange(len(counts))
        return [cls((1 + (codes == code)).astype(np.uint8)) for code in np.flatnonzero(counts)]

    @classmethod
    def in_order(cls, positions: np.ndarray, counts: np.ndarray) -> list["Encoding"]:
        """Make columns that together offer every split along a given order.

        `positions` has each category's place in the order. `counts` has a last entry for the missing values.
        """
        order = np.argsort(positions)
        median = order[np.searchsorted(np.cumsum(counts[order]), counts[:-1].sum() / 2)]
        firsts = range(0, len(positions) - 1, CATEGORY_BINS - 1)
        columns = ((np.clip(positions - first, 0, CATEGORY_BINS - 1) + 1).astype(np.uint8) for first in firsts)
        return [cls(bins, None, 0 if counts[-1] else int(bins[median])) for bins in columns]

    @property
    def n_bins(self) -> int:
        return int(self.bins.max(initial=0)) + 1

    def cell_bins(self) -> np.ndarray:
        """Return the bin of each cell that `find_cells` can give."""
        known = np.repeat(self.bins, N_FOLDS) if self.fold_bins is None else self.fold_bins.ravel()
        return np.concatenate([known, np.zeros(N_FOLDS, np.uint8)])

    def partly_hidden(self) -> "Encoding":
        """Return a copy with some folds of each category missing, so that trees also learn to do without it."""
        folds = self.cell_bins()[:-N_FOLDS].reshape(-1, N_FOLDS)
        is_shown = (np.arange(len(folds))[:, None] + np.arange(N_FOLDS)) % HIDDEN_EVERY > 0
        return Encoding(self.bins, folds * is_shown)

    def right_of(self, last_left_bin: int, default_left: bool) -> CategorySet:
        """Return the set of categories that a split on this column sends right."""
        is_right = np.where(self.bins == 0, not default_left, self.bins > last_left_bin)
        return CategorySet.of(is_right, self.fold_bins is not None)


def needs_statistic(counts: np.ndarray) -> bool:
    """Return whether the order of the categories matters. Two can be parted in only one way."""
    return bool(np.count_nonzero(counts) > 2)


def encode_by_frequency(counts: np.ndarray, has_missing: bool, shows_effect: bool) -> list[Encoding]:
    """Order categories by frequency, for effects that show only together with other features.

    These columns ignore the target. A feature of few categories gets none, unless it has too few for a statistic.
    """
    is_present = counts > 0
    if not needs_statistic(counts):
        return [Encoding(_bins_in_order(is_present, -counts))] if is_present.sum() + has_missing > 1 else []
    if is_present.sum() <= FEW_CATEGORIES:
        return []
    frequent = np.argsort(-counts, kind="stable")[:MAX_FREQUENT]
    frequent = frequent[counts[frequent] >= max(FREQUENT_ROWS, FREQUENT_FRACTION * counts.sum())]
    if not shows_effect and counts[frequent].sum() < MIN_COVER * counts.sum():
        frequent = frequent[:0]
    positions = np.full(len(counts), len(frequent))  # the rare ones share the last bin
    positions[frequent] = np.arange(len(frequent))
    # Those seen once stand for the unseen, which will arrive as missing values, unless they are too few to tell.
    is_known = counts > int(has_missing or np.count_nonzero(counts == 1) >= FREQUENT_ROWS)
    return [
        Encoding((is_known * (np.clip(positions - first, 0, CATEGORY_BINS - 1) + 1)).astype(np.uint8))
        for first in range(0, max(len(frequent), int(has_missing and is_known.any())), CATEGORY_BINS - 1)
    ]


def encode_by_statistic(counts: np.ndarray, sums: Sums, cat_smooth: float, has_missing: bool) -> Encoding | None:
    """Order categories by their effect on one output: smoothed target encoding, out-of-fold where needed.

    Parameters
    ----------
    counts : array of shape (n_categories,)
    sums : Sums
    cat_smooth : float
        The most smoothing, as a number of average rows added to each category.
    has_missing : bool
        Whether training rows have missing values, from which the trees can learn where unseen categories go.

    Returns
    -------
    Encoding or None
        None if there are many categories and they show no sign of an effect.
    """
    g, h = sums.g.sum(axis=1), sums.h.sum(axis=1)
    is_present = counts > 0
    overall = g.sum() / max(h.sum(), 1)
    smoothing = cat_smooth * sums.mean_h
    # A rare category is shrunk towards 0 whatever its rows say, and must not pass for average by that.
    average = np.where(is_present, abs(_effects(g, h, overall)), np.inf).argmin()

    def encode(bins: np.ndarray) -> Encoding:
        return Encoding(bins, None, 0 if has_missing else int(bins[average]))

    if is_present.sum() <= FEW_CATEGORIES:
        return encode(_bins_in_order(is_present, _effects(g, h, overall, smoothing)))

    noise = measure_noise(sums)
    if noise is None:
        return None
    smoothing = min(smoothing, noise)  # more would only blur effects that are known well
    statistics = _effects(g, h, overall, smoothing)
    is_settled = (h >= SETTLED_RATIO * noise) | ~is_present  # its own rows hardly move it among the others
    if is_settled.all() and is_present.sum() <= CATEGORY_BINS:
        return encode(_bins_in_order(is_present, statistics))
    cuts = _choose_cuts(statistics[is_present], counts[is_present])
    bins = _place(statistics, cuts, is_present)
    if is_settled.all():
        return encode(bins)
    # Out-of-fold encoding: each fold of a category gets the statistic of the other folds.
    other_g, other_h = g[:, None] - sums.g, h[:, None] - sums.h
    # A row whose category is in no other fold looks as an unseen one will: missing, or else of no effect.
    fold_bins = _place(_effects(other_g, other_h, overall, smoothing), cuts, (other_h > 0) | (not has_missing))
    average_bin = int(_place(np.zeros(1), cuts, not has_missing)[0])
    return Encoding(bins, np.where(is_settled[:, None], bins[:, None], fold_bins), average_bin)


def encode_in_windows(counts: np.ndarray, sums: Sums, cat_smooth: float, max_set_apart: int) -> list[Encoding]:
    """Target-encode into columns whose splits part at most `max_set_apart` categories from the others.

    The first column has the two ends of the order of effects, and each further one the next categories inwards.
    The other categories share a column's middle bin.
    """
    g, h = sums.g.sum(axis=1), sums.h.sum(axis=1)
    present = np.flatnonzero(counts)
    statistics = _effects(g, h, g.sum() / max(h.sum(), 1), cat_smooth * sums.mean_h)
    order = present[np.argsort(statistics[present], kind="stable")]
    lows = order[: len(order) // 2]
    highs = order[len(order) // 2 :][::-1]
    width = min(max_set_apart, CATEGORY_BINS // 2)
    windows = []
    for first in range(0, min(len(highs), width * MAX_WINDOWS), width or 1):
        low, high = lows[first : first + width], highs[first : first + width]
        bins = np.where(counts > 0, len(low) + 1, 0).astype(np.uint8)
        bins[low] = 1 + np.arange(len(low))
        bins[high[::-1]] = len(low) + 2 + np.arange(len(high))
        windows.append(Encoding(bins))
    return windows


def shrunk_effects(sums: Sums) -> np.ndarray:
    """Return each category's effect on the margin, shrunk by how much of its mean is noise (empirical Bayes)."""
    g, h = sums.g.sum(axis=1), sums.h.sum(axis=1)
    noise = measure_noise(sums)
    return np.zeros(len(g)) if noise is None else _effects(g, h, g.sum() / h.sum(), noise)


def _effects(g: np.ndarray, h: np.ndarray, overall: float, smoothing: float = 0.0) -> np.ndarray:
    """Return Newton steps, less that of all rows together, and shrunk towards it. Equal ratios give equal bits."""
    return (overall - g / np.maximum(h, 1)) * (h / np.maximum(h + smoothing, 1))


def measure_noise(sums: Sums) -> float | None:
    """Return the Hessian sum at which a category's mean is half noise, or None if all of it may be noise.

    This is a one-way analysis of variance, with a category's folds as its repeats.
    """
    h = sums.h.sum(axis=1)
    # The degrees of freedom between categories and within them.
    n_between = np.count_nonzero(h) - 1
    n_within = np.count_nonzero(sums.h) - np.count_nonzero(h)
    if min(n_between, n_within) < 1:
        return None
    between, within = _sum_squares(sums)
    between = between / n_between
    within = within / n_within
    if between <= within * (1 + MIN_EVIDENCE * math.sqrt(2 / n_between + 2 / n_within)):
        return None
    typical_h = (h.sum() - float(add_in_order(h * h)) / h.sum()) / n_between
    return typical_h * within / (between - within)


def prefers_plain(residual: Sums, plain: Sums) -> bool:
    """Return whether to order by the plain effects, at the starting margins, and not by the pilot's residuals.

    That takes an effect of the feature's own, which in the residuals is too faint to order most rows well, and which is
    clearer in the plain gradients.
    """
    noise = measure_noise(residual)
    plain_noise = measure_noise(plain)
    h = residual.h.sum(axis=1)
    if noise is None or plain_noise is None or 2 * h[h >= SETTLED_RATIO * noise].sum() > h.sum():
        return False
    if plain_noise < MIN_PLAIN_NOISE * plain.mean_h:
        return False
    within, plain_within = (math.ldexp(_sum_squares(sums)[1], -sums.loss_shift) for sums in (residual, plain))
    return within > MIN_RESIDUAL * plain_within and plain_noise / plain.h.sum() < noise / h.sum()


def _sum_squares(sums: Sums) -> tuple[float, float]:
    """Return the sums of squares of the effects between categories, and between the folds of a category."""
    g, h = sums.g.sum(axis=1), sums.h.sum(axis=1)
    overall = g.sum() / h.sum()
    effects = _effects(g, h, overall)
    deviations = _effects(sums.g, sums.h, overall) - effects[:, None]
    return float(add_in_order(h * effects * effects)), float(add_in_order((sums.h * deviations * deviations).ravel()))


def _bins_in_order(is_present: np.ndarray, statistics: np.ndarray) -> np.ndarray:
    """Give each present category its own bin, in ascending order of `statistics`."""
    present = np.flatnonzero(is_present)
    bins = np.zeros(len(is_present), np.uint8)
    bins[present[np.argsort(statistics[present], kind="stable")]] = np.arange(len(present)) + 1
    return bins


def _choose_cuts(statistics: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Place cuts between statistics, half by rows and half by value, so that a rare extreme one stays apart."""
    values, places = np.unique(statistics, return_inverse=True)
    middles = values[:-1] / 2 + values[1:] / 2
    middles = np.where(middles > values[:-1], middles, values[1:])
    if len(values) <= CATEGORY_BINS:
        return middles
    rows = np.bincount(places, counts)
    position = (np.cumsum(rows) - rows / 2) / rows.sum() + (values - values[0]) / (values[-1] - values[0])
    return middles[np.diff(np.minimum(np.floor(position * (CATEGORY_BINS / 2)), CATEGORY_BINS - 1)) > 0]


def _place(statistics: np.ndarray, cuts: np.ndarray, is_known: np.ndarray | bool) -> np.ndarray:
    """Return the bin of each statistic, or the missing bin where it is not known."""
    return np.where(is_known, np.searchsorted(cuts, statistics, side="right") + 1, 0).astype(np.uint8)
