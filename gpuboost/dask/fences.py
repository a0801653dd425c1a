"""Makes Dask run the steps that several data frames have in common only once.

This imports pandas, through `dask.dataframe`, so `pairing.py` loads it only when it meets a frame.
"""

import collections
from typing import Any

from dask._expr import Expr
from dask.dataframe import DataFrame, Series
from dask.dataframe.dask_expr import new_collection
from dask.dataframe.dask_expr._expr import Fused, Projection


def fence_forks(frames: list[Any]) -> list[Any]:
    """Return the same frames with a fence wherever their expression graphs fork.

    A fence is a step that does nothing, but that Dask's optimizer cannot see through. What comes before it then has one
    plan for all the frames, and runs once.
    """
    users, readers = collections.defaultdict(set), collections.defaultdict(list)
    for index, frame in enumerate(frames):
        readers[frame.expr._name].append((None, {index}))
        for step in frame.expr.walk():
            users[step._name].add(index)
            for source in step.dependencies():
                readers[source._name].append((step, users[step._name]))
    rebuilt: dict[str, Any] = {}

    def rebuild(step: Any) -> Any:
        if step._name not in rebuilt:
            # A fused step finds its sources by their names, so they must stay.
            sources = {} if isinstance(step, Fused) else {old._name: rebuild(old) for old in step.dependencies()}
            new = _with_sources(step, sources)
            if any(some != users[step._name] for _, some in readers[step._name]):
                new = _fenced(new, [reader for reader, _ in readers[step._name]])
            rebuilt[step._name] = new
        return rebuilt[step._name]

    return [new_collection(rebuild(frame.expr)) for frame in frames]


def _with_sources(step: Any, sources: dict[str, Any]) -> Any:
    """Return a step with its inputs replaced. `sources` has the new ones, by the names of the old."""
    if all(name == source._name for name, source in sources.items()):
        return step
    return type(step)(*(sources[part._name] if isinstance(part, Expr) else part for part in step.operands))


def _fenced(step: Any, readers: list[Any]) -> Any:
    """Return a step followed by a fence, which keeps only the columns that `readers` use."""
    if not isinstance(frame := new_collection(step), DataFrame | Series):
        return step
    if frame.ndim == 2 and all(isinstance(reader, Projection) for reader in readers):  # Dask may skip the other columns
        wanted = {column for reader in readers for column in reader.columns}
        frame = frame[[column for column in frame.columns if column in wanted]]
    return frame.map_partitions(_unchanged, meta=frame._meta, enforce_metadata=False).expr


def _unchanged(partition: Any) -> Any:
    return partition
