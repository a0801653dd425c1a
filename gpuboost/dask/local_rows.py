"""Turns the partitions that a worker holds into the training and evaluation sets of its fit."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuboost.comm.communicator import Communicator
from gpuboost.comm.row_layout import ClusterLayout
from gpuboost.data.binning.partitions import Partitions
from gpuboost.data.eval_set import EvalSet
from gpuboost.data.input.row_values import number_queries, read_column, read_columns
from gpuboost.data.input.schema import Schema
from gpuboost.data.input.tables import read_table
from gpuboost.utils.arrays import device_of, shape_of, to_host
from gpuboost.utils.errors import blaming

NAMES = ("y", "The sample weight", "qid", "base_margin", "groups")  # in errors, for the fields of an EvalSet after X


class LocalField(NamedTuple):
    """One field of an `EvalSet`, such as X or y, as a worker holds it."""

    owners: Sequence[int]  # the rank that holds each partition
    partitions: Sequence[Any]  # the partitions here, in order


def read_local_rows(
    comm: Communicator, rows: EvalSet, eval_sets: dict[str, EvalSet], schema: Schema | None, marked: Any = None
) -> tuple[EvalSet, dict[str, EvalSet]]:
    """Return this worker's training rows and evaluation sets, with every field aligned to X's rows. Collective.

    Each field of the given sets is a `LocalField` or None. `schema` is that of a model to continue, and `marked` is the
    parameter `categorical_features`.
    """
    rows = _read_set(comm, rows, schema, marked)
    sets = {}
    for name, fields in eval_sets.items():
        with blaming(f"the eval_set {name}"):
            sets[name] = _read_set(comm, fields, rows.X.schema, marked)
    return rows, sets


def _read_set(comm: Communicator, rows: EvalSet, schema: Schema | None, marked: Any) -> EvalSet:
    """Read one set of `read_local_rows`. Collective."""
    tables = [read_table(partition, schema, marked=marked) for partition in rows.X.partitions]
    row_layout = ClusterLayout.allgather_sizes(comm, np.array(rows.X.owners), [table.n_rows for table in tables])
    X = Partitions.of(tables, row_layout)
    X.check_trainable()
    fields = [
        None if field is None else _align(field, name, row_layout) for name, field in zip(NAMES, rows[1:], strict=True)
    ]
    local = EvalSet(X, *fields)
    if local.qid is not None:
        _check_whole_queries(read_column(local.qid, "qid", X.n_rows), row_layout)
    return local


def _align(field: LocalField, name: str, row_layout: ClusterLayout) -> np.ndarray:
    """Return a field's values for the local rows of X, matched by position, whatever its partitions. Collective."""
    shapes = [shape_of(partition) for partition in field.partitions]
    if not all(shapes):
        raise ValueError(f"{name} must have one value for each row of X, not one for all.")
    sizes = [shape[0] for shape in shapes]
    given = ClusterLayout.allgather_sizes(row_layout.comm, np.array(field.owners), sizes)
    if given.count() != row_layout.count():
        raise ValueError(f"{name} has {given.count()} rows, but X has {row_layout.count()}.")
    pieces = [
        _read_piece(partition, name, size) for partition, size in zip(field.partitions, sizes, strict=True) if size
    ]
    # Empty slices of all workers' pieces give each worker the same shape and dtype, even one that has no piece.
    blanks = [blank for blanks in row_layout.allgather([piece[..., :0] for piece in pieces]) for blank in blanks]
    return given.alltoall_rows(np.concatenate([*blanks, *pieces], axis=-1), row_layout).T


def _read_piece(partition: Any, name: str, size: int) -> np.ndarray:
    """Return a partition of a field as a host array whose last axis is the rows."""
    values = (read_column if shape_of(partition)[1:] in ((), (1,)) else read_columns)(partition, name, size)
    with device_of(values):
        return to_host(values)


def _check_whole_queries(qid: np.ndarray, row_layout: ClusterLayout) -> None:
    """Raise `ValueError` if a query has rows in more than one partition. Collective."""

    def distinct(names: np.ndarray) -> np.ndarray:
        return names[np.unique(number_queries(names, len(names)), return_index=True)[1]]

    pieces = row_layout.allgather_partitions([distinct(names) for names in row_layout.split(qid)])
    names = np.concatenate(pieces)
    partitions = np.repeat(np.arange(len(pieces)), [len(piece) for piece in pieces])
    groups = number_queries(names, len(names))
    repeats = np.flatnonzero(groups != np.arange(len(groups)))
    if len(repeats):
        later = repeats[0]
        raise ValueError(
            f"Each query must lie whole within one partition of X, but qid {names[later]!s} is in partitions "
            f"{partitions[groups[later]]} and {partitions[later]}. For a data frame, shuffle it on qid first."
        )
