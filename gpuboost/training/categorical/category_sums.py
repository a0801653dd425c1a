"""Sums of gradients by category and fold, for target encoding. They are in fixed point, so every device agrees."""

import math
from typing import NamedTuple

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.comm.row_layout import RowLayout
from gpuboost.data.targets import Targets
from gpuboost.utils.arrays import Array, namespace, to_host
from gpuboost.utils.hashing import random_bits

N_FOLDS = 8
FEW_UNITS = 64  # fewer are dealt to the folds in turn
FOLD_STREAM = 0x666F6C64  # keeps the folds apart from other draws of the same seed
EXACT_BITS = 52  # float64 adds whole numbers of this size without rounding
LARGEST_SHIFT = 120  # denormal float32 numbers, which CuPy reads as 0, round to 0 on the CPU too


class Sums(NamedTuple):
    """The sums of gradients `g` and Hessians `h`: whole numbers in float64, of shape (n_categories, N_FOLDS)."""

    g: np.ndarray
    h: np.ndarray
    mean_h: float  # of one row
    loss_shift: int = 0  # g * g / h is 2 to this power times its true value


def draw_folds(targets: Targets, numbers: Array | None, seed: int, backend: Backend) -> Array:
    """Assign each row a fold at random, as uint8. Rows with one unit in `numbers` share their fold. Collective."""
    n_units = 0 if numbers is None else targets.row_layout.global_bounds(backend.put(numbers))[1] + 1
    numbers = backend.put(numbers) if n_units > 1 else targets.row_layout.ids(len(targets), backend.xp)
    if 1 < n_units < FEW_UNITS:  # by chance they might all meet in one fold
        return (numbers % N_FOLDS).astype(np.uint8)
    bits = random_bits(seed, FOLD_STREAM, numbers)
    return (((bits >> 32) * N_FOLDS) >> 32).astype(np.uint8)  # scales 32 random bits to a fold


def find_cells(codes: Array, folds: Array) -> Array:
    """Return each row's index into a flat table of categories by folds, whose last category is the missing one."""
    return codes.astype(np.int64) * N_FOLDS + folds


def add_by_cell(cells: Array, n_categories: int, row_layout: RowLayout, terms: Array | None = None) -> np.ndarray:
    """Add up `terms`, or count rows, into an array of shape (n_categories + 1, N_FOLDS). Collective."""
    xp = namespace(cells)
    # Without weights, CuPy keeps a copy of all the counts for each block of threads: gigabytes for an ID column.
    totals = xp.bincount(cells, xp.ones(len(cells)) if terms is None else terms, minlength=(n_categories + 1) * N_FOLDS)
    return row_layout.allreduce(to_host(totals)).reshape(-1, N_FOLDS)


class Terms:
    """One output's weighted gradients and Hessians in fixed point, so that their sums are exact in any order.

    `grad_hess` is float32 of shape (n_rows, 2), and unweighted. Making one is collective.
    """

    def __init__(self, grad_hess: Array, targets: Targets, backend: Backend) -> None:
        xp = backend.xp
        self.row_layout = targets.row_layout
        weights = None if targets.weights is None else backend.put(targets.weights).astype(np.float64)
        total_weight = self.row_layout.global_sum(len(targets) if weights is None else int(xp.ceil(weights).sum()))

        def to_fixed_point(values: Array) -> tuple[Array, int]:
            values = xp.where(xp.isfinite(values), values, 0)  # the first round will report these
            largest = max(self.row_layout.allgather(float(xp.abs(values).max())))
            shift = min(EXACT_BITS - total_weight.bit_length() - math.frexp(largest)[1], LARGEST_SHIFT)
            rounded = xp.rint(values * 2.0**shift)
            return rounded if weights is None else xp.rint(rounded * weights), shift

        self.g, g_shift = to_fixed_point(grad_hess[:, 0].astype(np.float64))
        self.h, h_shift = to_fixed_point(xp.maximum(grad_hess[:, 1].astype(np.float64), 0))
        self.loss_shift = 2 * g_shift - h_shift
        self.mean_h = self.row_layout.global_sum(float(self.h.sum())) / (
            total_weight if targets.weights_are_counts else targets.n_total
        )

    def add(self, cells: Array, n_categories: int) -> Sums:
        """Sum the terms by category and fold, leaving out the missing values. Collective."""
        g, h = (add_by_cell(cells, n_categories, self.row_layout, terms)[:-1] for terms in (self.g, self.h))
        return Sums(g, h, self.mean_h, self.loss_shift)

    def shift(self, cells: Array, effects: np.ndarray) -> None:
        """Change the gradients as if each category's effect, in the units of g over h, were added to its margins."""
        xp = namespace(cells)
        self.g = self.g + xp.rint(self.h * xp.asarray(np.append(effects, 0))[cells // N_FOLDS])

    def add_sizes(self, cells: Array, sums: Sums) -> Sums:
        """Return `sums` with each gradient's absolute value in place of the gradient. Collective."""
        return sums._replace(g=add_by_cell(cells, len(sums.g), self.row_layout, abs(self.g))[:-1])
