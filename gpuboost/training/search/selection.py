"""Judges derived features: which candidates are worth a trial, and which ones held-out rows support."""

from collections.abc import Hashable, Sequence

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.sparse_matrix import SparseMatrix, take_columns
from gpuboost.comm.row_layout import RowLayout
from gpuboost.data.dataset import Dataset
from gpuboost.data.derived.datasets import with_derived
from gpuboost.data.derived.widening import widen
from gpuboost.data.input.tables import Table
from gpuboost.training.evaluation import Evaluator, HeldRows, held_rows
from gpuboost.training.holdout.folds import thin_out
from gpuboost.training.plan import Plan
from gpuboost.training.run import BoostingRun
from gpuboost.training.search.candidates import Candidates
from gpuboost.training.search.trials import Trial, Trials
from gpuboost.trees.forest import Forest, join_forests
from gpuboost.utils.arrays import device_of, namespace

MAX_SCREENED_ROWS = 50_000
SCREENED_FEATURES = 12
FIRST_FIT = {"max_depth": 5, "learning_rate": 0.2, "n_estimators": 50}
SECOND_FIT = {"max_depth": 3, "learning_rate": 0.15, "n_estimators": 40}


def total_gains(parts: Sequence[Forest], n_features: int) -> np.ndarray:
    """Return the sum of the gains of each feature's splits."""
    nodes = np.concatenate([part.nodes[part.nodes["left"] >= 0] for part in parts])
    return np.bincount(nodes["feature"], nodes["gain"], n_features)


def screen(candidates: Candidates, data: Dataset, plan: Plan, backend: Backend) -> Candidates:
    """Return the few candidates that best explain what a quick fit on the user's own columns leaves. Collective.

    Ranked by their gain on the labels themselves, the best would mostly restate the strongest columns.
    """
    if data.n_total > MAX_SCREENED_ROWS:
        data = thin_out(data, MAX_SCREENED_ROWS / data.n_total)
    plan = plan.changed(max_leaves=0, grow_policy="depthwise", n_thresholds=0)
    run, forest = _fit(data, plan.changed(**FIRST_FIT), backend)
    evaluator = Evaluator(held_rows(data, None), data.schema, [], run.intercept, backend, run.adds_intercept)
    evaluator.add_trees(forest)
    wide = with_derived(data, list(candidates.values()))
    wide.targets = data.targets.with_base_margin(data.backend().put(backend.xp.ascontiguousarray(evaluator.margins.T)))
    gains = total_gains([_fit(wide, plan.changed(**SECOND_FIT), backend)[1]], wide.n_features)[data.n_features :]
    keys = list(candidates)
    best = np.argsort(-gains, kind="stable")[:SCREENED_FEATURES]
    return {keys[index]: candidates[keys[index]] for index in best if gains[index] > 0}


def _fit(data: Dataset, plan: Plan, backend: Backend) -> tuple[BoostingRun, Forest]:
    run = BoostingRun(data, plan, {}, backend)
    return run, run.start_growing(np.full(plan.params.n_estimators, plan.params.learning_rate))()


def measure_support(trials: Trials, trial: Trial, proposed: Sequence[Candidates]) -> dict[Hashable, float]:
    """Return how much the held-out loss rises when each candidate's values are shuffled. Collective.

    This is permutation importance, summed over the splits. `proposed` has the last features of each split's Dataset.
    """
    support: dict[Hashable, float] = {}
    for index, ((kept, held), candidates) in enumerate(zip(trials.splits, proposed, strict=True)):
        forest = join_forests(trial.forests[index])
        table = widen(held.table, kept.schema)
        before = trials.split_loss(index, trial.margins[index].T)
        for feature, key in enumerate(candidates, kept.n_features - len(candidates)):
            shuffled = HeldRows(_shuffle(table, feature, held.targets.row_layout), held.targets)
            adds_intercept = trial.plan.params.base_score is None
            evaluator = Evaluator(shuffled, kept.schema, [], forest.intercept, trials.backend, adds_intercept)
            evaluator.add_trees(forest)
            after = trials.split_loss(index, (evaluator.margins * trial.margin_scale).T)
            support[key] = support.get(key, 0.0) + (after - before)
    return support


def _shuffle(table: Table, feature: int, row_layout: RowLayout) -> Table:
    """Return a copy in which each row has one feature's value from the row half the table away. Collective."""
    values = table.values
    with device_of(table.location):
        xp = namespace(table.location)
        is_sparse = isinstance(values, SparseMatrix)
        column = take_columns(values, xp.asarray(np.array([feature])))[:, 0] if is_sparse else values[:, feature]
        everyone = row_layout.allgather_rows(column)
        moved = everyone[(row_layout.ids(len(column), xp) + len(everyone) // 2) % len(everyone)]
        if is_sparse:
            return Table(values.with_columns([feature], moved[None]), table.names, table.categories)
        values = values.copy()
        values[:, feature] = moved
    return Table(values, table.names, table.categories)
