"""Prediction from what a user passes: reads the rows, the range of rounds and the base margins, and picks a device."""

import functools
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.data.derived.program import Program
from gpuboost.data.derived.widening import widen, widen_values
from gpuboost.data.input.row_values import read_columns
from gpuboost.data.input.tables import TEMPORARY_BYTES, Table, read_table
from gpuboost.model.model import Model
from gpuboost.model.prediction import check_machine, choose_backend, map_rows
from gpuboost.serving.row_predictor import BATCH_ROWS, STAND_IN_ROWS, takes
from gpuboost.serving.row_widener import RowWidener
from gpuboost.trees.forest import Forest
from gpuboost.utils.arrays import Array, device_of, namespace, to_host

GPU_WORTHY_WALKS = 1 << 20  # rows times trees; fewer are done on the CPU before they could reach a GPU
EXPLAINING_WALKS = 32  # about what SHAP values or a partial dependence cost, in predictions


def predict_few(model: Model, X: Any, output_margin: bool) -> np.ndarray | None:
    """Return the flat predictions or margins of a few rows of plain values, or None for any other X.

    It is the shortest way from a request to the row kernel, and each line in it counts.
    """
    rows = model.row_reader.read(X)
    if rows is None or not 0 < (n_rows := len(rows)) < BATCH_ROWS:
        return None
    predictor = model.row_predictor
    if n_rows * predictor.n_values >= GPU_WORTHY_WALKS:
        return None
    return predictor.predict(rows if (widener := model.row_widener) is None else widener.widen(rows), output_margin)


