"""A booster by brute force in float64. It tries every midpoint on the raw rows and shares no code with gpuboost."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax


@dataclass
class Reference:
    objective: str
    n_estimators: int
    max_depth: int
    learning_rate: float
    reg_lambda: float
    reg_alpha: float
    gamma: float
    min_child_weight: float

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
                margins[:, k] += self.grow(X, g[:, k] * weight, h[:, k] * weight, self.max_depth)
        return margins.squeeze()

    def derivatives(self, targets, margins):
        if self.objective == "reg:squarederror":
            return margins - targets, np.ones_like(margins)
        p = expit(margins) if self.objective == "binary:logistic" else softmax(margins, axis=1)
        return p - targets, p * (1 - p) * (1 if self.objective == "binary:logistic" else 2)

    def shrunk(self, g):
        return np.sign(g.sum()) * max(abs(g.sum()) - self.reg_alpha, 0)

    def term(self, g, h):
        return self.shrunk(g) ** 2 / (h.sum() + self.reg_lambda)

    def grow(self, X, g, h, depth):
        """The tree's value on each row."""
        best_gain, best = 1e-10, None
        for column in X.T if depth else []:
            for threshold in [-np.inf, *np.unique(column[~np.isnan(column)])[1:]]:
                for left in (column < threshold, ~(column >= threshold)):
                    if left.any() and not left.all() and min(h[left].sum(), h[~left].sum()) >= self.min_child_weight:
                        gain = (self.term(g[left], h[left]) + self.term(g[~left], h[~left]) - self.term(g, h)) / 2
                        if gain - self.gamma > best_gain * (1 + 1e-9):
                            best_gain, best = gain - self.gamma, left
        values = np.full(len(g), -self.shrunk(g) / (h.sum() + self.reg_lambda) * self.learning_rate)
        for side in () if best is None else (best, ~best):
            values[side] = self.grow(X[side], g[side], h[side], depth - 1)
        return values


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
