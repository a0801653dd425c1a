"""Quantile regression with the pinball loss. The absolute error is its special case, the median."""

import math

import numpy as np

from gpuboost.backends.job import WriteGradients
from gpuboost.backends.protocol import Backend
from gpuboost.data.targets import Targets
from gpuboost.data.weighted_rows import WeightedRows, put_floats
from gpuboost.objectives.base import FitLeaves, Leaves, Objective, Score, as_score, require_one_column
from gpuboost.objectives.formulas import quantiles
from gpuboost.objectives.formulas.links import sort_outputs
from gpuboost.utils.arrays import Array, ceil_div
from gpuboost.utils.grid import Grid

WEIGHT_BITS = 51  # of the sum of all weights, so that float64 holds any part of it
CELLS_PER_ROW = 2
FEW_CELLS = 1 << 14
MAX_SHARDS = 16  # copies of the sums, which keep a CPU's threads apart and spread a GPU's atomics


class Quantiles(Objective):
    """The pinball loss. `settings` holds the alphas: one for all columns of labels, or several for one column."""

    has_quantile_leaves = True

    @property
    def repeats_launches(self) -> bool:
        return True

    def count_outputs(self, targets: Targets, num_class: int | None) -> int:
        if len(self.settings) > 1:
            require_one_column("A quantile_alpha of several values", targets)
        return len(self.settings) * super().count_outputs(targets, num_class)

    def best_constant(self, targets: Targets, n_outputs: int, backend: Backend) -> Score:
        return as_score(
            [value for column in targets.on(backend).columns() for value in column.global_quantiles(self.settings)]
        )

    def bind(self, targets: Targets, backend: Backend) -> WriteGradients:
        rows = WeightedRows(targets, backend)
        alphas = put_floats(self.settings * targets.n_columns, backend)

        def write_gradients(margins: Array, grad_hess: Array, round_index: int) -> None:
            arguments = rows.labels, rows.n_columns, margins, rows.n_rows, alphas, grad_hess
            backend.each(quantiles.quantile_gradients, Grid(*margins.shape, cost=1), *arguments)

        return write_gradients

    def bind_leaves(self, targets: Targets, backend: Backend) -> FitLeaves | None:
        return LeafQuantiles(targets, self.settings * targets.n_columns, backend)

    @property
    def predicts_margins(self) -> bool:
        return len(self.settings) == 1

    def transform_trace(self, trace: Array, backend: Backend) -> None:
        """Sort each row's quantiles. That uncrosses them, and never raises their summed loss."""
        n_lines, n_outputs, n_rows = trace.shape
        order = backend.put(np.argsort(self.settings, kind="stable"))
        if n_outputs != len(self.settings):
            raise ValueError(f"The model has {n_outputs} outputs, but quantile_alpha has {len(self.settings)} values.")
        backend.each(sort_outputs, Grid(n_lines, n_rows, cost=n_outputs), trace, n_outputs, n_rows, order)


class LeafQuantiles:
    """Finds the weighted quantile of the residuals in each leaf, by radix selection.

    `gpuboost.objectives.formulas.quantiles` describes the method. The constructor and each call are collective.
    """

    def __init__(self, targets: Targets, alphas: tuple[float, ...], backend: Backend) -> None:
        xp = backend.xp
        self.backend = backend
        self.rows = WeightedRows(targets, backend)
        self.alphas = put_floats(alphas, backend)
        self.n_total = targets.n_total
        self.entries = xp.empty((len(alphas), len(targets)), np.int64)
        self.weights, self.weight_stride = xp.ones(1, np.int64), 0  # with a stride of 0, every row reads this weight
        if targets.weights is not None:
            total_bits = math.frexp(targets.global_mean_weight() * targets.weight_scale * targets.n_total)[1]
            scaled = self.rows.weights.astype(np.float64) * 2.0 ** (WEIGHT_BITS - total_bits)
            self.weights = xp.maximum(xp.rint(scaled), 1).astype(np.int64)
            self.weight_stride = 1

    def __call__(self, leaves: Leaves, margins: Array, round_index: int) -> Array:
        """Return each leaf's step, as float64 of shape (leaves.max_count,)."""
        rows = self.rows
        each = self.backend.each
        xp = self.backend.xp
        residuals = rows.labels, rows.n_columns, margins, rows.n_rows
        each(quantiles.write_entry, Grid(*margins.shape, cost=1), *residuals, leaves.of_rows, self.entries)

        # Shorter digits take more passes over the rows, and far less memory for each leaf.
        digit_bits = 8 if (leaves.max_count << 8) <= max(CELLS_PER_ROW * len(margins) * self.n_total, FEW_CELLS) else 4
        n_cells = leaves.max_count << digit_bits
        by_leaf = Grid(leaves.max_count, cost=1 << digit_bits)
        n_shards = min(max(margins.size // max(4 * n_cells, FEW_CELLS), 1), MAX_SHARDS)
        shard_rows = ceil_div(rows.n_rows, n_shards)
        by_shard = Grid(len(margins), n_shards, cost=2 * shard_rows, team_steps=shard_rows)
        part_cells = quantiles.MERGED_CELLS
        by_part = Grid(ceil_div(n_cells, part_cells), cost=n_shards * part_cells // 4, team_steps=part_cells)
        shard_sums = xp.zeros(n_shards * n_cells, np.int64)
        sums = shard_sums[:n_cells]
        found = xp.empty(leaves.max_count, np.int64)
        remaining = xp.empty(leaves.max_count, np.int64)
        weighed = quantiles.WeightedEntries(self.entries, self.weights), rows.n_rows, shard_rows, self.weight_stride

        for shift in reversed(range(0, quantiles.KEY_BITS, digit_bits)):
            each(quantiles.weigh_digits, by_shard, *weighed, found, shift, digit_bits, n_cells, shard_sums)
            if n_shards > 1:
                each(quantiles.merge_shards, by_part, shard_sums, n_shards, n_cells)
            rows.row_layout.allreduce_in_place(sums)
            if shift + digit_bits == quantiles.KEY_BITS:
                goals = leaves.starts, self.alphas, len(margins)
                each(quantiles.start_selection, by_leaf, sums, digit_bits, *goals, found, remaining)
            each(quantiles.pick_digit, by_leaf, sums, digit_bits, found, remaining)
        steps = xp.empty(leaves.max_count, np.float64)
        each(quantiles.read_quantile, leaves.max_count, found, remaining, steps)
        return steps
