"""What a metric is."""

import dataclasses
from collections.abc import Callable

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.comm.row_layout import ClusterLayout
from gpuboost.data.targets import Targets
from gpuboost.objectives import Objective
from gpuboost.utils.arrays import Array, to_host

# From float64 margins (n_rounds, n_outputs, n_rows) on the device, which it leaves alone, to values (n_rounds,).
# A built-in metric leaves those on the device too, so that the host need not wait. Others may return a host array.
Measure = Callable[[Array], Array]


@dataclasses.dataclass(frozen=True)
class Metric:
    """`setting` is the number after the name's @, if there is one."""

    name: str
    objective: Objective
    setting: float | None = None

    @property
    def higher_is_better(self) -> bool:
        return False

    @property
    def needs_all_rows(self) -> bool:
        """Whether it is more than a sum over rows or queries."""
        return False

    def bind(self, targets: Targets, backend: Backend) -> Measure:
        """Check the labels, and do the work that all rounds share."""
        targets = targets.on(backend)
        if isinstance(targets.row_layout, ClusterLayout) and self.needs_all_rows:
            return _deal_rounds(self.prepare(targets.allgather(), backend), targets.row_layout, backend)
        return self.prepare(targets, backend)

    def prepare(self, targets: Targets, backend: Backend) -> Measure:
        """`bind`, for rows that are on the device."""
        raise NotImplementedError

    def predictions(self, trace: Array, backend: Backend) -> Array:
        if self.objective.predicts_margins:
            return trace
        predictions = trace.copy()
        self.objective.transform_trace(predictions, backend)
        return predictions

    def check_outputs(self, trace: Array, n_outputs: int) -> None:
        if trace.shape[1] != n_outputs:
            raise ValueError(f"{self.name} needs {n_outputs} output(s) for this y, but the model has {trace.shape[1]}.")


def _deal_rounds(measure: Measure, row_layout: ClusterLayout, backend: Backend) -> Measure:
    """Each worker measures some of the rounds, on all rows."""

    def measure_together(trace: Array) -> np.ndarray:
        dealt = row_layout.interleave(row_layout.comm.alltoall(np.array_split(to_host(trace), row_layout.comm.size)))
        return np.concatenate(row_layout.allgather(to_host(measure(backend.put(dealt))) if len(dealt) else np.empty(0)))

    return measure_together
