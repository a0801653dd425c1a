"""The refresh and prune updaters of `process_type="update"`, which rework the trees of an earlier fit."""

import dataclasses

import numpy as np

from gpuboost.analysis.lasso.node_rows import NodeRows
from gpuboost.data.targets import read_targets
from gpuboost.formulas.records import SCALED_PARAMS, TREE_NODE
from gpuboost.formulas.tree_rules import HUGE, leaf_step, node_score
from gpuboost.model.model import Model
from gpuboost.objectives import make_objective
from gpuboost.training.run import DIVERGED
from gpuboost.trees.forest import Forest, pool_sets, split_levels
from gpuboost.utils.jit import entry
from gpuboost.xgboost._booster.updater import Gradients, Updater, check_outputs
from gpuboost.xgboost._data.features import CategoryLists
from gpuboost.xgboost._data.matrix import DMatrix
from gpuboost.xgboost._settings.parameters import Settings
from gpuboost.xgboost._settings.translation import emulate_objective, in_float32
from gpuboost.xgboost.config import XGBoostError
from gpuboost.xgboost_format.conventions import GAIN_FACTOR

SCALE = 2.0**64  # the formulas take sums in units so fine that less than one is nothing


class RefreshPruneUpdater(Updater):
    """Passes one round of `old_trees` at a time through the steps that the parameter `updater` lists."""

    def __init__(
        self,
        matrix: DMatrix,
        categories: CategoryLists,
        start: Model,
        settings: Settings,
        gradients: Gradients | None,
        old_trees: Forest,
    ) -> None:
        super().__init__(matrix, categories, start, settings, gradients)
        self.old_trees = old_trees
        if gradients is None:
            objective = emulate_objective(settings.native_objective(), settings)
        else:
            objective = make_objective({"objective": self._give_gradients})
        with self.backend.active():
            self.targets = read_targets(matrix.num_row(), self.backend, **self._fields(start))
            objective.check_labels(self.targets)
            check_outputs(start, objective.count_outputs(self.targets, settings.objective_params()["num_class"]))
            self.write_gradients = objective.bind(self.targets, self.backend)

    def add_round(self, gradients: Gradients | None, n_expected: int) -> None:
        if self.n_rounds >= self.old_trees.n_rounds:
            raise XGBoostError(
                f"No more tree left for updating: the model had {self.n_rounds // self.n_parallel} rounds."
            )
        self.gradients = gradients
        settings = self.settings
        trees = self.old_trees.rounds(self.n_rounds, self.n_rounds + self.n_parallel)
        # A split's value is its weight times the rate of the model, and a leaf's times that of its round.
        new_rate = settings["learning_rate"] / self.start.params["learning_rate"]
        for updater in settings["updater"].split(","):
            if updater == "refresh":
                trees = self._refresh(trees)
            else:
                trees = _prune(trees, settings["gamma"] / GAIN_FACTOR, settings["max_depth"], new_rate)
        if not trees.is_finite:
            raise FloatingPointError(DIVERGED.format("a leaf value"))
        self.forests.append(in_float32(trees))
        self.n_rounds += self.n_parallel

    def training_margins(self) -> np.ndarray:
        return self.margins(self.matrix).astype(np.float32)

    def _refresh(self, trees: Forest) -> Forest:
        """Return the same splits with the covers, gains and values that this matrix's rows give them."""
        settings = self.settings
        nodes = trees.nodes.copy()
        gradients, hessians = self._sum_gradients(trees)
        max_step = settings.max_delta_step or HUGE
        scaled_params = np.zeros(1, SCALED_PARAMS)
        scaled_params["l1"] = settings["reg_alpha"] * SCALE
        scaled_params["l2"] = settings["reg_lambda"] * SCALE
        scaled_params["is_bounded"] = max_step < HUGE
        bounds = np.zeros(1, TREE_NODE)
        bounds["lower"], bounds["upper"] = -max_step, max_step
        steps, scores = np.zeros((2, len(nodes)))
        _steps_and_scores(gradients * SCALE, hessians * SCALE, bounds, scaled_params, steps, scores)
        is_split = nodes["left"] >= 0
        lefts = (trees.offsets[trees.tree_of_node] + nodes["left"])[is_split]
        nodes["cover"] = hessians
        nodes["gain"][is_split] = (scores[lefts] + scores[lefts + 1] - scores[is_split]) / (2 * SCALE)
        values = (
            steps * np.where(is_split, self.start.params["learning_rate"], settings["learning_rate"]) / self.n_parallel
        )
        nodes["value"] = np.where(is_split | bool(settings["refresh_leaf"]), values, nodes["value"])
        return dataclasses.replace(trees, nodes=nodes)

    def _sum_gradients(self, trees: Forest) -> np.ndarray:
        """Return each node's sums of gradients and of Hessians, as float64 of shape (2, n_nodes)."""
        backend = self.backend
        targets = self.targets
        evaluator = self._evaluator(self.matrix, scored=False)
        n_rows, n_outputs = evaluator.margins.shape
        with backend.active():
            xp = backend.xp
            counted = slice(None) if targets.rows is None else backend.put(targets.rows)
            grad_hess = xp.empty((n_outputs, len(targets), 2), np.float32)
            terms = xp.zeros(n_rows, np.float64)
            self.write_gradients(xp.ascontiguousarray(evaluator.margins[counted].T), grad_hess, self.n_rounds)
            if not bool(xp.isfinite(grad_hess).all()):
                raise FloatingPointError(DIVERGED.format("a gradient"))
            weights = 1 if targets.weights is None else backend.put(targets.weights).astype(np.float64)
            rows = NodeRows(trees, evaluator.table, backend)
            outputs = trees.tree_of_node % n_outputs
            sums = np.empty((2, len(trees.nodes)))
            for output, channel in np.ndindex(n_outputs, 2):
                terms[counted] = grad_hess[output, :, channel] * weights
                sums[channel, outputs == output] = rows.sums(terms)[outputs == output]
        return sums / targets.weight_scale


