"""Fit a sum of boxes by least squares, with their total |weight| as a penalty or as a constraint."""

import math
from typing import NamedTuple

import numpy as np

from gpuboost.analysis.lasso.cells import CellRule, Cells
from gpuboost.analysis.lasso.pricing import Pricing
from gpuboost.analysis.lasso.solver import Lasso
from gpuboost.data.reductions import sum_lines

MAX_ALPHAS = 100
ROUGH = 0.02  # the relative gap at which an alpha on the way counts as solved
NEGLIGIBLE = 1e-6  # as a fraction of the constant's error: a smaller objective is measured as this


class Solution(NamedTuple):
    """A fitted sum of rules. `gap` is the duality gap, which bounds how far `objective` is above the optimum."""

    rules: list[CellRule]
    values: np.ndarray
    intercept: float
    alpha: float
    objective: float
    gap: float


class TreeLasso:
    """The lasso over all boxes of at most `depth` conditions on the cells. Use it inside `backend.active()`."""

    def __init__(self, cells: Cells, depth: int, tolerance: float, max_rounds: int) -> None:
        self.cells = cells
        self.tolerance = tolerance
        self.max_rounds = max_rounds
        self.lasso = Lasso(
            cells.backend.put(cells.targets), cells.backend.put(cells.weights), cells.mark, cells.backend
        )
        self.pricing = Pricing(cells, depth, self.lasso)
        self.mean = self.lasso.intercept
        self.constant_error = self.lasso.squared_error

    def has_converged(self, solution: Solution) -> bool:
        return solution.gap <= self.tolerance * max(solution.objective, NEGLIGIBLE * self.constant_error)

    def penalised(self, alpha: float, tolerance: float | None = None) -> Solution:
        """Minimise the squared error plus `alpha` times the total |weight|, starting from the last solution."""
        lasso = self.lasso
        gap = 0.0
        if self.constant_error:
            gap = lasso.solve(alpha, self.pricing, tolerance or self.tolerance, self.max_rounds)
        objective = lasso.objective(alpha) + self.cells.merged_error
        return Solution(lasso.rules, lasso.values.copy(), lasso.intercept, alpha, objective, gap)

    def constrained(self, limit: float) -> Solution:
        """Minimise the squared error with a total |weight| of at most `limit`, by safeguarded Newton steps on alpha.

        Each penalised fit gives a lower bound and, once shrunk to the limit, a candidate.
        """
        alpha = math.sqrt(self.constant_error * self.cells.weights.sum())  # so large that no rule pays
        best = Solution([], np.zeros(0), self.mean, alpha, self.constant_error + self.cells.merged_error, 0.0)
        bound = self.cells.merged_error
        tolerance = ROUGH
        stride = 4.0  # the largest factor by which alpha may change; it shrinks at each turn
        direction = -1.0
        for _ in range(MAX_ALPHAS if limit and self.constant_error else 0):
            found = self.penalised(alpha, tolerance)
            total = math.fsum(abs(found.values))
            bound = max(bound, found.objective - found.gap - alpha * limit)
            best = min(self._shrunk(found, limit / max(total, limit)), best, key=lambda solution: solution.objective)
            best = best._replace(gap=max(best.objective - bound, 0.0))
            if self.has_converged(best) or self.pricing.n_calls > self.max_rounds:
                break
            slope = np.sum(np.sign(found.values) * (self.lasso.relaxed(alpha)[1] - found.values)) / alpha
            step = (total - limit) / slope if slope > 0 else -alpha
            if step * direction < 0:
                stride = stride**0.7
                direction = -direction
            alpha = float(np.clip(alpha + step, alpha / stride, alpha * stride))
            nearness = min(ROUGH, (total / limit - 1) ** 2, best.gap / found.objective / 4)
            tolerance = max(nearness, self.tolerance / 4 * best.objective / found.objective)
        return best

    def _shrunk(self, found: Solution, fraction: float) -> Solution:
        """Return the solution with its values times `fraction`, and its squared error as the objective."""
        residuals = fraction * self.lasso.residuals + (1 - fraction) * self.cells.backend.put(
            self.cells.targets - self.mean
        )
        error = float(sum_lines(self.cells.backend.put(self.cells.weights) * residuals * residuals, self.cells.backend))
        intercept = self.mean + fraction * (found.intercept - self.mean)
        return found._replace(
            values=fraction * found.values, intercept=intercept, objective=error + self.cells.merged_error
        )
