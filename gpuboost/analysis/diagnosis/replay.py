"""Replay a fit whose trees are known, to recover which rows each leaf had and with what gradients."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuboost.analysis.diagnosis.formulas import leaf_rows
from gpuboost.analysis.diagnosis.formulas.leaf_rows import GroupedRows
from gpuboost.backends.protocol import Backend
from gpuboost.data.dataset import Dataset
from gpuboost.data.input.tables import Table
from gpuboost.data.weighted_rows import WeightedRows
from gpuboost.formulas.fixed_point import N_EXPONENTS, NOT_FINITE
from gpuboost.formulas.records import SCALED_PARAMS
from gpuboost.formulas.sampling import choose_chance_scale
from gpuboost.formulas.tree_rules import set_scale, set_scaled_params
from gpuboost.model.model import Model
from gpuboost.training.evaluation import starting_margins
from gpuboost.training.growing.jobs import make_settings
from gpuboost.training.growing.resume import blocks_as_grown, forest_as_grown
from gpuboost.training.growing.vector_leaves import VectorLeaves
from gpuboost.training.plan import Plan
from gpuboost.training.run import plan_columns
from gpuboost.trees.forest import Forest
from gpuboost.utils.arrays import Array, ceil_div, to_host
from gpuboost.utils.grid import Grid
from gpuboost.utils.jit import entry

# About how much memory a tree takes while it is searched: for each row, each node, and each node's word of bins.
ROW_BYTES = 52
NODE_BYTES = 1024
WORD_BYTES = 32
BATCH_BYTES = 64 << 20
CELLS_PER_BYTE = 64  # of `Backend.batch_cells`: a wider device needs more trees at once to be busy
SHARD_ROWS = 4096


class RoundBatch(NamedTuple):
    """Consecutive replayed rounds, as many as fit in memory together."""

    first_round: int
    forest: Forest
    scales: np.ndarray  # SCALED_PARAMS (n_trees,)
    n_rows: np.ndarray  # int64 (n_nodes,): those drawn; 0 in a split
    sums: np.ndarray  # int64 (n_nodes, 2): their fixed-point G and H; 0 in a split
    grouped: GroupedRows  # on the device; the next batch overwrites it


class Replay:
    """Steps through a model's rounds on its training rows.

    `table` is the raw X if its rows line up with those of `data`. Use it inside `backend.active()`.

    Trees with vector leaves were grown on a projection of the gradients. `plan` is then the grower's fit of that one
    output, and `n_turns` is as in `draw_features`.
    """

    def __init__(self, model: Model, data: Dataset, table: Table | None, plan: Plan, backend: Backend) -> None:
        self.model = model
        self.data = data
        self.backend = backend
        self.margins = starting_margins(data.targets, model.forest.intercept, backend, model.adds_intercept)
        self.columns = plan_columns(data, plan, self.margins, backend)
        self.vectors = VectorLeaves(data, plan, self.margins, backend) if plan.has_vector_leaves else None
        self.n_turns = model.forest.leaf_size
        self.plan = plan = self.vectors.projected_plan(self.columns) if self.vectors else plan
        self.tree_params = make_settings(data, self.columns, plan.params, plan.objective)[2]
        self.blocks = list(blocks_as_grown(data, self.columns.folded, backend, table))
        self.targets = WeightedRows(data.targets, backend)
        self.labels = self.targets.labels
        if self.targets.n_columns > plan.n_outputs:  # a tree that serves all columns keeps the rows with unknown labels
            self.labels = backend.xp.zeros_like(self.labels[:1])
        self.write_gradients = plan.objective.bind(data.targets, backend)
        self.max_tree_nodes = int(np.diff(model.forest.offsets).max(initial=1))

    def batches(self) -> Iterator[RoundBatch]:
        """Yield the rounds in order, advancing `margins` as training did."""
        forest = self.model.forest
        xp = self.backend.xp
        n_outputs = self.plan.n_outputs
        step = self._count_rounds()
        as_grown = forest_as_grown(self.model, self.data, self.columns.folded)
        shape = step * n_outputs, self.data.n_rows
        grad_hess = xp.empty((*shape, 2), np.float32)
        leaves, places, rows = (xp.empty(shape, np.int32) for _ in range(3))
        grouped = GroupedRows(leaves, places, rows, terms=xp.empty((*shape, 2), np.int64))
        for first in range(0, forest.n_rounds, step):
            stop = min(first + step, forest.n_rounds)
            part = forest.rounds(first, stop)
            self._find_leaves(as_grown.rounds(first, stop).numbered(), leaves)
            take_gradients = self._take_projections if self.vectors else self._take_gradients
            take_gradients(part, first, leaves, grad_hess)
            yield self._group(part, first, grad_hess, grouped)

    def _count_rounds(self) -> int:
        """Return how many rounds fit in one batch."""
        columns = self.columns
        sparse = self.columns.sparse
        n_bytes = ROW_BYTES * self.data.n_rows + self.max_tree_nodes * (
            NODE_BYTES + WORD_BYTES * (len(columns.bins) // 8)
        )
        n_bytes += WORD_BYTES * len(columns.features) + (0 if sparse is None else 8 * len(sparse.rows))
        n_bytes += self.data.n_rows * len(columns.bins) // 2  # the histograms of large leaves' pieces
        budget = self.backend.available_bytes(4 * max(BATCH_BYTES, self.backend.batch_cells // CELLS_PER_BYTE)) // 4
        return max(min(budget // (n_bytes * self.plan.n_outputs), self.model.forest.n_rounds), 1)

    def _find_leaves(self, forest: Forest, leaves: Array) -> None:
        """Write each row's leaf in each tree, by predicting with each node's index as its value."""
        xp = self.backend.xp
        forest.nodes["value"] = np.arange(len(forest.nodes))
        for rows, block in self.blocks:
            running = xp.zeros((forest.n_trees + 1, len(block)), np.float64)
            self.backend.predict(block, forest, xp.zeros((len(block), 1), np.float64), running[1:])
            leaves[: forest.n_trees, rows] = xp.diff(running, axis=0)

    def _take_gradients(self, forest: Forest, first_round: int, leaves: Array, grad_hess: Array) -> None:
        """Write each round's gradients to `grad_hess`, and then add its trees to the margins."""
        values = self.backend.put(np.ascontiguousarray(forest.nodes["value"]))
        n_outputs = self.plan.n_outputs
        for index in range(forest.n_rounds):
            trees = slice(index * n_outputs, (index + 1) * n_outputs)
            self.write_gradients(self.margins, grad_hess[trees], first_round + index)
            self.backend.each(
                leaf_rows.add_leaf_values, Grid(self.margins.size, cost=1), leaves[trees], values, self.margins
            )

    def _take_projections(self, forest: Forest, first_round: int, leaves: Array, grad_hess: Array) -> None:
        """`_take_gradients` for vector leaves."""
        assert self.vectors is not None
        numbers = self.backend.put(forest.leaf_numbers)
        vectors = self.backend.put(forest.leaf_vectors)
        grid = Grid(*self.margins.shape, cost=1)
        for index in range(forest.n_rounds):
            self.vectors.go_to_round(first_round + index)
            self.write_gradients(self.margins, grad_hess[index : index + 1], first_round + index)
            self.backend.each(
                leaf_rows.add_leaf_vectors, grid, leaves[index], numbers, vectors, *grid.shape, self.margins
            )

    def _group(self, forest: Forest, first_round: int, grad_hess: Array, grouped: GroupedRows) -> RoundBatch:
        """Choose the trees' fixed-point scales, repeat their row sampling, and sort the drawn rows by leaf."""
        backend = self.backend
        xp = self.backend.xp
        targets = self.targets
        n_nodes = len(forest.nodes)
        shard_rows = max(SHARD_ROWS, 8 * self.max_tree_nodes)
        n_shards = ceil_div(targets.n_rows, shard_rows)
        sizes = np.array(
            [(targets.n_rows, shard_rows, n_shards, n_nodes, self.plan.n_outputs, targets.n_columns)],
            leaf_rows.SHARDING,
        )
        longest = min(shard_rows, targets.n_rows)
        grid = Grid(forest.n_trees, n_shards, cost=3 * longest, team_steps=longest)
        exponents = xp.zeros((*grid.shape, 2, N_EXPONENTS), np.int64)
        backend.each(leaf_rows.count_exponents, grid, sizes, grad_hess, targets.weights, exponents)
        scales = self._choose_scales(to_host(exponents.sum(axis=1)), first_round)

        counts = xp.zeros((n_shards, n_nodes), np.int64)
        sums = xp.zeros((n_shards, n_nodes, 2), np.int64)
        backend.each(
            leaf_rows.count_drawn_rows,
            grid,
            sizes,
            scales,
            self.tree_params,
            self.labels,
            grad_hess,
            grouped.leaves,
            counts,
        )
        n_rows = counts.sum(axis=0)
        next_places = xp.ascontiguousarray(xp.cumsum(counts, axis=0) - counts + (xp.cumsum(n_rows) - n_rows))
        backend.each(leaf_rows.group_rows, grid, sizes, scales, targets.weights, grad_hess, next_places, grouped, sums)
        return RoundBatch(first_round, forest, scales, to_host(n_rows), to_host(sums.sum(axis=0)), grouped)

    def _choose_scales(self, exponents: np.ndarray, first_round: int) -> np.ndarray:
        """Return each tree's SCALED_PARAMS, from the counts of its gradients' and Hessians' binary exponents."""
        if exponents[..., NOT_FINITE].any():
            raise FloatingPointError("The model's gradients on these rows are not finite. Is it their model?")
        n_outputs = self.plan.n_outputs
        if self.plan.objective.is_softmax:  # classes share their scales
            exponents = np.repeat(exponents.reshape(-1, n_outputs, 2, N_EXPONENTS).sum(axis=1), n_outputs, axis=0)
        scales = np.zeros(len(exponents), SCALED_PARAMS)
        _write_scales(exponents, scales, self.tree_params)
        return scale_params(scales, self.tree_params, first_round, n_outputs)


