"""Refits the leaves of a round's trees, for an objective such as quantiles whose best leaf value is no Newton step."""

from collections.abc import Callable

import numpy as np

from gpuboost.backends.job import FinishedTrees, Job
from gpuboost.backends.protocol import Backend
from gpuboost.formulas.teams import ONE_BLOCK_STEPS
from gpuboost.formulas.tree_rules import HUGE
from gpuboost.objectives.base import FitLeaves, Leaves
from gpuboost.training.growing.leaf_formulas import add_to_margin, number_leaves, renumber_row, write_values
from gpuboost.utils.arrays import to_host
from gpuboost.utils.grid import Grid

# Up to here, GPU workers all-reduce the sums of every leaf that a round might have, and so need not wait for a count.
BLIND_LEAVES = 1024
ONE_TEAM = Grid(1, team_steps=ONE_BLOCK_STEPS)


class LeafNumbering:
    """Numbers the leaves of a round's trees, alike on every device and worker.

    `number_leaves` describes the attributes `numbers` and `starts`.
    """

    def __init__(self, job: Job, backend: Backend) -> None:
        self.job = job
        self.backend = backend
        self.sizes = backend.xp.empty(job.round_nodes, np.int64)
        self.numbers = backend.xp.zeros(job.round_nodes, np.int64)
        self.starts = backend.xp.empty(job.n_trees + 1, np.int64)
        self.is_counted = backend.xp is np or (job.worker_rows is not None and job.round_leaves > BLIND_LEAVES)

    def __call__(self, trees: FinishedTrees) -> int:
        """Replace the nodes in `trees.leaves` by their numbers, and return a bound on the number of leaves."""
        job = self.job
        each = self.backend.each
        each(number_leaves, ONE_TEAM, trees.nodes, trees.span, job.n_trees, self.sizes, self.numbers, self.starts)
        each(renumber_row, Grid(job.margins.size, cost=1), self.numbers, trees.leaves)
        return max(int(to_host(self.starts)[-1]), 1) if self.is_counted else job.round_leaves


def bind_leaf_stage(
    job: Job, fit_leaves: FitLeaves, max_delta_step: float, backend: Backend
) -> Callable[[FinishedTrees, int], None]:
    """Make the function that refits a round's leaves and adds them to the margins, on the device."""
    numbering = LeafNumbering(job, backend)
    rows = Grid(job.margins.size, cost=1)
    largest_step = float(max_delta_step or HUGE)
    in_float32 = job.tree_params["adds_in_float32"]

    def set_leaves(trees: FinishedTrees, round_index: int) -> None:
        count = numbering(trees)
        steps = fit_leaves(Leaves(trees.leaves, numbering.starts, count), job.margins, round_index)
        bounds = job.columns, largest_step, trees.learning_rate
        backend.each(write_values, ONE_TEAM, trees.nodes, trees.span, numbering.numbers, *bounds, steps)
        backend.each(add_to_margin, rows, trees.span, trees.leaves, steps, in_float32.item(), job.margins)

    return set_leaves
