"""`Targets`: the checked labels and weights of the rows with a weight above 0, and exact statistics of them.

The statistics are sums in fixed point, so they have the same bits in any order of adding, on any device and for any
number of workers.
"""

import copy
import functools
import math
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.comm.row_layout import LOCAL, RowLayout
from gpuboost.data.input.row_values import number_queries, read_columns, read_group_keys, read_weights
from gpuboost.utils.arrays import Array, count_values, float_type, namespace, shape_of, to_host

CHUNK_ROWS = 1 << 22  # bounds the float64 temporaries
LOWEST_EXPONENT, N_EXPONENTS = -1074, 2099  # of float64 numbers
LARGEST_DENORMAL = 2.0**-126 - 2.0**-149  # of float32
# Whole weights are kept as they are, and so equal repeated rows, unless that would slow a large fit down.
WHOLE_MEAN, WHOLE_TOTAL = 32, 1 << 24
TOTAL_WEIGHT_BITS = 36  # the scaled weights add up to less than 2 ** 36
LIGHT_WEIGHT_BITS = 10  # a tenth of the rows may weigh less than 2 ** -10 after scaling
MAX_LIFT_BITS = 8  # how much further the scale may rise for the sake of light rows


def check_finite(column: Array, name: str, row_layout: RowLayout = LOCAL) -> tuple[float, float]:
    """Raise `ValueError` for NaN or infinity, and return the least and the greatest value. Collective."""
    lowest, highest = row_layout.global_bounds(column)
    if math.isnan(lowest) or math.isnan(highest):
        raise ValueError(f"{name} contains NaN.")
    if lowest == -math.inf or highest == math.inf:
        raise ValueError(f"{name} contains infinity.")
    return lowest, highest


def weighted_rows(weights: Array, row_layout: RowLayout = LOCAL) -> Array | None:
    """Check the weights and return the indices of those above 0, or None if all are. Collective."""
    lowest, highest = check_finite(weights, "The sample weight", row_layout)
    if lowest < 0:
        raise ValueError(f"Sample weights cannot be negative, but one is {lowest:g}.")
    # CuPy reads denormal float32 numbers as 0, so every device must.
    floor = LARGEST_DENORMAL if weights.dtype.kind == "f" and weights.dtype.itemsize == 4 else 0
    if highest <= floor:
        raise ValueError("Sample weights are all zero; at least one must be positive.")
    return namespace(weights).flatnonzero(weights > floor) if lowest <= floor else None


def read_targets(
    n_rows: int,
    backend: Backend,
    y: Any,
    weight: Any = None,
    qid: Any = None,
    base_margin: Any = None,
    groups: Any = None,
    *,
    row_layout: RowLayout = LOCAL,
) -> "Targets":
    """Check what a user gave for the rows of an X, and put it on the backend's device. Collective.

    The arguments from `y` to `groups` are those of `Dataset`. With `qid`, there may be one weight for each query.
    """
    labels = backend.put(read_columns(y, "y", n_rows))
    queries = None if qid is None else number_queries(qid, n_rows)
    weights = margins = None
    if weight is not None and queries is not None and shape_of(weight)[:1] == (queries.max(initial=-1) + 1,):
        weights = backend.put(read_weights(weight, len(weight)))[backend.put(queries)]
    elif weight is not None:
        weights = backend.put(read_weights(weight, n_rows))
    if base_margin is not None:
        margins = backend.put(read_columns(base_margin, "base_margin", n_rows))
        margins = margins[None] if margins.ndim == 1 else margins
        check_finite(margins, "base_margin")
    keys = None if groups is None else backend.put(read_group_keys(groups, n_rows))
    return Targets(labels, weights, None if queries is None else backend.put(queries), margins, row_layout, keys)


def _global_label_range(labels: Array, row_layout: RowLayout) -> tuple[float, float]:
    """Return the least and the greatest of the known labels.

    Only the upper bound of a survival time, the second of two columns, may be infinite.
    """
    if labels.ndim == 1:
        return check_finite(labels, "y", row_layout)
    lowest, highest = row_layout.global_bounds(labels[~namespace(labels).isnan(labels)])
    if lowest > highest:
        raise ValueError("y contains only NaN.")
    if lowest == -math.inf or (highest == math.inf and (len(labels) != 2 or bool((labels[0] == math.inf).any()))):
        raise ValueError("y contains infinity.")
    return lowest, highest


