"""Losses on one number: squared, pseudo-Huber and squared log error, Poisson, gamma and Tweedie."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.data.targets import Targets
from gpuboost.formulas.elementary import exp64, expm1_64, log, log1p_64
from gpuboost.objectives.base import Objective, require_labels
from gpuboost.objectives.formulas.links import apply_link
from gpuboost.objectives.solve import bind_slopes, find_root

MIN_MEAN = 1e-9  # stands in for labels that are all 0, whose best margin is infinite
HUBER_PENALTY = 0.05  # more would hold back the few large labels of a long tail


class PseudoHuber(Objective):
    """The pseudo-Huber loss: squared near 0, and linear far from it. `settings` holds `huber_slope`."""

    def best_for_column(self, column: Targets, backend: Backend) -> float:
        return find_root(bind_slopes(self, column, 1, backend), column.global_quantiles([0.5]))

    def penalty_unit(self, targets: Targets) -> float:
        """Return a fraction of a typical row's Hessian.

        An outlier's Hessian is next to 0, so with no penalty a leaf of outliers would step all the way to them.
        """
        if targets.base_margin is not None:
            targets.offsets(targets.n_columns)
        distance = max(_typical_distance(targets.residuals(output)) for output in range(targets.n_columns))
        steepness = distance / self.settings[0]
        return HUBER_PENALTY / (1 + steepness)


def _typical_distance(column: Targets) -> float:
    """Return the median absolute deviation of the labels that differ from the median. Collective."""
    distances = abs(column.labels.astype(np.float64) - column.global_quantiles([0.5])[0])
    if column.span == 0:
        return 0.0
    return column.with_labels(column.xp.where(distances > 0, distances, np.nan)).global_quantiles([0.5])[0]


class SquaredLog(Objective):
    """The squared difference of log(1 + prediction) and log(1 + label)."""

    def check_labels(self, targets: Targets) -> None:
        super().check_labels(targets)
        require_labels(targets.lowest > -1, self.name, "labels above -1", targets)

    def best_for_column(self, column: Targets, backend: Backend) -> float:
        logs = column.labels.astype(np.float64)
        backend.each(apply_link, len(logs), log1p_64, logs)
        return float(expm1_64(Targets(logs, column.weights, row_layout=column.row_layout).global_mean()))


class LogLink(Objective):
    """The base of the objectives that predict a positive number, whose logarithm is the margin."""

    inverse_link = staticmethod(exp64)

    def link(self, score: float) -> float:
        if score <= 0:
            raise ValueError(f"base_score must be above 0 for {self.name}, not {score}.")
        return log(score)


class Poisson(LogLink):
    """The negative log likelihood of counts."""

    def check_labels(self, targets: Targets) -> None:
        super().check_labels(targets)
        require_labels(targets.lowest >= 0, self.name, "labels of 0 or more", targets)

    def best_for_column(self, column: Targets, backend: Backend) -> float:
        return column.global_mean() or MIN_MEAN


class Tweedie(Poisson):
    """The negative log likelihood of a compound Poisson-gamma distribution. `settings` holds the variance power."""

    def configure(self, params: Mapping[str, Any]) -> Self:
        tweedie = super().configure(params)
        return dataclasses.replace(tweedie, default_metric=f"tweedie-nloglik@{tweedie.settings[0]}")


class Gamma(LogLink):
    """The negative log likelihood of positive amounts under a gamma distribution."""

    def check_labels(self, targets: Targets) -> None:
        super().check_labels(targets)
        require_labels(targets.lowest > 0, self.name, "labels above 0", targets, "reg:tweedie takes zeros.")