class Predictor(NamedTuple):
    """A model with the device and threads that it may use. `Booster` describes the methods' arguments."""

    model: Model
    device: str
    n_jobs: int

    def predict_outputs(self, X: Any, output_margin: bool, base_margin: Any, iteration_range: Any) -> Array:
        """Return float64 predictions or margins of shape (n_rows, n_outputs), where X lives."""
        forest = self.model.forest
        objective = None if output_margin else self.model.objective
        trees = None
        if iteration_range is not None:  # a range of the whole forest, which backends keep ready, costs no copy
            begin, end = _read_range(iteration_range, forest.n_rounds)
            trees = range(begin * forest.trees_per_round, end * forest.trees_per_round)
        table = self._read_rows(X, forest)
        margins = self.starting_margins(base_margin, table, iteration_range)
        n_trees = forest.n_trees if trees is None else len(trees)
        if self._is_for_row_predictor(table, n_trees):
            check_machine(self.device, self.n_jobs)
            rows = np.asarray(table.values, table.dtype)
            if (widener := self._widener_for(table)) is not None:
                rows = widener.widen(rows)
            starts = None if margins is None else np.array(to_host(margins), np.float64)
            found = self.model.row_predictor.predict(rows, output_margin, starts, trees)
            return found.reshape(table.n_rows, forest.n_outputs)
        backend = self._choose_backend(table, n_trees)

        widen_block, scratch_bytes = self._plan_widening(table, backend)

        def write(rows: slice, block: Array, outputs: Array) -> None:
            outputs[...] = backend.put(forest.intercept if margins is None else margins[rows])
            backend.predict(widen_block(block), forest, outputs, None, trees)
            if objective is not None:
                objective.transform(outputs, backend)

        return map_rows(write, table, forest.n_outputs, np.dtype(np.float64), backend, scratch_bytes, for_kernels=True)

    def _plan_widening(self, table: Table, backend: Backend) -> tuple[Callable[[Array], Array], int]:
        """Return a function that gives a block of the table all features, and the bytes that it needs for a row."""
        schema = self.model.schema
        if (widener := self._widener_for(table)) is None:
            return lambda block: block, 0
        if table.is_sparse:
            n_dense = len(schema.with_sources(range(schema.n_inputs, self.model.n_features)))
            return functools.partial(widen_values, schema=schema), TEMPORARY_BYTES * n_dense
        n_features = self.model.n_features
        if backend.xp is np and table.n_rows <= STAND_IN_ROWS:  # a request of this size must not wait for the compiler
            return widener.widen, 8 * n_features
        with backend.active():
            program = Program(*map(backend.put, widener.program))
        return functools.partial(program.widen, n_features=n_features, backend=backend), 8 * n_features

    def _widener_for(self, table: Table) -> RowWidener | None:
        """Return the model's `RowWidener` if the table lacks derived features."""
        return self.model.row_widener if table.values.shape[1] < self.model.n_features else None

    def prepare(self, X: Any, iteration_range: Any, walks_per_tree: int = 1) -> tuple[Table, Forest, Backend]:
        """Return X as a table of all features, the trees of the chosen rounds, and the backend to run them on.

        `walks_per_tree` is the cost of the caller's work, in predictions.
        """
        forest = self.model.forest.rounds(*_read_range(iteration_range, self.model.forest.n_rounds))
        table = self._read_rows(X, forest)
        if self.model.schema.derived:
            table = widen(table, self.model.schema)
        return table, forest, self._choose_backend(table, forest.n_trees * walks_per_tree)

    def starting_margins(self, base_margin: Any, table: Table, iteration_range: Any) -> Array | None:
        """Return the rows' own starting margins, of shape (n_rows, n_outputs), or None if they have none.

        An intercept that was fitted on top of such margins counts as part of round 0.
        """
        forest = self.model.forest
        margins = _read_base_margin(base_margin, table, forest)
        skips_first_round = iteration_range is not None and iteration_range[0] > 0
        if margins is None or not self.model.adds_intercept or skips_first_round:
            return margins
        with device_of(margins):
            return margins + namespace(margins).asarray(forest.intercept)

    def _read_rows(self, X: Any, forest: Forest) -> Table:
        """Return X as a table of the model's inputs, in its codes. A result of `widen` is returned as it is."""
        schema = self.model.schema
        if schema.derived and isinstance(X, Table) and X.categories is schema.categories:
            return X
        inputs = schema.inputs
        if (rows := self.model.row_reader.read(X)) is not None:
            return Table(rows, inputs.names, inputs.categories)
        table = read_table(X, inputs)
        table.check_width(schema.n_inputs, "the model")
        # Checking every feature's categories takes longer than a sparse row.
        if forest.sets or schema.derived or not table.is_sparse:
            table = read_table(table, categories=inputs.categories)
        return table

    def _is_for_row_predictor(self, table: Table, n_trees: int) -> bool:
        if table.is_sparse or table.is_on_gpu or not 0 < table.n_rows * max(n_trees, 1) < GPU_WORTHY_WALKS:
            return False
        return takes(table.n_rows, self.model.n_features, n_trees, self.model.forest.n_outputs)

    def _choose_backend(self, table: Table, walks_per_row: int) -> Backend:
        """Return the backend that is worth using for a table."""
        return choose_backend(table, self.device, self.n_jobs, table.n_rows * walks_per_row < GPU_WORTHY_WALKS)


def _read_range(iteration_range: Any, n_rounds: int) -> tuple[int, int]:
    """Check `iteration_range`, and return its first round and the round after its last."""
    if iteration_range is None:
        return 0, n_rounds
    is_pair = isinstance(iteration_range, tuple | list) and len(iteration_range) == 2
    if not is_pair or not all(isinstance(bound, numbers.Integral) for bound in iteration_range):
        raise TypeError(f"iteration_range must be two integers, (begin, end), not {iteration_range!r}.")
    begin, end = int(iteration_range[0]), int(iteration_range[1]) or n_rounds
    if not 0 <= begin <= end <= n_rounds:
        raise ValueError(f"iteration_range {tuple(iteration_range)} does not lie within the model's {n_rounds} rounds.")
    return begin, end


def _read_base_margin(base_margin: Any, table: Table, forest: Forest) -> Array | None:
    """Check `base_margin`, and return it with shape (n_rows, n_outputs)."""
    if base_margin is None:
        return None
    shape = table.n_rows, forest.n_outputs
    margins = read_columns(base_margin, "base_margin", shape[0])
    margins = margins[:, None] if margins.ndim == 1 else margins.T
    if margins.shape != shape:
        raise ValueError(f"base_margin must have shape {shape}, with a column for each output, not {margins.shape}.")
    with device_of(margins):
        if not bool(namespace(margins).isfinite(margins).all()):
            raise ValueError("base_margin contains NaN or infinity.")
    return margins
