"""The queries of learning to rank: their rows' order by margin, and the gains that objectives and metrics share."""

import math

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.data.targets import Targets
from gpuboost.data.weighted_rows import WeightedRows
from gpuboost.objectives.base import require_labels, require_one_column
from gpuboost.objectives.formulas import ordering, relevance
from gpuboost.objectives.formulas.links import apply_link
from gpuboost.utils.arrays import Array, to_host
from gpuboost.utils.grid import Grid
from gpuboost.utils.jit import Formula

HIGHEST_GRADE = 31


def check_queries(name: str, targets: Targets) -> None:
    """Raise `ValueError` unless there are queries, and grades that suit the objective or metric `name`. Collective."""
    if targets.query_starts is None:
        raise ValueError(f"{name} needs qid, the query that each row belongs to. GPUBoostRanker.fit takes it.")
    require_one_column(name, targets)
    if "ndcg" in name:
        holds = targets.lowest >= 0 and targets.highest <= HIGHEST_GRADE
        require_labels(holds, name, f"labels from 0 to {HIGHEST_GRADE}", targets, "Their gain is 2 ** label - 1.")
    elif "map" in name:
        holds = targets.lowest >= 0 and targets.highest <= 1 and targets.global_labels_are_whole()
        require_labels(holds, name, "labels that are 0 or 1", targets)


class Queries:
    """The queries of a `Targets`, on a backend's device. A query's rows are adjacent.

    Attributes
    ----------
    starts, sizes : int64 arrays of shape (n_queries + 1,) and (n_queries,)
    largest : int
        The greatest of `sizes`.
    of_rows, ranks : int64 arrays of shape (n_rows,)
        Each row's query, and its position there from 0. After `sort` that position is the rank.
    stretches : int64 array
        The first row of each stretch of `ordering.STRETCH` rows of a query.
    """

    def __init__(self, targets: Targets, backend: Backend) -> None:
        xp = backend.xp
        self.backend = backend
        self.rows = WeightedRows(targets, backend)
        self.labels = self.rows.labels[0]
        self.n_rows = len(targets)
        self.starts = backend.put(targets.query_starts)
        self.sizes = xp.diff(self.starts)
        self.largest = int(to_host(self.sizes.max())) if self.n_rows else 0
        self.of_rows = xp.searchsorted(self.starts, xp.arange(self.n_rows), side="right") - 1
        self.ranks = xp.arange(self.n_rows) - self.starts[self.of_rows]
        self.stretches = xp.flatnonzero(self.ranks % ordering.STRETCH == 0)

    def sort(self, margins: Array) -> tuple[Array, Array]:
        """Sort each query by falling margin, with a stable segmented merge sort.

        For margins of shape (..., n_rows), return the sorted float64 margins and their int64 rows, both of that shape.
        """
        xp = self.backend.xp
        n_lines = math.prod(margins.shape[:-1])
        layout = self.of_rows, self.starts, self.n_rows
        result = xp.empty(margins.shape, np.float64), xp.empty(margins.shape, np.int64)
        self.backend.each(ordering.sort_blocks, Grid(n_lines, self.n_rows, cost=16), margins, *layout, *result)
        size = ordering.BLOCK
        grid = Grid(n_lines, len(self.stretches), cost=4 * ordering.STRETCH)
        shape = margins.shape if size < self.largest else 0
        merged = xp.empty(shape, np.float64), xp.empty(shape, np.int64)
        while size < self.largest:
            self.backend.each(ordering.merge_blocks, grid, size, self.stretches, *result, *layout, *merged)
            result, merged = merged, result
            size *= 2
        return result

    def mapped(self, function: Formula, values: Array) -> Array:
        """Return a formula of one number applied to each value, as float64."""
        result = values.astype(np.float64)
        self.backend.each(apply_link, len(result), function, result)
        return result

    def score(self, formula: Formula, margins: Array, gains: Array, discounts: Array, depth: int) -> Array:
        """Score each query's best `depth` rows by a formula of `gpuboost.objectives.formulas.relevance`.

        Parameters
        ----------
        formula : formula
        margins : float64 array of shape (..., n_rows)
        gains : float64 array of shape (n_rows,)
        discounts : float64 array of shape (largest,)
            By rank.
        depth : int

        Returns
        -------
        float64 array of shape (n_lines, n_queries)
            The leading axes of `margins` are flattened into lines.
        """
        n_queries = len(self.sizes)
        depth = min(depth, self.largest)
        scores = self.backend.xp.empty((math.prod(margins.shape[:-1]), n_queries), np.float64)
        grid = Grid(*scores.shape, cost=min(depth, self.n_rows // max(n_queries, 1)))
        order = self.sort(margins)[1]
        self.backend.each(formula, grid, order, gains, self.starts, depth, self.n_rows, n_queries, discounts, scores)
        return scores

    def graded_gains(self, depth: int) -> tuple[Array, Array, Array]:
        """Return NDCG's gain of each row, its discount of each rank, and each query's ideal DCG."""
        gains = self.mapped(relevance.exponential_gain, self.labels)
        discounts = self.mapped(relevance.rank_discount, self.backend.xp.arange(self.largest))
        return gains, discounts, self.score(relevance.discounted_gain, self.labels, gains, discounts, depth)[0]

    def add_up(self, values: Array) -> Array:
        """Return each query's sum of a whole number for each row."""
        return self.backend.xp.bincount(self.of_rows, values) if self.n_rows else values  # CuPy refuses no rows
