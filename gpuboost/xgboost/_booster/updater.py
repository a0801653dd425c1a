"""What lives between the calls of `Booster.update`, with the margins of every matrix that it is asked about."""

import abc
import dataclasses
import weakref
from typing import Any

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.data.input.categories import Categories
from gpuboost.data.input.tables import Table
from gpuboost.data.targets import read_targets
from gpuboost.model.model import Model
from gpuboost.training.evaluation import Evaluator, HeldRows
from gpuboost.training.fitting import MEMORY_ADVICE
from gpuboost.trees.forest import Forest, join_forests
from gpuboost.utils.arrays import Array, beside
from gpuboost.utils.errors import explaining_memory
from gpuboost.xgboost._data.features import Labels
from gpuboost.xgboost._data.matrix import DMatrix
from gpuboost.xgboost._settings.metrics import choose_metric, metric_names, reads_queries
from gpuboost.xgboost._settings.parameters import Settings
from gpuboost.xgboost._settings.translation import (
    in_float32,
    read_fields,
)
from gpuboost.xgboost.config import XGBoostError

Gradients = tuple[Array, Array]


def watch(
    matrix: DMatrix, labels: Labels, model: Model, codes: Categories, settings: Settings, backend: Backend, scored: bool
) -> Evaluator:
    """It starts at the model's intercept. Unless `scored`, it has no metrics, and needs no labels."""
    table, has_groups = Table(matrix._aligned(labels, model.n_features), None), len(matrix.get_group()) > 0
    names = metric_names(settings) if scored else []
    fields: dict[str, Any] = {"y": np.zeros(table.n_rows, np.float32), "base_margin": matrix._info.get("base_margin")}
    if names:
        fields = read_fields(matrix, settings, needs_queries=any(reads_queries(name, has_groups) for name in names))
    targets = read_targets(table.n_rows, backend, **fields)
    held = HeldRows(table, targets, None if targets.rows is None else beside(targets.rows, table.location))
    metrics = [choose_metric(name, settings, targets, has_groups) for name in names]
    return Evaluator(held, codes, metrics, model.forest.intercept, backend)


@dataclasses.dataclass
class Follower:
    watch: Evaluator
    info: dict[str, Array]  # the matrix replaces it with each change
    n_parts: int = 0


class Session(abc.ABC):
    """Adds rounds to `start` from one matrix. Rounds here are gpuboost's."""

    def __init__(
        self, matrix: DMatrix, labels: Labels, start: Model, settings: Settings, gradients: Gradients | None
    ) -> None:
        self.matrix, self.info, self.labels, self.settings = matrix, matrix._info, labels, settings
        self.gradients, self.width = gradients, settings["num_parallel_tree"]
        self.backend = settings.backend(matrix._location)
        settings.check_for_training(self.backend, gradients is not None)
        if matrix.num_col() != start.n_features:
            raise XGBoostError(f"The data has {matrix.num_col()} columns, but the booster has {start.n_features}.")
        self.start = self._model = start
        self.n_rounds, self.parts = start.forest.n_rounds, list[Forest]()
        self.codes: Categories = start.categories  # that the parts read
        self._followers = {scored: weakref.WeakKeyDictionary[DMatrix, Follower]() for scored in (False, True)}

    @abc.abstractmethod
    def advance(self, gradients: Gradients | None, n_wanted: int) -> None:
        """Add one of XGBoost's rounds. `n_wanted` of them are to come with these settings."""

    def model(self) -> Model:
        if self._model.forest.n_rounds != self.n_rounds:
            forest = in_float32(join_forests([self.start.forest, *self.parts]))
            self._model = dataclasses.replace(self.start, forest=forest)
        return self._model

    @abc.abstractmethod
    def training_margins(self) -> np.ndarray:
        """Float32 (n_rows, n_outputs). Only with a custom objective."""

    @property
    def is_ahead(self) -> bool:
        """Whether `parts` has rounds that are not handed out yet."""
        return False

    def _fields(self, start: Model) -> dict[str, Any]:
        matrix, settings = self.matrix, self.settings
        if self.gradients is None:
            return read_fields(matrix, settings, needs_queries=settings.objective.startswith("rank:"))
        y = np.zeros((matrix.num_row(), start.forest.n_outputs), np.float32)
        # Whoever makes the gradients also weighs them.
        return {"y": y, "weight": None, "qid": None, "base_margin": matrix._info.get("base_margin")}

    def _give_gradients(self, y: Array, margins: Array) -> Gradients | None:
        return self.gradients

    def serves(self, matrix: DMatrix, is_custom: bool) -> bool:
        return matrix is self.matrix and matrix._info is self.info and is_custom == (self.gradients is not None)

    def scores(self, matrix: DMatrix) -> dict[str, float]:
        index = self.n_rounds - self.start.forest.n_rounds - 1
        return {name: curve[index] for name, curve in self.follow(matrix, scored=True).curves.items()}

    def follow(self, matrix: DMatrix, scored: bool) -> Evaluator:
        """The matrix's margins after all rounds that are grown. Only the new trees are walked."""
        follower = self._followers[scored].get(matrix)
        is_known = follower is not None and matrix._info is follower.info
        if follower is not None and is_known and follower.n_parts == len(self.parts):
            return follower.watch
        with self.backend.active(), explaining_memory(self.backend, MEMORY_ADVICE):
            if follower is None or not is_known:
                found = watch(matrix, self.labels, self.start, self.codes, self.settings, self.backend, scored)
                if self.start.forest.n_trees:
                    found.add_model(self.start)
                follower = self._followers[scored][matrix] = Follower(found, matrix._info)
            if new := self.parts[follower.n_parts :]:
                follower.watch.add_rounds(new[0] if len(new) == 1 else in_float32(join_forests(new)))
            follower.n_parts = len(self.parts)
        return follower.watch


def check_outputs(model: Model, n_outputs: int) -> None:
    if (own := model.forest.n_outputs) != n_outputs:
        raise XGBoostError(f"The booster has {own} outputs, but these labels make {n_outputs}.")
