"""Distil a model: fit its margins with a lasso on its own nodes. Call everything here inside `backend.active()`."""

import dataclasses
from typing import NamedTuple

import numpy as np

from gpuboost.analysis.compression.samples import Sample
from gpuboost.analysis.lasso.node_rows import NodeRows, fill_covers
from gpuboost.analysis.lasso.solver import Lasso, Offer
from gpuboost.analysis.rules.boxes import Boxes
from gpuboost.analysis.rules.paths import node_boxes
from gpuboost.data.input.schema import Schema
from gpuboost.data.reductions import sum_lines
from gpuboost.model.model import Model
from gpuboost.objectives.classification import Logistic
from gpuboost.trees.forest import Forest
from gpuboost.utils.arrays import Array

MAX_ROWS, MIN_ROWS = 200_000, 20_000
MAX_CELLS = 1 << 28  # rows times trees
ROUNDS_A_STEP = 2
SLACK = 0.05  # rules that barely pass the limit would soon leave again
CURVATURE_FLOOR = 0.6  # times the mean Hessian before any tree
MIN_CURVATURE = 1e-30
LONGEST_STEP = 2  # times a row's distance from the model's margin, so that no step leaves it further away


class Recipe(NamedTuple):
    """What the rules are fitted to, and how far they are shrunk."""

    label_fraction: float  # how far the targets move from the model's margins to the labels, for squared error
    relief: float  # the fraction of the shrinkage that is given back to the chosen rules
    fits_probabilities: bool  # of a classifier, rather than its margins


