"""Predicts a few rows on the calling thread, with the bits of the batch kernels."""

import itertools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuboost.backends import select_backend
from gpuboost.objectives import OBJECTIVES
from gpuboost.objectives.base import Objective
from gpuboost.serving import numpy_walk
from gpuboost.serving.background import Task
from gpuboost.serving.layout import STACK_CELLS, lay_out
from gpuboost.serving.links import IDENTITY, find_link, sorting_order
from gpuboost.trees.forest import NODE, Forest

FLOATS = np.dtype(np.float64), np.dtype(np.float32)
NO_SCRATCH = np.empty(0)
PATIENCE = 8  # requests; a process that asks no more than this is not worth a compiler's time and memory

BATCH_ROWS = 56  # from about here the batch kernels repay their set-up, for small models and large ones
STAND_IN_ROWS = 2048  # the most that are taken while the batch kernels are not compiled
MAX_VALUES = 1 << 22  # bounds the scratch of a request

_kernels: dict[np.dtype, Callable[..., None]] = {}  # by the type of the rows, once compiled
_requests = itertools.count(1)
_batches = itertools.count(1)


def _compile_row_kernels() -> None:
    from gpuboost.serving.kernel import compile_for

    for dtype in FLOATS:
        _kernels[dtype] = compile_for(dtype)


def _compile_batch_kernels() -> None:
    """Predict with a tree of one leaf, which compiles all that a dense batch of any model needs on the CPU."""
    backend = select_backend("cpu", 1)
    margins = np.zeros((1, 2))
    leaves = np.zeros(2, NODE)
    leaves["feature"] = leaves["left"] = leaves["set"] = -1
    for dtype in FLOATS:
        backend.predict(np.zeros((1, 1), dtype), Forest(leaves, np.arange(3), np.zeros(2)), margins)
    for name in "binary:logistic", "count:poisson", "multi:softprob", "reg:quantileerror":
        OBJECTIVES[name].configure({"quantile_alpha": [0.1, 0.9]}).transform(margins, backend)


row_kernels = Task(_compile_row_kernels)
batch_kernels = Task(_compile_batch_kernels)


def takes(n_rows: int, n_features: int, n_trees: int, n_outputs: int) -> bool:
    """Return whether a request is better answered here than by the batch kernels.

    That is so for a small one, and for a larger one that would otherwise wait for the compiler.
    """
    if n_rows * (n_features + n_trees * n_outputs) > MAX_VALUES and n_rows > 1:
        return False
    if n_rows < BATCH_ROWS:
        return True
    is_cold = batch_kernels.is_pending or "gpuboost.backends.cpu.backend" not in sys.modules
    return is_cold and n_rows <= STAND_IN_ROWS


def warm_up() -> None:
    """Compile the kernels for rows and for batches now, or load them from Numba's cache."""
    row_kernels.run()
    batch_kernels.run()


class RowPredictor:
    """A forest and its objective, ready for small requests. It keeps no scratch, so threads may share it."""

    def __init__(self, forest: Forest, objective: Objective) -> None:
        self._layout, self._trees = forest.derived("serving", lambda: lay_out(forest))
        self._starts = np.array(forest.intercept, np.float64, ndmin=2)
        self.n_outputs = forest.n_outputs
        self.n_values = max(forest.n_rounds * forest.n_outputs, 1)  # that a row's leaves hold together
        self._n_cells = len(self._layout.cells)
        self._objective = objective
        self._link = find_link(objective, forest.n_outputs)
        self._order = sorting_order(objective)

    def predict(
        self, rows: np.ndarray, output_margin: bool, starts: np.ndarray | None = None, trees: range | None = None
    ) -> np.ndarray:
        """Return the predictions or margins as a flat float64 array, with each row's outputs together.

        Parameters
        ----------
        rows : float32 or float64 array of shape (n_rows, n_features)
            With the model's own codes for categories. Nothing here checks them, or the shape.
        output_margin : bool
        starts : float64 array of shape (n_rows, n_outputs), optional
            Starting margins, in place of the intercept.
        trees : range, optional
            The trees of some whole rounds. By default, all.
        """
        starts = self._starts if starts is None else starts
        chosen = self._trees if trees is None else self._trees[trees.start : trees.stop]
        link = IDENTITY if output_margin else self._link
        kernel = _kernels.get(rows.dtype)
        n_rows = len(rows)
        if kernel is None or link is None:
            results = self._predict_in_numpy(rows, output_margin, starts, chosen)
            if next(_requests) > PATIENCE:
                row_kernels.start()
        else:
            n_cells = n_rows * self._n_cells
            scratch = NO_SCRATCH if n_cells <= STACK_CELLS else np.empty(n_cells)
            results = np.empty(n_rows * self.n_outputs)
            kernel(rows, starts, chosen, self._layout, link, self._order, scratch, results)
        if n_rows >= BATCH_ROWS and next(_batches) > 1:  # a script that predicts once has no use for them
            batch_kernels.start()
        return results

    def _predict_in_numpy(
        self, rows: np.ndarray, output_margin: bool, starts: np.ndarray, trees: np.ndarray
    ) -> np.ndarray:
        """Return what the row kernel would, as a flat array, with no compiled code."""
        margins = np.empty((len(rows), self.n_outputs))
        margins[...] = starts
        numpy_walk.add_trees(rows, self._layout, trees, margins)
        if not output_margin:
            interpreter: Any = numpy_walk.Interpreter()
            self._objective.transform(margins, interpreter)
        return margins.ravel()
