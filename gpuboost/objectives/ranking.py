"""LambdaMART, which pushes apart the pairs of a query's rows that are in the wrong order.

A *place* is an index into the rows once each query is sorted by falling margin. The work is divided into *tasks*, each
of which pairs one place with a range of others. `gpuboost.objectives.formulas.ranking` describes the `table`.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuboost.backends.job import WriteGradients
from gpuboost.backends.protocol import Backend
from gpuboost.data.cluster_reductions import global_accumulate_queries
from gpuboost.data.targets import Targets
from gpuboost.objectives.base import Objective
from gpuboost.objectives.formulas import ranking
from gpuboost.objectives.formulas.ranking import TASK_PAIRS, TOP
from gpuboost.objectives.queries import Queries, check_queries
from gpuboost.utils.arrays import Array, ceil_div
from gpuboost.utils.grid import Grid
from gpuboost.utils.hashing import random_bits


class Tasks(NamedTuple):
    """Which pairs to visit. The arrays are int64."""

    first_tasks: Array  # (n_rows + 1,): each place's first task
    places: Array  # (n_tasks,): the place that each task works for
    firsts: Array  # (n_tasks,): the first of the places that it pairs that one with
    stops: Array  # (n_tasks,): one past the last of them


@dataclasses.dataclass(frozen=True)
class Pairwise(Objective):
    """The pairwise logistic loss, in which all pairs count alike.

    Subclasses weigh a pair by how much swapping it would change their metric.
    """

    n_draws: int = 0  # if above 0, each row draws this many partners of another label, whatever their places
    seed: int = 0
    normalises: bool = True  # by `damp_query`, or by the number of draws
    weighs_distance: bool = True  # a pair counts the more, the closer its margins are

    is_ranking = True
    why_not_compressible = "a ranking loss is not a sum over rows"

    @property
    def top(self) -> int:
        """The truncation level: a pair has at least one row among this many best of its query."""
        return int(self.settings[0]) or TOP

    @property
    def repeats_launches(self) -> bool:
        return not self.n_draws and self.weighs_distance

    def check_labels(self, targets: Targets) -> None:
        super().check_labels(targets)
        check_queries(self.name, targets)

    def best_for_column(self, column: Targets, backend: Backend) -> float:
        return 0.0  # every constant has the same loss

    def prepare(self, queries: Queries, table: Array) -> Array:
        """Return each row's gain, and fill in the table's discounts if they never change."""
        return queries.labels

    def update(self, queries: Queries, table: Array) -> None:
        """Fill in the discounts that depend on the round's order."""

    def bind(self, targets: Targets, backend: Backend) -> WriteGradients:
        xp = backend.xp
        n_rows = len(targets)
        queries = Queries(targets, backend)
        query_of = queries.of_rows
        starts = queries.starts
        table = xp.zeros((5, n_rows), np.float64)
        gains = self.prepare(queries, table)
        is_plain = int(type(self) is Pairwise)
        if self.n_draws:
            draw_tasks = _bind_draws(queries, self.n_draws, self.seed)
        else:
            fixed_tasks = _plan_tasks(queries, self.top)
            task_starts = fixed_tasks.first_tasks[starts]
            task_layout = targets.row_layout.global_regroup(fixed_tasks.first_tasks[1:])
        factor = 1 / self.n_draws if self.n_draws and self.normalises else 1.0
        factors = xp.full(len(queries.sizes), factor, np.float64)

        def write_gradients(margins: Array, grad_hess: Array, round_index: int) -> None:
            keys, order = queries.sort(margins)
            backend.each(ranking.fill_table, n_rows, order, gains, query_of, starts, keys, n_rows, table)
            self.update(queries, table)
            if not self.weighs_distance:
                table[0] = 0
            first_tasks, *tasks = draw_tasks(order[0], round_index) if self.n_draws else fixed_tasks
            n_tasks = len(tasks[0])
            sums = xp.empty((3, n_tasks), np.float64)
            grid = Grid(n_tasks, cost=1 if self.n_draws else self.top)
            backend.each(ranking.visit_pairs, grid, *tasks, query_of, starts, table, n_rows, is_plain, n_tasks, sums)
            if self.normalises and not self.n_draws:
                earlier = global_accumulate_queries(sums[2], task_starts[:-1], backend, task_layout)
                backend.each(ranking.damp_query, len(factors), task_starts, sums[2], earlier, factors)
            backend.each(
                ranking.ranking_gradients, n_rows, order, query_of, first_tasks, sums, n_tasks, factors, grad_hess
            )

        return write_gradients


