"""The base of the updaters, which add rounds to a booster, and their prediction cache."""

import abc
import dataclasses
import weakref
from typing import Any

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.data.input.categories import Categories
from gpuboost.data.input.schema import Schema
from gpuboost.data.input.tables import Table
from gpuboost.data.targets import read_targets
from gpuboost.model.model import Model
from gpuboost.training.evaluation import Evaluator, HeldRows
from gpuboost.training.fitting import MEMORY_ADVICE
from gpuboost.trees.forest import Forest, join_forests
from gpuboost.utils.arrays import Array, beside, to_host
from gpuboost.utils.errors import explaining_memory
from gpuboost.xgboost._data.features import CategoryLists
from gpuboost.xgboost._data.matrix import DMatrix
from gpuboost.xgboost._settings.metrics import choose_metric, metric_names, reads_queries
from gpuboost.xgboost._settings.parameters import Settings
from gpuboost.xgboost._settings.translation import (
    in_float32,
    read_fields,
)
from gpuboost.xgboost.config import XGBoostError

Gradients = tuple[Array, Array]


def make_evaluator(
    matrix: DMatrix,
    categories: CategoryLists,
    model: Model,
    codes: Categories,
    settings: Settings,
    backend: Backend,
    scored: bool,
) -> Evaluator:
    """Return an evaluator of a matrix that starts at the model's intercept, before any tree.

    Unless `scored`, it has no metrics and needs no labels.
    """
    table = Table(matrix._aligned(categories, model.n_features), None)
    has_groups = len(matrix.get_group()) > 0
    names = metric_names(settings) if scored else []
    fields: dict[str, Any] = {"y": np.zeros(table.n_rows, np.float32), "base_margin": matrix._info.get("base_margin")}
    if names:
        fields = read_fields(matrix, settings, needs_queries=any(reads_queries(name, has_groups) for name in names))
    targets = read_targets(table.n_rows, backend, **fields)
    held = HeldRows(table, targets, None if targets.rows is None else beside(targets.rows, table.location))
    metrics = [choose_metric(name, settings, targets, has_groups) for name in names]
    return Evaluator(held, Schema(None, codes), metrics, model.forest.intercept, backend)


def score_model(model: Model, matrix: DMatrix, categories: CategoryLists, settings: Settings) -> dict[str, float]:
    """Score a whole model on a matrix by each built-in metric."""
    backend = settings.backend(matrix._location)
    with backend.active():
        evaluator = make_evaluator(matrix, categories, model, model.categories, settings, backend, scored=True)
        return evaluator.add_model(model)


@dataclasses.dataclass
class CacheEntry:
    """One matrix in an updater's prediction cache."""

    evaluator: Evaluator
    info: dict[str, Array]  # the matrix replaces this dict with each change, which makes the entry stale
    n_forests: int = 0  # how many of the updater's forests the margins include


class Updater(abc.ABC):
    """Adds rounds to the model `start` from one matrix, and lives from one call of `Booster.update` to the next.

    It caches the margins of every matrix that it is asked about. `n_rounds` counts the native model's rounds, of which
    `n_parallel` make one of XGBoost's.
    """

    def __init__(
        self, matrix: DMatrix, categories: CategoryLists, start: Model, settings: Settings, gradients: Gradients | None
    ) -> None:
        self.matrix = matrix
        self.info = matrix._info
        self.categories = categories
        self.settings = settings
        self.gradients = gradients  # the current round's, if the caller supplies them
        self.n_parallel = settings.n_parallel
        self.backend = settings.backend(matrix._location)
        settings.check_for_training(self.backend, gradients is not None)
        if matrix.num_col() != start.n_features:
            raise XGBoostError(f"The data has {matrix.num_col()} columns, but the booster has {start.n_features}.")
        self.start = self._model = start
        self.n_rounds = start.forest.n_rounds
        self.forests: list[Forest] = []  # the new trees, in the batches in which they were made
        self.codes: Categories = start.categories  # the codes that their splits read
        self._prediction_cache = {scored: weakref.WeakKeyDictionary[DMatrix, CacheEntry]() for scored in (False, True)}

    @abc.abstractmethod
    def add_round(self, gradients: Gradients | None, n_expected: int) -> None:
        """Add one of XGBoost's rounds. `n_expected` of them are likely to come with these settings."""

    def model(self) -> Model:
        """Return the model with the rounds added so far."""
        if self._model.forest.n_rounds != self.n_rounds:
            forest = in_float32(join_forests([self.start.forest, *self.forests]))
            self._model = dataclasses.replace(self.start, forest=forest)
        return self._model

    @abc.abstractmethod
    def training_margins(self) -> np.ndarray:
        """Return the training rows' margins for a custom objective, as float32 of shape (n_rows, n_outputs)."""

    @property
    def is_ahead(self) -> bool:
        """Whether `forests` has rounds that `add_round` has not been asked for yet."""
        return False

    def _fields(self, start: Model) -> dict[str, Any]:
        """Return the training rows' y, weight, qid and base_margin, as a Dataset takes them."""
        matrix = self.matrix
        settings = self.settings
        if self.gradients is None:
            return read_fields(matrix, settings, needs_queries=settings.objective.startswith("rank:"))
        y = np.zeros((matrix.num_row(), start.forest.n_outputs), np.float32)
        # Whoever makes the gradients also weighs them.
        return {"y": y, "weight": None, "qid": None, "base_margin": matrix._info.get("base_margin")}

    def _give_gradients(self, y: Array, margins: Array) -> Gradients | None:
        """Act as the native custom objective, by returning the gradients that the caller supplied."""
        return self.gradients

    def can_continue(self, matrix: DMatrix, is_custom: bool) -> bool:
        """Return whether the next round has the same unchanged matrix and the same source of gradients."""
        return matrix is self.matrix and matrix._info is self.info and is_custom == (self.gradients is not None)

    def scores(self, matrix: DMatrix) -> dict[str, float]:
        """Return each built-in metric's score on a matrix after the current round."""
        index = self.n_rounds - self.start.forest.n_rounds - 1
        return {name: curve[index] for name, curve in self._evaluator(matrix, scored=True).curves.items()}

    def margins(self, matrix: DMatrix) -> np.ndarray:
        """Return a matrix's float64 margins on the host. They may be the cache's own, so they must not be changed."""
        margins = self._evaluator(matrix, scored=False).margins
        with self.backend.active():
            return to_host(margins)

    def _evaluator(self, matrix: DMatrix, scored: bool) -> Evaluator:
        """Return the matrix's cached evaluator, after walking the trees that it has not seen yet."""
        cache = self._prediction_cache[scored]
        entry = cache.get(matrix)
        if entry is not None and entry.info is not matrix._info:
            entry = None
        if entry is not None and entry.n_forests == len(self.forests):
            return entry.evaluator
        with self.backend.active(), explaining_memory(self.backend, MEMORY_ADVICE):
            if entry is None:
                evaluator = make_evaluator(
                    matrix, self.categories, self.start, self.codes, self.settings, self.backend, scored
                )
                if self.start.forest.n_trees:
                    evaluator.add_model(self.start)
                entry = cache[matrix] = CacheEntry(evaluator, matrix._info)
            if new := self.forests[entry.n_forests :]:
                entry.evaluator.add_rounds(new[0] if len(new) == 1 else in_float32(join_forests(new)))
            entry.n_forests = len(self.forests)
        return entry.evaluator


def check_outputs(model: Model, n_outputs: int) -> None:
    if (n_fitted := model.forest.n_outputs) != n_outputs:
        raise XGBoostError(f"The booster has {n_fitted} outputs, but these labels make {n_outputs}.")
