"""LambdaMART, which pushes apart the pairs of a query that are in the wrong order."""

from typing import TYPE_CHECKING

import numpy as np

from gpuboost.arrays import Array
from gpuboost.data.targets import Targets
from gpuboost.formulas import ranking
from gpuboost.formulas.ranking import TASK_PAIRS, TOP
from gpuboost.grid import Grid
from gpuboost.objectives.base import Objective, WritePairs
from gpuboost.objectives.queries import Queries, check_queries
from gpuboost.sums import accumulate_lines

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend


class Pairwise(Objective):
    """All pairs count alike. The others weigh a pair by what swapping it would change."""

    is_ranking = True

    @property
    def top(self) -> int:
        """A pair has a row among this many best of its query."""
        return int(self.settings[0]) or TOP

    def check_labels(self, targets: Targets) -> None:
        super().check_labels(targets)
        check_queries(self.name, targets)

    def best_for_column(self, column: Targets, backend: "Backend") -> float:
        return 0.0  # every constant has the same loss

    def prepare(self, queries: Queries, table: Array) -> Array:
        """Return each row's gain, and fill in the table's discounts if they never change."""
        return queries.labels

    def update(self, queries: Queries, table: Array) -> None:
        """Fill in the discounts that depend on the round's order."""

    def bind(self, targets: Targets, backend: "Backend") -> WritePairs:
        xp, queries, n_rows = backend.xp, Queries(targets, backend), len(targets)
        groups, starts, table = queries.groups, queries.starts, xp.zeros((5, n_rows), np.float64)
        gains, is_plain = self.prepare(queries, table), int(type(self) is Pairwise)
        first_tasks, *tasks = _plan_tasks(queries, self.top)
        n_tasks = len(tasks[0])
        sums, factors = xp.empty((3, n_tasks), np.float64), xp.empty(len(queries.sizes), np.float64)

        def write_pairs(margins: Array, pairs: Array, round_index: int) -> None:
            keys, order = queries.sort(margins)
            backend.each(ranking.fill_table, n_rows, order, gains, groups, starts, keys, n_rows, table)
            self.update(queries, table)
            grid = Grid(n_tasks, cost=self.top)
            backend.each(ranking.visit_pairs, grid, *tasks, groups, starts, table, n_rows, is_plain, n_tasks, sums)
            accumulate_lines(sums[2], backend)
            backend.each(ranking.damp_group, len(factors), starts, first_tasks, sums[2], factors)
            backend.each(ranking.ranking_pairs, n_rows, order, groups, first_tasks, sums, n_tasks, factors, pairs)

        return write_pairs


class Ndcg(Pairwise):
    def prepare(self, queries: Queries, table: Array) -> Array:
        gains, discounts, ideals = queries.graded_gains(self.top)
        table[3:] = discounts[queries.ranks]
        return gains / queries.backend.xp.where(ideals > 0, ideals, 1.0)[queries.groups]


class AveragePrecision(Pairwise):
    def prepare(self, queries: Queries, table: Array) -> Array:
        return queries.labels / queries.backend.xp.maximum(queries.count_relevant(), 1.0)[queries.groups]

    def update(self, queries: Queries, table: Array) -> None:
        backend, layout = queries.backend, (queries.groups, queries.starts)
        sums = backend.xp.empty((2, queries.n_rows), np.float64)
        backend.each(ranking.list_hits, queries.n_rows, *layout, table, queries.n_rows, sums)
        accumulate_lines(sums, backend)
        backend.each(ranking.fill_precisions, queries.n_rows, *layout, sums, queries.n_rows, table)


def _plan_tasks(queries: Queries, top: int) -> tuple[Array, Array, Array, Array]:
    """Each place's first task, then each task's place and the start and stop of the places that it pairs it with.

    A top place meets its whole group, in as many tasks as that takes. Any other meets only the top.
    """
    xp, sizes, starts = queries.backend.xp, queries.sizes[queries.groups], queries.starts[queries.groups]
    n_partners = xp.where(queries.ranks < top, sizes, top)
    first_tasks = xp.concatenate([xp.zeros(1, np.int64), xp.cumsum((n_partners + TASK_PAIRS - 1) // TASK_PAIRS)])
    tasks = xp.arange(int(first_tasks[-1]))
    places = xp.searchsorted(first_tasks, tasks, side="right") - 1
    firsts = starts[places] + (tasks - first_tasks[places]) * TASK_PAIRS
    return first_tasks, places, firsts, xp.minimum(firsts + TASK_PAIRS, (starts + n_partners)[places])
