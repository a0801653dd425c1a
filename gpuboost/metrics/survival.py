"""The negative log likelihoods of the two survival models."""

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.data.reductions import sum_lines
from gpuboost.data.targets import Targets
from gpuboost.data.weighted_rows import WeightedRows
from gpuboost.formulas.elementary import log64
from gpuboost.metrics.base import Measure, Metric
from gpuboost.objectives import OBJECTIVES
from gpuboost.objectives.formulas import aft, cox
from gpuboost.objectives.formulas.links import apply_link
from gpuboost.objectives.survival import AFT_COST, AcceleratedFailureTime, RiskSets
from gpuboost.utils.arrays import Array
from gpuboost.utils.grid import Grid


class CoxLoss(Metric):
    """Minus the logarithm of Cox's partial likelihood, as a weighted mean over the events."""

    @property
    def needs_all_rows(self) -> bool:
        return True

    def prepare(self, targets: Targets, backend: Backend) -> Measure:
        OBJECTIVES["survival:cox"].check_labels(targets)
        sets, n_rows = RiskSets(targets, backend), len(targets)
        total_weight = float(sum_lines(sets.events, backend))

        def measure(trace: Array) -> Array:
            self.check_outputs(trace, 1)
            hazards, risks = sets.hazards_and_risks(trace)
            odds = backend.xp.empty((len(trace), n_rows), np.float64)
            arguments = hazards, sets.order, sets.last_tied, risks, n_rows, odds
            backend.each(cox.odds_against_event, Grid(*odds.shape), *arguments)
            backend.each(apply_link, Grid(odds.size, cost=1), log64, odds)
            return sum_lines(odds * sets.events, backend) / total_weight

        return measure


class FailureTimeLoss(Metric):
    """Minus the log likelihood of the accelerated failure time model, as a weighted mean over the rows."""

    def prepare(self, targets: Targets, backend: Backend) -> Measure:
        objective, rows = self.objective, WeightedRows(targets, backend)
        assert isinstance(objective, AcceleratedFailureTime)
        objective.check_labels(targets)
        model = objective.noise, objective.settings[0], objective.log_bounds(targets, backend)
        total_weight = float(rows.known_weights()[0])

        def measure(trace: Array) -> Array:
            losses = backend.xp.empty((len(trace), rows.n_rows), np.float64)
            backend.each(aft.aft_losses, Grid(*losses.shape, cost=AFT_COST), *model, trace, rows.n_rows, losses)
            return rows.total(losses) / total_weight

        return measure
