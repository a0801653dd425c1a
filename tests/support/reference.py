"""A booster by brute force in float64. It tries every midpoint on the raw rows and shares no code with gpuboost.

The walks follow trees one row at a time, as docs/reference/model-format.md describes them.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit, softmax


@dataclass(eq=False)
class Node:
    rows: np.ndarray
    depth: int = 0
    bounds: tuple = (-np.inf, np.inf)
    features: frozenset = frozenset()  # split on above it
    gain: float = -np.inf
    children: tuple = ()
    is_split: bool = False


@dataclass
class Reference:
    objective: str = "reg:squarederror"
    n_estimators: int = 1
    max_depth: int = 6
    learning_rate: float = 0.1
    reg_lambda: float = 1
    reg_alpha: float = 0
    gamma: float = 0
    min_child_weight: float = 1
    min_samples_leaf: int = 1
    max_delta_step: float = 0
    max_leaves: int = 0
    grow_policy: str = "depthwise"
    pruning: str = "pre"
    monotone_constraints: dict = field(default_factory=dict)
    interaction_constraints: list | None = None

    def training_margins(self, X, y, weight):
        if self.objective == "multi:softprob":
            targets = np.eye(y.max() + 1)[y]
            start = np.log(np.average(targets, 0, weight))
            start -= start.mean()
        else:
            targets, mean = y[:, None], np.average(y, weights=weight)
            start = [mean if self.objective == "reg:squarederror" else np.log(mean / (1 - mean))]
        margins = np.tile(start, (len(y), 1))
        for _ in range(self.n_estimators):
            g, h = self.derivatives(targets, margins)
            for k in range(margins.shape[1]):
                self.g, self.h = g[:, k] * weight, h[:, k] * weight
                self.add(self.grow(X), margins[:, k])
        return margins.squeeze()

    def derivatives(self, targets, margins):
        if self.objective == "reg:squarederror":
            return margins - targets, np.ones_like(margins)
        p = expit(margins) if self.objective == "binary:logistic" else softmax(margins, axis=1)
        floor = 0 if self.objective == "binary:logistic" else 1 / 12 if self.learning_rate <= 0.5 else 1
        return p - targets, np.maximum(p * (1 - p), floor * abs(p - targets))

    def step(self, rows, bounds):
        """The best step and the penalised loss that it leaves."""
        g, h = self.g[rows].sum(), self.h[rows].sum() + self.reg_lambda
        step = min(max(-np.sign(g) * max(abs(g) - self.reg_alpha, 0) / h, bounds[0]), bounds[1])
        return step, g * step + h * step**2 / 2 + self.reg_alpha * abs(step)

    def allows(self, features):
        groups = self.interaction_constraints
        return not groups or len(features) == 1 or any(features <= set(group) for group in groups)

    def search(self, X, node):
        unsplit = self.step(node.rows, node.bounds)[1]
        for feature, column in enumerate(X[node.rows].T if node.depth < (self.max_depth or np.inf) else []):
            features = node.features | {feature}
            for threshold in [-np.inf, *np.unique(column[~np.isnan(column)])[1:]] if self.allows(features) else []:
                direction = self.monotone_constraints.get(feature, 0) * (threshold > -np.inf)
                for left in (column < threshold, ~(column >= threshold)):
                    sides = node.rows[left], node.rows[~left]
                    if any(len(s) < self.min_samples_leaf or self.h[s].sum() < self.min_child_weight for s in sides):
                        continue
                    (low, left_loss), (high, right_loss) = (self.step(side, node.bounds) for side in sides)
                    gain = unsplit - left_loss - right_loss
                    if direction * (high - low) >= 0 and gain > node.gain + 1e-9 * abs(gain):
                        halves = [(node.bounds[0], (low + high) / 2), ((low + high) / 2, node.bounds[1])]
                        bounds = halves[::direction] if direction else [node.bounds] * 2
                        node.gain = gain
                        node.children = [Node(sides[at], node.depth + 1, bounds[at], features) for at in (0, 1)]
        return [node] if node.children and (self.pruning == "post" or node.gain - self.gamma > 1e-10) else []

    def grow(self, X):
        """One split at a time."""
        limit = self.max_delta_step or np.inf
        root = Node(np.arange(len(X)), bounds=(-limit, limit))
        waiting = self.search(X, root)
        for _ in range((self.max_leaves or len(X)) - 1):
            if waiting:
                node = min(waiting, key=lambda node: (node.depth * (self.grow_policy == "depthwise"), -node.gain))
                waiting.remove(node)
                node.is_split = True
                waiting += [found for child in node.children for found in self.search(X, child)]
        self.prune(root)
        return root

    def prune(self, node):
        worth = node.gain - self.gamma + sum(map(self.prune, node.children)) if node.is_split else 0
        node.is_split = worth > 1e-10
        return worth * node.is_split

    def add(self, node, margins):
        for child in node.children if node.is_split else ():
            self.add(child, margins)
        if not node.is_split:
            margins[node.rows] += self.step(node.rows, node.bounds)[0] * self.learning_rate


def walk(booster, X):
    """Margins by following the model's trees for one row at a time."""
    forest = booster.model.forest
    margins = np.tile(forest.intercept, (len(X), 1))
    for row, sums in zip(np.asarray(X, float), margins, strict=True):
        for tree, root in enumerate(forest.offsets[:-1]):
            node = forest.nodes[root]
            while node["left"] >= 0:
                value = row[node["feature"]]
                is_left = node["default_left"] if np.isnan(value) else value < node["threshold"]
                node = forest.nodes[root + node["left"] + (not is_left)]
            sums[tree % len(sums)] += node["value"]
    return margins


def find_leaf(forest, tree, row):
    """The leaf's index within its tree. A categorical feature holds codes."""
    nodes, index = forest.nodes[forest.offsets[tree] :], 0
    while (node := nodes[index])["left"] >= 0:
        value = row[node["feature"]]
        if np.isnan(value):
            is_right = not node["default_left"]
        elif node["set"] >= 0:
            is_right = int.from_bytes(forest.sets[node["set"]].bits, "little") >> int(value) & 1
        else:
            is_right = value >= node["threshold"]
        index = node["left"] + is_right
    return index


def walk_codes(booster, rows):
    forest = booster.model.forest
    margins = np.tile(forest.intercept, (len(rows), 1))
    for row, sums in zip(np.asarray(rows, float), margins, strict=True):
        for tree, root in enumerate(forest.offsets[:-1]):
            sums[tree % len(sums)] += forest.nodes["value"][root + find_leaf(forest, tree, row)]
    return margins


def make_mixed(n_rows, seed=0):
    """Columns 1 to 3 are meant as categories, of 6, 40 and 300 levels. The others are numbers. Each has gaps."""
    rng, effects = np.random.default_rng(seed), np.random.default_rng(9).normal(size=(3, 300))
    codes = rng.integers(0, [6, 40, 300], (n_rows, 3))
    X = np.column_stack([rng.normal(size=n_rows), codes, rng.normal(size=n_rows)])
    signal = X[:, 0] / 2 + effects[[0, 1, 2], codes].sum(axis=1) + rng.normal(size=n_rows)
    X[rng.random(X.shape) < 0.05] = np.nan
    return X, signal
