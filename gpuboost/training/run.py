"""One model in the making, with its tree grower and its evaluation sets."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gpuboost.backends.job import Batch, Grown
from gpuboost.backends.protocol import Backend
from gpuboost.data.dataset import Dataset
from gpuboost.data.input.tables import Table
from gpuboost.model.file import has_finite_sums
from gpuboost.model.model import Model
from gpuboost.training.evaluation import Evaluator, HeldRows, starting_margins
from gpuboost.training.growing.columns import Columns, make_columns
from gpuboost.training.growing.jobs import make_batch, make_job
from gpuboost.training.growing.pilot import pilot_margins
from gpuboost.training.growing.vector_leaves import VectorLeaves
from gpuboost.training.plan import Plan
from gpuboost.trees.forest import Forest, join_forests
from gpuboost.utils.arrays import Array
from gpuboost.utils.errors import explaining_memory

DIVERGED = "The fit diverged: {} overflowed. Lower learning_rate, raise reg_lambda or move base_score nearer to y."

Curves = dict[str, dict[str, np.ndarray]]  # by set and then by metric


class Start(NamedTuple):
    """A model to continue, and the raw rows if the caller still has them."""

    model: Model
    table: Table | None = None


def plan_columns(data: Dataset, plan: Plan, margins: Array, backend: Backend) -> Columns:
    """Make the columns of a fit that starts from `margins`, of shape (n_outputs, n_rows). Collective.

    Of the plan, they depend on the objective, `cat_smooth`, `random_state` and the split options, but on no recipe.
    """

    def take_gradients(columns: Columns | None) -> Array:
        reached = margins if columns is None else pilot_margins(data, columns, plan.objective, margins, backend)
        grad_hess = backend.xp.empty((*margins.shape, 2), np.float32)
        plan.objective.bind(data.targets, backend)(reached, grad_hess, 0)
        return grad_hess

    return make_columns(data, backend, take_gradients, plan.params, plan.options)


class Run(abc.ABC):
    """The state of one model in the making. A fit has one run, and cross-validation one for each fold.

    Making one, and growing it, are collective, and need the backend to be active.

    Parameters
    ----------
    data : Dataset
        The rows to train on.
    plan : Plan
    sets : mapping of HeldRows by name
        The evaluation sets.
    backend : Backend
    earlier : Model, optional
        A model to continue.

    Attributes
    ----------
    first_round, n_rounds : int
        The model's number of rounds when the run began, and now.
    batch_rounds : int
        The most rounds to grow at once, so that Python gets its turn in between.
    parts : list of Forest
        The trees that this run has grown, in batches.
    evaluators : dict of Evaluator by name
    earlier_scores : dict of dicts of float
        Only with `earlier`: that model's scores, by evaluation set and then by metric.
    """

    batch_rounds: int
    parts: list[Forest]

    def __init__(
        self, data: Dataset, plan: Plan, sets: Mapping[str, HeldRows], backend: Backend, earlier: Model | None = None
    ) -> None:
        self.data = data
        self.plan = plan
        self.backend = backend
        if earlier is None:
            self.base_score = plan.base_score(data, backend)
            self.intercept = plan.intercept(self.base_score, data, backend)
            self.first_round = 0
        else:
            self.base_score = earlier.params["base_score"]
            self.intercept = earlier.forest.intercept
            self.first_round = earlier.forest.n_rounds
        self.n_rounds = self.first_round
        self.adds_intercept = self.base_score is None
        self.evaluators = {
            name: Evaluator(held, data.schema, plan.metrics, self.intercept, backend, self.adds_intercept)
            for name, held in sets.items()
        }
        if earlier is not None:
            self.earlier_scores = {name: evaluator.add_model(earlier) for name, evaluator in self.evaluators.items()}

    @abc.abstractmethod
    def start_growing(self, learning_rates: np.ndarray) -> Callable[[], Forest]:
        """Start a round for each rate, and return a function that waits for the new trees and adds them to the run."""

    def grow(self, learning_rates: np.ndarray) -> Curves:
        """Add a round for each rate, and return what the metrics were after each."""
        return grow_together([self], learning_rates)[0]

    def forest(self, stop: int) -> Forest:
        """Return the trees that this run grew before round `stop`."""
        self.parts = [join_forests(self.parts)]
        forest = self.parts[0].rounds(0, stop - self.first_round)
        if not has_finite_sums(forest):
            raise FloatingPointError(DIVERGED.format("a sum of leaf values"))
        return forest

    def latest_rounds(self, start: int, stop: int) -> Forest:
        """Return the trees of rounds `start` to `stop`, at a cost that does not grow with the rounds before them."""
        pieces = []
        first = self.n_rounds
        for part in reversed(self.parts):
            first -= part.n_rounds
            if first <= stop:
                pieces.append(part.rounds(max(start - first, 0), stop - first))
            if first <= start:
                break
        return join_forests(pieces[::-1])


class BoostingRun(Run):
    """A run whose trees come from one grower. Its other parameters and attributes are those of `Run`.

    Parameters
    ----------
    start : Start, optional
        A model to continue.
    columns : Columns, optional
        The result of `plan_columns`, if an earlier run already has it.

    Attributes
    ----------
    vectors : VectorLeaves or None
        Set if the trees have vector leaves.
    """

    def __init__(
        self,
        data: Dataset,
        plan: Plan,
        sets: Mapping[str, HeldRows],
        backend: Backend,
        start: Start | None = None,
        columns: Columns | None = None,
    ) -> None:
        super().__init__(data, plan, sets, backend, None if start is None else start.model)
        margins = starting_margins(data.targets, self.intercept, backend, self.adds_intercept)
        self.columns = columns or plan_columns(data, plan, margins, backend)
        self.vectors = VectorLeaves(data, plan, margins, backend) if plan.has_vector_leaves else None
        if start is not None and start.model.forest.n_trees:
            self.columns.resume(start.model, data, backend, margins, start.table)
        adds_in_float32 = start is not None and start.model.forest.adds_in_float32
        if self.vectors is None:
            self.job = make_job(data, self.columns, plan.params, plan.objective, margins, backend, adds_in_float32)
        else:
            self.job = self.vectors.make_job(self.columns, self.first_round, adds_in_float32)
        self.batch_rounds = self.job.batch_rounds
        self.parts = [self._assemble([])]
        advice = (
            f"Lower max_depth or max_leaves, which allow {self.job.round_nodes:,} nodes a round, or use fewer rows."
        )
        with explaining_memory(backend, advice):
            self.grower = backend.grower(self.job)

    def start_growing(self, learning_rates: np.ndarray) -> Callable[[], Forest]:
        n_turns = self.plan.n_outputs if self.vectors else 1
        weights = self.plan.options.feature_weights
        rates = learning_rates * self.plan.objective.margin_scale
        batch = make_batch(self.job, self.columns, self.n_rounds, rates, weights, n_turns)
        return functools.partial(self._collect, batch, self._start(batch))

    def _start(self, batch: Batch) -> Callable[[], Grown]:
        batch = batch.rounds(0, self.job.batch_rounds)
        return self.vectors.start(self.grower, batch) if self.vectors else self.grower.start(batch)

    def _assemble(self, results: Sequence[Grown]) -> Forest:
        if self.vectors:
            return self.vectors.assemble(self.columns, results, self.intercept)
        return self.columns.assemble([(grown.nodes, grown.roots) for grown in results], self.intercept)

    def _collect(self, batch: Batch, wait_for_trees: Callable[[], Grown]) -> Forest:
        """Wait for a batch's trees and add them to the run. A grower may stop short, and then gets the rest again."""
        results = [_checked(wait_for_trees())]
        while (batch := batch.rounds(len(results[-1].roots))).n_rounds:
            results.append(_checked(self._start(batch)()))
        forest = self._assemble(results)
        if not forest.is_finite:
            raise FloatingPointError(DIVERGED.format("a leaf value"))
        self.parts.append(forest)
        self.n_rounds += forest.n_rounds
        return dataclasses.replace(forest)  # the run's own should not keep what backends derive for evaluation


def grow_together(runs: Sequence[Run], learning_rates: np.ndarray) -> list[Curves]:
    """Do `Run.grow` for several runs on one backend. Collective.

    The host waits once for each run's trees, while a GPU goes on with the next run's, and once for all the scores.
    """
    scores = []
    started = [run.start_growing(learning_rates) for run in runs]
    for run, wait_for_trees in zip(runs, started, strict=True):
        forest = wait_for_trees()
        scores.append({name: evaluator.start_adding_rounds(forest) for name, evaluator in run.evaluators.items()})
    runs[0].backend.wait()
    return [{name: read_scores() for name, read_scores in by_set.items()} for by_set in scores]


def _checked(grown: Grown) -> Grown:
    """Return a grower's result, or raise an error if the fit has diverged."""
    if grown.diverged:
        raise FloatingPointError(DIVERGED.format("a gradient"))
    if not np.isfinite(grown.nodes["value"]).all():  # now, since the next gradients may sort the margins
        raise FloatingPointError(DIVERGED.format("a leaf value"))
    return grown
