"""The session that grows new trees."""

import dataclasses

import numpy as np

from gpuboost.data.dataset import Dataset
from gpuboost.data.input.tables import Table
from gpuboost.model.extension import extend_model
from gpuboost.model.model import Model
from gpuboost.objectives.base import Score
from gpuboost.params import check_params
from gpuboost.training.constraints import SplitOptions
from gpuboost.training.fitting import MEMORY_ADVICE
from gpuboost.training.plan import Plan, make_plan
from gpuboost.training.run import BoostingRun, Start
from gpuboost.trees.forest import NODE, Forest
from gpuboost.utils.arrays import to_host
from gpuboost.utils.errors import explaining_memory
from gpuboost.xgboost._booster.updater import Gradients, Session, check_outputs
from gpuboost.xgboost._data.features import Labels
from gpuboost.xgboost._data.matrix import DMatrix
from gpuboost.xgboost._settings.losses import FOREIGN
from gpuboost.xgboost._settings.parameters import DEFAULTS, Settings
from gpuboost.xgboost._settings.translation import (
    PLAIN_BASE_SCORE,
    Parallel,
    adapt,
    blank_model,
    estimate_base_score,
    in_float32,
)
from gpuboost.xgboost.config import XGBoostError


class Growth(Session):
    """It may grow a batch of rounds ahead, and then hands them out one by one."""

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
        super().__init__(matrix, labels, start, settings, gradients)
        backend = self.backend
        with backend.active(), explaining_memory(backend, MEMORY_ADVICE):
            data, table = self._bin(start)
            plan = dataclasses.replace(self._plan(data, n_wanted), options=self._split_options(data))
            if is_new and gradients is None:
                score: Score = PLAIN_BASE_SCORE
                if settings["base_score"] is None and settings["boost_from_average"]:
                    score = estimate_base_score(plan.objective, data, plan.n_outputs, backend)
                start = blank_model(settings, start.n_features, list(data.codes), plan.n_outputs, score)
            check_outputs(start, plan.n_outputs)
            self.gapless = [
                at
                for at in plan.options.one_hot_features
                if int(data.codes[at].max()) < np.size(data.categories[at])  # type: ignore[arg-type]
            ]
            self.run = BoostingRun(data, self._in_parallel(plan), {}, backend, Start(start, table))
        self.start = self._model = start
        self.codes = data.categories

    def _bin(self, start: Model) -> tuple[Dataset, Table | None]:
        matrix, settings = self.matrix, self.settings
        if matrix._bins_at_once and settings.tree_method in ("exact", "approx"):
            raise XGBoostError(f"Only the `hist` tree method takes a QuantileDMatrix, not {settings.tree_method}.")
        categorical = [feature for feature, codes in enumerate(start.categories) if codes is not None]
        if strays := set(matrix._categorical) - set(categorical):
            raise XGBoostError(f"Column {min(strays)} is categorical in the data, but numeric in the booster.")
        data, table = matrix._binned(
            self.labels,
            self._fields(start),
            categorical_features=categorical,
            max_bin=None if settings.tree_method == "exact" else settings["max_bin"],
            device=self.backend.name,
            n_jobs=settings.n_jobs,
        )
        return data, table

    def _split_options(self, data: Dataset) -> SplitOptions:
        settings = self.settings
        sizes = {feature: data.categories[feature].max(initial=0) + 1 for feature in data.codes}  # type: ignore[union-attr]
        limit = max(settings["max_cat_to_onehot"], 4)  # every split of three categories sets one apart
        threshold = settings["max_cat_threshold"]
        weights = self.matrix.get_float_info("feature_weights").astype(np.float64)
        return SplitOptions(
            one_hot_features=[feature for feature, size in sizes.items() if size < limit],
            max_set_apart=None if threshold == DEFAULTS["max_cat_threshold"] else threshold - 1,
            feature_weights=weights if len(set(weights)) > 1 else None,
        )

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

    @property
    def is_ahead(self) -> bool:
        return self.run.n_rounds > self.n_rounds

    def advance(self, gradients: Gradients | None, n_wanted: int) -> None:
        if not self.is_ahead:
            self.gradients, count = gradients, min(n_wanted, max(self.run.job.batch_rounds // self.width, 1))
            with self.backend.active(), explaining_memory(self.backend, MEMORY_ADVICE):
                self.run.grow(np.full(count * self.width, self.settings["learning_rate"] / self.width))
            if self.gapless:  # missing values go with the other categories, so that a file lists the one set apart
                nodes = self.run.parts[-1].nodes
                nodes["default_left"] |= np.isin(nodes["feature"], self.gapless)
            self.parts.append(in_float32(self.run.parts[-1]))
        self.n_rounds += self.width

    def model(self) -> Model:
        if self._model.forest.n_rounds != self.n_rounds:
            forest, schema = extend_model(self.start, self.run.data, self.run.forest(self.n_rounds))
            self._model = dataclasses.replace(self.start, forest=in_float32(forest), schema=schema)
        return self._model

    def training_margins(self) -> np.ndarray:
        with self.backend.active():
            return to_host(self.run.job.margins).T.astype(np.float32, order="C")


class Idling(Session):
    """For a matrix with no rows, where XGBoost goes on with trees that add nothing."""

    def advance(self, gradients: Gradients | None, n_wanted: int) -> None:
        if not self.parts:
            self.settings.warn("Empty dataset: the training matrix has no rows, so its trees add nothing.")
        intercept = self.start.forest.intercept
        nodes = np.zeros(self.width * len(intercept), NODE)
        nodes["feature"] = nodes["left"] = nodes["set"] = -1
        self.parts.append(in_float32(Forest(nodes, np.arange(len(nodes) + 1), intercept)))
        self.n_rounds += self.width

    def training_margins(self) -> np.ndarray:
        return np.empty((0, self.start.forest.n_outputs), np.float32)
