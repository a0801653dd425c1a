"""The metrics of every round so far, and the best of them."""

import math
from typing import Any

import numpy as np

Scores = dict[str, dict[str, float]]  # by evaluation set and then by metric


class History:
    """The last metric of the last set decides which round is best. Curves begin at `first_round`."""

    def __init__(self, first_round: int, higher_is_better: bool, patience: int | None) -> None:
        self.first_round = self.n_rounds = first_round
        self.sign, self.patience = -1 if higher_is_better else 1, patience
        self.curves: dict[str, dict[str, list[float]]] = {}
        self.best_iteration: int | None = None
        self.best_score = self.sign * math.inf

    def add(self, scores: Scores) -> None:
        score = math.nan
        for name, metrics in scores.items():
            for metric, score in metrics.items():
                self.curves.setdefault(name, {}).setdefault(metric, []).append(score)
        if self.sign * score < self.sign * self.best_score:
            self.best_iteration, self.best_score = self.n_rounds, score
        self.n_rounds += 1

    def take_over(self, earlier: dict[str, Any] | None, scores: Scores) -> None:
        """Go on from a model's history, if `scores` of its last round show that the sets and metrics are the same."""
        curves, n_rounds = (earlier or {}).get("evals", {}), self.n_rounds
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
        """Before patience runs out, unless one of them is a new best."""
        if self.patience is None:
            return np.inf
        last_good = self.first_round - 1 if self.best_iteration is None else self.best_iteration
        return last_good + 1 + self.patience - self.n_rounds

    @property
    def kept_rounds(self) -> int:
        return self.n_rounds if self.patience is None or self.best_iteration is None else self.best_iteration + 1

    def recorded(self, is_final: bool) -> dict[str, Any] | None:
        """As a model file holds it. Only a model that early stopping has cut has a best round."""
        is_cut = is_final and self.patience is not None and self.best_iteration is not None
        return (
            {
                "evals": {name: {key: list(curve) for key, curve in of.items()} for name, of in self.curves.items()},
                "best_iteration": self.best_iteration if is_cut else None,
                "best_score": self.best_score if is_cut else None,
            }
            if self.curves
            else None
        )
