"""Vector leaves: one tree a round for all outputs, grown by the ordinary grower on a random projection.

The gain of a split that all outputs share is about the sum of their squared gradient sums, over a common Hessian. The
square of a projection on a standard normal direction has that sum as its expectation. So a round

1. draws a direction, and gives the grower each row's projected gradient and mean Hessian;
2. lets it grow one tree, whose own leaf values are thrown away;
3. sums each output's gradients and Hessians by leaf, in fixed point, and takes a Newton step for each.

All of it runs on the device, with the formulas of `vector_formulas`. The vectors stay there until the batch has ended.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence

import numpy as np

from gpuboost.backends.job import Batch, FinishedTrees, Grower, Grown, Job, WriteGradients
from gpuboost.backends.protocol import Backend
from gpuboost.data.dataset import Dataset
from gpuboost.data.targets import Targets
from gpuboost.data.weighted_rows import WeightedRows, put_floats
from gpuboost.formulas.sampling import min_chance
from gpuboost.formulas.tree_rules import HUGE
from gpuboost.objectives.base import FitLeaves, Leaves, Objective
from gpuboost.objectives.formulas.quantiles import MERGED_CELLS, merge_shards
from gpuboost.training.growing import vector_formulas as formulas
from gpuboost.training.growing.columns import Columns
from gpuboost.training.growing.jobs import make_job
from gpuboost.training.growing.leaf_stage import ONE_TEAM, LeafNumbering
from gpuboost.training.plan import Plan
from gpuboost.trees.forest import Forest
from gpuboost.utils.arrays import Array, ceil_div, to_host
from gpuboost.utils.grid import Grid, row_blocks

BATCH_VALUES = 1 << 21  # room on the device for a batch's vectors
CELL_COST = 32  # of one output of one row in a round, counted in additions to a histogram
SUMMING_TEAMS = 16  # with fewer outputs than this, the rows are cut into shards to keep a CPU's threads busy
SHARD_ROWS = 1 << 14  # the fewest of a shard
MAX_FACTOR = 2.0**40  # keeps the direction within float32


class Projector:
    """Takes a round's gradients for all outputs, and projects them on the round's direction.

    Making one is collective. `margins` must then be those of the fit's very first round, so that a continued fit has
    the same `factors`.

    Attributes
    ----------
    grad_hess : float32 array of shape (n_outputs, n_rows, 2)
    factors : float64 array of shape (n_outputs,)
        They multiply the components of each direction, so that outputs of any size have their say in the splits.
    lead : float
        If it is not 0, the outputs take turns to have it as their component.
    state : int64 array of shape (2,)
        See `vector_formulas.ROUND`. It is on the device, since a GPU repeats one recording of a round.
    """

    def __init__(self, rows: WeightedRows, plan: Plan, targets: Targets, margins: Array) -> None:
        self.backend = backend = rows.backend
        xp = backend.xp
        n_outputs, n_rows = margins.shape
        self.margins = margins
        self.seed = plan.params.random_state
        self.take_gradients = plan.objective.bind(targets, backend)
        self.grad_hess = xp.empty((n_outputs, n_rows, 2), np.float32)
        self.factors = put_floats(self._choose_factors(rows, plan.objective), backend)
        self.lead = 0.0
        self.state = xp.zeros(2, np.int64)
        self.blocks, self.block_rows = row_blocks(n_outputs, n_rows, cost=1)
        self.projection = formulas.Projection(
            direction=xp.empty(n_outputs, np.float32),
            gradients=xp.empty(n_rows, np.float32),
            hessians=xp.empty(n_rows, np.float32),
            block_peaks=xp.zeros((int(self.blocks), n_outputs, 2), np.float64),
        )

    def _choose_factors(self, rows: WeightedRows, objective: Objective) -> list[float]:
        """Return powers of two that even out the sizes of the outputs' first gradients. Collective."""
        is_users_function = objective.derivatives is None and not objective.is_builtin  # it may count its calls
        if objective.is_classifier or is_users_function or rows.n_columns == 1:
            return [1.0] * len(self.margins)
        self.take_gradients(self.margins, self.grad_hess, 0)
        gradients = self.grad_hess[..., 0].astype(np.float64)
        squares = (to_host(rows.total(gradients * gradients)) / to_host(rows.known_weights())).tolist()
        typical = math.fsum(squares) / len(squares)
        ratios = [min(typical / square, MAX_FACTOR**2) if 0 < square < math.inf else 1.0 for square in squares]
        return [2.0 ** (math.frexp(ratio)[1] // 2) for ratio in ratios]

    def __call__(self, _: Array, projected: Array, round_index: int) -> None:
        """Write the gradients of the round's tree. This is a `WriteGradients` that ignores the grower's margins."""
        each = self.backend.each
        projection = self.projection
        n_outputs, n_rows = self.margins.shape
        self.take_gradients(self.margins, self.grad_hess, round_index)
        draw = self.state, self.seed, n_outputs, self.lead, self.factors
        each(formulas.draw_direction, n_outputs, *draw, projection.direction)
        sizes = n_outputs, n_rows, self.block_rows
        each(formulas.project_block, self.blocks, self.grad_hess, *sizes, projection, projected)


@dataclasses.dataclass(frozen=True)
class Projected(Objective):
    """The loss of one output that the grower is given."""

    write_gradients: WriteGradients = dataclasses.field(kw_only=True)
    is_recordable: bool = dataclasses.field(kw_only=True)

    @property
    def repeats_launches(self) -> bool:
        return self.is_recordable

    def bind(self, targets: Targets, backend: Backend) -> WriteGradients:
        return self.write_gradients


class NewtonSteps:
    """Finds each output's regularised Newton step in each leaf. Making one, and each call, are collective."""

    def __init__(self, job: Job, projector: Projector, rows: WeightedRows) -> None:
        xp = rows.backend.xp
        self.job = job
        self.projector = projector
        self.rows = rows
        n_outputs = len(projector.margins)
        self.is_sampled = job.tree_param("subsample") < 1
        self.row_ids = rows.row_layout.ids(rows.n_rows, xp) if self.is_sampled else None
        self.weights = xp.empty(rows.n_rows, np.float32) if self.is_sampled else rows.weights
        total_weight = rows.row_layout.global_sum(int(xp.ceil(rows.weights.astype(np.float64)).sum()))
        self.weight_bits = math.frexp(total_weight / min_chance(job.tree_params.view(np.recarray)[0]))[1]
        # Each worker writes its own row and leaves the others 0, so that an all-reduce gathers them.
        self.rank, n_workers = (
            (0, 1) if job.worker_rows is None else (job.worker_rows.comm.rank, job.worker_rows.comm.size)
        )
        self.worker_peaks = xp.zeros((n_workers, 2 * n_outputs), np.float64)
        self.scales = xp.empty(2 * n_outputs, np.float32)

    def __call__(self, trees: FinishedTrees, max_leaves: int) -> Array:
        """Return the steps, as float64 of shape (n_outputs, max_leaves)."""
        job = self.job
        backend = self.rows.backend
        n_outputs = len(self.projector.margins)
        self._choose_scales()
        if self.is_sampled:
            draw = self.row_ids, self.projector.projection.gradients, trees.scaled_params, job.tree_params
            blocks, block_rows = row_blocks(1, job.n_rows, cost=2)
            backend.each(
                formulas.weigh_drawn_rows, blocks, job.n_rows, block_rows, *draw, self.rows.weights, self.weights
            )
        sums = self._add_up(trees, max_leaves)
        steps = backend.xp.empty((n_outputs, max_leaves), np.float64)
        penalties = (job.tree_param(name) * job.tree_param("weight_scale") for name in ("reg_lambda", "reg_alpha"))
        backend.each(formulas.take_newton_step, Grid(*steps.shape), sums, max_leaves, self.scales, *penalties, steps)
        return steps

    def _choose_scales(self) -> None:
        """Choose each output's fixed-point scales from the largest values of any worker. Collective."""
        each = self.rows.backend.each
        block_peaks = self.projector.projection.block_peaks
        n_workers, n_lines = self.worker_peaks.shape
        lines = Grid(n_lines, cost=len(block_peaks), team_steps=len(block_peaks))
        each(formulas.gather_peaks, lines, block_peaks, len(block_peaks), n_lines, self.worker_peaks[self.rank])
        self.rows.row_layout.allreduce_in_place(self.worker_peaks.view(np.int64))
        each(formulas.choose_leaf_scale, n_lines, self.worker_peaks, n_workers, n_lines, self.weight_bits, self.scales)

    def _add_up(self, trees: FinishedTrees, max_leaves: int) -> Array:
        """Return the sums of all workers, as int64 indexed by [output][leaf][gradient or Hessian]. Collective."""
        backend = self.rows.backend
        n_outputs, n_rows = self.projector.margins.shape
        n_shards = max(min(SUMMING_TEAMS // n_outputs, n_rows // max(4 * max_leaves, SHARD_ROWS)), 1)
        shard_rows = ceil_div(n_rows, n_shards)
        n_cells = 2 * n_outputs * max_leaves
        shard_sums = backend.xp.zeros(n_shards * n_cells, np.int64)
        terms = formulas.RowTerms(self.projector.grad_hess, self.weights, trees.leaves, trees.span, self.scales)
        is_weighted = self.is_sampled or self.job.weights is not None
        teams = Grid(n_shards, n_outputs, cost=shard_rows, team_steps=shard_rows)
        sizes = n_outputs, n_rows, shard_rows, max_leaves
        backend.each(formulas.sum_by_leaf, teams, terms, int(is_weighted), *sizes, shard_sums)
        if n_shards > 1:
            parts = Grid(ceil_div(n_cells, MERGED_CELLS), cost=n_shards * MERGED_CELLS, team_steps=MERGED_CELLS)
            backend.each(merge_shards, parts, shard_sums, n_shards, n_cells)
        sums = shard_sums[:n_cells]
        self.rows.row_layout.allreduce_in_place(sums)
        return sums


def _for_each_output(fit_leaves: FitLeaves, margins: Array, backend: Backend) -> Callable[[FinishedTrees, int], Array]:
    """Adapt an objective's own leaf values, such as quantiles, to a shared tree. It is called as `NewtonSteps` is."""
    copies = backend.xp.empty(margins.shape, np.int32)
    n_outputs, n_rows = margins.shape

    def find_steps(trees: FinishedTrees, max_leaves: int) -> Array:
        backend.each(formulas.repeat_leaves, Grid(*margins.shape, cost=1), trees.leaves, n_rows, max_leaves, copies)
        starts = backend.xp.arange(n_outputs + 1, dtype=np.int64) * max_leaves
        return fit_leaves(Leaves(copies, starts, n_outputs * max_leaves), margins, 0)

    return find_steps


class VectorLeaves:
    """The vector leaves of one run. It makes the grower's job, and joins the vectors to the trees that come back.

    `margins`, of shape (n_outputs, n_rows), is as for `Projector`. Each round adds to it. All methods but `assemble`
    are collective.
    """

    def __init__(self, data: Dataset, plan: Plan, margins: Array, backend: Backend) -> None:
        self.data = data
        self.plan = plan
        self.backend = backend
        self.rows = WeightedRows(data.targets, backend)
        self.projector = Projector(self.rows, plan, data.targets, margins)

    def go_to_round(self, round_index: int) -> None:
        self.projector.state[formulas.ROUND] = round_index

    def projected_plan(self, columns: Columns) -> Plan:
        """Return the fit of a single output that the grower is given. The diagnosis replays it."""
        objective = self.plan.objective
        projector = self.projector
        xp = self.backend.xp
        margins = projector.margins
        if (columns.outputs >= 0).any():  # the round's target encodings are those of the output whose turn it is
            projector.lead = math.sqrt(len(margins))
        knows_all_labels = not self.rows.row_layout.global_any(xp.isnan(self.rows.labels).any())
        projected = Projected(
            objective.name,
            has_unit_hessian=objective.has_unit_hessian and knows_all_labels,
            write_gradients=projector,
            is_recordable=objective.repeats_launches or objective.derivatives is not None,
        )
        params = dataclasses.replace(self.plan.params, max_delta_step=0.0)  # a projection's step is no output's
        return dataclasses.replace(self.plan, params=params, objective=projected, n_outputs=1)

    def make_job(self, columns: Columns, first_round: int, adds_in_float32: bool) -> Job:
        """Describe the fit to a grower, as one of a single output."""
        backend = self.backend
        margins = self.projector.margins
        plan = self.projected_plan(columns)
        xp = backend.xp
        self.go_to_round(first_round)
        job = make_job(self.data, columns, plan.params, plan.objective, xp.zeros((1, margins.shape[1])), backend)

        affordable_rounds = backend.batch_cells // (CELL_COST * len(margins) * job.mean_rows)
        batch_rounds = max(min(job.batch_rounds, *self.rows.row_layout.allgather(affordable_rounds)), 1)
        self.round_leaves = job.round_leaves
        self.stored_rounds = min(max(BATCH_VALUES // (job.round_leaves * len(margins)), 1), batch_rounds)
        self.vectors = xp.empty((self.stored_rounds * job.round_leaves, len(margins)), np.float64)
        return dataclasses.replace(job, batch_rounds=batch_rounds, set_leaves=self._bind_leaves(job, adds_in_float32))

    def _bind_leaves(self, job: Job, adds_in_float32: bool) -> Callable[[FinishedTrees, int], None]:
        """Make the function that finds a round's vectors, stores them and adds them to the margins."""
        backend = self.backend
        margins = self.projector.margins
        state = self.projector.state
        vectors = self.vectors
        n_outputs, n_rows = margins.shape
        fit_leaves = self.plan.objective.bind_leaves(self.data.targets, backend)
        find_steps = (
            _for_each_output(fit_leaves, margins, backend)
            if fit_leaves
            else NewtonSteps(job, self.projector, self.rows)
        )
        numbering = LeafNumbering(job, backend)
        largest_step = float(self.plan.params.max_delta_step or HUGE)
        cells = Grid(n_outputs, n_rows, cost=1)

        def set_leaves(trees: FinishedTrees, round_index: int) -> None:
            max_leaves = numbering(trees)
            steps = find_steps(trees, max_leaves)
            places = state, numbering.starts, n_outputs, max_leaves
            by_leaf = Grid(n_outputs, max_leaves)
            backend.each(formulas.store_step, by_leaf, *places, largest_step, trees.learning_rate, steps, vectors)
            backend.each(
                formulas.add_step, cells, trees.leaves, steps, max_leaves, n_rows, int(adds_in_float32), margins
            )
            backend.each(
                formulas.close_round, ONE_TEAM, trees.nodes, trees.span, numbering.numbers, numbering.starts, state
            )

        return set_leaves

    def start(self, grower: Grower, batch: Batch) -> Callable[[], Grown]:
        """Do `Grower.start` for as many rounds as there is room for. The result has their `leaf_vectors`."""
        batch = batch.rounds(0, self.stored_rounds)
        state = self.projector.state
        state[formulas.N_STORED :] = 0
        wait_for_trees = grower.start(batch)
        # The number of leaves is not known yet. Copying too many costs less than waiting for it.
        fetched_state = self.backend.fetch(state)
        fetched_vectors = self.backend.fetch(self.vectors[: batch.n_rounds * self.round_leaves])

        def wait() -> Grown:
            vectors = fetched_vectors()  # once the last copy has arrived, so have the others
            grown = wait_for_trees()
            return grown._replace(leaf_vectors=vectors[: fetched_state()[formulas.N_STORED]].copy())

        return wait

    def assemble(self, columns: Columns, results: Sequence[Grown], intercept: np.ndarray) -> Forest:
        """Make a forest with vector leaves from results of `start`."""
        forest = columns.assemble([(grown.nodes, grown.roots) for grown in results], intercept[:1])
        rows = forest.nodes["value"][forest.nodes["left"] < 0].astype(np.int64)
        vectors = np.empty((len(rows), len(intercept)))
        start = 0
        for grown in results:
            assert grown.leaf_vectors is not None
            stop = start + len(grown.leaf_vectors)
            vectors[start:stop] = grown.leaf_vectors[rows[start:stop]]
            start = stop
        forest.nodes["value"] = 0
        return dataclasses.replace(forest, intercept=intercept, leaf_vectors=vectors)
