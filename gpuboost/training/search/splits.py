"""Divides a Dataset into the rows that trial fits train on and those that score them."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpuboost.backends.protocol import Backend
from gpuboost.data.dataset import Dataset
from gpuboost.metrics import Metric
from gpuboost.training import defaults
from gpuboost.training.evaluation import HeldRows
from gpuboost.training.holdout.folds import split_by_mask, split_off, thin_out
from gpuboost.training.holdout.repeated_folds import repeated_folds
from gpuboost.training.holdout.units import find_units
from gpuboost.training.plan import Plan
from gpuboost.utils.arrays import Array

ENOUGH_HELD_ROWS = 2500  # a table that holds out fewer is split in more ways, up to full cross-validation
MAX_SEARCHED_ROWS = 10_000_000  # a split copies its rows


class Split(NamedTuple):
    """Rows to train on, and other rows to score."""

    kept: Dataset
    held: HeldRows


class ScoredSplits:
    """Fixed splits, with a metric bound to each one's held-out rows. Its methods are collective.

    A *loss* is the metric's score times `sign`, so lower is better whatever the metric.
    """

    def __init__(self, splits: Sequence[Split], metric: Metric, backend: Backend) -> None:
        self.splits = splits
        self.metric = metric
        self.backend = backend
        self.sign = -1 if metric.higher_is_better else 1
        self._scorers = [metric.bind(held.targets, backend) for _, held in splits]

    def split_loss(self, index: int, margins: Array) -> float:
        """Return the loss of one split's held-out margins, of shape (n_outputs, n_rows)."""
        return self.sign * float(self._scorers[index](self.backend.xp.ascontiguousarray(margins)[None])[0])

    def mean_loss(self, margins: Iterable[Array]) -> float:
        """Return the mean of `split_loss`, given the margins of each split."""
        return math.fsum(itertools.starmap(self.split_loss, enumerate(margins))) / len(self.splits)


def search_splits(data: Dataset, plan: Plan, backend: Backend, thoroughness: int = 1) -> list[Split]:
    """Return the splits that choose a recipe, or none if the rows are too few. Collective.

    `thoroughness` multiplies the number of held-out rows that count as enough.
    """
    if data.n_total >= defaults.SMALL_TABLE_ROWS:
        return usable_splits(data, plan, plan.metrics[0], backend, thoroughness)
    if plan.params.validation_rows == "last":  # one hold-out of so few rows would be mostly noise
        return []
    splits = [split_by_mask(data, plan, is_held) for is_held in repeated_folds(data, plan)]
    return _keep_usable(splits, plan, plan.metrics[0], backend)


def usable_splits(data: Dataset, plan: Plan, metric: Metric, backend: Backend, thoroughness: int = 1) -> list[Split]:
    """Split the rows in as many ways as it takes to hold out enough of them. Collective."""
    if data.n_total > MAX_SEARCHED_ROWS:
        is_chosen = plan.params.validation_fraction == defaults.held_fraction(data)
        data = thin_out(data, MAX_SEARCHED_ROWS / data.n_total)
        plan = plan.changed(validation_fraction=defaults.held_fraction(data)) if is_chosen else plan
    fraction = plan.params.validation_fraction
    units = find_units(data)
    # The rows of a query or a group each add some evidence, but copies add none.
    is_declared = data.targets.query_starts is not None or data.targets.group_keys is not None
    n_held = fraction * (data.n_total if is_declared else units.n_total)
    n_splits = min(math.ceil(thoroughness * ENOUGH_HELD_ROWS / n_held), int(1 / fraction))
    turns = range(1 if plan.params.validation_rows == "last" else n_splits)
    return _keep_usable([split_off(data, plan, turn, units) for turn in turns], plan, metric, backend)


def _keep_usable(
    splits: list[tuple[Dataset, HeldRows] | None], plan: Plan, metric: Metric, backend: Backend
) -> list[Split]:
    """Return the splits that can be trained on and scored. Collective.

    A part may lack what the whole has, such as an event. The user did not ask for the split, so that is no error.
    """
    usable = []
    for kept, held in filter(None, splits):
        try:
            plan.objective.check_labels(kept.targets)
            plan.objective.count_outputs(kept.targets, plan.params.num_class)
            metric.bind(held.targets, backend)
        except ValueError:
            continue
        usable.append(Split(kept, held))
    return usable
