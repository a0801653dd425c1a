"""Solve the lasso exactly on a Gram matrix, by an active-set method that warm-starts from the last solution."""

import numpy as np

from gpuboost.analysis.lasso.cholesky import Cholesky, subtract_lines

# Rules are often dependent, as a node is on its children. Damping makes such a direction a long step, which ends where
# a value reaches 0. It slows steps and so does not move the optimum.
DAMPING = 1e-10
BATCH = 32


class ActiveSet:
    """Minimises ``v'Gv - 2 c'v + alpha |v|`` over the values v, for a Gram matrix G that gains and loses columns.

    The active columns are those whose value may differ from 0. Each has a fixed sign, which makes the penalty linear.

    Attributes
    ----------
    values : float64 array of shape (n_columns,)
    """

    def __init__(self) -> None:
        self.values = np.zeros(0)
        self._gram = np.zeros((0, 0))
        self._allowed = np.zeros(0)  # the sign that each column may take, or 0 for either
        self._signs = np.zeros(0)  # the sign that each active column has
        self._active = np.zeros(0, np.int64)
        self._factor = Cholesky()  # of the active columns' Gram matrix

    def extend(self, lines: np.ndarray, allowed: np.ndarray) -> None:
        """Add columns, by their rows of the Gram matrix and the sign that each may take, or 0 for either."""
        old = len(self.values)
        self._gram = np.pad(self._gram, (0, len(lines)))
        self._gram[old:] = lines
        self._gram[:, old:] = lines.T
        self.values = np.pad(self.values, (0, len(lines)))
        self._signs = np.pad(self._signs, (0, len(lines)))
        self._allowed = np.concatenate([self._allowed, allowed])

    def drop_inactive(self) -> np.ndarray:
        """Forget the inactive columns, and return the former indices of those that stay."""
        kept = self._active
        self._active = np.arange(len(self._active))
        self._gram = self._gram[np.ix_(kept, kept)]
        self.values = self.values[kept]
        self._signs = self._signs[kept]
        self._allowed = self._allowed[kept]
        return kept

    def solve(self, correlations: np.ndarray, alpha: float, slack: float) -> None:
        """Minimise, by alternating Newton steps on the active columns with admitting new ones.

        `correlations` is `c - Gv` at the present values. It is overwritten. See `Lasso.refit` for `slack`.
        """
        for _ in range(len(correlations) + 1):  # a bound that only rounding errors could reach
            before = self.values.copy()
            self._descend(correlations[self._active] - alpha / 2 * self._signs[self._active])
            subtract_lines(correlations, self.values - before, self._gram)
            if not self._admit(correlations, alpha / 2, slack):
                return
        self._remove(np.flatnonzero(self.values[self._active] == 0))

    def relaxed(self, relief: float) -> np.ndarray:
        """Return the values if alpha were less by `relief` and each penalty kept its direction (the relaxed lasso)."""
        values = self.values.copy()
        values[self._active] += self._factor.solve(relief / 2 * self._signs[self._active])
        return np.where(values * self._allowed < 0, self.values, values)

    def _descend(self, excess: np.ndarray) -> None:
        """Take Newton steps. Each stops where a value would change its sign, and that column leaves.

        `excess` is each active column's correlation less its signed penalty: minus half the objective's gradient.
        """
        while len(active := self._active):
            step = self._factor.solve(excess)
            values = self.values[active]
            shrinking = np.flatnonzero(step * self._signs[active] < 0)
            reaches = -values[shrinking] / step[shrinking]
            fraction = reaches.min(initial=1.0)
            stopped = shrinking[reaches <= fraction]
            self.values[active] += fraction * step
            self._remove(stopped)
            if fraction == 1:
                return
            excess = np.delete(excess, stopped) * (1 - fraction)

    def _remove(self, places: np.ndarray) -> None:
        for place in places[::-1].tolist():
            self._factor.remove(place)
        self.values[self._active[places]] = 0
        self._active = np.delete(self._active, places)

    def _admit(self, correlations: np.ndarray, limit: float, slack: float) -> bool:
        """Activate some columns whose correlation exceeds the limit, and return whether there were any.

        They are picked greedily with trial coordinate steps, which keeps near copies from entering together.
        """
        sizes = self._gram.diagonal()
        threshold = abs(correlations[self._active]).max(initial=limit) * (1 + slack)
        is_wanted = (abs(correlations) > threshold) & (correlations * self._allowed >= 0) & (sizes > 0)
        is_wanted[self._active] = False
        wanted = np.flatnonzero(is_wanted)
        signs = np.sign(correlations[wanted])
        chosen: list[int] = []
        excess = abs(correlations[wanted]) - limit
        lengths = np.sqrt(sizes[wanted])
        while len(chosen) < min(BATCH, len(wanted)):
            best = (excess / lengths).argmax()
            if not excess[best] > 0:
                break
            column = wanted[best]
            chosen.append(column)
            excess -= excess[best] / sizes[column] * signs[best] * signs * self._gram[column, wanted]
            excess[best] = -np.inf
            self._signs[column] = signs[best]
        if chosen:
            self._active = np.concatenate([self._active, chosen])
            lines = self._gram[np.ix_(np.array(chosen), self._active)]
            damping = DAMPING * sizes[chosen]
            lines[:, -len(chosen) :] += np.diag(damping)
            self._factor.append(lines, damping)
        return bool(chosen)
