"""A user's own loss: a function of arrays, or one marked `scalar` that is compiled into the kernels."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuboost.backends.job import WriteGradients
from gpuboost.backends.protocol import Backend
from gpuboost.data.targets import Targets
from gpuboost.data.weighted_rows import WeightedRows
from gpuboost.formulas.gradients import copy_gradients
from gpuboost.objectives.base import Objective, Score, as_score, require_one_column
from gpuboost.objectives.solve import Slopes, bind_slopes, find_root
from gpuboost.utils.arrays import Array, as_array, as_numbers
from gpuboost.utils.grid import Grid

COUPLED_STEPS = 32


def for_user(array: Array) -> Array:
    """Copy an array of shape (n_columns, n_rows) into the shape that users see: (n_rows, n_columns) or (n_rows,)."""
    return array[0].copy() if len(array) == 1 else array.T.copy()


@dataclasses.dataclass(frozen=True)
class Custom(Objective):
    """A user's function as an objective. It has no link.

    `derivatives` is set if the function is marked `scalar`. A loaded model has neither it nor `function`.
    """

    function: Callable[..., Any] | None = dataclasses.field(default=None, hash=False)

    why_not_compressible = "a custom objective's loss is not known"

    @property
    def is_builtin(self) -> bool:
        return False

    def check_labels(self, targets: Targets) -> None:
        if self.function is None:
            raise ValueError('The objective "custom" stands for a function that is not here. Pass the function itself.')

    def count_outputs(self, targets: Targets, num_class: int | None) -> int:
        if num_class is None:
            return super().count_outputs(targets, None)
        require_one_column("num_class", targets)
        if self.derivatives is not None:
            raise ValueError("A scalar objective sees one margin at a time, so num_class needs a function of arrays.")
        return num_class

    def best_constant(self, targets: Targets, n_outputs: int, backend: Backend) -> Score:
        slopes = bind_slopes(self, targets, n_outputs, backend)
        starts = np.zeros(n_outputs)
        # The loss may be one of a positive prediction.
        if n_outputs == targets.n_columns and not np.isfinite(slopes(starts)).all():
            starts = np.array([column.global_mean() for column in targets.on(backend).columns()])
        return as_score(self.solve(slopes, starts, targets))

    def solve(self, slopes: Slopes, starts: np.ndarray, targets: Targets) -> list[float]:
        """Return the constant for each output at which the mean gradients vanish. Collective."""
        if len(starts) == targets.n_columns:
            return [find_root(slopes, starts.tolist(), output) for output in range(len(starts))]
        # Outputs that share a label pull on each other, so they move together, by short steps.
        for _ in range(COUPLED_STEPS):
            gradients, hessians, _ = slopes(starts)
            with np.errstate(all="ignore"):
                starts = starts - np.nan_to_num(0.5 * gradients / hessians).clip(-1, 1)
        return starts.tolist()

    def bind(self, targets: Targets, backend: Backend) -> WriteGradients:
        self.check_labels(targets)
        if self.derivatives is not None:
            return super().bind(targets, backend)
        if targets.row_layout.is_distributed:
            return self._bind_all_rows(targets, backend)
        rows = WeightedRows(targets, backend)
        function = self.function
        assert function is not None

        def write_gradients(margins: Array, grad_hess: Array, round_index: int) -> None:
            result = function(for_user(rows.labels), for_user(margins))
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise TypeError(f"A custom objective must return (gradient, hessian), not {type(result).__name__}.")
            derivatives = _read(result[0], "gradient", margins, backend), _read(result[1], "hessian", margins, backend)
            grid = Grid(*margins.shape, cost=1)
            backend.each(copy_gradients, grid, *derivatives, rows.labels, rows.n_columns, *margins.shape, grad_hess)

        return write_gradients

    def _bind_all_rows(self, targets: Targets, backend: Backend) -> WriteGradients:
        """Bind a function of arrays in a distributed fit. It may relate any rows, so every worker calls it on all."""
        write_all = self.bind(targets.on(backend).allgather(), backend)
        row_ids = targets.row_layout.ids(len(targets), backend.xp)

        def write_gradients(margins: Array, grad_hess: Array, round_index: int) -> None:
            all_grad_hess = backend.xp.empty((len(margins), targets.n_total, 2), np.float32)
            write_all(targets.row_layout.allgather_rows(margins), all_grad_hess, round_index)
            grad_hess[...] = all_grad_hess[:, row_ids]

        return write_gradients


def _read(returned: Any, name: str, margins: Array, backend: Backend) -> Array:
    """Check what a user's function returned, and put it on the device as C-ordered float64 (n_rows, n_outputs)."""
    values = as_numbers(as_array(returned), f"A custom objective's {name}")
    n_outputs, n_rows = margins.shape
    if values.ndim == 0 and name == "hessian":
        return backend.xp.ones((n_rows, n_outputs), np.float64) * backend.put(values)
    wanted = (n_rows,) if n_outputs == 1 else (n_rows, n_outputs)
    if values.shape not in (wanted, (n_rows, n_outputs)):
        raise ValueError(f"A custom objective's {name} must have the margin's shape, {wanted}, not {values.shape}.")
    return backend.xp.ascontiguousarray(backend.put(values), np.float64)