class Student:
    """One lasso for each output of a model, on a sample of bounded size.

    `seen_weight` is that of the rows that the model was fitted on. The fewer of them the sample has, the less its
    labels can add to the margins.
    """

    def __init__(self, model: Model, whole: Sample, recipe: Recipe, seen_weight: float) -> None:
        forest = model.forest
        backend = whole.backend
        self._sample = sample = whole.thinned(min(max(MAX_CELLS // (forest.n_trees + 1), MIN_ROWS), MAX_ROWS))
        self._intercept = forest.intercept
        self._table = sample.table(model)
        self._recipe = recipe
        self._starts = sample.starts(forest)
        self._margins = sample.margins(forest, self._table)
        self._gradients, hessians = sample.derivatives(self._margins)
        targets = self._margins - self._starts
        self._curvatures = hessians
        if sample.objective.has_unit_hessian:
            targets -= recipe.label_fraction * min(sample.total_weight / seen_weight, 1) * self._gradients
        else:  # where the model is sure its Hessian vanishes, but a large error still costs something
            first, last = (_curvatures(sample, margins) for margins in (self._starts, self._margins))
            means = sum_lines(first * sample.weights, backend) / sample.total_weight
            self._curvatures = backend.xp.maximum(last + CURVATURE_FLOOR * means[:, None], MIN_CURVATURE)
        weights = sample.weights * (whole.total_weight / sample.total_weight)
        self._covers = hessians * weights
        weights = self._curvatures * weights
        self._boxes, box_of_node = node_boxes(forest, model.categories)
        signs = monotone_signs(self._boxes, model.params.get("monotone_constraints"), model.schema)
        self._lassos: list[Lasso] = []
        self._pricers: list[_Pricer] = []
        for output in range(len(targets)):
            if output < forest.trees_per_round:  # with vector leaves, all outputs share the first one's nodes
                rows = NodeRows(forest.for_output(output), self._table, backend)
                boxes = box_of_node[forest.tree_of_node % forest.trees_per_round == output]
            self._pricers.append(_Pricer(rows, boxes, self._boxes.sizes, signs, weights[output]))
            self._lassos.append(Lasso(targets[output], weights[output], rows.mark, backend))

    def largest_alpha(self) -> float:
        """Return the alpha at which the first rule enters, where the path starts."""
        outputs = zip(self._lassos, self._pricers, strict=True)
        return max(2 * float(lasso.ask(pricer, np.inf).max_correlation) for lasso, pricer in outputs)

    @property
    def n_rules(self) -> int:
        return sum(len(lasso.rules) for lasso in self._lassos)

    def fit(self, alpha: float) -> None:
        """Move to an alpha that is a little lower than the last."""
        objective = self._sample.objective
        for _ in range(ROUNDS_A_STEP):
            if self._recipe.fits_probabilities and (objective.is_softmax or isinstance(objective, Logistic)):
                self._aim_at_probabilities()
            for lasso, pricer in zip(self._lassos, self._pricers, strict=True):
                lasso.refit(alpha, lasso.ask(pricer, alpha), SLACK)

    def _aim_at_probabilities(self) -> None:
        """Move the targets by a Newton step on the log loss against the model's probabilities.

        Unlike fitting the margins, that spends no rule on making a sure prediction surer.
        """
        xp = self._sample.backend.xp
        margins = self._starts + xp.stack([lasso.fitted for lasso in self._lassos])
        steps = (self._gradients - self._sample.derivatives(margins)[0]) / self._curvatures
        longest = LONGEST_STEP * abs(self._margins - margins)
        steps = xp.minimum(xp.maximum(steps, -longest), longest)
        for output, lasso in enumerate(self._lassos):
            lasso.move_targets(steps[output])

    def forest(self, alpha: float) -> Forest:
        """Return the rules as a forest, largest effect first.

        The constant is a first round of its own, since a base_margin would replace a new intercept.
        """
        n_outputs = len(self._lassos)
        boxes = self._boxes
        constants = []
        values = []
        members = [np.full((n_outputs, boxes.members.shape[1]), -1, np.int32)]  # the constants have no condition
        for lasso, pricer in zip(self._lassos, self._pricers, strict=True):
            constant, found = lasso.relaxed(self._recipe.relief * alpha)
            order = np.argsort(-abs(found) * pricer.norms[lasso.rules], kind="stable")
            constants.append(constant)
            members.append(boxes.members[pricer.box_of_node[lasso.rules][order]])
            values.append(found[order])
        outputs = np.tile(np.arange(n_outputs), 2).repeat([1] * n_outputs + list(map(len, values)))
        rules = Boxes(np.concatenate(members), boxes.conditions, boxes.sets)
        return rules.to_forest(np.concatenate([constants, *values]), self._intercept, outputs)

    def fill_covers(self, forest: Forest) -> None:
        fill_covers(forest, self._table, self._covers, self._sample.backend)


def _curvatures(sample: Sample, margins: Array) -> Array:
    """Return the Hessians that weigh the rows. Softmax needs its upper bound, as all classes step at once."""
    if sample.objective.is_softmax:
        sample = dataclasses.replace(sample, objective=sample.objective.configure({"softmax_hessian": "doubled"}))
    return sample.derivatives(margins)[1]


class _Pricer:
    """The pricing step on a model's nodes: it offers those whose own step would gain the most.

    Of nodes with the same rows it offers only the simplest. `norms` holds the norm of each node's centred indicator.
    """

    def __init__(
        self, rows: NodeRows, box_of_node: np.ndarray, lengths: np.ndarray, signs: np.ndarray, weights: Array
    ) -> None:
        """`lengths` and `signs` are each box's number of conditions and `monotone_signs`."""
        sizes = rows.sums(weights)
        self.norms = np.sqrt(sizes * (1 - sizes / sizes.max(initial=1e-300)))
        boxes, nodes = np.unique(box_of_node, return_index=True)
        useful = np.flatnonzero((self.norms[nodes] > 0) & ~np.isnan(signs[boxes]))
        useful = useful[np.argsort(lengths[boxes[useful]], kind="stable")]
        self.box_of_node = box_of_node
        self._rows = rows
        self._nodes = nodes[useful]
        self._signs = signs[boxes[useful]]

    def __call__(self, residuals: Array, limit: float, count: int) -> Offer:
        """Offer up to `count` nodes whose correlation with the residuals exceeds `limit`, the most promising first."""
        sums = self._rows.sums(residuals)[self._nodes]
        correlations = np.where(self._signs == 0, abs(sums), sums * self._signs)
        strong = np.flatnonzero(correlations > limit)
        strong = strong[np.unique(correlations[strong], return_index=True)[1]]
        best = strong[
            np.argsort((limit - correlations[strong]) / self.norms[self._nodes[strong]], kind="stable")[:count]
        ]
        return Offer(self._nodes[best].tolist(), correlations.max(initial=0.0), self._signs[best])


def monotone_signs(boxes: Boxes, directions: list[int] | None, schema: Schema) -> np.ndarray:
    """Return the sign of weight with which each box keeps the monotone constraints: 0 for either, NaN for neither."""
    if not directions:
        return np.zeros(len(boxes))
    directions = directions + [0] * (len(schema.categories) - len(directions))  # for derived features
    conditions = boxes.conditions
    needs = np.array(directions)[conditions["feature"]] * np.where(conditions["is_right"], 1, -1)
    needs = np.where(conditions["threshold"] == -np.inf, 0, needs)
    steps = np.stack([np.append(needs > 0, False), np.append(needs < 0, False)])
    for index in np.flatnonzero(conditions["set"] >= 0):
        feature, chosen = conditions[["feature", "set"]][index].item()
        changes = np.zeros(0)
        if directions[feature] and (categories := schema.categories[feature]) is not None:
            passes = boxes.sets[chosen].members(len(categories))[schema.codes_in_order(feature)]
            changes = directions[feature] * np.diff(passes.astype(int))
        steps[:, index] = (changes > 0).any(), (changes < 0).any()
    rises, falls = steps[:, boxes.members].any(axis=2)
    return np.where(rises & falls, np.nan, 1.0 * rises - falls)
