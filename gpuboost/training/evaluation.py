"""Scores evaluation sets on the device, a batch of rounds at a time."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.sparse_matrix import stack
from gpuboost.data.dataset import Dataset
from gpuboost.data.derived.widening import widen
from gpuboost.data.eval_set import EvalSet, name_eval_sets
from gpuboost.data.input.schema import Schema
from gpuboost.data.input.tables import Table, chunk_values, read_table
from gpuboost.data.targets import Targets, read_targets
from gpuboost.metrics import Metric
from gpuboost.model.model import Model
from gpuboost.objectives import Objective
from gpuboost.trees.forest import Forest
from gpuboost.utils.arrays import Array, beside
from gpuboost.utils.errors import blaming

SCORED_ROUNDS = 1024  # the most whose margins are kept and scored at once


class HeldRows(NamedTuple):
    """An evaluation set that has been read and checked."""

    table: Table  # of the inputs, or of all features
    targets: Targets
    rows: Array | None = None  # those of the table that the targets are for


def read_eval_sets(eval_set: Any, data: Dataset, objective: Objective, backend: Backend) -> dict[str, HeldRows]:
    """Read and check the user's evaluation sets, and return them by name. Collective."""
    sets = {}
    for name, entry in name_eval_sets(eval_set, data).items():
        with blaming(f"the eval_set {name}"):
            sets[name] = held_rows(data, None) if entry is data else _read_entry(entry, data, backend)
            objective.check_labels(sets[name].targets)
    return sets


def _read_entry(entry: EvalSet, data: Dataset, backend: Backend) -> HeldRows:
    """Read one evaluation set, and check that it matches the training data."""
    X, *given = entry
    table = read_table(X, data.schema)
    table.check_width(data.schema.n_inputs, "the model")
    table.check_trainable()
    targets = read_targets(table.n_rows, backend, *given, row_layout=table.row_layout)
    if targets.labels.shape[:-1] != data.targets.labels.shape[:-1]:
        raise ValueError("y has another number of columns than in training.")
    if targets.base_margin is None and data.targets.base_margin is not None:
        raise ValueError("it needs a base_margin, since the training rows have one.")
    return HeldRows(table, targets, None if targets.rows is None else beside(targets.rows, table.location))


def held_rows(data: Dataset, rows: Array | None, positive_weight: float = 1.0) -> HeldRows:
    """Make an evaluation set of some of a Dataset's own rows, or of all if `rows` is None.

    With `rows`, positive labels weigh `positive_weight` times as much, as they do in the training loss.
    """
    targets = data.targets
    factors = None
    if rows is not None and positive_weight != 1 and targets.labels.ndim == 1:
        factors = targets.xp.where(targets.labels[rows] > 0.5, positive_weight, 1.0)
    table = data.table(rows) if data.derived else data.values(rows)  # features may yet be derived from it
    return HeldRows(table, targets if rows is None else targets.select(rows, factors))


def starting_margins(targets: Targets, intercept: np.ndarray, backend: Backend, adds_intercept: bool = False) -> Array:
    """Return the margins before any tree, as float64 of shape (n_outputs, n_rows).

    A base margin replaces the intercept, unless `adds_intercept`.
    """
    margins = backend.xp.empty((len(intercept), len(targets)), np.float64)
    margins[...] = backend.put(intercept[:, None] if targets.base_margin is None else targets.offsets(len(intercept)))
    if adds_intercept and targets.base_margin is not None:
        margins += backend.put(intercept[:, None])
    return margins