def _kept_rows(weights: Array | None, queries: Array | None, row_layout: RowLayout) -> Array | None:
    """Return the rows with a weight above 0, query after query, or None if that is all rows in order. Collective."""
    rows = None if weights is None else weighted_rows(weights, row_layout)
    if queries is None or bool((queries[1:] >= queries[:-1]).all()):
        return rows
    xp = namespace(queries)
    queries = queries if rows is None else queries[rows]
    order = xp.argsort(queries, kind="stable")
    if rows is not None:  # a query's place is that of its first row with weight
        ascending = queries[order]
        order = order[xp.argsort(order[xp.searchsorted(ascending, ascending)], kind="stable")]
    return order if rows is None else rows[order]


class Targets:
    """A private copy of the labels and weights of the rows whose weight is above 0.

    Where workers share the rows, the arrays are this worker's and the statistics are those of all. The constructor is
    collective, and so is every method that returns a new `Targets`, except `on`.

    Attributes
    ----------
    labels : float32 or float64 array of shape (n_rows,), or C-ordered of shape (n_columns, n_rows)
        In the second form NaN means unknown.
    lowest, highest, span : float
        The least and the greatest known label, and their difference.
    weights : float32 array of shape (n_rows,), or None
        The user's weights times `weight_scale`, a power of two that brings most of them near 1. None if all are 1.
    weights_are_counts : bool
        Whether the weights are small whole numbers. They are then not scaled, and act exactly as repeated rows.
    heavy_weight : float
        A power of two above nine tenths of `weights`. It is set only if there are weights.
    rows : integer array of shape (n_rows,), or None
        The index of each row among those given, query after query. None if all are kept, in their order.
    query_starts : int64 array of shape (n_queries + 1,), or None
        The first row of each query, and then the number of rows.
    base_margin : C-ordered float64 array of shape (n_columns, n_rows), or None
    group_keys : int64 array of shape (n_rows,), or None
        Equal for rows that the user's `groups` keep together. They have nothing to do with the queries.
    row_layout : RowLayout
        Which worker holds which of the kept rows.
    """

    def __init__(
        self,
        labels: Array,
        weights: Array | None,
        queries: Array | None = None,
        base_margin: Array | None = None,
        row_layout: RowLayout = LOCAL,
        group_keys: Array | None = None,
    ) -> None:
        xp = namespace(labels)
        self.lowest, self.highest = _global_label_range(labels, row_layout)
        self.rows = _kept_rows(weights, queries, row_layout)
        self.row_layout = row_layout if weights is None else row_layout.global_subset(self.rows)
        if self.rows is not None:
            labels, weights, queries, base_margin = (
                None if array is None else array[..., self.rows] for array in (labels, weights, queries, base_margin)
            )
        self.group_keys = group_keys if group_keys is None or self.rows is None else group_keys[self.rows]
        if weights is not None and (self.rows is not None or row_layout.is_distributed):
            self.lowest, self.highest = _global_label_range(labels, row_layout)
        self.base_margin = None if base_margin is None else base_margin.astype(np.float64, order="C")
        self.query_starts: Array | None = None
        if queries is not None:
            edge = xp.ones(1, bool)
            self.query_starts = xp.flatnonzero(
                xp.concatenate([edge, queries[1:] != queries[:-1], edge[: len(queries)]])
            )
        self.span = self.highest - self.lowest
        is_small_integer = labels.dtype.kind in "iu" and max(-self.lowest, self.highest) <= 2**24
        self.labels = labels.astype(np.float32 if is_small_integer else float_type(labels.dtype), order="C")
        self.weights: Array | None = None
        self.weight_scale = 1.0
        self.weights_are_counts = True
        self._total_bound = self.n_total  # a whole number that is at least the sum of the weights
        if weights is not None and row_layout.global_any((weights != 1).any()):
            self._set_weights(weights.astype(np.float64))
            self._total_bound = row_layout.global_sum(int(self.xp.ceil(self.weights).sum(dtype=np.float64)))

    @property
    def xp(self) -> ModuleType:
        return namespace(self.labels)

    def _set_weights(self, weights: Array) -> None:
        """Scale float64 weights by a power of two, and keep them as float32. Collective.

        The scale comes from a histogram of the weights' exponents, which is exact and cheap to add up across workers.
        """
        xp, n_rows, row_layout = self.xp, self.n_total, self.row_layout
        counts = row_layout.global_sum(count_values(xp.frexp(weights)[1] - LOWEST_EXPONENT, min_length=N_EXPONENTS))
        counts = counts[: np.flatnonzero(counts)[-1] + 1]
        # The exponents of the weights at the 10th and the 90th percentile.
        light, heavy = (np.searchsorted(counts.cumsum(), [0.1 * n_rows, 0.9 * n_rows]) + LOWEST_EXPONENT).tolist()
        highest = len(counts) - 1 + LOWEST_EXPONENT
        if max(highest, -heavy) > 200:
            raise ValueError("Sample weights must be rescaled: most must exceed 1e-60, and none may exceed 1e60.")
        # A sum of whole numbers is exact, and so the same on every device, for as long as it is small enough to pass.
        self.weights_are_counts = not row_layout.global_any((weights != xp.rint(weights)).any()) and (
            row_layout.global_sum(float(weights.sum())) <= max(WHOLE_MEAN * n_rows, WHOLE_TOTAL) and highest <= 24
        )
        if not self.weights_are_counts:
            total = math.fsum(np.ldexp(counts, np.arange(len(counts)) + LOWEST_EXPONENT))
            lift = min(max(heavy - light - LIGHT_WEIGHT_BITS, 0), MAX_LIFT_BITS)
            self.weight_scale = 2.0 ** min(1 - heavy + lift, TOTAL_WEIGHT_BITS - math.frexp(total)[1])
        self.heavy_weight = math.ldexp(self.weight_scale, heavy)
        self.weights = xp.maximum(weights * self.weight_scale, 1e-30).astype(np.float32)

    def __len__(self) -> int:
        return self.labels.shape[-1]

    @property
    def n_total(self) -> int:
        """The number of rows of all workers."""
        return self.row_layout.count(len(self))

    @property
    def n_columns(self) -> int:
        return 1 if self.labels.ndim == 1 else len(self.labels)

    def on(self, backend: Backend) -> "Targets":
        """Return the same rows on the backend's device."""
        if backend.holds(self.labels):
            return self
        moved = copy.copy(self)
        for name in ("labels", "weights", "rows", "query_starts", "base_margin", "group_keys"):
            array = getattr(self, name)
            setattr(moved, name, None if array is None else backend.put(array))
        return moved

    def with_base_margin(self, margins: Array | None) -> "Targets":
        """Return the same rows with another base margin, which is on their device."""
        changed = copy.copy(self)
        changed.base_margin = margins
        return changed

    def allgather(self) -> "Targets":
        """Return all workers' rows, as one process would have them."""
        row_layout = self.row_layout
        if not row_layout.is_distributed:
            return self
        whole = copy.copy(self)
        whole.row_layout = LOCAL
        whole.rows = whole.group_keys = None
        for name in ("labels", "weights", "base_margin"):
            array = getattr(self, name)
            setattr(whole, name, None if array is None else row_layout.allgather_rows(array))
        if self.query_starts is not None:
            sizes = row_layout.global_subset(self.query_starts[:-1]).allgather_rows(self.xp.diff(self.query_starts))
            whole.query_starts = self.xp.concatenate([self.query_starts[:1], self.xp.cumsum(sizes)])
        return whole

    def select(self, rows: Array, factors: Array | None = None) -> "Targets":
        """Return some of these rows, by ascending index, with their weights times `factors`. Collective.

        The result's `rows` counts within the selection, and is None unless a factor is 0.
        """
        weights = self._given_weights(rows)
        if factors is not None:
            weights = factors if weights is None else weights * factors
        queries = None if self.query_starts is None else self.xp.searchsorted(self.query_starts, rows, side="right")
        margins = None if self.base_margin is None else self.base_margin[:, rows]
        keys = None if self.group_keys is None else self.group_keys[rows]
        return Targets(self.labels[..., rows], weights, queries, margins, self.row_layout.global_subset(rows), keys)

    def columns(self) -> Iterator["Targets"]:
        """Yield the known labels of each column, with their weights. Collective."""
        if self.labels.ndim == 1:
            yield self
            return
        for index in range(self.n_columns):
            yield self.with_labels(self.labels[index])

    def offsets(self, n_outputs: int) -> Array:
        """Return `base_margin`, after checking that it has a column for each of a model's outputs."""
        assert self.base_margin is not None
        if len(self.base_margin) != n_outputs:
            raise ValueError(f"base_margin has {len(self.base_margin)} columns for {n_outputs} outputs.")
        return self.base_margin

    def residuals(self, output: int) -> "Targets":
        """Return an output's known labels less its `base_margin`, with their weights. Collective."""
        labels = self.labels if self.labels.ndim == 1 else self.labels[output]
        return self.with_labels(labels if self.base_margin is None else labels - self.base_margin[output])

    def with_labels(self, values: Array) -> "Targets":
        """Return the rows at which `values` is not NaN, with those values as their labels. Collective."""
        rows = self.xp.flatnonzero(~self.xp.isnan(values))
        return Targets(values[rows], self._given_weights(rows), row_layout=self.row_layout.global_subset(rows))

    def _given_weights(self, rows: Array) -> Array | None:
        """Return these rows' weights in the user's scale, as float64."""
        return None if self.weights is None else self.weights[rows].astype(np.float64) / self.weight_scale

    def global_labels_are_whole(self) -> bool:
        """Return whether every worker's labels are whole numbers."""
        return self._labels_are_whole

    @functools.cached_property
    def _labels_are_whole(self) -> bool:
        """The cached answer of `global_labels_are_whole`. Collective on first use."""
        return not self.row_layout.global_any((self.labels != self.xp.rint(self.labels)).any())

    def global_mean_weight(self) -> float:
        """Return the mean of the weights that the user gave."""
        return self._total_weight / self._resolution / self.weight_scale / self.n_total

    def global_mean(self) -> float:
        """Return the weighted mean label. Like the other statistics, it needs labels of one column."""
        if self.span == 0:
            return self.lowest + 0.0
        unit = math.ldexp(1, math.frexp(self.span)[1])
        total = 0.0
        for chunk in self._chunks():
            steps = self.xp.rint((self.labels[chunk].astype(np.float64) - self.lowest) * (self._resolution / unit))
            total += float((steps if self.weights is None else self.xp.rint(steps * self.weights[chunk])).sum())
        return self.lowest + self.row_layout.global_sum(total) / self._total_weight * unit + 0.0

    def global_quantiles(self, alphas: Sequence[float]) -> list[float]:
        """Return the weighted quantiles of the labels, which minimise the pinball loss.

        Where a stretch of values is equally good, the result is its midpoint.
        """
        xp = self.xp
        if self.weights is None:
            ascending = xp.sort(self.labels)
            running = xp.arange(1, len(self) + 1, dtype=np.float64)
        else:
            order = xp.argsort(self.labels)
            ascending, running = self.labels[order], xp.cumsum(self.whole_weights()[order])
        goals = np.array(alphas) * self.row_layout.global_sum(float(running[-1:].sum()))
        lower, upper = (
            self.row_layout.global_quantile_search(ascending, running, goals, side) for side in ("left", "right")
        )
        return (0.5 * lower + 0.5 * upper + 0.0).tolist()

    def global_class_fractions(self, n_classes: int) -> np.ndarray:
        """Return the fraction of the total weight that each of the labels 0, 1, ... has."""
        totals = np.zeros(n_classes)
        for chunk in self._chunks():
            weights = None if self.weights is None else self.whole_weights(chunk)
            totals += to_host(self.xp.bincount(self.labels[chunk].astype(np.int32), weights, minlength=n_classes))
        totals = self.row_layout.global_sum(totals)
        return totals / totals.sum()

    @property
    def _resolution(self) -> float:
        """The fixed-point scale. Terms are rounded to multiples of its inverse, so their sum is exact in any order."""
        return 2.0 ** (52 - self._total_bound.bit_length())

    @functools.cached_property
    def _total_weight(self) -> float:
        """The sum of all workers' `whole_weights`. Collective on first use."""
        if self.weights is None:
            return self.n_total * self._resolution
        return self.row_layout.global_sum(sum(float(self.whole_weights(chunk).sum()) for chunk in self._chunks()))

    def whole_weights(self, chunk: slice = slice(None)) -> Array:
        """Return the weights in fixed point: as whole float64 numbers, whose sums are exact."""
        assert self.weights is not None
        return self.xp.rint(self.weights[chunk].astype(np.float64) * self._resolution)

    def _chunks(self) -> list[slice]:
        return [slice(start, start + CHUNK_ROWS) for start in range(0, len(self), CHUNK_ROWS)]
