"""Labels and weights: checked, cleared of rows of weight 0, and summed exactly."""

import functools
import math
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuboost.arrays import Array, as_numbers, float_type, namespace, to_host
from gpuboost.data.tables import read_column, read_weights

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend

CHUNK_ROWS = 1 << 22  # bounds the float64 temporaries
LOWEST_EXPONENT = -1074
LARGEST_DENORMAL = 2.0**-126 - 2.0**-149
# Whole weights are kept as they are, and so equal repeated rows, unless that would slow a large fit down.
WHOLE_MEAN, WHOLE_TOTAL = 32, 1 << 24
TOTAL_WEIGHT_BITS = 36
LIGHT_WEIGHT_BITS = 10  # a tenth of the rows may weigh less than 2 ** -10 after scaling
MOST_LIFT_BITS = 8


def check_finite(column: Array, name: str) -> tuple[float, float]:
    """Return the least and the greatest value."""
    lowest, highest = float(column.min()), float(column.max())
    if math.isnan(lowest) or math.isnan(highest):
        raise ValueError(f"{name} contains NaN.")
    if math.isinf(lowest) or math.isinf(highest):
        raise ValueError(f"{name} contains infinity.")
    return lowest, highest


def weighted_rows(weights: Array) -> Array | None:
    """Check the weights and return the indices of those above 0, or None if all are."""
    lowest, highest = check_finite(weights, "The sample weight")
    if lowest < 0:
        raise ValueError(f"Sample weights cannot be negative, but one is {lowest:g}.")
    # CuPy reads denormal float32 numbers as 0, so every device must.
    floor = LARGEST_DENORMAL if weights.dtype.kind == "f" and weights.dtype.itemsize == 4 else 0
    if highest <= floor:
        raise ValueError("Sample weights are all zero; at least one must be positive.")
    return namespace(weights).flatnonzero(weights > floor) if lowest <= floor else None


def read_targets(
    n_rows: int, backend: "Backend", y: Any, weight: Any = None, qid: Any = None, base_margin: Any = None
) -> "Targets":
    """Check what a user gave for the rows of an X, and put it on the backend's device."""
    labels = as_numbers(read_column(y, "y", n_rows), "y")
    return Targets(backend.put(labels), None if weight is None else backend.put(read_weights(weight, n_rows)))


class Targets:
    """A private copy of the labels and weights of the rows that count.

    Attributes
    ----------
    labels : float32 or float64 array of shape (n_rows,)
    weights : float32 array of shape (n_rows,), or None
        The user's weights times `weight_scale`, a power of two that brings most of them near 1.
    rows : integer array of shape (n_rows,), or None
        Which of the user's rows have a weight above 0; None if all have.
    """

    def __init__(self, labels: Array, weights: Array | None) -> None:
        self.lowest, self.highest = check_finite(labels, "y")
        self.rows = None if weights is None else weighted_rows(weights)
        if weights is not None and self.rows is not None:
            labels, weights = labels[self.rows], weights[self.rows]
            self.lowest, self.highest = check_finite(labels, "y")
        self.base_margin: Array | None = None
        self.group_starts: Array | None = None
        self.span = self.highest - self.lowest
        is_small_integer = labels.dtype.kind in "iu" and max(-self.lowest, self.highest) <= 2**24
        self.labels = labels.astype(np.float32 if is_small_integer else float_type(labels.dtype))
        self.weights: Array | None = None
        self.weight_scale, self.weights_are_counts, self._total_bound = 1.0, True, len(labels)
        if weights is not None and not bool((weights == 1).all()):
            self._set_weights(weights.astype(np.float64))
            self._total_bound = int(self.xp.ceil(self.weights).sum(dtype=np.float64))

    @property
    def xp(self) -> ModuleType:
        return namespace(self.labels)

    def _set_weights(self, weights: Array) -> None:
        xp, n_rows = self.xp, len(weights)
        counts = to_host(xp.bincount(xp.frexp(weights)[1] - LOWEST_EXPONENT))
        light, heavy = (np.searchsorted(counts.cumsum(), [0.1 * n_rows, 0.9 * n_rows]) + LOWEST_EXPONENT).tolist()
        highest = len(counts) - 1 + LOWEST_EXPONENT
        if max(highest, -heavy) > 200:
            raise ValueError("Sample weights must be rescaled: most must exceed 1e-60, and none may exceed 1e60.")
        # A sum of whole numbers is exact, and so the same on every device, for as long as it is small enough to pass.
        self.weights_are_counts = bool((weights == xp.rint(weights)).all()) and (
            float(weights.sum()) <= max(WHOLE_MEAN * n_rows, WHOLE_TOTAL) and highest <= 24
        )
        if not self.weights_are_counts:
            total = math.fsum(np.ldexp(counts, np.arange(len(counts)) + LOWEST_EXPONENT))
            lift = min(max(heavy - light - LIGHT_WEIGHT_BITS, 0), MOST_LIFT_BITS)
            self.weight_scale = 2.0 ** min(1 - heavy + lift, TOTAL_WEIGHT_BITS - math.frexp(total)[1])
        self.heavy_weight = math.ldexp(self.weight_scale, heavy)
        self.weights = xp.maximum(weights * self.weight_scale, 1e-30).astype(np.float32)

    def __len__(self) -> int:
        return self.labels.shape[-1]

    def select(self, rows: Array, factors: Array | None = None) -> "Targets":
        """Some of these rows, by ascending index, with their weights times `factors`, which are above 0."""
        weights = None if self.weights is None else self.weights[rows].astype(np.float64) / self.weight_scale
        if factors is not None:
            weights = factors if weights is None else weights * factors
        return Targets(self.labels[rows], weights)

    @functools.cached_property
    def labels_are_whole(self) -> bool:
        return bool((self.labels == self.xp.rint(self.labels)).all())

    @functools.cached_property
    def mean_weight(self) -> float:
        return self._total_weight / self._resolution / self.weight_scale / len(self)

    @functools.cached_property
    def mean(self) -> float:
        """The weighted mean label."""
        if self.span == 0:
            return self.lowest + 0.0
        unit = math.ldexp(1, math.frexp(self.span)[1])
        total = 0.0
        for chunk in self._chunks():
            steps = self.xp.rint((self.labels[chunk].astype(np.float64) - self.lowest) * (self._resolution / unit))
            total += float((steps if self.weights is None else self.xp.rint(steps * self.weights[chunk])).sum())
        return self.lowest + total / self._total_weight * unit + 0.0

    def class_shares(self, n_classes: int) -> np.ndarray:
        """The share of the total weight that each of the labels 0, 1, ... has."""
        totals = np.zeros(n_classes)
        for chunk in self._chunks():
            weights = None if self.weights is None else self._whole_weights(chunk)
            totals += to_host(self.xp.bincount(self.labels[chunk].astype(np.int32), weights, minlength=n_classes))
        return totals / totals.sum()

    @property
    def _resolution(self) -> float:
        """Terms are rounded to whole multiples of 1 / resolution, so that their sum is exact in any order."""
        return 2.0 ** (52 - self._total_bound.bit_length())

    @functools.cached_property
    def _total_weight(self) -> float:
        if self.weights is None:
            return len(self) * self._resolution
        return sum(float(self._whole_weights(chunk).sum()) for chunk in self._chunks())

    def _whole_weights(self, chunk: slice) -> Array:
        assert self.weights is not None
        return self.xp.rint(self.weights[chunk].astype(np.float64) * self._resolution)

    def _chunks(self) -> list[slice]:
        return [slice(start, start + CHUNK_ROWS) for start in range(0, len(self), CHUNK_ROWS)]
