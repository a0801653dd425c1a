"""The stage that replaces a round's Newton steps with leaf values that the objective finds itself."""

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

BLIND_LEAVES = 1024  # up to here, GPU workers sum for all the leaves that a round might have, and wait for no count


def bind_leaf_stage(
    job: Job, fit_leaves: FitLeaves, max_delta_step: float, backend: Backend
) -> Callable[[FinishedTrees, int], None]:
    """A function that sets the values of a round's trees, and adds them to the margins. It runs on the device."""
    sizes, numbers = backend.xp.empty(job.round_nodes, np.int64), backend.xp.zeros(job.round_nodes, np.int64)
    starts = backend.xp.empty(job.n_trees + 1, np.int64)
    one_team, rows = Grid(1, team_steps=ONE_BLOCK_STEPS), Grid(job.margins.size, cost=1)
    largest_step, in_float32 = float(max_delta_step or HUGE), job.tree_params["adds_in_float32"]
    is_counted = backend.xp is np or (job.worker_rows is not None and job.round_leaves > BLIND_LEAVES)

    def set_leaves(trees: FinishedTrees, round_index: int) -> None:
        backend.each(number_leaves, one_team, trees.nodes, trees.span, job.n_trees, sizes, numbers, starts)
        backend.each(renumber_row, rows, numbers, trees.leaves)
        count = max(int(to_host(starts)[-1]), 1) if is_counted else job.round_leaves
        steps = fit_leaves(Leaves(trees.leaves, starts, count), job.margins, round_index)
        bounds = job.columns, largest_step, trees.learning_rate
        backend.each(write_values, one_team, trees.nodes, trees.span, numbers, *bounds, steps)
        backend.each(add_to_margin, rows, trees.span, trees.leaves, steps, in_float32.item(), job.margins)

    return set_leaves
