"""`Metric`, the interface of an evaluation metric."""

import dataclasses
from collections.abc import Callable

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.comm.row_layout import ClusterLayout
from gpuboost.data.targets import Targets
from gpuboost.objectives import Objective
from gpuboost.utils.arrays import Array, to_host

# Scores a trace, float64 margins (n_rounds, n_outputs, n_rows) on the device, and returns values of shape (n_rounds,).
# It does not change the trace.
# A built-in metric leaves the values on the device too, so that the host need not wait. Others may return a host array.
Measure = Callable[[Array], Array]


@dataclasses.dataclass(frozen=True)
class Metric:
    """A way to score a model's margins against labels. `make_metric` makes one, and subclasses implement `prepare`.

    Attributes
    ----------
    name : str
        What the history of a fit calls it.
    objective : Objective
        That of the model to score.
    setting : float or None
        The number after the @ in the name, if there is one.

    Examples
    --------
    >>> from gpuboost.metrics import make_metric
    >>> from gpuboost.objectives import make_objective
    >>> metric = make_metric("rmse", make_objective({}))
    >>> metric.name, metric.higher_is_better
    ('rmse', False)
    """

    name: str
    objective: Objective
    setting: float | None = None

    @property
    def higher_is_better(self) -> bool:
        """Whether early stopping looks for the highest value, not the lowest."""
        return False

    @property
    def needs_all_rows(self) -> bool:
        """Whether it is more than a sum over rows or queries, so that one worker must see all rows to compute it."""
        return False

    def bind(self, targets: Targets, backend: Backend) -> Measure:
        """Check the labels, do the work that all rounds share, and return a `Measure`. Collective, as is that."""
        targets = targets.on(backend)
        if isinstance(targets.row_layout, ClusterLayout) and self.needs_all_rows:
            return _deal_rounds(self.prepare(targets.allgather(), backend), targets.row_layout, backend)
        return self.prepare(targets, backend)

    def prepare(self, targets: Targets, backend: Backend) -> Measure:
        """Do the work of `bind`, for rows that are on the backend's device. Collective, as is the result."""
        raise NotImplementedError

    def predictions(self, trace: Array, backend: Backend) -> Array:
        """Return the predictions for a trace of margins, without changing it."""
        if self.objective.predicts_margins:
            return trace
        predictions = trace.copy()
        self.objective.transform_trace(predictions, backend)
        return predictions

    def check_outputs(self, trace: Array, n_outputs: int) -> None:
        """Raise `ValueError` unless the trace has `n_outputs` outputs."""
        if trace.shape[1] != n_outputs:
            raise ValueError(f"{self.name} needs {n_outputs} output(s) for this y, but the model has {trace.shape[1]}.")


def _deal_rounds(measure: Measure, row_layout: ClusterLayout, backend: Backend) -> Measure:
    """Wrap a measure of all rows as a collective one: each worker gets all rows' margins for some of the rounds."""

    def measure_together(trace: Array) -> np.ndarray:
        dealt = row_layout.interleave(row_layout.comm.alltoall(np.array_split(to_host(trace), row_layout.comm.size)))
        return np.concatenate(row_layout.allgather(to_host(measure(backend.put(dealt))) if len(dealt) else np.empty(0)))

    return measure_together
