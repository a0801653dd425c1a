"""Minimise `sum w (y - f)^2 + alpha sum |value|` over rules by column generation, with an unpenalised intercept."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuboost.analysis.lasso.active_set import ActiveSet
from gpuboost.analysis.lasso.row_sets import RowSets
from gpuboost.backends.protocol import Backend
from gpuboost.data.reductions import sum_lines
from gpuboost.utils.arrays import Array, to_host

MARKED_CELLS = 1 << 24  # bounds the bools that wait to be packed
MIN_OFFERED, MAX_OFFERED = 200, 600
MIN_PROGRESS = 1e-14
MIN_SLACK = 1e-9  # keeps out the copy of a rule that is held


class Offer(NamedTuple):
    """The rules that pricing found. A rule's correlation is the sum of its rows' weighted residuals."""

    rules: Sequence[Hashable]  # some whose |correlation| exceeds the limit; those already held are skipped
    max_correlation: float  # in size, of all rules. The gap is certified if this is exact or too large.
    signs: np.ndarray | None = None  # the sign that each rule's value may take, or 0 for either


# From each row's weighted residual on the device (they sum to 0), the limit alpha / 2, and how many rules are wanted.
Price = Callable[[Array, float, int], Offer]
# From some rules to whether each holds for each row: bools of shape (n_rules, n_rows) on the device.
Mark = Callable[[list[Any]], Array]


class Lasso:
    """A working set of rules with their values. A rule is any hashable that `mark` understands.

    `targets` and the positive `weights` are vectors on the backend's device, and all calls go inside
    `backend.active()`. The Gram matrix has rounded weights, but correlations have the true ones, so rounds reach the
    true optimum. Results have the same bits on every device.
    """

    def __init__(self, targets: Array, weights: Array | None, mark: Mark, backend: Backend) -> None:
        self.backend = backend
        self._mark = mark
        self._weights = backend.xp.ones(len(targets)) if weights is None else weights.astype(np.float64)
        self._total_weight = self._sum(self._weights)
        self._mean = self._sum(self._weights * targets) / self._total_weight
        self._targets = targets.astype(np.float64) - self._mean
        self.rules: list[Any] = []
        self._sets = RowSets(to_host(self._weights), backend)
        self._solver = ActiveSet()
        self._sizes = np.zeros(0)
        self.intercept, self.residuals = self._fit_intercept(self.values)

    @property
    def values(self) -> np.ndarray:
        return self._solver.values

    @property
    def fitted(self) -> Array:
        return self._mean + (self._targets - self.residuals)

    def move_targets(self, steps: Array) -> None:
        """Put each row's target at its fitted value plus its step, to minimise another loss by repeated squares."""
        shift = self._sum(self._weights * steps) / self._total_weight
        self._targets = self._targets - self.residuals + steps - shift
        self._mean += shift
        self.intercept += shift
        self.residuals = steps - shift

    @property
    def squared_error(self) -> float:
        return self._sum(self._weights * self.residuals * self.residuals)

    def objective(self, alpha: float) -> float:
        return self.squared_error + alpha * math.fsum(abs(self.values))

    def lower_bound(self, alpha: float, max_correlation: float) -> float:
        """Return the dual objective at the residuals, scaled down until no correlation exceeds alpha / 2."""
        fraction = alpha / 2 / max_correlation if max_correlation > alpha / 2 else 1.0
        return fraction * (
            2 * self._sum(self._weights * self.residuals * self._targets) - fraction * self.squared_error
        )

    def solve(self, alpha: float, price: Price, tolerance: float, max_rounds: int) -> float:
        """Generate columns from the present values, until the gap is `tolerance` of the objective or rounds stall.

        Returns the duality gap: how far the objective can be above the optimum.
        """
        bound = 0.0
        last = math.inf
        for rounds_left in range(max_rounds, -1, -1):
            offer = self.ask(price, alpha)
            objective = self.objective(alpha)
            bound = max(bound, self.lower_bound(alpha, offer.max_correlation))
            if objective - bound <= tolerance * objective or objective >= last * (1 - MIN_PROGRESS):
                break
            if rounds_left:
                self.refit(alpha, offer)
            last = objective
        return max(objective - bound, 0.0)

    def ask(self, price: Price, alpha: float) -> Offer:
        """Run the pricing step on the present residuals."""
        n_wanted = min(max(len(self.rules), MIN_OFFERED), MAX_OFFERED)
        return price(self._weights * self.residuals, alpha / 2, n_wanted)

    def refit(self, alpha: float, offer: Offer, slack: float = MIN_SLACK) -> None:
        """Add the offered rules, solve on the working set, and drop the rules whose value is 0.

        A rule stays at 0 unless its correlation exceeds alpha / 2 by the fraction `slack`.
        """
        self._add(offer)
        self._solver.solve(self._sets.sums(self._weights * self.residuals), alpha, slack)
        kept = self._solver.drop_inactive()
        self.rules = [self.rules[index] for index in kept]
        self._sizes = self._sizes[kept]
        self._sets.bits = self._sets.bits[self.backend.put(kept)]
        self.intercept, self.residuals = self._fit_intercept(self.values)

    def relaxed(self, relief: float) -> tuple[float, np.ndarray]:
        """Return the intercept and values of the same rules with less shrinkage: as if alpha were less by `relief`."""
        values = self._solver.relaxed(relief)
        return self._fit_intercept(values)[0], values

    def _add(self, offer: Offer) -> None:
        """Add the offered rules that are new, with their rows of the centred Gram matrix."""
        signs = dict(zip(offer.rules, np.zeros(len(offer.rules)) if offer.signs is None else offer.signs, strict=True))
        held = set(self.rules)
        new = [rule for rule in signs if rule not in held]
        if not new:
            return
        first = len(self.rules)
        sets = self._sets
        step = MARKED_CELLS // len(self._targets) + 1
        parts = [sets.pack(self._mark(new[start : start + step])) for start in range(0, len(new), step)]
        sets.bits = self.backend.xp.concatenate([sets.bits, *parts])
        overlaps = sets.overlaps(first)
        self.rules = self.rules + new
        self._sizes = np.concatenate([self._sizes, overlaps.diagonal(first)])
        centred = overlaps - self._sizes[first:, None] * (self._sizes / sets.total_weight)
        self._solver.extend(centred, np.array([signs[rule] for rule in new]))

    def _fit_intercept(self, values: np.ndarray) -> tuple[float, Array]:
        """Return the best intercept for these values, and the residuals."""
        residuals = self._targets - self._sets.combine(values)
        shift = self._sum(self._weights * residuals) / self._total_weight
        return self._mean + shift, residuals - shift

    def _sum(self, values: Array) -> float:
        return float(sum_lines(values, self.backend))
