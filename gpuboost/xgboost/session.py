"""A `Run` that lives between the calls of `Booster.update`, with the margins of every matrix that it is asked about."""

import dataclasses
import weakref
from typing import Any

import numpy as np

from gpuboost.arrays import Array, to_host
from gpuboost.backends.protocol import Backend
from gpuboost.backends.room import explaining_memory
from gpuboost.data.categories import Categories
from gpuboost.data.dataset import Dataset
from gpuboost.data.tables import Table, beside
from gpuboost.data.targets import read_targets
from gpuboost.model.extension import extend_model
from gpuboost.model.file import Model
from gpuboost.model.forest import Forest, join_forests
from gpuboost.params import check_params
from gpuboost.training.evaluation import HeldRows, Watch
from gpuboost.training.fitting import MEMORY_ADVICE
from gpuboost.training.plan import Plan, make_plan
from gpuboost.training.run import Run, Start
from gpuboost.xgboost.config import XGBoostError
from gpuboost.xgboost.features import Labels
from gpuboost.xgboost.losses import FOREIGN
from gpuboost.xgboost.matrix import DMatrix
from gpuboost.xgboost.metrics import choose_metric, metric_names, reads_queries
from gpuboost.xgboost.objectives import (
    Parallel,
    adapt,
    blank_model,
    estimate_base_score,
    in_float32,
    read_fields,
    restate,
)
from gpuboost.xgboost.parameters import DEFAULTS, Settings

Gradients = tuple[Array, Array]


def watch(
    matrix: DMatrix, labels: Labels, model: Model, codes: Categories, settings: Settings, backend: Backend, scored: bool
) -> Watch:
    """It starts at the model's intercept. Unless `scored`, it has no metrics, and needs no labels."""
    table, has_groups = Table(matrix._aligned(labels, model.n_features), None), len(matrix.get_group()) > 0
    names = metric_names(settings) if scored else []
    fields: dict[str, Any] = {"y": np.zeros(table.n_rows, np.float32), "base_margin": matrix._info.get("base_margin")}
    if names:
        fields = read_fields(matrix, settings, needs_queries=any(reads_queries(name, has_groups) for name in names))
    targets = read_targets(table.n_rows, backend, **fields)
    held = HeldRows(table, targets, None if targets.rows is None else beside(targets.rows, table.location))
    metrics = [choose_metric(name, settings, targets, has_groups) for name in names]
    return Watch(held, codes, metrics, model.forest.intercept, backend)


@dataclasses.dataclass
class Follower:
    watch: Watch
    info: dict[str, Array]  # the matrix replaces it with each change
    n_parts: int = 0


