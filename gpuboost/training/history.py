"""The learning curves of a fit, and the state of its early stopping."""

import math
from typing import Any

import numpy as np

Scores = dict[str, dict[str, float]]  # by evaluation set and then by metric


class History:
    """Records each round's scores and tracks the best round, which the last metric of the last set decides.

    The curves begin at `first_round`. `patience` is `early_stopping_rounds`, or None for a fit that never stops early.
    """

    def __init__(self, first_round: int, higher_is_better: bool, patience: int | None) -> None:
        self.first_round = self.n_rounds = first_round
        self.sign = -1 if higher_is_better else 1  # turns a score into a loss
        self.patience = patience
        self.curves: dict[str, dict[str, list[float]]] = {}
        self.best_iteration: int | None = None
        self.best_score = self.sign * math.inf

    def add(self, scores: Scores) -> None:
        """Record the scores of the next round."""
        score = math.nan
        for name, metrics in scores.items():
            for metric, score in metrics.items():
                self.curves.setdefault(name, {}).setdefault(metric, []).append(score)
        if self.sign * score < self.sign * self.best_score:
            self.best_iteration = self.n_rounds
            self.best_score = score
        self.n_rounds += 1

    def take_over(self, earlier: dict[str, Any] | None, scores: Scores) -> None:
        """Continue an earlier model's curves, if the `scores` of its last round show the same sets and metrics."""
        curves = (earlier or {}).get("evals", {})
        n_rounds = self.n_rounds
        last_scores = {
            name: {metric: curve[n_rounds - 1] for metric, curve in metrics.items() if len(curve) >= n_rounds > 0}
            for name, metrics in curves.items()
        }
        if scores and last_scores == scores:
            self.first_round = self.n_rounds = 0
            for index in range(n_rounds):
                self.add({name: {metric: curves[name][metric][index] for metric in scores[name]} for name in scores})

    @property
    def rounds_left(self) -> float:
        """The rounds until patience runs out, unless one of them is a new best."""
        if self.patience is None:
            return np.inf
        last_good = self.first_round - 1 if self.best_iteration is None else self.best_iteration
        return last_good + 1 + self.patience - self.n_rounds

    @property
    def kept_rounds(self) -> int:
        """The rounds that the model keeps: with early stopping, those up to the best."""
        return self.n_rounds if self.patience is None or self.best_iteration is None else self.best_iteration + 1

    def recorded(self, is_final: bool, since: int = 0) -> dict[str, Any] | None:
        """Return the history from round `since` on, as a model file holds it.

        Only a model that early stopping has cut has a best round.
        """
        is_cut = is_final and self.patience is not None and self.best_iteration is not None
        if not self.curves:
            return None
        return {
            "evals": {
                name: {metric: curve[max(since - self.first_round, 0) :] for metric, curve in metrics.items()}
                for name, metrics in self.curves.items()
            },
            "best_iteration": self.best_iteration if is_cut else None,
            "best_score": self.best_score if is_cut else None,
        }
