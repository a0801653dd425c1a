"""Objectives for censored times: Cox's proportional hazards, and the accelerated failure time (AFT) model."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from gpuboost.backends.job import WriteGradients
from gpuboost.backends.protocol import Backend
from gpuboost.data.reductions import accumulate_lines
from gpuboost.data.targets import Targets
from gpuboost.data.weighted_rows import WeightedRows
from gpuboost.formulas.elementary import exp64
from gpuboost.objectives.base import require_labels, require_one_column
from gpuboost.objectives.formulas import aft, cox
from gpuboost.objectives.regression import LogLink
from gpuboost.objectives.solve import bind_slopes, find_root
from gpuboost.utils.arrays import Array
from gpuboost.utils.grid import Grid

NOISES = {"normal": aft.NORMAL, "logistic": aft.LOGISTIC, "extreme": aft.EXTREME}
LONGEST_STEP = 5.0  # in the logarithm of a time
AFT_COST = 20
NO_ZERO = "a survival likelihood has no zero from which to measure a fraction of it"


class RiskSets:
    """The rows sorted from the latest time to the earliest, so that each row's risk set is a prefix.

    `gpuboost.objectives.formulas.cox` describes the arrays.
    """

    def __init__(self, targets: Targets, backend: Backend) -> None:
        xp = backend.xp
        self.backend = backend
        rows = WeightedRows(targets, backend)
        keys = -abs(rows.labels[0])
        self.order = xp.argsort(keys, kind="stable")
        keys = keys[self.order]
        self.first_tied = xp.searchsorted(keys, keys, side="left")
        self.last_tied = xp.searchsorted(keys, keys, side="right") - 1
        self.weights = rows.weights[self.order].astype(np.float64) / targets.weight_scale
        self.events = self.weights * (rows.labels[0][self.order] > 0)

    def hazards_and_risks(self, margins: Array) -> tuple[Array, Array]:
        """Return each row's hazard, and the weighted sum of the hazards up to each place in `order`.

        Both have the shape of `margins`, which is (..., n_rows).
        """
        backend = self.backend
        n_rows = len(self.order)
        hazards, risks = (backend.xp.empty(margins.shape, np.float64) for _ in range(2))
        backend.each(cox.take_hazard, Grid(margins.size, cost=1), margins, hazards)
        grid = Grid(margins.size // n_rows, n_rows)
        backend.each(cox.weigh_hazards, grid, hazards, self.order, self.weights, n_rows, risks)
        accumulate_lines(risks, backend)
        return hazards, risks


class Cox(LogLink):
    """Cox's partial likelihood. It predicts the hazard ratio. A label is a time, negated if it is censored."""

    why_not_compressible = NO_ZERO

    @property
    def repeats_launches(self) -> bool:
        return True

    def check_labels(self, targets: Targets) -> None:
        if targets.row_layout.is_distributed:
            raise ValueError(
                f"{self.name} cannot be distributed, since a row's risk set spans all workers. Use survival:aft, or "
                "fit in one process."
            )
        require_one_column(self.name, targets)
        require_labels(targets.highest > 0, self.name, "at least one event, which is a label above 0", targets)

    def best_for_column(self, column: Targets, backend: Backend) -> float:
        return 1.0  # every constant has the same loss

    def strata(self, targets: Targets) -> Array | None:
        """Separate the rows with an event from the censored ones."""
        return (targets.labels > 0).astype(np.int64)

    def bind(self, targets: Targets, backend: Backend) -> WriteGradients:
        sets = RiskSets(targets, backend)
        n_rows = len(targets)
        event_terms = backend.xp.empty((2, n_rows), np.float64)

        def write_gradients(margins: Array, grad_hess: Array, round_index: int) -> None:
            hazards, risks = sets.hazards_and_risks(margins)
            backend.each(cox.write_event_terms, n_rows, risks, sets.last_tied, sets.events, n_rows, event_terms)
            accumulate_lines(event_terms, backend)
            layout = sets.order, sets.first_tied, sets.weights, sets.events
            backend.each(cox.cox_gradients, n_rows, hazards, *layout, event_terms, n_rows, grad_hess)

        return write_gradients


@dataclasses.dataclass(frozen=True)
class AcceleratedFailureTime(LogLink):
    """The likelihood of log(time) = margin + scale * noise. `settings` holds the scale.

    The labels are exact times, or two columns with a lower and an upper bound.
    """

    noise: int = aft.NORMAL

    other_params = ("aft_loss_distribution",)
    why_not_compressible = NO_ZERO

    @property
    def repeats_launches(self) -> bool:
        return True

    def configure(self, params: Mapping[str, Any]) -> Self:
        scaled = super().configure(params)
        noise = NOISES[params.get("aft_loss_distribution") or "normal"]
        # The other two losses run straight in a tail, where Newton steps have no bound.
        limit = {} if noise == aft.NORMAL else {"max_delta_step": LONGEST_STEP * max(scaled.settings[0], 1.0)}
        return dataclasses.replace(scaled, noise=noise, default_params=limit)

    def check_labels(self, targets: Targets) -> None:
        if targets.n_columns > 2:
            raise ValueError(f"{self.name} needs exact times, or two columns of bounds; y has {targets.n_columns}.")
        lower, upper = (targets.labels, targets.labels) if targets.n_columns == 1 else targets.labels
        if bool(targets.xp.isnan(targets.labels).any()):
            raise ValueError(f"y contains NaN. For {self.name}, an unknown lower bound is 0 and an upper one inf.")
        require_labels(targets.lowest >= 0 and not bool((upper <= 0).any()), self.name, "times above 0", targets)
        if bool((lower > upper).any()):
            raise ValueError(f"{self.name} needs lower bounds in y's first column, but one exceeds its upper bound.")

    def count_outputs(self, targets: Targets, num_class: int | None) -> int:
        super().count_outputs(targets, num_class)
        return 1

    def log_bounds(self, targets: Targets, backend: Backend) -> Array:
        """Return the logarithms of each time's lower and upper bound, as float64 of shape (2, n_rows)."""
        labels = WeightedRows(targets, backend).labels
        times = backend.xp.stack([labels[0], labels[-1]])  # an exact time is both of its bounds
        backend.each(aft.log_bound, times.size, times, times)
        return times

    def best_constant(self, targets: Targets, n_outputs: int, backend: Backend) -> float:
        xp = backend.xp
        bounds = self.log_bounds(targets, backend)
        lowest, highest = targets.row_layout.global_bounds(bounds[xp.isfinite(bounds)])
        if lowest > highest:
            return 1.0
        root = find_root(bind_slopes(self, targets, 1, backend), [0.5 * (lowest + highest)])
        # If all rows are censored on one side, the loss falls for ever.
        reach = 4 * LONGEST_STEP * self.settings[0]
        return float(exp64(min(max(root, lowest - reach), highest + reach)))

    def bind(self, targets: Targets, backend: Backend) -> WriteGradients:
        bounds = self.log_bounds(targets, backend)
        grid = Grid(len(targets), cost=AFT_COST)

        def write_gradients(margins: Array, grad_hess: Array, round_index: int) -> None:
            backend.each(
                aft.aft_gradients, grid, self.noise, self.settings[0], bounds, margins, len(targets), grad_hess
            )

        return write_gradients
