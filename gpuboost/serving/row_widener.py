"""Appends a model's derived features to a few rows: with NumPy at first, and then with a compiled kernel."""

import itertools
from collections.abc import Callable

import numpy as np

from gpuboost.backends import select_backend
from gpuboost.data.derived.program import Program
from gpuboost.data.derived.widening import widen_values
from gpuboost.data.input.schema import Schema
from gpuboost.serving.background import Task
from gpuboost.serving.row_predictor import FLOATS, PATIENCE

_kernels: dict[np.dtype, Callable[..., None]] = {}  # by the type of the rows, once compiled
_requests = itertools.count(1)


def _compile_kernels() -> None:
    from gpuboost.serving.kernel import compile_widening_for

    for dtype in FLOATS:
        _kernels[dtype] = compile_widening_for(dtype)


widening_kernels = Task(_compile_kernels)


def warm_up_widening() -> None:
    """Compile the kernels that widen rows and batches now, or load them from Numba's cache."""
    widening_kernels.run()
    for dtype in FLOATS:
        Program(np.empty(0, np.int64), np.empty(0)).widen(np.zeros((1, 1), dtype), 1, select_backend("cpu", 1))


class RowWidener:
    """The derived features of one schema, ready for small requests. It keeps no scratch, so threads may share it."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._n_features = len(schema.categories)
        self.program = Program.of(schema)

    def widen(self, rows: np.ndarray) -> np.ndarray:
        """Return float64 rows of all features, given float rows of the inputs. Nothing checks their codes or shape."""
        kernel = _kernels.get(rows.dtype)
        if kernel is None:
            if next(_requests) > PATIENCE:
                widening_kernels.start()
            return widen_values(rows, self._schema)
        wide = np.empty((len(rows), self._n_features))
        kernel(rows, *self.program, wide)
        return wide
