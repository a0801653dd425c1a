"""The exact lasso on a Gram matrix, by an active set. Each solve starts from the last."""

import numpy as np

from gpuboost.analysis.lasso.cholesky import Cholesky, subtract_lines

# Rules are often dependent, as a node is on its children. Damping makes such a direction a long step, which ends where
# a value reaches 0. It slows steps and so does not move the optimum.
DAMPING = 1e-10
BATCH = 32


class ActiveSet:
    """Minimises `v'Gv - 2 c'v + alpha |v|`.

    Attributes
    ----------
    values : float64 array of shape (n_columns,)
    """

    def __init__(self) -> None:
        self.values, self._gram = np.zeros(0), np.zeros((0, 0))
        self._allowed, self._signs = np.zeros(0), np.zeros(0)
        self._active, self._factor = np.zeros(0, np.int64), Cholesky()

    def extend(self, lines: np.ndarray, allowed: np.ndarray) -> None:
        """Add columns, by their rows of the Gram matrix and the sign that each may take, or 0 for either."""
        old = len(self.values)
        self._gram = np.pad(self._gram, (0, len(lines)))
        self._gram[old:], self._gram[:, old:] = lines, lines.T
        self.values, self._signs = np.pad(self.values, (0, len(lines))), np.pad(self._signs, (0, len(lines)))
        self._allowed = np.concatenate([self._allowed, allowed])

    def drop_inactive(self) -> np.ndarray:
        """Returns the columns that stay."""
        kept, self._active = self._active, np.arange(len(self._active))
        self._gram = self._gram[np.ix_(kept, kept)]
        self.values, self._signs, self._allowed = self.values[kept], self._signs[kept], self._allowed[kept]
        return kept

    def solve(self, pulls: np.ndarray, alpha: float, slack: float) -> None:
        """`pulls` is `c - Gv` at the present values. It is overwritten. See `Lasso.refit` for `slack`."""
        for _ in range(len(pulls) + 1):  # a bound that only rounding errors could reach
            before = self.values.copy()
            self._descend(pulls[self._active] - alpha / 2 * self._signs[self._active])
            subtract_lines(pulls, self.values - before, self._gram)
            if not self._admit(pulls, alpha / 2, slack):
                return
        self._remove(np.flatnonzero(self.values[self._active] == 0))

    def relaxed(self, relief: float) -> np.ndarray:
        """The values if alpha were less by `relief`, and each penalty kept its direction."""
        values = self.values.copy()
        values[self._active] += self._factor.solve(relief / 2 * self._signs[self._active])
        return np.where(values * self._allowed < 0, self.values, values)

    def _descend(self, excess: np.ndarray) -> None:
        """Newton steps, each of which stops where a value would change its sign."""
        while len(active := self._active):
            step, values = self._factor.solve(excess), self.values[active]
            shrinking = np.flatnonzero(step * self._signs[active] < 0)
            reaches = -values[shrinking] / step[shrinking]
            share = reaches.min(initial=1.0)
            stopped = shrinking[reaches <= share]
            self.values[active] += share * step
            self._remove(stopped)
            if share == 1:
                return
            excess = np.delete(excess, stopped) * (1 - share)

    def _remove(self, places: np.ndarray) -> None:
        for place in places[::-1].tolist():
            self._factor.remove(place)
        self.values[self._active[places]] = 0
        self._active = np.delete(self._active, places)

    def _admit(self, pulls: np.ndarray, limit: float, slack: float) -> bool:
        """Activate some columns that pull harder than the limit. Trial steps keep near copies from coming together."""
        sizes = self._gram.diagonal()
        bar = abs(pulls[self._active]).max(initial=limit) * (1 + slack)
        is_wanted = (abs(pulls) > bar) & (pulls * self._allowed >= 0) & (sizes > 0)
        is_wanted[self._active] = False
        wanted = np.flatnonzero(is_wanted)
        signs, chosen = np.sign(pulls[wanted]), list[int]()
        excess, lengths = abs(pulls[wanted]) - limit, np.sqrt(sizes[wanted])
        while len(chosen) < min(BATCH, len(wanted)) and excess[best := (excess / lengths).argmax()] > 0:
            chosen.append(column := wanted[best])
            excess -= excess[best] / sizes[column] * signs[best] * signs * self._gram[column, wanted]
            excess[best], self._signs[column] = -np.inf, signs[best]
        if chosen:
            self._active = np.concatenate([self._active, chosen])
            lines, damping = self._gram[np.ix_(np.array(chosen), self._active)], DAMPING * sizes[chosen]
            lines[:, -len(chosen) :] += np.diag(damping)
            self._factor.append(lines, damping)
        return bool(chosen)
