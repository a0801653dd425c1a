"""A user's own metric of labels and margins. `scoring` has those that take predictions."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.data.targets import Targets
from gpuboost.data.weighted_rows import WeightedRows
from gpuboost.metrics.base import Measure, Metric
from gpuboost.metrics.means import MarginLoss
from gpuboost.objectives.user.custom import for_user
from gpuboost.objectives.user.scalars import compile_loss, is_scalar
from gpuboost.utils.arrays import Array, on_gpu


@dataclasses.dataclass(frozen=True)
class CustomMetric(Metric):
    """Calls a function of arrays on the device for each round, or averages one that is marked `scalar`."""

    function: Callable[..., Any] = dataclasses.field(kw_only=True)

    @property
    def higher_is_better(self) -> bool:
        return bool(getattr(self.function, "higher_is_better", False))

    @property
    def needs_all_rows(self) -> bool:
        return not is_scalar(self.function)

    def prepare(self, targets: Targets, backend: Backend) -> Measure:
        if is_scalar(self.function):
            return MarginLoss(self.name, self.objective, loss=compile_loss(self.function)).bind(targets, backend)
        rows = WeightedRows(targets, backend)
        takes_weights = targets.weights is not None and "sample_weight" in inspect.signature(self.function).parameters

        def measure_round(margins: Array) -> Any:
            extra = {"sample_weight": rows.weights.astype(np.float64) / targets.weight_scale} if takes_weights else {}
            value = self.function(for_user(rows.labels), for_user(margins), **extra)
            if getattr(value, "ndim", 0) or not hasattr(value, "__float__"):
                raise TypeError(f"The metric {self.name} must return one number, not {type(value).__name__}.")
            return value if backend.holds(value) and on_gpu(value) else float(value)

        def measure(trace: Array) -> Array:
            values = backend.xp.empty(len(trace), np.float64)
            for index in range(len(trace)):
                values[index] = measure_round(trace[index])
            return values

        return measure