class Ndcg(Pairwise):
    """LambdaMART for the normalised discounted cumulative gain."""

    def prepare(self, queries: Queries, table: Array) -> Array:
        gains, discounts, ideals = queries.graded_gains(queries.largest if self.n_draws else self.top)
        table[3:] = discounts[queries.ranks]
        return gains / queries.backend.xp.where(ideals > 0, ideals, 1.0)[queries.of_rows]


class AveragePrecision(Pairwise):
    """LambdaMART for the mean average precision, whose discounts change with the order of the relevant rows."""

    def prepare(self, queries: Queries, table: Array) -> Array:
        return queries.labels / queries.backend.xp.maximum(queries.add_up(queries.labels), 1.0)[queries.of_rows]

    def update(self, queries: Queries, table: Array) -> None:
        backend = queries.backend
        layout = (queries.of_rows, queries.starts)
        sums = backend.xp.empty((2, queries.n_rows), np.float64)
        backend.each(ranking.list_hits, queries.n_rows, *layout, table, queries.n_rows, sums)
        earlier = global_accumulate_queries(sums, queries.starts[:-1], backend, queries.rows.row_layout)
        backend.each(
            ranking.fill_precisions, queries.n_rows, *layout, sums, queries.n_rows, earlier, earlier.shape[1], table
        )


def _plan_tasks(queries: Queries, top: int) -> Tasks:
    """Build the tasks of the truncated loss, which are the same in every round.

    A place among the `top` best is paired with its whole query, in as many tasks as that takes. Any other is paired
    only with those best.
    """
    xp = queries.backend.xp
    sizes = queries.sizes[queries.of_rows]
    starts = queries.starts[queries.of_rows]
    n_partners = xp.where(queries.ranks < top, sizes, top)
    first_tasks = xp.concatenate([xp.zeros(1, np.int64), xp.cumsum(ceil_div(n_partners, TASK_PAIRS))])
    tasks = xp.arange(int(first_tasks[-1]))
    places = xp.searchsorted(first_tasks, tasks, side="right") - 1
    firsts = starts[places] + (tasks - first_tasks[places]) * TASK_PAIRS
    return Tasks(first_tasks, places, firsts, xp.minimum(firsts + TASK_PAIRS, (starts + n_partners)[places]))


def _bind_draws(queries: Queries, n_draws: int, seed: int) -> Callable[[Array, int], Tasks]:
    """Return a function that draws a round's pairs: for each row, `n_draws` partners of another label in its query.

    The function takes the round's order and index, and returns a task for each end of each pair.
    """
    xp = queries.backend.xp
    labels, by_label = queries.sort(queries.labels)
    is_first = queries.ranks == 0
    is_first[1:] |= labels[1:] != labels[:-1]
    tiers = xp.cumsum(is_first)  # of rows that share a query and a label
    tier_starts, tier_stops = (xp.searchsorted(tiers, tiers, side=side) for side in ("left", "right"))
    n_others = queries.sizes[queries.of_rows] - (tier_stops - tier_starts)
    drawers = xp.concatenate([xp.flatnonzero(n_others)] * n_draws)
    query_starts = queries.starts[queries.of_rows[drawers]]
    n_others = n_others[drawers]
    tier_starts, tier_sizes = tier_starts[drawers], (tier_stops - tier_starts)[drawers]

    def draw_tasks(order: Array, round_index: int) -> Tasks:
        random_keys = (random_bits(seed, round_index, xp.arange(len(drawers))) >> 1).astype(np.int64)
        drawn = query_starts + random_keys % n_others
        drawn += xp.where(drawn >= tier_starts, tier_sizes, 0)  # skip the drawer's own tier
        places = xp.empty(queries.n_rows, np.int64)
        places[order] = xp.arange(queries.n_rows)
        drawer_places = places[by_label[drawers]]
        drawn_places = places[by_label[drawn]]
        # With the owner's place in the high half, one sort puts each place's tasks together.
        packed_pairs = xp.concatenate([(drawer_places << 32) | drawn_places, (drawn_places << 32) | drawer_places])
        packed_pairs.sort()
        owners = packed_pairs >> 32
        partners = packed_pairs & (2**32 - 1)
        return Tasks(xp.searchsorted(owners, xp.arange(queries.n_rows + 1)), owners, partners, partners + 1)

    return draw_tasks
