"""Fits a model's margins with few of its own nodes. All goes inside `backend.active()`."""

from typing import NamedTuple

import numpy as np

from gpuboost.analysis.boxes import Boxes
from gpuboost.analysis.lasso import Lasso, Offer
from gpuboost.analysis.node_rows import NodeRows, fill_covers
from gpuboost.analysis.paths import node_boxes
from gpuboost.analysis.samples import Sample
from gpuboost.arrays import Array
from gpuboost.model.file import Model
from gpuboost.model.forest import Forest, join_forests
from gpuboost.sums import sum_lines
from gpuboost.training.evaluation import starting_margins

MOST_ROWS, FEWEST_ROWS = 200_000, 20_000
MOST_CELLS = 1 << 28  # rows times trees
ROUNDS_A_STEP = 2
SLACK = 0.05  # rules that barely pull would soon leave again
HESSIAN_FLOOR = 0.1  # times the mean: where the model is sure, a large error still costs something


class Recipe(NamedTuple):
    label_share: float  # how far the targets move from the model's margins to the labels, for squared error
    relief: float  # the share of the shrinkage that is given back to the chosen rules


class Student:
    """One lasso for each output of a model, on a sample of bounded size.

    `seen_weight` is that of the rows that the model was fitted on. The fewer of them the sample has, the less its
    labels can add to the margins.
    """

    def __init__(self, model: Model, sample: Sample, recipe: Recipe, seen_weight: float) -> None:
        forest, backend, total_weight = model.forest, sample.backend, sample.total_weight
        sample = sample.thinned(min(max(MOST_CELLS // (forest.n_trees + 1), FEWEST_ROWS), MOST_ROWS))
        self._model, self._backend, self._table, self._relief = model, backend, sample.table(model), recipe.relief
        margins = sample.margins(forest, self._table)
        gradients, hessians = sample.derivatives(margins)
        targets = margins - starting_margins(sample.targets, forest.intercept, backend)
        if sample.objective.has_unit_hessian:
            targets -= recipe.label_share * min(sample.total_weight / seen_weight, 1) * gradients
        else:
            means = sum_lines(hessians * sample.weights, backend) / sample.total_weight
            hessians += HESSIAN_FLOOR * means[:, None]
        self._weights = backend.xp.maximum(hessians, 1e-30) * (sample.weights * (total_weight / sample.total_weight))
        self._boxes, box_of_node = node_boxes(forest, model.labels)
        signs = monotone_signs(self._boxes, model.params.get("monotone_constraints"))
        self._outputs = []
        for output in range(len(targets)):
            boxes = box_of_node[forest.tree_of_node % len(targets) == output]
            rows = NodeRows(_trees_of(forest, output), self._table, backend)
            nodes = np.unique(boxes, return_index=True)[1]
            nodes = nodes[np.argsort(self._boxes.sizes[boxes[nodes]], kind="stable")]
            nodes = nodes[~np.isnan(signs[boxes[nodes]])]
            pricer = _Pricer(rows, nodes, signs[boxes[nodes]], self._weights[output])
            self._outputs.append((Lasso(targets[output], self._weights[output], rows.mark, backend), pricer, boxes))

    def largest_alpha(self) -> float:
        """The least alpha that needs no rule."""
        return max(2 * float(lasso.ask(pricer, np.inf).largest_pull) for lasso, pricer, _ in self._outputs)

    @property
    def n_rules(self) -> int:
        return sum(len(lasso.rules) for lasso, _, _ in self._outputs)

    def fit(self, alpha: float) -> Forest:
        """Move to a slightly lower alpha. The first round of the result is constant; then come the rules, by effect."""
        constants, members, values, outputs = [], [], [], []
        for output, (lasso, pricer, boxes) in enumerate(self._outputs):
            for _ in range(ROUNDS_A_STEP):
                lasso.refit(alpha, lasso.ask(pricer, alpha), SLACK)
            constant, found = lasso.relaxed(self._relief * alpha)
            order = np.argsort(-abs(found) * pricer.spreads[lasso.rules], kind="stable")
            constants.append(constant)
            members.append(self._boxes.members[boxes[lasso.rules][order]])
            values.append(found[order])
            outputs.append(np.full(len(found), output))
        everywhere = np.full((len(constants), self._boxes.members.shape[1]), -1, np.int32)
        rules = Boxes(np.concatenate([everywhere, *members]), self._boxes.conditions, self._boxes.sets)
        outputs.insert(0, np.arange(len(constants)))
        return rules.to_forest(
            np.concatenate([constants, *values]), self._model.forest.intercept, np.concatenate(outputs)
        )

    def fill_covers(self, forest: Forest) -> None:
        fill_covers(forest, self._table, self._weights, self._backend)


class _Pricer:
    """Offers the nodes whose own step would gain the most. Of nodes with the same rows it offers only the first."""

    def __init__(self, rows: NodeRows, nodes: np.ndarray, signs: np.ndarray, weights: Array) -> None:
        sizes = rows.sums(weights)
        self.spreads = np.sqrt(sizes * (1 - sizes / sizes.max(initial=1e-300)))
        is_varying = self.spreads[nodes] > 0
        self._rows, self._nodes, self._signs = rows, nodes[is_varying], signs[is_varying]

    def __call__(self, residuals: Array, limit: float, count: int) -> Offer:
        sums = self._rows.sums(residuals)[self._nodes]
        pulls = np.where(self._signs == 0, abs(sums), sums * self._signs)
        strong = np.flatnonzero(pulls > limit)
        strong = strong[np.unique(pulls[strong], return_index=True)[1]]
        best = strong[np.argsort((limit - pulls[strong]) / self.spreads[self._nodes[strong]], kind="stable")[:count]]
        return Offer(self._nodes[best].tolist(), pulls.max(initial=0.0), self._signs[best])


def monotone_signs(boxes: Boxes, directions: list[int] | None) -> np.ndarray:
    """The sign of a value with which each box keeps the monotone constraints: 0 for either, and NaN for neither."""
    if not directions:
        return np.zeros(len(boxes))
    conditions = boxes.conditions
    needs = np.array(directions)[conditions["feature"]] * np.where(conditions["is_right"], 1, -1)
    needs = np.append(np.where(conditions["threshold"] == -np.inf, 0, needs), 0)[boxes.members]
    rises, falls = (needs > 0).any(axis=1), (needs < 0).any(axis=1)
    return np.where(rises & falls, np.nan, 1.0 * rises - falls)


def _trees_of(forest: Forest, output: int) -> Forest:
    if (n_outputs := len(forest.intercept)) == 1 or not forest.n_trees:
        return forest
    trees = range(output, forest.n_trees, n_outputs)
    return join_forests([forest.trees(tree, tree + 1, np.zeros(1)) for tree in trees])