class Evaluator:
    """Scores one evaluation set as trees are added. It is a prediction cache: each tree is applied only once.

    Making one, and adding trees to it, are collective.

    Attributes
    ----------
    margins : float64 array of shape (n_rows, n_outputs)
        The sums so far, on the backend's device.
    curves : dict of lists of float
        By metric, the score after each round that `add_rounds` was given.
    """

    def __init__(
        self,
        held: HeldRows,
        schema: Schema,
        metrics: Sequence[Metric],
        intercept: np.ndarray,
        backend: Backend,
        adds_intercept: bool = False,
    ) -> None:
        self.held = held
        self.backend = backend
        self.table, self.rows = self._read(schema)
        margins = starting_margins(held.targets, intercept, backend, adds_intercept)
        self.margins = backend.xp.ascontiguousarray(margins.T)
        max_values = chunk_values(backend, SCORED_ROUNDS * self.margins.size)
        fitting_rounds = max_values // self.margins.size if self.margins.size else SCORED_ROUNDS
        self.rounds_at_once = max(min(held.targets.row_layout.allgather(fitting_rounds)), 1)
        self.scorers = {metric.name: metric.bind(held.targets, backend) for metric in metrics}
        self.curves: dict[str, list[float]] = {name: [] for name in self.scorers}

    def _read(self, schema: Schema) -> tuple[Table, Array | None]:
        """Return the table and which of its rows count: as one block on the device, unless that would crowd it."""
        backend = self.backend
        table = widen(self.held.table, schema)
        would_crowd = (
            not backend.holds(table.location) and backend.available_bytes(4 * table.n_bytes) < 4 * table.n_bytes
        )
        if would_crowd or not len(self.held.targets):
            return table, self.held.rows
        blocks = [block for _, block in table.blocks(backend, self.held.rows)]
        join = stack if table.is_sparse else backend.xp.concatenate
        return Table(blocks[0] if len(blocks) == 1 else join(blocks), None), None

    def _add(
        self, table: Table, rows: Array | None, forest: Forest, trace: Array | None = None, trees: range | None = None
    ) -> None:
        """Add trees to the margins. `trace` receives the margins after each round, as in `Backend.predict`."""
        backend = self.backend
        for start, block in table.blocks(backend, rows):
            block_rows = slice(start, start + len(block))
            if trace is None or len(block) == len(self.margins):
                backend.predict(block, forest, self.margins[block_rows], trace, trees)
            else:
                part = backend.xp.empty((len(trace), len(block)), np.float64)
                backend.predict(block, forest, self.margins[block_rows], part, trees)
                trace[:, block_rows] = part

    def add_model(self, model: Model) -> dict[str, float]:
        """Add all trees of an earlier model, and return each metric after its last round only."""
        self._add(*self._read(model.schema), model.forest)
        trace = self.backend.xp.ascontiguousarray(self.margins.T)[None]
        return {name: float(score(trace)[0]) for name, score in self.scorers.items()}

    def add_trees(self, forest: Forest) -> None:
        """Add trees without scoring them."""
        self._add(self.table, self.rows, forest)

    def add_rounds(self, forest: Forest) -> dict[str, np.ndarray]:
        """Add trees, and return each metric after each of their rounds."""
        return self.start_adding_rounds(forest)()

    def start_adding_rounds(self, forest: Forest) -> Callable[[], dict[str, np.ndarray]]:
        """Queue the work of `add_rounds`, and return a function that waits for the metrics."""
        backend = self.backend
        n_rows, n_outputs = self.margins.shape
        scores = backend.xp.empty((len(self.scorers), forest.n_rounds), np.float64)
        for start in range(0, forest.n_rounds, self.rounds_at_once):
            stop = min(start + self.rounds_at_once, forest.n_rounds)
            trees = range(start * forest.trees_per_round, stop * forest.trees_per_round)
            trace = backend.xp.empty(((stop - start) * n_outputs, n_rows), np.float64)
            self._add(self.table, self.rows, forest, trace, trees)
            for index, score in enumerate(self.scorers.values()):
                scores[index, start:stop] = backend.put(score(trace.reshape(stop - start, n_outputs, n_rows)))
        fetched = backend.fetch(scores)

        def read_scores() -> dict[str, np.ndarray]:
            curves = dict(zip(self.scorers, fetched().copy(), strict=True))
            for name, curve in curves.items():
                self.curves[name] += curve.tolist()
            return curves

        return read_scores
