"""One model in the making, with its grower and its evaluation sets."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gpuboost.arrays import Array
from gpuboost.backends.protocol import Backend
from gpuboost.backends.room import explaining_memory
from gpuboost.data.columns import Columns, make_columns
from gpuboost.data.dataset import Dataset
from gpuboost.data.tables import Table
from gpuboost.model.file import Model, has_finite_sums
from gpuboost.model.forest import Forest, join_forests
from gpuboost.training.evaluation import HeldRows, Watch, starting_margins
from gpuboost.training.jobs import make_batch, make_job
from gpuboost.training.plan import Plan

DIVERGED = "The fit diverged: {} overflowed. Lower learning_rate, raise reg_lambda or move base_score nearer to y."

Curves = dict[str, dict[str, np.ndarray]]  # by set and then by metric


class Start(NamedTuple):
    """A model to continue, and the raw rows if the caller still has them."""

    model: Model
    table: Table | None = None


def plan_columns(data: Dataset, plan: Plan, margins: Array, backend: Backend) -> Columns:
    """The columns of a fit that starts from these margins."""

    def first_pairs() -> Array:
        pairs = backend.xp.empty((*margins.shape, 2), np.float32)
        plan.objective.bind(data.targets, backend)(margins, pairs, 0)
        return pairs

    return make_columns(data, backend, first_pairs, plan.n_outputs, plan.params.cat_smooth, plan.params.random_state)


class Run:
    def __init__(
        self, data: Dataset, plan: Plan, sets: Mapping[str, HeldRows], backend: Backend, start: Start | None = None
    ) -> None:
        params, objective, targets = plan.params, plan.objective, data.targets
        self.base_score = plan.base_score(data, backend) if start is None else start.model.params["base_score"]
        self.intercept = plan.intercept(self.base_score) if start is None else start.model.forest.intercept
        self.n_rounds = 0 if start is None else start.model.forest.n_rounds
        self.data, self.plan, self.first_round = data, plan, self.n_rounds
        margins = starting_margins(targets, self.intercept, backend)
        self.columns = plan_columns(data, plan, margins, backend)
        if start is not None:
            self._resume(start, margins, backend)
        self.job = make_job(data, self.columns, params, objective, margins, backend)
        self.job.controls["adds_in_float32"] = start is not None and start.model.forest.adds_in_float32
        self.take_gradients = objective.bind(targets, backend) if objective.derivatives is None else None
        self.watches = {
            name: Watch(held, data.categories, plan.metrics, self.intercept, backend) for name, held in sets.items()
        }
        if start is not None:
            self.earlier_scores = {name: watch.skip(start.model) for name, watch in self.watches.items()}
        self.parts = [self.columns.assemble([], self.intercept)]
        advice = (
            f"Lower max_depth or max_leaves, which allow {self.job.round_nodes:,} nodes a round, or use fewer rows."
        )
        with explaining_memory(backend, advice):
            self.grower = backend.grower(self.job)

    def _resume(self, start: Start, margins: Array, backend: Backend) -> None:
        if start.model.forest.n_trees:
            self.columns.resume(start.model, self.data, backend, margins, start.table)

    def grow(self, learning_rates: np.ndarray) -> Curves:
        """Add a round for each rate, and return what the metrics were after each."""
        step = 1 if self.take_gradients else self.job.batch_rounds
        batches = [self._grow_batch(learning_rates[at : at + step]) for at in range(0, len(learning_rates), step)]
        forest = self.columns.assemble(batches, self.intercept)
        if not forest.is_finite:
            raise FloatingPointError(DIVERGED.format("a leaf value"))
        self.parts.append(forest)
        return {name: watch.follow(forest) for name, watch in self.watches.items()}

    def forest(self, stop: int) -> Forest:
        """The trees that this run grew before round `stop`."""
        self.parts = [join_forests(self.parts)]
        forest = self.parts[0].rounds(0, stop - self.first_round)
        if not has_finite_sums(forest):
            raise FloatingPointError(DIVERGED.format("a sum of leaf values"))
        return forest

    def _grow_batch(self, learning_rates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.take_gradients:
            self.take_gradients(self.job.margins, self.grower.pairs, self.n_rounds)
        batch = make_batch(self.job, self.columns, self.n_rounds, learning_rates, self.data.feature_weights)
        nodes, roots, diverged = self.grower.run(batch)
        if diverged:
            raise FloatingPointError(DIVERGED.format("a gradient"))
        if not np.isfinite(nodes["value"]).all():  # now, since the next gradients may sort the margins
            raise FloatingPointError(DIVERGED.format("a leaf value"))
        self.n_rounds += len(learning_rates)
        return nodes, roots
