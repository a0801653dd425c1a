"""The updaters that grow new trees."""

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
from gpuboost.xgboost._booster.updater import Gradients, Updater, check_outputs
from gpuboost.xgboost._data.features import CategoryLists
from gpuboost.xgboost._data.matrix import DMatrix
from gpuboost.xgboost._settings.losses import FOREIGN
from gpuboost.xgboost._settings.parameters import DEFAULTS, Settings
from gpuboost.xgboost._settings.translation import (
    PLAIN_BASE_SCORE,
    ParallelTrees,
    blank_model,
    emulate_objective,
    estimate_base_score,
    in_float32,
)
from gpuboost.xgboost.config import XGBoostError


class GrowUpdater(Updater):
    """Grows trees with the native grower.

    To save calls, it may grow a batch of rounds at once. The next calls of `add_round` then only count them in.
    """

    def __init__(
        self,
        matrix: DMatrix,
        categories: CategoryLists,
        start: Model,
        settings: Settings,
        gradients: Gradients | None,
        is_new: bool,
        n_expected: int,
    ) -> None:
        """Set up the grower. If `is_new`, `start` has no trees, and its base score is chosen here."""
        super().__init__(matrix, categories, start, settings, gradients)
        backend = self.backend
        with backend.active(), explaining_memory(backend, MEMORY_ADVICE):
            data, table = self._bin(start)
            plan = dataclasses.replace(self._plan(data, n_expected), options=self._split_options(data))
            if is_new and gradients is None:
                score: Score = PLAIN_BASE_SCORE
                if settings["base_score"] is None and settings["boost_from_average"]:
                    score = estimate_base_score(plan.objective, data, plan.n_outputs, backend)
                start = blank_model(settings, start.n_features, list(data.codes), plan.n_outputs, score)
            check_outputs(start, plan.n_outputs)
            self.complete_one_hot = [  # the features with no missing value, which has the code after the last
                feature
                for feature in plan.options.one_hot_features
                if int(data.codes[feature].max()) < np.size(data.categories[feature])  # type: ignore[arg-type]
            ]
            self.run = BoostingRun(data, self._in_parallel(plan), {}, backend, Start(start, table))
        self.start = self._model = start
        self.codes = data.categories

    def _bin(self, start: Model) -> tuple[Dataset, Table | None]:
        """Return the binned matrix, and its raw rows if it still has them."""
        matrix = self.matrix
        settings = self.settings
        if matrix._bins_at_once and settings.tree_method in ("exact", "approx"):
            raise XGBoostError(f"Only the `hist` tree method takes a QuantileDMatrix, not {settings.tree_method}.")
        categorical = [feature for feature, codes in enumerate(start.categories) if codes is not None]
        if strays := set(matrix._categorical) - set(categorical):
            raise XGBoostError(f"Column {min(strays)} is categorical in the data, but numeric in the booster.")
        data, table = matrix._binned(
            self.categories,
            self._fields(start),
            categorical_features=categorical,
            max_bin=None if settings.tree_method == "exact" else settings["max_bin"],
            device=self.backend.name,
            n_jobs=settings.n_jobs,
        )
        return data, table

    def _split_options(self, data: Dataset) -> SplitOptions:
        """Translate `max_cat_to_onehot`, `max_cat_threshold` and the feature weights."""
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

    def _plan(self, data: Dataset, n_expected: int) -> Plan:
        """Return the native plan for these settings, with XGBoost's form of the objective."""
        settings = self.settings
        given = settings.tree_params(self.matrix.feature_names, data.n_features)
        given["n_estimators"] = n_expected * self.n_parallel
        if self.gradients is not None:
            return make_plan(check_params(given | {"objective": self._give_gradients}), data)
        if settings.objective not in FOREIGN:
            plan = make_plan(check_params(given | settings.objective_params()), data)
            return dataclasses.replace(plan, objective=emulate_objective(plan.objective, settings))
        objective = settings.native_objective()
        objective.check_labels(data.targets)
        n_outputs = objective.count_outputs(data.targets, None)
        return dataclasses.replace(make_plan(check_params(given), data), objective=objective, n_outputs=n_outputs)

    def _in_parallel(self, plan: Plan) -> Plan:
        """Make the parallel trees of a round use the same gradients, as supplied ones already do."""
        if self.n_parallel == 1 or self.gradients is not None:
            return plan
        return dataclasses.replace(
            plan, objective=ParallelTrees(plan.objective.name, inner=plan.objective, n_parallel=self.n_parallel)
        )

    @property
    def is_ahead(self) -> bool:
        return self.run.n_rounds > self.n_rounds

    def add_round(self, gradients: Gradients | None, n_expected: int) -> None:
        if not self.is_ahead:
            self.gradients = gradients
            n_batched = min(n_expected, max(self.run.job.batch_rounds // self.n_parallel, 1))
            learning_rates = np.full(n_batched * self.n_parallel, self.settings["learning_rate"] / self.n_parallel)
            with self.backend.active(), explaining_memory(self.backend, MEMORY_ADVICE):
                wait_for_trees = self.run.start_growing(learning_rates)
                self.forests.append(in_float32(self._send_missing_left(wait_for_trees())))
        self.n_rounds += self.n_parallel

    def _send_missing_left(self, forest: Forest) -> Forest:
        """Send missing values with the other categories in one-hot splits, where training had none to learn from.

        A file then lists only the category that is set apart, as XGBoost's does.
        """
        if not self.complete_one_hot:
            return forest
        nodes = forest.nodes.copy()
        nodes["default_left"] |= np.isin(nodes["feature"], self.complete_one_hot)
        return dataclasses.replace(forest, nodes=nodes)

    def model(self) -> Model:
        if self._model.forest.n_rounds != self.n_rounds:
            grown = self._send_missing_left(self.run.forest(self.n_rounds))
            forest, schema = extend_model(self.start, self.run.data, grown)
            self._model = dataclasses.replace(self.start, forest=in_float32(forest), schema=schema)
        return self._model

    def training_margins(self) -> np.ndarray:
        with self.backend.active():
            margins = self.run.vectors.projector.margins if self.run.vectors else self.run.job.margins
            return to_host(margins).T.astype(np.float32, order="C")


class EmptyDataUpdater(Updater):
    """Adds trees of one leaf with the value 0, as XGBoost does for a matrix with no rows."""

    def add_round(self, gradients: Gradients | None, n_expected: int) -> None:
        if not self.forests:
            self.settings.warn("Empty dataset: the training matrix has no rows, so its trees add nothing.")
        start = self.start.forest
        nodes = np.zeros(self.n_parallel * start.trees_per_round, NODE)
        nodes["feature"] = nodes["left"] = nodes["set"] = -1
        vectors = np.zeros((len(nodes), start.n_outputs)) if start.has_vector_leaves else None
        self.forests.append(in_float32(Forest(nodes, np.arange(len(nodes) + 1), start.intercept, leaf_vectors=vectors)))
        self.n_rounds += self.n_parallel

    def training_margins(self) -> np.ndarray:
        return np.empty((0, self.start.forest.n_outputs), np.float32)
