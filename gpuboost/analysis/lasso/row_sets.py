"""Store the rows of each rule as a bitset on the device, and compute the lasso's matrix products from those."""

import math

import numpy as np

from gpuboost.analysis.lasso.formulas import bitsets
from gpuboost.analysis.lasso.formulas.bitsets import WORD
from gpuboost.backends.protocol import Backend
from gpuboost.utils.arrays import Array, ceil_div, to_host
from gpuboost.utils.grid import Grid

WEIGHT_DIGITS = 4  # in binary
WEIGHT_OCTAVES = 24


def to_fixed_point(values: Array, backend: Backend) -> tuple[Array, float]:
    """Round values to int64 multiples of a unit, and return both. Any sum of them is exact, in any order."""
    exponent = math.frexp(float(abs(values).max()))[1] + len(values).bit_length() - 62
    unit = math.ldexp(1, max(exponent, -1000))
    return backend.xp.rint(values * (1 / unit)).astype(np.int64), unit


class RowSets:
    """The columns of the lasso's design matrix, in `bits`: int64 of shape (n_sets, n_words).

    Rows are sorted by weight, rounded to four binary digits, and the rows of a word share one. So an entry of the
    weighted Gram matrix is a population count for each word.
    """

    def __init__(self, weights: np.ndarray, backend: Backend) -> None:
        fractions, exponents = np.frexp(weights)
        lowest = int(exponents.max()) - WEIGHT_OCTAVES
        digits = np.rint(np.ldexp(fractions, WEIGHT_DIGITS)).astype(np.int64)
        rounded = np.where(exponents < lowest, 1 << (WEIGHT_DIGITS - 1), digits << np.maximum(exponents - lowest, 0))
        levels, sizes = np.unique(rounded, return_counts=True)
        n_words = ceil_div(sizes, WORD)
        padding = n_words * WORD - sizes
        places = np.empty(len(weights), np.int64)
        padding_before = (padding.cumsum() - padding).repeat(sizes)
        places[np.argsort(rounded, kind="stable")] = np.arange(len(weights)) + padding_before
        rows = np.full(n_words.sum() * WORD, -1)
        rows[places] = np.arange(len(weights))

        self.backend = backend
        self.n_words = int(n_words.sum())
        self._unit = math.ldexp(1, lowest - WEIGHT_DIGITS)
        self.total_weight = int(rounded.sum()) * self._unit
        self._places = backend.put(places)
        self._rows = backend.put(rows)
        self._word_weights = backend.put(levels.repeat(n_words).astype(np.uint32))
        self.bits = backend.xp.empty((0, self.n_words), np.int64)

    def pack(self, inside: Array) -> Array:
        """Return bitsets from bools of shape (n_sets, n_rows)."""
        bits = self.backend.xp.empty((len(inside), self.n_words), np.int64)
        arguments = self.backend.xp.ascontiguousarray(inside), inside.shape[1], self._rows, self.n_words, bits
        self.backend.each(bitsets.pack_word, Grid(*bits.shape, cost=WORD), *arguments)
        return bits

    def overlaps(self, first: int) -> np.ndarray:
        """Return the rounded weight that each set from `first` on shares with every set: rows of the Gram matrix."""
        n_sets = len(self.bits)
        overlaps = self.backend.xp.zeros((n_sets - first, n_sets), np.int64)
        grid = Grid(n_sets, n_sets - first, cost=self.n_words // 4 + 1, team_steps=self.n_words)
        arguments = self.bits, self.n_words, self._word_weights, first, n_sets, overlaps
        self.backend.each(bitsets.weigh_overlap, grid, *arguments)
        return to_host(overlaps) * self._unit

    def sums(self, values: Array) -> np.ndarray:
        """Return for each set the sum of its rows' values."""
        numbers, unit = to_fixed_point(values, self.backend)
        sums = self.backend.xp.zeros(len(self.bits), np.int64)
        grid = Grid(len(sums), cost=8 * self.n_words, team_steps=8 * self.n_words)  # a word is a long step
        self.backend.each(bitsets.sum_members, grid, self.bits, self.n_words, numbers[self._rows], sums)
        return to_host(sums) * unit

    def combine(self, values: np.ndarray) -> Array:
        """Return for each row the sum of its sets' values."""
        totals = self.backend.xp.zeros(self.n_words * WORD)
        grid = Grid(self.n_words, cost=8 * len(values) + 1, team_steps=WORD)
        arguments = self.bits, self.n_words, self.backend.put(values), len(values), totals
        self.backend.each(bitsets.add_to_members, grid, *arguments)
        return totals[self._places]