@entry
def _steps_and_scores(
    g: np.ndarray, h: np.ndarray, bounds: np.ndarray, scaled_params: np.ndarray, steps: np.ndarray, scores: np.ndarray
) -> None:
    """Fill in each node's Newton step and score from its sums, by the grower's own formulas."""
    for node in range(len(g)):
        if h[node] > 0:
            steps[node] = leaf_step(g[node], h[node], bounds[0], scaled_params[0])
            scores[node] = node_score(g[node], h[node], bounds[0], scaled_params[0])


def _prune(trees: Forest, min_gain: float, max_depth: int, factor: float) -> Forest:
    """Undo, from the leaves up, the splits that are too weak or too deep. The new leaves' values get `factor`."""
    nodes = trees.nodes.copy()
    roots = trees.offsets[trees.tree_of_node]
    is_split = np.zeros(len(nodes), bool)
    is_kept = trees.index_in_tree == 0
    for depth, (splits, lefts) in reversed(list(enumerate(split_levels(trees), 1))):
        pays = (nodes["gain"][splits] >= min_gain) & (depth <= (max_depth or depth))
        is_split[splits] = is_kept[lefts] = is_kept[lefts + 1] = pays | is_split[lefts] | is_split[lefts + 1]
    places = np.append(0, np.cumsum(is_kept))
    is_undone = (nodes["left"] >= 0) & ~is_split
    nodes["left"] = places[roots + nodes["left"]] - places[roots]
    for name, blank in {"feature": -1, "left": -1, "set": -1, "default_left": 0, "threshold": 0, "gain": 0}.items():
        nodes[name][~is_split] = blank
    nodes["value"][is_undone] *= factor
    nodes = nodes[is_kept]
    return Forest(nodes, places[trees.offsets], trees.intercept, pool_sets(nodes, trees.sets.__getitem__))