class Session:
    """It may grow a batch of rounds ahead, and then hands them out one by one. Rounds here are gpuboost's."""

    def __init__(
        self,
        matrix: DMatrix,
        labels: Labels,
        start: Model,
        is_new: bool,
        settings: Settings,
        gradients: Gradients | None,
        n_wanted: int,
    ) -> None:
        """If `is_new`, `start` has no trees and its base score is still open."""
        self.matrix, self.info, self.labels, self.settings = matrix, matrix._info, labels, settings
        self.gradients, self.width = gradients, settings["num_parallel_tree"]
        self.backend = backend = settings.backend(matrix._location)
        settings.check_for_training(backend, gradients is not None)
        with backend.active(), explaining_memory(backend, MEMORY_ADVICE):
            data, table = self._bin(start)
            plan = self._plan(data, n_wanted)
            if is_new and gradients is None:
                start = blank_model(settings, start.n_features, list(data.codes), plan.n_outputs)
                if settings["base_score"] is None and settings["boost_from_average"]:
                    start = restate(start, settings, estimate_base_score(plan.objective, data, plan.n_outputs, backend))
            if (own := len(start.forest.intercept)) != plan.n_outputs:
                raise XGBoostError(f"The booster has {own} outputs, but these labels make {plan.n_outputs}.")
            self.run = Run(data, self._in_parallel(plan), {}, backend, Start(start, table))
        self.start = self._model = start
        self.n_rounds, self.parts = start.forest.n_rounds, list[Forest]()
        self._followers = {scored: weakref.WeakKeyDictionary[DMatrix, Follower]() for scored in (False, True)}

    def _bin(self, start: Model) -> tuple[Dataset, Table | None]:
        matrix, settings = self.matrix, self.settings
        if matrix.num_col() != start.n_features:
            raise XGBoostError(f"The data has {matrix.num_col()} columns, but the booster has {start.n_features}.")
        categorical = [feature for feature, codes in enumerate(start.labels) if codes is not None]
        if strays := set(matrix._categorical) - set(categorical):
            raise XGBoostError(f"Column {min(strays)} is categorical in the data, but numeric in the booster.")
        if self.gradients is None:
            fields = read_fields(matrix, settings, needs_queries=settings.objective.startswith("rank:"))
        else:  # whoever makes the gradients also weighs them
            y = np.zeros((matrix.num_row(), len(start.forest.intercept)), np.float32)
            fields = {"y": y, "weight": None, "qid": None, "base_margin": matrix._info.get("base_margin")}
        data, table = matrix._binned(
            self.labels,
            fields,
            categorical_features=categorical,
            max_bin=None if settings.tree_method == "exact" else settings["max_bin"],
            device=self.backend.name,
            n_jobs=settings.n_jobs,
        )
        sizes = {feature: data.categories[feature].max(initial=0) + 1 for feature in data.codes}  # type: ignore[union-attr]
        limit = max(settings["max_cat_to_onehot"], 4)  # every split of three categories sets one apart
        data.one_hot_features = [feature for feature, size in sizes.items() if size < limit]
        most = settings["max_cat_threshold"]
        if most != DEFAULTS["max_cat_threshold"] and any(size > max(most, limit - 1) for size in sizes.values()):
            settings.warn(f"gpuboost does not apply max_cat_threshold={most}: a split may hold any set of categories.")
        weights = matrix.get_float_info("feature_weights").astype(np.float64)
        data.feature_weights = weights if len(set(weights)) > 1 else None
        return data, table

    def _plan(self, data: Dataset, n_wanted: int) -> Plan:
        settings = self.settings
        given = settings.tree_params(self.matrix.feature_names, data.n_features)
        given["n_estimators"] = n_wanted * self.width
        if self.gradients is not None:
            return make_plan(check_params(given | {"objective": self._give_gradients}), data)
        if settings.objective not in FOREIGN:
            plan = make_plan(check_params(given | settings.objective_params()), data)
            return dataclasses.replace(plan, objective=adapt(plan.objective, settings))
        objective = settings.native_objective()
        objective.check_labels(data.targets)
        n_outputs = objective.count_outputs(data.targets, None)
        return dataclasses.replace(make_plan(check_params(given), data), objective=objective, n_outputs=n_outputs)

    def _in_parallel(self, plan: Plan) -> Plan:
        if self.width == 1 or self.gradients is not None:
            return plan
        return dataclasses.replace(
            plan, objective=Parallel(plan.objective.name, inner=plan.objective, width=self.width)
        )

    def _give_gradients(self, y: Array, margins: Array) -> Gradients | None:
        return self.gradients

    @property
    def is_ahead(self) -> bool:
        return self.run.n_rounds > self.n_rounds

    def serves(self, matrix: DMatrix, is_custom: bool) -> bool:
        return matrix is self.matrix and matrix._info is self.info and is_custom == (self.gradients is not None)

    def advance(self, gradients: Gradients | None, n_wanted: int) -> None:
        """Add one of XGBoost's rounds. `n_wanted` of them are to come with these settings."""
        if not self.is_ahead:
            self.gradients, count = gradients, min(n_wanted, max(self.run.job.batch_rounds // self.width, 1))
            with self.backend.active(), explaining_memory(self.backend, MEMORY_ADVICE):
                self.run.grow(np.full(count * self.width, self.settings["learning_rate"] / self.width))
            self.parts.append(in_float32(self.run.parts[-1]))
        self.n_rounds += self.width

    def model(self) -> Model:
        if self._model.forest.n_rounds != self.n_rounds:
            forest, categories = extend_model(self.start, self.run.data, self.run.forest(self.n_rounds))
            self._model = dataclasses.replace(self.start, forest=in_float32(forest), categories=categories)
        return self._model

    def training_margins(self) -> np.ndarray:
        """Float32 (n_rows, n_outputs), as the grower has them. Only with a custom objective."""
        with self.backend.active():
            return to_host(self.run.job.margins).T.astype(np.float32, order="C")

    def scores(self, matrix: DMatrix) -> dict[str, float]:
        index = self.n_rounds - self.run.first_round - 1
        return {name: curve[index] for name, curve in self.follow(matrix, scored=True).curves.items()}

    def follow(self, matrix: DMatrix, scored: bool) -> Watch:
        """The matrix's margins after all rounds that are grown. Only the new trees are walked."""
        follower = self._followers[scored].get(matrix)
        is_known = follower is not None and matrix._info is follower.info
        if follower is not None and is_known and follower.n_parts == len(self.parts):
            return follower.watch
        with self.backend.active(), explaining_memory(self.backend, MEMORY_ADVICE):
            if follower is None or not is_known:
                codes = self.run.data.categories
                found = watch(matrix, self.labels, self.start, codes, self.settings, self.backend, scored)
                if self.start.forest.n_trees:
                    found.skip(self.start)
                follower = self._followers[scored][matrix] = Follower(found, matrix._info)
            new = self.parts[follower.n_parts :]
            follower.watch.follow(new[0] if len(new) == 1 else in_float32(join_forests(new)))
            follower.n_parts = len(self.parts)
        return follower.watch
