"""A worker's partitions, as the rows that a fit takes."""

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

NAMES = ("y", "The sample weight", "qid", "base_margin", "groups")


class LocalField(NamedTuple):
    """One collection, as a worker has it."""

    owners: Sequence[int]  # the rank that holds each partition
    own: Sequence[Any]  # the partitions here, in order


def read_local_rows(
    comm: Communicator, rows: EvalSet, eval_sets: dict[str, EvalSet], schema: Schema | None, marked: Any = None
) -> tuple[EvalSet, dict[str, EvalSet]]:
    """The fields of all sets are `LocalField` or None. `schema` is that of a model to continue."""
    rows, sets = _read_set(comm, rows, schema, marked), {}
    for name, held in eval_sets.items():
        with blaming(f"the eval_set {name}"):
            sets[name] = _read_set(comm, held, rows.X.schema, marked)
    return rows, sets


def _read_set(comm: Communicator, rows: EvalSet, schema: Schema | None, marked: Any) -> EvalSet:
    tables = [read_table(partition, schema, marked=marked) for partition in rows.X.own]
    row_layout = ClusterLayout.allgather_sizes(comm, np.array(rows.X.owners), [table.n_rows for table in tables])
    X = Partitions.of(tables, row_layout)
    X.check_trainable()
    fields = [
        None if held is None else _align(held, name, row_layout) for name, held in zip(NAMES, rows[1:], strict=True)
    ]
    share = EvalSet(X, *fields)
    if share.qid is not None:
        _check_whole_queries(read_column(share.qid, "qid", X.n_rows), row_layout)
    return share


def _align(held: LocalField, name: str, row_layout: ClusterLayout) -> np.ndarray:
    """The values for this worker's rows of X. They are matched by position, whatever their own partitions."""
    if not all(shapes := [shape_of(partition) for partition in held.own]):
        raise ValueError(f"{name} must have one value for each row of X, not one for all.")
    sizes = [shape[0] for shape in shapes]
    given = ClusterLayout.allgather_sizes(row_layout.comm, np.array(held.owners), sizes)
    if given.count() != row_layout.count():
        raise ValueError(f"{name} has {given.count()} rows, but X has {row_layout.count()}.")
    pieces = [_read_piece(partition, name, size) for partition, size in zip(held.own, sizes, strict=True) if size]
    blanks = [blank for blanks in row_layout.allgather([piece[..., :0] for piece in pieces]) for blank in blanks]
    return given.alltoall_rows(np.concatenate([*blanks, *pieces], axis=-1), row_layout).T


def _read_piece(partition: Any, name: str, size: int) -> np.ndarray:
    values = (read_column if shape_of(partition)[1:] in ((), (1,)) else read_columns)(partition, name, size)
    with device_of(values):
        return to_host(values)


def _check_whole_queries(qid: np.ndarray, row_layout: ClusterLayout) -> None:
    own = [names[np.unique(number_queries(names, len(names)), return_index=True)[1]] for names in row_layout.split(qid)]
    pieces = row_layout.allgather_partitions(own)
    names, partitions = np.concatenate(pieces), np.repeat(np.arange(len(pieces)), list(map(len, pieces)))
    groups = number_queries(names, len(names))
    if len(repeats := np.flatnonzero(groups != np.arange(len(groups)))):
        later = repeats[0]
        raise ValueError(
            f"Each query must lie whole within one partition of X, but qid {names[later]!s} is in partitions "
            f"{partitions[groups[later]]} and {partitions[later]}. For a data frame, shuffle it on qid first."
        )