def scale_params(scales: np.ndarray, tree_params: np.ndarray, first_round: int, n_outputs: int) -> np.ndarray:
    """Return each tree's SCALED_PARAMS for these `tree_params`, with the fixed-point scales of `scales`."""
    scaled_params = scales.copy()
    _write_scaled_params(scaled_params, tree_params, first_round, n_outputs)
    return scaled_params


@entry
def _write_scales(exponents: np.ndarray, scaled_params: np.ndarray, tree_params: np.ndarray) -> None:
    """Set each tree's fixed-point scales from its histograms of exponents, as the grower did."""
    for tree in range(len(scaled_params)):
        for channel in range(2):
            counts, lowest, highest = exponents[tree, channel], NOT_FINITE, 0
            for exponent in range(1, N_EXPONENTS):
                if counts[exponent]:
                    lowest, highest = min(lowest, exponent), exponent
            set_scale(scaled_params[tree], channel == 1, counts, lowest, highest, tree_params[0])
            if channel == 0 and tree_params[0].draws_by_gradient:
                scaled_params[tree].chance_scale = choose_chance_scale(counts, lowest, highest, tree_params[0])


@entry
def _write_scaled_params(scaled_params: np.ndarray, tree_params: np.ndarray, first_round: int, n_outputs: int) -> None:
    for tree in range(len(scaled_params)):
        set_scaled_params(scaled_params[tree], tree_params[0], first_round + tree // n_outputs, 1.0)
